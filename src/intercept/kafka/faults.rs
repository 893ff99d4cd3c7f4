//! What all connections share about faults: which are armed, and what they have done so far.

use std::sync::Arc;

use hashlink::LruCache;
use parking_lot::Mutex;

use super::Notices;
use super::batch::Content;
use super::moves::Moves;
use super::redelivery::Redeliveries;
use super::sightings::Sightings;
use super::soundness::LIMITATIONS;
use super::tables::key_of;
use crate::fault::{Edit, Rewrite};
use crate::intercept::engine::{Candidate, Engine, PendingHit};
use crate::model::{Namespace, Point};

/// A batch that is sent again after this many others were hit counts as new.
const BATCHES_REMEMBERED: usize = 10_000;

pub struct Faults {
    pub engine: Arc<Engine>,
    /// faultdeck's own topics, which no fault may hit. An agent may reach them through the sidecar,
    /// and a disarm must get through.
    own_topics: [String; 3],
    hit_batches: Mutex<LruCache<u64, ()>>,
    pub sightings: Mutex<Sightings>,
    pub moves: Mutex<Moves>,
    pub redeliveries: Mutex<Redeliveries>,
}

impl Faults {
    pub fn new(engine: Arc<Engine>, namespace: &Namespace, notices: Arc<Notices>) -> Self {
        Self {
            engine,
            own_topics: [namespace.control(), namespace.status(), namespace.events()],
            hit_batches: Mutex::new(LruCache::new(BATCHES_REMEMBERED)),
            sightings: Mutex::default(),
            moves: Mutex::default(),
            redeliveries: Mutex::new(Redeliveries::new(notices)),
        }
    }

    /// The faults that may hit records of this topic, in the order of arming.
    pub fn candidates(&self, agent: &str, point: Point, topic: &str) -> Vec<Candidate> {
        let mut candidates = self.engine.candidates(agent, point, topic);
        candidates.retain(|candidate| {
            !LIMITATIONS.iter().any(|it| it.bars(candidate.kind(), candidate.fault(), point))
                && !self.is_own(topic)
        });
        candidates
    }

    pub fn note_fetch(&self, agent: &str, topic: &str) {
        if !self.is_own(topic) {
            self.engine.note_read(Some(agent), topic);
        }
    }

    fn is_own(&self, topic: &str) -> bool {
        self.own_topics.iter().any(|own| own == topic)
    }

    /// Whether this is the first time that the fault has selected the batch.
    pub fn is_first_hit(&self, fault: &str, batch: u64) -> bool {
        self.hit_batches.lock().insert(key_of((fault, batch)), ()).is_none()
    }
}

/// Applies `edit` to a record's value, and returns whether it changed. Any growth is subtracted
/// from `room`. A change that does not fit is skipped and counted as undecodable. Nothing is
/// counted unless `count` is set.
pub fn change_value(
    pending_hit: &PendingHit,
    edit: &Edit,
    content: &mut Content,
    room: &mut usize,
    count: bool,
) -> bool {
    // No edit looks at the topic.
    let message = content.message("");
    let value = message.body();
    let mut rewrite = || match pending_hit.edited(edit, &message) {
        Rewrite::Changed(new) => match room.checked_sub(new.len().saturating_sub(value.len())) {
            Some(left) => {
                *room = left;
                Rewrite::Changed(new)
            }
            None => Rewrite::Undecodable,
        },
        other => other,
    };
    let changed = if count {
        pending_hit.rewrite_with(value, rewrite)
    } else if let Rewrite::Changed(new) = rewrite() {
        Some(new)
    } else {
        None
    };
    changed.map(|new| content.set_value(&new)).is_some()
}
