//! The data that a view can read, and the figures that several views derive from it.

use std::sync::Arc;
use std::time::Duration;

use jiff::tz::TimeZone;

use super::actions::{Action, Powers, key_for};
use super::widgets::TimeAxis;
use crate::model::{Event, Fault, HitSample, Point, Preset, Timestamp};
use crate::observe::Board;
use crate::observe::board::{FaultRecord, Series};
use crate::session::{Forecast, Snapshot};

const RATE_SECONDS: i64 = 10;
const IDLE_SECONDS: i64 = 60;
/// How far outside a fault's lifetime an event that it hit may be seen. A message can be sent long
/// before the fault hits it, or be delayed until long after the fault ends.
const HIT_SLACK: Duration = Duration::from_secs(60);
/// The clock of a file without timestamps starts at zero. Times before this one are assumed to come
/// from such a clock, and are not converted to the local time zone.
const FIRST_REAL_TIME: Timestamp = Timestamp::from_millis(365 * 86_400_000);

pub struct Scene<'a> {
    pub snapshot: &'a Snapshot,
    /// The board at the moment shown.
    pub board: &'a Board,
    pub presets: &'a [Preset],
    pub powers: Powers,
    pub zone: &'a TimeZone,
    /// The span of the time axis in seconds, if the user has chosen one.
    pub span: Option<i64>,
}

impl Scene<'_> {
    /// The scene at the end of a replay, or at the present of a live session, whatever moment is
    /// shown.
    pub fn at_end(&self) -> Self {
        let board = self.snapshot.lookups.last_board.as_ref().unwrap_or(&self.snapshot.present);
        Self { board, ..*self }
    }

    pub fn format_time(&self, at: Timestamp, pattern: &str) -> String {
        let zone = if at < FIRST_REAL_TIME { TimeZone::UTC } else { self.zone.clone() };
        jiff::Timestamp::from_microsecond(at.micros()).map_or_else(
            |_| "?".to_owned(),
            |time| time.to_zoned_datetime(zone).strftime(pattern).to_string(),
        )
    }

    pub fn clock(&self, at: Timestamp) -> String {
        self.format_time(at, "%H:%M:%S")
    }

    pub fn fine_clock(&self, at: Timestamp) -> String {
        self.format_time(at, "%H:%M:%S%.3f")
    }

    /// Whole seconds since the first event; at least 1.
    pub fn elapsed(&self) -> i64 {
        let first = self.board.first_seen.unwrap_or(self.board.now);
        self.board.now.seconds().saturating_sub(first.seconds()).max(1)
    }

    /// The mean per second over the last `seconds` complete seconds.
    pub fn mean<T: Default>(
        &self,
        series: &Series<T>,
        seconds: i64,
        value: impl Fn(&T) -> f64,
    ) -> f64 {
        let (now, seconds) = (self.board.now.seconds(), seconds.min(self.elapsed()));
        let sum =
            series.between(now - seconds, now - 1).fold(0.0, |sum, (_, each)| sum + value(each));
        sum / seconds as f64
    }

    pub fn per_second<T: Default>(&self, series: &Series<T>, value: impl Fn(&T) -> f64) -> f64 {
        self.mean(series, RATE_SECONDS, value)
    }

    pub fn per_minute<T: Default>(&self, series: &Series<T>, value: impl Fn(&T) -> f64) -> f64 {
        self.mean(series, 60, value) * 60.0
    }

    pub fn is_idle<T: Default>(&self, series: &Series<T>) -> bool {
        series.between(self.board.now.seconds() - IDLE_SECONDS, i64::MAX).next().is_none()
    }

    pub fn live_faults_on<'a>(&'a self, agent: &'a str) -> impl Iterator<Item = &'a FaultRecord> {
        self.board
            .faults
            .live(self.board.now)
            .filter(move |record| record.arm.fault.selects_agent(agent))
    }

    /// Returns a test of whether a fault was active in a column of `axis`. With an `agent`, only
    /// the faults on that agent count.
    pub fn fault_columns(
        &self,
        axis: TimeAxis,
        agent: Option<&str>,
    ) -> impl Fn(u16) -> bool + use<> {
        let windows: Vec<_> = (self.board.faults.iter())
            .filter(|record| record.end() >= axis.start() && record.was_active())
            .filter(|record| agent.is_none_or(|agent| record.arm.fault.selects_agent(agent)))
            .map(|record| axis.columns(record.armed, record.end()))
            .collect();
        move |column| windows.iter().any(|window| window.contains(&column))
    }

    /// The fault that hit `event`, if it is among the hits that interceptors sampled.
    pub fn hit_on(&self, event: &Event) -> Option<(&FaultRecord, &HitSample)> {
        // Middleware reports a hit on a call under the name of the message that led to the call.
        // That message was not itself hit, so such hits are skipped.
        self.hits_named_after(event).find(|(record, _)| {
            let fault = &record.arm.fault;
            let on_messages = |point| matches!(point, Point::Publish | Point::Consume);
            event.from_interceptor
                || fault.check().is_ok_and(|kind| fault.points(kind).any(on_messages))
        })
    }

    /// The sampled hits on `event`, and on the calls that it led to.
    pub fn hits_named_after(
        &self,
        event: &Event,
    ) -> impl Iterator<Item = (&FaultRecord, &HitSample)> {
        let in_time = |record: &&FaultRecord| {
            record.armed - HIT_SLACK <= event.seen && event.seen <= record.end() + HIT_SLACK
        };
        self.board.faults.iter().rev().filter(in_time).filter_map(|record| {
            Some((record, record.samples.iter().find(|sample| event.is_named(&sample.event))?))
        })
    }

    /// Who would refuse `fault` and why, if every interceptor would. Returns `None` for a fault
    /// that is armed, so that it can always be switched off.
    pub fn refusal_of(&self, fault: &Fault) -> Option<String> {
        let refusal = Forecast::refusal(fault, &self.snapshot.present, self.powers.signs);
        refusal.filter(|_| self.armed_as(fault).is_none())
    }

    /// The fault with this definition that is armed now, whatever moment is shown.
    pub fn armed_as(&self, fault: &Fault) -> Option<&FaultRecord> {
        let present = &self.snapshot.present;
        present
            .faults
            .live(present.now)
            .find(|record| record.disarmed.is_none() && record.arm.fault == *fault)
    }

    /// The name of the preset that defines `fault`, or else the fault's kind.
    pub fn name_of<'a>(&'a self, fault: &'a Fault) -> &'a str {
        let preset = self.presets.iter().find(|preset| preset.fault == *fault);
        preset.map_or(&fault.kind, |preset| &preset.name)
    }

    /// Events still in memory, newest first.
    pub fn latest(&self) -> impl Iterator<Item = &Arc<Event>> {
        self.board.recent.iter().rev()
    }

    /// Why the board has no events, and what to do next.
    pub fn why_no_events(&self) -> (String, String) {
        let (snapshot, board) = (self.snapshot, self.board);
        let (why, next) = if let Some((place, reason)) = &board.first_unreadable {
            ("Messages arrive, but none can be read as an event", format!("{place}: {reason}"))
        } else if !self.powers.live {
            let (play, step) = (key_for(Action::Pause), key_for(Action::Step(1)));
            (
                "No events up to this moment",
                format!("{play} plays or pauses, and {step} steps to the next event."),
            )
        } else if !snapshot.health.connected {
            (
                "The bus cannot be reached",
                "The tap keeps trying, and goes on where it left off.".to_owned(),
            )
        } else if snapshot.health.topics == 0 && !snapshot.health.behind {
            (
                "No topic to watch yet",
                "Topics are picked up as they appear. Check --topic, and your right to read them."
                    .to_owned(),
            )
        } else {
            ("Waiting for the first event", "Send your agents some work, or start with --from 10m to read what is already there.".to_owned())
        };
        (why.to_owned(), next)
    }
}
