//! Works out which event each event answers, how long that took, and whether it awaits an answer.

use std::time::Duration;

use xxhash_rust::xxh3::xxh3_64;

use super::Memory;
use super::table::{Table, heap_of, key_of};
use crate::model::{Event, EventKind, Text, Timestamp};

const BY_ID_BYTES: usize = 12 << 20;
const BY_CONVERSATION_BYTES: usize = 4 << 20;
const ROUTES_BYTES: usize = 1 << 20;
/// With each answer, the slowest so far counts for one part in this many less.
const FADING: u32 = 50;

/// How an event stands to those before it.
#[derive(Clone, Copy, Default)]
#[expect(clippy::struct_excessive_bools, reason = "they are independent facts")]
pub struct Link {
    /// The key of its conversation; failing that, of the start of its chain of parents.
    pub thread: Option<u64>,
    /// The key of its topic and partition, within which order is kept.
    pub partition: u64,
    /// A hash of its payload, and one of that with its sender, type and conversation.
    pub payload: u64,
    pub content: u64,
    /// The very same event was seen before, here or on another topic.
    pub is_copy: bool,
    pub is_span: bool,
    pub is_dead_letter: bool,
    /// It is the first that is known of its conversation.
    pub opens: bool,
    /// Its conversation began while we watched, and none of it has been forgotten.
    pub seen_from_start: bool,
    /// The event that its `parent_id` names, if that was seen.
    pub parent: Option<Parent>,
    /// The key of its recipient and type, unless it may be the last word.
    pub awaits: Option<u64>,
}

#[derive(Clone, Copy)]
pub struct Parent {
    pub kind: EventKind,
    pub arrival: u64,
    pub partition: u64,
    pub thread: u64,
}

#[derive(Clone)]
struct Prompt {
    agent: Text,
    time: Option<Timestamp>,
    /// The keys of its recipient, and of that with its type.
    address: Option<(u64, u64)>,
}

struct Named {
    prompt: Prompt,
    as_parent: Parent,
    content: u64,
}

#[derive(Default)]
struct Conversation {
    latest: Option<Prompt>,
    /// A bit for each agent that has spoken.
    speakers: u128,
    /// The arrival of its first event, if that had no parent.
    start: Option<u64>,
}

pub struct Links {
    by_id: Table<Named>,
    conversations: Table<Conversation>,
    /// The slowest recent answer, by recipient and type.
    routes: Table<Duration>,
    /// Some chain has ended in an event with no recipient, so an addressed one ends none.
    marks_endings: bool,
    /// Events up to this arrival came before a gap in the tap.
    unbroken_since: u64,
    next_arrival: u64,
}

fn speaker_bit(agent: u64) -> u128 {
    1 << (agent % 128)
}

impl Links {
    pub fn new(memory: Memory) -> Self {
        Self {
            by_id: Table::new(memory.scale(BY_ID_BYTES), |named: &Named| {
                heap_of(&named.prompt.agent)
            })
            .keeping_evicted_keys(),
            conversations: Table::new(memory.scale(BY_CONVERSATION_BYTES), |_| 0)
                .keeping_evicted_keys(),
            routes: Table::new(memory.scale(ROUTES_BYTES), |_| 0),
            marks_endings: false,
            unbroken_since: 0,
            next_arrival: 0,
        }
    }

    /// Nothing if events on `route` have never been seen to get an answer.
    pub fn slowest_answer(&self, route: u64) -> Option<Duration> {
        self.routes.get(route).copied()
    }

    pub fn evicted(&self) -> u64 {
        self.by_id.evicted() + self.conversations.evicted() + self.routes.evicted()
    }

    /// How often a parent, and how often a conversation's latest turn, may have been evicted.
    pub fn missed(&self) -> [u64; 2] {
        [self.by_id.missed(), self.conversations.missed() + self.routes.evicted()]
    }

    pub fn on_gap(&mut self) {
        self.unbroken_since = self.next_arrival;
    }

    pub fn annotate(&mut self, event: &mut Event, is_dead_letter: bool) -> Link {
        self.next_arrival = self.next_arrival.max(event.arrival + 1);
        let (sender, type_key) =
            (key_of(&[&event.agent]), key_of(&[event.type_name.as_deref().unwrap_or_default()]));
        let to = event.to.as_ref().map(|to| key_of(&[to]));
        let address = to.map(|to| (to, to ^ type_key.rotate_left(1)));
        let this = Prompt { agent: event.agent.clone(), time: event.time, address };
        let conversation = event.conversation.as_ref().map(|name| key_of(&[name]));
        let parent_key = event.parent_id.as_ref().map(|id| key_of(&[id]));
        if let Some(key) =
            parent_key.filter(|key| self.by_id.evicted() > 0 && self.by_id.get(*key).is_none())
        {
            self.by_id.note_absence(key);
        }
        let parent = parent_key.and_then(|key| self.by_id.get(key));
        let payload = xxh3_64(&event.payload);
        let mut link = Link {
            thread: conversation.or(parent.map(|parent| parent.as_parent.thread)).or(parent_key),
            partition: key_of(&[&event.message.topic, &event.message.position.partition]),
            payload,
            content: payload ^ sender ^ type_key.rotate_left(1) ^ conversation.unwrap_or(0),
            is_span: event.latency.is_some(),
            is_dead_letter,
            parent: parent.map(|parent| parent.as_parent),
            ..Link::default()
        };
        let by_parent = parent.map(|parent| parent.prompt.clone());
        self.remember(event, &this, &mut link);

        // Model and tool calls that an interceptor reports are not turns of the conversation.
        let (mut by_turn, mut speakers) = (None, 0);
        if let Some(thread) = link.thread.filter(|_| !event.from_interceptor) {
            let start = event.parent_id.is_none().then_some(event.arrival);
            let fresh = || Conversation { start, ..Conversation::default() };
            let oldest = self.by_id.oldest().filter(|_| self.by_id.evicted() > 0);
            let horizon = self.unbroken_since.max(oldest.map_or(0, |it| it.as_parent.arrival));
            self.conversations.update(thread, fresh, |conversation| {
                by_turn = conversation.latest.replace(this);
                link.opens = by_turn.is_none();
                conversation.speakers |= speaker_bit(sender);
                speakers = conversation.speakers;
                link.seen_from_start = conversation.start.is_some_and(|start| start >= horizon);
            });
        }
        if let Some(prompt) = if parent_key.is_some() { by_parent } else { by_turn } {
            self.answer(event, sender, prompt, &link);
        }
        // What goes back to someone who has spoken may close the conversation.
        let may_close =
            |to| speakers & speaker_bit(to) != 0 && !(self.marks_endings && link.parent.is_some());
        let asks = !is_dead_letter && !event.kind.is_result() && !event.kind.is_failure();
        link.awaits =
            address.filter(|&(to, _)| asks && to != sender && !may_close(to)).map(|(_, it)| it);
        link
    }

    fn remember(&mut self, event: &Event, prompt: &Prompt, link: &mut Link) {
        let Some(id) = &event.id else { return };
        let key = key_of(&[id]);
        let thread = *link.thread.get_or_insert(key);
        let as_parent =
            Parent { kind: event.kind, arrival: event.arrival, partition: link.partition, thread };
        let named = Named { prompt: prompt.clone(), as_parent, content: link.content };
        if let Some(earlier) = self.by_id.insert(key, named)
            && earlier.content == link.content
        {
            link.is_copy = true;
            // Its children answer the first delivery.
            self.by_id.insert(key, earlier);
        }
    }

    fn answer(&mut self, event: &mut Event, sender: u64, prompt: Prompt, link: &Link) {
        let took = event.time.zip(prompt.time).map(|(now, then)| now.since(then));
        let is_reply = event.kind.is_result() || prompt.agent != event.agent;
        // A span brings its own duration.
        if event.latency.is_none() && is_reply && !event.kind.is_call() {
            event.latency = took;
        }
        if let Some((to, route)) = prompt.address
            && (to == sender || link.parent.is_some())
            && !link.is_dead_letter
        {
            // Longer than this is a wrong clock.
            let took = took.filter(|took| took.as_secs() < 3600).unwrap_or_default();
            self.routes.update(route, Duration::default, |slowest| {
                *slowest = took.max(slowest.saturating_sub(*slowest / FADING));
            });
            self.marks_endings |=
                link.parent.is_some() && event.to.is_none() && event.kind == EventKind::Message;
        }
        event.answers_unaddressed = prompt.address.is_none();
        event.answers = Some(prompt.agent);
    }
}
