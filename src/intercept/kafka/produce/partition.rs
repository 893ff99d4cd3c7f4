//! Applies faults to the single batch that a Produce request holds for a partition.

use bytes::Bytes;
use hashlink::LruCache;
use kafka_protocol::error::ResponseError;

use crate::fault::latency::Latency;
use crate::fault::{Edit, Effect, Traffic};
use crate::intercept::delays::Delays;
use crate::intercept::engine::{Candidate, PendingHit, Sighting};
use crate::intercept::kafka::batch::{self, Batch, Codec, Record, Stamp};
use crate::intercept::kafka::faults::{Faults, change_value};
use crate::intercept::kafka::tables::key_of;
use crate::model::Point;

/// A broker's default `message.max.bytes`. A batch that grew past it would be lost whole.
const USUAL_BATCH_LIMIT: usize = 1_048_588;
const MAX_GAPS: usize = 10_000;

/// The idempotent batches that an `error` fault kept from the broker, by partition, for one
/// connection.
///
/// Later batches must be refused until the failed one is retried. A broker accepts any sequence
/// number from a producer that it has not seen, so it would store the next batch in flight and then
/// reject the failed one for ever.
pub struct Gaps(LruCache<u64, Stamp>);

impl Default for Gaps {
    fn default() -> Self {
        Self(LruCache::new(MAX_GAPS))
    }
}

impl Gaps {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether the batch with `stamp` skips ahead of a failed batch. If not, the gap is forgotten.
    fn is_jumped_by(&mut self, partition: u64, stamp: Stamp) -> bool {
        let jumps = self.0.get(&partition).is_some_and(|gap| {
            // Sequence numbers wrap at 2³¹.
            let ahead = stamp.sequence.wrapping_sub(gap.sequence) & i32::MAX;
            (gap.producer, gap.epoch) == (stamp.producer, stamp.epoch)
                && (1..i32::MAX / 2).contains(&ahead)
        });
        if !jumps {
            self.0.remove(&partition);
        }
        jumps
    }
}

#[derive(Default)]
pub struct Fate {
    pub replacement: Option<Bytes>,
    /// The batch is not sent, and the client is told this.
    pub refusal: Option<ResponseError>,
    pub delays: Vec<Delays>,
    pub lost_ack: Vec<PendingHit>,
    /// A batch of copies for each `duplicate` fault, and how many times to send it.
    pub duplicates: Vec<(Bytes, Vec<PendingHit>, u32)>,
}

pub struct Partition<'a> {
    pub faults: &'a Faults,
    pub candidates: &'a [Candidate],
    pub topic: &'a str,
    pub index: i32,
    /// False under `acks=0`.
    pub acknowledged: bool,
}

/// The records that one fault hit, by their index in the batch.
type Hits = Vec<(usize, PendingHit)>;

/// The hits on one batch by their effect, each in the order of arming.
#[derive(Default)]
struct Effects {
    errors: Vec<Hits>,
    latencies: Vec<(Latency, Hits)>,
    edits: Vec<(Edit, Hits)>,
    /// With the number of copies.
    duplicates: Vec<(u32, Hits)>,
    lost_acks: Vec<Hits>,
}

impl Partition<'_> {
    pub fn decide(&self, records: &Bytes, gaps: &mut Gaps) -> Fate {
        if self.candidates.is_empty() && gaps.is_empty() {
            return Fate::default();
        }
        let place = key_of((self.topic, self.index));
        let batch = batch::split(records)
            .and_then(|batches| batches.into_iter().next())
            .filter(|batch| batch.bytes().len() == records.len() && !batch.is_control());
        let stamp = batch.as_ref().and_then(Batch::stamp);
        if stamp.is_some_and(|stamp| gaps.is_jumped_by(place, stamp)) {
            let refusal = Some(ResponseError::OutOfOrderSequenceNumber);
            return Fate { refusal, ..Fate::default() };
        }
        if self.candidates.is_empty() {
            return Fate::default();
        }
        let Some((records, batch)) = batch.and_then(|batch| Some((batch.records()?, batch))) else {
            self.candidates.iter().for_each(Candidate::count_undecodable);
            return Fate::default();
        };
        let effects = self.roll(&records, place, stamp);
        if let Some(errors) = effects.errors.first() {
            for (_, pending_hit) in errors {
                pending_hit.count_hit();
            }
            stamp.map(|stamp| gaps.0.insert(place, stamp));
            // Every client retries on this error, and knows that nothing was stored.
            return Fate { refusal: Some(ResponseError::NotEnoughReplicas), ..Fate::default() };
        }
        apply(&batch, records, effects)
    }

    fn roll(&self, records: &[Record], place: u64, stamp: Option<Stamp>) -> Effects {
        let mut all: Vec<Hits> = self.candidates.iter().map(|_| Vec::new()).collect();
        for (index, Record { content, .. }) in records.iter().enumerate() {
            if self.candidates.iter().all(|candidate| candidate.rules_out(content.value())) {
                continue;
            }
            let message = content.message(self.topic);
            let traffic = Traffic::message(Point::Publish, &message);
            for (candidate, hits) in self.candidates.iter().zip(&mut all) {
                hits.extend(candidate.roll(&traffic, Sighting::Attempt).map(|hit| (index, hit)));
            }
        }
        let mut effects = Effects::default();
        for hits in all {
            let Some((_, pending_hit)) = hits.first() else { continue };
            // A retry begins with the same record, though librdkafka may add others to it.
            let is_first = || {
                let batch = key_of((place, stamp, records[0].content.fingerprint()));
                self.faults.is_first_hit(pending_hit.id(), batch)
            };
            match *pending_hit.effect() {
                Effect::Error(_) | Effect::LostAck if !self.acknowledged => {
                    for (_, pending_hit) in &hits {
                        pending_hit.count_undecodable();
                    }
                }
                // These affect a whole batch. Its retry is let through, or the records that the
                // fault did not select would never arrive.
                Effect::Error(_) => {
                    let fails = is_first() || hits.len() == records.len();
                    effects.errors.extend(fails.then_some(hits));
                }
                Effect::Latency(latency) => {
                    effects.latencies.extend(is_first().then_some((latency, hits)));
                }
                Effect::LostAck => effects.lost_acks.extend(is_first().then_some(hits)),
                Effect::Edit(ref edit) => effects.edits.push((edit.clone(), hits)),
                Effect::Duplicate { copies } => effects.duplicates.push((copies, hits)),
                // `LIMITATIONS` rules out the first two, and the others never apply on publish.
                Effect::Drop
                | Effect::Reorder { .. }
                | Effect::Crash
                | Effect::Disconnect
                | Effect::RateLimit(_)
                | Effect::Hang
                | Effect::Truncate(_)
                | Effect::SlowStream { .. } => {}
            }
        }
        effects
    }
}

fn apply(batch: &Batch, mut records: Vec<Record>, effects: Effects) -> Fate {
    let Effects { errors: _, latencies, edits, duplicates, lost_acks } = effects;
    let mut fate = Fate::default();
    let size = batch.bytes().len();
    // A batch over the usual limit means that the real limit is unknown. Clients stay somewhat
    // below it, so allow a little growth.
    let mut room = USUAL_BATCH_LIMIT.checked_sub(size).unwrap_or(size / 32);

    let mut delays = std::collections::BTreeMap::<usize, Delays>::new();
    for (latency, hits) in latencies {
        for (index, pending_hit) in hits {
            delays.entry(index).or_default().add(pending_hit, latency);
        }
    }
    fate.delays = delays.into_values().collect();

    let mut changed = false;
    for (edit, hits) in &edits {
        for (index, pending_hit) in hits {
            changed |=
                change_value(pending_hit, edit, &mut records[*index].content, &mut room, true);
        }
    }

    let excerpt = |hits: Hits| {
        let excerpt = batch.excerpt(hits.iter().map(|(index, _)| records[*index].content.clone()));
        (excerpt, hits.into_iter().map(|(_, pending_hit)| pending_hit).collect())
    };
    match lost_acks.into_iter().next() {
        // This producer is not idempotent, so its retry will store the whole batch again. Store
        // only the selected records now, so that only they end up duplicated.
        Some(hits) if batch.stamp().is_none() && hits.len() < records.len() => {
            let (selected, lost_ack) = excerpt(hits);
            return Fate { replacement: Some(selected), lost_ack, ..fate };
        }
        Some(hits) => {
            fate.lost_ack = hits.into_iter().map(|(_, pending_hit)| pending_hit).collect();
        }
        None => {
            for (copies, hits) in duplicates {
                let (selected, pending_hits) = excerpt(hits);
                fate.duplicates.push((selected, pending_hits, copies));
            }
        }
    }
    if changed {
        let (codec, mut out) = (batch.codec().unwrap_or(Codec::None), Vec::with_capacity(size));
        batch.rebuild(&records, batch.last_offset(), codec, &mut out);
        fate.replacement = Some(out.into());
    }
    fate
}
