//! What librdkafka offers and the rdkafka crate does not, or not safely.
#![allow(unsafe_code)]

pub mod groups;
mod inbox;
mod requests;

use std::ffi::{CStr, CString, c_char, c_int};
use std::marker::PhantomData;
use std::ptr::{null, null_mut};
use std::time::Duration;

use anyhow::{Result, bail};
use bytes::Bytes;
pub use inbox::{Fetched, Inbox};
use rdkafka::ClientContext;
use rdkafka::bindings as sys;
use rdkafka::client::{Client, OAuthToken};
use rdkafka::message::BorrowedMessage;
use rdkafka::types::RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR as OK;
pub use requests::{Isolation, OffsetRequest, topic_ids};

use crate::bus::Partitioner;
use crate::model::{Header, Text};

/// A queue of our own, which must not outlive its client.
struct Queue<'client>(*mut sys::rd_kafka_queue_t, PhantomData<&'client ()>);

impl<'client> Queue<'client> {
    fn new(client: &'client Client<impl ClientContext>) -> Self {
        // SAFETY: the client is alive.
        Self(unsafe { sys::rd_kafka_queue_new(client.native_ptr()) }, PhantomData)
    }
}

impl Drop for Queue<'_> {
    fn drop(&mut self) {
        // SAFETY: this is the only handle, and the client is still alive.
        unsafe { sys::rd_kafka_queue_destroy(self.0) }
    }
}

/// Rounds up, because librdkafka takes zero to mean that it should not wait at all.
fn millis(duration: Duration) -> c_int {
    c_int::try_from(duration.as_micros().div_ceil(1000)).unwrap_or(c_int::MAX)
}

/// Where a producer with this partitioner sends `key`.
pub fn partition_of(partitioner: Partitioner, key: &[u8], partitions: i32) -> i32 {
    let choose = match partitioner {
        Partitioner::Murmur2 => sys::rd_kafka_msg_partitioner_murmur2,
        Partitioner::Crc32 => sys::rd_kafka_msg_partitioner_consistent,
        Partitioner::Fnv1a => sys::rd_kafka_msg_partitioner_fnv1a,
    };
    // SAFETY: these three read only the key, and divide by the number of partitions.
    unsafe {
        choose(null(), key.as_ptr().cast(), key.len(), partitions.max(1), null_mut(), null_mut())
    }
}

/// The crate's own accessor panics on a name that is not UTF-8, which any producer can send.
pub fn headers(message: &BorrowedMessage<'_>) -> Vec<Header> {
    // SAFETY: the pointer is valid for as long as `message` is borrowed.
    unsafe { headers_of(message.ptr()) }
}

/// # Safety
///
/// `message` must be a live record that librdkafka has fetched.
unsafe fn headers_of(message: *const sys::rd_kafka_message_t) -> Vec<Header> {
    let mut list = null_mut();
    // SAFETY: `message` is alive, and it owns the list.
    if unsafe { sys::rd_kafka_message_headers(message, &raw mut list) } != OK {
        return Vec::new();
    }
    let header = |index| {
        let (mut name, mut value, mut size) = (null(), null(), 0);
        // SAFETY: on success `name` is a C string and `value` is null or `size` bytes long. Both
        // belong to `message`, and are copied before this function returns.
        unsafe {
            let found = sys::rd_kafka_header_get_all(
                list,
                index,
                &raw mut name,
                &raw mut value,
                &raw mut size,
            );
            (found == OK).then(|| Header {
                name: Text::from_utf8_lossy(CStr::from_ptr(name).to_bytes()),
                value: (!value.is_null()).then(|| {
                    Bytes::copy_from_slice(std::slice::from_raw_parts(value.cast(), size))
                }),
            })
        }
    };
    (0..).map_while(header).collect()
}

/// A partition's low and high watermarks as of the last fetch, without making a request. Each is
/// negative until it is known.
pub fn cached_watermarks(
    client: &Client<impl ClientContext>,
    topic: &str,
    partition: i32,
) -> (i64, i64) {
    let (mut low, mut high) = (-1, -1);
    if let Ok(topic) = CString::new(topic) {
        // SAFETY: the client and the name outlive the call, which writes only the two integers.
        unsafe {
            sys::rd_kafka_get_watermark_offsets(
                client.native_ptr(),
                topic.as_ptr(),
                partition,
                &raw mut low,
                &raw mut high,
            );
        }
    }
    (low, high)
}

pub fn set_token(client: &Client<impl ClientContext>, token: &OAuthToken) -> Result<()> {
    let (value, principal) = (CString::new(&*token.token)?, CString::new(&*token.principal_name)?);
    let mut cause: [c_char; 256] = [0; 256];
    // SAFETY: librdkafka copies the strings, and writes at most `cause.len()` bytes.
    let code = unsafe {
        sys::rd_kafka_oauthbearer_set_token(
            client.native_ptr(),
            value.as_ptr(),
            token.lifetime_ms,
            principal.as_ptr(),
            null_mut(),
            0,
            cause.as_mut_ptr(),
            cause.len(),
        )
    };
    if code != OK {
        let cause: Vec<u8> = cause.iter().take_while(|c| **c != 0).map(|c| *c as u8).collect();
        bail!(
            "the token cannot be used: {}; check the token command and -X security.protocol=SASL_SSL",
            String::from_utf8_lossy(&cause)
        );
    }
    Ok(())
}
