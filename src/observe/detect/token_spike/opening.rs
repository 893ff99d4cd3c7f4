//! Estimates an agent's rate from its first calls, long before the baseline is ready.
//!
//! These calls often begin with a burst, such as a backlog, which says nothing about the usual rate
//! and is left out.

use std::time::Duration;

use crate::model::Timestamp;

const LENGTH: Duration = Duration::from_secs(30);
const SAMPLE_INTERVAL: Duration = Duration::from_millis(500);
/// A rate needs at least this much time, and `LEAST_CALLS` calls after the first.
const LEAST_TIME: Duration = Duration::from_secs(5);
const LEAST_CALLS: u64 = 2;
/// A burst has at least this many calls, and is at least `BURST` times as fast as what follows it.
const CALLS_OF_A_BURST: u64 = 5;
const BURST: f64 = 3.0;
/// A burst fades gradually. It lasts as long as the rate is this many times the later rate.
const TAIL: f64 = 1.25;

/// The cumulative spend at one time.
#[derive(Clone, Copy, Default)]
struct Sample {
    at: Timestamp,
    calls: u64,
    tokens: f64,
}

impl Sample {
    /// In tokens a minute.
    fn rate_since(self, earlier: Self) -> f64 {
        (self.tokens - earlier.tokens) * 60.0 / self.at.since(earlier.at).as_secs_f64()
    }
}

/// A burst that has ended, and what has been spent since.
pub struct Burst {
    pub ended: Timestamp,
    /// Tokens a minute during the burst. `overall_rate` covers the whole opening.
    pub rate: f64,
    pub overall_rate: f64,
    pub calls_since: u64,
    pub tokens_since: f64,
}

#[derive(Default)]
pub struct Opening {
    ends: Option<Timestamp>,
    /// Samples since the start, or since the end of the burst if there was one. Empty once the
    /// opening is over.
    samples: Vec<Sample>,
    total: Sample,
    /// Tokens a minute, without the burst.
    pub rate: Option<f64>,
}

impl Opening {
    /// Records a call, and returns the burst if this call shows that there was one. A call that
    /// `is_disturbed` ends the opening. Its time is still used, but its size is replaced with the
    /// average, because a fault may have changed it.
    #[inline]
    pub fn add(&mut self, at: Timestamp, tokens: f64, is_disturbed: bool) -> Option<Burst> {
        if at >= *self.ends.get_or_insert(at + LENGTH) {
            self.samples = Vec::new();
            return None;
        }
        let Sample { calls, tokens: before, .. } = self.total;
        let tokens = if is_disturbed { before / calls.max(1) as f64 } else { tokens };
        self.total = Sample { at, calls: calls + 1, tokens: before + tokens };
        if is_disturbed {
            self.ends = Some(Timestamp::default());
        } else if self.samples.last().is_some_and(|last| at.since(last.at) < SAMPLE_INTERVAL) {
            return None;
        }
        self.samples.push(self.total);
        self.measure()
    }

    fn measure(&mut self) -> Option<Burst> {
        let (first, last) = (*self.samples.first()?, self.total);
        if last.at.since(first.at) < LEAST_TIME || last.calls - first.calls < LEAST_CALLS {
            return None;
        }
        let overall_rate = last.rate_since(first);
        self.rate = Some(overall_rate);
        let (_, end) = self.furthest_ahead_of(overall_rate)?;
        let is_burst = end.calls - first.calls >= CALLS_OF_A_BURST
            && last.at.since(end.at) >= end.at.since(first.at)
            && end.rate_since(first) >= BURST * last.rate_since(end);
        if !is_burst {
            return None;
        }
        let rate = end.rate_since(first);
        let (place, end) = self.furthest_ahead_of(TAIL * last.rate_since(end))?;
        self.samples.drain(..place);
        self.rate = Some(last.rate_since(end));
        let (calls_since, tokens_since) = (last.calls - end.calls, last.tokens - end.tokens);
        Some(Burst { ended: end.at, rate, overall_rate, calls_since, tokens_since })
    }

    /// The sample, other than the latest, at which the spend was furthest ahead of a constant
    /// `pace`. That is the point where spending slowed to below this pace.
    fn furthest_ahead_of(&self, pace: f64) -> Option<(usize, Sample)> {
        let lead = |it: &Sample| it.tokens + pace * self.total.at.since(it.at).as_secs_f64() / 60.0;
        let earlier = self.samples.iter().copied().enumerate();
        let earlier = earlier.filter(|(_, it)| self.total.at.since(it.at) >= SAMPLE_INTERVAL);
        earlier.max_by(|(_, a), (_, b)| lead(a).total_cmp(&lead(b)))
    }
}
