//! Learns the workflow of agents that name no recipients, and finds the conversations that deviate
//! from it.
//!
//! A *step* is a topic, or one type of event on a topic. A *handover* is a conversation's move from
//! one step to the next. A *log* is a step that conversations keep returning to, such as a topic
//! that every stage writes to.
//!
//! The workflow learns from a conversation once it has gone silent, and undoes that if the
//! conversation continues. `docs/workflow.md` has the rules.

mod chart;
mod course;
mod declared;
mod doubts;
mod exposure;
mod gate;
mod habit;
mod lag;
mod linking;
mod map;
mod position;
mod recurrence;
mod repeats;
mod run;
mod step;
mod stops;

use std::time::Duration;

pub use course::Course;
use course::Move;
pub use declared::Declared;
use exposure::Exposure;
pub use habit::SOUND_SAMPLE;
pub use linking::Linking;
use map::Map;
pub use position::Position;
pub use run::{OF_COUNTS, OF_HANDOVERS, Part};
use run::{Run, State, withdraw};

use super::board::{Change, Faults};
use super::conclusion::LEAST_PATIENCE;
use super::context::Context;
use super::conversations::{Agenda, Conversations, Listing};
use super::digest::{Digest, Keys};
use super::links::Link;
use super::look::{Look, Use};
use super::name::Name;
use super::table::joined;
use super::{Observer, Settings};
use crate::model::{BlindSpot, Cause, Event, FindingKind, Subject, Subjects, Timestamp};

/// A conversation counts as stopped only after this many times the step's slowest recent handover.
const SLOWNESS: u32 = 2;

impl Observer {
    /// Uses an event to learn which field identifies conversations, and resets the workflow if the
    /// earlier choice proves wrong. This runs before the sequencer, so a file's events are studied
    /// well before they are observed.
    pub(super) fn study(&mut self, event: &Event, keys: &Keys) {
        let (Workflow { linking, exposure, .. }, now) = (&mut self.workflow, self.axis.now());
        let Some(ties) = &event.ties else { return };
        if !linking.study((ties, keys), now, || exposure.between(now, now).is_some()) {
            return;
        }
        if !linking.is_young() && !self.workflow.map.steps.is_empty() {
            self.sight.note(None, BlindSpot { until: now, ..BlindSpot::new(Cause::Relinked, 1) });
        }
        let (_, workflow, _, mut context) = self.lend(now);
        workflow.map.unlearn().into_iter().for_each(|episode| withdraw(episode, &mut context));
        workflow.generation += 1;
        workflow.linked_in = workflow.generation;
    }

    /// Sets the conversation of an event from its `ties`, the values that may identify one. Returns
    /// false if the message is unreadable and cannot be placed, and so is not an event.
    pub(super) fn place(&mut self, event: &mut Event, keys: &mut Keys) -> bool {
        let Workflow { linking, map, unplaced_until, .. } = &mut self.workflow;
        // Until there is evidence of a pipeline, an unreadable message may match a known key just
        // by chance.
        let is_bare = event.ties.as_ref().is_some_and(|ties| ties.is_all_there_is);
        let is_too_early = is_bare && !linking.has_chosen() && !map.is_known();
        if is_too_early {
            *unplaced_until = Some(self.axis.now());
        }
        let is_event = !is_too_early && linking.apply(event, keys, &self.conversations);
        if !is_event {
            self.sight.on_unplaced(&event.message.topic, event.seen);
        }
        is_event
    }

    /// Passes an event to the workflow, and adds what that could check to `look`. `arrived` is
    /// `None` for an event from a file or a backlog.
    pub(super) fn follow(
        &mut self,
        event: &Event,
        digest: &Digest,
        link: Link,
        look: &mut Look,
        arrived: Option<Timestamp>,
    ) {
        let is_step = (event.to.is_none() || link.is_dead_letter)
            && !(event.message.topic.is_empty() || event.from_interceptor || link.is_span)
            && !(event.kind.is_call() || event.kind.is_result())
            && event.time.is_some();
        let matters = (is_step && link.opens) || !self.workflow.map.steps.is_empty();
        let Some(thread) = link.thread.filter(|_| matters) else { return };
        // Topics are fetched in any order, and the sequencer has reordered their events since. So
        // keep arrival times from going backwards.
        let latest = &mut self.workflow.latest_arrival;
        *latest = arrived.unwrap_or(*latest).max(*latest);
        let at = if arrived.is_some() { *latest } else { event.seen };
        self.workflow.is_in_backlog = arrived.is_none() && self.arrived.is_some();
        let following = if is_step {
            let (_, workflow, records, mut context) = self.lend(event.seen);
            context.link = link;
            workflow.on_step((event, digest, at), (thread, records), &mut context, look)
        } else if event.to.is_some() && !event.from_interceptor {
            self.conversations.get(thread).and_then(|it| it.workflow.0.take()).map(|_| false)
        } else {
            None
        };
        if let (Some(is_news), Some(trial)) = (following, &mut self.trial) {
            let run = self.conversations.get(thread).and_then(|it| it.workflow.0.as_deref());
            trial.on_step(event, thread, run.map(|run| (&run.course, run.generation, is_news)), at);
        }
    }

    /// Call this when some topics will no longer be read, because partial conversations would teach
    /// a wrong workflow.
    pub fn stop_learning(&mut self) {
        if self.workflow.map.declared.learn {
            self.release_all();
            self.workflow.map.declared.learn = false;
            self.workflow.on_gap();
        }
    }

    pub(super) fn show_workflow(&mut self, exact: bool) {
        if let Some(chart) = self.workflow.new_chart(exact).filter(|it| *it != self.board.workflow)
        {
            self.board.apply(Change::Workflow(chart));
        }
    }
}

pub struct Workflow {
    pub map: Map,
    pub linking: Linking,
    settings: Settings,
    exposure: Exposure,
    agenda: Agenda,
    /// Goes up at each gap or relinking. Conversations that began in an earlier generation were not
    /// seen in full.
    generation: u32,
    /// The generation of the latest relinking. Before it, events were grouped into the wrong
    /// conversations.
    linked_in: u32,
    /// How many events of tracked conversations were skipped because there was no room for their
    /// step.
    pub overflowed: u64,
    has_seen_effects: bool,
    /// The time of the last unreadable message that came before it was known how to assign one to a
    /// conversation.
    unplaced_until: Option<Timestamp>,
    latest_arrival: Timestamp,
    /// The current event is from a live tap's backlog.
    is_in_backlog: bool,
    chart: chart::Shown,
}

impl Workflow {
    pub fn new(settings: &Settings) -> Self {
        Self {
            map: Map::new(settings.workflow.clone(), settings.memory),
            linking: Linking::new(settings.memory),
            settings: settings.clone(),
            exposure: Exposure::default(),
            agenda: Agenda::new(|record| record.workflow.0.as_mut().map(|run| &mut run.listing)),
            generation: 0,
            linked_in: 0,
            overflowed: 0,
            has_seen_effects: false,
            unplaced_until: None,
            latest_arrival: Timestamp::default(),
            is_in_backlog: false,
            chart: chart::Shown::default(),
        }
    }

    pub fn on_faults(&mut self, faults: &Faults, now: Timestamp) {
        self.exposure.update(faults, now);
    }

    /// The tap missed events, so stop judging the conversations that are under way.
    pub fn on_gap(&mut self) {
        self.generation += 1;
        for step in &mut self.map.steps {
            step.exit.waiting.clear();
            step.entrance.waiting.clear();
        }
    }

    /// Whether conversations of this generation were grouped by the field that is still in use.
    pub fn was_linked(&self, generation: u32) -> bool {
        generation >= self.linked_in
    }

    /// Whether the conversation is an incomplete one from the start of the watch. That is so if it
    /// began before its identifying field was known, if it was seen only on a log, or if it stopped
    /// before the next agent was first seen working.
    pub fn is_fragment(&self, course: &Course) -> bool {
        let Some((first, furthest)) = course.visits.first().zip(course.furthest()) else {
            return false;
        };
        let step = &self.map[furthest.step];
        self.linking.was_guessed(self.map[first.step].key, first.first)
            || (course.visits.len() == 1 && step.is_log() && step.usually_comes_later())
            || (step.exit.opened_after(furthest.first)
                && step.must_go_on()
                && !step.declares(step::Duty::GoOn)
                && self.harms(course).is_none())
    }

    /// Whether enough has been learned or declared to raise findings of this kind.
    pub fn checks(&self, kind: FindingKind) -> bool {
        (OF_HANDOVERS | OF_COUNTS).contains(kind) && self.map.is_known()
    }

    /// The subjects for which it can follow the messages of `topic` without reading their bodies.
    pub fn sees_on(&self, topic: &str) -> Subjects {
        let is_step = self.map.steps.iter().any(|step| step.topic == topic && step.is_linked());
        // If some events have an `effect`, unreadable ones may have one too, so duplicates cannot
        // be ruled out.
        let of_counts =
            OF_COUNTS - Subjects::from(FindingKind::DuplicateEffect).only_if(self.has_seen_effects);
        (OF_HANDOVERS | of_counts).only_if(is_step && self.map.is_known())
    }

    /// The kinds of finding that the faults armed during a conversation could cause. `None` if no
    /// fault was armed.
    pub fn harms(&self, course: &Course) -> Option<Subjects> {
        // Extend the period, because a fault may hit the next agent while it works on the last
        // event.
        let next = course.furthest().map_or(Duration::ZERO, |visit| self.map[visit.step].slowest);
        self.exposure.between(course.began(), course.last + next)
    }

    pub fn position(&self, course: &Course) -> Position {
        let harms = self.harms(course).unwrap_or_default();
        self.map.position(course, harms.contains(FindingKind::DuplicateEffect))
    }

    /// How long a conversation must be silent to count as stopped. The wait is the same whether it
    /// stopped at a step or passed it, so that conversations are learned from in time order.
    pub fn patience(&self, course: &Course) -> Duration {
        let slowest = course.visits.iter().map(|visit| self.map[visit.step].slowest).max();
        LEAST_PATIENCE.max(slowest.unwrap_or_default() * SLOWNESS)
    }

    /// Adds an event to its conversation's run. Returns whether the event is new (not a copy), or
    /// `None` if the conversation is not tracked.
    fn on_step(
        &mut self,
        (event, digest, at): (&Event, &Digest, Timestamp),
        (thread, records): (u64, &mut Conversations),
        context: &mut Context<'_>,
        look: &mut Look,
    ) -> Option<bool> {
        let link = context.link;
        if link.opens {
            self.agenda.tidy(records);
        }
        let record = records.get(thread)?;
        let (part, turns) = (&mut record.workflow.0, &mut record.r#loop);
        if part.is_none() && !link.opens {
            return None;
        }
        let is_failure = link.is_dead_letter || event.kind.is_failure();
        let Some(step) = self.map.step_of(event, &digest.keys, is_failure) else {
            part.as_mut()?.course.is_overlong = true;
            self.overflowed += 1;
            return Some(true);
        };
        let stamp = digest.keys.id.or(event.ts.map(|ts| ts.micros() as u64));
        let mut next = Move {
            step,
            at: at.min(context.clock()),
            mark: joined([digest.keys.payload, stamp.unwrap_or(0)]) as u32,
            is_stamped: stamp.is_some(),
            is_copy: link.is_copy,
            payload: digest.keys.payload,
        };
        // A key such as a customer number is reused for one piece of work after another. Start a
        // new run if the old one has finished.
        part.take_if(|run| {
            run.state == State::Closed
                && run.course.is_reopened_by(&next)
                && self.map.has_finished(&run.course)
        });
        let run = part.get_or_insert_with(|| self.begin(event, digest));
        // A live event is timed by its arrival, and one from a backlog by when it was sent. If the
        // tap falls behind between two events, keep the later one from being placed first.
        if event.seen >= run.sent {
            (run.sent, next.at) = (event.seen, next.at.max(run.course.last));
        }
        run.is_from_backlog |= self.is_in_backlog;
        self.map[step].has_unreadable_events |= event.is_salvaged;
        let is_news = self.advance(run, next, context);
        if is_news {
            run.event.clone_from(&digest.name);
        }
        run.tokens = run.tokens.saturating_add(event.tokens());
        run.cost += event.cost.unwrap_or(0.0);
        run.course.is_dead_lettered |= link.is_dead_letter;
        run.course.has_effect |= event.effect.is_some();
        self.map[step].names_effects |= event.effect.is_some();
        self.has_seen_effects |= run.course.has_effect;
        let due = run.course.last + self.patience(&run.course);
        self.agenda.add(thread, &mut run.listing, due);
        self.check_cap(run, turns, step, context);
        if !is_failure && self.was_linked(run.generation) {
            self.check_counts((thread, run), step, event, turns.is_stuck(), context);
            self.add_checks(&run.course, step, event, context, look);
        }
        Some(is_news)
    }

    fn begin(&self, event: &Event, digest: &Digest) -> Box<Run> {
        Box::new(Run {
            course: Course::default(),
            generation: self.generation,
            state: State::Moving,
            sent: Timestamp::default(),
            is_from_backlog: false,
            lesson: None,
            listing: Listing::default(),
            conversation: event.conversation.as_deref().map(Name::new),
            event: digest.name.clone(),
            tokens: 0,
            cost: 0.0,
            loss: None,
            repeat: None,
            runaway: None,
            fruitless: Vec::new(),
            has_left_its_cycle: false,
        })
    }

    /// Moves the conversation to its next step. Returns whether the event is new (not a copy).
    fn advance(&mut self, run: &mut Run, next: Move, context: &mut Context<'_>) -> bool {
        let (map, course, Move { step, at, .. }) = (&mut self.map, &mut run.course, next);
        let is_current = run.generation >= self.linked_in;
        if let Some(lesson) = run.lesson.take().filter(|_| is_current) {
            map.take_back(course, lesson);
        }
        map[step].events += 1;
        let had_stopped = std::mem::replace(&mut run.state, State::Moving) != State::Moving;
        let is_new_step = course.visit(step).is_none();
        if let Some(from) = course.furthest().copied().filter(|_| at >= course.last && is_current) {
            let (stood_at, came) = map.stand(course, from.step);
            let goes_round = !next.is_copy
                && !is_new_step
                && step != stood_at
                && map[step].most_rounds > 0
                && !map[step].is_log();
            if goes_round || (is_new_step && !map[stood_at].is_beside(step)) {
                map[stood_at].exit.pass(came, at, had_stopped);
            }
            if is_new_step {
                map[step].entrance.pass(course.began(), at, had_stopped);
            }
            if self.exposure.between(course.began(), at).is_none() {
                // Until the final steps are known, this may be a late repeat of one, and not a slow
                // handover.
                let may_be_over = self.is_in_backlog && step == course.latest && !map.is_known();
                if is_new_step || !(may_be_over || map.has_finished(course)) {
                    map[stood_at].note_pause(course.last, at);
                }
                let previous = if map[course.latest].is_log() { stood_at } else { course.latest };
                if previous != step && !next.is_copy && (is_new_step || !map[step].is_log()) {
                    map.note_route(previous, step, true);
                }
                if is_new_step && previous != from.step {
                    map.note_route(from.step, step, false);
                }
            }
        }
        let width = course.width;
        let is_news = course.add(next, map);
        if !is_new_step && is_news && self.exposure.between(course.began(), at).is_none() {
            map[step].note_another(course.width > width);
        }
        if let Some(episode) = run.loss.take_if(|_| is_news) {
            withdraw(episode, context);
        }
        is_news
    }

    fn add_checks(
        &self,
        course: &Course,
        step: step::StepId,
        event: &Event,
        context: &Context<'_>,
        look: &mut Look,
    ) {
        // An event with an unreadable body may be any step of its topic, or may have had an
        // `effect`.
        if event.is_salvaged && !self.map[step].is_linked() {
            return;
        }
        let has_effects = self.has_effects(course, step);
        let (step, is_known) = (&self.map[step], self.map.is_known());
        let follows = is_known && course.visits.len() > 1;
        let mut own = Look::default();
        own.add(
            OF_HANDOVERS - Subject::Conversations,
            Use::checked_if(follows || step.must_go_on()),
        );
        own.add(Subject::Conversations, Use::Noted);
        own.add(FindingKind::Loop, Use::checked_if(follows));
        if has_effects {
            own.add(FindingKind::DuplicateEffect, Use::Checked);
        }
        for kind in [
            FindingKind::LostEvent,
            FindingKind::Stall,
            FindingKind::Loop,
            FindingKind::DuplicateEffect,
        ] {
            if own.checked.contains(kind) && !context.mutes(kind, &event.agent) {
                look.checked |= kind;
            }
        }
        look.read |= own.read.only_if(!event.is_salvaged);
    }
}
