//! An experiment's tab in the console.

use crate::console::{Mood, Pane};
use crate::experiment::Progress;
use crate::model::text::{counted, grouped, shorten};
use crate::model::time::{brief, exact};
use crate::model::{Check, FindingKind, Phase, Plan, Standing, Verdict};
use crate::observe::Board;
use crate::observe::board::FaultState;

const BAR_CELLS: usize = 48;
/// The rest of a command's output is printed when the console closes.
const OUTPUT_LINES: usize = 4;
/// Output lines are cut to this length, so that none wraps at 80 columns and pushes the last off
/// screen.
const OUTPUT_CHARS: usize = 74;

/// `output` is that of the command, if the experiment is around one.
pub fn of(board: &Board, warnings: &[String], output: Option<&Pane>) -> Pane {
    let mut pane = Pane { title: "Experiment", ..Pane::default() };
    let Some(standing) = &board.experiment else { return pane };
    let Progress { phase, left, share } = Progress::of(standing, board);
    let left = left.map_or(String::new(), |left| format!(", {} left", brief(left)));
    pane.status = match (standing.verdict, output) {
        (Verdict::Fail, _) if output.is_none() => (Mood::Bad, format!("failed; {phase}{left}")),
        (_, Some(output)) if phase == Phase::Faults => output.status.clone(),
        (Verdict::Fail, _) => (Mood::Bad, "failed".to_owned()),
        _ => (Mood::Heading, format!("{phase}{left}")),
    };

    let plan = &standing.plan;
    pane.push(Mood::Heading, format!("{} (seed {})", plan.name, plan.seed));
    plan.description.iter().for_each(|text| pane.push(Mood::Muted, text));
    if let Some(share) = share {
        schedule(&mut pane, plan, phase, share);
    }
    if let Some(crash) = board.findings.of_kind(FindingKind::Crash).next_back() {
        pane.push(Mood::Bad, format!("▲ {}", crash.summary));
    }

    heading(&mut pane, "Expectations");
    let width =
        |text: fn(&Check) -> &str| standing.checks.iter().map(|it| text(it).chars().count()).max();
    let names = width(|check| &check.name).unwrap_or(0).min(40);
    let limits = width(|check| &check.limit).unwrap_or(0);
    let values = width(|check| &check.observed).unwrap_or(0);
    for check in &standing.checks {
        let (mood, state) = match check.outcome {
            Verdict::Pass => (Mood::Good, "● pass"),
            Verdict::Fail => (Mood::Bad, "▲ fail"),
            Verdict::Inconclusive if check.note.is_some() => (Mood::Warning, "◇ unknown"),
            Verdict::Inconclusive if check.remedy.is_some() => (Mood::Warning, "◇ not yet"),
            Verdict::Inconclusive if check.value.is_some() => (Mood::Good, "○ holds"),
            Verdict::Inconclusive => (Mood::Muted, "○ later"),
        };
        let Check { name, limit, observed, .. } = check;
        let examined = match (check.checked, check.under_fault) {
            (0, _) => String::new(),
            (checked, 0) => format!("{} checked", grouped(checked)),
            (checked, touched) => {
                format!("{} checked, {} under fault", grouped(checked), grouped(touched))
            }
        };
        pane.push(
            mood,
            format!(
                "{state:<10} {name:<names$}  {limit:<limits$}  {observed:<values$}  {examined}"
            ),
        );
        check.note.iter().for_each(|note| pane.push(Mood::Muted, format!("{:11}{note}", "")));
    }
    faults(&mut pane, standing, board);

    let ledger = &standing.ledger;
    if ledger.sent > 0 {
        heading(&mut pane, "Deliveries");
        let [sent, handled, dead, flying] =
            [ledger.sent, ledger.handled, ledger.dead_lettered, ledger.in_flight].map(grouped);
        // Until the cooldown is over, a missing event may still arrive, so none is called lost.
        let lost =
            if phase < Phase::Probes { String::new() } else { format!(", {} lost", ledger.lost) };
        let sums = format!(
            "{sent} sent: {handled} handled, {dead} dead-lettered, {flying} in flight{lost}"
        );
        pane.push(Mood::Plain, sums);
    }
    if let Some((command, output)) = plan.command.as_ref().zip(output) {
        heading(&mut pane, &format!("Output of {}", command.name));
        let first = output.lines.len().saturating_sub(OUTPUT_LINES);
        for (mood, line) in output.lines.range(first..) {
            pane.push(*mood, shorten(line, OUTPUT_CHARS));
        }
    }
    pane.push(Mood::Plain, "");
    for warning in warnings {
        pane.push(Mood::Warning, format!("! {warning}"));
    }
    pane.push(Mood::Muted, "Quitting disarms everything and prints the report.");
    pane
}

fn schedule(pane: &mut Pane, plan: &Plan, phase: Phase, share: f64) {
    pane.push(Mood::Plain, "");
    let step = |step: Phase| {
        let mark = ["○", "◆", "●"][usize::from(step <= phase) + usize::from(step < phase)];
        let length = plan.length_of(step).map_or(String::new(), |it| format!(" {}", exact(it)));
        format!("{mark} {step}{length}")
    };
    let steps = [Phase::Warmup, Phase::Faults, Phase::Cooldown, Phase::Probes].into_iter();
    let steps = steps.filter(|step| *step != Phase::Probes || !plan.probes.is_empty());
    pane.push(Mood::Plain, steps.map(step).collect::<Vec<_>>().join("  →  "));
    let filled = ((share * BAR_CELLS as f64) as usize).min(BAR_CELLS);
    let bar = "━".repeat(filled) + &"·".repeat(BAR_CELLS - filled);
    pane.push(Mood::Plain, format!("{bar} {:3.0}%", share * 100.0));
}

fn heading(pane: &mut Pane, text: &str) {
    pane.push(Mood::Plain, "");
    pane.push(Mood::Heading, text);
}

fn faults(pane: &mut Pane, standing: &Standing, board: &Board) {
    heading(pane, "Faults");
    for (slot, id) in standing.plan.faults.iter().zip(&standing.armed) {
        let Some(record) = id.as_ref().and_then(|id| board.faults.get(id)) else {
            let when = format!("○ at {}", exact(slot.after));
            pane.push(Mood::Muted, format!("{when:<10} {}", slot.arguments));
            continue;
        };
        let (mood, state) = match record.state(board.now) {
            FaultState::Active => (Mood::Bad, "◆ active"),
            FaultState::Requested => (Mood::Warning, "◇ asked"),
            FaultState::Refused => (Mood::Warning, "! refused"),
            FaultState::Ended => (Mood::Plain, "○ ended"),
        };
        let outcome = record.refusal().unwrap_or_else(|| counted(record.hits(), "hit"));
        pane.push(mood, format!("{state:<10} {}: {outcome}", slot.arguments));
    }
}
