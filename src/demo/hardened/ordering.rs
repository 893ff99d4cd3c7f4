//! A reordering guard: an event that has overtaken another waits for it.
//!
//! It waits unacknowledged, so a crash does not lose it. The guard suits a sender whose events
//! of one conversation all come to this agent, numbered from 1.

use std::time::Duration;

use serde::{Deserialize, Serialize};

/// After this the missing event is taken for lost, and the early one goes to the dead letters.
const PATIENCE: Duration = Duration::from_secs(10);

#[derive(Debug, PartialEq, Eq)]
pub enum Turn {
    /// Also for a number that has been here before: repeats are the idempotency key's business.
    Now,
    Early,
    Overdue,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Arrivals {
    latest: u64,
}

impl Arrivals {
    pub fn admit(&mut self, seq: u64, waited: Duration) -> Turn {
        if seq <= self.latest + 1 {
            self.latest = self.latest.max(seq);
            Turn::Now
        } else if waited < PATIENCE {
            Turn::Early
        } else {
            Turn::Overdue
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Turn::{Early, Now, Overdue};
    use super::*;

    #[test]
    fn an_early_event_waits_for_its_turn_but_not_for_ever() {
        let mut arrivals = Arrivals::default();
        let turns = [2, 1, 2, 1, 4].map(|seq| arrivals.admit(seq, Duration::ZERO));
        assert_eq!(turns, [Early, Now, Now, Now, Early]);
        assert_eq!(arrivals.admit(4, PATIENCE), Overdue);
    }
}
