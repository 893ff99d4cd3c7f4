//! Everything that can be computed from one event alone, which any thread can therefore do.
//!
//! The observer processes events one at a time and in order, so hashing and parsing are done here
//! in advance to keep them off its thread.

use std::num::NonZeroU64;
use std::sync::Arc;

use xxhash_rust::xxh3::xxh3_64;

use super::detect::failure::{self, Transient};
use super::detect::schema_drift::Outline;
use super::detect::{duplicate_key, loops};
use super::name::Name;
use super::table::{joined, key_of};
use crate::model::{Event, Text, Timestamp};

/// An event that is ready for the observer. Keep it small: the sequencer holds tens of thousands.
pub struct Digested {
    /// Not shared until it is on the board, so changing it before then makes no copy.
    pub(super) event: Arc<Event>,
    pub(super) digest: Digest,
    pub(super) ticket: Ticket,
}

/// The fields that the sequencer needs, copied here so that it never has to load the event itself.
pub struct Ticket {
    /// The sender's timestamp.
    pub own_time: Option<Timestamp>,
    pub broker_time: Option<Timestamp>,
    pub conversation: Option<u64>,
    pub has_ties: bool,
    pub from_interceptor: bool,
    pub bytes: usize,
    /// The observer fills in `arrival` and `seen`, and later copies them to the event.
    pub arrival: u64,
    pub seen: Timestamp,
    /// The event was read from a backlog. This is recorded on arrival, because the tap may have
    /// caught up by the time the event is processed.
    pub is_late: bool,
}

pub struct Digest {
    pub name: Name,
    pub keys: Keys,
    /// The event as the loop detector compares it. That detector moves it out.
    pub turn: Option<loops::SketchedTurn>,
    /// The payload's structure. `None` if the payload is not JSON, or if the event is a failure,
    /// whose payload is free-form.
    pub outline: Option<Outline>,
    pub failure: Option<Transient>,
}

/// Hashes of an event's fields, used as keys in the observer's tables.
pub struct Keys {
    pub name: u64,
    pub agent: u64,
    pub type_name: u64,
    pub model: u64,
    pub topic: u64,
    /// The hash of the topic and partition, within which the bus keeps order.
    pub partition: u64,
    /// The hash of the topic, partition and offset.
    pub position: u64,
    pub payload: u64,
    /// The hash of the sender, type and tool.
    pub stream: u64,
    pub id: Option<u64>,
    pub to: Option<u64>,
    pub conversation: Option<u64>,
    pub parent: Option<u64>,
    pub effect: Option<NonZeroU64>,
    /// The key that a duplicate of this event would share. See `duplicate_key::step_of`.
    pub step: Option<NonZeroU64>,
}

impl Keys {
    fn of(event: &Event, name: &str) -> Self {
        let key = |text: &Option<Text>| text.as_ref().map(|text| key_of(&[text]));
        let or_empty = |text: &Option<Text>| key(text).unwrap_or(0);
        let (message, place) = (&event.message, &event.message.position);
        let (name, agent, topic) =
            (key_of(&[name]), key_of(&[&event.agent]), key_of(&[&message.topic]));
        let type_name = or_empty(&event.type_name);
        // If the event has no type, its topic is the best substitute.
        let sort = if event.type_name.is_some() { type_name } else { topic };
        let partition = joined([topic, key_of(&[&place.partition])]);
        let keys = Self {
            name,
            agent,
            type_name,
            model: or_empty(&event.model),
            topic,
            partition,
            position: joined([partition, key_of(&[&place.offset])]),
            payload: xxh3_64(&event.payload),
            stream: joined([agent, sort, or_empty(&event.tool)]),
            id: event.id.is_some().then_some(name),
            to: key(&event.to),
            conversation: key(&event.conversation),
            parent: key(&event.parent_id),
            effect: key(&event.effect).and_then(NonZeroU64::new),
            step: None,
        };
        Self { step: duplicate_key::step_of(event, &keys).and_then(NonZeroU64::new), ..keys }
    }
}

impl Ticket {
    /// The sender's time, else the broker's, else `arrived`. `None` if there is none of these.
    pub fn time(&self, arrived: Option<Timestamp>) -> Option<Timestamp> {
        self.own_time.or(self.broker_time).or(arrived)
    }
}

impl Digested {
    #[inline]
    pub fn new(mut event: Event) -> Self {
        event.ties.iter_mut().for_each(|ties| ties.fill_keys(|text| key_of(&[text])));
        let place = event.id.is_none().then(|| event.message.place());
        let name = event.id.as_deref().or(place.as_deref()).unwrap_or_default();
        let payload = event.payload_text();
        let digest = Digest {
            name: Name::new(name),
            keys: Keys::of(&event, name),
            turn: if event.lacks_content { None } else { loops::turn_of(&event, payload) },
            outline: if event.kind.is_failure() { None } else { Outline::of(payload) },
            failure: failure::transient(&event),
        };
        let ticket = Ticket {
            own_time: event.ts,
            broker_time: event.message.time,
            conversation: digest.keys.conversation,
            has_ties: event.ties.is_some(),
            from_interceptor: event.from_interceptor,
            bytes: event.size().max(digest.outline.as_ref().map_or(0, Outline::heap)),
            arrival: 0,
            seen: Timestamp::default(),
            is_late: false,
        };
        Self { event: Arc::new(event), digest, ticket }
    }
}
