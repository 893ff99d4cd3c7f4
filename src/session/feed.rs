//! Runs one tap, decodes what it reads, and sends that to the observer in batches.

use std::sync::mpsc::SyncSender;
use std::time::{Duration, Instant};

use anyhow::anyhow;

use super::interpreter::{Interpretation, Interpreter};
use super::supply::SchemaSupply;
use super::workers::{Threads, in_order};
use crate::bus::{Health, Tap};
use crate::credentials::mask_credentials;
use crate::decode::Decoder;
use crate::decode::schema::Schemas;
use crate::model::{Entry, Record};

const IDLE_POLL: Duration = Duration::from_millis(250);
const BUSY_POLL: Duration = Duration::from_millis(20);
const HEALTH_INTERVAL: Duration = Duration::from_millis(100);
const MAX_BATCH_BYTES: usize = 256 << 10;

pub struct Batch {
    pub feed: usize,
    pub entries: Vec<Entry>,
    /// The result of decoding those entries. Arrival times are not set yet.
    pub interpretations: Vec<Interpretation>,
    /// The clone of the decoder that read them, which holds its warnings.
    pub decoder: Decoder,
    /// The tap's health as of the last of these entries.
    pub health: Health,
}

/// Runs until the receiver of `batches` is dropped. A full channel blocks the tap, which then falls
/// behind and reports its lag.
pub fn run<T: From<Batch>>(
    feed: usize,
    mut tap: Box<dyn Tap>,
    mut supply: SchemaSupply,
    interpreter: &Interpreter,
    threads: Threads,
    batches: &SyncSender<T>,
) {
    let mut health = Health { behind: true, ..Health::default() };
    let mut measured: Option<Instant> = None;
    let mut poll = move || {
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
        (entries, health.clone())
    };
    let mut waiting = None;
    let polls = std::iter::repeat_with(move || {
        let was_announced = waiting.is_some();
        let (mut entries, mut health) = waiting.take().unwrap_or_else(&mut poll);
        if !was_announced && supply.prefetch(&entries) {
            // Report the tap as behind first, so that no detector's timeout expires while these
            // messages wait for their schemas.
            let lag = health.lag + entries.len() as u64;
            let meanwhile = Health { behind: true, lag, ..health.clone() };
            waiting = Some((entries, health));
            return Ok((Vec::new(), Schemas::default(), meanwhile));
        }
        supply.add_to(&mut entries);
        health.problem = health.problem.or_else(|| supply.problem());
        Ok((entries, supply.known.clone(), health))
    });
    let digest = |(entries, schemas, health): (Vec<Entry>, Schemas, Health)| {
        let records = entries.iter().map(|entry| Record { at: None, entry: entry.clone() });
        let (interpretations, decoder) = interpreter.read_all(schemas, records);
        Batch { feed, entries, interpretations, decoder, health }
    };
    let send = |batch: Batch| batches.send(batch.into()).map_err(|_| anyhow!("the session ended"));
    let _ = in_order(threads.for_a_tap(), polls, digest, send);
}
