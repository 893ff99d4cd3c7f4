//! A budget of tokens that refills steadily, as a provider's does.

use std::time::Duration;

use super::error::Problem;
use crate::model::Fault;

const DEFAULT_TOKENS_PER_MINUTE: u64 = 10_000;
const BYTES_PER_TOKEN: usize = 4;

/// Tokens a minute.
#[derive(Clone, Copy, Debug)]
pub struct Limit(f64);

impl Limit {
    pub fn of(fault: &Fault) -> Self {
        Self(fault.tokens_per_minute.unwrap_or(DEFAULT_TOKENS_PER_MINUTE) as f64)
    }
}

/// A token bucket, which starts full.
#[derive(Default)]
pub struct Bucket {
    spent: f64,
    at: Duration,
}

impl Bucket {
    fn refill(&mut self, limit: Limit, now: Duration) {
        let minutes = now.saturating_sub(self.at).as_secs_f64() / 60.0;
        (self.spent, self.at) = ((self.spent - minutes * limit.0).max(0.0), now);
    }

    /// Estimates a request's tokens from its size, reserves them and returns the estimate. A full
    /// bucket admits any request, because the estimate is far too high for an image.
    pub fn reserve(
        &mut self,
        limit: Limit,
        request_bytes: usize,
        now: Duration,
    ) -> Result<f64, Problem> {
        self.refill(limit, now);
        let Limit(limit) = limit;
        let wanted = (request_bytes.div_ceil(BYTES_PER_TOKEN) as f64).min(limit);
        let short = self.spent + wanted - limit;
        if short <= 0.0 {
            self.spent += wanted;
            return Ok(wanted);
        }
        let message = format!(
            "Rate limit reached on tokens per minute: limit {limit}, used {:.0}, requested {wanted}",
            self.spent
        );
        let wait = Duration::from_millis((short / limit * 60_000.0).ceil() as u64);
        Err(Problem { retry_after: Some(wait), ..Problem::injected(429, &message) })
    }

    /// Replaces the `reserved` estimate with the tokens that the call really `used`. The bucket can
    /// be overdrawn by at most one minute's worth of tokens.
    pub fn settle(&mut self, limit: Limit, reserved: f64, used: u64, now: Duration) {
        self.refill(limit, now);
        self.spent = (self.spent - reserved + used as f64).clamp(0.0, 2.0 * limit.0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn real_usage_drains_it_and_the_wait_that_it_names_is_enough() {
        let fault = Fault::from_flags("rate-limit", [("tokens-per-minute", "600")]).unwrap();
        let limit = Limit::of(&fault);
        let (mut bucket, second) = (Bucket::default(), Duration::from_secs);
        let reserved = bucket.reserve(limit, 400, second(100)).unwrap();
        bucket.settle(limit, reserved, 650, second(100));
        let refusal = bucket.reserve(limit, 400, second(100)).unwrap_err();
        assert_eq!((refusal.status, refusal.retry_after), (429, Some(second(15))));
        assert!(bucket.reserve(limit, 400, second(114)).is_err());
        assert!(bucket.reserve(limit, 400, second(116)).is_ok());
    }
}
