//! Hands a subscription's messages to a worker: conversations side by side, each one in order.

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Semaphore, mpsc};
use tokio::task::JoinSet;
use tokio::time::Instant;

use super::{Outcome, Worker};
use crate::bus::Subscription;
use crate::intercept::middleware::Interceptor;
use crate::model::Message;

const MAX_WORKING: usize = 32;
/// Any more stay on the broker.
const MAX_HELD: usize = 256;
const LATER: Duration = Duration::from_millis(100);

struct Job {
    message: Message,
    came: Instant,
}

struct Jobs<W> {
    worker: Arc<W>,
    places: Arc<Semaphore>,
    running: JoinSet<(Job, Outcome)>,
    /// For each conversation that has a job running, those behind it.
    queues: HashMap<Vec<u8>, VecDeque<Job>>,
    held: usize,
}

fn key(message: &Message) -> &[u8] {
    message.key().unwrap_or_default()
}

impl<W: Worker> Jobs<W> {
    fn add(&mut self, message: Message) {
        self.held += 1;
        let job = Job { message, came: Instant::now() };
        if let Some(queue) = self.queues.get_mut(key(&job.message)) {
            queue.push_back(job);
        } else {
            self.queues.insert(key(&job.message).to_vec(), VecDeque::new());
            self.start(job);
        }
    }

    fn start(&mut self, job: Job) {
        let (worker, places) = (Arc::clone(&self.worker), Arc::clone(&self.places));
        self.running.spawn(async move {
            let place = places.acquire().await;
            let outcome = worker.handle(&job.message, job.came.elapsed()).await;
            drop(place);
            if outcome == Outcome::Later {
                tokio::time::sleep(LATER).await;
            }
            (job, outcome)
        });
    }

    fn follow(&mut self, job: Job, outcome: Outcome) {
        let key = key(&job.message).to_vec();
        let mut queue = self.queues.remove(&key).unwrap_or_default();
        if outcome == Outcome::Later {
            queue.push_back(job);
        } else {
            self.held -= 1;
        }
        if let Some(next) = queue.pop_front() {
            self.queues.insert(key, queue);
            self.start(next);
        }
    }
}

/// Returns when the agent crashes.
pub async fn consume<W: Worker>(
    worker: W,
    chaos: &Interceptor,
    subscription: &dyn Subscription,
    messages: mpsc::Receiver<Message>,
) {
    let worker = Arc::new(worker);
    let mut background = std::pin::pin!(worker.background());
    let mut jobs = Jobs {
        worker: Arc::clone(&worker),
        places: Arc::new(Semaphore::new(MAX_WORKING)),
        running: JoinSet::new(),
        queues: HashMap::new(),
        held: 0,
    };
    let (mut inbox, messages) = (chaos.inbox(), tokio::sync::Mutex::new(messages));
    let in_inbox = Mutex::new(HashSet::new());
    let in_inbox = || in_inbox.lock();
    let receive = || async {
        let message = messages.lock().await.recv().await.ok_or(())?;
        in_inbox().insert(message.position.clone());
        Ok::<_, ()>(message)
    };
    loop {
        tokio::select! {
            () = &mut background => break,
            Some(finished) = jobs.running.join_next() => {
                let Ok((job, outcome @ (Outcome::Done | Outcome::Later))) = finished else { break };
                if outcome == Outcome::Done {
                    subscription.acknowledge(&job.message.position);
                }
                jobs.follow(job, outcome);
            }
            message = inbox.next(receive), if jobs.held < MAX_HELD => {
                let Ok(message) = message else { break };
                in_inbox().remove(&message.position);
                jobs.add(message);
                // What went in and never came out was dropped by a fault, for good.
                if inbox.is_drained() {
                    in_inbox().drain().for_each(|position| subscription.acknowledge(&position));
                }
            }
        }
    }
    jobs.running.shutdown().await;
}
