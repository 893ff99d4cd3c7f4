//! Reads the source, and lets the faults decide each message's fate.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{mpsc, watch};

use super::Route;
use crate::bus::Subscription;
use crate::fault::Traffic;
use crate::intercept::engine::{Engine, Pause, Strike};
use crate::intercept::middleware::Treatment;
use crate::model::{FaultKind, Message, Point, Position};

const POLL: Duration = Duration::from_millis(100);

pub struct Parcel {
    pub message: Message,
    pub copies: u32,
    /// They run from its arrival, so the delays of messages in a row overlap.
    pub pauses: Vec<Pause>,
    pub reorder: Option<Strike>,
    /// Absent if a `crash` fault leaves it unacknowledged.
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
            Traffic::message(Point::Publish, &message),
        );
        let roll = |kinds: &dyn Fn(FaultKind) -> bool, traffic| {
            self.engine.strikes_among(kinds, traffic, None)
        };
        while let Some(failure) = roll(&|kind| kind == FaultKind::Error, &going).pop() {
            failure.count_hit();
            std::thread::sleep(POLL);
        }

        // A fault that selects both ends of the relay gets one roll, at the first.
        let on_the_way = |kind| !matches!(kind, FaultKind::Error | FaultKind::Crash);
        let mut strikes = roll(&on_the_way, &coming);
        strikes.extend(roll(&on_the_way, &going).into_iter().filter(|it| !it.selects(&coming)));
        let crash = roll(&|kind| kind == FaultKind::Crash, &coming).pop();

        let Treatment { message, deliveries, delays, reorder, lost_ack, .. } =
            Treatment::by(strikes, message);
        let take_effect = |strike: Option<Strike>| {
            strike.filter(|_| deliveries > 0).inspect(Strike::count_hit).is_some()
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
