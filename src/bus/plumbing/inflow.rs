//! A tap that is fed by a background task.

use std::time::{Duration, Instant};

use crate::bus::{Health, Tap};
use crate::model::{Entry, MAX_MESSAGE_BYTES, Message};

const CAPACITY: usize = 256;
const STALE: Duration = Duration::from_secs(1);

/// Health goes through the same channel as the entries, so it never describes entries not yet read.
enum Item {
    Entry(Entry, Instant),
    Health(Health),
}

/// The background task's end of the channel. Sending waits while the channel is full.
pub struct Inflow(flume::Sender<Item>);

pub fn tap_channel() -> (Inflow, Box<dyn Tap>) {
    let (sender, items) = flume::bounded(CAPACITY);
    let health = Health { connected: true, behind: true, ..Health::default() };
    (Inflow(sender), Box::new(ChannelTap { items, next: None, health }))
}

impl Inflow {
    pub async fn entry(&self, entry: Entry) {
        let _ = self.0.send_async(Item::Entry(entry, Instant::now())).await;
    }

    pub async fn message(&self, message: Message) {
        let oversized = message.size() > MAX_MESSAGE_BYTES;
        self.entry(if oversized {
            Entry::oversized(message.place())
        } else {
            Entry::Message(message)
        })
        .await;
    }

    pub async fn health(&self, health: Health) {
        let _ = self.0.send_async(Item::Health(health)).await;
    }

    /// The tap has been dropped, and the task should end.
    pub fn is_closed(&self) -> bool {
        self.0.is_disconnected()
    }
}

struct ChannelTap {
    items: flume::Receiver<Item>,
    next: Option<(Entry, Instant)>,
    health: Health,
}

impl ChannelTap {
    fn look_ahead(&mut self, deadline: Instant) {
        while self.next.is_none() {
            match self.items.recv_deadline(deadline) {
                Ok(Item::Entry(entry, queued)) => self.next = Some((entry, queued)),
                Ok(Item::Health(health)) => self.health = health,
                Err(flume::RecvTimeoutError::Timeout) => break,
                Err(flume::RecvTimeoutError::Disconnected) => {
                    let problem = Some("the bus's client stopped".to_owned());
                    self.health = Health { behind: true, problem, ..Health::default() };
                    std::thread::sleep(deadline.saturating_duration_since(Instant::now()));
                    break;
                }
            }
        }
    }
}

impl Tap for ChannelTap {
    fn poll(&mut self, timeout: Duration) -> Option<Entry> {
        self.look_ahead(Instant::now() + timeout);
        self.next.take().map(|(entry, _)| entry)
    }

    fn health(&mut self) -> Health {
        self.look_ahead(Instant::now());
        let mut health = self.health.clone();
        if let Some((_, queued)) = &self.next {
            health.lag += 1 + self.items.len() as u64;
            health.behind |= queued.elapsed() > STALE;
        }
        health
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn it_is_behind_until_the_entries_before_the_good_news_are_read() {
        let (inflow, mut tap) = tap_channel();
        inflow.message(Message::new("control", "disarm")).await;
        inflow.health(Health { connected: true, ..Health::default() }).await;
        assert!(tap.health().behind);
        assert!(tap.poll(Duration::ZERO).is_some());
        assert!(!tap.health().behind);
    }
}
