//! A set of faults, and what its trials have shown.

use super::playbook::FIRST;
use super::site::Injection;
use crate::model::text::counted;
use crate::model::{FaultKind, FindingKind, Text};

/// A case is a weakness once it has broken the system in this many trials. The search gives up on
/// it after the same number of trials that did not.
pub const REPEATS: usize = 3;
const MAX_DISTURBANCES: u32 = 3;

/// An index into the search's list of cases.
pub type CaseId = usize;

/// One thing that a trial broke.
#[derive(Clone, Debug, Default)]
pub struct Harm {
    /// The name of the check that failed.
    pub check: String,
    /// The agent or step that was harmed.
    pub victim: Text,
    /// If `victim` is a step, the agent that publishes it, once a hit has revealed that.
    pub publisher: Option<Text>,
    /// What happened, as the main clause of a sentence.
    pub effect: String,
    pub remedy: String,
}

#[derive(Clone, Debug, Default)]
pub struct Breach {
    /// The most serious harm comes first. Never empty.
    pub harms: Vec<Harm>,
    pub evidence: Vec<String>,
}

#[derive(Clone, Debug)]
pub enum Outcome {
    Held,
    Broke(Breach),
    /// The text says what could not be seen, and how to fix that.
    NotJudged(String),
    /// Like `NotJudged`, but there are signs of harm, so the exploration cannot pass.
    Suspicious(String),
    /// The fault turns out not to work at its site.
    Inapplicable,
    /// The fault had no hit in its lane, so the case is tried again alone, on every conversation.
    Missed,
    /// What went wrong may not be this trial's doing, so the case is tried again alone.
    Disturbed,
}

/// All that one trial showed.
#[derive(Clone, Debug)]
pub struct Observation {
    pub outcome: Outcome,
    /// The system tried again at the site of the last fault.
    pub was_retried: bool,
    /// The faults to try on detours: sites that the system reached only because of this trial's
    /// faults.
    pub detours: Vec<Injection>,
}

impl From<Outcome> for Observation {
    fn from(outcome: Outcome) -> Self {
        Self { outcome, was_retried: false, detours: Vec::new() }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Untried,
    Held,
    NotJudged,
    /// It broke something, and is being repeated.
    Suspected,
    Confirmed,
    /// It broke something, but another case with the same cause is a better example.
    Variant,
    /// A subset of its faults is enough to break the system, or its faults do not apply.
    Superseded,
}

#[expect(clippy::struct_excessive_bools, reason = "they are independent facts")]
pub struct Case {
    /// Each fault after the first hits a path that the earlier ones revealed.
    pub faults: Vec<Injection>,
    pub rank: u8,
    /// A seeded hash that orders the cases of equal rank.
    pub lot: u64,
    /// It exists only to see whether a larger case needs all of its faults.
    pub is_reduction: bool,
    /// The cases that have one fault less.
    pub reductions: Vec<CaseId>,
    pub state: State,
    pub is_running: bool,
    pub breaches: Vec<Breach>,
    pub held: usize,
    /// The reason for each trial that could not be judged.
    pub doubts: Vec<String>,
    /// The reason of a trial that showed signs of harm without proving it.
    suspicion: Option<String>,
    is_inapplicable: bool,
    has_missed: bool,
    pub disturbances: u32,
    /// The system did not recover, so the case counts as confirmed without being repeated.
    pub is_taken_on_trust: bool,
    /// A key shared by the cases that one fix would cure. Empty until the case has broken
    /// something.
    pub cause: String,
}

impl Case {
    pub fn new(faults: Vec<Injection>, rank: u8, lot: u64) -> Self {
        Self {
            faults,
            rank,
            lot,
            is_reduction: false,
            reductions: Vec::new(),
            state: State::Untried,
            is_running: false,
            breaches: Vec::new(),
            held: 0,
            doubts: Vec::new(),
            suspicion: None,
            is_inapplicable: false,
            has_missed: false,
            disturbances: 0,
            is_taken_on_trust: false,
            cause: String::new(),
        }
    }

    pub fn last(&self) -> &Injection {
        self.faults.last().expect("a case has a fault")
    }

    pub fn runs_alone(&self) -> bool {
        self.has_missed
            || self.disturbances > 0
            || self.faults.iter().any(|it| it.reaches_neighbours || !it.site.is_traceable)
    }

    /// Whether a case that held should get a second trial. A fleet's conversations differ, and the
    /// one that was hit may have survived by luck.
    pub fn needs_second_look(&self) -> bool {
        self.state == State::Held && self.tries() == 1 && self.last().site.is_in_fleet()
    }

    /// Whether to move the case up the queue. A command's trials run one at a time, so those
    /// likeliest to break it go first.
    pub fn is_promising(&self) -> bool {
        let last = self.last();
        !last.site.is_in_fleet()
            && last.rank == FIRST
            && (self.faults.len() > 1 || last.kind == FaultKind::LostAck)
    }

    pub fn tries(&self) -> usize {
        self.breaches.len() + self.held + self.doubts.len()
    }

    pub fn breaks_of(&self, check: &str) -> usize {
        self.breaches.iter().filter(|it| it.harms.iter().any(|harm| harm.check == check)).count()
    }

    /// The harm that showed most often, and a trial that showed it.
    pub fn harm(&self) -> Option<(&Harm, &Breach)> {
        let all = self.breaches.iter().flat_map(|it| it.harms.iter().map(move |harm| (harm, it)));
        all.min_by_key(|(harm, _)| std::cmp::Reverse(self.breaks_of(&harm.check)))
    }

    pub fn reproduced(&self) -> usize {
        self.harm().map_or(0, |(harm, _)| self.breaks_of(&harm.check))
    }

    pub fn add(&mut self, outcome: Outcome) {
        match outcome {
            Outcome::Held => self.held += 1,
            Outcome::Broke(breach) => self.breaches.push(breach),
            Outcome::NotJudged(reason) => self.doubts.push(reason),
            Outcome::Suspicious(reason) => {
                self.suspicion = Some(reason.clone());
                self.doubts.push(reason);
            }
            Outcome::Inapplicable => self.is_inapplicable = true,
            Outcome::Missed => self.has_missed = true,
            Outcome::Disturbed if self.disturbances + 1 < MAX_DISTURBANCES => self.disturbances += 1,
            Outcome::Disturbed => self.doubts.push(
                "conversations that it never touched went wrong too; explore again when the system is steady".into(),
            ),
        }
        self.cause = self.find_cause().unwrap_or_default();
    }

    /// Builds the key for `cause`. Faults on messages that harm the same agent in the same way
    /// share a cause, wherever they were applied. Each call is a separate cause, because each needs
    /// its own safeguard.
    fn find_cause(&self) -> Option<String> {
        let (harm, last) = (self.harm()?.0, self.last());
        let calls = self.faults.iter().filter(|it| it.is_on_call());
        let calls: Vec<_> = calls.map(|it| format!("{} {}", it.site.agent, it.site.name)).collect();
        // A blind retry, or a fallback with no guard, is one mistake however the call fails.
        let is_one_mistake = last.is_on_call()
            && (self.faults.len() > 1 || harm.check == FindingKind::DuplicateEffect.name());
        let trigger = if is_one_mistake { "" } else { last.trigger() };
        Some(format!("{}|{}|{trigger}|{}", harm.check, harm.victim, calls.join("|")))
    }

    /// The case's state from its own trials alone, ignoring the other cases.
    pub fn own_state(&self) -> State {
        let reproduced = self.reproduced();
        match reproduced {
            0 if self.is_inapplicable => State::Superseded,
            0 if self.held > 0 && self.suspicion.is_none() => State::Held,
            0 if self.doubts.is_empty() => State::Untried,
            0 => State::NotJudged,
            _ if reproduced >= REPEATS || self.is_taken_on_trust => State::Confirmed,
            _ if self.tries() - reproduced >= REPEATS => State::NotJudged,
            _ => State::Suspected,
        }
    }

    /// The harm that its trials showed without proving a weakness, if there was any.
    pub fn unproven_harm(&self) -> Option<String> {
        let is_unrepeatable = self.state == State::NotJudged && self.reproduced() > 0;
        self.suspicion.clone().or_else(|| is_unrepeatable.then(|| self.doubt()))
    }

    /// Why the case counts as neither held nor a weakness.
    pub fn doubt(&self) -> String {
        let Some((harm, _)) = self.harm() else {
            return self.doubts.last().cloned().unwrap_or_default();
        };
        let tries = counted(self.tries() as u64, "trial");
        if self.reproduced() == self.tries() {
            return format!("{} in {tries}, and there was no time to confirm that", harm.effect);
        }
        format!("{}, but only in {} of {tries}", harm.effect, self.reproduced())
    }
}
