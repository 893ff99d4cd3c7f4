//! One budget for the memory of all the bodies that the sidecar holds, decodes or rewrites.
//!
//! A body's size is seldom known in advance, so calls take memory as they go, and could all get
//! stuck halfway. To prevent that, one call at a time may overdraw the budget, and so can always
//! finish. The total is at most the limit plus what that one call needs.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;

const LIMIT_BYTES: usize = 24 << 20;
/// This much of each body is not counted, so that ordinary calls take no lock and never wait.
pub const FREE_BYTES: usize = 256 << 10;
/// Parsing or rewriting a body makes about this many copies of it.
const WORKING_COPIES: usize = 5;
/// Once a call has been overdrawn for this long, the others stop waiting for memory. That call's
/// peer may have stalled, or may itself be waiting for one of them.
const PATIENCE: Duration = Duration::from_secs(30);

/// Every listener of the process draws on this one.
pub static BUDGET: Budget = Budget::new(LIMIT_BYTES);

pub struct Budget {
    limit: usize,
    /// A counter that numbers accounts and waits in order of arrival.
    numbers: AtomicU64,
    ledger: Mutex<Ledger>,
    changed: Notify,
}

struct Ledger {
    used: usize,
    /// The account that took `used` over the limit, and when.
    overdrawn: Option<(u64, Instant)>,
    /// The account and the number of each wait. The oldest account is the next to overdraw.
    waiting: BTreeSet<(u64, u64)>,
}

impl Budget {
    const fn new(limit: usize) -> Self {
        let ledger = Mutex::new(Ledger { used: 0, overdrawn: None, waiting: BTreeSet::new() });
        Self { limit, numbers: AtomicU64::new(0), ledger, changed: Notify::const_new() }
    }

    pub fn open_account(&'static self) -> Account {
        Account { budget: self, number: self.next_number() }
    }

    fn next_number(&self) -> u64 {
        self.numbers.fetch_add(1, Ordering::Relaxed)
    }

    async fn take(&self, account: u64, bytes: usize) -> Option<()> {
        let mut wait = None;
        loop {
            // Create this before reading the ledger, so that no change in between is missed.
            let changed = self.changed.notified();
            let since = {
                let mut ledger = self.ledger.lock();
                let may_overdraw = match ledger.overdrawn {
                    Some((overdrawn, _)) => overdrawn == account,
                    None => ledger.waiting.first().is_none_or(|(oldest, _)| account <= *oldest),
                };
                if ledger.used + bytes <= self.limit || may_overdraw {
                    ledger.used += bytes;
                    if ledger.used > self.limit && ledger.overdrawn.is_none() {
                        ledger.overdrawn = Some((account, Instant::now()));
                        self.changed.notify_waiters();
                    }
                    return Some(());
                }
                if wait.is_none() {
                    let place = (account, self.next_number());
                    ledger.waiting.insert(place);
                    wait = Some(Wait { budget: self, place });
                }
                ledger.overdrawn.map(|(_, since)| since)
            };
            match since {
                Some(since) => tokio::time::timeout_at(since + PATIENCE, changed).await.ok()?,
                None => changed.await,
            }
        }
    }

    fn give_back(&self, bytes: usize) {
        let mut ledger = self.ledger.lock();
        ledger.used -= bytes;
        if ledger.used <= self.limit {
            ledger.overdrawn = None;
            self.changed.notify_waiters();
        }
    }
}

/// A place in the queue, which is given up when the wait ends or is cancelled.
struct Wait<'a> {
    budget: &'a Budget,
    place: (u64, u64),
}

impl Drop for Wait<'_> {
    fn drop(&mut self) {
        let mut ledger = self.budget.ledger.lock();
        ledger.waiting.remove(&self.place);
        if ledger.overdrawn.is_none() {
            self.budget.changed.notify_waiters();
        }
    }
}

/// All of one call's memory is taken through one account, so a call never waits for itself.
#[derive(Clone, Copy)]
pub struct Account {
    budget: &'static Budget,
    number: u64,
}

impl Account {
    /// It starts empty.
    pub fn reservation(self) -> Reservation {
        Reservation { account: self, counted: 0 }
    }

    /// Waits for the memory in which to parse or rewrite a body of this size.
    pub async fn workspace(self, size: usize) -> Option<Reservation> {
        let mut reservation = self.reservation();
        if size > FREE_BYTES {
            reservation.resize(size * WORKING_COPIES).await?;
        }
        Some(reservation)
    }
}

/// Memory that returns to the budget when this is dropped.
pub struct Reservation {
    account: Account,
    counted: usize,
}

impl Reservation {
    /// Waits until it covers `size` bytes. `None` if the wait was given up. Safe to cancel.
    pub async fn resize(&mut self, size: usize) -> Option<()> {
        let Account { budget, number } = self.account;
        let more = size.saturating_sub(FREE_BYTES + self.counted);
        if more > 0 {
            // Boxed, because few calls get here and the others should not pay for a larger future.
            Box::pin(budget.take(number, more)).await?;
            self.counted += more;
        }
        self.shrink(size);
        Some(())
    }

    fn shrink(&mut self, size: usize) {
        let less = self.counted.saturating_sub(size.saturating_sub(FREE_BYTES));
        if less > 0 {
            self.counted -= less;
            self.account.budget.give_back(less);
        }
    }

    /// Ties the reservation to `body`, and releases what `body` does not need. The rest is released
    /// when the last part of `body` is dropped, even if that is in a connection's write buffer.
    pub fn attach(mut self, body: Vec<u8>) -> Bytes {
        self.shrink(body.capacity());
        if self.counted == 0 {
            return body.into();
        }
        Bytes::from_owner(Counted { body, _reservation: Arc::new(self) })
    }

    /// Like [`Self::attach`], for several bodies. The memory is released when the last is dropped.
    pub fn attach_all(mut self, bodies: Vec<Vec<u8>>) -> Vec<Bytes> {
        self.shrink(bodies.iter().map(Vec::capacity).sum());
        let shared = Arc::new(self);
        let counted = |body| Bytes::from_owner(Counted { body, _reservation: Arc::clone(&shared) });
        bodies.into_iter().map(counted).collect()
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.shrink(0);
    }
}

struct Counted {
    body: Vec<u8>,
    _reservation: Arc<Reservation>,
}

impl AsRef<[u8]> for Counted {
    fn as_ref(&self) -> &[u8] {
        &self.body
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use futures_util::future::join_all;

    use super::*;

    const MIB: usize = 1 << 20;

    fn budget_of(limit: usize) -> &'static Budget {
        Box::leak(Box::new(Budget::new(limit)))
    }

    async fn overdraw(budget: &'static Budget) -> Reservation {
        let mut reservation = budget.open_account().reservation();
        reservation.resize(budget.limit + MIB).await.unwrap();
        reservation
    }

    #[tokio::test(start_paused = true)]
    async fn calls_that_grow_together_all_finish_within_the_limit_plus_one_call() {
        let budget = budget_of(8 * MIB);
        let call = async |_| {
            let account = budget.open_account();
            let mut body = account.reservation();
            for size in 1..=4 {
                body.resize(size * MIB).await.unwrap();
                tokio::time::sleep(Duration::from_secs(1)).await;
            }
            let _workspace = account.workspace(4 * MIB).await.unwrap();
            budget.ledger.lock().used
        };
        let started = Instant::now();
        let peak = join_all((0..50).map(call)).await.into_iter().max().unwrap();
        assert!(peak <= (8 + 4 + 4 * WORKING_COPIES) * MIB, "{peak}");
        assert!(started.elapsed() > PATIENCE, "a queue that moves is waited for however long");
        assert_eq!(budget.ledger.lock().used, 0);
    }

    #[tokio::test(start_paused = true)]
    async fn a_stalled_call_holds_up_large_bodies_once_and_small_ones_never() {
        let budget = budget_of(MIB);
        let (_stalled, started) = (overdraw(budget).await, Instant::now());
        assert!(budget.open_account().workspace(FREE_BYTES).now_or_never().flatten().is_some());
        for _ in 0..2 {
            assert!(budget.open_account().workspace(MIB).await.is_none());
            assert_eq!(started.elapsed(), PATIENCE);
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_cancelled_wait_does_not_block_the_queue() {
        let budget = budget_of(MIB);
        let first = overdraw(budget).await;
        let mut second = Box::pin(budget.open_account().workspace(MIB));
        let mut third = Box::pin(budget.open_account().workspace(MIB));
        assert!((&mut second).now_or_never().is_none());
        drop(first);
        assert!((&mut third).now_or_never().is_none(), "the older call goes first");
        drop(second);
        assert!(third.now_or_never().flatten().is_some());
    }

    #[tokio::test]
    async fn a_body_counts_until_its_last_part_is_gone() {
        let budget = budget_of(8 * MIB);
        let part = overdraw(budget).await.attach(vec![0; MIB]).slice(..1);
        assert_eq!(budget.ledger.lock().used, MIB - FREE_BYTES);
        drop(part);
        assert_eq!(budget.ledger.lock().used, 0);
    }
}
