//! One trial on a fleet, from the arming of its faults to its outcome.

use std::time::Duration;

use super::Fleet;
use super::baseline::Progress;
use super::sites::site_key;
use super::slice::Slice;
use super::traffic::{Conversation, step_of};
use crate::explore::case::{Breach, CaseId, Harm, Observation, Outcome};
use crate::explore::judge::{self, Reading, Rule};
use crate::explore::site::{Injection, Span};
use crate::explore::story::{self, step_name};
use crate::model::{
    BlindSpot, Cause, Check, Event, FaultKind, FindingKind, Point, ProbeResult, Slot, Text,
    Timestamp,
};
use crate::observe::Board;

/// Of each flow. They show that later work has passed where the trial's has not.
const MOST_CONTROLS: usize = 3;
/// Interceptors say hello every five seconds, so a slice that looks this far back hears from all.
pub const LOOK_BACK: Duration = Duration::from_secs(6);
/// An event that a fault has held up comes a little after the fault's end.
const SLACK: Duration = Duration::from_millis(300);
/// Retries that come no faster than this many in a second are waiting for the outage to end.
const PATIENT_TRIES_PER_SECOND: f64 = 4.0;

const UNANSWERED_BESIDE_DEAD_LETTER: &str = "the conversation has a dead letter, but another of its \
    messages had no answer; check that sending the dead letter again finishes that work too";

pub struct Trial {
    pub number: u64,
    pub case: CaseId,
    pub faults: Vec<Injection>,
    pub flows: u64,
    /// The lane to which its faults are confined, if they are.
    pub lane: Option<char>,
    /// No other trial runs in its flows, and every conversation there is its own.
    pub is_alone: bool,
    pub ids: Vec<Text>,
    pub armed: Timestamp,
    /// It gives up if its last fault has had no hit by then.
    pub patience: Timestamp,
    pub first_hit: Option<Timestamp>,
    /// When its faults were told to end, and when the interceptors had ended them.
    pub disarming: Option<Timestamp>,
    pub disarmed: Option<Timestamp>,
    /// It is not judged again before this.
    pub not_before: Timestamp,
    pub probes: Option<Vec<ProbeResult>>,
}

impl Trial {
    pub fn last(&self) -> &Injection {
        self.faults.last().expect("a trial has a fault")
    }

    pub fn has_outage(&self) -> bool {
        self.faults.iter().any(|fault| fault.span == Span::Outage)
    }

    /// Whether its faults can touch a conversation of this flow and lane that is active at `at`.
    pub fn reaches(&self, flow: u64, lane: Option<char>, at: Timestamp) -> bool {
        self.flows & flow != 0
            && (self.is_alone || self.lane == lane)
            && self.disarmed.is_none_or(|disarmed| at <= disarmed + SLACK)
    }
}

impl Fleet {
    pub(super) fn conversations_of(&self, trial: &Trial) -> impl Iterator<Item = &Conversation> {
        let number = Some(trial.number);
        self.traffic.conversations.values().filter(move |it| it.owner == number)
    }

    /// The conversations of these flows that no fault has touched, newest first.
    pub(super) fn controls(&self, flows: u64) -> impl Iterator<Item = &Conversation> {
        let since = self.traffic.conversations.values().rev();
        since
            .take_while(|it| it.began > self.baseline.end)
            .filter(move |it| it.owner.is_none() && self.baseline.flow_of(it) & flows != 0)
    }

    pub(super) fn progress(&self, conversation: &Conversation) -> Progress {
        self.baseline.progress(conversation, &self.judge.settings)
    }

    pub(super) fn is_stuck(&self, conversation: &Conversation, now: Timestamp) -> bool {
        conversation.is_silent(now, self.baseline.quiet * 2)
            && self.progress(conversation) == Progress::Unfinished
    }

    /// `live` is the session's own board.
    pub(super) fn observe(&self, trial: &Trial, live: &Board) -> Observation {
        if let Some(reason) = self.spoiler(trial, live) {
            return Outcome::NotJudged(reason).into();
        }
        let own: Vec<_> = self.conversations_of(trial).collect();
        let board = self.slice(trial, &own, live.now).judge((self.judge.observer)());
        if self.has_hit_another_s_work(trial, &board) {
            return Outcome::Disturbed.into();
        }
        let was_retried = trial.last().site.point == Point::Publish
            || own.iter().any(|it| retries(it, trial.last()));
        let samples = own.iter().map(|it| (*it, trial.flows, trial.last().site.per_second));
        // Among all the conversations of a trial that runs alone, a rare step may be no detour.
        let is_detour = |step: &Text| !trial.is_alone && !self.baseline.steps.contains(step);
        let detours = self.reach.injections(samples, is_detour, &self.lanes);
        Observation {
            outcome: self.outcome(trial, &own, &board, was_retried),
            was_retried,
            detours,
        }
    }

    /// What other than its own faults may have shaped the trial.
    fn spoiler(&self, trial: &Trial, live: &Board) -> Option<String> {
        if self.traffic.overflowed.is_some_and(|at| at >= trial.armed) {
            return Some("there was more traffic than can be kept; narrow it with --topic".into());
        }
        let mut foreign = live.faults.iter().filter(|it| !self.own_ids.contains(&it.arm.id));
        let arm = &foreign.find(|it| it.end() > trial.armed && it.hits() > 0)?.arm;
        Some(format!("{} armed another fault; disarm it, or use another --namespace", arm.operator))
    }

    fn slice<'a>(
        &'a self,
        trial: &'a Trial,
        own: &[&'a Conversation],
        now: Timestamp,
    ) -> Slice<'a> {
        let disarmed = trial.disarmed.unwrap_or(now);
        let slot = |fault: &Injection| Slot {
            arguments: fault.fault().arguments(),
            after: Duration::ZERO,
            lasts: trial.disarming.unwrap_or(now).since(trial.armed),
        };
        let mut plan = self.judge.plan.clone();
        plan.faults = trial.faults.iter().map(slot).collect();
        let is_sound = |it: &&Conversation| {
            it.is_silent(now, self.baseline.quiet) && self.progress(it) == Progress::Finished
        };
        let mut conversations = own.to_vec();
        for (index, flow) in
            self.baseline.flows.values().enumerate().filter(|it| trial.flows >> it.0 & 1 == 1)
        {
            // A limit such as `tokens = "2x"` compares with all of the baseline.
            conversations.extend(if self.is_judged_whole() {
                flow.samples.iter().collect()
            } else {
                flow.digest()
            });
            let controls = self.controls(1 << index).take_while(|it| it.began >= trial.armed);
            conversations.extend(controls.filter(is_sound).take(if self.is_judged_whole() {
                usize::MAX
            } else {
                MOST_CONTROLS
            }));
        }
        // A passing fault is over at its hit, but what comes of it is still its doing.
        let latest = own.iter().map(|it| it.last).filter(|_| trial.last().span == Span::Once).max();
        let notices = self.traffic.notices.iter();
        Slice {
            plan,
            baseline: &self.baseline,
            conversations,
            notices: notices.filter(|(at, _)| *at + LOOK_BACK >= trial.armed).collect(),
            ids: &trial.ids,
            armed: trial.armed,
            cooldown: disarmed.max(latest.unwrap_or_default().min(now - self.baseline.quiet)),
            end: now,
            probes: trial.probes.as_deref().unwrap_or_default(),
        }
    }

    /// Work that an earlier trial set going round may still be there to take a hit.
    fn has_hit_another_s_work(&self, trial: &Trial, board: &Board) -> bool {
        let is_another_s = |it: &&Conversation| {
            it.last >= trial.armed && it.owner.is_some_and(|owner| owner != trial.number)
        };
        let others = self.traffic.conversations.values().filter(is_another_s);
        let mut events = others.flat_map(Conversation::all);
        let samples: Vec<_> = board.faults.iter().flat_map(|record| &record.samples).collect();
        events.any(|event| samples.iter().any(|sample| event.is_named(&sample.event)))
    }

    fn outcome(
        &self,
        trial: &Trial,
        own: &[&Conversation],
        board: &Board,
        was_retried: bool,
    ) -> Outcome {
        let Some(standing) = &board.experiment else {
            return Outcome::NotJudged("the trial gave no verdict".to_owned());
        };
        let last = trial.last();
        let rule = Rule {
            defaults: &self.judge.defaults,
            must_see: trial.faults.iter().map(|fault| fault.kind.harms()).collect(),
            waived: self.waived(trial, own, board),
        };
        let unfinished = own.iter().find(|it| self.progress(it) == Progress::Unfinished);
        match (rule.read(standing), unfinished.and_then(|it| it.messages().next_back())) {
            (Reading::Failed(mut failed), _) => {
                if let Some(doubt) = self.doubt_about_losses(trial, own, board) {
                    failed.retain(|check| !rule.is_default_on(FindingKind::LostEvent, check));
                    if failed.is_empty() {
                        return doubt;
                    }
                }
                Outcome::Broke(self.breach(trial, own, board, &failed))
            }
            (Reading::Unknown(reason), _) => {
                Outcome::NotJudged(judge::missed(board).unwrap_or(reason))
            }
            (Reading::Held, Some(event)) => Outcome::NotJudged(format!(
                "the work stopped at `{}`, and no check can tell whether it was lost",
                step_name(event)
            )),
            (Reading::Held, None) if was_retried && last.kind == FaultKind::LostAck => {
                judge::repeated(last, &self.reach.playbook)
            }
            (Reading::Held, None) => Outcome::Held,
        }
    }

    /// If a dead letter may account for work that seems lost, returns the outcome to give in place
    /// of a loss.
    fn doubt_about_losses(
        &self,
        trial: &Trial,
        own: &[&Conversation],
        board: &Board,
    ) -> Option<Outcome> {
        // Beside a dead letter, a message with no answer may be lost, or may be set aside on
        // purpose with the rest of its conversation.
        if own.iter().all(|it| self.progress(it) != Progress::Unfinished)
            && self.is_confined_to_dead_letters(FindingKind::LostEvent, own, board)
        {
            return Some(Outcome::NotJudged(UNANSWERED_BESIDE_DEAD_LETTER.to_owned()));
        }
        // A dead letter that is tied to no work shows up as a conversation of its own.
        let is_untraced = |it: &&Conversation| {
            it.all().next().is_some_and(|event| self.judge.settings.is_dead_letter(event))
        };
        let newest_first = self.traffic.conversations.values().rev();
        let untraced = newest_first.take_while(|it| it.began >= trial.armed).filter(is_untraced);
        match untraced.count() as u64 {
            0 => None,
            // They may come from another trial, so this one is tried again alone.
            _ if !trial.is_alone => Some(Outcome::Disturbed),
            count => Some(Outcome::Suspicious(
                BlindSpot::new(Cause::UntracedDeadLetters, count).to_string(),
            )),
        }
    }

    /// Whether some of `own` have a dead letter, and none of the others shows a failure of `kind`.
    fn is_confined_to_dead_letters(
        &self,
        kind: FindingKind,
        own: &[&Conversation],
        board: &Board,
    ) -> bool {
        let has_dead_letter =
            |it: &&Conversation| it.all().any(|event| self.judge.settings.is_dead_letter(event));
        let (parked, others): (Vec<_>, Vec<_>) = own.iter().copied().partition(has_dead_letter);
        let found = board.findings.of_kind(kind).map(|finding| &finding.conversation);
        let deliveries = board.experiment.iter().filter(|_| kind == FindingKind::LostEvent);
        let missing = deliveries.flat_map(|standing| &standing.ledger.missing);
        let lost = missing.filter(|it| it.lost).map(|it| &it.conversation);
        let mut failed_in = found.chain(lost).flatten();
        !parked.is_empty() && !failed_in.any(|name| others.iter().any(|it| it.name == *name))
    }

    fn waived(&self, trial: &Trial, own: &[&Conversation], board: &Board) -> Vec<FindingKind> {
        let on_for = trial.disarmed.zip(trial.first_hit).map(|(end, start)| end.since(start));
        let most_tries = PATIENT_TRIES_PER_SECOND * on_for.unwrap_or_default().as_secs_f64();
        let hits = board.faults.iter().next_back().map_or(0, |record| record.hits());
        let is_waiting = trial.last().span == Span::Outage
            && trial.last().is_on_call()
            && trial.last().kind != FaultKind::Set
            && hits as f64 <= most_tries * own.len() as f64;
        // Rounds that stop while the fault is still on have a limit, however many they are.
        let end = trial.disarming.filter(|_| trial.has_outage()).unwrap_or(board.now);
        let has_limit = own.iter().all(|it| it.is_silent(end, self.baseline.quiet));
        let kinds = [
            // Whoever takes up a dead letter can finish its saga, or undo it.
            (
                self.is_confined_to_dead_letters(FindingKind::SagaIncomplete, own, board),
                FindingKind::SagaIncomplete,
            ),
            (is_waiting || has_limit, FindingKind::Loop),
        ];
        kinds.into_iter().filter(|(is_waived, _)| *is_waived).map(|(_, kind)| kind).collect()
    }

    /// Who published which step twice, if its events do not say so and an earlier hit does.
    fn unsigned_repeat<'a>(
        &self,
        board: &Board,
        check: &Check,
        events: &[&'a Event],
    ) -> Option<(&Text, &'a Text)> {
        let finding =
            story::finding_of(board, check).filter(|it| it.kind == FindingKind::DuplicateEffect)?;
        let event =
            events.iter().find(|it| it.is_named(&finding.event) && story::sender(it).is_none())?;
        let site = site_key(&step_of(event)?, Point::Publish, None);
        Some((self.search.agent_at(&site)?, step_name(event)))
    }

    fn breach(
        &self,
        trial: &Trial,
        own: &[&Conversation],
        board: &Board,
        failed: &[&Check],
    ) -> Breach {
        let witness = |check: &Check| {
            let is_named = |it: &&&Conversation| {
                check.evidence.iter().any(|example| match &example.event {
                    Some(name) => it.all().any(|event| event.is_named(name)),
                    None => example.conversation.as_ref() == Some(&it.name),
                })
            };
            let unfinished = own.iter().find(|it| self.progress(it) == Progress::Unfinished);
            own.iter().find(is_named).or(unfinished).or(own.first()).copied()
        };
        let all: Vec<&Event> = own.iter().flat_map(|it| it.all()).collect();
        let harm = |check: &&Check| -> Harm {
            let told = if check.name == FindingKind::LostEvent.name() {
                witness(check).and_then(|it| loss(it, check))
            } else {
                story::finding_of(board, check).and_then(|it| story::effect_of(it, &all))
            };
            let (victim, effect) = told.unzip();
            let mut harm = judge::harm(check, trial.last(), victim.unwrap_or_default(), effect);
            if let Some((agent, step)) = self.unsigned_repeat(board, check, &all) {
                harm.effect = format!("{agent} publishes `{step}` twice");
                harm.publisher = Some(agent.clone());
            }
            harm
        };
        let shown: Vec<_> = witness(failed[0]).into_iter().flat_map(Conversation::all).collect();
        Breach {
            harms: failed.iter().map(harm).collect(),
            evidence: story::evidence(board, failed, &shown),
        }
    }
}

/// Where the conversation's work was lost, and that in words.
fn loss(conversation: &Conversation, check: &Check) -> Option<(Text, String)> {
    let names = || check.evidence.iter().filter_map(|example| example.event.as_ref());
    let named = conversation.messages().find(|event| names().any(|name| event.is_named(name)));
    let lost = named.or_else(|| conversation.messages().next_back())?;
    Some(match &lost.to {
        Some(agent) => (agent.clone(), format!("{agent} loses the work")),
        None => (step_name(lost).clone(), format!("the work is lost after `{}`", step_name(lost))),
    })
}

/// Whether the call at the fault's site was made twice with no message in between.
fn retries(conversation: &Conversation, fault: &Injection) -> bool {
    let mut is_pending = false;
    for event in conversation.all() {
        if !event.from_interceptor {
            is_pending = false;
        } else if step_of(event).is_some_and(|it| fault.site.key.starts_with(&format!("{it} ")))
            && std::mem::replace(&mut is_pending, true)
        {
            return true;
        }
    }
    false
}
