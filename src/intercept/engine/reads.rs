//! The topics that each agent has read through this interceptor, for its hello.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::RwLock;

use crate::model::Text;

/// If an agent reads more topics than this, its hello lists none: a partial list would mislead.
const MAX_TOPICS: usize = 200;

/// The topics, keyed by the same agent index as the engine's tallies.
#[derive(Default)]
pub struct Reads {
    topics: RwLock<BTreeMap<usize, BTreeSet<Text>>>,
    changed: AtomicBool,
}

impl Reads {
    pub(super) fn note(&self, agent: usize, topic: &str) {
        let is_settled = |known: &BTreeSet<Text>| known.len() > MAX_TOPICS || known.contains(topic);
        if self.topics.read().get(&agent).is_some_and(is_settled) {
            return;
        }
        let mut topics = self.topics.write();
        topics.entry(agent).or_default().insert(topic.into());
        self.changed.store(true, Ordering::Release);
    }

    pub fn of(&self, agent: usize) -> Vec<Text> {
        let topics = self.topics.read();
        let known = topics.get(&agent).filter(|known| known.len() <= MAX_TOPICS);
        known.into_iter().flatten().cloned().collect()
    }

    /// Whether a topic has been added since the last call.
    pub fn take_changed(&self) -> bool {
        self.changed.swap(false, Ordering::AcqRel)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_is_whole_or_empty_and_only_a_new_topic_is_news() {
        let reads = Reads::default();
        (0..=MAX_TOPICS).for_each(|n| reads.note(0, &n.to_string()));
        reads.note(1, "orders");
        assert!(reads.take_changed());
        reads.note(0, "one more");
        reads.note(1, "orders");
        assert!(!reads.take_changed());
        assert_eq!((reads.of(0), reads.of(1)), (vec![], vec!["orders".into()]));
    }
}
