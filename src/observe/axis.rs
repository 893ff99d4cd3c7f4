//! The single time axis on which rates, timeouts and timelines are measured.
//!
//! In a live session it is the tap's clock. In a plain file it follows the events' timestamps, and
//! advances by a fixed step for each event that has none.

use std::time::Duration;

use crate::model::{Event, Timestamp};

const STEP_WITHOUT_TIMES: Duration = Duration::from_millis(100);
/// If the tap has no lag and a message appears older than this, the sender's clock is wrong.
const BELIEVABLE_AGE: Duration = Duration::from_secs(60);
/// In a file, a longer jump forward moves the clock only when the next event confirms it.
pub const BELIEVABLE_LEAP: Duration = Duration::from_secs(3600);

#[derive(Default)]
pub struct Axis {
    now: Option<Timestamp>,
    unconfirmed_leap: bool,
}

impl Axis {
    pub fn now(&self) -> Timestamp {
        self.now.unwrap_or_default()
    }

    pub fn advance(&mut self, to: Timestamp) {
        self.now = self.now.max(Some(to));
    }

    /// The position on the axis of an event that has just reached the tap: the time it was sent if
    /// that is plausible, otherwise the time it arrived.
    pub fn on_arrival(sent: Option<Timestamp>, arrived: Timestamp, behind: bool) -> Timestamp {
        let sent = sent.unwrap_or(arrived).min(arrived);
        if behind || arrived.since(sent) < BELIEVABLE_AGE { sent } else { arrived }
    }

    /// The position on the axis of an event from a plain file. Events must come in the sequencer's
    /// order.
    pub fn in_file(&mut self, event: &Event) -> Timestamp {
        let Some(time) = event.time else {
            self.advance(self.now() + STEP_WITHOUT_TIMES);
            return self.now();
        };
        let leaps = self.now.is_some_and(|now| time.since(now) > BELIEVABLE_LEAP);
        self.unconfirmed_leap = leaps && !self.unconfirmed_leap;
        if !self.unconfirmed_leap {
            self.advance(time);
        }
        time
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(seconds: i64) -> Timestamp {
        Timestamp::from_millis(seconds * 1000)
    }

    #[test]
    fn one_event_years_ahead_does_not_move_a_file_s_clock() {
        let mut axis = Axis::default();
        let mut clock_after = |seconds| {
            axis.in_file(&Event { time: Some(at(seconds)), ..Event::default() });
            axis.now()
        };
        assert_eq!(clock_after(100), at(100));
        assert_eq!(clock_after(900_000_000), at(100));
        assert_eq!(clock_after(101), at(101));
        assert_eq!(clock_after(50_000), at(101));
        assert_eq!(clock_after(50_001), at(50_001));
    }

    #[test]
    fn live_an_old_time_is_believed_only_from_a_backlog() {
        let sent = Some(at(100));
        assert_eq!(Axis::on_arrival(sent, at(3700), true), at(100));
        assert_eq!(Axis::on_arrival(sent, at(3700), false), at(3700));
        assert_eq!(Axis::on_arrival(sent, at(50), false), at(50));
    }
}
