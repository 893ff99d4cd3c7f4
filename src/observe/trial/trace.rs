//! A compact row for each event of an experiment, and the names of the events that faults hit. This
//! is unrelated to OpenTelemetry traces.
//!
//! Interceptors report their hits some time after the events, so the two are matched at the end.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use indexmap::IndexSet;
use xxhash_rust::xxh3::xxh3_64;

use crate::model::{Event, FaultStatus, Hello, Text, Timestamp};
use crate::observe::Memory;
use crate::observe::links::Link;
use crate::observe::look::Look;
use crate::observe::table::key_of;

const MAX_ROWS: usize = 400_000;
const MAX_READERS: usize = 2000;
const MAX_TOPICS_READ: usize = 200;
/// Only the warm-up's latest events are kept, in at most 1/4 of the rows.
const WARMUP_SHARE: usize = 4;

/// An agent or a topic, as an index into [`Trace::names`].
pub type NameId = u32;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Sort {
    /// A message from one agent to others.
    Turn,
    /// A turn that was seen before.
    Copy,
    DeadLetter,
    /// A call or its result that the agent itself published.
    OwnCall,
    /// A call or its result that an interceptor published.
    InterceptedCall,
}

/// Events of one sender, topic and type.
pub type Stream = (NameId, NameId, u32);

pub struct Row {
    /// The key of the event's name. An interceptor may report a hit by this, or by `place`, the key
    /// of the message's position on the bus.
    pub name: u64,
    pub place: u64,
    pub thread: Option<u64>,
    /// The hash of its message's key, which links events that share no thread.
    pub key: Option<u64>,
    /// The hash of its message's body.
    pub body: u64,
    /// The key of its effect's verb and tool, and the key of the whole effect.
    pub effect: Option<(u64, u64)>,
    pub agent: NameId,
    pub topic: NameId,
    pub to: Option<NameId>,
    type_key: u32,
    pub at: Timestamp,
    pub look: Look,
    pub sort: Sort,
    /// The [`source_key`] of the interceptor that published it, if one did.
    pub source: Option<u32>,
    /// The agent itself made this call. False for a model's request to call a tool.
    pub is_call_made: bool,
    pub opens: bool,
    pub in_test: bool,
}

impl Row {
    pub fn ties(&self) -> impl Iterator<Item = u64> + use<> {
        self.thread.into_iter().chain(self.key)
    }

    pub fn stream(&self) -> Stream {
        (self.agent, self.topic, self.type_key)
    }

    pub fn is_on_bus(&self) -> bool {
        self.sort != Sort::InterceptedCall
    }

    /// Whether the event names no sender, in which case its topic is used as the sender.
    pub fn is_anonymous(&self) -> bool {
        self.agent == self.topic
    }
}

pub fn source_key(interceptor: &str) -> u32 {
    key_of(&[interceptor]) as u32
}

/// The `source_key` of the interceptor that published `event`. Such an event's id is the
/// interceptor's id, a dash and a number.
pub fn source_of(event: &Event) -> Option<u32> {
    let id = event.id.as_ref().filter(|_| event.from_interceptor)?;
    Some(source_key(id.rsplit_once('-')?.0))
}

fn effect_of(event: &Event) -> Option<(u64, u64)> {
    let effect = event.effect.as_ref().filter(|_| !event.kind.is_failure())?;
    let verb = effect.split_once(':').map_or("", |(verb, _)| verb);
    Some((key_of(&[verb, event.tool.as_deref().unwrap_or_default()]), key_of(&[effect])))
}

pub struct Trace {
    pub rows: VecDeque<Row>,
    pub names: IndexSet<Text>,
    /// The names of the events that were hit, by fault id and agent.
    pub hits: BTreeMap<(Text, Text), Vec<Text>>,
    /// The topics that each agent has read, as its interceptors report.
    pub reads: BTreeMap<Text, BTreeSet<Text>>,
    named_hits: usize,
    limit: usize,
    /// How many events since the faults began have no row, because the limit was reached.
    pub overflowed: u64,
}

impl Trace {
    pub fn new(memory: Memory) -> Self {
        let (rows, names, hits, reads) = Default::default();
        Self {
            rows,
            names,
            hits,
            reads,
            named_hits: 0,
            limit: memory.scale(MAX_ROWS),
            overflowed: 0,
        }
    }

    pub fn name(&self, name: NameId) -> &Text {
        &self.names[name as usize]
    }

    fn intern(&mut self, name: &Text) -> NameId {
        let known = self.names.get_index_of(name);
        known.unwrap_or_else(|| self.names.insert_full(name.clone()).0) as NameId
    }

    pub fn on_event(
        &mut self,
        event: &Event,
        link: &Link,
        look: Look,
        at: Timestamp,
        in_test: bool,
    ) {
        if !in_test && self.rows.len() > self.limit / WARMUP_SHARE {
            self.rows.pop_front();
        }
        if self.rows.len().max(self.names.len()) >= self.limit {
            self.overflowed += u64::from(in_test);
            return;
        }
        self.follow_renaming(event);
        let sort = match event.kind {
            _ if event.from_interceptor => Sort::InterceptedCall,
            _ if link.is_dead_letter => Sort::DeadLetter,
            kind if kind.is_call() || kind.is_result() => Sort::OwnCall,
            _ if link.is_copy => Sort::Copy,
            _ => Sort::Turn,
        };
        let row = Row {
            name: key_of(&[&event.name()]),
            place: key_of(&[&event.message.place()]),
            thread: link.thread,
            key: event
                .message
                .key()
                .filter(|key| !key.is_empty() && !event.from_interceptor)
                .map(xxh3_64),
            body: xxh3_64(event.message.body()),
            effect: effect_of(event),
            agent: self.intern(&event.agent),
            topic: self.intern(&event.message.topic),
            to: event.to.as_ref().map(|to| self.intern(to)),
            type_key: key_of(&[event.type_name.as_deref().unwrap_or_default()]) as u32,
            at,
            look,
            sort,
            source: source_of(event),
            is_call_made: event.kind.is_call()
                && (event.kind.is_llm() || event.parent_id.is_none()),
            opens: link.opens,
            in_test,
        };
        self.rows.push_back(row);
    }

    /// When a sidecar finds a better name for an agent, moves the agent's earlier calls to that
    /// name.
    fn follow_renaming(&mut self, event: &Event) {
        let was = event.former_name().and_then(|was| self.names.get_index_of(&was));
        let Some(was) = was.filter(|_| !self.names.contains(&event.agent)) else { return };
        let name = self.intern(&event.agent);
        let own = self.rows.iter_mut().filter(|row| row.agent == was as NameId && !row.is_on_bus());
        own.for_each(|row| row.agent = name);
    }

    pub fn on_hello(&mut self, hello: &Hello) {
        if self.reads.len() < MAX_READERS || self.reads.contains_key(&hello.agent) {
            let reads = self.reads.entry(hello.agent.clone()).or_default();
            let room = MAX_TOPICS_READ.saturating_sub(reads.len());
            reads.extend(hello.reads.iter().take(room).cloned());
        }
    }

    /// Stores the names of the hits. Those over the limit are treated as hits without a name.
    pub fn on_hits(&mut self, status: &FaultStatus) {
        let named = status.samples.iter().take(self.limit - self.named_hits);
        if named.len() > 0 {
            self.named_hits += named.len();
            let hits = self.hits.entry((status.fault.clone(), status.agent.clone())).or_default();
            hits.extend(named.map(|sample| sample.event.clone()));
        }
    }
}
