//! An exploration as a document, in each of the five formats.

use std::time::Duration;

use super::junit::{self, Case};
use super::markup::markdown;
use super::{Format, html, markdown as md, text};
use crate::explore::{Cell, Exploration, Mark, Weakness};
use crate::model::text::{counted, grouped};
use crate::model::time::brief;
use crate::model::{Measure, Verdict};

/// The text format shows this many weaknesses in full, and the rest in two lines each. The other
/// formats show them all in full.
const WEAKNESSES_IN_FULL: usize = 6;
const ALSO_SHOWN: usize = 3;
const DOUBTS_SHOWN: usize = 8;
const COVERAGE_HEADINGS: [&str; 5] = ["AGENT", "BROKE", "HELD", "NOT JUDGED", "UNTRIED"];

pub fn render(exploration: &Exploration, format: Format) -> String {
    match format {
        Format::Text => as_text(exploration),
        Format::Json => super::json(exploration),
        Format::Markdown => as_markdown(exploration),
        Format::Html => html::exploration::report(exploration),
        Format::Junit => as_junit(exploration),
    }
}

pub(super) fn facts(exploration: &Exploration) -> Vec<String> {
    let Exploration { target, baseline, seconds, tokens, cost, seed, .. } = exploration;
    let took = brief(Duration::from_secs_f64(*seconds));
    let cost =
        if *cost > 0.0 { format!(" ({})", Measure::Cost.show(*cost)) } else { String::new() };
    let mut facts = vec![format!(
        "Explored {target} for {took} with seed {seed}; trials spent {}{cost}.",
        counted(*tokens, "token")
    )];
    facts.extend((!baseline.is_empty()).then(|| format!("Baseline: {baseline}.")));
    facts.extend(
        exploration.reasons.iter().map(|reason| {
            format!("Note: {reason}{}", if reason.ends_with('?') { "" } else { "." })
        }),
    );
    let has_files = exploration.weaknesses.iter().any(|weakness| weakness.experiment.is_some());
    facts.extend(has_files.then(|| "To reproduce a weakness, give its file to `faultdeck run`, with the same bus and namespace, or the same command.".to_owned()));
    facts
}

pub fn reproduction(weakness: &Weakness) -> String {
    let Weakness { broke, reproduced, tries, .. } = weakness;
    format!("{} in {reproduced} of {}", broke.join(", "), counted(*tries as u64, "trial"))
}

/// Each reason for which cases were not judged, with those cases. The commonest comes first.
pub(super) fn doubts(exploration: &Exploration) -> Vec<(&str, Vec<&str>)> {
    let mut by_reason = indexmap::IndexMap::<&str, Vec<&str>>::new();
    for case in exploration.cases(Mark::NotJudged) {
        by_reason.entry(case.note.as_deref().unwrap_or_default()).or_default().push(&case.when);
    }
    by_reason.sort_by_cached_key(|_, cases| std::cmp::Reverse(cases.len()));
    by_reason.into_iter().collect()
}

fn doubt_lines(exploration: &Exploration) -> Vec<String> {
    let doubts = doubts(exploration);
    let line = |(reason, cases): &(&str, Vec<&str>)| match cases.len() {
        1 => format!("When {}: {reason}", cases[0]),
        count => format!("When {} (and {} more): {reason}", cases[0], count - 1),
    };
    let more = text::more(doubts.len() as u64, DOUBTS_SHOWN);
    doubts.iter().take(DOUBTS_SHOWN).map(line).chain(more).collect()
}

fn coverage_cells(exploration: &Exploration) -> Vec<[String; 5]> {
    let (agents, kinds) = exploration.axes();
    let row = |agent: &str| {
        let marked = |mark| {
            let kinds = kinds.iter().filter(|kind| exploration.mark(agent, kind) == Some(mark));
            kinds.copied().collect::<Vec<_>>().join(" ")
        };
        let [broke, held, not_judged, untried] =
            [Mark::Broke, Mark::Held, Mark::NotJudged, Mark::Untried].map(marked);
        [agent.to_owned(), broke, held, not_judged, untried]
    };
    agents.iter().map(|agent| row(agent)).collect()
}

/// The coverage map, with a line for each agent and outcome. A column for each kind of fault would
/// be too wide for a terminal.
fn coverage_lines(exploration: &Exploration) -> Vec<String> {
    let rows = coverage_cells(exploration).into_iter().flat_map(|[mut agent, kinds @ ..]| {
        let marks =
            [Mark::Broke, Mark::Held, Mark::NotJudged, Mark::Untried].into_iter().zip(kinds);
        let marks = marks.filter(|(_, kinds)| !kinds.is_empty());
        marks.map(move |(mark, kinds)| [std::mem::take(&mut agent), mark.to_string(), kinds])
    });
    text::table(["AGENT", "OUTCOME", "KINDS OF FAULT"], rows.collect())
}

fn plan_lines(exploration: &Exploration) -> Vec<String> {
    let Some(seconds) = exploration.estimated_seconds else { return Vec::new() };
    let (count, time) = (exploration.plan.len() as u64, brief(Duration::from_secs_f64(seconds)));
    let head = format!(
        "{} would take about {time}, of a budget of {}. Retries, fallbacks and repeats add more.",
        counted(count, "trial"),
        brief(exploration.budget)
    );
    let numbered = exploration
        .plan
        .iter()
        .zip(1..)
        .map(|(what, number)| format!("{:>4}  {what}", grouped(number)));
    numbered.chain([String::new(), head]).collect()
}

fn details(weakness: &Weakness) -> Vec<String> {
    let mut lines = weakness.evidence.clone();
    let also = weakness.also.iter().take(ALSO_SHOWN).map(|when| format!("Also when {when}."));
    let more = text::more(weakness.also.len() as u64, ALSO_SHOWN);
    lines.extend(also.chain(more.map(|more| more.trim_start().to_owned())));
    lines.push(format!("Remedy: {}", weakness.remedy));
    lines
}

fn as_text(exploration: &Exploration) -> String {
    if exploration.estimated_seconds.is_some() {
        let baseline = format!("Baseline: {}.", exploration.baseline);
        return text::finish(&[vec![baseline, String::new()], plan_lines(exploration)].concat());
    }
    let mut lines = vec![exploration.headline()];
    for (weakness, number) in exploration.weaknesses.iter().zip(1..) {
        let is_in_full = number <= WEAKNESSES_IN_FULL;
        lines.extend((number <= WEAKNESSES_IN_FULL + 1).then(String::new));
        let file = weakness.experiment.as_ref().map_or(String::new(), |file| format!("; {file}"));
        lines.push(format!("{:<4}{}", format!("{number}."), weakness.summary));
        lines.push(format!("    {}{file}", reproduction(weakness)));
        lines.extend(details(weakness).iter().filter(|_| is_in_full).map(|it| format!("    {it}")));
    }
    if exploration.weaknesses.len() > WEAKNESSES_IN_FULL {
        lines
            .push("The other formats have the evidence and the remedy for all of them.".to_owned());
    }
    let doubts = doubt_lines(exploration).into_iter().map(|line| format!("  {line}"));
    let doubts: Vec<_> = doubts.collect();
    let heading = (!doubts.is_empty()).then(|| "Not judged".to_owned());
    for section in [
        coverage_lines(exploration),
        heading.into_iter().chain(doubts).collect(),
        facts(exploration),
    ] {
        lines.extend((!section.is_empty()).then(String::new));
        lines.extend(section);
    }
    text::finish(&lines)
}

fn as_markdown(exploration: &Exploration) -> String {
    let mut blocks = vec![format!("# {}", exploration.headline()), md::list(facts(exploration))];
    blocks.push(md::list(plan_lines(exploration).iter().filter(|line| !line.is_empty())));
    for weakness in &exploration.weaknesses {
        let file = weakness.experiment.iter().map(|file| format!("Experiment: {file}"));
        blocks.push(format!("## {}", markdown(&weakness.summary)));
        blocks.push(md::list(
            [reproduction(weakness)].into_iter().chain(details(weakness)).chain(file),
        ));
    }
    if !exploration.coverage.is_empty() {
        blocks.push("## What was tried".to_owned());
        blocks.push(md::table(COVERAGE_HEADINGS, coverage_cells(exploration)));
    }
    let doubts = doubt_lines(exploration);
    blocks.extend((!doubts.is_empty()).then(|| format!("## Not judged\n\n{}", md::list(doubts))));
    blocks.retain(|block| !block.is_empty());
    blocks.join("\n\n") + "\n"
}

fn as_junit(exploration: &Exploration) -> String {
    let failed = exploration.weaknesses.iter().map(|weakness| Case {
        name: weakness.summary.clone(),
        problem: Some(("failure", reproduction(weakness))),
        details: details(weakness).into_iter().chain(weakness.experiment.clone()).collect(),
        examined: None,
    });
    let of_cell = |cell: &Cell| {
        let notes = cell
            .cases
            .iter()
            .filter_map(|it| Some(format!("When {}: {}", it.when, it.note.as_ref()?)));
        Case {
            name: format!("{}: {} on {}", cell.agent, cell.kind, cell.on),
            problem: (cell.outcome != Mark::Held).then(|| ("skipped", cell.outcome.to_string())),
            details: notes.collect(),
            examined: None,
        }
    };
    let others =
        exploration.coverage.iter().filter(|cell| cell.outcome != Mark::Broke).map(of_cell);
    let is_inconclusive = exploration.verdict == Some(Verdict::Inconclusive);
    let verdict = Case {
        name: "exploration".to_owned(),
        problem: is_inconclusive.then(|| ("error", exploration.reasons.join("; "))),
        details: Vec::new(),
        examined: None,
    };
    let cases: Vec<_> = failed.chain(others).chain([verdict]).collect();
    junit::document("explore", exploration.seconds, &cases, &as_text(exploration))
}
