//! Which conversations came to a good end, and how long they took.

use std::time::Duration;

use foldhash::HashMap;

use super::ledger::{Balance, LEAST_PATIENCE, Ledger, route_of};
use crate::model::{Event, Timestamp};
use crate::observe::links::Link;
use crate::observe::rules::Globs;

const MAX_CONVERSATIONS: usize = 500_000;

#[derive(Clone, Copy, Default)]
enum LastTurn {
    /// So far only an interceptor's calls have shown it.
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
    started: Timestamp,
    touched: Timestamp,
    /// Of its last turn; with `completed_by`, of the event that completed it.
    ended: Option<Timestamp>,
    last: LastTurn,
    /// It is more than a lone announcement.
    is_exchange: bool,
    has_calls: bool,
}

#[derive(Default)]
pub struct Outcomes {
    /// How long those took that were complete before the faults, and those completed since.
    pub lengths: [Vec<Duration>; 2],
    pub unfinished: u64,
}

pub struct Conversations {
    completed_by: Option<Globs>,
    by_thread: HashMap<u64, Conversation>,
    /// Interceptors know conversations by the same names as the agents' own events.
    calls_are_linked: bool,
    pub overflowed: bool,
}

impl Conversations {
    pub fn new(completed_by: &[String]) -> Self {
        Self {
            completed_by: (!completed_by.is_empty()).then(|| completed_by.to_vec().into()),
            by_thread: HashMap::default(),
            calls_are_linked: false,
            overflowed: false,
        }
    }

    pub fn on_event(&mut self, event: &Event, link: &Link, at: Timestamp, may_begin: bool) {
        let is_known = !event.from_interceptor || event.conversation.is_some();
        let Some(thread) = link.thread.filter(|_| is_known) else { return };
        if !self.by_thread.contains_key(&thread) {
            self.overflowed |= may_begin && self.by_thread.len() == MAX_CONVERSATIONS;
            if !may_begin || self.overflowed {
                return;
            }
        }
        let fresh = || Conversation { started: at, ..Conversation::default() };
        let conversation = self.by_thread.entry(thread).or_insert_with(fresh);
        conversation.touched = at;
        if let Some(globs) = &self.completed_by {
            let names =
                [event.type_name.as_ref(), event.state.as_ref(), Some(&event.message.topic)];
            if names.into_iter().flatten().any(|name| globs.matches(name)) {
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
                // A call of its own is not the agent's answer.
                (last, None) if event.kind.is_call() || event.kind.is_result() => last,
                (_, None) => LastTurn::Ends,
            };
            if self.completed_by.is_none() {
                conversation.ended = Some(at);
            }
        }
        self.calls_are_linked |= conversation.has_calls && conversation.is_exchange;
    }

    pub fn outcomes(&self, ledger: &Ledger, balance: &Balance<'_>) -> Outcomes {
        let (mut outcomes, mut unfinished) = (Outcomes::default(), Vec::new());
        for (thread, conversation) in &self.by_thread {
            // Its first message may be what was lost.
            let only_calls = matches!(conversation.last, LastTurn::None) && conversation.has_calls;
            if !(conversation.is_exchange || (only_calls && self.calls_are_linked)) {
                continue;
            }
            let is_over = match conversation.last {
                _ if self.completed_by.is_some() => true,
                _ if balance.waiting_threads.contains(thread) => false,
                LastTurn::Ends => true,
                LastTurn::Asks { route } => !ledger.is_ever_answered(route),
                LastTurn::None | LastTurn::Fails | LastTurn::DeadLetter => false,
            };
            match conversation.ended.filter(|_| is_over) {
                Some(ended) => {
                    let window =
                        usize::from(ledger.faults_began.is_some_and(|began| ended >= began));
                    outcomes.lengths[window].push(ended.since(conversation.started));
                }
                None => unfinished.push(conversation.touched),
            }
        }
        outcomes.lengths.iter_mut().for_each(|lengths| lengths.sort_unstable());
        // What had long been lying still when the faults began is not their doing.
        let patience = LEAST_PATIENCE.max(outcomes.lengths[0].last().copied().unwrap_or_default());
        unfinished.retain(|touched| Some(*touched + patience) >= ledger.faults_began);
        outcomes.unfinished = unfinished.len() as u64;
        outcomes
    }
}
