//! A producer that is drained by a background task.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use parking_lot::{Condvar, Mutex};
use tokio::sync::oneshot;
use tokio::time::Instant;

use crate::bus::{Delivery, Producer};
use crate::model::Message;

const MAX_WAITING_BYTES: usize = 16 << 20;
const SEND_TIMEOUT: Duration = Duration::from_secs(8);

#[derive(Default)]
struct Counts {
    waiting_bytes: usize,
    failed: u64,
}

#[derive(Default)]
struct Account {
    counts: Mutex<Counts>,
    settled: Condvar,
}

/// A message waiting to be sent. If it is dropped without being settled, it counts as failed.
pub struct Parcel {
    pub message: Message,
    /// When to stop trying.
    pub deadline: Instant,
    waiter: Option<oneshot::Sender<Result<()>>>,
    account: Arc<Account>,
}

impl Parcel {
    pub fn settle(mut self, outcome: Result<()>) {
        self.tell(outcome);
    }

    fn tell(&mut self, outcome: Result<()>) {
        let Some(waiter) = self.waiter.take() else { return };
        let mut counts = self.account.counts.lock();
        counts.waiting_bytes -= weight(&self.message);
        counts.failed += u64::from(outcome.is_err());
        let topic = &self.message.topic;
        let _ = waiter.send(outcome.with_context(|| format!("cannot write to {topic}")));
        self.account.settled.notify_all();
    }
}

impl Drop for Parcel {
    fn drop(&mut self) {
        if self.waiter.is_some() {
            self.tell(Err(anyhow!("the producer has stopped")));
        }
    }
}

fn weight(message: &Message) -> usize {
    message.size() + size_of::<Parcel>()
}

pub fn producer_channel() -> (Arc<dyn Producer>, flume::Receiver<Parcel>) {
    let (parcels, receiver) = flume::unbounded();
    (Arc::new(ChannelProducer { parcels, account: Arc::default() }), receiver)
}

struct ChannelProducer {
    parcels: flume::Sender<Parcel>,
    account: Arc<Account>,
}

impl Producer for ChannelProducer {
    fn send(&self, message: &Message) -> Result<Delivery> {
        let mut counts = self.account.counts.lock();
        ensure!(
            counts.waiting_bytes < MAX_WAITING_BYTES,
            "cannot write to {}: too much is waiting to be sent",
            message.topic
        );
        counts.waiting_bytes += weight(message);
        drop(counts);
        let (waiter, outcome) = oneshot::channel();
        let _ = self.parcels.send(Parcel {
            message: message.clone(),
            deadline: Instant::now() + SEND_TIMEOUT,
            waiter: Some(waiter),
            account: Arc::clone(&self.account),
        });
        // These brokers' confirmations carry no timestamp.
        Ok(Box::pin(async { outcome.await.context("the producer has stopped")?.map(|()| None) }))
    }

    fn flush(&self, timeout: Duration) {
        let (mut counts, settled) = (self.account.counts.lock(), &self.account.settled);
        settled.wait_while_for(&mut counts, |counts| counts.waiting_bytes > 0, timeout);
    }

    fn failed(&self) -> u64 {
        self.account.counts.lock().failed
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_full_queue_refuses_at_once_and_what_is_abandoned_counts_as_failed() {
        let (producer, parcels) = producer_channel();
        let large = Message::new("orders", vec![0; MAX_WAITING_BYTES]);
        let first = producer.send(&large).unwrap();
        assert!(producer.send(&large).is_err());
        drop(parcels.recv());
        assert_eq!((first.await.is_err(), producer.failed()), (true, 1));

        let second = producer.send(&large).unwrap();
        parcels.recv().unwrap().settle(Ok(()));
        assert_eq!((second.await.is_ok(), producer.failed()), (true, 1));
    }
}
