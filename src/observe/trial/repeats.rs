//! Finds repeated work that `duplicate_effect` cannot see, because the `effect` differs each time.
//!
//! That happens when `effect` is mapped to a receipt or transfer number.

use std::collections::BTreeMap;

use foldhash::{HashMap, HashSet};

use super::trace::{NameId, Row, Trace};
use crate::model::{BlindSpot, Cause};

/// It takes this many conversations in the warm-up to conclude that a step happens only once.
const CONVERSATIONS_TO_KNOW_A_STEP: usize = 3;

#[derive(Default)]
struct Done {
    effects: HashSet<u64>,
    is_in_warmup: bool,
    is_touched: bool,
}

/// `is_touched` has one flag for each row: whether a fault touched it.
pub fn unseen_repeats(trace: &Trace, is_touched: &[bool]) -> Vec<BlindSpot> {
    let ties: [fn(&Row) -> Option<u64>; 2] = [|row| row.thread, |row| row.key];
    let mut by_topic = BTreeMap::<NameId, u64>::new();
    for tie_of in ties {
        let mut steps = HashMap::<_, HashMap<u64, Done>>::default();
        for (row, is_touched) in trace.rows.iter().zip(is_touched) {
            let Some(((verb, effect), tie)) = row.effect.zip(tie_of(row)) else { continue };
            let done = steps.entry((row.stream(), verb)).or_default().entry(tie).or_default();
            done.effects.insert(effect);
            done.is_in_warmup |= !row.in_test;
            done.is_touched |= is_touched;
        }
        for (((_, topic, _), _), conversations) in steps {
            let steady = || conversations.values().filter(|it| it.is_in_warmup && !it.is_touched);
            let is_done_once = steady().count() >= CONVERSATIONS_TO_KNOW_A_STEP
                && conversations.values().all(|it| it.is_touched || it.effects.len() == 1);
            let repeats = conversations.values().filter(|it| it.effects.len() > 1).count() as u64;
            if is_done_once && repeats > 0 {
                let most = by_topic.entry(topic).or_default();
                *most = repeats.max(*most);
            }
        }
    }
    let spot = |(topic, count)| BlindSpot {
        topic: Some(trace.name(topic).clone()),
        ..BlindSpot::new(Cause::FreshEffects, count)
    };
    by_topic.into_iter().map(spot).collect()
}
