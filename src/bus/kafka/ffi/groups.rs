//! Read-only requests about consumer groups. None of them joins a group or commits for it.

use std::ffi::CString;
use std::ptr::null;
use std::time::Duration;

use anyhow::Result;
use rdkafka::ClientContext;
use rdkafka::bindings as sys;
use rdkafka::client::Client;

use super::requests::{Options, Reply, text};
use super::{OK, Queue};
use crate::model::Text;

pub struct Group {
    pub name: Text,
    /// The group has no members. A group whose consumers assign themselves partitions never has
    /// any, so it is not reported as empty.
    pub is_empty: bool,
}

/// The groups that this principal may describe, from the brokers that answer.
pub fn list(client: &Client<impl ClientContext>, timeout: Duration) -> Result<Vec<Group>> {
    let (queue, options) = (Queue::new(client), Options::new(client, timeout));
    // SAFETY: all the pointers are alive, and librdkafka copies the options.
    unsafe { sys::rd_kafka_ListConsumerGroups(client.native_ptr(), options.0, queue.0) };
    let (reply, mut count) = (Reply::wait(&queue, timeout)?, 0);
    // SAFETY: the queue receives only this request's result, which owns `count` entries.
    unsafe {
        let result = sys::rd_kafka_event_ListConsumerGroups_result(reply.0.as_ptr());
        let entries = sys::rd_kafka_ListConsumerGroups_result_valid(result, &raw mut count);
        let read = |entry| Group {
            name: text(sys::rd_kafka_ConsumerGroupListing_group_id(entry)),
            is_empty: sys::rd_kafka_ConsumerGroupListing_is_simple_consumer_group(entry) == 0
                && sys::rd_kafka_ConsumerGroupListing_state(entry)
                    == sys::rd_kafka_consumer_group_state_t::RD_KAFKA_CONSUMER_GROUP_STATE_EMPTY,
        };
        Ok((0..count).map(|index| read(*entries.add(index))).collect())
    }
}

/// An `OffsetFetch` request in flight. Several can be in flight at once.
pub struct CommitRequest<'client> {
    queue: Queue<'client>,
    timeout: Duration,
}

impl<'client> CommitRequest<'client> {
    pub fn send(
        client: &'client Client<impl ClientContext>,
        group: &str,
        timeout: Duration,
    ) -> Result<Self> {
        let name = CString::new(group)?;
        let (queue, options) = (Queue::new(client), Options::new(client, timeout));
        // SAFETY: all the pointers are alive, and librdkafka copies the request and the options.
        // With no list, it asks for every partition.
        unsafe {
            let mut request = sys::rd_kafka_ListConsumerGroupOffsets_new(name.as_ptr(), null());
            let client = client.native_ptr();
            sys::rd_kafka_ListConsumerGroupOffsets(client, &raw mut request, 1, options.0, queue.0);
            sys::rd_kafka_ListConsumerGroupOffsets_destroy(request);
        }
        Ok(Self { queue, timeout })
    }

    /// The topic, partition and offset of each of the group's commits. Empty if the request was
    /// refused.
    pub fn answers(self) -> Vec<(Text, i32, i64)> {
        let Ok(reply) = Reply::wait(&self.queue, self.timeout) else { return Vec::new() };
        let mut count = 0;
        // SAFETY: the queue receives only this request's result, which owns `count` groups. A
        // group's list is null or has `cnt` elements.
        unsafe {
            let result = sys::rd_kafka_event_ListConsumerGroupOffsets_result(reply.0.as_ptr());
            let groups =
                sys::rd_kafka_ListConsumerGroupOffsets_result_groups(result, &raw mut count);
            (0..count)
                .filter_map(|index| {
                    sys::rd_kafka_group_result_partitions(*groups.add(index)).as_ref()
                })
                .flat_map(|list| (0..list.cnt as usize).map(|index| &*list.elems.add(index)))
                .filter(|found| found.err == OK && found.offset >= 0)
                .map(|found| (text(found.topic), found.partition, found.offset))
                .collect()
        }
    }
}
