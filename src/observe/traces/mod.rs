//! Groups spans into their traces, and turns them into events.
//!
//! A span is exported when it ends, so the ancestor that names its agent arrives after it, often in
//! a later batch. Each span therefore waits here until its agent and conversation are known, or
//! until a timeout.

mod events;
mod intercepted;
#[cfg(test)]
mod tests;
mod tree;

use std::collections::VecDeque;
use std::time::Duration;

use hashlink::LinkedHashMap;
use intercepted::Intercepted;
use tree::Tree;

use super::memory::{Memory, Share};
use super::table::{Table, heap_of};
use crate::model::{Event, Extra, Hello, Operation, Point, Span, Text, Timestamp};

/// How long to wait for an ancestor that names the agent. A limit is needed because an agent that
/// loops for ever never ends its span.
const WAIT_FOR_AGENT: Duration = Duration::from_secs(60);
/// How long to wait for a span that names the conversation: two export intervals of an SDK's batch
/// processor. After that, the trace itself serves as the conversation.
const WAIT_FOR_CONVERSATION: Duration = Duration::from_secs(10);
/// How long to wait for an interceptor's report of the same call, which travels over the bus and so
/// may be slower.
const WAIT_FOR_INTERCEPTOR: Duration = Duration::from_secs(3);
const SWEEP_INTERVAL: Duration = Duration::from_millis(500);

/// An event, and when its span reached the tap.
pub type Ready = (Event, Option<Timestamp>);

struct Waiting {
    event: Event,
    span: Span,
    /// `None` in a plain file. There spans come in any order, so they wait until memory is full or
    /// the file ends.
    arrived: Option<Timestamp>,
    bytes: usize,
}

#[derive(Default)]
struct Trace {
    /// The conversation named by the earliest span that names one, and that span's start time.
    conversation: Option<(Text, Option<Timestamp>)>,
    /// Some of its spans have been released, so its conversation cannot change any more.
    is_settled: bool,
    /// An interceptor reported its latest model call, and so will also report the tool calls that
    /// follow.
    is_intercepted: bool,
}

pub struct Traces {
    tree: Tree,
    known: Table<Trace>,
    /// The waiting spans of each trace, in the order in which they are released. The trace that has
    /// been quiet for longest comes first.
    waiting: LinkedHashMap<u64, VecDeque<Waiting>>,
    bytes: usize,
    budget: usize,
    next_sweep: Timestamp,
    intercepted: Intercepted,
    has_interceptors: bool,
    /// Some interceptor reports model calls. It uses its own names for the agents.
    has_model_interceptor: bool,
}

impl Traces {
    pub fn new(memory: Memory) -> Self {
        let budget = memory.share(Share::Spans);
        let heap = |trace: &Trace| trace.conversation.as_ref().map_or(0, |(name, _)| heap_of(name));
        Self {
            tree: Tree::new(budget / 4),
            known: Table::new(budget / 16, heap),
            waiting: LinkedHashMap::new(),
            bytes: 0,
            budget: budget / 2,
            next_sweep: Timestamp::default(),
            intercepted: Intercepted::default(),
            has_interceptors: false,
            has_model_interceptor: false,
        }
    }

    pub fn note_interceptor(&mut self, hello: &Hello) {
        self.has_interceptors = true;
        self.has_model_interceptor |= hello.points.contains(&Point::Llm);
    }

    pub fn note_intercepted(&mut self, event: &Event) {
        self.intercepted.add(event);
    }

    /// Adds the spans of one message. Returns the events that need not wait any longer.
    pub fn add(&mut self, mut batch: Vec<Event>, now: Option<Timestamp>) -> Vec<Ready> {
        batch.sort_by_key(events::end_of);
        let mut touched: Vec<_> = batch.into_iter().filter_map(|it| self.hold(it, now)).collect();
        touched.dedup();
        let mut ready = Vec::new();
        if let Some(now) = now {
            for trace in touched {
                self.release_due(trace, now, &mut ready);
            }
        }
        while let Some((&trace, _)) = self.waiting.front().filter(|_| self.bytes > self.budget) {
            self.release(trace, usize::MAX, &mut ready);
        }
        ready
    }

    /// Returns the events whose wait is over.
    pub fn on_tick(&mut self, now: Timestamp) -> Vec<Ready> {
        let mut ready = Vec::new();
        if now >= self.next_sweep {
            self.next_sweep = now + SWEEP_INTERVAL;
            for trace in self.waiting.keys().copied().collect::<Vec<_>>() {
                self.release_due(trace, now, &mut ready);
            }
        }
        ready
    }

    /// Releases all the spans that are still waiting.
    pub fn drain(&mut self) -> Vec<Ready> {
        let mut ready = Vec::new();
        while let Some((&trace, _)) = self.waiting.front() {
            self.release(trace, usize::MAX, &mut ready);
        }
        ready
    }

    /// Queues a span and returns its trace. Returns `None` if the span was seen before.
    fn hold(&mut self, mut event: Event, arrived: Option<Timestamp>) -> Option<u64> {
        let Extra::Span(span) = *event.extra.take()? else { return None };
        if !self.tree.add(&event, &span) {
            return None;
        }
        if let Some(name) = &span.conversation {
            self.known.update(span.trace, Trace::default, |trace| {
                let is_earliest = trace.conversation.as_ref().is_none_or(|it| event.ts < it.1);
                if is_earliest && !trace.is_settled {
                    trace.conversation = Some((name.clone(), event.ts));
                }
            });
        }
        let (trace, bytes) = (span.trace, event.size() + size_of::<Span>() + span.input.len());
        self.bytes += bytes;
        let mut queue = self.waiting.remove(&trace).unwrap_or_else(|| VecDeque::with_capacity(1));
        queue.push_back(Waiting { event, span, arrived, bytes });
        self.waiting.insert(trace, queue);
        Some(trace)
    }

    /// How long a span must wait after its arrival, given what is known of its trace so far.
    fn wait_of(&self, span: &Span) -> Duration {
        let is_placed = |trace: &Trace| trace.is_settled || trace.conversation.is_some();
        let is_whole = self.tree.reaches_root(span);
        if !is_whole && self.tree.agent_of(span).is_none() {
            WAIT_FOR_AGENT
        } else if !is_whole && !self.known.get(span.trace).is_some_and(is_placed) {
            WAIT_FOR_CONVERSATION
        } else if self.has_interceptors {
            WAIT_FOR_INTERCEPTOR
        } else {
            Duration::ZERO
        }
    }

    fn release_due(&mut self, trace: u64, now: Timestamp, ready: &mut Vec<Ready>) {
        let is_due = |it: &&Waiting| it.arrived.is_none_or(|at| now >= at + self.wait_of(&it.span));
        let count = self.waiting.get(&trace).map_or(0, |it| it.iter().take_while(is_due).count());
        self.release(trace, count, ready);
    }

    /// Releases the first `count` spans of a trace.
    fn release(&mut self, trace: u64, count: usize, ready: &mut Vec<Ready>) {
        let Some(queue) = self.waiting.get_mut(&trace) else { return };
        let mut leaving: Vec<_> = queue.drain(..count.min(queue.len())).collect();
        if queue.is_empty() {
            self.waiting.remove(&trace);
        }
        leaving.sort_by_key(|it| events::end_of(&it.event));
        let mut events = Vec::new();
        for Waiting { event, span, arrived, bytes } in leaving {
            self.bytes -= bytes;
            self.resolve(event, span, &mut events);
            ready.extend(events.drain(..).map(|event| (event, arrived)));
        }
    }

    /// Fills in the span's agent and conversation from its trace, and adds its events to `events`.
    fn resolve(&mut self, mut event: Event, span: Span, events: &mut Vec<Event>) {
        let below = self.tree.below(&span);
        let is_model_call = span.operation == Operation::Model && !below.model_call;
        let was_intercepted = is_model_call.then(|| self.intercepted.take_match(&event));
        let (conversation, is_intercepted) = self.known.update(span.trace, Trace::default, |it| {
            (it.is_settled, it.is_intercepted) =
                (true, was_intercepted.unwrap_or(it.is_intercepted));
            (it.conversation.as_ref().map(|(name, _)| name.clone()), it.is_intercepted)
        });
        // Skip spans that add nothing to an interceptor's reports. Otherwise a framework that
        // traces no model calls would list each agent a second time.
        let shows_model = span.operation == Operation::Model || below.model_call || below.usage;
        let shows_more = span.has_content || event.tokens() > 0 || event.kind.is_failure();
        if is_intercepted || (self.has_model_interceptor && !shows_model && !shows_more) {
            return;
        }
        // If only the model client is instrumented, each call is its own trace. Such a trace is not
        // a conversation.
        let is_call = matches!(span.operation, Operation::Model | Operation::Tool);
        let is_alone = is_call && span.parent.is_none() && below == tree::Below::default();
        event.conversation = conversation.or(event.conversation.filter(|_| !is_alone));
        // A span that encloses the agents, such as that of a request or a workflow, is not an agent
        // itself. It takes the name of the first agent below it.
        let named = self.tree.agent_of(&span);
        let is_around = !is_call && named.is_none_or(|(_, is_guessed)| is_guessed);
        if let Some(agent) = below.agent.as_ref().filter(|_| is_around).or(named.map(|it| it.0)) {
            event.agent.clone_from(agent);
        }
        // Drop the id of a parent that has not arrived, so that it is not reported as a lost event.
        event.parent_id = event.parent_id.filter(|_| self.tree.has_parent_of(&span));
        if event.tokens() > 0 && !self.tree.claim_usage(&span, &below) {
            event.usage = None;
        }
        events::add(event, span, &below, events);
    }
}
