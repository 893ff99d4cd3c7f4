//! The report for a terminal.

use std::time::Duration;

use unicode_width::UnicodeWidthStr;

use super::{FaultRow, FindingRow, Report};
use crate::model::Hello;
use crate::model::text::{counted, grouped, printable, shorten};
use crate::model::time::brief;

const FINDINGS_SHOWN_PER_KIND: usize = 10;
pub const AGENTS_SHOWN: usize = 50;
const EVIDENCE_SHOWN: usize = 4;
const MAX_CELL_CHARS: usize = 120;
pub const AGENT_HEADINGS: [&str; 7] =
    ["AGENT", ">EVENTS", ">TOKENS IN", ">TOKENS OUT", ">P50", ">P99", ">ERRORS"];
pub const FAULT_HEADINGS: [&str; 5] = ["FAULT", "DEFINITION", "STATE", ">LASTED", ">HITS"];

pub fn summary(report: &Report) -> String {
    let findings = report.finding_counts.values().sum();
    let tokens = report.input_tokens.saturating_add(report.output_tokens);
    format!(
        "{}, {}, {}{}, {}",
        counted(report.events, "event"),
        counted(report.agents.len() as u64, "agent"),
        counted(tokens, "token"),
        price(report.cost),
        counted(findings, "finding"),
    )
}

/// How the command under `wrap` or `run` ended.
pub fn command(report: &Report) -> Option<String> {
    let command = report.command.as_ref()?;
    let name = command.name.as_ref().map_or(String::new(), |name| format!(" ({name})"));
    Some(match command.exit_code {
        Some(0) => format!("The command{name} ended with exit code 0"),
        Some(code) => format!("The command{name} failed with exit code {code}"),
        None => format!("The command{name} was stopped by faultdeck"),
    })
}

pub fn report(report: &Report) -> String {
    let mut lines = Vec::new();
    if let Some(experiment) = &report.experiment {
        lines.extend(experiment.lines());
        lines.push(String::new());
    }
    if let Some(gate) = &report.gate {
        lines.extend(gate.judgement().lines());
        lines.push(String::new());
    }
    lines.extend(command(report));
    lines.push(summary(report));
    for section in
        [agents(report), faults(&report.faults), findings_by_kind(report), caveats(report)]
    {
        if !section.is_empty() {
            lines.push(String::new());
            lines.extend(section);
        }
    }
    finish(&lines)
}

pub fn listing(rows: &[FaultRow], interceptors: &[&Hello]) -> String {
    let mut lines =
        if rows.is_empty() { vec!["No fault is armed.".to_owned()] } else { faults(rows) };
    let mut agents: Vec<_> = interceptors.iter().map(|hello| hello.agent.as_str()).collect();
    agents.sort_unstable();
    agents.dedup();
    lines.push(String::new());
    lines.push(if agents.is_empty() {
        "No interceptor is listening.".to_owned()
    } else {
        format!(
            "{} listening, for: {}",
            counted(interceptors.len() as u64, "interceptor"),
            agents.join(", ")
        )
    });
    finish(&lines)
}

/// Joins the lines, and replaces control characters so that no event can send escape sequences to
/// the terminal. All text output passes through here.
pub fn finish(lines: &[String]) -> String {
    lines.iter().map(|line| printable(line).trim_end().to_owned() + "\n").collect()
}

fn price(cost: f64) -> String {
    match cost {
        ..=0.0 => String::new(),
        ..0.01 => format!(" (${cost:.4})"),
        _ => format!(" (${cost:.2})"),
    }
}

/// Converts a heading such as `>TOKENS IN` to `Tokens in`.
pub fn title(heading: &str) -> String {
    let (first, rest) = heading.trim_start_matches('>').split_at(1);
    first.to_owned() + &rest.to_lowercase()
}

/// A heading that starts with `>` aligns its column to the right.
pub fn table<const N: usize>(headings: [&str; N], rows: Vec<[String; N]>) -> Vec<String> {
    if rows.is_empty() {
        return Vec::new();
    }
    let tidy =
        |row: [String; N]| row.map(|cell| shorten(&printable(&cell), MAX_CELL_CHARS).into_owned());
    let titles = headings.map(|heading| heading.trim_start_matches('>').to_owned());
    let rows: Vec<_> = std::iter::once(titles).chain(rows).map(tidy).collect();
    let widths: [usize; N] =
        std::array::from_fn(|column| rows.iter().map(|row| row[column].width()).max().unwrap_or(0));
    let pad = |(column, cell): (usize, &String)| {
        let space = " ".repeat(widths[column] - cell.width());
        if headings[column].starts_with('>') { space + cell } else { format!("{cell}{space}") }
    };
    rows.iter().map(|row| row.iter().enumerate().map(pad).collect::<Vec<_>>().join("  ")).collect()
}

pub fn agent_cells(report: &Report) -> Vec<[String; 7]> {
    let latency = |ms: Option<f64>| {
        ms.map_or("-".to_owned(), |ms| brief(Duration::from_secs_f64(ms / 1000.0)))
    };
    let mut busiest: Vec<_> = report.agents.iter().collect();
    busiest.sort_by_key(|agent| std::cmp::Reverse(agent.events));
    let rows = busiest.iter().take(AGENTS_SHOWN).map(|agent| {
        [
            shorten(&agent.name, 40).into_owned(),
            grouped(agent.events),
            grouped(agent.input_tokens),
            grouped(agent.output_tokens),
            latency(agent.latency_p50_ms),
            latency(agent.latency_p99_ms),
            grouped(agent.errors),
        ]
    });
    rows.collect()
}

fn agents(report: &Report) -> Vec<String> {
    let mut lines = table(AGENT_HEADINGS, agent_cells(report));
    lines.extend(more(report.agents.len() as u64, AGENTS_SHOWN));
    lines
}

pub fn more(total: u64, shown: usize) -> Option<String> {
    let rest = total.checked_sub(shown as u64).filter(|rest| *rest > 0)?;
    Some(format!("  … and {} more; --format json lists them", grouped(rest)))
}

pub fn fault_cells(report: &Report) -> Vec<[String; 5]> {
    let cells = |fault: &FaultRow| {
        let reason = fault.reason.as_ref().map_or(String::new(), |reason| format!(" ({reason})"));
        let lasted = brief(fault.end.min(report.board.now).since(fault.armed));
        let state = format!("{}{reason}", fault.state);
        [fault.id.to_string(), fault.arguments.clone(), state, lasted, grouped(fault.hits)]
    };
    report.faults.iter().map(cells).collect()
}

fn faults(rows: &[FaultRow]) -> Vec<String> {
    let cells = rows.iter().map(|fault| {
        let left = Duration::from_millis(fault.time_left_ms);
        [
            fault.id.to_string(),
            fault.state.clone(),
            grouped(fault.hits),
            if left.is_zero() { "-".to_owned() } else { brief(left) },
            fault.operator.to_string(),
            fault.arguments.clone(),
        ]
    });
    let mut lines =
        table(["FAULT", "STATE", ">HITS", ">LEFT", "OPERATOR", "DEFINITION"], cells.collect());
    for fault in rows {
        lines.extend(fault.reason.iter().map(|reason| format!("{}: {reason}", fault.id)));
        if fault.undecodable > 0 {
            let count = counted(fault.undecodable, "message");
            lines.push(format!(
                "{}: {count} could not be decoded or changed, and passed unchanged",
                fault.id
            ));
        }
    }
    lines
}

fn findings_by_kind(report: &Report) -> Vec<String> {
    let mut lines = Vec::new();
    for (kind, count) in &report.finding_counts {
        if !lines.is_empty() {
            lines.push(String::new());
        }
        lines.push(format!("{kind} ({})", grouped(*count)));
        let of_kind = report.findings_of(*kind);
        lines.extend(of_kind.take(FINDINGS_SHOWN_PER_KIND).flat_map(finding));
        lines.extend(more(*count, FINDINGS_SHOWN_PER_KIND));
        lines.push(format!("  Remedy: {}", kind.remedy()));
    }
    lines
}

fn finding(finding: &FindingRow) -> [String; 2] {
    [format!("  - {}", finding.summary), format!("    {}", details(finding))]
}

pub fn details(finding: &FindingRow) -> String {
    let evidence: Vec<_> =
        finding.evidence.iter().take(EVIDENCE_SHOWN).map(|id| shorten(id, 40)).collect();
    let ellipsis = if finding.evidence.len() > EVIDENCE_SHOWN { " …" } else { "" };
    let wasted = counted(finding.wasted_tokens, "token") + &price(finding.wasted_cost);
    let details = [
        finding.conversation.as_ref().map(|name| format!("conversation {}", shorten(name, 40))),
        (finding.wasted_tokens > 0).then(|| format!("{wasted} wasted")),
        finding.fault.as_ref().map(|id| format!("probably fault {id}")),
        (!evidence.is_empty()).then(|| format!("evidence {}{ellipsis}", evidence.join(", "))),
        Some(format!("id {}", finding.id)),
    ];
    details.into_iter().flatten().collect::<Vec<_>>().join("; ")
}

/// The limits of this report: what could not be read, remembered or checked.
pub fn caveats(report: &Report) -> Vec<String> {
    let mut lines = Vec::new();
    if let Some(first) = &report.first_unreadable {
        let count = counted(report.unreadable, "message");
        lines.push(format!("Unreadable: {count}; the first at {}: {}", first.place, first.reason));
    }
    if let Some(first) = report.gaps.first() {
        let count = counted(report.gap_count, "gap");
        lines.push(format!("The tap had {count}; the first on {}: {}", first.topic, first.reason));
    }
    if report.evicted > 0 {
        let count = grouped(report.evicted);
        lines.push(format!(
            "Evicted to stay within memory: {count} entries; a check that may have needed one does not pass"
        ));
    }
    if report.unchecked_conversations > 0 {
        let count = counted(report.unchecked_conversations, "conversation");
        lines.push(format!("Not checked: {count} did not fit in memory; raise `--memory`"));
    }
    lines.extend(report.detectors.iter().filter_map(|row| {
        let window = row.window?;
        let time =
            window.seconds.map(|seconds| format!(" ({})", brief(Duration::from_secs(seconds))));
        let keys = counted(window.keys, "key");
        Some(format!("Window: {} covers the last {keys}{}", row.kind, time.unwrap_or_default()))
    }));
    let idle = report.detectors.iter().filter(|_| report.events > 0);
    lines.extend(idle.filter_map(|row| {
        Some(format!("Not checked: {} needs {}", row.kind, row.lacks.as_ref()?))
    }));
    lines
}
