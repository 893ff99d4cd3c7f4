//! Tests each record of a fetched partition against the faults.

use std::collections::HashSet;
use std::time::Duration;

use kafka_protocol::messages::fetch_response::AbortedTransaction;
use tokio::time::Instant;

use super::Place;
use super::delivery::{Delivery, Role, Slot};
use crate::fault::{Effect, Traffic};
use crate::intercept::engine::{Candidate, PendingHit, Sighting};
use crate::intercept::kafka::batch::{Batch, MAX_EXPANDED_BYTES, Record};
use crate::intercept::kafka::faults::{Faults, change_value};
use crate::intercept::kafka::moves::Span;
use crate::intercept::kafka::redelivery::Selected;
use crate::intercept::kafka::sightings::Seen;
use crate::intercept::kafka::tables::key_of;
use crate::model::{FaultKind, Point};

/// How much one record's value may grow.
const MAX_GROWTH_BYTES: usize = 4 << 20;
/// A client that did not keep a record usually asks for it again within this time.
const REFETCH_PATIENCE: Duration = Duration::from_secs(2);

/// The bytes that one response has decompressed, and the bytes that edits have added. Once either
/// reaches its limit, the remaining records wait for the next fetch.
#[derive(Default)]
pub struct Budget {
    expanded: usize,
    grown: usize,
}

impl Budget {
    fn has_outgrown(&self) -> bool {
        self.grown >= MAX_GROWTH_BYTES
    }
}

/// Applies the faults to the records of one partition in one Fetch response.
pub struct Judge<'a> {
    faults: &'a Faults,
    place: &'a Place<'a>,
    candidates: Vec<(&'a Candidate, Seen)>,
    begun: Option<Span>,
    may_reorder: bool,
    may_repeat: bool,
    budget: &'a mut Budget,
    now: Instant,
    delivery: Delivery,
}

impl<'a> Judge<'a> {
    pub(super) fn new(
        faults: &'a Faults,
        place: &'a Place<'a>,
        candidates: &'a [Candidate],
        begun: Option<Span>,
        budget: &'a mut Budget,
    ) -> Self {
        let mut sightings = faults.sightings.lock();
        let seen = |candidate: &'a Candidate| {
            (candidate, sightings.of(key_of((place.agents_key, candidate.id()))))
        };
        Self {
            faults,
            place,
            candidates: candidates.iter().map(seen).collect(),
            begun,
            may_reorder: candidates.iter().any(|candidate| candidate.kind() == FaultKind::Reorder),
            may_repeat: candidates.iter().any(|candidate| {
                matches!(candidate.kind(), FaultKind::Crash | FaultKind::Duplicate)
            }),
            budget,
            now: Instant::now(),
            delivery: Delivery::default(),
        }
    }

    pub fn all(mut self, batches: &[Batch], aborted: &[AbortedTransaction]) -> Delivery {
        let mut next = self.place.from;
        self.delivery.edited = vec![false; batches.len()];
        let mut aborts = Aborts::new(aborted);
        'batches: for (index, batch) in batches.iter().enumerate() {
            if !aborts.hides(batch) && batch.last_offset() >= next {
                if self.budget.expanded >= MAX_EXPANDED_BYTES {
                    self.delivery.end_before(next);
                    break;
                }
                for record in self.open(batch, next) {
                    if record.offset < next {
                        continue;
                    }
                    if self.budget.has_outgrown() {
                        self.delivery.end_before(next);
                        break 'batches;
                    }
                    next = record.offset + 1;
                    self.one(index, record);
                }
            }
            next = next.max(batch.last_offset() + 1);
        }
        let mut sightings = self.faults.sightings.lock();
        for (candidate, _) in &self.candidates {
            let key = key_of((self.place.agents_key, candidate.id()));
            sightings.add(key, self.place.from..next, self.now);
        }
        self.delivery
    }

    /// The records of `batch`. An unreadable batch yields none, and so is forwarded unchanged.
    fn open(&mut self, batch: &Batch, next: i64) -> Vec<Record> {
        let records = batch.records().unwrap_or_else(|| {
            let unseen = |seen: &Seen| seen.since(next.max(batch.base_offset())).is_none();
            for (candidate, _) in self.candidates.iter().filter(|(_, seen)| unseen(seen)) {
                candidate.count_undecodable();
            }
            Vec::new()
        });
        let sizes = records.iter().map(|record| size_of::<Slot>() + record.content.size());
        self.budget.expanded += sizes.sum::<usize>();
        records
    }

    fn one(&mut self, batch: usize, mut record: Record) {
        if let Some(span) = &self.begun
            && let Ok(found) = span.binary_search_by_key(&record.offset, |moved| moved.offset)
            && span[found].fingerprint == record.content.fingerprint()
        {
            record.content = span[found].content.clone();
            self.delivery.edited[batch] = true;
            return self.delivery.push(Slot {
                batch,
                record,
                fingerprint: 0,
                role: Role::Settled,
                repeats: Vec::new(),
            });
        }
        let fingerprint = if self.may_reorder { record.content.fingerprint() } else { 0 };
        let (mut role, mut delays, mut wait) = (Role::Bystander, Duration::ZERO, Duration::ZERO);
        let (mut repeats, offset, bytes) = (Vec::new(), record.offset, record.content.size());
        for (pending_hit, since) in self.roll(&record) {
            let is_new = since.is_none();
            let count = || is_new.then(|| pending_hit.count_hit());
            pending_hit.expect_again(self.delivery.delay.unwrap_or(wait) + REFETCH_PATIENCE);
            match *pending_hit.effect() {
                Effect::Drop => {
                    count();
                    self.delivery.edited[batch] = true;
                    return;
                }
                Effect::Latency(latency) => {
                    count();
                    delays += latency.delay(&pending_hit.dice);
                    wait = wait.max((since.unwrap_or(self.now) + delays).duration_since(self.now));
                    pending_hit.expect_again(wait + REFETCH_PATIENCE);
                }
                Effect::Crash => repeats.push(Selected { offset, pending_hit, times: 1, bytes }),
                Effect::Duplicate { copies } => {
                    repeats.push(Selected { offset, pending_hit, times: copies, bytes });
                }
                Effect::Disconnect => {
                    if is_new && !self.delivery.disconnects {
                        count();
                        self.delivery.disconnects = true;
                    }
                }
                Effect::Reorder { window } => {
                    if matches!(role, Role::Bystander) {
                        role = Role::Held(Box::new(pending_hit), window);
                    }
                }
                Effect::Edit(ref edit) => {
                    let mut room = MAX_GROWTH_BYTES;
                    self.delivery.edited[batch] |=
                        change_value(&pending_hit, edit, &mut record.content, &mut room, is_new);
                    self.budget.grown += MAX_GROWTH_BYTES - room;
                }
                // These never apply on consume.
                Effect::Error(_)
                | Effect::LostAck
                | Effect::RateLimit(_)
                | Effect::Hang
                | Effect::Truncate(_)
                | Effect::SlowStream { .. } => {}
            }
        }
        if !wait.is_zero() && self.delivery.end_before(record.offset) {
            self.delivery.delay = Some(wait);
        }
        self.delivery.push(Slot { batch, record, fingerprint, role, repeats });
    }

    /// The pending hits on `record`. Each comes with the time when its fault first saw the record,
    /// if that was in an earlier fetch.
    fn roll(&self, record: &Record) -> Vec<(PendingHit, Option<Instant>)> {
        // Records behind a delayed one are not delivered yet. They are rolled once, to count them
        // and to start their own delays.
        let matters = |(candidate, seen): &(&Candidate, Seen)| {
            (self.delivery.is_open() || seen.since(record.offset).is_none())
                && !candidate.rules_out(record.content.value())
        };
        if !self.candidates.iter().any(matters) {
            return Vec::new();
        }
        // A repeat keeps its pending hit. Copy the record, so that it does not pin the whole
        // response.
        let copy = self.may_repeat.then(|| record.content.detached());
        let message = copy.as_ref().unwrap_or(&record.content).message(self.place.topic);
        let message = message.with_position(self.place.partition, record.offset);
        let traffic = Traffic::message(Point::Consume, &message);
        let roll = |(candidate, seen): &(&Candidate, Seen)| {
            let since = seen.since(record.offset);
            let sighting = if since.is_some() { Sighting::Again } else { Sighting::First };
            Some((candidate.roll(&traffic, sighting)?, since))
        };
        self.candidates.iter().filter_map(roll).collect()
    }
}

/// Follows transactions through a partition as a `read_committed` client does.
struct Aborts {
    /// The first offset and producer id of each aborted transaction not yet reached, last first.
    ahead: Vec<(i64, i64)>,
    open: HashSet<i64>,
}

impl Aborts {
    fn new(aborted: &[AbortedTransaction]) -> Self {
        let mut ahead: Vec<_> = aborted.iter().map(|a| (a.first_offset, a.producer_id.0)).collect();
        ahead.sort_unstable_by(|a, b| b.cmp(a));
        Self { ahead, open: HashSet::new() }
    }

    /// Whether the application never sees this batch. Call it for each, in order.
    fn hides(&mut self, batch: &Batch) -> bool {
        while let Some((_, producer)) =
            self.ahead.pop_if(|(first, _)| *first <= batch.last_offset())
        {
            self.open.insert(producer);
        }
        let producer = batch.stamp().map_or(-1, |stamp| stamp.producer);
        if batch.is_control() {
            self.open.remove(&producer);
            return true;
        }
        batch.is_transactional() && self.open.contains(&producer)
    }
}
