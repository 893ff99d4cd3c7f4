//! Faults on `consume`.

use std::collections::VecDeque;

use tokio::time::Instant;

use super::Interceptor;
use super::treatment::{Held, Treatment, overtake, try_hold};
use crate::fault::observed::receipt_names;
use crate::fault::reorder::Hold;
use crate::intercept::delays::{Delays, wait_out};
use crate::intercept::engine::Pause;
use crate::model::{Message, Point, Text};

/// Receives one consumer's messages through an [`Interceptor`]. Made by [`Interceptor::inbox`].
pub struct Inbox {
    interceptor: Interceptor,
    ready: VecDeque<Message>,
    /// To be waited out before the next message is handed over.
    pauses: Vec<Pause>,
    hold: Hold<Held>,
    /// The latency faults on the current message. `handed_over` is when the agent received it.
    delays: Delays,
    handed_over: Option<Instant>,
    /// The topic of the latest message, cached to avoid taking the engine's lock for each message.
    topic: Text,
}

impl Inbox {
    pub(super) fn new(interceptor: Interceptor) -> Self {
        Self {
            interceptor,
            ready: VecDeque::new(),
            pauses: Vec::new(),
            hold: Hold::default(),
            delays: Delays::default(),
            handed_over: None,
            topic: Text::default(),
        }
    }

    /// The next message for the agent, calling `receive` as often as that takes.
    ///
    /// The future that `receive` returns must be safe to cancel, as those of Kafka clients and
    /// channels are. This method then is too.
    ///
    /// # Errors
    /// Those of `receive`.
    pub async fn next<Fut, E>(&mut self, mut receive: impl FnMut() -> Fut) -> Result<Message, E>
    where
        Fut: Future<Output = Result<Message, E>>,
    {
        // On `consume`, `--factor` multiplies the time that the agent took to handle the last
        // message.
        if let Some(since) = self.handed_over.take() {
            self.pauses = std::mem::take(&mut self.delays).after(since.elapsed());
        }
        loop {
            if !self.pauses.is_empty() {
                wait_out(&self.pauses).await;
                self.pauses.clear();
            }
            if let Some(message) = self.ready.pop_front() {
                self.handed_over = (!self.delays.is_empty()).then(Instant::now);
                self.send_receipt(&message);
                return Ok(message);
            }
            let received = match self.hold.held() {
                None => {
                    let message = receive().await?;
                    if self.interceptor.engine.is_idle() {
                        self.note_topic(&message);
                        self.send_receipt(&message);
                        return Ok(message);
                    }
                    Some(message)
                }
                Some(held) => tokio::select! {
                    biased;
                    () = held.limit.over() => None,
                    message = receive() => Some(message?),
                },
            };
            let released = match received {
                Some(message) => self.admit(message),
                None => self.hold.release(),
            };
            if let Some(held) = released {
                self.ready.extend(std::iter::repeat_n(held.message, held.deliveries as usize));
            }
        }
    }

    /// Whether everything received has been handed over. Commit offsets only while this is true,
    /// or a crash would lose a message that a fault is holding back.
    pub fn is_drained(&self) -> bool {
        self.ready.is_empty() && self.hold.held().is_none()
    }

    /// Returns the held message if this one was the last to overtake it.
    fn admit(&mut self, message: Message) -> Option<Held> {
        self.note_topic(&message);
        let Treatment { message, deliveries, delays, reorder, .. } =
            Treatment::of(&self.interceptor.engine, Point::Consume, message);
        (self.pauses, self.delays) = (delays.before(), delays);
        let message = try_hold(&mut self.hold, reorder.as_ref(), message, deliveries)
            .filter(|_| deliveries > 0)?;
        let overtaken = overtake(&mut self.hold, message.topic());
        self.ready.extend(std::iter::repeat_n(message, deliveries as usize));
        overtaken
    }

    #[inline]
    fn note_topic(&mut self, message: &Message) {
        if self.topic != message.topic {
            self.topic.clone_from(&message.topic);
            self.interceptor.engine.note_read(None, &self.topic);
        }
    }

    #[inline]
    fn send_receipt(&self, message: &Message) {
        if self.interceptor.sends_receipts
            && let Some(connection) = &self.interceptor.connection
        {
            for name in receipt_names(message) {
                connection.telemetry.add_receipt(name);
            }
        }
    }
}

impl std::fmt::Debug for Inbox {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Inbox").finish_non_exhaustive()
    }
}
