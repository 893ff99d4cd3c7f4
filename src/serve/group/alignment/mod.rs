//! Checks that the topics are co-partitioned, so that each member sees whole conversations. It uses
//! only the traffic of one member.
//!
//! A member cannot see a split directly, because the rest of the conversation goes to another
//! member. It looks for the causes instead: topics with different numbers of partitions, keys that
//! were hashed in different ways, and keys that differ within a conversation.

#[cfg(test)]
mod tests;
mod ties;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use foldhash::HashMap;
use ties::{ConversationSample, Place, Sighting};
use xxhash_rust::xxh3::xxh3_64;

use crate::bus::{Partition, Partitioner};
use crate::model::text::shorten;
use crate::model::{Event, Message, Text, Timestamp};

/// If a hash predicts the partitions of this many keys, the topic is taken to use that hash.
const KEYS_TO_KNOW_A_HASH: u64 = 20;
/// A custom partitioner is trusted only after this many events were compared with an earlier event
/// of their conversation.
const SIGHTINGS_TO_TRUST: u64 = 40;
/// How many mismatched keys prove a problem if conversations are inferred. An inference may be
/// wrong at first, so one is not enough.
const ODD_KEYS_IF_INFERRED: u64 = 3;
/// If only about one key in this many differs from its conversation's name, those keys count as
/// mismatched.
const RARITY_OF_OTHER_KEYS: u64 = 20;

/// When something was last seen.
type Seen = Option<Timestamp>;

#[derive(Default)]
struct Topic {
    name: String,
    partitions: i32,
    own: BTreeSet<i32>,
    /// When the topic last had a record with a key, or one that is linked to other events.
    carried: Seen,
    unkeyed: Seen,
    keys: u64,
    /// For each of [`Partitioner::ALL`], when a key was last in a partition that it would not
    /// choose.
    missed: [Seen; Partitioner::ALL.len()],
    /// When a key last differed from the rest of its conversation. `odd_keys` counts recent cases.
    odd_key: Seen,
    odd_keys: u64,
    /// When a conversation last appeared here in a different partition from its first event.
    moved: Seen,
    /// `arrivals` counts the sampled conversations seen on this topic, and `openings` those that
    /// were seen here first.
    arrivals: u64,
    openings: u64,
}

pub struct Alignment {
    topics: Vec<Topic>,
    index: HashMap<Text, usize>,
    /// How long a sign of a problem is remembered.
    memory: Duration,
    ties: ConversationSample,
    /// How many events had their conversation's name as their key, and how many had another key.
    named_keys: u64,
    other_keys: u64,
    sightings: u64,
}

impl Alignment {
    pub fn new(topics: &BTreeMap<Text, i32>, own: &BTreeSet<Partition>, memory: Duration) -> Self {
        let topic = |(name, partitions): (&Text, &i32)| Topic {
            name: format!("`{}`", shorten(name, 70)),
            partitions: *partitions,
            own: own.iter().filter(|(topic, _)| topic == name).map(|(_, number)| *number).collect(),
            ..Topic::default()
        };
        Self {
            index: topics.keys().cloned().zip(0..).collect(),
            topics: topics.iter().map(topic).collect(),
            memory,
            ties: ConversationSample::default(),
            named_keys: 0,
            other_keys: 0,
            sightings: 0,
        }
    }

    fn place_of<'m>(&self, message: &'m Message) -> Option<(usize, i32, Option<&'m [u8]>)> {
        let key = message.key().filter(|key| !key.is_empty());
        Some((*self.index.get(&message.topic)?, message.position.partition.parse().ok()?, key))
    }

    /// Call this for every record, readable or not.
    pub fn on_message(&mut self, message: &Message, now: Timestamp) {
        let Some((topic, partition, Some(key))) = self.place_of(message) else { return };
        let topic = &mut self.topics[topic];
        (topic.carried, topic.keys) = (Some(now), topic.keys + 1);
        for (partitioner, missed) in Partitioner::ALL.into_iter().zip(&mut topic.missed) {
            if *missed != Some(now) && partitioner.partition_of(key, topic.partitions) != partition
            {
                *missed = Some(now);
            }
        }
    }

    pub fn on_event(&mut self, event: &Event, now: Timestamp) {
        let Some((index, partition, key)) = self.place_of(&event.message) else { return };
        let topic = &mut self.topics[index];
        let Some(key) = key else {
            if event.conversation.is_some() || event.parent_id.is_some() || event.to.is_some() {
                (topic.carried, topic.unkeyed) = (Some(now), Some(now));
            }
            return;
        };
        let mut is_odd = false;
        if let Some(conversation) = &event.conversation {
            let is_named = key == conversation.as_bytes();
            *(if is_named { &mut self.named_keys } else { &mut self.other_keys }) += 1;
            is_odd = !is_named && self.other_keys * RARITY_OF_OTHER_KEYS <= self.named_keys;
        }
        let place = Place { topic: index, partition, key: xxh3_64(key) };
        match self.ties.sight(event, place, now, self.memory) {
            Some(Sighting::First) => {
                (topic.arrivals, topic.openings) = (topic.arrivals + 1, topic.openings + 1);
            }
            Some(Sighting::Again { first, is_new_topic }) => {
                self.sightings += 1;
                topic.arrivals += u64::from(is_new_topic);
                is_odd |= first.key != place.key;
                if first.key == place.key && first.partition != partition {
                    topic.moved = Some(now);
                }
            }
            None => {}
        }
        if is_odd {
            let is_recent = topic.odd_key.is_some_and(|at| now.since(at) < self.memory);
            let weight = if event.is_placed { 1 } else { ODD_KEYS_IF_INFERRED };
            topic.odd_keys = if is_recent { topic.odd_keys + weight } else { weight };
            topic.odd_key = Some(now);
        }
    }

    /// Why conversations may be split between members, and the remedy.
    pub fn problem(&self, now: Timestamp) -> Option<String> {
        let is_recent = |seen: Seen| seen.is_some_and(|at| now.since(at) < self.memory);
        let topics: Vec<_> = self.topics.iter().filter(|topic| is_recent(topic.carried)).collect();
        let first = topics.iter().find(|topic| topic.partitions > 1)?;
        let find =
            |is_wrong: &dyn Fn(&Topic) -> bool| topics.iter().copied().find(|it| is_wrong(it));
        if let Some(Topic { name, partitions, .. }) = find(&|it| it.partitions != first.partitions)
        {
            return Some(format!(
                "{} has {} partitions and {name} has {partitions}; give them the same number, or leave one out of --topic",
                first.name, first.partitions
            ));
        }
        if let Some(Topic { name, .. }) = find(&|it| it.own != first.own) {
            return Some(format!(
                "{} and {name} were not shared out alike; give every member the same --topic",
                first.name
            ));
        }
        if let Some(Topic { name, .. }) = find(&|it| is_recent(it.unkeyed)) {
            return Some(format!(
                "records on {name} have no key; key them by their conversation, or leave that topic out of --topic"
            ));
        }
        if let Some(Topic { name, .. }) =
            find(&|it| is_recent(it.odd_key) && it.odd_keys >= ODD_KEYS_IF_INFERRED)
        {
            return Some(format!(
                "records on {name} have another key than the rest of their conversation; key every topic by the conversation, or name the right field with --map conversation=PATH"
            ));
        }
        let fits = |topic: &Topic, hash: Partitioner| !is_recent(topic.missed[hash as usize]);
        if Partitioner::ALL.into_iter().any(|hash| topics.iter().all(|topic| fits(topic, hash))) {
            return None;
        }
        let hash_of = |topic: &Topic| Partitioner::ALL.into_iter().find(|hash| fits(topic, *hash));
        let known = topics.iter().filter(|topic| topic.keys >= KEYS_TO_KNOW_A_HASH);
        let Some((usual, hash)) =
            known.filter_map(|it| Some((it, hash_of(it)?))).min_by_key(|(_, hash)| *hash as usize)
        else {
            return self.doubt_about_own_partitioner(&topics, find(&|it| is_recent(it.moved)));
        };
        let odd = find(&|it| !fits(it, hash))?;
        let how =
            hash_of(odd).map_or("another hash, at least by one producer", Partitioner::describe);
        Some(format!(
            "keys on {} are hashed with {}, but on {} with {how}; {}",
            usual.name,
            hash.describe(),
            odd.name,
            hash.remedy()
        ))
    }

    /// Judges a custom partitioner, when no known hash explains the keys. It is trusted if
    /// conversations stay in one partition and nearly all begin on one topic. Split conversations
    /// would seem to begin on several.
    fn doubt_about_own_partitioner(
        &self,
        topics: &[&Topic],
        moved: Option<&Topic>,
    ) -> Option<String> {
        let remedy = "have every producer choose the partition from the key, with the same hash";
        if let Some(Topic { name, .. }) = moved {
            return Some(format!(
                "records on {name} are in another partition than the rest of their conversation; {remedy}"
            ));
        }
        // The topics on which more than a quarter of their conversations begin.
        let openers = topics.iter().filter(|topic| topic.openings * 4 > topic.arrivals).count();
        let would_see_a_split = topics.len() > 1 || topics.iter().any(|topic| topic.own.len() > 1);
        (openers > 1 || self.sightings < SIGHTINGS_TO_TRUST || !would_see_a_split).then(|| {
            format!("no known hash explains where the keys are, and the traffic has not shown that conversations stay in one partition; {remedy}")
        })
    }
}
