//! Tracks which conversations completed, and how long they took.

use std::time::Duration;

use foldhash::{HashMap, HashSet};

use super::ledger::{Balance, Ledger, route_of};
use super::stages::AuditResult;
use crate::model::{Event, Example, Text, Timestamp};
use crate::observe::Memory;
use crate::observe::conclusion::LEAST_PATIENCE;
use crate::observe::links::Link;
use crate::observe::rules::Globs;
use crate::observe::table::key_of;

const MAX_CONVERSATIONS: usize = 500_000;
const MAX_TOPICS: usize = 10_000;

#[derive(Clone, Copy, Default)]
enum LastTurn {
    /// So far the conversation has been seen only in calls.
    #[default]
    None,
    Ends,
    Asks {
        route: u64,
    },
    Fails,
    DeadLetter,
}

#[derive(Default)]
struct Conversation {
    /// Its own name, or else that of its first event.
    name: Text,
    is_named: bool,
    started: Timestamp,
    touched: Timestamp,
    /// The time of its last turn or, with `completed_by`, of the event that completed it.
    ended: Option<Timestamp>,
    last: LastTurn,
    /// Some event has a recipient or a known parent, so this is more than a lone announcement. With
    /// `completed_by`, any event on the bus that names the conversation is enough.
    is_exchange: bool,
    has_calls: bool,
    /// The topic of its latest event whose body was unreadable.
    unreadable_on: Option<u64>,
}

impl Conversation {
    fn example(&self) -> Example {
        let name = Some(self.name.clone());
        if self.is_named {
            Example { event: None, conversation: name }
        } else {
            Example { event: name, conversation: None }
        }
    }
}

pub struct Unfinished {
    pub thread: u64,
    pub started: Timestamp,
    pub touched: Timestamp,
    /// It ended in an error or a dead letter, and so waits for nothing.
    pub has_failed: bool,
    /// One of its unreadable events may have been its ending.
    pub may_have_ended: bool,
}

#[derive(Default)]
pub struct Outcomes {
    /// The duration and thread of each completed conversation, shortest first. The first list has
    /// those completed before the faults began, and the second has the rest.
    pub complete: [Vec<(Duration, u64)>; 2],
    /// Oldest first.
    pub unfinished: Vec<Unfinished>,
}

pub struct Conversations {
    completed_by: Option<Globs>,
    by_thread: HashMap<u64, Conversation>,
    limit: usize,
    /// For each topic with readable events: whether any had a type or state that matches
    /// `completed_by`.
    endings_in_bodies: HashMap<u64, bool>,
    ends_by_topic: bool,
    /// Interceptors and the agents' own events use the same conversation names.
    pub calls_are_linked: bool,
    pub overflowed: bool,
}

impl Conversations {
    pub fn new(completed_by: &[String], memory: Memory) -> Self {
        Self {
            completed_by: (!completed_by.is_empty()).then(|| completed_by.to_vec().into()),
            by_thread: HashMap::default(),
            limit: memory.scale(MAX_CONVERSATIONS),
            endings_in_bodies: HashMap::default(),
            ends_by_topic: false,
            calls_are_linked: false,
            overflowed: false,
        }
    }

    pub fn endings_are_named(&self) -> bool {
        self.completed_by.is_some()
    }

    pub fn name_of(&self, thread: u64) -> Option<Text> {
        self.example(thread)?.conversation
    }

    pub fn example(&self, thread: u64) -> Option<Example> {
        self.by_thread.get(&thread).map(Conversation::example)
    }

    /// Whether `event` is one that `completed_by` names.
    pub fn is_ending(&mut self, event: &Event) -> bool {
        let Some(globs) = &self.completed_by else { return false };
        let by_topic = globs.matches(&event.message.topic);
        let by_body =
            [&event.type_name, &event.state].into_iter().flatten().any(|it| globs.matches(it));
        self.ends_by_topic |= by_topic;
        if !event.is_salvaged && self.endings_in_bodies.len() < MAX_TOPICS {
            *self.endings_in_bodies.entry(key_of(&[&event.message.topic])).or_default() |= by_body;
        }
        by_topic || by_body
    }

    pub fn on_event(
        &mut self,
        event: &Event,
        link: &Link,
        at: Timestamp,
        may_begin: bool,
        is_ending: bool,
    ) {
        let is_known = !event.from_interceptor || event.conversation.is_some();
        let Some(thread) = link.thread.filter(|_| is_known) else { return };
        if !self.by_thread.contains_key(&thread) {
            self.overflowed |= may_begin && self.by_thread.len() == self.limit;
            if !may_begin || self.overflowed {
                return;
            }
        }
        let fresh = || Conversation {
            name: event.conversation.clone().unwrap_or_else(|| event.name()),
            is_named: event.conversation.is_some(),
            started: at,
            ..Conversation::default()
        };
        let conversation = self.by_thread.entry(thread).or_insert_with(fresh);
        conversation.touched = at;
        if event.is_salvaged {
            conversation.unreadable_on = Some(key_of(&[&event.message.topic]));
        }
        if self.completed_by.is_some() {
            if is_ending {
                conversation.ended.get_or_insert(at);
            }
            conversation.is_exchange |= !event.from_interceptor && event.conversation.is_some();
        }
        if event.from_interceptor {
            conversation.has_calls = true;
        } else if link.is_dead_letter || !link.is_copy {
            conversation.is_exchange |= event.to.is_some() || link.parent.is_some();
            conversation.last = match (conversation.last, link.awaits.and(route_of(event))) {
                (LastTurn::DeadLetter, _) => LastTurn::DeadLetter,
                _ if link.is_dead_letter => LastTurn::DeadLetter,
                _ if event.kind.is_failure() => LastTurn::Fails,
                (_, Some(route)) => LastTurn::Asks { route },
                // The agent's own model or tool call is not its answer.
                (last, None) if event.kind.is_call() || event.kind.is_result() => last,
                (_, None) => LastTurn::Ends,
            };
            if self.completed_by.is_none() {
                conversation.ended = Some(at);
            }
        }
        self.calls_are_linked |= conversation.has_calls && conversation.is_exchange;
    }

    /// Whether an unreadable body on this topic could hold a type or state that ends a
    /// conversation.
    fn may_hide_ending(&self, topic: u64) -> bool {
        self.completed_by.is_some()
            && self.endings_in_bodies.get(&topic).copied().unwrap_or(!self.ends_by_topic)
    }

    pub fn outcomes(
        &self,
        ledger: &Ledger,
        balance: &Balance<'_>,
        stages: &mut AuditResult,
    ) -> Outcomes {
        let by_workflow = self.completed_by.is_none();
        let mut outcomes =
            if by_workflow { std::mem::take(&mut stages.outcomes) } else { Outcomes::default() };
        let waiting: &HashSet<u64> = &balance.waiting_threads;
        for (&thread, conversation) in &self.by_thread {
            if by_workflow && stages.threads.contains(&thread) {
                continue;
            }
            // A conversation with only calls still counts, because its first message may be what
            // was lost.
            let only_calls = matches!(conversation.last, LastTurn::None) && conversation.has_calls;
            if !(conversation.is_exchange || (only_calls && self.calls_are_linked)) {
                continue;
            }
            let is_over = match conversation.last {
                _ if self.completed_by.is_some() => true,
                _ if waiting.contains(&thread) => false,
                LastTurn::Ends => true,
                LastTurn::Asks { route } => !ledger.is_ever_answered(route),
                LastTurn::None | LastTurn::Fails | LastTurn::DeadLetter => false,
            };
            match conversation.ended.filter(|_| is_over) {
                Some(ended) => {
                    let window =
                        usize::from(ledger.faults_began.is_some_and(|began| ended >= began));
                    outcomes.complete[window].push((ended.since(conversation.started), thread));
                }
                None => outcomes.unfinished.push(Unfinished {
                    thread,
                    started: conversation.started,
                    touched: conversation.touched,
                    has_failed: matches!(conversation.last, LastTurn::Fails | LastTurn::DeadLetter),
                    may_have_ended: conversation
                        .unreadable_on
                        .is_some_and(|it| self.may_hide_ending(it)),
                }),
            }
        }
        outcomes.complete.iter_mut().for_each(|lengths| lengths.sort_unstable());
        // Drop conversations that had long been idle when the faults began. The faults did not stop
        // them.
        let longest = outcomes.complete[0].last().map_or(Duration::ZERO, |(length, _)| *length);
        let patience = LEAST_PATIENCE.max(longest);
        outcomes.unfinished.retain(|it| Some(it.touched + patience) >= ledger.faults_began);
        outcomes.unfinished.sort_unstable_by_key(|it| (it.touched, it.thread));
        outcomes
    }
}
