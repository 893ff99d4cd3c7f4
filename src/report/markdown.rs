//! The report for a pull request, a ticket or a CI summary.

use super::experiment::{ExperimentRow, ledger_summary, missing_summary};
use super::markup::markdown;
use super::{Report, text};
use crate::model::Verdict;
use crate::model::text::grouped;

const FINDINGS_SHOWN_PER_KIND: usize = 10;

pub fn report(report: &Report) -> String {
    let mut blocks = match &report.experiment {
        Some(experiment) => verdict(experiment),
        None => vec!["# faultdeck report".to_owned()],
    };
    blocks.push(markdown(text::summary(report)));
    if !report.faults.is_empty() {
        blocks.extend([
            "## Faults".to_owned(),
            table(text::FAULT_HEADINGS, text::fault_cells(report)),
        ]);
    }
    if !report.finding_counts.is_empty() {
        blocks.push("## Findings".to_owned());
    }
    for (kind, count) in &report.finding_counts {
        blocks.push(format!("### {kind} ({})", grouped(*count)));
        let shown = report.findings_of(*kind).take(FINDINGS_SHOWN_PER_KIND);
        let items =
            shown.map(|finding| format!("{} ({})", finding.summary, text::details(finding)));
        blocks.push(list(items.chain(text::more(*count, FINDINGS_SHOWN_PER_KIND))));
        blocks.push(format!("**Remedy:** {}", kind.remedy()));
    }
    if !report.agents.is_empty() {
        blocks.extend([
            "## Agents".to_owned(),
            table(text::AGENT_HEADINGS, text::agent_cells(report)),
        ]);
        blocks.extend(text::more(report.agents.len() as u64, text::AGENTS_SHOWN));
    }
    let caveats = text::caveats(report);
    if !caveats.is_empty() {
        blocks.extend(["## Limits of this report".to_owned(), list(caveats)]);
    }
    blocks.retain(|block| !block.is_empty());
    blocks.join("\n\n") + "\n"
}

fn verdict(experiment: &ExperimentRow) -> Vec<String> {
    let mark = |verdict| match verdict {
        Verdict::Pass => "✅",
        Verdict::Fail => "❌",
        Verdict::Inconclusive => "❔",
    };
    let rows = experiment.expectations.iter().map(|check| {
        let outcome = format!("{} {}", mark(check.outcome), check.outcome);
        [outcome, check.name.clone(), check.observed.clone(), check.limit.clone()]
    });
    vec![
        format!("# {} {}", mark(experiment.verdict), markdown(experiment.headline())),
        experiment.description.as_ref().map_or(String::new(), |it| format!("> {}", markdown(it))),
        list(&experiment.reasons),
        table(["OUTCOME", "EXPECTATION", "OBSERVED", "LIMIT"], rows.collect()),
        list(experiment.remedies().map(|(name, remedy)| format!("Remedy for {name}: {remedy}"))),
        ledger_summary(&experiment.ledger),
        list(experiment.ledger.missing.iter().map(missing_summary)),
    ]
}

fn list(items: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let item = |text| format!("- {}", markdown(text).trim_start());
    items.into_iter().map(item).collect::<Vec<_>>().join("\n")
}

fn table<const N: usize>(headings: [&str; N], rows: Vec<[String; N]>) -> String {
    let line = |cells: [String; N]| format!("| {} |", cells.join(" | "));
    let rule =
        headings.map(|heading| if heading.starts_with('>') { "--:" } else { "---" }.to_owned());
    let rows = rows.into_iter().map(|row| row.map(markdown));
    [headings.map(text::title), rule]
        .into_iter()
        .chain(rows)
        .map(line)
        .collect::<Vec<_>>()
        .join("\n")
}
