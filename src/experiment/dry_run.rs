//! What an experiment would do, and what it would match on the bus as it is now.

use std::collections::BTreeSet;

use super::Experiment;
use crate::model::text::{counted, printable};
use crate::model::time::exact;
use crate::model::{Event, Fault, FaultKind, Point, Slot, Text};
use crate::observe::Board;
use crate::session::Forecast;

/// Describes the experiment. Without a `board`, it can only show how the file was parsed. `signs`
/// is whether the operator has a secret to sign commands with.
pub fn dry_run(experiment: &Experiment, board: Option<&Board>, signs: bool) -> String {
    let plan = &experiment.plan;
    let mut lines = vec![format!("{} (seed {})", plan.name, plan.seed), course(experiment)];
    for (slot, fault) in plan.faults.iter().zip(&experiment.faults) {
        let lasts = match slot.lasts {
            Slot::TO_THE_END if plan.command.is_some() => "until the command ends".to_owned(),
            lasts => format!("for {}", exact(lasts)),
        };
        let after = exact(slot.after);
        lines.extend([String::new(), format!("After {after}, {lasts}: {}", slot.arguments)]);
        let is_on_calls =
            |kind| fault.points(kind).any(|it| matches!(it, Point::Llm | Point::Tool));
        if plan.command.is_some() && !fault.check().is_ok_and(is_on_calls) {
            lines
                .push("  it is for messages, so it needs an interceptor inside the command".into());
        }
        if let (Some(board), Ok(kind)) = (board, fault.check()) {
            lines.extend(matches(fault, kind, board, signs));
        }
    }
    lines.push(String::new());
    let checks = board.and_then(|board| board.experiment.as_ref()).map(|it| &it.checks);
    for (index, expectation) in plan.expectations.iter().enumerate() {
        let state = match checks.and_then(|checks| checks.get(index)) {
            Some(check) if check.note.is_some() => {
                format!("; cannot be judged so far: {}", check.note.as_deref().unwrap_or_default())
            }
            Some(check) if check.value.is_some() => format!("; now {}", check.observed),
            _ => String::new(),
        };
        lines.push(format!("Expects {} {}{state}", expectation.name(), expectation.limit_text()));
    }
    if checks.is_some_and(|checks| checks.iter().any(|check| check.note.is_some())) {
        lines.push("  A real run watches for longer, so it may learn enough to judge more.".into());
    }
    lines.extend(plan.command.as_ref().map(|_| "Expects exit code 0".to_owned()));
    for (name, probe) in plan.probes.iter().zip(&experiment.probes) {
        lines.push(format!("Would run the probe `{name}`: {}", probe.program.display()));
    }
    for (measure, limit) in &experiment.guard.limits {
        lines.push(format!("Aborts if {measure} passes {}", measure.show(*limit)));
    }
    lines.extend(board.and_then(|board| experiment.guard.blind_spot(board)));
    lines.extend([String::new(), "Nothing was armed.".to_owned()]);
    lines.iter().map(|line| printable(line).into_owned() + "\n").collect()
}

fn course(Experiment { plan, timeout, .. }: &Experiment) -> String {
    let Some(command) = &plan.command else {
        let (warmup, cooldown) = (exact(plan.warmup), exact(plan.cooldown));
        return format!(
            "Would warm up for {warmup}, arm the faults, and allow {cooldown} to recover."
        );
    };
    let limit = timeout.map_or(String::new(), |it| format!(", for at most {}", exact(it)));
    format!("Would arm the faults, and run `{}` to its end{limit}.", command.name)
}

fn matches(fault: &Fault, kind: FaultKind, board: &Board, signs: bool) -> Vec<String> {
    let forecast = Forecast::new(kind, fault, board, signs);
    let listening: BTreeSet<_> = board.faults.peers(board.now).map(|it| &it.hello.agent).collect();
    let names = |agents: &BTreeSet<&Text>| {
        agents.iter().map(|agent| agent.as_str()).collect::<Vec<_>>().join(", ")
    };
    let mut lines = Vec::new();
    if !forecast.takers.is_empty() {
        lines.push(format!("  interceptors: {}", names(&forecast.takers)));
    } else if listening.is_empty() {
        lines.push("  interceptors: none is listening".to_owned());
    } else if forecast.is_unheard() {
        lines.push(format!("  interceptors: none matches; listening: {}", names(&listening)));
    }
    lines.extend(forecast.refusal_texts().map(|text| format!("  would be refused by {text}")));
    if forecast.is_refused() {
        return lines;
    }
    let is_hit = |event: &Event| {
        if event.from_interceptor {
            event.kind.is_call() && forecast.selects_call(event)
        } else {
            forecast.selects_message(event)
        }
    };
    let mut is_left = forecast.counter();
    let matching: Vec<_> = board.recent.iter().filter(|it| is_hit(it) && is_left(it)).collect();
    let example = matching.last().map_or(String::new(), |it| format!(", such as {}", it.name()));
    let seen = counted(board.recent.len() as u64, "event");
    lines.push(format!("  matches {} of the {seen} just seen{example}", matching.len()));
    lines.extend(forecast.unknown_reading().map(|clause| format!("  may match more: {clause}")));
    lines
}
