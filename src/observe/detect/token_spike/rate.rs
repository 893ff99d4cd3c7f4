//! How fast an agent usually spends while it works, and whether it now spends far faster.

use std::time::Duration;

use super::opening::{Burst, Opening};
use crate::model::Timestamp;

/// How many stretches in a row must be over the threshold. A short burst overlaps at most two.
const STRETCHES: u32 = 3;
const CALLS_PER_STRETCH: u64 = 10;
/// The baseline is a moving average over about this many stretches.
const AVERAGED_OVER: u64 = 60;
/// Once the baseline is in use, this many stretches are added to its weight so that it moves
/// slowly.
const INERTIA: u64 = 10;
/// An agent that was recently this many times slower than usual works in bursts. A rise is then
/// measured against its busiest stretch, and must last `PATIENCE_WITH_BURSTS` times as long.
const LULL: f64 = 4.0;
const PATIENCE_WITH_BURSTS: u32 = 8;
const FORGOTTEN_AFTER: Duration = Duration::from_secs(3600);

/// Measures the rate in *stretches*, each with a minimum duration and a minimum number of calls. A
/// long idle period is only one stretch, so it has little effect on the baseline.
#[derive(Default)]
pub struct Rate {
    opening: Opening,
    began: Option<Timestamp>,
    previous: Timestamp,
    calls: u64,
    tokens: f64,
    /// Part of the current stretch was under a fault or in a loop, so it does not update the
    /// baseline.
    is_disturbed: bool,
    learnt: u64,
    /// Stretches until the last lull is forgotten.
    lull: u64,
    peak: f64,
    /// Tokens a minute.
    usual: Option<f64>,
    pub latest: f64,
    /// How many stretches in a row were over the threshold. `hot_for` is their duration, and
    /// `excess` is their tokens above the usual rate.
    pub hot: u32,
    pub hot_for: Duration,
    pub excess: f64,
}

impl Rate {
    /// The usual rate, if it has been exceeded for long enough.
    pub fn exceeded(&self, sustain: Duration) -> Option<f64> {
        let lasts = self.lull == 0 || self.hot_for >= sustain.saturating_mul(PATIENCE_WITH_BURSTS);
        self.usual.filter(|_| self.hot >= STRETCHES && lasts)
    }

    /// The usual tokens a minute. The first calls give an estimate, which raises no alarm.
    pub fn usual(&self) -> Option<f64> {
        self.usual.or(self.opening.rate)
    }

    /// Records a call. `factor` is the threshold as a multiple of the usual rate, or `None` while
    /// the baseline is being learned.
    pub fn add(
        &mut self,
        at: Timestamp,
        tokens: f64,
        is_disturbed: bool,
        sustain: Duration,
        factor: Option<f64>,
    ) {
        // Start over after a long silence, since this may be a new deployment with a different
        // load.
        if at.since(std::mem::replace(&mut self.previous, at)) > FORGOTTEN_AFTER {
            *self = Self { previous: at, ..Self::default() };
        }
        self.is_disturbed |= is_disturbed;
        if let Some(burst) = self.opening.add(at, tokens, is_disturbed) {
            return self.start_after(&burst);
        }
        let Some(began) = self.began else { return self.began = Some(at) };
        self.calls += 1;
        self.tokens += tokens;
        let took = at.since(began);
        if self.calls < CALLS_PER_STRETCH || took.is_zero() || took < sustain / STRETCHES {
            return;
        }
        let minutes = took.as_secs_f64() / 60.0;
        self.latest = self.tokens / minutes;
        (self.began, self.calls, self.tokens) = (Some(at), 0, 0.0);
        let is_disturbed = std::mem::take(&mut self.is_disturbed);
        let factor = factor.filter(|_| self.learnt > 0);
        let usual = self.usual.unwrap_or(self.latest);
        let ordinary = if self.lull > 0 { self.peak } else { usual };
        if factor.is_some_and(|factor| self.latest >= factor * ordinary) {
            self.hot += 1;
            self.hot_for += took;
            self.excess += (self.latest - usual) * minutes;
            return;
        }
        (self.hot, self.hot_for, self.excess) = (0, Duration::ZERO, 0.0);
        if is_disturbed {
            return;
        }
        self.learnt += 1;
        self.peak = self.latest.max(self.peak * (1.0 - 1.0 / AVERAGED_OVER as f64));
        self.lull =
            if self.latest < usual / LULL { AVERAGED_OVER } else { self.lull.saturating_sub(1) };
        let behind = self.learnt + if factor.is_some() { INERTIA } else { 0 };
        self.usual = Some(usual + (self.latest - usual) / behind.min(AVERAGED_OVER) as f64);
    }

    /// Discards what was learned during the opening burst, but remembers that the agent has bursts.
    fn start_after(&mut self, burst: &Burst) {
        (self.began, self.calls, self.tokens) =
            (Some(burst.ended), burst.calls_since, burst.tokens_since);
        (self.learnt, self.usual, self.peak) = (0, None, self.peak.max(burst.rate));
        if self.opening.rate.is_some_and(|since| since < burst.overall_rate / LULL) {
            self.lull = AVERAGED_OVER;
        }
    }
}

/// Tokens in the last minute, to the nearest five seconds.
#[derive(Default)]
pub struct LastMinute {
    slots: [u64; 12],
    newest: i64,
}

impl LastMinute {
    pub fn add(&mut self, at: Timestamp, tokens: u64) -> u64 {
        let count = self.slots.len() as i64;
        let slot = at.seconds().div_euclid(60 / count);
        for stale in (self.newest + 1).max(slot - count + 1)..=slot {
            self.slots[stale.rem_euclid(count) as usize] = 0;
        }
        self.newest = self.newest.max(slot);
        if slot > self.newest - count {
            let spent = &mut self.slots[slot.rem_euclid(count) as usize];
            *spent = spent.saturating_add(tokens);
        }
        self.slots.iter().copied().fold(0, u64::saturating_add)
    }
}
