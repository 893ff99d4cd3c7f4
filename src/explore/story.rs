//! The evidence of a broken trial: what the checks found, and what happened, line by line.
//!
//! It names agents, steps and tools, and quotes no payload.

use crate::model::time::brief;
use crate::model::{Check, Event, EventKind, Finding, FindingKind, Text};
use crate::observe::Board;

const LINES_BEFORE_HIT: usize = 2;
const MAX_LINES: usize = 14;

/// The first finding behind a failed check, if it is a check on findings.
pub fn finding_of<'a>(board: &'a Board, check: &Check) -> Option<&'a Finding> {
    board.findings.of_kind(check.name.parse::<FindingKind>().ok()?).next().map(|it| &**it)
}

/// What a message is called: its type, else its topic.
pub fn step_name(event: &Event) -> &Text {
    event.type_name.as_ref().unwrap_or(&event.message.topic)
}

/// The event's sender, or `None` if its `agent` is only the topic's name, used as a fallback.
pub fn sender(event: &Event) -> Option<&Text> {
    Some(&event.agent).filter(|agent| **agent != event.message.topic)
}

/// The victim and a description of the harm, for the kinds of finding that are worded the same for
/// a fleet and for a command.
pub fn effect_of(finding: &Finding, events: &[&Event]) -> Option<(Text, String)> {
    let event = events.iter().find(|event| event.is_named(&finding.event));
    let mut agents = finding.agents.clone();
    agents.sort();
    agents.dedup();
    let all: Vec<_> = agents.iter().map(Text::as_str).collect();
    let effect = match finding.kind {
        FindingKind::DuplicateEffect => {
            let event = event?;
            let deed = event.effect.as_ref().and_then(|effect| effect.split(':').next());
            let effect = match (sender(event), event.tool.as_deref(), deed) {
                (Some(agent), Some(tool), _) => format!("{agent} calls `{tool}` again"),
                (Some(agent), None, Some(deed)) => format!("{agent} does `{deed}` twice"),
                _ => format!("`{}` happens twice", step_name(event)),
            };
            return Some((event.agent.clone(), effect));
        }
        FindingKind::Loop if all.len() == 1 => format!("{} goes round in circles", all[0]),
        FindingKind::Loop => {
            format!("the work goes round in circles between {}", all.join(" and "))
        }
        FindingKind::SagaIncomplete => "the steps before the failure are never undone".to_owned(),
        FindingKind::TokenSpike => "the conversation's spend runs away".to_owned(),
        _ => return None,
    };
    Some((all.join(" ").into(), effect))
}

pub fn evidence(board: &Board, failed: &[&Check], events: &[&Event]) -> Vec<String> {
    let found = |check: &&Check| match finding_of(board, check) {
        Some(finding) => format!("{}: {}", check.name, finding.summary),
        None => format!("{}: {}", check.name, check.breach()),
    };
    let samples: Vec<_> = board.faults.iter().flat_map(|record| &record.samples).collect();
    let was_hit = |event: &Event| {
        let place = event.message.place();
        samples.iter().any(|sample| event.is_named(&sample.event) || sample.event == place)
    };
    // Results are left out, because the next line already shows that the call returned.
    let events: Vec<_> = events.iter().filter(|event| !event.kind.is_result()).collect();
    let first_hit = events.iter().position(|event| was_hit(event));
    let start = first_hit
        .map_or(events.len().saturating_sub(MAX_LINES), |hit| hit.saturating_sub(LINES_BEFORE_HIT));
    let line = |event: &&&Event| {
        let since = event.seen.since(events[0].seen);
        let mark = if was_hit(event) { "  <- fault" } else { "" };
        format!("{:>7}  {}{mark}", format!("+{}", brief(since)), deed(event))
    };
    let mut lines: Vec<_> = failed.iter().map(found).collect();
    lines.extend(events[start..].iter().take(MAX_LINES).map(line));
    if let more @ 1.. = events.len().saturating_sub(start + MAX_LINES) {
        lines.push(format!("{:>7}  and {more} more", ""));
    }
    lines
}

fn deed(event: &Event) -> String {
    let (agent, step) = (&event.agent, step_name(event));
    let callee = event.tool.as_deref().or(event.model.as_deref()).unwrap_or("its model");
    match (event.kind, sender(event), &event.to) {
        (EventKind::LlmCall | EventKind::ToolCall, ..) => format!("{agent} calls {callee}"),
        (EventKind::Error, ..) if event.from_interceptor => format!("{callee} fails"),
        (_, None, _) => format!("{step} ({})", event.name()),
        (_, Some(_), Some(to)) => format!("{agent} sends {step} to {to}"),
        (_, Some(_), None) => format!("{agent} publishes {step}"),
    }
}
