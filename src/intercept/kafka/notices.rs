//! What the user is told while the sidecar runs. A client that retries does not flood the terminal.

use std::time::{Duration, Instant};

use hashlink::LruCache;
use parking_lot::Mutex;

const REPEAT_AFTER: Duration = Duration::from_secs(60);
const REMEMBERED: usize = 256;

pub struct Notices {
    note: fn(&str),
    warn: fn(&str),
    warned: Mutex<LruCache<String, Instant>>,
}

impl Notices {
    pub fn new(note: fn(&str), warn: fn(&str)) -> Self {
        Self { note, warn, warned: Mutex::new(LruCache::new(REMEMBERED)) }
    }

    pub(super) fn note(&self, text: &str) {
        (self.note)(text);
    }

    pub(super) fn note_once(&self, text: &str) {
        if self.warned.lock().insert(text.to_owned(), Instant::now()).is_none() {
            self.note(text);
        }
    }

    pub(super) fn warn(&self, text: &str) {
        let mut warned = self.warned.lock();
        if warned.get(text).is_none_or(|last| last.elapsed() >= REPEAT_AFTER) {
            warned.insert(text.to_owned(), Instant::now());
            drop(warned);
            tracing::warn!("{text:?}");
            (self.warn)(text);
        }
    }
}
