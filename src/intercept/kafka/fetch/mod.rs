//! Applies `consume` faults to a Fetch request and its response.
//!
//! The sidecar never has to deliver a held-back record later. It ends the partition's data early,
//! and the client fetches the rest again, so no timeout, rebalance or restart can lose a record.

mod delivery;
mod judge;
#[cfg(test)]
pub(super) mod tests;

use std::collections::HashMap;
use std::time::Duration;

use bytes::Bytes;
use delivery::Delivery;
use judge::{Budget, Judge};
use kafka_protocol::messages::fetch_response::{AbortedTransaction, PartitionData};
use kafka_protocol::messages::{FetchRequest, FetchResponse};
use tokio::time::Instant;

use super::batch::{self, Batch};
use super::faults::Faults;
use super::redelivery::Selected;
use super::tables::key_of;
use crate::fault::reorder::MAX_HOLD;
use crate::intercept::engine::Candidate;
use crate::model::Point;

/// While something is held back, the client asks again at least this often.
const RECHECK: Duration = Duration::from_millis(100);
/// The limit for each connection. Beyond it, a reorder uses the records that it already has.
const MAX_STASH_BYTES: usize = 16 << 20;
const NO_SESSION: i32 = -1;

/// Batches kept until later records arrive to overtake one of theirs. The sidecar asks the broker
/// for the records after them, because the broker may never return both in one response.
struct Stash {
    /// The offset that the client is asking for.
    from: i64,
    next: i64,
    batches: Bytes,
    aborted: Vec<AbortedTransaction>,
    until: Instant,
}

/// The stashes of one connection, by topic and partition.
#[derive(Default)]
pub struct Stashes(HashMap<u64, Stash>);

/// A Fetch on its way to the broker.
pub struct Asked {
    /// What the client asked for, by topic and partition.
    offsets: HashMap<u64, i64>,
    stashes: Stashes,
    pub changed_request: bool,
}

#[derive(Debug, Default)]
pub struct Outcome {
    pub changed_response: bool,
    /// How long to delay a response that the faults have emptied, so that the client does not spin.
    pub wait: Duration,
    pub disconnects: bool,
}

impl Asked {
    pub fn new(request: &mut FetchRequest, waiting: &mut Stashes) -> Self {
        // Decline fetch sessions, in which requests omit unchanged offsets. Every client copes with
        // that, because a broker may decline a session at any time.
        let changed_request = request.session_epoch == 0;
        if changed_request {
            request.session_epoch = NO_SESSION;
        }
        let (mut offsets, mut stashes) = (HashMap::new(), Stashes::default());
        for topic in &mut request.topics {
            for wanted in &mut topic.partitions {
                let (key, from) = (key_of((&**topic.topic, wanted.partition)), wanted.fetch_offset);
                offsets.insert(key, from);
                if let Some(stash) = waiting.0.remove(&key).filter(|stash| stash.from == from) {
                    (wanted.fetch_offset, wanted.last_fetched_epoch) = (stash.next, -1);
                    request.max_wait_ms = request.max_wait_ms.min(RECHECK.as_millis() as i32);
                    stashes.0.insert(key, stash);
                }
            }
        }
        Self { changed_request: changed_request || !stashes.0.is_empty(), offsets, stashes }
    }

    /// Whether the response has to be read at all.
    pub fn concerns_response(&self, faults: &Faults, agent: &str) -> bool {
        !self.stashes.0.is_empty()
            || faults.engine.is_armed_for(agent, Point::Consume)
            || !faults.moves.lock().is_empty()
            || faults.redeliveries.lock().is_busy()
    }

    /// Edits `response` as the armed faults say.
    pub fn respond(
        mut self,
        faults: &Faults,
        agent: &str,
        response: &mut FetchResponse,
        waiting: &mut Stashes,
    ) -> Outcome {
        let mut pass = Pass {
            faults,
            budget: Budget::default(),
            waiting,
            outcome: Outcome::default(),
            soonest: None,
        };
        let mut delivers = false;
        for topic in &mut response.responses {
            let name: &str = &topic.topic;
            let candidates = faults.candidates(agent, Point::Consume, name);
            for data in &mut topic.partitions {
                let key = key_of((name, data.partition_index));
                if let Some(&from) = self.offsets.get(&key).filter(|_| data.error_code == 0) {
                    let place = Place {
                        agent,
                        topic: name,
                        partition: data.partition_index,
                        key,
                        agents_key: key_of((agent, key)),
                        from,
                    };
                    pass.treat(&place, &candidates, self.stashes.0.remove(&key), data);
                }
                delivers |= data.records.as_ref().is_some_and(|records| !records.is_empty());
            }
        }
        let wait = pass.soonest.filter(|_| !delivers).unwrap_or_default().min(RECHECK);
        Outcome { wait, ..pass.outcome }
    }
}

/// A partition, and the offset that the client asked for.
struct Place<'a> {
    agent: &'a str,
    topic: &'a str,
    partition: i32,
    key: u64,
    /// A hash of the agent and `key`, for state that is kept separately for each agent.
    agents_key: u64,
    from: i64,
}

/// The work on one response.
struct Pass<'a> {
    faults: &'a Faults,
    budget: Budget,
    waiting: &'a mut Stashes,
    outcome: Outcome,
    /// The time until the first of the delays is over.
    soonest: Option<Duration>,
}

impl Pass<'_> {
    fn treat(
        &mut self,
        place: &Place<'_>,
        candidates: &[Candidate],
        stash: Option<Stash>,
        data: &mut PartitionData,
    ) {
        let until = stash.as_ref().map(|stash| stash.until);
        if let Some(stash) = stash {
            stash.put_before(data);
            self.outcome.changed_response = true;
        }
        let records = data.records.clone().unwrap_or_default();
        let Some(batches) = batch::split(&records) else {
            return candidates.iter().for_each(Candidate::count_undecodable);
        };
        let Some(next) = batches.last().map(|last| last.last_offset() + 1) else { return };
        let begun = self.faults.moves.lock().begun(place.agents_key, place.from);
        if candidates.is_empty() && begun.is_none() {
            self.faults.moves.lock().forget(place.agents_key, place.from..next);
            return self.note_delivery(
                place,
                |offset| (place.from..next).contains(&offset),
                Vec::new(),
            );
        }

        let aborted = data.aborted_transactions.as_deref().unwrap_or_default();
        let judge = Judge::new(self.faults, place, candidates, begun, &mut self.budget);
        let mut delivery: Delivery = judge.all(&batches, aborted);
        let stashed: usize = self.waiting.0.values().map(|stash| stash.batches.len()).sum();
        let may_wait = until.is_none_or(|until| Instant::now() < until)
            && stashed + records.len() <= MAX_STASH_BYTES;
        let lacks_overtakers = delivery.reorder(self.faults, place, next, may_wait);
        self.outcome.disconnects |= delivery.disconnects;
        self.soonest = self.soonest.into_iter().chain(delivery.delay).min();
        let selected = delivery.take_repeats();
        self.note_delivery(place, |offset| delivery.has(offset), selected);

        let Some(edited) = delivery.assemble(&batches, place.from) else { return };
        if lacks_overtakers && edited.is_empty() {
            let whole = batches.iter().map(Batch::bytes).map(Bytes::len).sum();
            let stash = Stash {
                from: place.from,
                next,
                batches: Bytes::copy_from_slice(&records[..whole]),
                aborted: aborted.to_vec(),
                until: until.unwrap_or_else(|| Instant::now() + MAX_HOLD),
            };
            self.waiting.0.insert(place.key, stash);
        }
        (data.records, self.outcome.changed_response) = (Some(edited), true);
    }

    fn note_delivery(&self, place: &Place<'_>, has: impl Fn(i64) -> bool, selected: Vec<Selected>) {
        let partition = (place.topic, place.partition);
        self.faults.redeliveries.lock().note_delivery(place.agent, partition, has, selected);
    }
}

impl Stash {
    fn put_before(self, data: &mut PartitionData) {
        let later = data.records.take().unwrap_or_default();
        data.records = Some([self.batches, later].concat().into());
        if !self.aborted.is_empty() {
            let all = data.aborted_transactions.get_or_insert_default();
            all.extend(self.aborted);
            all.sort_by_key(|aborted| aborted.first_offset);
            all.dedup();
        }
    }
}
