//! Sends messages.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use anyhow::{Context as _, Result, anyhow};
use rdkafka::Message as _;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{
    BaseRecord, DeliveryResult, Producer as _, ProducerContext, ThreadedProducer,
};
use tokio::sync::oneshot;

use super::admin;
use super::client::{Clients, Context};
use crate::bus::{Delivery, Producer, TopicSpec};
use crate::model::{Message, Timestamp};

const DEFAULTS: [(&str, &str); 5] = [
    ("linger.ms", "0"),
    ("message.timeout.ms", "8000"),
    ("queue.buffering.max.kbytes", "16384"),
    // Let the broker say what is too large.
    ("message.max.bytes", "16777216"),
    ("partitioner", "murmur2_random"),
];

type Outcome = Result<Option<Timestamp>, KafkaError>;

struct Reports {
    failed: Arc<AtomicU64>,
    /// The mock confirms every message with one made-up time, in 1970.
    embedded: bool,
}

impl ProducerContext for Context<Reports> {
    type DeliveryOpaque = Box<oneshot::Sender<Outcome>>;

    fn delivery(&self, result: &DeliveryResult<'_>, waiter: Self::DeliveryOpaque) {
        self.state.failed.fetch_add(u64::from(result.is_err()), Ordering::Relaxed);
        let _ = waiter.send(match result {
            Ok(_) if self.state.embedded => Ok(None),
            Ok(message) => Ok(message.timestamp().to_millis().map(Timestamp::from_millis)),
            Err((error, _)) => Err(error.clone()),
        });
    }
}

pub struct KafkaProducer {
    inner: Arc<ThreadedProducer<Context<Reports>>>,
    failed: Arc<AtomicU64>,
}

impl KafkaProducer {
    /// Without `is_idempotent`, a retry by this producer could look like a duplicate in the user's
    /// system.
    pub fn new(clients: &Clients, is_idempotent: bool) -> Result<Self> {
        let idempotence = ("enable.idempotence", if is_idempotent { "true" } else { "false" });
        let defaults = [&DEFAULTS[..], &[idempotence]].concat();
        let failed = Arc::new(AtomicU64::new(0));
        let reports = Reports { failed: Arc::clone(&failed), embedded: clients.embedded };
        Ok(Self {
            inner: Arc::new(clients.create(&defaults, reports, ThreadedProducer::client)?),
            failed,
        })
    }

    /// Whether all of `topics` exist.
    pub fn finds(&self, topics: &[TopicSpec]) -> Result<bool> {
        Ok(admin::absent(self.inner.client(), topics.iter().collect())?.is_empty())
    }
}

impl Producer for KafkaProducer {
    fn send(&self, message: &Message) -> Result<Delivery> {
        let (waiter, outcome) = oneshot::channel();
        let mut record =
            BaseRecord::<[u8], [u8], _>::with_opaque_to(message.topic(), Box::new(waiter));
        record.key = message.key();
        record.payload = message.body.as_deref();
        if !message.headers.is_empty() {
            let add = |headers: OwnedHeaders, (key, value)| headers.insert(Header { key, value });
            record.headers = Some(message.headers().fold(OwnedHeaders::new(), add));
        }
        let (topic, producer) = (message.topic.clone(), Arc::downgrade(&self.inner));
        // After a fatal error, messages fail only as purged; the client keeps the cause.
        let explain = move |error: KafkaError| {
            let fatal = producer.upgrade().and_then(|producer| producer.client().fatal_error());
            explain(&topic, fatal.map(|(code, _)| code).or(error.rdkafka_error_code()))
        };
        self.inner.send(record).map_err(|(error, _)| explain(error))?;
        Ok(Box::pin(
            async move { outcome.await.context("the producer has stopped")?.map_err(explain) },
        ))
    }

    fn flush(&self, timeout: Duration) {
        let _ = self.inner.flush(timeout);
    }

    fn failed(&self) -> u64 {
        self.failed.load(Ordering::Relaxed)
    }

    fn waiting(&self) -> u64 {
        self.inner.in_flight_count().max(0) as u64
    }
}

fn explain(topic: &str, code: Option<RDKafkaErrorCode>) -> anyhow::Error {
    use RDKafkaErrorCode as Code;
    let cause = match code {
        Some(Code::TopicAuthorizationFailed | Code::ClusterAuthorizationFailed) => {
            "not authorised; this principal needs Write on it".to_owned()
        }
        Some(Code::MessageTimedOut) => "the broker did not confirm in time".to_owned(),
        Some(code) => code.to_string(),
        None => "the client gave no reason".to_owned(),
    };
    anyhow!("cannot write to {topic}: {cause}")
}
