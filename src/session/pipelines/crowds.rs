//! Pipelines with more conversations under way than the sample, or the memory, can hold.

use serde_json::json;

use super::fleet::{World, time};
use super::observe;
use super::watching::findings;
use crate::model::{FindingKind, Message, Verdict};
use crate::observe::Board;

const STEPS: [&str; 3] = ["new", "drafted", "sent"];

/// Tickets come every 10 ms from 100 customers, and each handover takes `handover_ms`. Those that
/// `is_lost` picks are never sent.
fn tickets(count: i64, handover_ms: i64, is_lost: fn(i64) -> bool) -> World {
    let (mut world, mut chance) = (World::default(), fastrand::Rng::with_seed(1));
    for number in 0..count {
        for (place, topic) in (0..).zip(&STEPS[..STEPS.len() - usize::from(is_lost(number))]) {
            let (at, customer) = (number * 10 + place * handover_ms, chance.u32(..100));
            let mut body = json!({"ticket": format!("ticket-{number}"), "customer": format!("name-{customer}")});
            // Values that never recur fill the sample.
            for field in ('a'..='t').map(|letter| format!("code_{letter}")) {
                body[field] = format!("x{:x}", chance.u64(..)).into();
            }
            let body = body.to_string();
            world
                .messages
                .push((at, Message { time: Some(time(at)), ..Message::new(topic, body) }));
        }
    }
    world
}

fn watch(world: &World, config: &str) -> Board {
    let last = world.messages.iter().map(|(at, _)| *at).max().unwrap();
    observe(world, Vec::new(), last, config)
}

fn losses(board: &Board) -> usize {
    let found = findings(board);
    assert!(found.iter().all(|it| it.kind == FindingKind::LostEvent), "{found:?}");
    found.len()
}

#[test]
fn a_handover_that_spans_thousands_of_events_is_still_linked() {
    let world =
        tickets(12_000, 15_000, |number| (6000..8000).contains(&number) && number % 100 == 0);
    let board = watch(&world, "detect.memory = '32MiB'\ndetect.lost_event.timeout = '5s'");
    assert_eq!((losses(&board), board.unchecked_conversations), (20, 0));
}

#[test]
fn losses_are_found_in_the_conversations_that_fit_in_memory() {
    let world = tickets(9000, 5000, |number| (3000..7000).contains(&number) && number % 50 == 0);
    let config = "mapping.conversation = 'ticket'\ndetect.lost_event.timeout = '5s'";
    let board = watch(&world, &format!("{config}\ndetect.memory = '6MiB'"));
    assert!(board.unchecked_conversations > 1000, "{}", board.unchecked_conversations);
    assert!((20..80).contains(&losses(&board)), "{}", losses(&board));
}

#[test]
fn a_late_change_of_the_linking_value_is_no_pass() {
    let mut world = tickets(3000, 200, |_| false);
    // At first each customer has one ticket, and only the customer's name is handed on.
    for (at, message) in &mut world.messages {
        let place = STEPS.iter().position(|it| *it == message.topic()).unwrap() as i64;
        let number = (*at - place * 200) / 10;
        let body = match number {
            ..1000 => format!(r#"{{"customer":"name-{number}"}}"#),
            _ => format!(r#"{{"ticket":"ticket-{number}","customer":"name-{}"}}"#, number % 50),
        };
        *message = Message { time: message.time, ..Message::new(message.topic(), body) };
    }
    let board = watch(&world, "detect.memory = '16MiB'");
    let check = board.conclusion.iter().find(|it| it.name == "lost_event").unwrap();
    assert_eq!(check.outcome, Verdict::Inconclusive);
    assert!(check.note.as_ref().unwrap().contains("--map conversation"), "{:?}", check.note);
}
