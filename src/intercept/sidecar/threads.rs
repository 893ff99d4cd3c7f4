//! Tells which conversation a call to a model belongs to, and which call a tool's result answers.

use std::sync::{Mutex, MutexGuard, PoisonError};

use compact_str::format_compact;
use hashlink::LruCache;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::fault::api::{Request, ToolCall};
use crate::model::Text;

/// Of each: conversations, responses, and tool calls that await their result.
const REMEMBERED: usize = 10_000;
const MAX_KEPT_CALL_BYTES: usize = 2048;

#[derive(Default)]
struct Thread {
    /// How often the same task has been begun afresh.
    run: u32,
    has_history: bool,
    last_call: Option<ToolCall>,
}

/// A tool call that a model has asked for.
pub struct Awaited {
    pub event: Text,
    pub tool: Text,
}

struct Tables {
    threads: LruCache<u64, Thread>,
    /// The thread of each response.
    responses: LruCache<u64, u64>,
    awaited: LruCache<u64, Awaited>,
}

pub struct Threads(Mutex<Tables>);

pub fn key(text: &str, within: u64) -> u64 {
    xxh3_64_with_seed(text.as_bytes(), within)
}

impl Threads {
    pub fn new() -> Self {
        Self(Mutex::new(Tables {
            threads: LruCache::new(REMEMBERED),
            responses: LruCache::new(REMEMBERED),
            awaited: LruCache::new(REMEMBERED),
        }))
    }

    fn tables(&self) -> MutexGuard<'_, Tables> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The thread of a request that names no conversation, and a name for it. A task that is begun
    /// again gets a new name, or running an agent three times would look like a loop.
    pub fn infer(&self, caller: u64, request: &Request) -> (u64, Text) {
        let mut tables = self.tables();
        let followed =
            request.follows.as_ref().and_then(|id| tables.responses.get(&key(id, 0)).copied());
        let id = followed.unwrap_or(caller ^ request.opening);
        let thread = tables.thread(id);
        let has_history = request.has_history || request.follows.is_some();
        if thread.has_history && !has_history {
            *thread = Thread { run: thread.run.wrapping_add(1), ..Thread::default() };
        }
        thread.has_history = has_history;
        (id, format_compact!("c-{:012x}", id.wrapping_add(u64::from(thread.run) << 16) >> 16))
    }

    pub fn note_response(&self, thread: u64, id: &str) {
        self.tables().responses.insert(key(id, 0), thread);
    }

    pub fn note_call(&self, thread: u64, call: ToolCall, awaited: Awaited) {
        let mut tables = self.tables();
        tables.awaited.insert(key(&call.id, thread), awaited);
        let size = call.id.len() + call.name.len() + call.arguments.len();
        tables.thread(thread).last_call = (size <= MAX_KEPT_CALL_BYTES).then_some(call);
    }

    /// Only once, so that a retried request does not report its results again.
    pub fn take_awaited(&self, thread: u64, call_id: &str) -> Option<Awaited> {
        self.tables().awaited.remove(&key(call_id, thread))
    }

    pub fn last_call(&self, thread: u64) -> Option<ToolCall> {
        self.tables().threads.get(&thread)?.last_call.clone()
    }
}

impl Tables {
    fn thread(&mut self, id: u64) -> &mut Thread {
        // Unlike `entry`, `insert` keeps to the capacity.
        if self.threads.get(&id).is_none() {
            self.threads.insert(id, Thread::default());
        }
        self.threads.entry(id).or_insert_with(Thread::default)
    }
}
