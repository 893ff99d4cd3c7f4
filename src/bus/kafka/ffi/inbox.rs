//! Receives what a consumer fetches. The crate's own `poll` does not say which topic an error or
//! the end of a partition belongs to, or at which offset it came.

use std::ffi::{CStr, CString, c_void};
use std::marker::PhantomData;
use std::ptr::{NonNull, null_mut};
use std::time::Duration;

use anyhow::{Result, ensure};
use rdkafka::bindings as sys;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::RDKafkaErrorCode;

use super::{OK, Queue, headers_of, millis};
use crate::bus::kafka::client::Context;
use crate::model::{Header, Timestamp};

pub struct Inbox {
    /// It is declared first so that it is dropped before the consumer.
    queue: Queue<'static>,
    consumer: BaseConsumer<Context>,
}

// SAFETY: librdkafka's queues may be used from any thread.
unsafe impl Send for Inbox {}

impl Inbox {
    pub fn new(consumer: BaseConsumer<Context>) -> Self {
        // SAFETY: the consumer is alive, and outlives the queue because of the order of the fields.
        let queue = unsafe { sys::rd_kafka_queue_new(consumer.client().native_ptr()) };
        Self { queue: Queue(queue, PhantomData), consumer }
    }

    pub fn consumer(&self) -> &BaseConsumer<Context> {
        &self.consumer
    }

    /// Forwards a partition's records to this inbox. Call it before the partition is assigned.
    pub fn attach(&self, topic: &str, partition: i32) -> Result<()> {
        let (client, name) = (self.consumer.client().native_ptr(), CString::new(topic)?);
        // SAFETY: the client and the name outlive the call.
        let source = unsafe { sys::rd_kafka_queue_get_partition(client, name.as_ptr(), partition) };
        ensure!(!source.is_null(), "cannot read partition {partition} of {topic}");
        // SAFETY: both queues are alive. Destroying our handle leaves the partition's queue as it is.
        unsafe {
            sys::rd_kafka_queue_forward(source, self.queue.0);
            sys::rd_kafka_queue_destroy(source);
        }
        Ok(())
    }

    /// An upper bound on the number of items that are waiting.
    pub fn waiting(&self) -> usize {
        // SAFETY: the queue is alive.
        unsafe { sys::rd_kafka_queue_length(self.queue.0) }
    }

    pub fn take(&self, timeout: Duration) -> Option<Fetched<'_>> {
        // SAFETY: the queue is alive, and holds only records and the errors of partitions.
        let message = unsafe { sys::rd_kafka_consume_queue(self.queue.0, millis(timeout)) };
        NonNull::new(message).map(|message| Fetched(message, PhantomData))
    }
}

/// A record, or an error in its place. Reaching the end of a partition counts as an error.
pub struct Fetched<'inbox>(NonNull<sys::rd_kafka_message_t>, PhantomData<&'inbox Inbox>);

impl Fetched<'_> {
    fn fields(&self) -> &sys::rd_kafka_message_t {
        // SAFETY: the message lives until `self` is dropped.
        unsafe { self.0.as_ref() }
    }

    fn bytes(&self, start: *mut c_void, length: usize) -> Option<&[u8]> {
        let start = NonNull::new(start).filter(|_| self.error().is_none())?;
        // SAFETY: the callers pass a pointer and a length of this message, which owns the bytes.
        Some(unsafe { std::slice::from_raw_parts(start.as_ptr().cast(), length) })
    }

    pub fn topic(&self) -> Option<&str> {
        let topic = NonNull::new(self.fields().rkt)?;
        // SAFETY: the message keeps its topic alive, and the topic owns the name.
        unsafe { CStr::from_ptr(sys::rd_kafka_topic_name(topic.as_ptr())) }.to_str().ok()
    }

    pub fn partition(&self) -> i32 {
        self.fields().partition
    }

    pub fn offset(&self) -> i64 {
        self.fields().offset
    }

    pub fn error(&self) -> Option<RDKafkaErrorCode> {
        (self.fields().err != OK).then(|| self.fields().err.into())
    }

    pub fn time(&self) -> Option<Timestamp> {
        // SAFETY: the message is alive, and the kind of timestamp is optional.
        let millis = unsafe { sys::rd_kafka_message_timestamp(self.0.as_ptr(), null_mut()) };
        (millis != -1).then(|| Timestamp::from_millis(millis))
    }

    pub fn key(&self) -> Option<&[u8]> {
        self.bytes(self.fields().key, self.fields().key_len)
    }

    pub fn body(&self) -> Option<&[u8]> {
        self.bytes(self.fields().payload, self.fields().len)
    }

    pub fn headers(&self) -> Vec<Header> {
        if self.error().is_some() {
            return Vec::new();
        }
        // SAFETY: the message is alive, and it is a record.
        unsafe { headers_of(self.0.as_ptr()) }
    }
}

impl Drop for Fetched<'_> {
    fn drop(&mut self) {
        // SAFETY: we own the message, and nothing borrows from it any more.
        unsafe { sys::rd_kafka_message_destroy(self.0.as_ptr()) }
    }
}
