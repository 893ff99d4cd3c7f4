//! Forwards everything that a live session sees to `explore`, which judges its trials from that.

use super::Witness;
use super::interpreter::Interpretation;
use crate::explore::fleet::Seen;
use crate::model::{Entry, Timestamp, Unreadable};
use crate::observe::{Change, Observer};

/// The channel's capacity. When it is full, the session blocks and its taps fall behind.
const MAX_WAITING: usize = 100_000;

pub struct Testimony {
    sender: flume::Sender<(Timestamp, Seen)>,
    now: Timestamp,
}

impl Testimony {
    /// Drop the receiver before stopping the session, which could otherwise block on a full
    /// channel.
    pub fn new() -> (Self, flume::Receiver<(Timestamp, Seen)>) {
        let (sender, receiver) = flume::bounded(MAX_WAITING);
        (Self { sender, now: Timestamp::default() }, receiver)
    }

    fn send(&self, seen: Seen) {
        let _ = self.sender.send((self.now, seen));
    }
}

impl Witness for Testimony {
    /// Events are sent from `on_changes` instead, once the observer has found their conversations.
    fn on_interpretation(&mut self, interpretation: &Interpretation, at: Timestamp) {
        self.now = at;
        self.send(match interpretation {
            Interpretation::Command(command, _) => Seen::Command(command.clone()),
            Interpretation::Status(status, _) => Seen::Status(status.clone()),
            Interpretation::Unreadable(message) => Seen::Unreadable(message.clone()),
            Interpretation::Other(entry) => match &**entry {
                Entry::Gap(gap) => Seen::Gap(gap.clone().into()),
                Entry::Unread(topics) => Seen::Unread(topics.clone()),
                Entry::Skipped { place, reason } => {
                    Seen::Unreadable(Unreadable::skipped(place.clone(), reason.clone()).into())
                }
                _ => return,
            },
            _ => return,
        });
    }

    fn on_changes(&mut self, changes: &[Change], _: &Observer) {
        for change in changes {
            if let Change::Event(event) = change {
                self.send(Seen::Event(event.clone()));
            }
        }
    }
}
