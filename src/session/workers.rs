//! Runs jobs on several threads, and delivers their results in order.

use std::collections::BTreeMap;
use std::str::FromStr;

use anyhow::{Context, Result};
use parking_lot::{Condvar, Mutex, MutexGuard};

/// The most threads used by default. One thread consumes all results, so more would sit idle.
const USUAL_THREADS: usize = 4;
const MAX_THREADS: usize = 256;
/// How many finished results may be queued for each thread.
const RESULTS_AHEAD: usize = 3;

#[derive(Clone, Copy, Debug)]
pub struct Threads(usize);

impl Threads {
    pub const ONE: Self = Self(1);

    /// For jobs that are available without waiting, as when reading a file. The caller works too.
    pub(super) fn for_a_file(self) -> Crew {
        Crew { helpers: self.0 - 1, caller_works: true }
    }

    /// For a tap, which blocks until it has a job. One thread is left for the observer. If there
    /// are helpers, the caller takes no jobs, because their results would wait while it was
    /// blocked.
    pub(super) fn for_a_tap(self) -> Crew {
        let helpers = if self.0 > 2 { self.0 - 1 } else { 0 };
        Crew { helpers, caller_works: helpers == 0 }
    }
}

impl Default for Threads {
    fn default() -> Self {
        Self(std::thread::available_parallelism().map_or(1, usize::from).min(USUAL_THREADS))
    }
}

impl FromStr for Threads {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let count = text.trim().parse().ok().filter(|count| (1..=MAX_THREADS).contains(count));
        count.map(Self).ok_or_else(|| format!("give a whole number from 1 to {MAX_THREADS}"))
    }
}

#[derive(Clone, Copy)]
pub struct Crew {
    helpers: usize,
    /// Whether the caller also runs a job whenever no result is ready for it.
    caller_works: bool,
}

struct Queue<R> {
    /// Finished results, by the index of their job. A `None` marks the end of the jobs.
    ready: BTreeMap<usize, Option<Result<R>>>,
    has_more_jobs: bool,
    is_stopped: bool,
}

struct Shared<R> {
    queue: Mutex<Queue<R>>,
    changed: Condvar,
}

impl<R> Shared<R> {
    fn wait_until(&self, holds: impl Fn(&Queue<R>) -> bool) -> MutexGuard<'_, Queue<R>> {
        let mut queue = self.queue.lock();
        self.changed.wait_while(&mut queue, |queue| !holds(queue) && !queue.is_stopped);
        queue
    }
}

/// Stops all threads when a helper panics or the caller returns. They would otherwise wait for
/// ever.
struct Stopper<'a, R> {
    shared: &'a Shared<R>,
    is_caller: bool,
}

impl<R> Drop for Stopper<'_, R> {
    fn drop(&mut self) {
        self.shared.queue.lock().is_stopped |= self.is_caller || std::thread::panicking();
        self.shared.changed.notify_all();
    }
}

/// Runs `work` on each of the `jobs`, and passes the results to `take` in the order of the jobs.
/// Stops at the first error in that order.
///
/// Only the caller's thread runs `take`, so that what it uses stays in one core's cache.
pub fn in_order<J: Send, R: Send>(
    crew: Crew,
    jobs: impl Iterator<Item = Result<J>> + Send,
    work: impl Fn(J) -> R + Sync,
    mut take: impl FnMut(R) -> Result<()>,
) -> Result<()> {
    let jobs = Mutex::new(jobs.map(Some).chain([None]).enumerate());
    let queue = Queue { ready: BTreeMap::new(), has_more_jobs: true, is_stopped: false };
    let shared = Shared { queue: Mutex::new(queue), changed: Condvar::new() };
    let has_room = |queue: &Queue<R>| queue.ready.len() < RESULTS_AHEAD * (crew.helpers + 1);
    let do_a_job = || {
        let Some((place, job)) = jobs.lock().next() else { return false };
        let result = job.map(|job| job.map(&work));
        let mut queue = shared.queue.lock();
        queue.has_more_jobs &= result.is_some();
        queue.ready.insert(place, result);
        shared.changed.notify_all();
        true
    };
    let help = || {
        let _stopper = Stopper { shared: &shared, is_caller: false };
        while !shared.wait_until(has_room).is_stopped && do_a_job() {}
    };
    std::thread::scope(|scope| {
        let _stopper = Stopper { shared: &shared, is_caller: true };
        for _ in 0..crew.helpers {
            let thread = std::thread::Builder::new().name("faultdeck-digest".into());
            thread.spawn_scoped(scope, help).context("cannot start a thread; lower --threads")?;
        }
        let mut next = 0;
        loop {
            let can_work =
                |queue: &Queue<R>| crew.caller_works && queue.has_more_jobs && has_room(queue);
            let mut queue =
                shared.wait_until(|queue| queue.ready.contains_key(&next) || can_work(queue));
            let (result, is_stopped) = (queue.ready.remove(&next), queue.is_stopped);
            drop(queue);
            match result {
                Some(Some(result)) => {
                    next += 1;
                    shared.changed.notify_all();
                    take(result?)?;
                }
                None if !is_stopped => drop(do_a_job()),
                // If a helper has panicked, `thread::scope` propagates the panic.
                Some(None) | None => return Ok(()),
            }
        }
    })
}

#[cfg(test)]
mod tests {
    use std::sync::Barrier;

    use anyhow::{anyhow, ensure};

    use super::*;

    #[test]
    fn results_are_taken_in_order_though_the_work_is_done_at_once() {
        let (mut taken, all_at_work) = (Vec::new(), Barrier::new(4));
        let work = |job| {
            if job < 4 {
                all_at_work.wait();
            }
            job * 2
        };
        let take = |result| {
            taken.push(result);
            Ok(())
        };
        in_order(Threads(4).for_a_file(), (0..5000).map(Ok), work, take).unwrap();
        assert!(taken.into_iter().eq((0..5000).map(|job| job * 2)));
    }

    #[test]
    fn the_first_error_ends_even_endless_work() {
        let jobs = (0..).map(|job| if job == 70 { Err(anyhow!("unread")) } else { Ok(job) });
        for (refused, expected) in [(50, "refused"), (90, "unread")] {
            let take = |job| {
                ensure!(job < refused, "refused");
                Ok(())
            };
            let outcome = in_order(Threads(3).for_a_tap(), jobs.clone(), |job| job, take);
            assert_eq!(outcome.unwrap_err().to_string(), expected);
        }
    }

    #[test]
    #[should_panic = "panicked"]
    fn a_panic_in_one_thread_does_not_hang_the_others() {
        let work = |job| assert!(job != 10, "the work panicked");
        let _ = in_order(Threads(3).for_a_file(), (0..).map(Ok), work, |()| Ok(()));
    }
}
