//! Shares work among threads, and still takes the results in order.

use std::collections::BTreeMap;
use std::str::FromStr;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};

use anyhow::Result;

/// The results are taken one at a time, so more than this would only wait.
const USUAL_THREADS: usize = 4;
const MAX_THREADS: usize = 256;
/// For each thread: how many results may be waiting for their turn.
const RESULTS_AHEAD: usize = 2;

#[derive(Clone, Copy, Debug)]
pub struct Threads(usize);

impl Threads {
    pub const ONE: Self = Self(1);

    /// Leaves one for other work, unless that would leave none.
    pub(super) fn less_one(self) -> Self {
        Self((self.0 - 1).max(1))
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

struct Queue<R, T> {
    /// By the place of their jobs.
    ready: BTreeMap<usize, Result<R>>,
    next: usize,
    /// Absent while a thread is using it.
    take: Option<T>,
    /// Present once nothing more is to be done.
    outcome: Option<Result<()>>,
}

struct Shared<R, T> {
    queue: Mutex<Queue<R, T>>,
    has_room: Condvar,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl<R, T: FnMut(R) -> Result<()>> Shared<R, T> {
    /// Takes all the results whose turn has come, unless another thread is doing that. Returns
    /// whether to go on.
    fn deliver(&self, place: usize, result: Result<R>, most_ready: usize) -> bool {
        let mut queue = lock(&self.queue);
        queue.ready.insert(place, result);
        if let Some(mut take) = queue.take.take() {
            while let Queue { ready, next, outcome: None, .. } = &mut *queue
                && let Some(result) = ready.remove(next)
            {
                *next += 1;
                drop(queue);
                self.has_room.notify_all();
                let taken = result.and_then(&mut take);
                queue = lock(&self.queue);
                if taken.is_err() {
                    queue.outcome = Some(taken);
                    self.has_room.notify_all();
                }
            }
            queue.take = Some(take);
        }
        let is_full =
            |queue: &mut Queue<R, T>| queue.ready.len() >= most_ready && queue.outcome.is_none();
        self.has_room.wait_while(queue, is_full).is_ok_and(|queue| queue.outcome.is_none())
    }
}

/// Without it, the other threads would wait for ever for one that has panicked.
struct StopOnPanic<'a, R, T>(&'a Shared<R, T>);

impl<R, T> Drop for StopOnPanic<'_, R, T> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            lock(&self.0.queue).outcome = Some(Ok(()));
            self.0.has_room.notify_all();
        }
    }
}

/// Runs `work` on each of the `jobs`, and gives the results to `take` in the order of the jobs.
/// The first error in that order ends it.
///
/// Every thread, the caller's included, does whichever of the three is wanting, so none idles
/// while there is work.
pub fn in_order<J, R: Send>(
    Threads(threads): Threads,
    jobs: impl Iterator<Item = Result<J>> + Send,
    work: impl Fn(J) -> R + Sync,
    take: impl FnMut(R) -> Result<()> + Send,
) -> Result<()> {
    let jobs = Mutex::new(jobs.fuse().enumerate());
    let queue = Queue { ready: BTreeMap::new(), next: 0, take: Some(take), outcome: None };
    let shared = Shared { queue: Mutex::new(queue), has_room: Condvar::new() };
    let run = || {
        let _guard = StopOnPanic(&shared);
        let next_job = || lock(&jobs).next();
        while let Some((place, job)) = next_job()
            && shared.deliver(place, job.map(&work), RESULTS_AHEAD * threads)
        {}
    };
    std::thread::scope(|scope| {
        for _ in 1..threads {
            // If the system has no more threads to give, the others do this one's share.
            let _ = std::thread::Builder::new()
                .name("faultdeck-digest".into())
                .spawn_scoped(scope, run);
        }
        run();
    });
    lock(&shared.queue).outcome.take().unwrap_or(Ok(()))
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
        in_order(Threads(4), (0..5000).map(Ok), work, take).unwrap();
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
            let outcome = in_order(Threads(3), jobs.clone(), |job| job, take);
            assert_eq!(outcome.unwrap_err().to_string(), expected);
        }
    }

    #[test]
    #[should_panic = "panicked"]
    fn a_panic_in_one_thread_does_not_hang_the_others() {
        let work = |job| assert!(job != 10, "the work panicked");
        let _ = in_order(Threads(3), (0..).map(Ok), work, |()| Ok(()));
    }
}
