//! The board: all the state that reports and the console show, at one moment.
//!
//! The board changes only through [`Board::apply`], so replaying a list of changes rebuilds it
//! without running the detectors. It is cheap to clone, because the large parts are copy-on-write.

mod agent;
mod chart;
mod coverage;
mod faults;
mod findings;
mod renaming;
mod series;

use std::borrow::Cow;
use std::collections::{BTreeMap, VecDeque};
use std::ops::Deref;
use std::sync::Arc;

pub use agent::{Agent, Edge, ModelSpend, Second};
pub use chart::{Chart, Ending, Stage};
pub use coverage::Coverage;
pub use faults::{FaultRecord, FaultState, Faults};
pub use findings::Findings;
use serde::{Deserialize, Serialize};
pub use series::Series;

use crate::model::{
    Check, Command, CommandEnd, Event, Finding, FindingKind, Gap, Standing, Status, Text,
    Timestamp, Usage,
};

/// Events of further agents count under [`OTHER_AGENTS`].
const MAX_AGENTS: usize = 2000;
const OTHER_AGENTS: &str = "(other agents)";
pub const MAX_RECENT_EVENTS: usize = 5000;
const RECENT_BUDGET_BYTES: usize = 16 << 20;
const MAX_NOTES: usize = 1000;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Change {
    Clock(Timestamp),
    Event(Arc<Event>),
    /// A new finding, or a newer version of one.
    Finding(Arc<Finding>),
    Command {
        at: Timestamp,
        command: Command,
    },
    Status {
        at: Timestamp,
        status: Status,
    },
    Unreadable {
        place: String,
        reason: String,
    },
    Gap(Gap),
    Bookmark {
        note: String,
    },
    Detectors(Vec<DetectorState>),
    Experiment(Arc<Standing>),
    Conclusion(Arc<Vec<Check>>),
    CommandEnd(CommandEnd),
    Workflow(Arc<Chart>),
    /// How many entries were evicted outside the detectors, and how many conversations were not
    /// fully checked as a result.
    Evicted(u64, u64),
    Baseline {
        agent: Text,
        baseline: Baseline,
    },
    /// Later events showed a finding to be wrong.
    Withdrawal {
        kind: FindingKind,
        number: u64,
    },
}

/// An agent's usual token spend and its budgets. The usual values are `None` until they have been
/// learned.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Baseline {
    pub per_call: Option<u64>,
    pub per_minute: Option<u64>,
    pub budget_per_call: Option<u64>,
    pub budget_per_minute: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DetectorState {
    pub kind: FindingKind,
    /// What the events lack for the detector to work, if anything.
    pub lacks: Option<Cow<'static, str>>,
    /// It has examined at least one event.
    pub has_checked: bool,
    /// How many possible violations it has seen but cannot prove yet.
    pub doubts: u64,
    pub evicted: u64,
    pub window: Option<Window>,
}

/// How far back a duplicate detector still remembers, once it has had to evict keys.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Window {
    pub keys: u64,
    /// Absent if the events have no times.
    pub seconds: Option<u64>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Board {
    pub now: Timestamp,
    /// The `seen` time of the earliest event.
    pub first_seen: Option<Timestamp>,
    pub events: u64,
    pub usage: Usage,
    /// The cost in dollars, counting only models that have a price.
    pub cost: f64,
    pub coverage: Coverage,
    pub unreadable: u64,
    /// The position of the first unreadable message, and the reason.
    pub first_unreadable: Option<(String, String)>,
    pub agents: BTreeMap<Text, Arc<Agent>>,
    /// Oldest first.
    pub recent: VecDeque<Arc<Event>>,
    /// The size of each event in `recent`. `recent_bytes` is their sum.
    recent_sizes: VecDeque<usize>,
    recent_bytes: usize,
    pub findings: Findings,
    pub faults: Faults,
    pub detectors: Vec<DetectorState>,
    pub baselines: Arc<BTreeMap<Text, Baseline>>,
    /// The total number of gaps. `gaps` lists only the first `MAX_NOTES`.
    pub gap_count: u64,
    pub gaps: Arc<Vec<(Timestamp, Gap)>>,
    pub bookmarks: Arc<Vec<(Timestamp, String)>>,
    pub experiment: Option<Arc<Standing>>,
    /// Set when the input ends: for each kind of finding, the check that there was none.
    pub conclusion: Arc<Vec<Check>>,
    pub command: Option<CommandEnd>,
    pub workflow: Arc<Chart>,
    /// How many conversations, links and deliveries were evicted.
    pub evicted_elsewhere: u64,
    /// How many conversations were evicted before they were fully checked.
    pub unchecked_conversations: u64,
}

impl Board {
    pub fn new(since: Option<Timestamp>) -> Self {
        Self { faults: Faults::new(since), ..Self::default() }
    }

    pub fn apply(&mut self, change: &Change) {
        match change {
            Change::Clock(now) => self.now = *now,
            Change::Event(event) => drop(self.add_event(event)),
            Change::Finding(finding) => self.findings.put(Arc::clone(finding)),
            Change::Withdrawal { kind, number } => self.findings.withdraw(*kind, *number),
            Change::Command { at, command } => self.faults.handle_command(*at, command),
            Change::Status { at, status } => self.faults.handle_status(*at, status),
            Change::Unreadable { place, reason } => {
                self.unreadable += 1;
                self.first_unreadable.get_or_insert_with(|| (place.clone(), reason.clone()));
            }
            Change::Gap(gap) => {
                self.gap_count += 1;
                if self.gaps.len() < MAX_NOTES {
                    Arc::make_mut(&mut self.gaps).push((self.now, gap.clone()));
                }
            }
            Change::Bookmark { note } => {
                if self.bookmarks.len() < MAX_NOTES {
                    Arc::make_mut(&mut self.bookmarks).push((self.now, note.clone()));
                }
            }
            Change::Detectors(states) => self.detectors.clone_from(states),
            Change::Experiment(standing) => self.experiment = Some(Arc::clone(standing)),
            Change::Conclusion(checks) => self.conclusion = Arc::clone(checks),
            Change::CommandEnd(end) => self.command = Some(end.clone()),
            Change::Workflow(chart) => self.workflow = Arc::clone(chart),
            Change::Evicted(count, unchecked) => {
                (self.evicted_elsewhere, self.unchecked_conversations) = (*count, *unchecked);
            }
            Change::Baseline { agent, baseline } => {
                if self.agents.contains_key(agent) {
                    Arc::make_mut(&mut self.baselines).insert(agent.clone(), *baseline);
                }
            }
        }
    }

    /// A copy without the recent events. It equals this board again once both have had
    /// [`MAX_RECENT_EVENTS`] more events.
    pub fn without_recent(&self) -> Self {
        let (recent, recent_sizes) = Default::default();
        Self { recent, recent_sizes, recent_bytes: 0, ..self.clone() }
    }

    /// How many findings, links and detector entries were evicted to stay within the memory budget.
    pub fn evicted(&self) -> u64 {
        let by_detectors: u64 = self.detectors.iter().map(|state| state.evicted).sum();
        self.findings.evicted() + by_detectors + self.evicted_elsewhere
    }

    /// Adds an event. Returns an event that was evicted from `recent` to make room, and its size.
    fn add_event(&mut self, event: &Arc<Event>) -> Option<(Arc<Event>, usize)> {
        self.follow_renaming(event);
        self.events += 1;
        self.first_seen = Some(self.first_seen.map_or(event.seen, |first| first.min(event.seen)));
        self.usage += event.usage.unwrap_or_default();
        self.cost += event.cost.unwrap_or(0.0);
        self.coverage.count(event);
        // Cap the time, so that a timestamp in the future cannot push an agent's history out of its
        // window.
        let at = event.seen.min(self.now);
        let sender = if let Some(agent) = self.agents.get_mut(&event.agent).map(Arc::make_mut) {
            agent.add(event, at);
            Some(agent)
        } else {
            Arc::make_mut(self.new_agent(&event.agent)).add(event, at);
            self.agents.get_mut(&event.agent).map(Arc::make_mut)
        };
        if let Some((sender, to)) = sender.zip(event.to.as_ref()) {
            sender.add_sent(to, at);
        }
        if let Some(asker) = unaddressed_asker(event).and_then(|name| self.agents.get_mut(name)) {
            Arc::make_mut(asker).add_sent(&event.agent, at);
        }

        let (size, mut oldest) = (event.size(), None);
        self.recent_bytes += size;
        self.recent_sizes.push_back(size);
        self.recent.push_back(Arc::clone(event));
        while self.recent.len() > MAX_RECENT_EVENTS
            || (self.recent_bytes > RECENT_BUDGET_BYTES && self.recent.len() > 1)
        {
            oldest = self.recent.pop_front().zip(self.recent_sizes.pop_front());
            self.recent_bytes -= oldest.as_ref().map_or(0, |(_, size)| *size);
        }
        oldest
    }

    fn new_agent(&mut self, name: &Text) -> &mut Arc<Agent> {
        let fits = self.agents.len() < MAX_AGENTS;
        self.agents.entry(if fits { name.clone() } else { OTHER_AGENTS.into() }).or_default()
    }
}

fn unaddressed_asker(event: &Event) -> Option<&Text> {
    let is_inferred = event.answers_unaddressed && !event.from_interceptor;
    event.answers.as_ref().filter(|from| is_inferred && **from != event.agent)
}

/// The sender and recipient pairs that `event` reveals. An addressed event names its recipient. The
/// recipient of an unaddressed event becomes known only when that agent answers it.
pub fn edges_of(event: &Event) -> impl Iterator<Item = (&Text, &Text)> {
    let inferred = unaddressed_asker(event).map(|from| (from, &event.agent));
    inferred.into_iter().chain(event.to.as_ref().map(|to| (&event.agent, to)))
}

/// A board that also records the changes made to it, once `take_changes` has been called.
pub struct Journaled {
    board: Board,
    journal: Option<Vec<Change>>,
}

impl Journaled {
    pub fn new(board: Board) -> Self {
        Self { board, journal: None }
    }

    pub fn apply(&mut self, change: Change) {
        self.board.apply(&change);
        if let Some(journal) = &mut self.journal {
            journal.push(change);
        }
    }

    /// Applies a [`Change::Event`]. Returns an event that was evicted to make room, and its size.
    pub fn add_event(&mut self, event: &Arc<Event>) -> Option<(Arc<Event>, usize)> {
        if let Some(journal) = &mut self.journal {
            journal.push(Change::Event(Arc::clone(event)));
        }
        self.board.add_event(event)
    }

    /// Changes a finding in place. This equals applying a [`Change::Finding`], but avoids a copy.
    pub fn amend(
        &mut self,
        kind: FindingKind,
        number: u64,
        change: impl FnOnce(&mut Finding, &Faults),
    ) {
        let Some(finding) = self.board.findings.get_mut(kind, number) else { return };
        change(Arc::make_mut(finding), &self.board.faults);
        if let Some(journal) = &mut self.journal {
            journal.push(Change::Finding(Arc::clone(finding)));
        }
    }

    pub fn take_changes(&mut self) -> Vec<Change> {
        self.journal.replace(Vec::new()).unwrap_or_default()
    }
}

impl Deref for Journaled {
    type Target = Board;

    fn deref(&self) -> &Board {
        &self.board
    }
}
