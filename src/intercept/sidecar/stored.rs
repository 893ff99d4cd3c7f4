//! What the sidecar must remember of the replies that a provider stores.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, Ordering};

use hashlink::LruCache;
use parking_lot::Mutex;
use serde_json::Value;
use xxhash_rust::xxh3::xxh3_64;

use crate::fault::api::{self, Api};

const MAX_UNPAID: usize = 10_000;
const MAX_AMENDMENTS: usize = 1000;
const MAX_AMENDMENT_BYTES: usize = 16 << 10;

/// A provider's ids are unique, so one table serves every listener.
pub static STORED: LazyLock<Stored> = LazyLock::new(|| Stored {
    unpaid: Mutex::new(LruCache::new(MAX_UNPAID)),
    amendments: Mutex::new(LruCache::new(MAX_AMENDMENTS)),
    has_amendments: AtomicBool::new(false),
});

/// The keys are the hashes of ids.
pub struct Stored {
    /// The replies that were begun in the background, and whose usage has not been counted.
    unpaid: Mutex<LruCache<u64, ()>>,
    /// As JSON, what the provider must be told of a reply that a fault has changed.
    amendments: Mutex<LruCache<u64, String>>,
    has_amendments: AtomicBool,
}

impl Stored {
    pub(super) fn note_unpaid(&self, id: &str) {
        self.unpaid.lock().insert(xxh3_64(id.as_bytes()), ());
    }

    /// Whether the usage of this reply is still to be counted. That is true only once.
    pub(super) fn take_unpaid(&self, id: &str) -> bool {
        self.unpaid.lock().remove(&xxh3_64(id.as_bytes())).is_some()
    }

    /// The provider has stored the reply `real`, but the agent is given `told`.
    pub(super) fn note_change(&self, api: Api, real: &[u8], told: &[u8]) -> Option<()> {
        let (id, items) = api.dialect()?.amendment(real, told)?;
        let items =
            Some(Value::from(items).to_string()).filter(|it| it.len() <= MAX_AMENDMENT_BYTES)?;
        self.amendments.lock().insert(xxh3_64(id.as_bytes()), items);
        self.has_amendments.store(true, Ordering::Release);
        Some(())
    }

    /// `request` with what the provider needs to accept it, if it continues a changed reply.
    pub fn amended(&self, api: Api, request: &[u8]) -> Option<String> {
        let dialect = api.dialect().filter(|_| self.has_amendments.load(Ordering::Acquire))?;
        let (id, is_conversation) = api::continued(api, request)?;
        let (key, mut amendments) = (xxh3_64(id.as_bytes()), self.amendments.lock());
        // A reply can be continued many times, but a conversation stores the items, so send them
        // once.
        let items =
            if is_conversation { amendments.remove(&key) } else { amendments.get(&key).cloned() }?;
        drop(amendments);
        dialect.amend(std::str::from_utf8(request).ok()?, serde_json::from_str(&items).ok()?)
    }
}
