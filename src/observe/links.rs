//! Works out which event each event answers, how long that took, and whether it awaits an answer.

use std::time::Duration;

use super::conversations::{self, Conversations, Stake};
use super::digest::Keys;
use super::memory::{Memory, Share};
use super::repeated_tokens::CallTokens;
use super::table::{Table, heap_of, joined};
use crate::model::{Event, EventKind, Text, Timestamp};

/// The slowest latency seen on a route decays by 1/50 (2%) with each answer.
const DECAY_DIVISOR: u32 = 50;

/// How an event relates to earlier events.
#[derive(Clone, Copy, Default)]
#[expect(clippy::struct_excessive_bools, reason = "they are independent facts")]
pub struct Link {
    /// The key of its conversation or, if it has none, of the first event in its chain of parents.
    pub thread: Option<u64>,
    /// The key of its topic and partition, within which the bus keeps order.
    pub partition: u64,
    /// A hash of its payload, sender, type and conversation.
    pub content: u64,
    /// An event with the same id and content was seen before, on this topic or another.
    pub is_copy: bool,
    pub is_span: bool,
    pub is_dead_letter: bool,
    /// This is the first known event of its conversation.
    pub opens: bool,
    /// Its parent was not seen but should have been: the conversation began while the tap was
    /// watching, and there has been no gap or eviction since.
    pub parent_was_due: bool,
    /// The event that its `parent_id` names, if that was seen.
    pub parent: Option<Parent>,
    /// Set if the event should get an answer, to its route: the key of its recipient and type.
    /// `None` if it may be the last event of its conversation.
    pub awaits: Option<u64>,
}

#[derive(Clone, Copy)]
pub struct Parent {
    pub kind: EventKind,
    pub arrival: u64,
    pub partition: u64,
    pub thread: u64,
}

/// An earlier event that a later one may answer.
#[derive(Clone)]
struct EarlierEvent {
    agent: Text,
    time: Option<Timestamp>,
    /// The key of its recipient, and the key of its route (recipient and type).
    address: Option<(u64, u64)>,
}

/// What is remembered of an event that has an id.
#[derive(Clone)]
struct KnownEvent {
    prompt: EarlierEvent,
    as_parent: Parent,
    content: u64,
}

/// What linking keeps in a conversation's record.
#[derive(Default)]
pub struct Part {
    latest: Option<EarlierEvent>,
    /// One bit for each agent that has sent an event. Agents can share a bit.
    speakers: u128,
    /// The arrival number of the conversation's first event, if that event had no parent.
    start: Option<u64>,
    pub call_tokens: CallTokens,
}

impl conversations::Part for Part {
    fn heap(&self, _: usize) -> usize {
        self.latest.as_ref().map_or(0, |latest| heap_of(&latest.agent))
    }

    fn stake(&self) -> Stake {
        Stake::history_if(self.latest.is_some())
    }
}

pub struct Links {
    by_id: Table<KnownEvent>,
    /// The slowest recent answer, by recipient and type.
    routes: Table<Duration>,
    /// True once a chain of parents has ended with an unaddressed message. From then on, an
    /// addressed event that has a parent must be answered, even if it is a reply.
    marks_endings: bool,
    /// The arrival number of the first event after the tap's latest gap.
    unbroken_since: u64,
    next_arrival: u64,
}

fn speaker_bit(agent: u64) -> u128 {
    1 << (agent % 128)
}

impl Links {
    pub fn new(memory: Memory) -> Self {
        Self {
            by_id: Table::new(memory.share(Share::Ids), |named: &KnownEvent| {
                heap_of(&named.prompt.agent)
            })
            .keeping_evicted_keys(),
            routes: Table::new(memory.share(Share::Names), |_| 0),
            marks_endings: false,
            unbroken_since: 0,
            next_arrival: 0,
        }
    }

    /// The slowest recent answer on `route`. `None` if no event on it has been answered.
    pub fn slowest_answer(&self, route: u64) -> Option<Duration> {
        self.routes.get(route).copied()
    }

    pub fn evicted(&self) -> u64 {
        self.by_id.evicted() + self.routes.evicted()
    }

    /// How often a parent may have been missed through eviction, and how many routes were evicted.
    pub fn missed(&self) -> [u64; 2] {
        [self.by_id.missed(), self.routes.evicted()]
    }

    pub fn prefetch(&self, keys: &Keys) {
        keys.id.into_iter().chain(keys.parent).for_each(|key| self.by_id.prefetch(key));
    }

    pub fn prefetch_parent(&self, keys: &Keys) {
        keys.parent.inspect(|key| self.by_id.prefetch_entry(*key));
    }

    pub fn on_gap(&mut self) {
        self.unbroken_since = self.next_arrival;
    }

    /// Links `event` to earlier events, and fills in its `answers` and `latency`.
    pub fn annotate(
        &mut self,
        event: &mut Event,
        keys: &Keys,
        is_dead_letter: bool,
        records: &mut Conversations,
    ) -> Link {
        self.next_arrival = self.next_arrival.max(event.arrival + 1);
        let Keys {
            agent: sender, type_name: type_key, to, conversation, parent: parent_key, ..
        } = *keys;
        let address = to.map(|to| (to, to ^ type_key.rotate_left(1)));
        let this = EarlierEvent { agent: event.agent.clone(), time: event.time, address };
        let parent = parent_key.and_then(|key| self.by_id.get(key)).cloned();
        if let (Some(key), None) = (parent_key, &parent) {
            self.by_id.note_absence(key);
        }
        let (by_parent, parent) = parent.map(|it| (it.prompt, it.as_parent)).unzip();
        let mut link = Link {
            thread: conversation.or(parent.map(|parent| parent.thread)).or(parent_key),
            partition: keys.partition,
            content: joined([keys.payload, sender, type_key, conversation.unwrap_or(0)]),
            is_span: event.is_span,
            is_dead_letter,
            parent,
            ..Link::default()
        };
        self.remember(event, keys, &this, &mut link);

        // Model and tool calls that an interceptor reports are not turns of the conversation.
        let (mut by_turn, mut speakers) = (None, 0);
        if let Some(thread) = link.thread.filter(|_| !event.from_interceptor) {
            let conversation = &mut records.entry(thread).links;
            by_turn = conversation.latest.replace(this);
            link.opens = by_turn.is_none();
            if link.opens {
                conversation.start = event.parent_id.is_none().then_some(event.arrival);
            }
            conversation.call_tokens.add(event);
            conversation.speakers |= speaker_bit(sender);
            speakers = conversation.speakers;
            link.parent_was_due = parent_key.is_some()
                && link.parent.is_none()
                && conversation.start.is_some_and(|start| start >= self.horizon());
        }
        if let Some(prompt) = if parent_key.is_some() { by_parent } else { by_turn } {
            self.answer(event, sender, prompt, &link);
        }
        // An event sent back to an agent that has already spoken may be the final reply.
        let may_close =
            |to| speakers & speaker_bit(to) != 0 && !(self.marks_endings && link.parent.is_some());
        let asks = !is_dead_letter && !event.kind.is_result() && !event.kind.is_failure();
        link.awaits =
            address.filter(|&(to, _)| asks && to != sender && !may_close(to)).map(|(_, it)| it);
        link
    }

    /// The arrival number from which every event with an id is still remembered.
    fn horizon(&self) -> u64 {
        let oldest = self.by_id.oldest().filter(|_| self.by_id.evicted() > 0);
        self.unbroken_since.max(oldest.map_or(0, |it| it.as_parent.arrival))
    }

    fn remember(&mut self, event: &Event, keys: &Keys, prompt: &EarlierEvent, link: &mut Link) {
        let Some(key) = keys.id else { return };
        let thread = *link.thread.get_or_insert(key);
        let as_parent =
            Parent { kind: event.kind, arrival: event.arrival, partition: link.partition, thread };
        let named = KnownEvent { prompt: prompt.clone(), as_parent, content: link.content };
        if let Some(earlier) = self.by_id.insert(key, named)
            && earlier.content == link.content
        {
            link.is_copy = true;
            // Keep the first delivery, because later events are answers to that one.
            self.by_id.insert(key, earlier);
        }
    }

    fn answer(&mut self, event: &mut Event, sender: u64, prompt: EarlierEvent, link: &Link) {
        let took = event.time.zip(prompt.time).map(|(now, then)| now.since(then));
        let is_reply = event.kind.is_result() || prompt.agent != event.agent;
        // Keep a latency that is already set, such as a span's own duration.
        if event.latency.is_none() && is_reply && !event.kind.is_call() {
            event.latency = took;
        }
        if let Some((to, route)) = prompt.address
            && (to == sender || link.parent.is_some())
            && !link.is_dead_letter
        {
            // A latency of an hour or more means that a clock is wrong.
            let took = took.filter(|took| took.as_secs() < 3600).unwrap_or_default();
            self.routes.update(route, Duration::default, |slowest| {
                *slowest = took.max(slowest.saturating_sub(*slowest / DECAY_DIVISOR));
            });
            self.marks_endings |=
                link.parent.is_some() && event.to.is_none() && event.kind == EventKind::Message;
        }
        event.answers_unaddressed = prompt.address.is_none();
        event.answers = Some(prompt.agent);
    }
}
