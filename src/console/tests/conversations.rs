//! The list of conversations, and what a transcript and an event say.

use std::sync::Arc;

use serde_json::json;

use super::story::{Story, at};
use super::{Desk, live};
use crate::model::{Event, EventKind, FindingKind, Message, Usage};
use crate::observe::Change;
use crate::session::{Request, Transcript};

#[test]
fn conversations_sort_by_spend_length_and_outcome() {
    let mut desk = Desk::at(&Story::of_a_loop());
    desk.press("C").shows("Conversation order-39,").press("O").shows("by cost");
    desk.press("I").shows("Conversation order-0,").press("O O").shows("by events");
    desk.shows("Conversation order-39, 8 events").press("O O").shows("by outcome");
    desk.shows("Conversation order-35,")
        .press("j j j")
        .shows("× error")
        .shows("order-12, 4 events");
    desk.press("/").paste("loop").press("Enter").shows("Conversations 3 ");
}

#[test]
fn a_withdrawn_finding_is_no_outcome() {
    let mut story = Story::of_a_loop();
    let lookups = live(&story.board).lookups;
    story.board.apply(&Change::Withdrawal { kind: FindingKind::Loop, number: 1 });
    let mut desk = Desk::at(&story);
    desk.show(super::Snapshot { lookups, ..live(&story.board) });
    desk.press("C /").paste("loop").press("Enter").shows("Conversations 2 ");
}

#[test]
fn a_transcript_has_its_faults_and_findings_in_line() {
    let mut desk = Desk::at(&Story::of_a_loop());
    desk.press("C /").paste("order-30").press("Enter Enter");
    let screen = desk.shows("reader  tool_result  pages: 2").screen();
    let rows: Vec<_> = screen.lines().skip_while(|row| !row.contains("checker → fixer")).collect();
    for (row, text) in
        rows.iter().zip(["verdict  ok: false", "◆ hit by set", "", "▲ loop: checker"])
    {
        assert!(row.contains(text), "{screen}");
    }
    assert!(rows.len() > 4, "{screen}");
}

#[test]
fn evicted_events_are_called_gone_only_once_the_tape_has_answered() {
    let mut story = Story::of_a_loop();
    let newest = story.board.recent.back().cloned();
    story.board = story.board.without_recent();
    story.board.recent.extend(newest);
    let mut desk = Desk::at(&story);
    desk.press("f Enter c").shows("Conversation order-").lacks("no longer in memory");
    let Some(Request::Transcript(conversation)) = desk.console.take_lookup() else {
        panic!("the tape was not asked")
    };
    let mut snapshot = live(&story.board);
    snapshot.lookups.transcript =
        Some(Arc::new(Transcript { conversation, events: Vec::new(), total: 0 }));
    desk.show(snapshot).shows("the rest is no longer in memory");
}

#[test]
fn what_the_board_has_let_go_is_asked_of_the_tape_once() {
    let story = Story::of_a_loop();
    let mut snapshot = live(&story.board);
    let events: Vec<_> = story.board.recent.iter().take(4).cloned().collect();
    snapshot.board = Arc::new(story.board.without_recent());
    snapshot.present = Arc::clone(&snapshot.board);
    let mut desk = Desk::at(&story);
    desk.show(snapshot.clone()).press("C G Enter").shows("0 of 4 events");
    desk.shows("Reading its events").lacks("no longer in memory");
    assert_eq!(desk.console.take_lookup(), Some(Request::Transcript("order-0".into())));
    assert_eq!(desk.console.take_lookup(), None);
    let transcript = Transcript { conversation: "order-0".into(), events, total: 4 };
    snapshot.lookups.transcript = Some(Arc::new(transcript));
    desk.show(snapshot).shows("order-0, 4 events").shows("reader → checker  draft  total: 100");
}

#[test]
fn calls_read_as_a_dialogue_and_an_event_opens_on_what_it_says() {
    let mut story = Story::default();
    let calls = json!({"text": "", "tool_calls": [{"name": "refund", "arguments": {"number": 7}}]});
    for (kind, tool, payload) in [
        (EventKind::LlmCall, None, json!({"text": "I was charged twice"})),
        (EventKind::LlmResult, None, calls),
        (EventKind::ToolCall, Some("refund"), json!({"number": 7})),
        (EventKind::ToolResult, Some("refund"), json!({"text": "done"})),
        (EventKind::LlmCall, None, json!({"text": "done"})),
    ] {
        let body = json!({"agent": "Billing (desk)", "conversation": "c", "payload": payload});
        let (event, tool) = (story.event(&body), tool.map(Into::into));
        story.add(Event { kind, tool, from_interceptor: true, ..event });
    }
    let mut desk = Desk::at(&story);
    desk.press("C Enter").shows("Billing → model  I was charged twice");
    desk.shows("model → Billing  calls refund(number: 7)").shows("Billing → refund  number: 7");
    desk.shows("refund → Billing  done").shows("Billing → model  (the tool's result)");
    let page = desk.press("Enter").screen();
    assert!(page.lines().nth(3).unwrap().starts_with("│ I was charged twice"), "{page}");
}

#[test]
fn on_a_pipeline_the_topic_tells_the_events_apart() {
    let mut story = Story::default();
    story.board.apply(&Change::Clock(at(0)));
    for (agent, topic) in [("intake", "claims.submitted"), ("payout", "claims.paid")] {
        let event = story.event(&json!({"agent": agent, "conversation": "c", "payload": {"n": 1}}));
        story.add(Event { message: Message::new(topic, "{}").into(), ..event });
    }
    let mut desk = Desk::at(&story);
    desk.press("e").shows("TOPIC").shows("intake submitted").lacks("message");
    desk.press("c").shows("intake → submitted  n: 1").shows("payout → paid  n: 1");
    desk.press("c").shows("○ submitted").lacks("message");
}

#[test]
fn the_list_says_that_it_is_loading_until_the_tape_answers() {
    let story = Story::of_a_loop();
    let mut snapshot = live(&story.board);
    snapshot.lookups.conversations = None;
    Desk::at(&story).show(snapshot).press("C").shows("Reading the conversations");
}

#[test]
fn a_transcript_keeps_tokens_and_their_cost_on_one_line() {
    let mut story = Story::default();
    let body = json!({"agent": "a", "conversation": "c", "payload": {"text": "word ".repeat(9)}});
    let usage = Some(Usage::new(600, 40));
    story.add(Event { usage, cost: Some(0.002), ..story.event(&body) });
    let mut desk = Desk::at(&story);
    desk.press("C Enter");
    for width in 50..100 {
        desk.resize(width, 24).shows("  640 tokens ($0.0020)");
    }
}

#[test]
fn a_label_that_is_too_long_for_its_arrow_keeps_its_end() {
    let mut story = Story::default();
    let kind = "transfer_of_the_ticket_to_the_billing_desk";
    story.add(story.event(&json!({"agent": "a", "to": "b", "type": kind, "conversation": "c"})));
    Desk::at(&story).press("C Enter c").lacks(kind).shows("billing_desk►");
}
