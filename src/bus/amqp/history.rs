//! A tap's position in the RabbitMQ stream that keeps the history of one of our topics.

use std::time::{Duration, Instant, SystemTime};

use compact_str::ToCompactString;
use lapin::message::Delivery;
use lapin::types::{AMQPValue, FieldTable};

use super::convert::{self, STREAM_OFFSET};
use super::topology::{table, text};
use crate::bus::Start;
use crate::model::{Gap, Message, Position, Text, Timestamp};

/// AMQP cannot ask where a stream ends, so a pause this long is taken for the end.
const QUIET: Duration = Duration::from_millis(100);

pub struct History {
    pub topic: Text,
    /// `None` for the beginning.
    since: Option<Timestamp>,
    /// True until the first connection, which can start at the stream's end without using a clock.
    from_now: bool,
    next: Option<i64>,
    resumed: Timestamp,
    heard: Instant,
    caught_up: bool,
}

impl History {
    pub fn new(topic: &str, start: Start) -> Self {
        Self {
            topic: topic.into(),
            since: start.moment(SystemTime::now().into()),
            from_now: start == Start::Now,
            next: None,
            resumed: Timestamp::default(),
            heard: Instant::now(),
            caught_up: false,
        }
    }

    /// The arguments for a consumer that resumes from this position.
    pub fn resume(&mut self) -> FieldTable {
        let from_now = std::mem::take(&mut self.from_now);
        self.resumed = SystemTime::now().into();
        (self.heard, self.caught_up) = (Instant::now(), from_now);
        let offset = match (self.next, self.since) {
            (Some(next), _) => AMQPValue::LongLongInt(next),
            _ if from_now => text("next"),
            (None, Some(since)) => AMQPValue::Timestamp((since.micros() / 1_000_000).max(0) as u64),
            (None, None) => text("first"),
        };
        table([(STREAM_OFFSET, offset)])
    }

    pub fn read(&mut self, delivery: Delivery) -> (Option<Gap>, Message) {
        let headers = delivery.properties.headers().as_ref();
        let offset =
            headers.and_then(|headers| convert::integer(headers.inner().get(STREAM_OFFSET)?));
        let offset = offset.or(self.next).unwrap_or_default();
        let gap = self.next.filter(|next| *next != offset).map(|next| Gap {
            topic: self.topic.clone(),
            reason: "its stream was trimmed or replaced before the tap had read it".to_owned(),
            missed: u64::try_from(offset - next).ok(),
        });
        (self.next, self.heard) = (Some(offset + 1), Instant::now());
        let position = Position { partition: "0".into(), offset: offset.to_compact_string() };
        let message = Message { topic: self.topic.clone(), position, ..convert::message(delivery) };
        // A busy stream never pauses, so the tap has also caught up once it reads a message sent
        // since it connected. The upper bound stops a writer whose clock is ahead from triggering
        // that early.
        let meanwhile = self.resumed..=SystemTime::now().into();
        self.caught_up |= message.time.is_some_and(|time| meanwhile.contains(&time));
        (gap, message)
    }

    /// Call this after a round trip to the broker during which nothing was delivered.
    pub fn handle_silence(&mut self) {
        self.caught_up |= self.heard.elapsed() >= QUIET;
    }

    pub fn is_behind(&self) -> bool {
        !self.caught_up
    }
}
