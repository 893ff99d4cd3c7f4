//! What the ledger says that the tap has not seen.

use std::time::Duration;

use super::super::ledger::{MERGE_PATIENCE, Order};
use super::super::survey::{Obstacle, PartitionState};
use super::{Simulation, ends, survey_of, unreachable};

const HELD: &str = "a: partition 0 is held up by an open transaction";

/// Two records of `a` have been delivered, and a survey has confirmed that there are no more.
fn caught_up() -> Simulation {
    let mut tap = Simulation::start([("a", ends(2, 2))]);
    tap.fetch("a", 0, 10);
    tap.fetch("a", 1, 11);
    tap.pass_seconds(1);
    assert_eq!((&*tap.delivered(), &*tap.state()), ("a0 a1", "level"));
    tap.ledger.take_orders();
    tap
}

#[test]
fn an_open_transaction_makes_its_topic_unread_until_it_ends() {
    let mut tap = Simulation::start([("a", ends(0, 2)), ("b", ends(1, 1))]);
    tap.fetch("b", 0, 10);
    assert_eq!((&*tap.delivered(), &*tap.state()), ("b0", "behind"));
    for _ in 0..100 {
        tap.pass_seconds(1);
        assert_eq!(tap.state(), HELD);
    }
    tap.fetch("a", 0, 1);
    tap.fetch("a", 1, 2);
    assert_eq!(tap.state(), "behind");
    assert_eq!((&*tap.delivered(), &*tap.state()), ("a0 a1", "level"));
}

#[test]
fn a_record_that_is_a_second_old_is_never_overlooked() {
    let mut tap = caught_up();
    tap.set("a", ends(2, 4));
    tap.ledger.handle_watermarks(|_, _| (Some(0), Some(4)));
    tap.idle(9);
    assert_eq!(tap.state(), "level");
    tap.idle(1);
    assert_eq!(tap.state(), "behind");
    tap.pass_seconds(2);
    assert_eq!(tap.state(), HELD);
}

#[test]
fn short_transactions_that_are_open_at_every_survey_hold_nothing_up() {
    let mut tap = caught_up();
    for start in (2..40).step_by(2) {
        tap.set("a", ends(start, start + 1));
        tap.pass_seconds(1);
        assert_eq!(tap.state(), "level");
        tap.fetch("a", start, start);
        tap.reach_end("a", start + 2, Some(0));
        assert_eq!(tap.delivered(), format!("a{start}"));
    }
}

#[test]
fn markers_and_compacted_offsets_are_neither_lag_nor_a_gap() {
    let mut tap = Simulation::start([("a", ends(90, 90))]);
    tap.fetch("a", 40, 10);
    assert_eq!((&*tap.delivered(), &*tap.state()), ("a40", "behind"));
    tap.reach_end("a", 90, Some(0));
    assert_eq!((&*tap.delivered(), &*tap.state(), tap.ledger.health().lag), ("", "level", 0));
}

#[test]
fn a_partition_that_sends_nothing_is_unread_and_never_caught_up() {
    let mut tap = Simulation::start([("a", ends(1, 1)), ("b", ends(1, 1))]);
    tap.fetch("b", 0, 10);
    tap.pass_seconds(MERGE_PATIENCE.as_secs());
    assert_eq!((&*tap.delivered(), &*tap.state()), ("", "behind"));
    tap.pass_seconds(1);
    assert_eq!(tap.delivered(), "b0");
    assert_eq!(tap.state(), "a: partition 0 holds records that its broker does not send");
    tap.fetch("a", 0, 1);
    assert_eq!((&*tap.delivered(), &*tap.state()), ("a0", "level"));
}

#[test]
fn a_leaderless_partition_is_unread_and_what_it_then_holds_is_overdue() {
    let never_opened = PartitionState { origin: None, ..unreachable(Obstacle::NoLeader) };
    let mut tap = Simulation::start([("a", ends(0, 0)), ("b", never_opened)]);
    tap.set("a", unreachable(Obstacle::NoLeader));
    tap.pass_seconds(1);
    assert_eq!(tap.state(), "a: partition 0 has no leader, b: partition 0 has no leader");
    tap.set("a", ends(1, 1));
    tap.set("b", ends(0, 0));
    tap.pass_seconds(1);
    assert_eq!(tap.state(), "behind");
}

#[test]
fn a_refusal_is_one_gap_however_often_it_comes() {
    let mut tap = Simulation::start([("a", ends(1, 1))]);
    for _ in 0..3 {
        tap.ledger.handle_refusal(0, &Obstacle::Denied);
    }
    assert_eq!(tap.delivered(), "gap(a, None)");
    assert_eq!(tap.state(), "a: partition 0 may not be read");
}

#[test]
fn a_tap_that_did_not_run_or_hears_nothing_is_behind_until_the_next_survey() {
    let interruptions: [fn(&mut Simulation); 2] =
        [|tap| tap.freeze(Duration::from_secs(2)), |tap| tap.idle(50)];
    for interrupt in interruptions {
        let mut tap = caught_up();
        interrupt(&mut tap);
        assert_eq!(tap.state(), "behind");
        tap.set("a", ends(3, 3));
        tap.pass_seconds(2);
        assert_eq!(tap.state(), "behind");
        tap.fetch("a", 2, 12);
        assert_eq!((&*tap.delivered(), &*tap.state()), ("a2", "level"));
    }
}

#[test]
fn records_lost_to_retention_are_a_gap_though_none_follows() {
    let mut tap = caught_up();
    tap.reach_end("a", 7, Some(7));
    assert_eq!(tap.state(), "behind");
    assert_eq!((&*tap.delivered(), &*tap.state()), ("gap(a, Some(5))", "level"));
}

#[test]
fn a_skip_is_checked_later_if_the_first_offset_is_unknown() {
    let mut tap = caught_up();
    tap.reach_end("a", 7, None);
    assert_eq!(tap.delivered(), "");
    tap.ledger.handle_watermarks(|_, _| (Some(7), Some(7)));
    assert_eq!(tap.delivered(), "gap(a, Some(5))");
}

#[test]
fn a_deleted_topic_is_a_gap_unless_the_tap_was_waiting_at_its_end() {
    let after_deletion = |before: fn(&mut Simulation)| {
        let mut tap = caught_up();
        before(&mut tap);
        tap.topics.clear();
        tap.pass_seconds(3);
        let delivered = tap.delivered();
        assert_eq!((&*tap.state(), tap.ledger.health().lag), ("level", 0));
        delivered
    };
    assert_eq!(after_deletion(|_| {}), "");
    assert_eq!(
        after_deletion(|tap| tap.ledger.handle_watermarks(|_, _| (Some(0), Some(5)))),
        "gap(a, Some(3))"
    );
    assert_eq!(after_deletion(|tap| tap.freeze(Duration::from_millis(700))), "gap(a, None)");
    assert_eq!(after_deletion(|tap| tap.ledger.handle_blindness(tap.now)), "gap(a, None)");
    let loses_its_leader = |tap: &mut Simulation| {
        tap.set("a", unreachable(Obstacle::NoLeader));
        tap.pass_seconds(1);
    };
    assert_eq!(after_deletion(loses_its_leader), "gap(a, None)");
}

#[test]
fn a_topic_that_is_made_anew_is_read_whole_and_nothing_twice() {
    let mut tap = caught_up();
    // The first of these is the old topic's last record. The client then follows the new topic.
    tap.fetch("a", 2, 12);
    tap.fetch("a", 3, 23);
    assert_eq!(tap.delivered(), "a2 a3");
    tap.topics.insert("a".into(), (2, ends(5, 5)));
    assert!(tap.ledger.needs_new_client(&survey_of(&tap.topics, tap.now)));
    tap.pass_seconds(1);
    for offset in 0..5 {
        tap.fetch("a", offset, 20 + offset);
    }
    assert_eq!((&*tap.delivered(), &*tap.state()), ("a0 a1 a2 a4", "level"));
}

#[test]
fn a_new_topic_s_records_do_not_pass_for_the_unread_ones_of_the_old() {
    let mut tap = Simulation::start([("a", ends(0, 2))]);
    for id in [1, 2] {
        for offset in 0..3 {
            tap.fetch("a", offset, 20 + offset);
        }
        assert_eq!(tap.delivered(), if id == 1 { "a0 a1 a2" } else { "gap(a, Some(2))" });
        tap.topics.insert("a".into(), (2, ends(3, 3)));
        tap.pass_seconds(1);
    }
}

#[test]
fn going_backwards_is_a_gap_only_if_the_topic_is_the_same() {
    for (id, expected) in [(1, "gap(a, None) a0"), (2, "a0")] {
        let mut tap = caught_up();
        tap.fetch("a", 0, 20);
        assert_eq!(tap.delivered(), "");
        tap.topics.insert("a".into(), (id, ends(1, 1)));
        tap.pass_seconds(1);
        let again = Order::Fetch { topic: "a".into(), partition: 0, offset: 0 };
        assert_eq!(tap.ledger.take_orders().back(), Some(&again));
        tap.fetch("a", 0, 20);
        assert_eq!((&*tap.delivered(), &*tap.state()), (expected, "level"));
    }
}

#[test]
fn unread_records_that_are_cut_from_the_end_are_a_gap() {
    let mut tap = caught_up();
    tap.set("a", ends(2, 5));
    tap.pass_seconds(1);
    tap.set("a", ends(2, 2));
    tap.pass_seconds(1);
    assert_eq!((&*tap.delivered(), &*tap.state()), ("gap(a, None)", "level"));
}

#[test]
fn a_topic_that_one_survey_missed_goes_on_where_it_was() {
    let mut tap = caught_up();
    let topics = std::mem::take(&mut tap.topics);
    tap.pass_seconds(1);
    tap.topics = topics;
    tap.pass_seconds(1);
    let resume = Order::Fetch { topic: "a".into(), partition: 0, offset: 2 };
    assert_eq!(tap.ledger.take_orders().back(), Some(&resume));
}
