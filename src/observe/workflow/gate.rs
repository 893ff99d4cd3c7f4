//! A point in the workflow where conversations wait for one agent.
//!
//! It distinguishes a stall, where all conversations wait, from a loss, where later conversations
//! overtake the lost one.

use std::collections::VecDeque;
use std::time::Duration;

use super::step::StepId;
use crate::model::Timestamp;
use crate::observe::context::Episode;

/// An agent counts as catching up for this long after it handled a conversation that had stopped.
const CATCHING_UP: Duration = Duration::from_secs(3);

/// The finding that a gate has stalled.
pub struct Stall {
    pub episode: Episode,
    /// The step whose events wait unread.
    pub step: StepId,
    /// The number of waiting conversations and the consumer lag, as the finding last reported them.
    pub count: usize,
    pub lag: Option<String>,
}

#[derive(Default)]
pub struct Gate {
    /// When a conversation last passed.
    pub passed_at: Timestamp,
    /// The earliest time at which any conversation that passed had reached the gate.
    passed_from: Option<Timestamp>,
    /// The latest time at which any conversation that passed had reached the gate.
    passed_up_to: Timestamp,
    /// When a conversation that had stopped here last passed.
    catching_up_at: Timestamp,
    /// The threads that have stopped here and have not been overtaken, oldest first, each with the
    /// time at which it reached the gate.
    pub waiting: VecDeque<(Timestamp, u64)>,
    pub stall: Option<Stall>,
    /// The last time the gate was stalled. Waits that began earlier are not used to learn the
    /// agent's usual latency.
    pub stalled_until: Timestamp,
}

impl Gate {
    pub fn pass(&mut self, came: Timestamp, at: Timestamp, had_stopped: bool) {
        self.passed_at = self.passed_at.max(at);
        self.passed_from = Some(self.passed_from.map_or(came, |from| from.min(came)));
        self.passed_up_to = self.passed_up_to.max(came);
        if had_stopped {
            self.catching_up_at = at;
        }
    }

    /// Whether `came` is earlier than the arrival of every conversation that has passed.
    pub fn opened_after(&self, came: Timestamp) -> bool {
        self.passed_from.is_some_and(|from| came < from)
    }

    pub fn has_overtaken(&self, came: Timestamp) -> bool {
        self.passed_up_to >= came
    }

    /// Whether the agent is working through a backlog. It does that one partition at a time, so an
    /// overtaken conversation may still pass.
    pub fn is_catching_up(&self, now: Timestamp) -> bool {
        now.since(self.catching_up_at) < CATCHING_UP
    }

    /// Moves the threads that have passed or been overtaken from `waiting` to `into`.
    pub fn release(&mut self, into: &mut Vec<u64>) {
        let up_to = self.passed_up_to;
        while let Some((_, thread)) = self.waiting.pop_front_if(|(came, _)| *came <= up_to) {
            into.push(thread);
            self.stall = None;
        }
    }
}
