//! Moves along a tape: pause, step, seek, jump and play.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};

use super::tape::{Moment, Point, Tape};
use super::{Landmark, Lookups, Request, Transport};
use crate::model::Timestamp;
use crate::observe::Board;

pub const SLOWEST: f64 = 0.1;
/// Playback skips any silence that is longer than this.
const LONGEST_SILENCE: Duration = Duration::from_secs(3);
/// At any speed, the player shows a frame and handles requests after at most this many changes.
const MAX_CHANGES_PER_FRAME: u64 = 20_000;
const MARK_SLOTS: u64 = 400;

pub struct Player {
    pub tape: Tape,
    pub lookups: Lookups,
    /// Absent while a live session shows the present.
    shown: Option<Moment>,
    playing: bool,
    speed: f64,
    /// The playback time. It advances between changes too, or slow playback would never reach the
    /// next one.
    clock: Timestamp,
}

impl Player {
    pub fn new(tape: Tape) -> Self {
        let (lookups, clock) = Default::default();
        Self { tape, lookups, shown: None, playing: true, speed: 1.0, clock }
    }

    pub fn board(&self) -> Option<&Board> {
        self.shown.as_ref().map(|moment| &moment.board)
    }

    pub fn is_playing(&self) -> bool {
        self.playing
    }

    fn here(&self) -> Point {
        self.shown.as_ref().map_or(self.tape.end(), |Moment { position, board }| Point {
            position: *position,
            events: board.events,
            time: board.now,
        })
    }

    /// Carries out `request`, and returns a message for the user if there is one.
    pub fn obey(&mut self, request: &Request) -> Result<Option<String>> {
        let (start, here, end) = (self.tape.start(), self.here(), self.tape.end());
        let is_replay = self.tape.is_whole();
        let mut playing = false;
        let position = match *request {
            Request::Pause => here.position,
            Request::Resume if !is_replay => {
                (self.shown, self.playing) = (None, true);
                return Ok(None);
            }
            Request::Resume => {
                playing = true;
                if here.position == end.position {
                    self.at_time(start.time)?
                } else {
                    here.position
                }
            }
            Request::ListConversations | Request::Transcript(_) => {
                return self.look_up(request).map(|()| None);
            }
            Request::Speed(speed) => {
                self.speed = speed.max(SLOWEST);
                return Ok(None);
            }
            // Stop just before the next event, so that the findings this one raised are included.
            Request::Step(by) => {
                let events = here.events.saturating_add_signed(by);
                self.tape.last_where(|point| point.events <= events)?.position
            }
            Request::Skip(seconds) => {
                playing = is_replay && self.playing;
                let by = Duration::from_secs(seconds.unsigned_abs());
                let time = if seconds < 0 {
                    here.time - by
                } else {
                    self.time_after(here.time)?.max(here.time + by)
                };
                self.at_time(time.max(start.time))?
            }
            Request::Seek(time) if time < start.time && start.position > 0 => {
                return Ok(Some(
                    "That moment is no longer in memory; a recording would have it".to_owned(),
                ));
            }
            Request::Seek(time) => self.at_time(time.max(start.time))?,
            Request::SeekFraction(fraction) => {
                playing = is_replay && self.playing;
                let length = (end.position - start.position) as f64;
                let position = start.position + (length * fraction.clamp(0.0, 1.0)).round() as u64;
                position.max(self.at_time(start.time)?)
            }
            Request::Jump { target, forward } => match self.landmark(target, forward) {
                Some(position) => position,
                None => return Ok(Some(no_landmark(target, forward))),
            },
            _ => bail!("that needs a live bus; a replay is recorded already"),
        };
        self.show(position)?;
        (self.playing, self.clock) = (playing, self.here().time);
        Ok(None)
    }

    fn look_up(&mut self, request: &Request) -> Result<()> {
        if self.tape.is_whole() && self.lookups.last_board.is_none() {
            let last = self.tape.moment(self.tape.end().position, None)?;
            self.lookups.last_board = Some(Arc::new(last.board));
        }
        if let Request::Transcript(name) = request {
            self.lookups.transcript = Some(Arc::new(self.tape.transcript(name)?));
        } else {
            self.lookups.conversations = Some(Arc::new(self.tape.conversations()));
        }
        Ok(())
    }

    /// Advances a replay by `elapsed` of real time, scaled by its speed.
    pub fn play(&mut self, elapsed: Duration) -> Result<()> {
        let here = self.here();
        if !self.playing {
            return Ok(());
        }
        let next_time = self.time_after(here.time)?;
        if next_time.since(self.clock) > LONGEST_SILENCE {
            self.clock = next_time - LONGEST_SILENCE / 3;
        }
        let passed = Duration::try_from_secs_f64(elapsed.as_secs_f64() * self.speed)
            .unwrap_or(Duration::MAX);
        let (clock, limit) = (self.clock + passed, here.position + MAX_CHANGES_PER_FRAME);
        let reached =
            self.tape.last_where(|point| point.time <= clock && point.position <= limit)?;
        self.show(reached.position.max(here.position))?;
        self.clock = if reached.position == limit { reached.time } else { clock };
        self.playing = reached.position < self.tape.end().position;
        Ok(())
    }

    pub fn transport(&self) -> Transport {
        let (start, end) = (self.tape.start(), self.tape.end());
        let length = (end.position - start.position).max(1);
        let fraction =
            |position: u64| position.saturating_sub(start.position) as f64 / length as f64;
        // The scrub bar has `MARK_SLOTS` slots. Keep only one landmark of each kind in a slot.
        let mut last_slot = [None; 3];
        let marks = self.tape.landmarks().iter().filter(|(position, landmark)| {
            let slot = Some((position - start.position) * MARK_SLOTS / length);
            std::mem::replace(&mut last_slot[*landmark as usize], slot) != slot
        });
        Transport {
            is_live: !self.tape.is_whole(),
            paused: !self.playing,
            speed: self.speed,
            fraction: if self.shown.is_some() { fraction(self.here().position) } else { 1.0 },
            start: start.time,
            end: end.time,
            marks: Arc::new(
                marks.map(|(position, landmark)| (fraction(*position), *landmark)).collect(),
            ),
            indexing: None,
        }
    }

    fn at_time(&mut self, time: Timestamp) -> Result<u64> {
        Ok(self.tape.last_where(|point| point.time <= time)?.position)
    }

    /// The time of the first change after `time`.
    fn time_after(&mut self, time: Timestamp) -> Result<Timestamp> {
        let next = self.at_time(time)? + 1;
        Ok(self.tape.last_where(|point| point.position <= next)?.time)
    }

    fn landmark(&self, target: Landmark, forward: bool) -> Option<u64> {
        let here = self.here().position;
        let of_kind = self.tape.landmarks().iter().filter(|(_, landmark)| *landmark == target);
        let mut positions = of_kind.map(|(position, _)| *position);
        if forward {
            positions.find(|position| *position > here)
        } else {
            positions.rfind(|position| *position < here)
        }
    }

    fn show(&mut self, position: u64) -> Result<()> {
        // Rebuild the board only if the position changed. A live tape may have evicted the moment
        // that is shown, and the user can still look at it.
        if self.shown.as_ref().is_none_or(|shown| shown.position != position) {
            self.shown = Some(self.tape.moment(position, self.shown.take())?);
        }
        Ok(())
    }
}

fn no_landmark(target: Landmark, forward: bool) -> String {
    let name = match target {
        Landmark::Finding => "finding",
        Landmark::Fault => "fault",
        Landmark::Bookmark => "bookmark",
    };
    format!("No {} {name}", if forward { "later" } else { "earlier" })
}
