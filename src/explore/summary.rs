//! The state of an exploration, as the screen and the reports show it.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use indexmap::IndexSet;
use serde::Serialize;

use super::case::{CaseId, State};
use super::playbook::FIRST;
use super::search::Search;
use crate::model::text::counted;
use crate::model::{Fault, Point, Text, Verdict};

/// The outcome of a case or a cell. The variants are ordered from best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Mark {
    Untried,
    Held,
    NotJudged,
    Broke,
}

impl fmt::Display for Mark {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Untried => "untried",
            Self::Held => "held",
            Self::NotJudged => "not judged",
            Self::Broke => "broke",
        })
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct Weakness {
    /// One sentence of cause and effect.
    pub summary: String,
    pub agent: Text,
    pub faults: Vec<Fault>,
    /// The checks that failed whenever it reproduced.
    pub broke: Vec<String>,
    /// The file that reproduces it, once that is written.
    pub experiment: Option<String>,
    pub reproduced: usize,
    pub tries: usize,
    pub evidence: Vec<String>,
    pub remedy: String,
    /// The other faults that have the same cause.
    pub also: Vec<String>,
    #[serde(skip)]
    pub case: CaseId,
}

/// The outcome of one set of faults.
#[derive(Clone, Debug, Serialize)]
pub struct Attempt {
    pub when: String,
    pub outcome: Mark,
    /// What broke, or why it could not be judged.
    pub note: Option<String>,
    /// An index into the exploration's `weaknesses`.
    pub weakness: Option<usize>,
}

/// One kind of fault at one point of one agent.
#[derive(Clone, Debug, Serialize)]
pub struct Cell {
    pub agent: Text,
    pub on: Point,
    pub kind: &'static str,
    /// The worst of its cases' outcomes.
    pub outcome: Mark,
    pub cases: Vec<Attempt>,
    #[serde(skip)]
    pub is_running: bool,
    /// One of its cases has broken something, and is not yet confirmed.
    #[serde(skip)]
    pub is_suspected: bool,
}

/// Why an exploration is over.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Ending {
    NothingLeft,
    OutOfTime,
    /// A spend limit, or one of the user's abort limits, was exceeded.
    Limit(String),
    /// The exploration could not continue, so finding no weakness proves nothing.
    Halted(String),
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Exploration {
    /// Absent until it is over, and in a dry run.
    pub verdict: Option<Verdict>,
    /// The bus or the command.
    pub target: String,
    pub seed: u64,
    /// A description of the baseline. While the baseline is being watched, it shows the progress.
    pub baseline: String,
    /// Why it ended, and why it could not judge if it could not.
    pub reasons: Vec<String>,
    pub trials: u64,
    pub seconds: f64,
    /// `tokens` and `cost` are the spend of the work that faults touched.
    pub tokens: u64,
    pub cost: f64,
    pub weaknesses: Vec<Weakness>,
    pub coverage: Vec<Cell>,
    /// In a dry run, the first trials in their order, and how long they would take.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub plan: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub estimated_seconds: Option<f64>,
    #[serde(skip)]
    pub budget: Duration,
    /// The limit on spend, in words.
    #[serde(skip)]
    pub spend_limit: Option<String>,
    #[serde(skip)]
    pub in_hand: Vec<String>,
    /// The cases that broke something and could not be repeated often enough.
    #[serde(skip)]
    unconfirmed: usize,
    /// Harm that some case showed without proving a weakness.
    #[serde(skip)]
    unproven_harm: Option<String>,
    /// Most of the likeliest faults have been tried.
    #[serde(skip)]
    is_past_first_round: bool,
    /// The revision of the search that this was last updated from.
    #[serde(skip)]
    revision: Option<u64>,
}

impl Exploration {
    pub fn new(target: String, seed: u64, budget: Duration) -> Self {
        Self { target, seed, budget, ..Self::default() }
    }

    pub fn cases(&self, mark: Mark) -> impl Iterator<Item = &Attempt> {
        self.coverage.iter().flat_map(|cell| &cell.cases).filter(move |it| it.outcome == mark)
    }

    pub fn update(&mut self, search: &Search) {
        if self.revision.replace(search.revision) == Some(search.revision) {
            return;
        }
        let all = || search.cases.iter().enumerate();
        let mut examples = BTreeMap::<&str, CaseId>::new();
        for (id, case) in all().filter(|(_, case)| case.state == State::Confirmed) {
            let example = examples.entry(&case.cause).or_insert(id);
            *example = std::cmp::min_by_key(*example, id, |id| search.merit(*id));
        }
        self.weaknesses = examples.values().filter_map(|id| weakness(search, *id)).collect();
        self.weaknesses.sort_by_cached_key(|it| {
            (super::judge::gravity(&it.broke[0]), it.agent.clone(), it.summary.clone())
        });

        let (mut cells, mut unconfirmed) = (BTreeMap::<_, Cell>::new(), 0);
        for (id, case) in all() {
            let has_broken =
                matches!(case.state, State::Suspected | State::Confirmed | State::Variant);
            if case.state == State::Superseded || (case.is_reduction && !has_broken) {
                continue;
            }
            let has_its_cause = |it: &Weakness| search.cases[it.case].cause == case.cause;
            let weakness = self.weaknesses.iter().position(has_its_cause).filter(|_| has_broken);
            unconfirmed += usize::from(has_broken && weakness.is_none());
            let (outcome, note) = match case.state {
                State::Untried => (Mark::Untried, None),
                State::Held => (Mark::Held, None),
                _ if weakness.is_some() => (Mark::Broke, case.harm().map(|it| it.0.effect.clone())),
                _ => (Mark::NotJudged, Some(case.doubt())),
            };
            let last = case.last();
            let (agent, on, kind) = (search.agent_of(last), last.site.point, last.kind.name());
            let cell = cells.entry((agent, on.name(), kind)).or_insert_with(|| Cell {
                agent: agent.clone(),
                on,
                kind,
                outcome,
                cases: Vec::new(),
                is_running: false,
                is_suspected: false,
            });
            cell.outcome = cell.outcome.max(outcome);
            cell.is_suspected |= has_broken && weakness.is_none();
            cell.is_running |= case.is_running;
            cell.cases.push(Attempt { when: search.describe(id), outcome, note, weakness });
        }
        (self.coverage, self.unconfirmed) = (cells.into_values().collect(), unconfirmed);
        self.in_hand = all().filter(|it| it.1.is_running).map(|it| search.describe(it.0)).collect();
        self.unproven_harm = all().find_map(|(id, case)| {
            case.unproven_harm().map(|harm| format!("when {}, {harm}", search.describe(id)))
        });
        let first_round = search.cases.iter().filter(|it| it.faults.len() == 1 && it.rank == FIRST);
        let (untried, tried): (Vec<_>, Vec<_>) =
            first_round.partition(|it| it.state == State::Untried);
        self.is_past_first_round = tried.len() >= untried.len();
        self.trials = search.trials;
    }

    pub fn conclude(&mut self, ending: Ending) {
        let count = |mark| self.cases(mark).count() as u64;
        let [held, not_judged, untried] = [Mark::Held, Mark::NotJudged, Mark::Untried].map(count);
        let left = format!("with {} untried", counted(untried, "case"));
        let mut doubts = Vec::new();
        match ending {
            Ending::NothingLeft => {}
            Ending::OutOfTime if untried == 0 => {}
            Ending::OutOfTime => self.reasons.push(format!("the budget ran out {left}")),
            Ending::Limit(reason) => self.reasons.push(format!("{reason}, {left}")),
            Ending::Halted(reason) => doubts.push(reason),
        }
        if self.weaknesses.is_empty() && doubts.is_empty() {
            if self.unconfirmed > 0 {
                doubts.push("a trial broke something, but could not be repeated often enough; raise --budget".to_owned());
            } else if let Some(harm) = &self.unproven_harm {
                doubts.push(harm.clone());
            } else if not_judged > held {
                doubts.push(
                    "most trials could not be judged; each says what would settle it".to_owned(),
                );
            } else if held == 0 || !self.is_past_first_round {
                doubts.push("too little was tried to say anything; raise --budget or the limit on spend, or narrow it with --allow".to_owned());
            }
        }
        self.verdict = Some(match (self.weaknesses.is_empty(), doubts.is_empty()) {
            (false, _) => Verdict::Fail,
            (true, true) => Verdict::Pass,
            (true, false) => Verdict::Inconclusive,
        });
        self.reasons.extend(doubts);
        self.in_hand.clear();
        self.coverage.iter_mut().for_each(|cell| cell.is_running = false);
    }

    pub fn headline(&self) -> String {
        let trials = counted(self.trials, "trial");
        match (self.weaknesses.len(), self.verdict) {
            (0, Some(Verdict::Inconclusive)) => format!("Could not judge, after {trials}"),
            (0, None) => format!("{trials} so far"),
            (0, _) => match self.cases(Mark::Untried).count() as u64 {
                0 => format!("No weakness found in {trials}"),
                left => {
                    format!("No weakness found in {trials}, with {} untried", counted(left, "case"))
                }
            },
            (1, _) => format!("1 weakness found in {trials}"),
            (count, _) => format!("{count} weaknesses found in {trials}"),
        }
    }

    /// The agents, and the kinds of fault in the order of the catalogue.
    pub fn axes(&self) -> (Vec<&Text>, Vec<&'static str>) {
        let mut agents: Vec<_> = self.coverage.iter().map(|cell| &cell.agent).collect();
        agents.dedup();
        let kinds = crate::model::FaultKind::ALL.into_iter().map(|kind| kind.name());
        (agents, kinds.filter(|kind| self.coverage.iter().any(|it| it.kind == *kind)).collect())
    }

    /// The cells of all of an agent's points, which the map shows as one.
    pub fn cells<'a>(&'a self, agent: &'a str, kind: &'a str) -> impl Iterator<Item = &'a Cell> {
        self.coverage.iter().filter(move |cell| cell.agent == agent && cell.kind == kind)
    }

    pub fn mark(&self, agent: &str, kind: &str) -> Option<Mark> {
        self.cells(agent, kind).map(|cell| cell.outcome).max()
    }
}

fn weakness(search: &Search, id: CaseId) -> Option<Weakness> {
    let case = &search.cases[id];
    let ((harm, breach), reproduced) = (case.harm()?, case.reproduced());
    let others = breach.harms.iter().filter(|it| it.check != harm.check);
    let others = others.filter(|it| case.breaks_of(&it.check) == reproduced);
    let is_alike = |other: &CaseId| {
        let other_case = &search.cases[*other];
        *other != id
            && other_case.cause == case.cause
            && matches!(other_case.state, State::Suspected | State::Confirmed | State::Variant)
    };
    let also: IndexSet<_> =
        (0..search.cases.len()).filter(is_alike).map(|it| search.describe(it)).collect();
    Some(Weakness {
        summary: search.sentence(id),
        agent: search.agent_of(case.last()).clone(),
        faults: case.faults.iter().map(super::Injection::fault).collect(),
        broke: [harm].into_iter().chain(others).map(|it| it.check.clone()).collect(),
        experiment: None,
        reproduced,
        tries: case.tries(),
        evidence: breach.evidence.clone(),
        remedy: harm.remedy.clone(),
        also: also.into_iter().collect(),
        case: id,
    })
}
