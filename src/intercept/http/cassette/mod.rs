//! Cassettes record an upstream's answers and serve them again.
//!
//! A cassette takes the upstream's place, so faults are applied after it and are never recorded.

mod draft;
mod file;
mod format;
mod library;
mod matching;
mod miss;
mod prompt;
mod question;
mod recorder;
mod redact;
mod replay;
mod sessions;
mod slot;
#[cfg(test)]
mod tests;
mod today;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use draft::Draft;
use file::{CassetteFile, MAX_FILE_BYTES};
use format::Call;
pub(super) use library::Delivery;
use library::{Library, Recording};
use matching::Outline;
use miss::Miss;
use parking_lot::Mutex;
use question::Question;
pub(super) use replay::Took;
pub(super) use slot::Slot;
use tokio::sync::RwLock;

use super::notices;
use crate::model::text::shorten;

const MAX_CALLS: usize = 100_000;
/// Leaves room for the separators between the calls in the file.
const MAX_RECORDED_BYTES: usize = MAX_FILE_BYTES - (1 << 20);
const LAST_ANSWERS_PATIENCE: Duration = Duration::from_secs(5);

/// One cassette file, which can serve any number of upstreams. Clones share their state.
#[derive(Clone)]
pub struct Cassette(Arc<Shared>);

struct Shared {
    /// The path as the user gave it.
    name: String,
    is_offline: bool,
    library: Mutex<Library>,
    /// The file, and how many of the added recordings have been saved to it.
    file: Mutex<(CassetteFile, u64)>,
    tally: Mutex<Tally>,
    /// Each fetch in progress holds a read lock, so that [`Cassette::finish`] can wait for them
    /// all.
    under_way: Arc<RwLock<()>>,
}

/// What has become of the requests so far.
#[derive(Clone, Default)]
pub struct Tally {
    pub replayed: u64,
    pub added: u64,
    pub missed: u64,
    /// A summary of the first miss, which quotes nothing from the request.
    pub first_miss: Option<String>,
}

impl Cassette {
    /// If `is_offline`, the file must exist, and no upstream is ever contacted.
    pub fn open(path: &Path, is_offline: bool) -> Result<Self> {
        let (name, library) = (path.display().to_string(), Mutex::default());
        let mut file = CassetteFile::at(path);
        if !file.load(&library).with_context(|| format!("cannot read the cassette {name}"))? {
            if is_offline {
                bail!("there is no cassette {name}; record it first, by leaving out --offline");
            }
            file.prepare().with_context(|| format!("cannot write the cassette {name}"))?;
        }
        let (file, tally, under_way) = (Mutex::new((file, 0)), Mutex::default(), Arc::default());
        Ok(Self(Arc::new(Shared { name, is_offline, library, file, tally, under_way })))
    }

    pub fn name(&self) -> &str {
        &self.0.name
    }

    fn is_offline(&self) -> bool {
        self.0.is_offline
    }

    /// Makes every recording available again, for another run of the same command.
    pub fn rewind(&self) {
        self.0.library.lock().rewind();
        let tally = &mut *self.0.tally.lock();
        (tally.missed, tally.first_miss) = (0, None);
    }

    /// Waits a little for the answers whose callers have gone, and saves what is still unsaved.
    pub async fn finish(&self) {
        let _ = tokio::time::timeout(LAST_ANSWERS_PATIENCE, self.0.under_way.write()).await;
        self.save();
    }

    pub fn tally(&self) -> Tally {
        self.0.tally.lock().clone()
    }

    fn take(&self, question: &Question) -> Option<Call> {
        // Handshakes can be replayed any number of times, because how often a client connects
        // depends on timing and on faults.
        let is_repeatable = self.is_offline() && question.is_housekeeping;
        let text =
            self.0.library.lock().take(question.wanted(), question.delivery, is_repeatable)?;
        self.0.tally.lock().replayed += 1;
        Call::read(&text).ok()
    }

    fn explain(&self, question: &Question) -> Miss {
        let library = self.0.library.lock();
        if let count @ 1.. = library.count(question.wanted()) {
            return Miss::used_up(count);
        }
        let nearest = library.nearest(question.wanted());
        drop(library);
        match nearest.and_then(|text| Call::read(&text).ok()) {
            Some(call) => Miss::between(&call, &Outline::lenient(&question.asked, &question.day)),
            None => Miss::because("nothing was recorded for this upstream"),
        }
    }

    /// Counts a miss of a call to `callee`, and returns the message for it.
    fn note_miss(&self, callee: &str, miss: &Miss) -> String {
        let (mut tally, callee) = (self.0.tally.lock(), shorten(callee, 80));
        tally.missed += 1;
        tally.first_miss.get_or_insert_with(|| format!("a call to {callee}: {}", miss.summary));
        let message = format!("the cassette lacks a call to {callee}: {}", miss.detail);
        notices::warn(message.clone());
        message
    }

    /// Blocks until the answer is in the file, if it is one to keep.
    fn add(&self, draft: Draft) {
        let delivery = draft.question.delivery;
        let Some(call) = draft.finish() else { return };
        let added = call.write().and_then(Recording::read).and_then(|mut recording| {
            let mut library = self.0.library.lock();
            if library.bytes + recording.text.len() > MAX_RECORDED_BYTES
                || library.len() >= MAX_CALLS
            {
                bail!("it is full; use one cassette for each test");
            }
            recording.deliver(delivery);
            library.add(recording);
            Ok(())
        });
        match added {
            Ok(()) => self.0.tally.lock().added += 1,
            Err(error) => notices::warn(format!("an answer is not in the cassette: {error:#}")),
        }
        self.save();
    }

    /// Answers that end at the same time share one write.
    fn save(&self) {
        let (file, saved) = &mut *self.0.file.lock();
        let added = self.0.tally.lock().added;
        if *saved < added {
            match file.save(&self.0.library) {
                Ok(()) => *saved = added,
                Err(error) => {
                    notices::warn(format!("cannot write the cassette {}: {error:#}", self.name()));
                }
            }
        }
    }
}
