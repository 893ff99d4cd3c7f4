//! Tracks what the checks examined, and the blind spots: messages that they could not examine.
//!
//! It learns which subjects each topic matters to, so that a gap or an unreadable message on one
//! topic makes only the checks of those subjects inconclusive.

use std::time::Duration;

use foldhash::{HashMap, HashSet};

use super::board::Faults;
use super::digest::Keys;
use super::links::Link;
use super::look::{Look, OF_DEAD_LETTERS};
use super::table::key_of;
use crate::model::{
    BlindSpot, BySubject, Cause, Event, FaultKind, FindingKind, Gap, Hello, Point, Subject,
    Subjects, Text, Timestamp, Unread, Unreadable,
};

/// Until a topic has had this many readable events, it is assumed to matter to every subject.
const EVENTS_TO_KNOW_A_TOPIC: u64 = 10;
const MAX_TOPICS: usize = 10_000;
const MAX_SENDERS_PER_TOPIC: usize = 200;
const MAX_STREAMS_PER_TOPIC: usize = 2000;
/// Fewer turns than this could not have made a loop.
const TURNS_OF_A_LOOP: u64 = 3;
const MAX_RECIPIENTS: usize = 10_000;
const MAX_INTERCEPTORS: usize = 5000;
/// Once a topic has this many blind spots, a new one is merged into an earlier one of the same
/// kind.
const MAX_SPOTS_PER_TOPIC: usize = 32;
/// Blind spots of the same kind that are closer together than this are merged. It is also the
/// margin allowed for timing differences, such as between partitions.
const PAUSE: Duration = Duration::from_secs(2);

/// The events of one sender and type.
#[derive(Default)]
struct Stream {
    names_conversations: bool,
    /// The observer has worked out the conversation of some of the events.
    is_placed: bool,
    /// How many of the events have a payload but could not be put in a thread by the loop detector.
    strays: u64,
    /// The sender, if any of the strays has a recipient.
    speaker: Option<u64>,
}

impl Stream {
    /// Whether the strays may be turns of a dialogue, and not a log or a heartbeat. They may be if
    /// other events of the stream name a conversation, or if the sender both sends and receives
    /// strays.
    fn is_talk(&self, recipients: &HashSet<u64>) -> bool {
        self.names_conversations
            || (!self.is_placed && self.speaker.is_some_and(|sender| recipients.contains(&sender)))
    }
}

#[derive(Default)]
struct Topic {
    readable: u64,
    /// What its readable events have mattered to.
    read: Subjects,
    senders: HashSet<u64>,
    streams: HashMap<u64, Stream>,
    latest: Timestamp,
    is_dead_letter_queue: bool,
    /// Some of its unreadable messages belong to conversations that had already begun.
    joins_conversations: bool,
    /// Its unreadable messages may be corrupted events, or events whose schema was unavailable, and
    /// not just another format.
    may_be_broken: bool,
    /// The position of its first unreadable message, and the reason.
    first_unreadable: Option<(String, String)>,
    spots: Vec<BlindSpot>,
}

impl Topic {
    /// The subjects that an unseen message on this topic may have mattered to.
    fn carried(&self) -> Subjects {
        match self.readable {
            _ if self.is_dead_letter_queue => self.read | OF_DEAD_LETTERS,
            ..EVENTS_TO_KNOW_A_TOPIC => Subjects::ALL,
            _ => self.read,
        }
    }

    fn note_turn(&mut self, event: &Event, keys: &Keys, is_stray: bool) {
        if self.streams.len() < MAX_STREAMS_PER_TOPIC || self.streams.contains_key(&keys.stream) {
            let stream = self.streams.entry(keys.stream).or_default();
            stream.names_conversations |= event.conversation.is_some() && !event.is_placed;
            stream.is_placed |= event.is_placed;
            stream.strays += u64::from(is_stray);
            if is_stray && keys.to.is_some() {
                stream.speaker = Some(keys.agent);
            }
        }
    }

    /// Counts the events that may have been turns of a loop, but belong to no conversation.
    fn strays(&self, recipients: &HashSet<u64>) -> u64 {
        let counts = self.streams.values().filter(|it| it.is_talk(recipients)).map(|it| it.strays);
        counts.filter(|count| *count >= TURNS_OF_A_LOOP).sum()
    }

    /// Like `carried`, for a period in which any number of messages went unseen. A topic with
    /// several senders can carry a new kind of event at any time, so it affects more subjects.
    fn carried_in_a_stretch(&self) -> Subjects {
        let is_shared = self.senders.len() > 1 && !self.is_dead_letter_queue;
        self.carried()
            | (Subjects::from(FindingKind::DeadLetter) | Subjects::ABSENCES).only_if(is_shared)
    }
}

#[derive(Default)]
pub struct Sight {
    topics: HashMap<Text, Topic>,
    /// The blind spots that belong to no known topic.
    elsewhere: Vec<BlindSpot>,
    /// The topics that cannot be read at the moment, each with the time from which events may be
    /// missing.
    unread: Vec<(Unread, Timestamp)>,
    /// When each previously unreadable topic became readable again.
    released: HashMap<Text, Timestamp>,
    /// The agents that have been sent an event which belongs to no conversation.
    recipients_of_strays: HashSet<u64>,
    interceptors_topic: Option<Text>,
    /// The time of each interceptor's last hello, and how many events it had dropped by then.
    dropped: HashMap<Text, (Timestamp, u64)>,
    /// The subjects whose fields the user's mapping ties to specific topics.
    mapped_by_topic: Subjects,
    pub checked: BySubject,
    /// When the first fault was armed.
    faults_began: Option<Timestamp>,
    /// A fault has been armed that makes messages on the bus unreadable.
    breaks_messages: bool,
    pub checked_since_faults: BySubject,
    pub slowest_answer: Duration,
}

fn add(spots: &mut Vec<BlindSpot>, spot: BlindSpot) {
    let is_full = spots.len() >= MAX_SPOTS_PER_TOPIC;
    let is_alike = |earlier: &&mut BlindSpot| {
        let kinds = [earlier, &spot].map(|it| (std::mem::discriminant(&it.cause), it.blinds()));
        kinds[0] == kinds[1] && (is_full || spot.since.since(earlier.until) < PAUSE)
    };
    match spots.iter_mut().rfind(is_alike) {
        Some(earlier) => {
            earlier.since = earlier.since.min(spot.since);
            earlier.until = earlier.until.max(spot.until);
            earlier.count = earlier.count.saturating_add(spot.count);
        }
        None => spots.push(spot),
    }
}

impl Sight {
    pub fn new(mapped_by_topic: Subjects) -> Self {
        Self { mapped_by_topic, ..Self::default() }
    }

    fn topic(&mut self, name: &Text) -> Option<&mut Topic> {
        if !self.topics.contains_key(name) && self.topics.len() < MAX_TOPICS {
            self.topics.insert(name.clone(), Topic::default());
        }
        self.topics.get_mut(name)
    }

    pub fn note(&mut self, topic: Option<&Text>, spot: BlindSpot) {
        match topic.and_then(|name| self.topic(name)) {
            Some(known) => add(&mut known.spots, BlindSpot { topic: topic.cloned(), ..spot }),
            None => add(&mut self.elsewhere, spot),
        }
    }

    pub fn on_faults(&mut self, faults: &Faults) {
        self.faults_began = faults.iter().map(|record| record.armed).min();
        self.breaks_messages = faults.iter().map(|record| &record.arm.fault).any(|fault| {
            fault.kind.parse() == Ok(FaultKind::Malformed)
                && fault.points(FaultKind::Malformed).any(|point| point == Point::Publish)
        });
    }

    pub fn on_event(&mut self, event: &Event, keys: &Keys, link: &Link, look: Look, at: Timestamp) {
        self.checked.count(look.checked);
        if self.faults_began.is_some_and(|began| at + PAUSE >= began) {
            self.checked_since_faults.count(look.checked);
        }
        self.slowest_answer = self.slowest_answer.max(event.latency.unwrap_or_default());
        let name = &event.message.topic;
        if event.from_interceptor && self.interceptors_topic.is_none() {
            self.interceptors_topic = Some(name.clone());
        }
        let Some(topic) = self.topic(name) else { return };
        topic.latest = topic.latest.max(at);
        if topic.senders.len() < MAX_SENDERS_PER_TOPIC {
            topic.senders.insert(keys.agent);
        }
        if event.is_salvaged {
            topic.joins_conversations |= link.thread.is_some() && !link.opens;
            let (place, reason) = topic.first_unreadable.clone().unwrap_or_default();
            let cause = Cause::Unreadable { place, reason, kept: look.read };
            self.note(Some(name), BlindSpot::new(cause, 1).between(at, at));
        } else {
            topic.readable += 1;
            topic.read |= look.read;
            let is_turn = !link.is_copy && !link.is_dead_letter && !event.payload.is_empty();
            let is_stray = is_turn && !look.read.contains(FindingKind::Loop);
            topic.note_turn(event, keys, is_stray);
            if is_stray && self.recipients_of_strays.len() < MAX_RECIPIENTS {
                self.recipients_of_strays.extend(keys.to);
            }
        }
    }

    /// Records a blind spot for an event that was salvaged from an unreadable message on topic
    /// `name`, but could not be assigned to a conversation.
    pub fn on_unplaced(&mut self, name: &Text, at: Timestamp) {
        let first = self.topic(name).and_then(|topic| topic.first_unreadable.clone());
        let ((place, reason), kept) = (first.unwrap_or_default(), Subjects::NONE);
        let spot = BlindSpot::new(Cause::Unreadable { place, reason, kept }, 1);
        self.note(Some(name), spot.between(at, at));
    }

    pub fn on_unreadable(&mut self, message: &Unreadable, is_dead_letter: bool, at: Timestamp) {
        let Unreadable { topic, place, reason, is_salvaged, should_be_readable } = message;
        let breaks_messages = self.breaks_messages;
        let known = topic.as_ref().and_then(|name| self.topic(name));
        // If an event was salvaged, `on_event` records the blind spot, because only then is it
        // known which subjects are affected.
        let waits_for_its_event = *is_salvaged && known.is_some();
        if let Some(known) = known {
            known.is_dead_letter_queue = is_dead_letter;
            known.may_be_broken |=
                *should_be_readable || (breaks_messages && known.first_unreadable.is_none());
            known.first_unreadable.get_or_insert_with(|| (place.clone(), reason.clone()));
        }
        if !waits_for_its_event {
            let (place, reason, kept) = (place.clone(), reason.clone(), Subjects::NONE);
            let spot = BlindSpot::new(Cause::Unreadable { place, reason, kept }, 1);
            self.note(topic.as_ref(), spot.between(at, at));
        }
    }

    /// Records a gap. Returns the subjects for which an event that is missing so far proves
    /// nothing.
    pub fn on_gap(&mut self, gap: &Gap, is_dead_letter: bool, now: Timestamp) -> Subjects {
        let (since, carried) = match self.topic(&gap.topic) {
            Some(topic) => {
                topic.is_dead_letter_queue = is_dead_letter;
                // Partitions are read independently, so the gap may start before the topic's latest
                // event.
                (topic.latest - PAUSE, topic.carried_in_a_stretch())
            }
            None => (Timestamp::default(), Subjects::ALL),
        };
        let reset = carried & Subjects::ABSENCES;
        let spot = BlindSpot::new(Cause::Gap { reason: gap.reason.clone(), reset }, 1);
        self.note(Some(&gap.topic), spot.between(since, now));
        reset
    }

    /// Replaces the list of topics that cannot be read at the moment. Each topic that leaves the
    /// list gets a blind spot for having been read late.
    pub fn on_unread(&mut self, unread: Vec<Unread>, now: Timestamp) {
        let mut before = std::mem::take(&mut self.unread);
        for held in unread {
            let latest = self.topics.get(&held.topic).map(|topic| topic.latest - PAUSE);
            let earlier = before.extract_if(.., |(it, _)| it.topic == held.topic);
            let since = earlier.map(|(_, since)| since).min().or(latest);
            self.unread.push((held, since.unwrap_or_default()));
        }
        for (Unread { topic, reason }, since) in before {
            self.released.retain(|_, released| now <= *released + PAUSE * 2);
            self.released.insert(topic.clone(), now);
            let spot = BlindSpot::new(Cause::ReadLate { reason }, 1);
            self.note(Some(&topic), spot.between(since, now));
        }
    }

    /// Records that the input ended with messages still unread, which may be on any topic.
    pub fn on_early_end(&mut self, reason: &str, since: Timestamp) {
        let spot = BlindSpot::new(Cause::UnreadTail { reason: reason.to_owned() }, 1);
        self.note(None, BlindSpot { since, ..spot });
    }

    pub fn on_eviction(&mut self, subjects: Subjects, count: u64, now: Timestamp) {
        self.note(
            None,
            BlindSpot { until: now, ..BlindSpot::new(Cause::Evicted(subjects), count) },
        );
    }

    /// Records a blind spot if an interceptor has dropped events since its previous hello. Drops
    /// before `watched_since` or before its first hello do not count.
    pub fn on_hello(&mut self, hello: &Hello, at: Timestamp, watched_since: Option<Timestamp>) {
        if self.dropped.len() >= MAX_INTERCEPTORS && !self.dropped.contains_key(&hello.interceptor)
        {
            self.dropped.retain(|_, (heard, _)| at.since(*heard) < Duration::from_secs(60));
        }
        let earlier = self.dropped.insert(hello.interceptor.clone(), (at, hello.dropped));
        if let Some((since, before)) = earlier
            && hello.dropped > before
            && watched_since.is_none_or(|start| at >= start)
        {
            let cause = Cause::Unpublished { agent: hello.agent.clone() };
            let spot = BlindSpot::new(cause, hello.dropped - before).between(since, at);
            self.note(self.interceptors_topic.clone().as_ref(), spot);
        }
    }

    /// Whether an event that arrives from `topic` at this time may have been delayed because the
    /// topic could not be read.
    pub fn is_read_late(&self, topic: &Text, at: Timestamp) -> bool {
        self.unread.iter().any(|(held, _)| held.topic == *topic)
            || self.released.get(topic).is_some_and(|released| at <= *released + PAUSE)
    }

    /// Whether events from `agent` may be waiting on a topic that cannot be read at the moment.
    /// With `None`, it asks about any agent.
    pub fn is_held_up(&self, agent: Option<&str>) -> bool {
        let mut topics = self.unread.iter().filter_map(|(held, _)| self.topics.get(&held.topic));
        topics.any(|topic| {
            topic.senders.len() == MAX_SENDERS_PER_TOPIC
                || agent.is_none_or(|agent| topic.senders.contains(&key_of(&[agent])))
        })
    }

    /// Every blind spot so far, oldest first.
    ///
    /// A topic whose messages are all in an unknown format affects checks only if it is part of the
    /// work being judged. `is_touched` decides that if it returns `Some`. Otherwise the topic
    /// counts if its messages join existing conversations.
    ///
    /// `needs_no_body` returns the subjects that can be checked on a topic without reading bodies.
    pub fn blind_spots(
        &self,
        is_touched: impl Fn(&str) -> Option<bool>,
        needs_no_body: impl Fn(&str) -> Subjects,
    ) -> Vec<BlindSpot> {
        let held_up = self.unread.iter().map(|(Unread { topic, reason }, since)| {
            let spot = BlindSpot::new(Cause::UnreadTail { reason: reason.clone() }, 1);
            BlindSpot { topic: Some(topic.clone()), since: *since, ..spot }
        });
        let noted = self.topics.values().flat_map(|topic| &topic.spots).chain(&self.elsewhere);
        let scoped = |spot: BlindSpot| {
            let Some((name, topic)) =
                spot.topic.as_ref().and_then(|name| self.topics.get_key_value(name))
            else {
                return spot;
            };
            let is_foreign =
                topic.readable == 0 && !topic.is_dead_letter_queue && !topic.may_be_broken;
            match spot.cause {
                Cause::Unreadable { reason, kept, .. } if is_foreign => {
                    let is_in_the_way = is_touched(name).unwrap_or(topic.joins_conversations);
                    let carried = (Subjects::ALL - self.mapped_by_topic).only_if(is_in_the_way);
                    let kept = kept | needs_no_body(name);
                    BlindSpot { cause: Cause::Opaque { reason, kept }, carried, ..spot }
                }
                Cause::Unreadable { .. } | Cause::Unpublished { .. } => {
                    BlindSpot { carried: topic.carried(), ..spot }
                }
                _ => BlindSpot { carried: topic.carried_in_a_stretch(), ..spot },
            }
        };
        let strays = self.topics.iter().filter_map(|(name, topic)| {
            let cause = Cause::MissingRole(Subject::Finding(FindingKind::Loop));
            let count = topic.strays(&self.recipients_of_strays);
            (count > 0)
                .then(|| BlindSpot { topic: Some(name.clone()), ..BlindSpot::new(cause, count) })
        });
        let mut spots: Vec<_> = noted.cloned().chain(held_up).chain(strays).map(scoped).collect();
        spots.sort_by(|a, b| (a.since, &a.topic).cmp(&(b.since, &b.topic)));
        spots
    }
}
