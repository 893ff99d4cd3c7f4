//! The report for a CI system's list of tests.

use std::fmt::Write;

use super::experiment::ExperimentRow;
use super::markup::xml;
use super::{Report, text};
use crate::model::text::counted;
use crate::model::{Check, FindingKind, Verdict};

const FINDINGS_SHOWN: usize = 10;

struct Case {
    name: String,
    /// `failure`, `error` or `skipped`, and its message.
    problem: Option<(&'static str, String)>,
    details: Vec<String>,
}

pub fn report(report: &Report) -> String {
    let (suite, seconds, cases) = match &report.experiment {
        Some(it) => (it.name.as_str(), it.seconds(), expectations(report, it)),
        None => ("findings", 0.0, detectors(report)),
    };
    let count = |wanted| {
        cases.iter().filter(|it| it.problem.as_ref().is_some_and(|(tag, _)| *tag == wanted)).count()
    };
    let [failures, errors, skipped] = ["failure", "error", "skipped"].map(count);
    let totals = format!(
        r#"tests="{}" failures="{failures}" errors="{errors}" skipped="{skipped}" time="{seconds:.3}""#,
        cases.len()
    );
    let suite = xml(suite);
    let mut out = format!(
        "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites name=\"faultdeck\" {totals}>\n  <testsuite name=\"{suite}\" {totals}>\n"
    );
    for Case { name, problem, details } in &cases {
        let _ = write!(out, r#"    <testcase classname="{suite}" name="{}""#, xml(name));
        let _ = match problem {
            None => writeln!(out, "/>"),
            Some((tag, message)) => {
                let (message, details) = (xml(message), lines(details));
                writeln!(
                    out,
                    ">\n      <{tag} message=\"{message}\">{details}</{tag}>\n    </testcase>"
                )
            }
        };
    }
    let whole = lines(text::report(report).lines());
    out + &format!("    <system-out>{whole}</system-out>\n  </testsuite>\n</testsuites>\n")
}

fn lines(lines: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    lines.into_iter().map(xml).collect::<Vec<_>>().join("\n")
}

fn evidence(report: &Report, kind: FindingKind) -> impl Iterator<Item = String> {
    let shown = report.findings_of(kind).take(FINDINGS_SHOWN);
    shown.map(|finding| format!("{} ({})", finding.summary, text::details(finding)))
}

fn expectations(report: &Report, experiment: &ExperimentRow) -> Vec<Case> {
    let case = |check: &Check| {
        let kind = check.name.split(' ').next().and_then(|name| name.parse().ok());
        let evidence = kind.into_iter().flat_map(|kind| evidence(report, kind));
        let remedy = check.remedy.iter().map(|remedy| format!("Remedy: {remedy}"));
        let problem = match check.outcome {
            Verdict::Pass => None,
            Verdict::Fail => {
                Some(("failure", format!("{}, expected {}", check.observed, check.limit)))
            }
            Verdict::Inconclusive => {
                Some(("skipped", check.note.clone().unwrap_or("it was not judged".to_owned())))
            }
        };
        let details = check.note.iter().cloned().chain(evidence).chain(remedy).collect();
        Case { name: check.name.clone(), problem, details }
    };
    // An abort, or a fault with no hit, is no single expectation's outcome.
    let tag = match experiment.verdict {
        Verdict::Pass => None,
        Verdict::Fail => Some("failure"),
        Verdict::Inconclusive => Some("error"),
    };
    let message = format!("{}: {}", experiment.verdict, experiment.reasons.join("; "));
    let problem = tag.map(|tag| (tag, message));
    let whole = Case { name: "verdict".to_owned(), problem, details: experiment.reasons.clone() };
    experiment.expectations.iter().map(case).chain([whole]).collect()
}

fn detectors(report: &Report) -> Vec<Case> {
    let case = |kind: FindingKind| {
        let lack =
            report.detectors.iter().find(|it| it.kind == kind).and_then(|it| it.lacks.as_ref());
        let problem = match report.finding_counts.get(&kind) {
            Some(count) => Some(("failure", counted(*count, "finding"))),
            None => lack.map(|lack| ("skipped", format!("it needs {lack}"))),
        };
        let remedy =
            report.finding_counts.contains_key(&kind).then(|| format!("Remedy: {}", kind.remedy()));
        Case {
            name: kind.to_string(),
            problem,
            details: evidence(report, kind).chain(remedy).collect(),
        }
    };
    FindingKind::ALL.map(case).into()
}
