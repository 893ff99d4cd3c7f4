//! An exploration as one page: the map, and a report on each weakness.

use std::fmt::Write;

use super::{badge, list, page, section, tile_row};
use crate::explore::{Exploration, Mark, Weakness};
use crate::model::text::{counted, grouped};
use crate::report::exploration::{doubts, facts, reproduction};
use crate::report::markup::xml;

pub fn report(exploration: &Exploration) -> String {
    let (headline, verdict) = (exploration.headline(), exploration.verdict);
    let mut body = format!(
        "<header class=\"{}\"><p class=\"facts\">faultdeck explore</p><h1>{} {headline}</h1>{}</header>\n",
        verdict.map(|verdict| verdict.to_string()).unwrap_or_default(),
        verdict.map(badge).unwrap_or_default(),
        list(facts(exploration)),
    );
    let cases = |mark| grouped(exploration.cases(mark).count() as u64);
    body += &tile_row([
        ("trials", grouped(exploration.trials)),
        ("weaknesses", grouped(exploration.weaknesses.len() as u64)),
        ("cases that broke", cases(Mark::Broke)),
        ("held", cases(Mark::Held)),
        ("not judged", cases(Mark::NotJudged)),
        ("untried", cases(Mark::Untried)),
    ]);
    body += &section("Map", "an empty cell has no fault that applies", &map(exploration));
    body += &section("Plan", "", &list(&exploration.plan));
    let weaknesses: String = exploration.weaknesses.iter().enumerate().map(weakness).collect();
    body += &section("Weaknesses", "", &weaknesses);
    let mut not_judged = String::new();
    for (reason, cases) in doubts(exploration) {
        let (reason, count) = (xml(reason), counted(cases.len() as u64, "case"));
        let cases = list(cases.iter().map(|when| format!("When {when}")));
        let _ = writeln!(
            not_judged,
            "<details><summary>{reason}<small>{count}</small></summary>{cases}</details>"
        );
    }
    body += &section("Not judged", "", &not_judged);
    page(&headline, &body)
}

fn map(exploration: &Exploration) -> String {
    let (agents, kinds) = exploration.axes();
    if agents.is_empty() {
        return String::new();
    }
    let mut html = r#"<div class="scroll"><table class="map"><tr><th>Agent</th>"#.to_owned();
    for kind in &kinds {
        let _ = write!(html, "<th>{kind}</th>");
    }
    for agent in agents {
        let _ = write!(html, "</tr>\n<tr><td><b>{}</b></td>", xml(agent));
        for kind in &kinds {
            let _ = write!(html, "<td>{}</td>", cell(exploration, agent, kind).unwrap_or_default());
        }
    }
    html + "</tr></table></div>"
}

/// One cell of the map. It links to its first weakness, and lists its cases in a tooltip.
fn cell(exploration: &Exploration, agent: &str, kind: &str) -> Option<String> {
    let mark = exploration.mark(agent, kind)?;
    let cases = || exploration.cells(agent, kind).flat_map(|cell| &cell.cases);
    let told: Vec<_> = cases().map(|it| xml(format!("{}: when {}", it.outcome, it.when))).collect();
    let first = cases().filter_map(|case| case.weakness).min();
    let link = first.map_or(String::new(), |index| format!(r##" href="#weakness-{index}""##));
    let class = mark.to_string().replace(' ', "_");
    Some(format!(r#"<a class="badge {class}"{link} title="{}">{mark}</a>"#, told.join("&#10;")))
}

fn weakness((index, weakness): (usize, &Weakness)) -> String {
    let file = weakness.experiment.as_ref().map_or(String::new(), |file| format!(" · {file}"));
    let evidence: Vec<_> = weakness.evidence.iter().map(xml).collect();
    format!(
        "<details id=\"weakness-{index}\"{}><summary><b>{}</b><small>{}</small></summary><pre>{}</pre>{}<p class=\"remedy\"><b>Remedy</b> {}</p></details>\n",
        if index == 0 { " open" } else { "" },
        xml(&weakness.summary),
        xml(reproduction(weakness) + &file),
        evidence.join("\n"),
        list(weakness.also.iter().map(|when| format!("Also when {when}."))),
        xml(&weakness.remedy),
    )
}
