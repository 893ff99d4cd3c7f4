use super::*;
use crate::model::{EventKind, Usage};

fn at(seconds: i64) -> Timestamp {
    Timestamp::from_millis(seconds * 1000)
}

/// A span that starts at second `key` and lasts one second.
fn span(key: u64, parent: Option<u64>, operation: Operation, agent: Option<&str>) -> Event {
    let agent = agent.map(Text::from);
    Event {
        agent: "service".into(),
        ts: Some(at(key as i64)),
        latency: Some(Duration::from_secs(1)),
        usage: Some(Usage::new(10, 2)),
        extra: Some(Box::new(Extra::Span(Span {
            key: Some(key),
            parent,
            operation,
            agent,
            ..Span::default()
        }))),
        ..Event::default()
    }
}

fn call(key: u64) -> Event {
    span(key, Some(0), Operation::Model, None)
}

fn run() -> Event {
    span(0, None, Operation::Agent, Some("buyer"))
}

fn shown(ready: &[Ready]) -> Vec<String> {
    ready.iter().map(|(event, _)| format!("{} {}", event.agent, event.tokens())).collect()
}

#[test]
fn a_span_waits_for_its_agent_but_not_for_ever() {
    let mut traces = Traces::new(Memory::default());
    assert!(traces.add(vec![call(1)], Some(at(10))).is_empty());
    assert!(traces.add(vec![call(2)], Some(at(40))).is_empty());
    assert!(traces.on_tick(at(69)).is_empty());
    assert_eq!(shown(&traces.on_tick(at(70))), ["service 12"]);
    assert_eq!(shown(&traces.add(vec![run()], Some(at(71)))), ["buyer 0", "buyer 12"]);
}

#[test]
fn a_total_that_came_first_is_not_added_to() {
    let mut traces = Traces::new(Memory::default());
    assert_eq!(shown(&traces.add(vec![run()], Some(at(5)))), ["buyer 12"]);
    assert_eq!(shown(&traces.add(vec![call(1)], Some(at(6)))), ["buyer 0"]);
}

#[test]
fn only_the_calls_that_an_interceptor_missed_are_counted() {
    let mut traces = Traces::new(Memory::default());
    traces.has_interceptors = true;
    assert!(traces.add(vec![call(1), call(2), run()], Some(at(4))).is_empty());
    let usage = Some(Usage::new(10, 2));
    let report = Event { kind: EventKind::LlmResult, ts: Some(at(2)), usage, ..Event::default() };
    traces.note_intercepted(&report);
    assert_eq!(shown(&traces.on_tick(at(7))), ["buyer 0", "buyer 12"]);
}

#[test]
fn spans_leave_early_rather_than_exceed_the_budget_even_if_their_parents_form_a_circle() {
    let mut traces = Traces::new("1MiB".parse().unwrap());
    let mut released = 0;
    for key in 0..2000 {
        released += traces.add(vec![span(key, Some(key ^ 1), Operation::Other, None)], None).len();
        assert!(traces.bytes <= traces.budget);
    }
    assert!(released > 0);
    assert_eq!((released + traces.drain().len(), traces.bytes), (2000, 0));
}
