//! Resumes MCP streams. A server may close a stream before its answer. The client then asks for the
//! rest with a GET that names the last event it saw, and the sidecar continues the same call.

use std::sync::Arc;
use std::time::Duration;

use hashlink::LinkedHashMap;
use hyper::Method;
use hyper::header::HeaderMap;
use hyper::http::request::Parts;
use parking_lot::Mutex;
use serde_json::Value;

use crate::intercept::sidecar::{Plan, PublishedCall};

pub const SESSION: &str = "mcp-session-id";
pub const PROTOCOL_VERSION: &str = "mcp-protocol-version";
/// How long to wait for a client to resume. Servers seldom ask clients to wait more than seconds.
const PATIENCE: Duration = Duration::from_secs(60);
const MAX_SUSPENDED: usize = 10_000;

/// Whether a request bears the headers that an MCP client sends after its handshake.
pub fn is_mcp(headers: &HeaderMap) -> bool {
    headers.contains_key(SESSION) || headers.contains_key(PROTOCOL_VERSION)
}

/// Whether a request opens the event stream of MCP's older transport. Only its path distinguishes
/// it from a call to a tool that streams its answer.
pub fn opens_channel(head: &Parts) -> bool {
    head.method == Method::GET && head.uri.path().trim_end_matches('/').ends_with("/sse")
}

/// The place in a session's events from which a client would resume.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Bookmark {
    session: Vec<u8>,
    event: Vec<u8>,
}

impl Bookmark {
    /// For the stream that answers a request with these headers.
    pub fn of(headers: &HeaderMap) -> Self {
        let value = |name| headers.get(name).map_or(Vec::new(), |it| it.as_bytes().to_vec());
        Self { session: value(SESSION), event: value("last-event-id") }
    }

    /// Moves the bookmark to `event` if that has an id. Returns whether it moved.
    pub fn advance(&mut self, event: &[u8]) -> bool {
        let id = event.split(|byte| *byte == b'\n').rfind(|line| line.starts_with(b"id:"));
        id.map(|id| self.event = id[3..].trim_ascii().to_vec()).is_some()
    }

    /// A client cannot resume a stream whose events had no ids.
    pub fn is_set(&self) -> bool {
        !self.event.is_empty()
    }
}

/// A call that has been published and not yet answered, with the faults that are to hit its answer.
pub struct OpenCall {
    pub entry: PublishedCall,
    pub plan: Arc<Plan>,
}

/// The state needed to suspend a call if its stream stops.
pub struct Resumable {
    calls: Arc<Suspended<OpenCall>>,
    pub bookmark: Bookmark,
    pub plan: Arc<Plan>,
}

impl Resumable {
    pub fn new(calls: &Arc<Suspended<OpenCall>>, bookmark: Bookmark, plan: &Arc<Plan>) -> Self {
        Self { calls: Arc::clone(calls), bookmark, plan: Arc::clone(plan) }
    }

    /// The call stays open if its client can resume. Otherwise it has failed.
    pub fn suspend(self, entry: PublishedCall) {
        let give_up = |mut call: OpenCall| {
            call.entry.failed(502, "the stream ended before its last event", &Value::Null);
        };
        let call = OpenCall { entry, plan: self.plan };
        if self.bookmark.is_set() && !call.entry.is_closed {
            self.calls.suspend(self.bookmark, call, give_up);
        } else {
            give_up(call);
        }
    }
}

/// Items waiting for a client to resume. Each has a random number, so that its timeout cannot
/// remove a later item with the same bookmark.
pub struct Suspended<T>(Mutex<LinkedHashMap<Bookmark, (u64, T)>>);

impl<T> Default for Suspended<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T: Send + 'static> Suspended<T> {
    /// Keeps `item` for the client, and hands it to `give_up` if the client does not come back.
    pub fn suspend(self: &Arc<Self>, bookmark: Bookmark, item: T, give_up: fn(T)) {
        let (number, mut items) = (fastrand::u64(..), self.0.lock());
        let replaced = items.insert(bookmark.clone(), (number, item));
        let oldest = if items.len() > MAX_SUSPENDED { items.pop_front() } else { None };
        replaced.into_iter().chain(oldest.map(|it| it.1)).for_each(|(_, item)| give_up(item));
        let suspended = Arc::clone(self);
        tokio::spawn(async move {
            tokio::time::sleep(PATIENCE).await;
            let mut items = suspended.0.lock();
            if items.get(&bookmark).is_some_and(|(waiting, _)| *waiting == number)
                && let Some((_, item)) = items.remove(&bookmark)
            {
                give_up(item);
            }
        });
    }

    /// What was suspended, if `request` resumes its stream.
    pub fn resume(&self, request: &Parts) -> Option<T> {
        if request.method != Method::GET || !request.headers.contains_key("last-event-id") {
            return None;
        }
        self.0.lock().remove(&Bookmark::of(&request.headers)).map(|(_, item)| item)
    }
}
