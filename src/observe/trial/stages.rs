//! Accounts for the conversations whose events name no recipients, using their position in the
//! workflow.

use std::borrow::Cow;

use foldhash::{HashMap, HashSet};

use super::conversations::{Conversations, Outcomes, Unfinished};
use super::ledger::{Balance, Fate};
use super::{Trial, reach::Reach};
use crate::model::{BlindSpot, Cause, Event, FindingKind, Missing, Phase, Text, Timestamp};
use crate::observe::conclusion::LEAST_PATIENCE;
use crate::observe::proof::Excuses;
use crate::observe::workflow::{Course, Position, SOUND_SAMPLE, Workflow};
use crate::observe::{Board, Memory};

const MAX_CONVERSATIONS: usize = 100_000;

/// A conversation's course, the workflow's generation when it began, and whether its latest event
/// is new (not a copy). `None` once the conversation has named a recipient.
pub type Progress<'a> = Option<(&'a Course, u32, bool)>;

struct Passage {
    course: Course,
    generation: u32,
    /// The name of its latest event that was not a copy. `counts` is whether that was sent before
    /// the cooldown.
    event: Text,
    counts: bool,
    /// How many of its events from before the cooldown were followed by another event.
    /// `dead_lettered` is how many of those were followed by a dead letter.
    followed: u32,
    dead_lettered: u32,
}

pub struct Stages {
    by_thread: HashMap<u64, Passage>,
    limit: usize,
    pub overflowed: bool,
}

/// What the workflow adds to an experiment's evidence.
#[derive(Default)]
pub struct AuditResult {
    pub blind_spots: Vec<BlindSpot>,
    /// The conversations that it accounts for.
    pub threads: HashSet<u64>,
    pub outcomes: Outcomes,
}

impl Stages {
    pub fn new(memory: Memory) -> Self {
        Self {
            by_thread: HashMap::default(),
            limit: memory.scale(MAX_CONVERSATIONS),
            overflowed: false,
        }
    }

    /// `counts` is false in the cooldown.
    pub fn on_event(&mut self, event: &Event, thread: u64, progress: Progress<'_>, counts: bool) {
        let Some((course, generation, is_news)) = progress else {
            self.by_thread.remove(&thread);
            return;
        };
        if let Some(passage) = self.by_thread.get_mut(&thread) {
            if is_news {
                let is_dead = course.is_dead_lettered && !passage.course.is_dead_lettered;
                passage.followed += u32::from(passage.counts);
                passage.dead_lettered += u32::from(passage.counts && is_dead);
                (passage.event, passage.counts) = (event.name(), counts && !is_dead);
            }
            passage.course.clone_from(course);
        } else if counts && self.by_thread.len() < self.limit {
            let (course, event) = (course.clone(), event.name());
            let passage =
                Passage { course, generation, event, counts, followed: 0, dead_lettered: 0 };
            self.by_thread.insert(thread, passage);
        } else {
            self.overflowed |= counts;
        }
    }
}

/// The working state for checking each conversation against the workflow.
struct Audit<'a> {
    workflow: &'a Workflow,
    conversations: &'a Conversations,
    reach: &'a Reach,
    excuses: &'a Excuses,
    faults_began: Option<Timestamp>,
    /// The events that were reported as lost.
    lost: HashSet<&'a Text>,
    /// The steps at which conversations that no fault touched have ended.
    endings: HashSet<u16>,
    account: AuditResult,
    /// By step, how many conversations stopped at what may or may not be an ending.
    doubtful_endings: HashMap<u16, u64>,
    doubtful_repeats: HashMap<u16, u64>,
    cooldown_began: Option<Timestamp>,
    /// The most rounds after which a conversation left its cycle while the faults were still armed.
    most_rounds_survived: u16,
    /// The round counts of conversations that cycled more than healthy ones do, and were still
    /// cycling when the faults ended.
    unsettled_rounds: Vec<u16>,
}

impl Trial {
    /// Adds the workflow's handovers to `balance`.
    pub(super) fn audit_stages(
        &self,
        workflow: &Workflow,
        board: &Board,
        excuses: &Excuses,
        balance: &mut Balance<'_>,
    ) -> AuditResult {
        let is_followed = |passage: &Passage| {
            workflow.was_linked(passage.generation)
                && !workflow.is_fragment(&passage.course)
                && (passage.course.visits.len() > 1
                    || workflow.map[passage.course.latest].is_linked())
        };
        let passages = self
            .stages
            .by_thread
            .iter()
            .filter(|(_, it)| workflow.map.is_known() && is_followed(it));
        let mut passages: Vec<_> =
            passages.map(|(thread, it)| (*thread, it, workflow.position(&it.course))).collect();
        passages.sort_unstable_by_key(|(thread, passage, _)| (passage.course.last, *thread));
        let is_control = |thread| self.reach.is_exact && !self.reach.threads.contains(thread);
        let endings = passages.iter().filter(|(thread, ..)| is_control(thread)).filter_map(
            |(.., position)| match position {
                Position::Unknown(step) if workflow.map.successors(*step).is_empty() => Some(*step),
                _ => None,
            },
        );
        let mut audit = Audit {
            workflow,
            conversations: &self.conversations,
            reach: &self.reach,
            excuses,
            faults_began: self.start_of(Phase::Faults),
            lost: board.findings.of_kind(FindingKind::LostEvent).map(|it| &it.event).collect(),
            endings: endings.collect(),
            account: AuditResult::default(),
            doubtful_endings: HashMap::default(),
            doubtful_repeats: HashMap::default(),
            cooldown_began: self.start_of(Phase::Cooldown),
            most_rounds_survived: 0,
            unsettled_rounds: Vec::new(),
        };
        for (thread, passage, position) in passages {
            audit.add_handovers(thread, passage, position, balance);
            audit.add_outcome(thread, passage, position);
            if !audit.is_from_before(&passage.course) {
                audit.add_repeats(thread, &passage.course, position);
                audit.add_rounds(&passage.course, position);
            }
        }
        balance.close();
        audit.conclude(self.ran_in_full)
    }
}

impl Audit<'_> {
    /// Whether the conversation had long been idle when the faults began.
    fn is_from_before(&self, course: &Course) -> bool {
        let slowest = self.workflow.map[course.latest].slowest;
        self.faults_began.is_some_and(|began| course.last + LEAST_PATIENCE.max(slowest * 2) < began)
    }

    /// Whether a blind spot may hide the conversation's next event. Any unreadable message is
    /// enough here, because the count of findings is weighed against the count of such messages
    /// elsewhere.
    fn may_be_hidden(&self, course: &Course) -> bool {
        self.excuses.count > 0 || self.excuses.cover(course.last, Timestamp::from_micros(i64::MAX))
    }

    fn add_handovers(
        &self,
        thread: u64,
        passage: &Passage,
        position: Position,
        balance: &mut Balance<'_>,
    ) {
        let (map, sums) = (&self.workflow.map, &mut balance.sums);
        sums.sent += u64::from(passage.followed);
        sums.dead_lettered += u64::from(passage.dead_lettered);
        let Position::Short(_, step, missing) = position else { return };
        let step = self.workflow.unfollowed(&passage.course, step, missing);
        let fate = match (self.lost.contains(&passage.event), self.is_from_before(&passage.course))
        {
            (true, _) if self.may_be_hidden(&passage.course) => Fate::Hidden,
            (true, true) => Fate::LostWhenSteady,
            (true, false) => Fate::Lost,
            (false, false) if passage.counts => Fate::InFlight,
            (false, _) => return,
        };
        if !balance.waiting_threads.contains(&thread) {
            let missing = Missing {
                event: passage.event.clone(),
                from: map[step].agent.clone(),
                to: self.workflow.awaited(step, missing).unwrap_or(&map[step].name).clone(),
                conversation: self.conversations.name_of(thread),
                lost: false,
            };
            balance.missing.push((Cow::Owned(missing), fate));
        }
    }

    fn add_outcome(&mut self, thread: u64, passage: &Passage, position: Position) {
        let (map, course) = (&self.workflow.map, &passage.course);
        self.account.threads.insert(thread);
        let doubtful = match position {
            Position::Unknown(step) if course.is_overlong || !self.endings.contains(&step) => {
                Some(step)
            }
            Position::Ended | Position::Unknown(_) => {
                let window =
                    usize::from(self.faults_began.is_some_and(|began| course.last >= began));
                return self.account.outcomes.complete[window]
                    .push((course.last.since(course.began()), thread));
            }
            // This may not be a loss: a filter that never triggered in the warm-up would look the
            // same.
            Position::Short(duty, step, _) => Some(step).filter(|step| {
                !self.lost.contains(&passage.event)
                    && !map[*step].declares(duty)
                    && map[*step].habit(duty).sample() < SOUND_SAMPLE
                    && self.workflow.is_overtaken(course, position)
                    && course
                        .visits
                        .iter()
                        .all(|visit| course.rounds(visit) <= map[visit.step].most_rounds + 1)
            }),
            Position::Failed => None,
        };
        if let Some(step) = doubtful.filter(|_| !self.is_from_before(course)) {
            *self.doubtful_endings.entry(step).or_default() += 1;
        }
        self.account.outcomes.unfinished.push(Unfinished {
            thread,
            started: course.began(),
            touched: course.last,
            has_failed: position == Position::Failed,
            may_have_ended: doubtful.is_some(),
        });
    }

    /// Counts the repeated steps that may have been a duplicate effect, but could not be judged.
    fn add_repeats(&mut self, thread: u64, course: &Course, position: Position) {
        let map = &self.workflow.map;
        let harms = self.workflow.harms(course).unwrap_or_default();
        let may_be_redone = harms.contains(FindingKind::DuplicateEffect);
        for visit in &course.visits {
            let step = &map[visit.step];
            let is_open = !step.names_effects && !map.has_effect_elsewhere(course, visit.step);
            let is_new_ending = is_open
                && position == Position::Unknown(visit.step)
                && step.declaration.is_once.is_none();
            let is_reported = step.is_once() && course.repeats(visit) > 0;
            let is_repeated = visit.count > 1
                || (visit.has_twin && !self.reach.copied_topics.contains(&step.topic));
            // Any stage may act before it publishes, and a later stage may hide that it acted
            // twice.
            let is_redone =
                is_open && may_be_redone && visit.count > 1 && step.may_have_an_effect();
            if is_repeated
                && !is_reported
                && self.reach.threads.contains(&thread)
                && (is_new_ending || is_redone || self.workflow.has_effects(course, visit.step))
            {
                *self.doubtful_repeats.entry(visit.step).or_default() += 1;
            }
        }
    }

    /// Records a conversation that cycled more than healthy ones do. A cycle that ends only when
    /// the fault ends might have gone on for ever, unless another conversation left it after as
    /// many rounds while the fault was still armed.
    fn add_rounds(&mut self, course: &Course, position: Position) {
        let map = &self.workflow.map;
        // Steps that repeat after the final step are redeliveries, not a cycle.
        let is_redelivered = map.has_finished(course) && !map[course.latest].is_final();
        let unusual = course.visits.iter().filter(|visit| {
            let step = &map[visit.step];
            !is_redelivered && !step.is_log() && course.rounds(visit) > step.most_rounds.max(1)
        });
        let Some(rounds) = unusual.map(|visit| course.rounds(visit)).max() else { return };
        let is_in_a_cycle = course.visit(course.latest).is_some_and(|it| course.rounds(it) > 0);
        let has_left = position == Position::Failed || !is_in_a_cycle;
        let has_rested = |began: Timestamp| course.last + self.workflow.patience(course) < began;
        if self.cooldown_began.is_some_and(|it| has_rested(it) || (has_left && course.last < it)) {
            self.most_rounds_survived = self.most_rounds_survived.max(rounds);
        } else {
            self.unsettled_rounds.push(rounds);
        }
    }

    fn conclude(mut self, ran_in_full: bool) -> AuditResult {
        let (map, spots) = (&self.workflow.map, &mut self.account.blind_spots);
        let endings = (!self.conversations.endings_are_named()).then_some(&self.doubtful_endings);
        let endings = endings.into_iter().flatten().map(|it| (Cause::UnknownStep, it));
        let repeats = self.doubtful_repeats.iter().map(|it| (Cause::UnjudgedRepeats, it));
        for (cause, (step, count)) in endings.chain(repeats).filter(|_| ran_in_full) {
            spots.push(BlindSpot {
                topic: Some(map[*step].name.clone()),
                ..BlindSpot::new(cause, *count)
            });
        }
        spots.sort_by(|a, b| a.topic.cmp(&b.topic));
        // If leaving a cycle is a matter of chance, some conversations take longer. So allow up to
        // twice the rounds after which one was seen to leave.
        let unsettled =
            self.unsettled_rounds.iter().filter(|it| **it / 2 >= self.most_rounds_survived);
        // A declared `max_rounds` has already been checked directly.
        if let count @ 1.. = unsettled.count() as u64
            && ran_in_full
            && map.declared.max_rounds.is_none()
        {
            spots.push(BlindSpot::new(Cause::UnsettledCycle, count));
        }
        self.account
    }
}
