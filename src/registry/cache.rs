//! Caches a registry's responses, and limits how long callers wait for them.
//!
//! Requests run on their own thread. A caller blocks only for the first response about a schema, so
//! with a healthy registry every record is decoded. Time spent on waits that fail is deducted from
//! later waits. A dead or slow registry therefore delays traffic once, and after that for at most
//! 2% of the time.

use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use foldhash::HashMap;
use hashlink::LruCache;
use parking_lot::{Condvar, Mutex};
use tokio::runtime::{Builder, Handle, Runtime, RuntimeFlavor};
use tokio::sync::Semaphore;

use super::client::Client;
use crate::decode::schema::{Answer, Schema};
use crate::model::SchemaKey;

const MAX_ANSWERS: usize = 10_000;
const MAX_PENDING: usize = 1000;
const FETCHES_AT_ONCE: usize = 8;
/// A failed fetch is not retried for this long. The pause doubles with each failure, up to
/// `LONGEST_PAUSE`.
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
/// Time spent on failed waits is a debt that shortens later waits. One second of it expires in this
/// many seconds.
const FORGIVENESS: u32 = 50;
const SLOW: &str = "the registry has not answered in time";

pub struct Cache {
    shared: Arc<Shared>,
    runtime: OnceLock<Result<Runtime, String>>,
}

struct Shared {
    client: Client,
    state: Mutex<State>,
    answered: Condvar,
    fetches: Semaphore,
}

struct State {
    answers: LruCache<SchemaKey, Remembered>,
    /// The schemas that are being fetched, and until when callers wait for each.
    pending: HashMap<SchemaKey, Instant>,
    /// When the debt from failed waits will have expired.
    forgiven: Instant,
    /// The end of the latest failed wait, so that overlapping waits are counted only once.
    counted_until: Instant,
}

struct Remembered {
    answer: Answer,
    at: Instant,
    /// How long a failure stays cached before it is retried.
    pause: Duration,
}

impl State {
    fn wasted(&self, now: Instant) -> Duration {
        self.forgiven.saturating_duration_since(now) / FORGIVENESS
    }

    fn count_waste(&mut self, since: Instant, now: Instant) {
        let waste = now.saturating_duration_since(since.max(self.counted_until));
        (self.forgiven, self.counted_until) = (self.forgiven.max(now) + waste * FORGIVENESS, now);
    }

    /// How much longer a caller may wait for `key`.
    fn wait_for(&self, key: &SchemaKey, patience: Duration) -> Duration {
        let now = Instant::now();
        let until = self.pending.get(key).copied().unwrap_or(now);
        until.saturating_duration_since(now).min(patience.saturating_sub(self.wasted(now)))
    }
}

impl Cache {
    pub fn new(client: Client) -> Self {
        let state = State {
            answers: LruCache::new(MAX_ANSWERS),
            pending: HashMap::default(),
            forgiven: Instant::now(),
            counted_until: Instant::now(),
        };
        let (state, fetches) = (Mutex::new(state), Semaphore::new(FETCHES_AT_ONCE));
        let shared = Arc::new(Shared { client, state, answered: Condvar::new(), fetches });
        Self { shared, runtime: OnceLock::new() }
    }

    /// Starts a fetch if one is needed. Returns whether [`Self::find`] would wait.
    pub fn prefetch(&self, key: &SchemaKey, patience: Duration) -> bool {
        let mut state = self.shared.state.lock();
        self.known(&mut state, key, patience).is_none() && !state.wait_for(key, patience).is_zero()
    }

    pub fn find(&self, key: &SchemaKey, patience: Duration) -> Answer {
        let mut state = self.shared.state.lock();
        if let Some(answer) = self.known(&mut state, key, patience) {
            return answer;
        }
        let (limit, since) = (state.wait_for(key, patience), Instant::now());
        drop(state);
        if limit.is_zero() {
            return Err(SLOW.to_owned());
        }
        without_stalling_tasks(|| {
            let is_pending = |state: &mut State| state.pending.contains_key(key);
            let mut state = self.shared.state.lock();
            self.shared.answered.wait_while_for(&mut state, is_pending, limit);
            let answer = state.answers.get(key).map(|known| known.answer.clone());
            let answer = answer.unwrap_or_else(|| Err(SLOW.to_owned()));
            if answer.is_err() {
                state.count_waste(since, Instant::now());
            }
            answer
        })
    }

    /// The cached result, if any. Starts a fetch if there is none, or if a failure is due for a
    /// retry.
    fn known(&self, state: &mut State, key: &SchemaKey, patience: Duration) -> Option<Answer> {
        let (answer, pause) = match state.answers.get(key) {
            Some(known) if known.answer.is_ok() || known.at.elapsed() < known.pause => {
                return Some(known.answer.clone());
            }
            Some(known) => (Some(known.answer.clone()), LONGEST_PAUSE.min(known.pause * 2)),
            None => (None, FIRST_PAUSE),
        };
        if state.pending.len() < MAX_PENDING && !state.pending.contains_key(key) {
            match self.runtime.get_or_init(start_runtime) {
                Ok(runtime) => runtime.spawn(Arc::clone(&self.shared).fetch(key.clone(), pause)),
                Err(reason) => return Some(Err(reason.clone())),
            };
            state.pending.insert(key.clone(), Instant::now() + patience);
        }
        answer
    }
}

impl Drop for Cache {
    fn drop(&mut self) {
        if let Some(Ok(runtime)) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}

impl Shared {
    async fn fetch(self: Arc<Self>, key: SchemaKey, pause: Duration) {
        let _turn = self.fetches.acquire().await;
        let answer = self.client.schema(&key).await.and_then(|it| Schema::compile(Arc::new(it)));
        if let Err(reason) = &answer {
            tracing::warn!("{key} is unavailable: {reason}");
        }
        let mut state = self.state.lock();
        state.pending.remove(&key);
        state.answers.insert(key, Remembered { answer, at: Instant::now(), pause });
        self.answered.notify_all();
    }
}

fn start_runtime() -> Result<Runtime, String> {
    let mut builder = Builder::new_multi_thread();
    let started = builder.worker_threads(1).thread_name("faultdeck-schemas").enable_all().build();
    started.map_err(|error| format!("the registry's client could not start: {error}"))
}

/// Runs a blocking `wait`. The Kafka sidecar calls this on a tokio worker, whose other connections
/// must keep running.
fn without_stalling_tasks<T>(wait: impl FnOnce() -> T) -> T {
    match Handle::try_current().map(|runtime| runtime.runtime_flavor()) {
        Ok(RuntimeFlavor::MultiThread) => tokio::task::block_in_place(wait),
        _ => wait(),
    }
}
