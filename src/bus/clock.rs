//! The broker's clock, estimated from the timestamps that it puts on our messages.

use std::sync::atomic::{AtomicI64, Ordering};
use std::time::SystemTime;

use crate::model::Timestamp;

/// It equals the local clock until corrected, and always if the broker does not stamp messages.
#[derive(Default)]
pub struct BrokerClock {
    ahead_micros: AtomicI64,
}

impl BrokerClock {
    pub fn now(&self) -> Timestamp {
        let local = Timestamp::from(SystemTime::now());
        Timestamp::from_micros(
            local.micros().saturating_add(self.ahead_micros.load(Ordering::Relaxed)),
        )
    }

    /// Call this when a message is confirmed. `sent` is the local time when it was sent, and
    /// `stamped` is the broker's timestamp for it.
    pub fn correct(&self, sent: Timestamp, stamped: Option<Timestamp>) {
        if let Some(stamped) = stamped {
            self.ahead_micros
                .store(offset(sent, stamped, SystemTime::now().into()), Ordering::Relaxed);
        }
    }
}

/// The smallest clock offset that explains the timestamp: zero if it lies within the round trip.
fn offset(sent: Timestamp, stamped: Timestamp, confirmed: Timestamp) -> i64 {
    stamped.micros().saturating_sub(stamped.clamp(sent, confirmed.max(sent)).micros())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slow_round_trip_is_not_mistaken_for_a_wrong_clock() {
        let [sent, confirmed] = [1000, 9000].map(Timestamp::from_micros);
        let offsets =
            [5000, 20_000, 400].map(|stamp| offset(sent, Timestamp::from_micros(stamp), confirmed));
        assert_eq!(offsets, [0, 11_000, -600]);
    }
}
