//! Retries with backoff and a budget, so that they do not turn a slow service into a storm.
//!
//! Each call earns a fifth of a retry. However much fails, retries then add a fifth to the load.

use std::time::Duration;

use parking_lot::Mutex;

use crate::demo::runtime::CallError;

const MAX_ATTEMPTS: u32 = 3;
const CALLS_PER_RETRY: u32 = 5;
/// Five retries can be saved up, for a short fault after a calm spell.
const MAX_CREDIT: u32 = 5 * CALLS_PER_RETRY;
const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);

/// Doubles with each failure. Jitter keeps those that failed together from returning together.
pub fn backoff(failures: u32) -> Duration {
    let doubled = FIRST_PAUSE.saturating_mul(2_u32.saturating_pow(failures.saturating_sub(1)));
    doubled.min(LONGEST_PAUSE).mul_f64(0.5 + fastrand::f64() / 2.0)
}

pub struct Retries {
    credit: Mutex<u32>,
}

impl Default for Retries {
    fn default() -> Self {
        Self { credit: Mutex::new(MAX_CREDIT) }
    }
}

impl Retries {
    /// For a call that changes nothing, and so can be given up at any point.
    pub async fn read<T, F>(&self, call: impl Fn() -> F) -> Result<T, CallError>
    where
        F: Future<Output = Result<T, CallError>>,
    {
        self.within_budget(call, |_| true).await
    }

    /// For a call with a side effect and an idempotency key. It fails only if it surely did not
    /// happen: after a timeout the money may be gone, and only asking again can tell.
    pub async fn write<T, F>(&self, call: impl Fn() -> F) -> Result<T, CallError>
    where
        F: Future<Output = Result<T, CallError>>,
    {
        match self.within_budget(&call, |error| matches!(error, CallError::Refused { .. })).await {
            Err(CallError::Unknown(_)) => {
                tokio::time::sleep(backoff(1)).await;
                Ok(self.insist(call).await)
            }
            outcome => outcome,
        }
    }

    /// For a call that must not be given up. Past the budget it keeps to the longest pauses.
    pub async fn insist<T, F>(&self, call: impl Fn() -> F) -> T
    where
        F: Future<Output = Result<T, CallError>>,
    {
        let mut outcome = self.read(&call).await;
        loop {
            match outcome {
                Ok(answer) => return answer,
                Err(_) => tokio::time::sleep(backoff(u32::MAX)).await,
            }
            outcome = call().await;
        }
    }

    async fn within_budget<T, F>(
        &self,
        call: impl Fn() -> F,
        may_retry: impl Fn(&CallError) -> bool,
    ) -> Result<T, CallError>
    where
        F: Future<Output = Result<T, CallError>>,
    {
        self.adjust(|credit| Some(MAX_CREDIT.min(credit + 1)));
        let mut failures = 0;
        loop {
            let error = match call().await {
                Ok(answer) => return Ok(answer),
                Err(error) => error,
            };
            failures += 1;
            let pause = pause_after(&error, failures).filter(|_| may_retry(&error));
            match pause.filter(|_| self.adjust(|credit| credit.checked_sub(CALLS_PER_RETRY))) {
                Some(pause) => tokio::time::sleep(pause).await,
                None => return Err(error),
            }
        }
    }

    /// Whether `change` was possible.
    fn adjust(&self, change: impl FnOnce(u32) -> Option<u32>) -> bool {
        let mut credit = self.credit.lock();
        change(*credit).map(|changed| *credit = changed).is_some()
    }
}

/// Nothing if another attempt is not worth making.
fn pause_after(error: &CallError, failures: u32) -> Option<Duration> {
    let asked = match error {
        _ if failures >= MAX_ATTEMPTS => return None,
        CallError::Refused { status: 429 | 500.., retry_after } => retry_after.unwrap_or_default(),
        CallError::Refused { .. } => return None,
        CallError::Unknown(_) => Duration::ZERO,
    };
    (asked <= LONGEST_PAUSE).then(|| asked + backoff(failures))
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;
    use std::future::{Ready, ready};

    use super::*;

    /// Answers with each status in turn, and with the last from then on. 0 is a timeout.
    struct Service(&'static [u16], Cell<usize>);

    impl Service {
        fn call(&self) -> Ready<Result<(), CallError>> {
            let turn = self.1.replace(self.1.get() + 1);
            ready(match self.0[turn.min(self.0.len() - 1)] {
                200 => Ok(()),
                0 => Err(CallError::timeout(FIRST_PAUSE)),
                status => Err(CallError::Refused { status, retry_after: None }),
            })
        }
    }

    #[tokio::test(start_paused = true)]
    async fn in_an_outage_retries_add_a_fifth_and_the_savings() {
        let (retries, service) = (Retries::default(), Service(&[503], Cell::new(0)));
        for _ in 0..100 {
            assert!(retries.read(|| service.call()).await.is_err());
        }
        assert!((120..=125).contains(&service.1.get()), "{}", service.1.get());
    }

    #[tokio::test(start_paused = true)]
    async fn a_write_is_given_up_only_if_it_surely_did_not_happen() {
        let cases: [(&[u16], bool, usize); 4] = [
            (&[503], false, 3),
            (&[400], false, 1),
            (&[429, 200], true, 2),
            (&[503, 0, 503, 503, 503, 503, 503, 200], true, 8),
        ];
        for (statuses, succeeds, calls) in cases {
            let service = Service(statuses, Cell::new(0));
            let outcome = Retries::default().write(|| service.call()).await;
            assert_eq!((outcome.is_ok(), service.1.get()), (succeeds, calls), "{statuses:?}");
        }
    }
}
