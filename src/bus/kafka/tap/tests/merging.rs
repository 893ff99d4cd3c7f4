//! The order in which the ledger delivers a backlog, and the memory that it takes.

use std::collections::BTreeMap;

use super::super::ledger::Order;
use super::super::merge::BUDGET_BYTES;
use super::super::survey::Obstacle;
use super::{Simulation, ends, unreachable};
use crate::model::Entry;

#[test]
fn a_backlog_waits_for_the_partition_that_has_yet_to_come() {
    let mut tap = Simulation::start([("a", ends(2, 2)), ("b", ends(2, 2))]);
    tap.fetch("a", 0, 20);
    tap.fetch("a", 1, 40);
    assert_eq!(tap.delivered(), "");
    tap.fetch("b", 0, 10);
    assert_eq!(tap.delivered(), "b0");
    tap.fetch("b", 1, 30);
    assert_eq!(tap.delivered(), "a0 b1 a1");
}

#[test]
fn it_does_not_wait_for_an_empty_stuck_or_leaderless_partition() {
    let mut tap = Simulation::start([
        ("a", ends(1, 1)),
        ("empty", ends(0, 0)),
        ("stuck", ends(0, 5)),
        ("leaderless", ends(5, 5)),
    ]);
    tap.fetch("a", 0, 20);
    assert_eq!(tap.delivered(), "");
    tap.set("leaderless", unreachable(Obstacle::NoLeader));
    tap.pass_seconds(1);
    assert_eq!(tap.delivered(), "a0");
}

#[test]
fn live_records_do_not_wait_for_one_that_is_only_on_its_way() {
    let mut tap = Simulation::start([("a", ends(0, 0)), ("b", ends(0, 0))]);
    tap.set("b", ends(1, 1));
    tap.pass_seconds(1);
    tap.fetch("a", 0, 20);
    assert_eq!(tap.delivered(), "a0");
}

#[test]
fn one_time_from_the_far_future_does_not_hold_its_partition_back() {
    let mut tap = Simulation::start([("a", ends(2, 2)), ("b", ends(1, 1))]);
    tap.fetch("a", 0, 9_000_000);
    tap.fetch("a", 1, 10);
    tap.fetch("b", 0, 20);
    assert_eq!(tap.delivered(), "a0 a1 b0");
}

#[test]
fn it_is_backlogged_from_the_first_pause_until_nothing_is_overdue() {
    let mut tap = Simulation::start([("a", ends(99, 99)), ("b", ends(1, 1))]);
    let is_backlogged = |tap: &mut Simulation| {
        tap.idle(1);
        tap.ledger.is_backlogged()
    };
    assert!(!is_backlogged(&mut tap));
    (0..40).for_each(|offset| tap.fetch_sized("a", offset, 50, 1 << 20));
    assert!(is_backlogged(&mut tap));
    tap.fetch("b", 0, 10);
    assert!(tap.delivered().ends_with("a39") && is_backlogged(&mut tap));
    (40..99).for_each(|offset| tap.fetch("a", offset, 50));
    assert!(!is_backlogged(&mut tap));
}

/// The client sends runs of random length from whichever partitions have not been paused.
#[test]
fn a_backlog_larger_than_the_budget_comes_in_order_and_within_it() {
    const RECORDS: i64 = 3000;
    let sizes = BTreeMap::from([("a", 100), ("b", 64 << 10), ("c", 16 << 10)]);
    for seed in 0..5 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut tap = Simulation::start(["a", "b", "c"].map(|name| (name, ends(RECORDS, RECORDS))));
        let (mut positions, mut times) = (BTreeMap::new(), Vec::new());
        let (mut held, mut pauses, mut topic) = (0, 0, "b");
        while tap.state() != "level" {
            for order in tap.ledger.take_orders() {
                match order {
                    Order::Fetch { topic, offset, .. } => drop(positions.insert(topic, offset)),
                    Order::Pause { topic, .. } => pauses += positions.remove(&topic).iter().count(),
                }
            }
            if let Some(Entry::Message(message)) = tap.ledger.poll_entry() {
                held -= message.size();
                times.push(message.time.unwrap());
                continue;
            }
            let has_more = |name: &&str| positions.get(*name).is_some_and(|next| *next < RECORDS);
            if !has_more(&topic) || random.usize(..2000) == 0 {
                let open: Vec<_> = sizes.keys().copied().filter(has_more).collect();
                topic = random.choice(open).expect("it waits for a partition that it has paused");
            }
            let next = positions.get_mut(topic).unwrap();
            tap.fetch_sized(topic, *next, *next, sizes[topic]);
            *next += 1;
            held += sizes[topic];
            assert!(held <= 2 * BUDGET_BYTES);
        }
        assert!(times.is_sorted() && pauses > 0, "seed {seed}");
        assert_eq!(times.len() as i64, 3 * RECORDS);
    }
}
