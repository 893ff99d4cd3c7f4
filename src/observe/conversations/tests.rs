//! Storms of conversations that do not all fit in memory.

use crate::model::{Event, FindingKind, Timestamp, Verdict};
use crate::observe::{Board, Digested, Observer, Settings};

struct Bus {
    observer: Observer,
    sent: i64,
}

impl Bus {
    fn new(memory: &str) -> Self {
        let settings: Settings = toml::from_str(&format!("memory = '{memory}'")).unwrap();
        Self { observer: Observer::new(&settings, None), sent: 0 }
    }

    /// Two agents take turns, and each says the same every time.
    fn say(&mut self, conversation: &str, turn: usize) {
        let (agent, text) = [("ann", "\"Is it booked?\""), ("bob", "\"Which one?\"")][turn % 2];
        self.sent += 1;
        self.observer.handle_arrival(None);
        self.observer.handle_event(
            Digested::new(Event {
                id: Some(format!("e{}", self.sent).into()),
                ts: Some(Timestamp::from_millis(1_800_000_000_000 + self.sent)),
                agent: agent.into(),
                conversation: Some(conversation.into()),
                payload: text.into(),
                ..Event::default()
            })
            .into(),
        );
    }

    fn interleave(&mut self, name: &str, conversations: usize, turns: usize) {
        for turn in 0..turns {
            (0..conversations).for_each(|number| self.say(&format!("{name}{number}"), turn));
        }
    }

    fn finish(mut self) -> Board {
        self.observer.finish();
        self.observer.board().clone()
    }
}

fn loops(board: &Board) -> u64 {
    board.findings.counts().find(|(kind, _)| *kind == FindingKind::Loop).map_or(0, |it| it.1)
}

fn outcome_for_loops(board: &Board) -> Verdict {
    board.conclusion.iter().find(|check| check.name == "loop").unwrap().outcome
}

#[test]
fn a_storm_that_does_not_fit_is_checked_in_part_and_the_rest_is_counted() {
    let storm = |conversations| {
        let mut bus = Bus::new("2MiB");
        bus.interleave("c", conversations, 8);
        bus.finish()
    };
    let fits = storm(300);
    assert_eq!((loops(&fits), fits.unchecked_conversations), (300, 0));
    for conversations in [600, 1500] {
        let board = storm(conversations);
        assert!(loops(&board) >= 250, "{} of {conversations}", loops(&board));
        assert!(loops(&board) + board.unchecked_conversations >= conversations as u64);
        assert!(board.unchecked_conversations <= conversations as u64 - 250);
    }
}

#[test]
fn a_storm_too_large_even_to_list_is_still_checked_in_part() {
    let mut bus = Bus::new("1MiB");
    bus.interleave("c", 5000, 8);
    let board = bus.finish();
    assert!(loops(&board) >= 100, "{}", loops(&board));
    assert!((4000..6000).contains(&board.unchecked_conversations), "{board:?}");
}

#[test]
fn finished_conversations_make_room_for_live_ones_and_blind_nothing() {
    let mut bus = Bus::new("2MiB");
    (0..20).for_each(|wave| bus.interleave(&format!("wave{wave}-"), 100, 2));
    bus.interleave("stuck", 100, 8);
    let board = bus.finish();
    assert!(board.evicted_elsewhere > 1000);
    assert_eq!((loops(&board), board.unchecked_conversations), (100, 0));
}

#[test]
fn an_evicted_conversation_spoils_a_pass_only_if_it_goes_on() {
    for (last, expected) in [("wave0-0", Verdict::Inconclusive), ("new", Verdict::Pass)] {
        let mut bus = Bus::new("2MiB");
        (0..20).for_each(|wave| bus.interleave(&format!("wave{wave}-"), 100, 2));
        bus.say(last, 2);
        assert_eq!(outcome_for_loops(&bus.finish()), expected);
    }
}
