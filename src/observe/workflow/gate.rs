//! A place where conversations wait for one agent. It tells a stall, which holds up all of them,
//! from a loss, which later ones pass.

use std::collections::VecDeque;
use std::time::Duration;

use super::step::StepId;
use crate::model::Timestamp;
use crate::observe::context::Episode;

/// An agent is taken to be working off a backlog for this long after it last showed that.
const CATCHING_UP: Duration = Duration::from_secs(3);

/// The finding that a gate has stalled.
pub struct Stall {
    pub episode: Episode,
    /// The step whose events wait unread.
    pub step: StepId,
    /// How many conversations it tells of, and what it says of their consumer groups.
    pub count: usize,
    pub lag: Option<String>,
}

#[derive(Default)]
pub struct Gate {
    /// When a conversation last passed.
    pub passed_at: Timestamp,
    /// When the oldest conversation to pass had come.
    passed_from: Option<Timestamp>,
    /// When the newest conversation to pass had come.
    passed_up_to: Timestamp,
    /// When one last passed that had been waiting.
    catching_up_at: Timestamp,
    /// The conversations that have stopped here and that no later one has passed, oldest first,
    /// each with the time at which it came.
    pub waiting: VecDeque<(Timestamp, u64)>,
    pub stall: Option<Stall>,
    /// Waits that began before this say nothing of how long the agent usually takes.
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

    /// Whether this time is before that of every conversation that has passed.
    pub fn opened_after(&self, came: Timestamp) -> bool {
        self.passed_from.is_some_and(|from| came < from)
    }

    pub fn has_overtaken(&self, came: Timestamp) -> bool {
        self.passed_up_to >= came
    }

    /// A backlog is worked off one partition after another, so the overtaken may still come.
    pub fn is_catching_up(&self, now: Timestamp) -> bool {
        now.since(self.catching_up_at) < CATCHING_UP
    }

    /// Takes off the conversations that have gone on or been overtaken.
    pub fn release(&mut self, into: &mut Vec<u64>) {
        let up_to = self.passed_up_to;
        while let Some((_, thread)) = self.waiting.pop_front_if(|(came, _)| *came <= up_to) {
            into.push(thread);
            self.stall = None;
        }
    }
}
