//! The report as one page, with no script and nothing to fetch.

mod charts;
pub mod exploration;

use std::fmt::Write;

use charts::Charts;

use super::experiment::missing_summary;
use super::markup::xml;
use super::{Gate, Report, checks, text};
use crate::model::text::{counted, grouped, shorten};
use crate::model::{Check, Deliveries, Event, Finding, FindingKind, Measure, Verdict};

const STYLE: &str = include_str!("page.css");
const FINDINGS_SHOWN_PER_KIND: usize = 10;
const EXHIBITS_SHOWN: usize = 8;
const MAX_BODY_CHARS: usize = 600;

pub fn report(report: &Report) -> String {
    let experiment = report.experiment.as_ref();
    let title = report.headlines().next().unwrap_or("faultdeck report".to_owned());
    let mut body = header(report) + &tiles(report);
    body += &section("Command", "", &list(text::command(report)));
    if let Some(experiment) = experiment {
        body += &section("Expectations", "", &expectations(&experiment.expectations));
        if experiment.ledger.sent > 0 {
            let sent = counted(experiment.ledger.sent, "addressed event");
            let note = format!("{sent} sent before the cooldown");
            body += &section("Deliveries", &note, &ledger(&experiment.ledger));
        }
    }
    if let Some(gate) = &report.gate {
        let reasons = list(gate.reasons.iter().filter(|_| experiment.is_some()));
        body += &section("Checks", "", &(reasons + &expectations(&gate.expectations)));
    }
    if let Some(charts) = Charts::new(&report.board) {
        let note = if charts.omits_the_start() { "the last ten minutes" } else { "" };
        let keys = [
            ("events", "events"),
            ("errors", "errors"),
            ("finding", "finding"),
            ("window", "fault window"),
        ];
        let chart = |svg| format!(r#"<div class="scroll">{svg}</div>"#);
        body += &section("Timeline", note, &(chart(charts.timeline()) + &legend(keys)));
        if let Some((svg, keys)) = charts.spend() {
            body += &section("Spend", "tokens per second", &(chart(svg) + &legend(keys)));
        }
    }
    body += &section("Faults", "", &table(text::FAULT_HEADINGS, text::fault_cells(report)));
    let kinds: String =
        report.finding_counts.iter().map(|(kind, count)| findings(report, *kind, *count)).collect();
    body += &section("Findings", "", &kinds);
    let more = text::more(report.agents.len() as u64, text::AGENTS_SHOWN).unwrap_or_default();
    body += &section("Agents", &more, &table(text::AGENT_HEADINGS, text::agent_cells(report)));
    body += &section("Limits of this report", "", &list(text::caveats(report)));
    page(&title, &body)
}

fn page(title: &str, body: &str) -> String {
    format!(
        r#"<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{}</title>
<style>
{STYLE}</style>
</head>
<body><main>
{body}</main></body>
</html>
"#,
        xml(title)
    )
}

fn header(report: &Report) -> String {
    let began = report.board.first_seen.filter(|_| report.board.coverage.time > 0);
    let began = began
        .map(|at| at.to_string().chars().take(19).collect::<String>().replace('T', " ") + " UTC");
    let mut facts: Vec<_> = ["faultdeck".to_owned()].into_iter().chain(began).collect();
    let Some(experiment) = &report.experiment else {
        let found = counted(report.finding_counts.values().sum(), "finding");
        let heading = format!("{found} in {}", counted(report.events, "event"));
        let facts = format!("<p class=\"facts\">{}</p>", facts.join(" · "));
        return match &report.gate {
            Some(Gate { verdict, reasons, .. }) => format!(
                "<header class=\"{verdict}\">{facts}<h1>{} {heading}</h1>{}</header>\n",
                badge(*verdict),
                list(reasons),
            ),
            None => format!("<header>{facts}<h1>{heading}</h1></header>\n"),
        };
    };
    facts.extend([format!("{:.0} s", experiment.seconds()), format!("seed {}", experiment.seed)]);
    let description = experiment.description.as_ref().map(|it| format!("<p>{}</p>", xml(it)));
    format!(
        "<header class=\"{}\"><p class=\"facts\">{}</p><h1>{} {}</h1>{}{}</header>\n",
        experiment.verdict,
        facts.join(" · "),
        badge(experiment.verdict),
        xml(&experiment.name),
        description.unwrap_or_default(),
        list(&experiment.reasons),
    )
}

fn badge(verdict: Verdict) -> String {
    format!(r#"<span class="badge {verdict}">{verdict}</span>"#)
}

fn tiles(report: &Report) -> String {
    let hits = report.faults.iter().fold(0_u64, |sum, fault| sum.saturating_add(fault.hits));
    let tiles = [
        ("events", grouped(report.events)),
        ("agents", grouped(report.agents.len() as u64)),
        ("tokens", grouped(report.input_tokens.saturating_add(report.output_tokens))),
        ("cost", if report.cost > 0.0 { Measure::Cost.show(report.cost) } else { "-".to_owned() }),
        ("fault hits", grouped(hits)),
        ("findings", grouped(report.finding_counts.values().sum())),
    ];
    tile_row(tiles)
}

fn tile_row(tiles: [(&str, String); 6]) -> String {
    let tiles = tiles.map(|(name, value)| format!("<div><dt>{name}</dt><dd>{value}</dd></div>"));
    format!("<dl class=\"tiles\">{}</dl>\n", tiles.concat())
}

/// A section of the page, or an empty string if there is no content.
fn section(title: &str, note: &str, content: &str) -> String {
    if content.is_empty() {
        return String::new();
    }
    format!("<section><h2>{title} <small>{}</small></h2>{content}</section>\n", xml(note))
}

fn list(items: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let items: Vec<_> = items.into_iter().map(xml).collect();
    if items.is_empty() {
        String::new()
    } else {
        format!("<ul><li>{}</li></ul>", items.join("</li><li>"))
    }
}

fn legend(keys: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<str>)>) -> String {
    let mut html = r#"<p class="legend">"#.to_owned();
    for (class, name) in keys {
        let _ = write!(html, r#"<span><i class="{}"></i>{}</span>"#, class.as_ref(), xml(name));
    }
    html + "</p>"
}

fn table<const N: usize>(headings: [&str; N], rows: Vec<[String; N]>) -> String {
    markup_table(headings, rows.into_iter().map(|row| row.map(xml)).collect())
}

fn markup_table<const N: usize>(headings: [&str; N], rows: Vec<[String; N]>) -> String {
    if rows.is_empty() {
        return String::new();
    }
    let mut html = r#"<div class="scroll"><table>"#.to_owned();
    let rows = rows.into_iter().map(|row| ("td", row));
    for (tag, cells) in [("th", headings.map(text::title))].into_iter().chain(rows) {
        html += "<tr>";
        for (heading, cell) in headings.iter().zip(cells) {
            let class = if heading.starts_with('>') { r#" class="number""# } else { "" };
            let _ = write!(html, "<{tag}{class}>{cell}</{tag}>");
        }
        html += "</tr>\n";
    }
    html + "</table></div>"
}

fn expectations(checks: &[Check]) -> String {
    let rows = checks.iter().map(|check| {
        let remedy = check.remedy.as_ref().filter(|_| check.outcome == Verdict::Fail);
        let aside = check.note.as_ref().or(remedy).map(|it| format!("<small>{}</small>", xml(it)));
        let name = format!("<b>{}</b>{}", xml(&check.name), aside.unwrap_or_default());
        let [.., observed, limit, checked, under_fault] = checks::cells(check).map(xml);
        [badge(check.outcome), name, observed, limit, checked, under_fault]
    });
    markup_table(
        ["OUTCOME", "EXPECTATION", ">OBSERVED", ">LIMIT", ">CHECKED", ">UNDER FAULT"],
        rows.collect(),
    )
}

fn ledger(ledger: &Deliveries) -> String {
    let parts = [
        ("handled", "handled", ledger.handled - ledger.assumed),
        ("assumed", "assumed handled, at sinks", ledger.assumed),
        ("dead", "dead-lettered", ledger.dead_lettered),
        ("flying", "in flight", ledger.in_flight),
        ("lost", "lost", ledger.lost),
    ];
    let mut html = r#"<div class="stack">"#.to_owned();
    for (class, _, count) in parts.iter().filter(|(.., count)| *count > 0) {
        let _ = write!(html, r#"<i class="{class}" style="flex:{count}"></i>"#);
    }
    let named = parts.into_iter().filter(|(class, _, count)| *class != "assumed" || *count > 0);
    html += "</div>";
    html +=
        &legend(named.map(|(class, name, count)| (class, format!("{} {name}", grouped(count)))));
    if !ledger.missing.is_empty() {
        let events = list(ledger.missing.iter().map(missing_summary));
        let _ =
            write!(html, "<details><summary>The first missing events</summary>{events}</details>");
    }
    html
}

fn findings(report: &Report, kind: FindingKind, count: u64) -> String {
    let mut html = format!(
        r#"<h3 id="{kind}">{kind} <small>{}</small></h3><p class="remedy"><b>Remedy</b> {}</p>"#,
        grouped(count),
        xml(kind.remedy())
    );
    let whole = report.board.findings.in_order().into_iter().filter(|it| it.kind == kind);
    let shown = report.findings_of(kind).zip(whole).take(FINDINGS_SHOWN_PER_KIND);
    for (index, (row, finding)) in shown.enumerate() {
        let _ = writeln!(
            html,
            "<details{}><summary>{}<small>{}</small></summary>{}</details>",
            if index == 0 { " open" } else { "" },
            xml(&row.summary),
            xml(text::details(row)),
            evidence(finding, report.shows_bodies),
        );
    }
    let more = text::more(count, FINDINGS_SHOWN_PER_KIND);
    html + &more.map_or(String::new(), |more| format!("<p><small>{}</small></p>", xml(more)))
}

fn evidence(finding: &Finding, shows_bodies: bool) -> String {
    let exhibit = |event: &Event| {
        let to = event.to.as_ref().map_or(String::new(), |to| format!(" → {to}"));
        let kind = event.type_name.as_deref().unwrap_or("event");
        let head =
            format!("{} · {kind} · {}{to} · {}", event.name(), event.agent, event.message.place());
        let body =
            if shows_bodies { shorten(event.payload_text(), MAX_BODY_CHARS) } else { "".into() };
        format!("<pre><b>{}</b>\n{}</pre>", xml(head), xml(body))
    };
    let mut html: String =
        finding.exhibits.iter().take(EXHIBITS_SHOWN).map(|it| exhibit(it)).collect();
    if finding.exhibits.len().min(EXHIBITS_SHOWN) < finding.evidence.len() {
        let _ =
            write!(html, "<pre><b>All evidence</b>\n{}</pre>", xml(finding.evidence.join(", ")));
    }
    html
}
