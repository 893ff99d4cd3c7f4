//! What an experiment would do, and what it would match on the bus as it is now.

use std::collections::BTreeSet;

use super::Experiment;
use crate::fault::{Selection, Selector, Traffic};
use crate::model::text::{counted, printable};
use crate::model::time::exact;
use crate::model::{Event, EventKind, Fault, FaultKind, Hello, Point};
use crate::observe::Board;

/// Without a `board` it can only say how the file was understood.
pub fn dry_run(experiment: &Experiment, board: Option<&Board>) -> String {
    let plan = &experiment.plan;
    let (warmup, cooldown) = (exact(plan.warmup), exact(plan.cooldown));
    let mut lines = vec![
        format!("{} (seed {})", plan.name, plan.seed),
        format!("Would warm up for {warmup}, arm the faults, and allow {cooldown} to recover."),
    ];
    for (slot, fault) in plan.faults.iter().zip(&experiment.faults) {
        let (after, lasts) = (exact(slot.after), exact(slot.lasts));
        lines.extend([String::new(), format!("After {after}, for {lasts}: {}", slot.arguments)]);
        if let (Some(board), Ok(kind)) = (board, fault.check()) {
            lines.extend(matches(fault, kind, board));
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

fn matches(fault: &Fault, kind: FaultKind, board: &Board) -> Vec<String> {
    let can_apply = |hello: &&Hello| {
        hello.kinds.iter().any(|name| name == kind.name())
            && fault.points(kind).any(|point| hello.points.contains(&point))
    };
    let peers = || board.faults.peers(board.now).map(|peer| &peer.hello);
    let (able, mut unable): (Vec<_>, Vec<_>) =
        peers().filter(|hello| fault.selects_agent(&hello.agent)).partition(can_apply);
    // An agent may have several interceptors, and one that can is enough.
    unable.retain(|hello| able.iter().all(|other| other.agent != hello.agent));
    let names = |hellos: Vec<&Hello>| {
        let names: BTreeSet<_> = hellos.iter().map(|hello| hello.agent.as_str()).collect();
        Vec::from_iter(names).join(", ")
    };
    let mut lines = Vec::new();
    if !able.is_empty() {
        lines.push(format!("  interceptors: {}", names(able)));
    } else if peers().next().is_none() {
        lines.push("  interceptors: none is listening".to_owned());
    } else if unable.is_empty() {
        lines
            .push(format!("  interceptors: none matches; listening: {}", names(peers().collect())));
    }
    if !unable.is_empty() {
        lines.push(format!("  would be refused by: {}", names(unable)));
    }
    let selector = Selector::new(kind, fault);
    let matching: Vec<_> = board.recent.iter().filter(|it| selects(fault, &selector, it)).collect();
    let example = matching.last().map_or(String::new(), |it| format!(", such as {}", it.name()));
    let seen = counted(board.recent.len() as u64, "event");
    lines.push(format!("  matches {} of the {seen} just seen{example}", matching.len()));
    lines
}

fn selects(fault: &Fault, selector: &Selector, event: &Event) -> bool {
    let selects = |traffic: Traffic<'_>| selector.select(&traffic) == Selection::Selected;
    let is_own = fault.selects_agent(&event.agent);
    if event.from_interceptor {
        let tool = event.tool.as_deref().filter(|_| event.kind == EventKind::ToolCall);
        return is_own && event.kind.is_call() && selects(Traffic::call(tool, &event.payload));
    }
    // Any other agent may be the reader of an event that names no recipient.
    let anyone = !is_own || fault.agent.is_none();
    let is_for_it = event.to.as_ref().map_or(anyone, |to| fault.selects_agent(to));
    (is_own && selects(Traffic::message(Point::Publish, &event.message)))
        || (is_for_it && selects(Traffic::message(Point::Consume, &event.message)))
}
