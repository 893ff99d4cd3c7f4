//! Runs one tap on its own thread and hands over what it reads in batches, decoded.

use std::sync::mpsc::SyncSender;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use super::interpreter::{Interpreter, Meaning};
use crate::bus::{Health, Tap};
use crate::model::{Entry, Record};
use crate::recording::mask_credentials;

const IDLE_POLL: Duration = Duration::from_millis(250);
const BUSY_POLL: Duration = Duration::from_millis(20);
const HEALTH_INTERVAL: Duration = Duration::from_millis(100);
const MAX_BATCH_BYTES: usize = 256 << 10;

pub struct Batch {
    pub feed: usize,
    pub entries: Vec<Entry>,
    /// Of those entries, with no time of arrival yet.
    pub meanings: Vec<Meaning>,
    /// As of the last of these entries.
    pub health: Health,
}

/// Ends when the receiver is gone. A full channel holds the tap up, and then it lags and says so.
pub fn run<T: From<Batch>>(
    feed: usize,
    mut tap: Box<dyn Tap>,
    interpreter: &Mutex<Interpreter>,
    batches: &SyncSender<T>,
) {
    let mut health = Health { behind: true, ..Health::default() };
    let mut measured: Option<Instant> = None;
    loop {
        let mut entries = Vec::new();
        let (mut timeout, mut bytes) =
            (if health.behind && health.connected { BUSY_POLL } else { IDLE_POLL }, 0);
        while bytes < MAX_BATCH_BYTES
            && measured.is_some()
            && let Some(mut entry) = tap.poll(timeout)
        {
            if let Entry::Message(message) = &mut entry {
                mask_credentials(message);
                bytes += message.size();
            }
            bytes += size_of::<Entry>();
            entries.push(entry);
            timeout = Duration::ZERO;
        }
        if entries.is_empty() || measured.is_none_or(|at| at.elapsed() >= HEALTH_INTERVAL) {
            (health, measured) = (tap.health(), Some(Instant::now()));
        }
        let mut meanings = Vec::with_capacity(2 * entries.len());
        let mut interpreter = interpreter.lock().unwrap_or_else(PoisonError::into_inner);
        for entry in entries.iter().cloned() {
            interpreter.read(Record { at: None, entry }, |meaning| meanings.push(meaning));
        }
        drop(interpreter);
        if batches.send(Batch { feed, entries, meanings, health: health.clone() }.into()).is_err() {
            return;
        }
    }
}
