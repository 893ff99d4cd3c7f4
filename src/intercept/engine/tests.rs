//! `--nth` and `--times`, which every interceptor gets from the engine.

use std::time::Duration;

use serde::Deserialize;

use super::*;
use crate::model::{Fault, Point};

fn engine_with(fault: Fault) -> Arc<Engine> {
    let (kind, ends) = (fault.check().unwrap(), Duration::from_secs(600));
    let engine = Engine::new(false);
    engine.set_armed(
        [&Armed { id: "f".into(), kind, fault, ends, refused_disarm: None }].into_iter(),
    );
    engine
}

fn engine(kind: &str, flags: &[(&str, &str)]) -> Arc<Engine> {
    engine_with(Fault::from_flags(kind, flags.iter().copied()).unwrap())
}

fn pending_hit(engine: &Arc<Engine>) -> Option<PendingHit> {
    engine.pending_hits(&Traffic::call(Some("pay"), b"{}"), None).pop()
}

fn hits(engine: &Engine) -> u64 {
    engine.tallies.get("f").unwrap().values().map(|tally| tally.hits).sum()
}

/// The Python package reads the same cases.
#[test]
fn the_shared_sequences_are_hit_as_written() {
    #[derive(Debug, Deserialize)]
    struct Sequence {
        fault: Fault,
        /// The conversation of each tool call, in order.
        conversations: Vec<Option<String>>,
        hit: Vec<usize>,
    }
    #[derive(Deserialize)]
    struct Vectors {
        sequences: Vec<Sequence>,
    }
    let vectors: Vectors = serde_json::from_str(&crate::testing::vectors::text()).unwrap();
    for case in vectors.sequences {
        let engine = engine_with(case.fault.clone());
        let is_hit = |index: &usize| {
            let call = Traffic::call(Some("pay"), b"{}");
            let pending_hits =
                engine.pending_hits(&call.within(case.conversations[*index].as_deref()), None);
            pending_hits.first().inspect(|pending_hit| pending_hit.count_hit()).is_some()
        };
        let hit: Vec<_> = (0..case.conversations.len()).filter(is_hit).collect();
        assert_eq!(hit, case.hit, "{case:?}");
    }
}

#[test]
fn calls_on_many_threads_get_no_more_hits_than_times_allows() {
    let engine = engine("error", &[("times", "50")]);
    let failures = AtomicU64::new(0);
    std::thread::scope(|threads| {
        for _ in 0..8 {
            threads.spawn(|| {
                let under_way: Vec<_> = (0..40).filter_map(|_| pending_hit(&engine)).collect();
                failures.fetch_add(under_way.len() as u64, Ordering::Relaxed);
                under_way.iter().for_each(PendingHit::count_hit);
            });
        }
    });
    assert_eq!((failures.into_inner(), hits(&engine)), (50, 50));
    assert_eq!(engine.spent(), ["f"]);
}

#[test]
fn a_pending_hit_that_had_no_effect_leaves_its_hit_to_a_later_one() {
    let engine = engine("lost-ack", &[("times", "1")]);
    let really_failed = pending_hit(&engine).unwrap();
    assert!(pending_hit(&engine).is_none());
    drop(really_failed);
    assert!(engine.spent().is_empty());
    pending_hit(&engine).unwrap().count_hit();
    assert!(pending_hit(&engine).is_none());
}

#[test]
fn of_edits_under_way_the_first_that_changes_something_is_the_hit() {
    let engine = engine("drift", &[("field", "n"), ("mode", "null"), ("times", "1")]);
    let pending_hits = [(); 3].map(|()| pending_hit(&engine).unwrap());
    let Effect::Edit(edit) = pending_hits[0].effect() else { panic!("drift is an edit") };
    let bodies = ["{}", r#"{"n":1}"#, r#"{"n":2}"#];
    let changed =
        pending_hits.iter().zip(bodies).map(|(it, body)| it.rewrite(edit, body.as_bytes()));
    assert_eq!(changed.collect::<Vec<_>>(), [None, Some(br#"{"n":null}"#.to_vec()), None]);
    assert_eq!(hits(&engine), 1);
}

#[test]
fn a_fault_is_not_spent_while_its_last_hit_still_waits() {
    let engine = engine("hang", &[("times", "1")]);
    let pause = pending_hit(&engine).inspect(PendingHit::count_hit).unwrap().pause(Duration::MAX);
    assert!(engine.spent().is_empty() && pending_hit(&engine).is_none());
    drop(pause);
    assert_eq!(engine.spent(), ["f"]);
}

#[test]
fn a_crash_of_an_earlier_process_counts_for_nth_and_times() {
    for flag in [("nth", "1"), ("times", "1")] {
        let engine = engine("crash", &[flag]);
        engine.count_earlier_crash("f", "m1");
        for body in [r#"{"event_id":"m1"}"#, r#"{"event_id":"m2"}"#] {
            let message = Message::new("t", body);
            let pending_hits =
                engine.pending_hits(&Traffic::message(Point::Consume, &message), None);
            assert!(pending_hits.is_empty(), "{flag:?} on {body}");
        }
    }
}
