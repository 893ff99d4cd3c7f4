//! Applies `publish` faults to a Produce request and its response.

mod partition;
#[cfg(test)]
mod tests;

use std::time::Duration;

use anyhow::Result;
use bytes::Bytes;
use indexmap::IndexMap;
use kafka_protocol::error::ResponseError;
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::produce_response::{PartitionProduceResponse, TopicProduceResponse};
use kafka_protocol::messages::{ProduceRequest, ProduceResponse, TopicName};
pub use partition::Gaps;
use partition::{Fate, Partition};

use super::faults::Faults;
use super::wire::{Call, Decoded};
use crate::intercept::delays::Delays;
use crate::intercept::engine::{Pause, PendingHit};
use crate::model::{Point, Text};

/// Pending hits that are counted only once the broker has stored this partition's batch.
struct Unconfirmed {
    topic: TopicName,
    partition: i32,
    pending_hits: Vec<PendingHit>,
}

/// An extra Produce request with duplicates, which the sidecar sends after the client's request.
pub struct Copies {
    pub frame: Bytes,
    pub times: u32,
    batches: Vec<Unconfirmed>,
}

/// What is left to do once the request has been edited.
#[derive(Default)]
pub struct Plan {
    changed: bool,
    delays: Vec<Delays>,
    /// Partitions that were taken out of the request, and what the client is told of each.
    refused: Vec<(TopicName, i32, ResponseError)>,
    lost_acks: Vec<Unconfirmed>,
    pub copies: Vec<Copies>,
}

impl Plan {
    /// Edits `request` as the armed faults say.
    pub fn make(
        faults: &Faults,
        agent: &str,
        gaps: &mut Gaps,
        request: &mut Decoded<ProduceRequest>,
    ) -> Result<Self> {
        let mut plan = Self::default();
        let mut copies: IndexMap<(Text, u32), Vec<(Unconfirmed, Bytes)>> = IndexMap::new();
        let acknowledged = request.body.acks != 0;
        request.body.topic_data.retain_mut(|TopicProduceData { name, partition_data, .. }| {
            let candidates = faults.candidates(agent, Point::Publish, name);
            let had_partitions = !partition_data.is_empty();
            partition_data.retain_mut(|PartitionProduceData { index, records, .. }| {
                let partition = Partition {
                    faults,
                    candidates: &candidates,
                    topic: name,
                    index: *index,
                    acknowledged,
                };
                let Fate { replacement, refusal, delays, lost_ack, duplicates } =
                    partition.decide(&records.clone().unwrap_or_default(), gaps);
                let here = |pending_hits| Unconfirmed {
                    topic: name.clone(),
                    partition: *index,
                    pending_hits,
                };
                plan.changed |= replacement.is_some() || refusal.is_some();
                *records = replacement.or(records.take());
                plan.delays.extend(delays);
                plan.refused.extend(refusal.map(|error| (name.clone(), *index, error)));
                if !lost_ack.is_empty() {
                    plan.lost_acks.push(here(lost_ack));
                }
                for (batch, pending_hits, times) in duplicates {
                    let fault = (pending_hits[0].id().into(), times);
                    copies.entry(fault).or_default().push((here(pending_hits), batch));
                }
                refusal.is_none()
            });
            !had_partitions || !partition_data.is_empty()
        });
        for ((_, times), batches) in copies {
            plan.copies.push(Copies::of(request, times, batches)?);
        }
        Ok(plan)
    }

    pub fn changed_request(&self) -> bool {
        self.changed
    }

    pub fn concerns_response(&self) -> bool {
        !(self.refused.is_empty()
            && self.lost_acks.is_empty()
            && self.copies.is_empty()
            && self.delays.is_empty())
    }

    /// They all start now, so a request waits as long as its slowest record.
    pub fn pauses_before(&self) -> Vec<Pause> {
        self.delays.iter().flat_map(Delays::before).collect()
    }

    pub fn pauses_after(&self, took: Duration) -> Vec<Pause> {
        self.delays.iter().flat_map(|delays| delays.after(took)).collect()
    }

    /// Builds the client's response from the broker's `frame`. That is `None` if every partition
    /// was refused, so that nothing was sent to the broker.
    pub fn respond(&self, call: Call, frame: Option<Bytes>) -> Result<Bytes> {
        let mut response = match frame {
            Some(frame) if self.refused.is_empty() && self.lost_acks.is_empty() => {
                return Ok(frame);
            }
            Some(frame) => Decoded::response(&frame, call)?,
            None => Decoded::answer(call, ProduceResponse::default()),
        };
        for lost in &self.lost_acks {
            if let Some(stored) = lost.confirm(&mut response.body) {
                *stored = failure(lost.partition, ResponseError::RequestTimedOut);
            }
        }
        let topics = &mut response.body.responses;
        for (name, partition, error) in &self.refused {
            let place = topics.iter().position(|topic| topic.name == *name).unwrap_or_else(|| {
                topics.push(TopicProduceResponse::default().with_name(name.clone()));
                topics.len() - 1
            });
            topics[place].partition_responses.push(failure(*partition, *error));
        }
        response.frame()
    }
}

fn failure(partition: i32, error: ResponseError) -> PartitionProduceResponse {
    PartitionProduceResponse::default()
        .with_index(partition)
        .with_error_code(error.code())
        .with_base_offset(-1)
}

impl Unconfirmed {
    /// If `response` says that the batch was stored, counts the hits and returns the partition's
    /// part of the response.
    fn confirm<'a>(
        &self,
        response: &'a mut ProduceResponse,
    ) -> Option<&'a mut PartitionProduceResponse> {
        let stored = (response.responses.iter_mut())
            .filter(|topic| topic.name == self.topic)
            .flat_map(|topic| &mut topic.partition_responses)
            .find(|answer| answer.index == self.partition && answer.error_code == 0)?;
        self.pending_hits.iter().for_each(PendingHit::count_hit);
        Some(stored)
    }
}

impl Copies {
    /// One request for each copy, so that none is larger than what the broker took from the client.
    fn of(
        original: &Decoded<ProduceRequest>,
        times: u32,
        batches: Vec<(Unconfirmed, Bytes)>,
    ) -> Result<Self> {
        let mut topics: IndexMap<TopicName, Vec<_>> = IndexMap::new();
        for (place, batch) in &batches {
            let data = PartitionProduceData::default().with_index(place.partition);
            topics
                .entry(place.topic.clone())
                .or_default()
                .push(data.with_records(Some(batch.clone())));
        }
        let topic =
            |(name, data)| TopicProduceData::default().with_name(name).with_partition_data(data);
        let request = ProduceRequest::default()
            .with_transactional_id(None)
            .with_acks(original.body.acks)
            .with_timeout_ms(original.body.timeout_ms)
            .with_topic_data(topics.into_iter().map(topic).collect());
        let batches: Vec<_> = batches.into_iter().map(|(place, _)| place).collect();
        if request.acks == 0 {
            batches.iter().flat_map(|batch| &batch.pending_hits).for_each(PendingHit::count_hit);
        }
        Ok(Self { frame: original.with_body(request).frame()?, times, batches })
    }

    /// Handles the broker's response to one copy. A record is one hit, however many copies it has.
    pub fn confirm(&mut self, call: Call, frame: &Bytes) -> Result<()> {
        let mut response = Decoded::<ProduceResponse>::response(frame, call)?;
        self.batches.retain(|batch| batch.confirm(&mut response.body).is_none());
        Ok(())
    }
}
