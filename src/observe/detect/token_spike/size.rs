//! How large an agent's calls usually are, and whether the latest are far larger.

use std::collections::VecDeque;

use crate::observe::name::Name;

/// Calls that are judged together.
pub const WINDOW: usize = 8;
/// The baseline is a moving average over about this many calls.
const AVERAGED_OVER: u64 = 200;
/// A spike must also be this many standard errors above the baseline. That matters for an agent
/// whose calls vary a lot.
const STANDARD_ERRORS: f64 = 5.0;

pub struct Call {
    pub name: Name,
    pub tokens: f64,
    /// The baseline, or the size of its conversation's context if that is larger.
    pub expected: f64,
    pub cost: f64,
    /// The baseline may learn from it.
    pub is_typical: bool,
}

#[derive(Default)]
pub struct Size {
    pub latest: VecDeque<Call>,
    learnt: u64,
    pub mean: f64,
    variance: f64,
}

pub struct Reading {
    pub tokens: f64,
    pub ratio: f64,
    /// The excess is more than the normal variation in size can explain.
    pub significant: bool,
}

impl Size {
    pub fn learn(&mut self, tokens: f64) {
        self.learnt += 1;
        let (weight, distance) = (1.0 / self.learnt.min(AVERAGED_OVER) as f64, tokens - self.mean);
        self.mean += weight * distance;
        self.variance = (1.0 - weight) * (self.variance + weight * distance * distance);
    }

    /// Whether one call is at least `factor` times the baseline, and beyond the normal variation.
    pub fn is_far_above(&self, tokens: f64, factor: f64) -> bool {
        tokens >= factor * self.mean && tokens - self.mean > STANDARD_ERRORS * self.variance.sqrt()
    }

    /// Adds a call, and returns the one that leaves the window. The baseline learns from a call
    /// only then, when it is known not to be the start of a spike.
    pub fn push(&mut self, call: Call) -> Option<Call> {
        let left = if self.latest.len() == WINDOW { self.latest.pop_front() } else { None };
        self.latest.push_back(call);
        left
    }

    /// The window's average without its largest call, since a single large call is not a sustained
    /// spike.
    pub fn reading(&self) -> Reading {
        let (mut tokens, mut expected, mut largest) = (0.0, 0.0, 0.0_f64);
        for call in &self.latest {
            tokens += call.tokens;
            expected += call.expected;
            largest = largest.max(call.tokens);
        }
        let count = self.latest.len() as f64;
        let others = (count - 1.0).max(1.0);
        let (tokens, expected) = ((tokens - largest) / others, (expected / count).max(1.0));
        let noise = STANDARD_ERRORS * (self.variance / others).sqrt();
        let significant = self.latest.len() == WINDOW && tokens - expected > noise;
        Reading { tokens, ratio: tokens / expected, significant }
    }
}
