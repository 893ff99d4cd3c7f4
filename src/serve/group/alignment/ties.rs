//! Remembers where each conversation in a sample was first seen, so that its later events can be
//! compared with that.

use std::time::Duration;

use foldhash::HashMap;
use xxhash_rust::xxh3::xxh3_64;

use crate::model::{Event, Timestamp};

const MAX_REMEMBERED: usize = 50_000;

/// Where an event was, and under which key.
#[derive(Clone, Copy)]
pub struct Place {
    pub topic: usize,
    pub partition: i32,
    pub key: u64,
}

pub enum Sighting {
    First,
    Again { first: Place, is_new_topic: bool },
}

struct Tracked {
    first: Place,
    /// A bit for each topic on which it has been.
    topics: u64,
    latest: Timestamp,
}

#[derive(Default)]
pub struct ConversationSample {
    seen: HashMap<u64, Tracked>,
    /// Only conversations whose hash ends in this many zero bits are tracked. Each step halves the
    /// sample.
    thinning: u32,
}

impl ConversationSample {
    /// Records an event, and says whether its conversation was seen before. Returns `None` if it is
    /// not in the sample. An event with no conversation is compared with its parent.
    pub fn sight(
        &mut self,
        event: &Event,
        place: Place,
        now: Timestamp,
        memory: Duration,
    ) -> Option<Sighting> {
        if self.seen.len() >= MAX_REMEMBERED {
            self.make_room(now - memory);
        }
        if let Some(conversation) = &event.conversation {
            return self.visit(conversation, place, now);
        }
        let parent = event.parent_id.as_ref().and_then(|id| self.seen.get(&xxh3_64(id.as_bytes())));
        let sighting = parent.map(|it| Sighting::Again { first: it.first, is_new_topic: false });
        if let Some(id) = &event.id {
            self.visit(id, place, now);
        }
        sighting
    }

    fn visit(&mut self, name: &str, place: Place, now: Timestamp) -> Option<Sighting> {
        let (hash, bit) = (xxh3_64(name.as_bytes()), 1 << (place.topic % 64));
        if hash.trailing_zeros() < self.thinning {
            return None;
        }
        let seen =
            self.seen.entry(hash).or_insert(Tracked { first: place, topics: 0, latest: now });
        let topics = seen.topics;
        (seen.topics, seen.latest) = (topics | bit, now);
        let again = Sighting::Again { first: seen.first, is_new_topic: topics & bit == 0 };
        Some(if topics == 0 { Sighting::First } else { again })
    }

    fn make_room(&mut self, horizon: Timestamp) {
        self.seen.retain(|_, seen| seen.latest >= horizon);
        while self.seen.len() > MAX_REMEMBERED * 3 / 4 {
            self.thinning += 1;
            self.seen.retain(|hash, _| hash.trailing_zeros() >= self.thinning);
        }
    }
}
