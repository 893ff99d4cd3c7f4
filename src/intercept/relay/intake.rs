//! Reads the source, and lets the faults decide each message's fate.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{mpsc, watch};

use super::Route;
use crate::bus::Subscription;
use crate::fault::{Effect, Traffic};
use crate::intercept::engine::{Engine, Pause, PendingHit};
use crate::intercept::middleware::{Reorder, Treatment};
use crate::model::{Message, Point, Position};

const POLL: Duration = Duration::from_millis(100);

/// When the relay rolls for a fault.
#[derive(Clone, Copy, PartialEq)]
enum Stage {
    /// Rolled before sending, and again after each failure, as if a producer were retrying.
    Attempt,
    /// Rolled once, for the [`Treatment`] of the message.
    OnTheWay,
    /// Rolled once, for the acknowledgement to the source.
    Settling,
}

fn stage(effect: &Effect) -> Option<Stage> {
    match effect {
        Effect::Error(_) => Some(Stage::Attempt),
        Effect::Latency(_)
        | Effect::Edit(_)
        | Effect::Drop
        | Effect::Duplicate { .. }
        | Effect::Reorder { .. }
        | Effect::LostAck => Some(Stage::OnTheWay),
        Effect::Crash => Some(Stage::Settling),
        // The first is refused, and the others are for calls only.
        Effect::Disconnect
        | Effect::RateLimit(_)
        | Effect::Hang
        | Effect::Truncate(_)
        | Effect::SlowStream { .. } => None,
    }
}

pub struct Parcel {
    pub message: Message,
    pub copies: u32,
    /// Its delays. They start when the message arrives, so those of consecutive messages overlap.
    pub pauses: Vec<Pause>,
    pub reorder: Option<Reorder>,
    /// The position to acknowledge. `None` if a `crash` fault leaves the message unacknowledged.
    pub settles: Option<Position>,
}

pub struct Intake {
    pub subscription: Arc<dyn Subscription>,
    pub engine: Arc<Engine>,
    pub route: Arc<Route>,
    pub stop: watch::Receiver<bool>,
}

impl Intake {
    /// Returns when it is stopped, or after the message on which the relay is to crash.
    pub fn run(&self, parcels: &mpsc::Sender<Parcel>) {
        while !*self.stop.borrow() && !parcels.is_closed() {
            let Some(message) = self.subscription.receive(POLL) else { continue };
            let parcel = self.treat(&message);
            let crashes = parcel.settles.is_none();
            if parcels.blocking_send(parcel).is_err() || crashes {
                return;
            }
        }
    }

    fn treat(&self, consumed: &Message) -> Parcel {
        self.engine.note_read(None, consumed.topic());
        let message = Message { topic: self.route.to.clone(), ..consumed.clone() };
        let (coming, going) = (
            Traffic::message(Point::Consume, consumed),
            Traffic::message(Point::Publish, &message).coming_from(consumed.topic()),
        );
        let roll = |now: Stage, traffic| {
            self.engine.pending_hits_among(|effect| stage(effect) == Some(now), traffic, None)
        };
        while let Some(failure) = roll(Stage::Attempt, &going).pop() {
            failure.count_hit();
            std::thread::sleep(POLL);
        }

        // A fault that selects both the consume and the publish is rolled once, on consume.
        let mut pending_hits = roll(Stage::OnTheWay, &coming);
        let on_the_way = |effect: &Effect| stage(effect) == Some(Stage::OnTheWay);
        pending_hits.extend(self.engine.pending_hits_after(on_the_way, &coming, &going));
        let crash = roll(Stage::Settling, &coming).pop();

        let Treatment { message, deliveries, delays, reorder, lost_ack, failure: _ } =
            Treatment::by(pending_hits, message);
        let take_effect = |pending_hit: Option<PendingHit>| {
            pending_hit.filter(|_| deliveries > 0).inspect(PendingHit::count_hit).is_some()
        };
        Parcel {
            message,
            copies: deliveries + u32::from(take_effect(lost_ack)),
            pauses: delays.before(),
            reorder,
            settles: (!take_effect(crash)).then(|| consumed.position.clone()),
        }
    }
}
