//! Tests that a tap which is behind gives the same findings as one that keeps up.

use serde_json::json;

use super::fleet::time;
use super::watching::findings;
use crate::model::{Entry, FindingKind, Message, Record};
use crate::observe::Board;
use crate::recording::Preamble;
use crate::session::{Analysis, Pipeline};

const END_MS: i64 = 200_000;

/// 300 claims, 200 ms apart, with 100 ms between their steps. The `looping` one goes round 14 times.
fn claims(looping: Option<i64>) -> Vec<(i64, Message)> {
    let mut messages = Vec::new();
    for claim in 0..300 {
        let rounds = if Some(claim) == looping { 14 } else { usize::from(claim % 5 == 0) };
        let reviews = ["returned", "assessed"].repeat(rounds);
        let steps = [&["submitted", "assessed"], &reviews[..], &["approved", "paid"]].concat();
        for (topic, step) in steps.into_iter().zip(0..) {
            let (sent, key) = (claim * 200 + step * 100, format!("CLM-{claim}"));
            let body = json!({"message_id": format!("m-{}", messages.len()), "claim_no": key});
            let message = Message::new(topic, body.to_string())
                .with_key(key)
                .with_position(0, messages.len());
            messages.push((sent, Message { time: Some(time(sent)), ..message }));
        }
    }
    messages.sort_by_key(|(sent, _)| *sent);
    messages
}

/// The final board. `arrives` maps a message's send time to its arrival time, and `is_behind` says
/// whether the tap is behind at a given time.
fn watch(
    messages: Vec<(i64, Message)>,
    arrives: fn(i64) -> i64,
    is_behind: fn(i64) -> bool,
) -> Board {
    let ticks = (0..END_MS).step_by(250).map(|at| (at, Entry::Tick { behind: is_behind(at) }));
    let mut entries: Vec<_> = ticks.collect();
    entries.extend(messages.into_iter().map(|(sent, it)| (arrives(sent), Entry::Message(it))));
    entries.sort_by_key(|(at, _)| *at);
    let mut pipeline = Pipeline::new(&Preamble::default(), &Analysis::default()).unwrap();
    for (at, entry) in entries {
        pipeline.handle(Record { at: Some(time(at)), entry });
    }
    pipeline.observer.finish();
    pipeline.observer.board().clone()
}

#[test]
fn falling_behind_in_the_middle_of_a_conversation_keeps_its_steps_in_order() {
    // Some claims are approved before the tap knows that it is behind, and paid after.
    let arrives = |sent| match sent {
        40_000..40_450 => 41_000,
        40_450..45_000 => 45_000,
        _ => sent,
    };
    let board = watch(claims(None), arrives, |at| (44_000..46_000).contains(&at));
    let endings = board.workflow.steps.iter().filter(|step| step.endings > 0);
    assert_eq!(endings.map(|step| step.name.as_str()).collect::<Vec<_>>(), ["paid"]);
    assert_eq!(board.findings.total(), 0);
}

#[test]
fn a_loop_is_found_in_a_backlog_as_it_is_live() {
    let live = watch(claims(Some(200)), |sent| sent, |_| false);
    let late = watch(claims(Some(200)), |_| 70_000, |at| at < 71_000);
    for board in [live, late] {
        let found = findings(&board).into_iter().map(|it| (it.kind, it.conversation.as_deref()));
        assert_eq!(found.collect::<Vec<_>>(), [(FindingKind::Loop, Some("CLM-200"))]);
    }
}
