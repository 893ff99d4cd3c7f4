//! The recent traffic of a fleet, sorted into conversations.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use compact_str::format_compact;
use hashlink::LruCache;
use indexmap::IndexMap;

use crate::explore::story::step_name;
use crate::fault;
use crate::model::{Command, Event, Gap, Point, Status, Text, Timestamp, Unread, Unreadable};

const MAX_BYTES: usize = 256 << 20;
const MAX_EVENTS_PER_CONVERSATION: usize = 1000;
const MAX_NOTICES: usize = 100_000;
const PARENTS_REMEMBERED: usize = 100_000;

/// What a live session has seen.
#[derive(Clone)]
pub enum Seen {
    /// An event after the observer has filled in its conversation and other fields.
    Event(Arc<Event>),
    Command(Box<Command>),
    Status(Box<Status>),
    Unreadable(Box<Unreadable>),
    Gap(Box<Gap>),
    Unread(Vec<Unread>),
}

/// A key that identifies the event's step in a conversation. A call's result is not a step.
pub fn step_of(event: &Event) -> Option<Text> {
    let Event { agent, message, to, .. } = event;
    if !event.from_interceptor {
        let to = to.as_deref().unwrap_or_default();
        return Some(format_compact!("{agent} {} {} {to}", message.topic, step_name(event)));
    }
    let tool = event.tool.as_deref().unwrap_or_default();
    event.kind.is_call().then(|| format_compact!("{agent} calls {tool}"))
}

/// What `--conversation` is matched against when an interceptor meets this event's message or call.
pub fn selected_by(event: &Event) -> Text {
    if event.from_interceptor {
        return event.conversation.clone().unwrap_or_default();
    }
    fault::Traffic::message(Point::Publish, &event.message).conversation()
}

#[derive(Clone)]
pub struct Conversation {
    pub name: Text,
    /// The conversation id that interceptors read from its first event.
    pub key: Text,
    /// The events, each with the time when it was seen. A very long conversation keeps only the
    /// first ones.
    pub events: Vec<(Timestamp, Arc<Event>)>,
    pub began: Timestamp,
    pub last: Timestamp,
    /// Its first step, which says what kind of work it is.
    pub opening: Text,
    /// The number of the trial whose faults may have touched it.
    pub owner: Option<u64>,
    bytes: usize,
}

impl Conversation {
    pub fn all(&self) -> impl DoubleEndedIterator<Item = &Event> + Clone {
        self.events.iter().map(|(_, event)| &**event)
    }

    /// Its events on the bus, without those that interceptors publish.
    pub fn messages(&self) -> impl DoubleEndedIterator<Item = &Event> + Clone {
        self.all().filter(|event| !event.from_interceptor)
    }

    pub fn has_several_steps(&self) -> bool {
        self.all().filter_map(step_of).any(|step| step != self.opening)
    }

    pub fn longest_pause(&self) -> Duration {
        self.events.windows(2).map(|pair| pair[1].0.since(pair[0].0)).max().unwrap_or_default()
    }

    pub fn is_silent(&self, now: Timestamp, at_least: Duration) -> bool {
        now.since(self.last) >= at_least
    }
}

pub struct Traffic {
    /// In the order of their first events.
    pub conversations: IndexMap<Text, Conversation>,
    /// Everything seen other than events, oldest first.
    pub notices: VecDeque<(Timestamp, Seen)>,
    /// When something last had to be left out for lack of room.
    pub overflowed: Option<Timestamp>,
    /// Maps each event that names no conversation to the root of its chain of parents.
    roots: LruCache<Text, Text>,
    bytes: usize,
}

impl Default for Traffic {
    fn default() -> Self {
        let (conversations, notices) = Default::default();
        let roots = LruCache::new(PARENTS_REMEMBERED);
        Self { conversations, notices, overflowed: None, roots, bytes: 0 }
    }
}

impl Traffic {
    /// Returns the conversation that it has joined, if it is an event.
    pub fn add(&mut self, at: Timestamp, seen: Seen) -> Option<&mut Conversation> {
        let Seen::Event(event) = seen else {
            if self.notices.len() == MAX_NOTICES {
                self.overflowed = self.notices.pop_front().map(|(at, _)| at).max(self.overflowed);
            }
            self.notices.push_back((at, seen));
            return None;
        };
        if self.bytes > MAX_BYTES {
            self.overflowed = Some(at);
            return None;
        }
        let name = self.conversation_of(&event);
        let conversation = self.conversations.entry(name).or_insert_with_key(|name| Conversation {
            name: name.clone(),
            key: selected_by(&event),
            events: Vec::new(),
            began: at,
            last: at,
            opening: step_of(&event).unwrap_or_default(),
            owner: None,
            bytes: 0,
        });
        conversation.last = at;
        if conversation.events.len() < MAX_EVENTS_PER_CONVERSATION {
            conversation.bytes += event.size();
            self.bytes += event.size();
            conversation.events.push((at, event));
        }
        Some(conversation)
    }

    fn conversation_of(&mut self, event: &Event) -> Text {
        if let Some(name) = &event.conversation {
            return name.clone();
        }
        let of_parent = |id: &Text| self.roots.get(id).unwrap_or(id).clone();
        let root = event.parent_id.as_ref().map_or_else(|| event.name(), of_parent);
        self.roots.insert(event.name(), root.clone());
        root
    }

    /// Evicts the conversations that were last active before `horizon`, except those that are
    /// `in_use`.
    pub fn forget(&mut self, horizon: Timestamp, in_use: impl Fn(&Conversation) -> bool) {
        self.conversations.retain(|_, it| it.last >= horizon || in_use(it));
        self.bytes = self.conversations.values().map(|it| it.bytes).sum();
    }

    pub fn forget_notices(&mut self, horizon: Timestamp) {
        while self.notices.pop_front_if(|(at, _)| *at < horizon).is_some() {}
    }
}
