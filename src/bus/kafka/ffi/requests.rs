//! Two read-only requests of the admin API. Unlike the consumer's own lookups, they give a separate
//! result for each partition or topic, so one failure does not hide the others.

use std::ffi::{CStr, CString, c_char};
use std::marker::PhantomData;
use std::ptr::NonNull;
use std::time::Duration;

use anyhow::{Context as _, Result, ensure};
use rdkafka::bindings as sys;
use rdkafka::client::Client;
use rdkafka::error::RDKafkaErrorCode;
use rdkafka::{ClientContext, TopicPartitionList};

use super::{OK, Queue, millis};
use crate::model::Text;

/// librdkafka always answers within a request's timeout. This only guards against a bug in it.
const GRACE: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Isolation {
    /// A partition ends where its oldest open transaction begins.
    Committed,
    Uncommitted,
}

pub(super) struct Options(pub(super) *mut sys::rd_kafka_AdminOptions_t);

impl Options {
    pub(super) fn new(client: &Client<impl ClientContext>, timeout: Duration) -> Self {
        let mut cause: [c_char; 256] = [0; 256];
        let any = sys::rd_kafka_admin_op_t::RD_KAFKA_ADMIN_OP_ANY;
        // SAFETY: the client is alive, and librdkafka writes at most `cause.len()` bytes.
        unsafe {
            let options = sys::rd_kafka_AdminOptions_new(client.native_ptr(), any);
            let (timeout, size) = (millis(timeout), cause.len());
            sys::rd_kafka_AdminOptions_set_request_timeout(
                options,
                timeout,
                cause.as_mut_ptr(),
                size,
            );
            Self(options)
        }
    }
}

impl Drop for Options {
    fn drop(&mut self) {
        // SAFETY: we own the options, and a request keeps a copy of its own.
        unsafe { sys::rd_kafka_AdminOptions_destroy(self.0) }
    }
}

pub(super) struct Reply<'queue>(pub(super) NonNull<sys::rd_kafka_event_t>, PhantomData<&'queue ()>);

impl<'queue> Reply<'queue> {
    pub(super) fn wait(queue: &'queue Queue<'_>, timeout: Duration) -> Result<Self> {
        // SAFETY: the queue is alive.
        let event = unsafe { sys::rd_kafka_queue_poll(queue.0, millis(timeout + GRACE)) };
        let reply = Self(NonNull::new(event).context("no answer")?, PhantomData);
        // SAFETY: the event is alive.
        let code = unsafe { sys::rd_kafka_event_error(reply.0.as_ptr()) };
        ensure!(code == OK, "{}", RDKafkaErrorCode::from(code));
        Ok(reply)
    }
}

impl Drop for Reply<'_> {
    fn drop(&mut self) {
        // SAFETY: we own the event, and all that was needed from it has been copied.
        unsafe { sys::rd_kafka_event_destroy(self.0.as_ptr()) }
    }
}

/// A `ListOffsets` request in flight. Several can be in flight at once.
pub struct OffsetRequest<'client> {
    queue: Queue<'client>,
    timeout: Duration,
}

impl<'client> OffsetRequest<'client> {
    /// Each offset in `list` is the beginning, the end, or a time in milliseconds.
    pub fn send(
        client: &'client Client<impl ClientContext>,
        list: &TopicPartitionList,
        isolation: Isolation,
        timeout: Duration,
    ) -> Self {
        use sys::rd_kafka_IsolationLevel_t as Level;
        let level = match isolation {
            Isolation::Committed => Level::RD_KAFKA_ISOLATION_LEVEL_READ_COMMITTED,
            Isolation::Uncommitted => Level::RD_KAFKA_ISOLATION_LEVEL_READ_UNCOMMITTED,
        };
        let (queue, options) = (Queue::new(client), Options::new(client, timeout));
        // SAFETY: all the pointers are alive, and librdkafka copies the list and the options.
        // Destroying a null error does nothing.
        unsafe {
            let error = sys::rd_kafka_AdminOptions_set_isolation_level(options.0, level);
            sys::rd_kafka_error_destroy(error);
            sys::rd_kafka_ListOffsets(client.native_ptr(), list.ptr(), options.0, queue.0);
        }
        Self { queue, timeout }
    }

    /// The topic, partition and offset of each that was answered. The offset is -1 where no
    /// record is as recent as the time that was asked for.
    pub fn answers(self) -> Vec<(Text, i32, i64)> {
        let Ok(reply) = Reply::wait(&self.queue, self.timeout) else { return Vec::new() };
        let mut count = 0;
        // SAFETY: the queue receives only this request's result, which owns `count` entries.
        unsafe {
            let result = sys::rd_kafka_event_ListOffsets_result(reply.0.as_ptr());
            let entries = sys::rd_kafka_ListOffsets_result_infos(result, &raw mut count);
            (0..count)
                .map(|index| {
                    &*sys::rd_kafka_ListOffsetsResultInfo_topic_partition(*entries.add(index))
                })
                // If a leader did not answer, the offset is below -1 and there is no error.
                .filter(|found| found.err == OK && found.offset >= -1)
                .map(|found| (text(found.topic), found.partition, found.offset))
                .collect()
        }
    }
}

/// # Safety
///
/// `name` must be a live C string.
pub(super) unsafe fn text(name: *const c_char) -> Text {
    // SAFETY: the caller has promised it.
    Text::from_utf8_lossy(unsafe { CStr::from_ptr(name) }.to_bytes())
}

/// Asks `broker` for each topic's id, which is zero before Kafka 2.8. It creates no topic.
pub fn topic_ids(
    client: &Client<impl ClientContext>,
    broker: i32,
    topics: &[Text],
    timeout: Duration,
) -> Result<Vec<(Text, Result<u128, RDKafkaErrorCode>)>> {
    let names = topics.iter().map(|name| CString::new(name.as_str()));
    let names = names.collect::<Result<Vec<_>, _>>()?;
    let mut pointers: Vec<_> = names.iter().map(|name| name.as_ptr()).collect();
    let (queue, options) = (Queue::new(client), Options::new(client, timeout));
    let mut cause: [c_char; 256] = [0; 256];
    // SAFETY: all the pointers are alive, and librdkafka copies the names and the options.
    unsafe {
        sys::rd_kafka_AdminOptions_set_broker(options.0, broker, cause.as_mut_ptr(), cause.len());
        let list = sys::rd_kafka_TopicCollection_of_topic_names(pointers.as_mut_ptr(), names.len());
        sys::rd_kafka_DescribeTopics(client.native_ptr(), list, options.0, queue.0);
        sys::rd_kafka_TopicCollection_destroy(list);
    }
    let (reply, mut count) = (Reply::wait(&queue, timeout)?, 0);
    // SAFETY: the queue receives only this request's result, which owns `count` entries and all
    // that they point to. An entry is null if the broker left its topic out.
    unsafe {
        let result = sys::rd_kafka_event_DescribeTopics_result(reply.0.as_ptr());
        let entries = sys::rd_kafka_DescribeTopics_result_topics(result, &raw mut count);
        let topics = (0..count).map(|index| *entries.add(index)).filter(|topic| !topic.is_null());
        let read = |topic| {
            let error = sys::rd_kafka_TopicDescription_error(topic);
            let id = if error.is_null() {
                let id = sys::rd_kafka_TopicDescription_topic_id(topic);
                let high = sys::rd_kafka_Uuid_most_significant_bits(id) as u64;
                let low = sys::rd_kafka_Uuid_least_significant_bits(id) as u64;
                Ok(u128::from(high) << 64 | u128::from(low))
            } else {
                Err(sys::rd_kafka_error_code(error).into())
            };
            (text(sys::rd_kafka_TopicDescription_name(topic)), id)
        };
        Ok(topics.map(read).collect())
    }
}
