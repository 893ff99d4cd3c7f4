//! The report for a CI system's list of tests.

use std::fmt::Write;

use super::checks::Judgement;
use super::experiment::ExperimentRow;
use super::gate::command_check;
use super::markup::xml;
use super::{Report, text};
use crate::model::text::counted;
use crate::model::{Check, FindingKind, Verdict};

const FINDINGS_SHOWN: usize = 10;

pub struct Case {
    pub name: String,
    /// `failure`, `error` or `skipped`, and its message.
    pub problem: Option<(&'static str, String)>,
    pub details: Vec<String>,
    /// How many things it examined, and how many of those a fault touched.
    pub examined: Option<[u64; 2]>,
}

pub fn report(report: &Report) -> String {
    let (suite, seconds, mut cases) = match &report.experiment {
        Some(it) => (it.name.as_str(), it.seconds(), expectations(report, it)),
        None => ("findings", 0.0, detectors(report)),
    };
    // An experiment has the command among its own checks.
    let command = command_check(&report.board).filter(|_| report.experiment.is_none());
    cases.extend(command.as_ref().map(|check| of_check(report, check)));
    cases.extend(report.gate.as_ref().map(|gate| of_verdict("gate", &gate.judgement())));
    document(suite, seconds, &cases, &text::report(report))
}

/// `whole` is the report as text.
pub fn document(suite: &str, seconds: f64, cases: &[Case], whole: &str) -> String {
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
    for Case { name, problem, details, examined } in cases {
        let _ = writeln!(out, r#"    <testcase classname="{suite}" name="{}">"#, xml(name));
        if let Some([checked, under_fault]) = examined {
            let _ = writeln!(
                out,
                r#"      <properties><property name="checked" value="{checked}"/><property name="under_fault" value="{under_fault}"/></properties>"#
            );
        }
        if let Some((tag, message)) = problem {
            let (message, details) = (xml(message), lines(details));
            let _ = writeln!(out, r#"      <{tag} message="{message}">{details}</{tag}>"#);
        }
        out += "    </testcase>\n";
    }
    let whole = lines(whole.lines());
    out + &format!("    <system-out>{whole}</system-out>\n  </testsuite>\n</testsuites>\n")
}

fn lines(lines: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    lines.into_iter().map(xml).collect::<Vec<_>>().join("\n")
}

fn evidence(report: &Report, kind: FindingKind) -> impl Iterator<Item = String> {
    let shown = report.findings_of(kind).take(FINDINGS_SHOWN);
    shown.map(|finding| format!("{} ({})", finding.summary, text::details(finding)))
}

fn of_check(report: &Report, check: &Check) -> Case {
    let name = check.name.split(' ').next().unwrap_or_default();
    let kind = name.trim_end_matches("_occurrences").parse().ok();
    let findings = kind.into_iter().flat_map(|kind| evidence(report, kind));
    let remedy = check.remedy.iter().map(|remedy| format!("Remedy: {remedy}"));
    let problem = match check.outcome {
        Verdict::Pass => None,
        Verdict::Fail => Some(("failure", format!("{}, expected {}", check.observed, check.limit))),
        Verdict::Inconclusive => {
            Some(("skipped", check.note.clone().unwrap_or("it was not judged".to_owned())))
        }
    };
    let examples = check.evidence.iter().map(|example| format!("See {example}"));
    let details =
        check.note.iter().cloned().chain(examples).chain(findings).chain(remedy).collect();
    let examined = Some([check.checked, check.under_fault]);
    Case { name: check.name.clone(), problem, details, examined }
}

/// A test case for the overall verdict. It covers what no single check does, such as an abort or a
/// fault with no hit.
fn of_verdict(name: &str, Judgement { verdict, reasons, .. }: &Judgement<'_>) -> Case {
    let tag = match verdict {
        Verdict::Pass => None,
        Verdict::Fail => Some("failure"),
        Verdict::Inconclusive => Some("error"),
    };
    let problem = tag.map(|tag| (tag, format!("{verdict}: {}", reasons.join("; "))));
    Case { name: name.to_owned(), problem, details: reasons.to_vec(), examined: None }
}

fn expectations(report: &Report, experiment: &ExperimentRow) -> Vec<Case> {
    let cases = experiment.expectations.iter().map(|check| of_check(report, check));
    cases.chain([of_verdict("verdict", &experiment.judgement())]).collect()
}

fn detectors(report: &Report) -> Vec<Case> {
    let case = |check: &Check| {
        let mut case = of_check(report, check);
        if let Some(("failure", message)) = &mut case.problem {
            *message = counted(check.value.unwrap_or(0.0) as u64, "finding");
        }
        case
    };
    // Omit the `crash` check if it examined no command, or if the report has a command, which gets
    // its own test case.
    let is_listed = |check: &&Check| {
        check.name != FindingKind::Crash.name()
            || (check.checked > 0 && report.board.command.is_none())
    };
    report.board.conclusion.iter().filter(is_listed).map(case).collect()
}
