//! Turns events into findings and into the board that reports and the console show.
//!
//! The observer never reads a clock. Callers pass the time in, so the same input always gives the
//! same board.
//!
//! These terms are used throughout the module:
//!
//! - An event's *name* is its id or, if it has none, its position on the bus.
//! - A *key* is a 64-bit hash of a name or of other text. Tables are indexed by keys.
//! - A *thread* is the key of a conversation. Where events name no conversation, it is the key of
//!   the first event in their chain of parents.
//! - A *subject* is something that a check can be about: a kind of finding, or a measurement such
//!   as latency or cost.
//! - An *episode* is one ongoing problem. It has one finding, which later occurrences extend.
//! - A *salvaged* event was built from a message's key and headers, because the body was
//!   unreadable.

mod admission;
mod axis;
mod blame;
pub mod board;
mod checks;
mod conclusion;
mod context;
mod conversations;
mod detect;
mod digest;
mod exhibits;
mod exits;
mod links;
mod look;
mod memory;
mod name;
mod prefetch;
mod prices;
mod proof;
mod repeated_tokens;
mod rules;
mod sequencer;
mod settings;
mod sight;
mod spent;
mod table;
mod tally;
mod token_source;
mod traces;
mod trial;
mod workflow;

use std::sync::Arc;

use axis::Axis;
use board::Journaled;
pub use board::{Board, Change};
use checks::CHECK_INTERVAL;
use conversations::Conversations;
use detect::Detectors;
use detect::dead_letter::Queues;
pub use detect::schema_drift::Contract;
use digest::Digest;
pub use digest::Digested;
use exhibits::Exhibits;
use exits::Exits;
use links::{Link, Links};
use look::Look;
pub use memory::Memory;
use prices::Pricer;
pub use prices::{PriceList, Prices};
#[cfg(test)]
pub use proof::OVERLOOKED;
use repeated_tokens::RepeatedTokens;
use sequencer::Sequencer;
pub use settings::Settings;
use sight::Sight;
pub use spent::Spent;
use tally::Tally;
use token_source::TokenSources;
use traces::Traces;
use trial::Trial;
use workflow::Workflow;

use crate::model::{
    Command, CommandEnd, Event, FindingKind, Gap, Status, Subjects, Timestamp, Unread, Unreadable,
};

pub struct Observer {
    settings: Settings,
    pricer: Pricer,
    sequencer: Sequencer,
    axis: Axis,
    links: Links,
    dead_letter_queues: Queues,
    repeated_tokens: RepeatedTokens,
    token_sources: TokenSources,
    traces: Traces,
    conversations: Conversations,
    exhibits: Exhibits,
    detectors: Detectors,
    workflow: Workflow,
    sight: Sight,
    spent: Spent,
    tally: Tally,
    exits: Exits,
    /// The last miss counts read from the links and from each detector. A miss is a look-up of
    /// something that may have been evicted.
    missed: Vec<u64>,
    trial: Option<Trial>,
    since: Option<Timestamp>,
    board: Journaled,
    /// When the record being processed reached the tap.
    arrived: Option<Timestamp>,
    /// When the tap fell behind the bus. `None` while it is up to date.
    behind_since: Option<Timestamp>,
    /// When the tap last caught up.
    backlog_until: Option<Timestamp>,
    next_check: Timestamp,
}

impl Observer {
    /// Faults that ended before `since` are left off the board.
    pub fn new(settings: &Settings, since: Option<Timestamp>) -> Self {
        Self {
            settings: settings.clone(),
            pricer: Pricer::new(Prices::default(), PriceList::default(), settings.memory),
            sequencer: Sequencer::new(settings.lateness, settings.memory),
            axis: Axis::default(),
            links: Links::new(settings.memory),
            dead_letter_queues: Queues::new(settings.dead_letter.clone(), settings.memory),
            repeated_tokens: RepeatedTokens::new(settings),
            token_sources: TokenSources::new(settings.memory),
            traces: Traces::new(settings.memory),
            conversations: Conversations::new(settings.memory),
            exhibits: Exhibits::new(),
            detectors: detect::all(settings),
            workflow: Workflow::new(settings),
            sight: Sight::default(),
            spent: Spent::default(),
            tally: Tally::default(),
            exits: Exits::default(),
            missed: Vec::new(),
            trial: None,
            since,
            board: Journaled::new(Board::new(since)),
            arrived: None,
            behind_since: None,
            backlog_until: None,
            next_check: Timestamp::default(),
        }
    }

    #[must_use]
    pub fn with_prices(self, prices: Prices, list: PriceList) -> Self {
        Self { pricer: Pricer::new(prices, list, self.settings.memory), ..self }
    }

    /// Sets the subjects whose fields the user's mapping ties to specific topics.
    #[must_use]
    pub fn with_mapped_topics(self, subjects: Subjects) -> Self {
        Self { sight: Sight::new(subjects), ..self }
    }

    pub fn board(&self) -> &Board {
        &self.board
    }

    /// Returns the changes made to the board since the last call. Changes are only recorded from
    /// the first call on.
    pub fn take_changes(&mut self) -> Vec<Change> {
        self.board.take_changes()
    }

    /// Returns the events that the observer has finished with since the last call, so that another
    /// thread can free them.
    pub fn take_spent(&mut self) -> Spent {
        std::mem::take(&mut self.spent)
    }

    /// Whether the sequencer is holding live events that it will release as time passes.
    pub fn is_holding(&self) -> bool {
        self.sequencer.waiting_since().is_some()
    }

    /// Call this first for each record, with the time at which the tap saw it, if known.
    pub fn handle_arrival(&mut self, at: Option<Timestamp>) {
        self.arrived = at;
        if let Some(at) = at {
            self.axis.advance(at);
        }
        while let Some((event, arrived)) = self.sequencer.pop(at, self.is_behind()) {
            self.observe(event, arrived);
        }
    }

    pub fn handle_tick(&mut self, behind: bool) {
        if self.is_behind() {
            self.backlog_until = self.arrived;
        }
        self.behind_since = behind.then(|| self.behind_since.unwrap_or(self.axis.now()));
        let overdue = self.traces.on_tick(self.axis.now());
        self.admit_spans(overdue);
        self.handle_arrival(self.arrived);
        self.apply_now(None);
        // Run timeouts only up to the oldest event in the sequencer, and not at all during a
        // backlog. Otherwise an answer that has not been processed yet would look late.
        let settled = self.sequencer.waiting_since().unwrap_or(self.axis.now());
        let caught_up = self.backlog_until.is_none_or(|at| settled > at + self.settings.lateness);
        self.check(settled, !behind && caught_up && !self.is_closed());
        self.show_trial(false);
    }

    /// Handles a command from the control topic. `sent` is the broker's timestamp for it.
    pub fn handle_command(&mut self, command: Command, sent: Option<Timestamp>) {
        self.apply_now(Some(Change::Command { at: self.dated(sent), command }));
        self.sight.on_faults(&self.board.faults);
        self.workflow.on_faults(&self.board.faults, self.board.now);
    }

    pub fn handle_status(&mut self, status: Status, sent: Option<Timestamp>) {
        if let Status::Exit(exit) = &status {
            return self.handle_exit(exit, self.dated(sent));
        }
        if let Some(trial) = &mut self.trial {
            trial.on_status(&status, self.axis.now());
        }
        if let Status::Hello(hello) | Status::Bye(hello) = &status {
            self.traces.note_interceptor(hello);
            self.sight.on_hello(hello, self.dated(sent), self.since);
        }
        if let Status::Receipt(receipt) = &status {
            self.detectors.iter_mut().for_each(|(_, detector)| detector.on_receipt(receipt));
        } else {
            self.apply_now(Some(Change::Status { at: self.dated(sent), status }));
        }
    }

    pub fn handle_gap(&mut self, gap: Gap) {
        if self.is_closed() {
            return;
        }
        self.empty_sequencer();
        let is_dead_letter = self.dead_letter_queues.include(&gap.topic);
        let subjects = self.sight.on_gap(&gap, is_dead_letter, self.axis.now());
        self.forget_absences(subjects);
        self.apply_now(Some(Change::Gap(gap)));
    }

    /// Replaces the list of topics that the tap cannot read at the moment.
    pub fn handle_unread(&mut self, topics: Vec<Unread>) {
        if !self.is_closed() {
            // Events from a topic that has just become readable are still in the sequencer, so
            // treat them as a backlog.
            self.backlog_until = self.arrived;
            self.sight.on_unread(topics, self.axis.now());
        }
    }

    pub fn handle_unreadable(&mut self, message: Unreadable) {
        if !self.is_closed() {
            let topic = message.topic.as_ref();
            let is_dead_letter = topic.is_some_and(|topic| self.dead_letter_queues.include(topic));
            self.sight.on_unreadable(&message, is_dead_letter, self.axis.now());
        }
        self.count_unreadable(message);
    }

    /// Counts an unreadable message without recording a blind spot. Use it directly for a message
    /// that cannot have come from an agent.
    pub fn count_unreadable(&mut self, Unreadable { place, reason, .. }: Unreadable) {
        self.board.apply(Change::Unreadable { place, reason });
    }

    pub fn handle_command_end(&mut self, end: CommandEnd) {
        self.apply_now(Some(Change::CommandEnd(end)));
    }

    /// Records that the input was cut short, so later events may be missing.
    pub fn handle_early_end(&mut self, reason: &str) {
        if !self.is_closed() {
            self.release_all();
            self.sight.on_early_end(reason, self.axis.now() + CHECK_INTERVAL);
        }
    }

    pub fn handle_bookmark(&mut self, note: String) {
        self.apply_now(Some(Change::Bookmark { note }));
    }

    /// Call this when the input has ended. It processes all held events and computes the final
    /// checks.
    pub fn finish(&mut self) {
        self.release_all();
        self.apply_now(None);
        self.report_detectors();
        self.cut_trial_short();
        if self.trial.is_none() {
            self.end_sight();
        }
        self.conclude();
    }

    fn is_behind(&self) -> bool {
        self.behind_since.is_some()
    }

    /// Whether `event` was read late. If so, `arrived` says little about when it happened.
    fn is_from_backlog(&self, event: &Event, arrived: Timestamp) -> bool {
        self.is_behind() || self.sight.is_read_late(&event.message.topic, arrived)
    }

    /// After a gap, stops waiting for events that may have been sent unseen, so that they are not
    /// reported as missing.
    fn forget_absences(&mut self, subjects: Subjects) {
        self.links.on_gap();
        if subjects.contains(FindingKind::LostEvent) {
            self.workflow.on_gap();
        }
        let affected = self.detectors.iter_mut().filter(|(kind, _)| subjects.contains(*kind));
        affected.for_each(|(_, detector)| detector.on_gap(&mut self.conversations));
    }

    /// Chooses the time for a control message: usually when it arrived. While the tap is behind, as
    /// when it reads history from before it started, the time it was sent is used.
    fn dated(&self, sent: Option<Timestamp>) -> Timestamp {
        match (sent, self.arrived) {
            (Some(sent), Some(arrived)) if self.is_behind() => sent.min(arrived),
            (sent, arrived) => arrived.or(sent).unwrap_or(self.axis.now()),
        }
    }

    /// Brings the board's clock up to date, then applies `change`.
    fn apply_now(&mut self, change: Option<Change>) {
        if self.axis.now() > self.board.now {
            self.board.apply(Change::Clock(self.axis.now()));
        }
        if let Some(change) = change {
            self.board.apply(change);
        }
    }

    fn observe(&mut self, mut digested: Box<Digested>, arrived: Option<Timestamp>) {
        self.prefetch_upcoming();
        let Digested { event: shared, digest, ticket } = &mut *digested;
        let event = Arc::make_mut(shared);
        (event.arrival, event.time, event.seen) =
            (ticket.arrival, ticket.time(arrived), ticket.seen);
        if arrived.is_none() {
            let before = self.axis.now();
            event.seen = self.axis.in_file(event);
            // The file jumps far ahead, because it joins captures from different days or a clock is
            // wrong. Treat the time in between as a gap.
            if self.axis.now().since(before) > axis::BELIEVABLE_LEAP {
                self.forget_absences(Subjects::ALL);
            }
            self.apply_now(None);
            self.check(self.axis.now(), event.time.is_some());
        }
        if event.ties.is_some() && !self.place(event, &mut digest.keys) {
            return;
        }
        if let Some(was) = event.former_name() {
            self.tally.follow_renaming(&was, &event.agent);
        }
        let lacks_usage = event.tokens() == 0;
        self.repeated_tokens.filter(event, &digest.keys, &mut self.conversations);
        self.token_sources.filter(event, digest.keys.agent);
        event.cost = event.cost.or_else(|| self.pricer.cost(event, digest.keys.model));
        let is_dead_letter = self.dead_letter_queues.hold(event, digest);
        let link =
            self.links.annotate(event, &digest.keys, is_dead_letter, &mut self.conversations);
        self.apply_now(None);
        let oldest = self.board.add_event(shared);
        let event = &**shared;
        self.exhibits.add(digest.keys.name);
        let mut look = self.detect(event, digest, link);
        // Use the arrival time of a live event, so that a sender's wrong clock cannot move it into
        // another phase of an experiment.
        let live_at = arrived.filter(|at| !self.is_from_backlog(event, *at));
        let at = live_at.unwrap_or(event.seen);
        self.follow(event, digest, link, &mut look, live_at.filter(|_| !ticket.is_late));
        self.conversations.end_event(digest.name.heap());
        self.sequencer.lent = self.conversations.borrowed();
        if let Some(trial) = &mut self.trial {
            trial.on_event(event, &link, &mut look, lacks_usage, at);
        }
        self.sight.on_event(event, &digest.keys, &link, look, at);
        if let Some((oldest, oldest_bytes)) = oldest {
            *shared = oldest;
            let bytes = oldest_bytes.max(ticket.bytes);
            self.spent.add(digested, bytes);
        }
    }

    fn detect(&mut self, event: &Event, digest: &mut Digest, link: Link) -> Look {
        let (detectors, records, mut context) = self.detecting(event.seen);
        context.link = link;
        let mut look = Look::default();
        look.add_measures(event, &link);
        for (kind, detector) in detectors {
            look.add(*kind, detector.on_event(event, digest, records, &mut context));
            if look.checked.contains(*kind) && context.mutes(*kind, &event.agent) {
                look.checked = look.checked - *kind;
            }
        }
        if event.is_salvaged { look.without_body(event, &link) } else { look }
    }
}
