//! Turns events into findings and into the board that reports and the console show.
//!
//! Time is an argument here, so the same input always gives the same board.

mod axis;
mod blame;
pub mod board;
mod context;
mod detect;
mod links;
mod prices;
mod rules;
mod sequencer;
mod settings;
mod table;
mod token_source;
mod trial;

use std::sync::Arc;
use std::time::Duration;

use axis::Axis;
pub use board::{Board, Change};
use board::{DetectorState, Journaled};
use context::Context;
use detect::Detector;
use detect::dead_letter::Queues;
pub use detect::schema_drift::Contract;
use links::Links;
use prices::Pricer;
pub use prices::Prices;
use sequencer::Sequencer;
pub use settings::Settings;
use token_source::TokenSources;
use trial::Trial;

use crate::model::{Command, Event, Gap, Status, Timestamp};

/// How often timeouts are checked and the detectors asked how they fare.
const CHECK_INTERVAL: Duration = Duration::from_secs(1);

pub struct Observer {
    settings: Settings,
    pricer: Pricer,
    sequencer: Sequencer,
    axis: Axis,
    links: Links,
    dead_letter_queues: Queues,
    token_sources: TokenSources,
    detectors: Vec<Box<dyn Detector>>,
    trial: Option<Trial>,
    board: Journaled,
    /// When the record in hand reached the tap.
    arrived: Option<Timestamp>,
    behind: bool,
    /// When the tap last caught up.
    backlog_until: Option<Timestamp>,
    next_check: Timestamp,
}

impl Observer {
    /// Faults that ended before `since` are left off the board.
    pub fn new(settings: &Settings, since: Option<Timestamp>) -> Self {
        Self {
            settings: settings.clone(),
            pricer: Pricer::new(Prices::default()),
            sequencer: Sequencer::new(settings.lateness),
            axis: Axis::default(),
            links: Links::new(),
            dead_letter_queues: Queues::new(settings.dead_letter.clone()),
            token_sources: TokenSources::new(),
            detectors: detect::all(settings),
            trial: None,
            board: Journaled::new(Board::new(since)),
            arrived: None,
            behind: false,
            backlog_until: None,
            next_check: Timestamp::default(),
        }
    }

    #[must_use]
    pub fn with_prices(self, prices: Prices) -> Self {
        Self { pricer: Pricer::new(prices), ..self }
    }

    pub fn board(&self) -> &Board {
        &self.board
    }

    /// The changes made to the board since the last call. The first call starts the journal.
    pub fn take_changes(&mut self) -> Vec<Change> {
        self.board.take_changes()
    }

    /// Whether events are waiting for time to pass.
    pub fn is_holding(&self) -> bool {
        self.sequencer.waiting_since().is_some()
    }

    /// Call this first for each record, with the time at which the tap saw it, if known.
    pub fn handle_arrival(&mut self, at: Option<Timestamp>) {
        self.arrived = at;
        if let Some(at) = at {
            self.axis.advance(at);
        }
        while let Some((event, arrived)) = self.sequencer.pop(at, self.behind) {
            self.observe(event, arrived);
        }
    }

    pub fn handle_event(&mut self, mut event: Arc<Event>) {
        if self.is_closed() {
            return;
        }
        Arc::make_mut(&mut event).seen = self.axis.on_arrival(&event, self.arrived, self.behind);
        self.sequencer.push(event, self.arrived);
    }

    pub fn handle_tick(&mut self, behind: bool) {
        if std::mem::replace(&mut self.behind, behind) {
            self.backlog_until = self.arrived;
        }
        self.handle_arrival(self.arrived);
        self.apply_now(None);
        // Nothing can be called late while its answer may still be in the backlog or held here.
        let settled = self.sequencer.waiting_since().unwrap_or(self.axis.now());
        let caught_up = self.backlog_until.is_none_or(|at| settled > at + self.settings.lateness);
        self.check(settled, !behind && caught_up && !self.is_closed());
        self.show_trial(false);
    }

    /// `sent` is the broker's time for the message.
    pub fn handle_command(&mut self, command: Command, sent: Option<Timestamp>) {
        self.apply_now(Some(Change::Command { at: self.dated(sent), command }));
    }

    pub fn handle_status(&mut self, status: Status, sent: Option<Timestamp>) {
        if let Some(trial) = &mut self.trial {
            trial.on_status(&status, self.axis.now());
        }
        if let Status::Receipt(receipt) = &status {
            self.detectors.iter_mut().for_each(|detector| detector.on_receipt(receipt));
        } else {
            self.apply_now(Some(Change::Status { at: self.dated(sent), status }));
        }
    }

    pub fn handle_gap(&mut self, gap: Gap) {
        if self.is_closed() {
            return;
        }
        self.release_all();
        self.forget_absences();
        self.apply_now(Some(Change::Gap(gap)));
    }

    pub fn handle_unreadable(&mut self, place: String, reason: String) {
        self.board.apply(Change::Unreadable { place, reason });
    }

    pub fn handle_bookmark(&mut self, note: String) {
        self.apply_now(Some(Change::Bookmark { note }));
    }

    /// The input has ended: nothing earlier can arrive now.
    pub fn finish(&mut self) {
        self.release_all();
        self.apply_now(None);
        self.report_detectors();
        self.cut_trial_short();
    }

    fn release_all(&mut self) {
        while let Some((event, arrived)) = self.sequencer.pop_early() {
            self.observe(event, arrived);
        }
    }

    fn forget_absences(&mut self) {
        self.links.on_gap();
        self.detectors.iter_mut().for_each(|detector| detector.on_gap());
    }

    /// Control history from before the tap started keeps its own time.
    fn dated(&self, sent: Option<Timestamp>) -> Timestamp {
        match (sent, self.arrived) {
            (Some(sent), Some(arrived)) if self.behind => sent.min(arrived),
            (sent, arrived) => arrived.or(sent).unwrap_or(self.axis.now()),
        }
    }

    /// Brings the board's clock up to date, then makes `change`.
    fn apply_now(&mut self, change: Option<Change>) {
        if self.axis.now() > self.board.now {
            self.board.apply(Change::Clock(self.axis.now()));
        }
        if let Some(change) = change {
            self.board.apply(change);
        }
    }

    fn observe(&mut self, mut shared: Arc<Event>, arrived: Option<Timestamp>) {
        let event = Arc::make_mut(&mut shared);
        if arrived.is_none() {
            let before = self.axis.now();
            event.seen = self.axis.in_file(event);
            // Captures from different days, or a wrong clock: nobody watched in between.
            if self.axis.now().since(before) > axis::BELIEVABLE_LEAP {
                self.forget_absences();
            }
            self.apply_now(None);
            self.check(self.axis.now(), event.time.is_some());
        }
        self.token_sources.filter(event);
        event.cost = event.cost.or_else(|| self.pricer.cost(event));
        let is_dead_letter = self.dead_letter_queues.hold(event);
        let link = self.links.annotate(event, is_dead_letter);
        if let Some(trial) = &mut self.trial {
            // A sender's wrong clock must not move an event into another phase.
            trial.on_event(event, &link, arrived.filter(|_| !self.behind).unwrap_or(event.seen));
        }
        let event = shared;
        self.apply_now(Some(Change::Event(Arc::clone(&event))));
        let mut context = Context::new(&mut self.board, &self.settings, &self.links, event.seen);
        context.link = link;
        for detector in &mut self.detectors {
            detector.on_event(&event, &mut context);
        }
    }

    fn check(&mut self, now: Timestamp, run_timeouts: bool) {
        if now < self.next_check {
            return;
        }
        self.next_check = now + CHECK_INTERVAL;
        if run_timeouts {
            let mut context = Context::new(&mut self.board, &self.settings, &self.links, now);
            self.detectors.iter_mut().for_each(|detector| detector.on_tick(&mut context));
        }
        self.report_detectors();
    }

    fn report_detectors(&mut self) {
        let states: Vec<_> = self
            .detectors
            .iter()
            .map(|detector| DetectorState {
                kind: detector.kind(),
                lacks: detector.lacks(&self.board.coverage).map(Into::into),
                evicted: detector.evicted(),
                window: detector.window(&self.board),
            })
            .collect();
        if states != self.board.detectors {
            self.board.apply(Change::Detectors(states));
        }
    }
}
