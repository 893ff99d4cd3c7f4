//! The interface that a detector uses to read the time, and to raise, extend or retract findings.

use std::sync::Arc;
use std::time::Duration;

use super::blame::probable_cause;
use super::board::{Baseline, Change, Faults, Journaled};
use super::conversations::Conversations;
use super::detect::Detectors;
use super::exhibits::Exhibits;
use super::links::{Link, Links};
use super::name::Name;
use super::tally::{Account, Tally};
use super::workflow::Workflow;
use super::{Observer, Settings, Sight};
use crate::model::{Finding, FindingKind, Text, Timestamp};

/// A handle to a raised finding, with which a detector can extend or retract it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Episode {
    kind: FindingKind,
    number: u64,
    /// `None` if the finding was dropped, because an agent is muted or this is a dry run.
    account: Option<Account>,
}

pub struct Context<'a> {
    board: &'a mut Journaled,
    settings: &'a Settings,
    links: &'a Links,
    sight: &'a Sight,
    tally: &'a mut Tally,
    exhibits: &'a Exhibits,
    /// How the current event relates to earlier ones.
    pub link: Link,
    /// The `seen` time of the current event. On a tick, the time up to which all events have been
    /// processed.
    pub now: Timestamp,
    /// A cap on every timeout, normally `Duration::MAX`. At the end of an experiment it is the
    /// length of the cooldown.
    pub longest_wait: Duration,
    /// `Some` during a dry run, in which findings are counted here and not raised.
    pub rehearsed: Option<u64>,
}

impl Observer {
    /// Borrows the detectors, the conversation records and a context at the same time.
    pub(super) fn detecting(
        &mut self,
        now: Timestamp,
    ) -> (&mut Detectors, &mut Conversations, Context<'_>) {
        let (detectors, _, records, context) = self.lend(now);
        (detectors, records, context)
    }

    /// Like [`Self::detecting`], but also borrows the workflow.
    pub(super) fn lend(
        &mut self,
        now: Timestamp,
    ) -> (&mut Detectors, &mut Workflow, &mut Conversations, Context<'_>) {
        let Self {
            detectors,
            workflow,
            conversations,
            board,
            settings,
            links,
            sight,
            tally,
            exhibits,
            ..
        } = self;
        let (link, longest_wait, rehearsed) = (Link::default(), Duration::MAX, None);
        let context = Context {
            board,
            settings,
            links,
            sight,
            tally,
            exhibits,
            link,
            now,
            longest_wait,
            rehearsed,
        };
        (detectors, workflow, conversations, context)
    }

    /// Runs the timeouts of the workflow and the detectors, capping each at `longest_wait`.
    pub(super) fn run_timeouts(&mut self, now: Timestamp, longest_wait: Duration) {
        let (detectors, workflow, records, mut context) = self.lend(now);
        context.longest_wait = longest_wait;
        workflow.on_tick(records, &mut context);
        for (_, detector) in detectors {
            detector.on_tick(records, &mut context);
        }
    }
}

impl Context<'_> {
    /// The number of the current event, counting from 1 in the order that the detectors see them.
    pub fn ordinal(&self) -> u64 {
        self.board.events
    }

    /// On a tick, the time up to which timeouts are due. `None` if `longest_wait` caps the
    /// timeouts, because then any of them may be due.
    pub fn due_by(&self) -> Option<Timestamp> {
        (self.longest_wait == Duration::MAX).then_some(self.now)
    }

    /// When the current event happened, for computing rates. It is capped at the board's clock, so
    /// a wrong timestamp cannot put it in the future.
    pub fn at(&self) -> Timestamp {
        self.now.min(self.board.now)
    }

    /// When the observer learned of the current event. Timeouts start from this time, which never
    /// goes backwards.
    pub fn clock(&self) -> Timestamp {
        self.board.now
    }

    /// The slowest recent answer on `route` (a recipient and event type). `None` if no event on it
    /// has been answered.
    pub fn slowest_answer(&self, route: u64) -> Option<Duration> {
        self.links.slowest_answer(route)
    }

    /// Whether events from `agent` may be waiting on a topic that the tap cannot read at the
    /// moment. With `None`, it asks about any agent.
    pub fn is_held_up(&self, agent: Option<&str>) -> bool {
        self.sight.is_held_up(agent)
    }

    pub fn faults(&self) -> &Faults {
        &self.board.faults
    }

    /// The names of the recent events that came before `event` in its conversation, oldest first.
    /// If `topic` is given, only events on that topic are included.
    pub fn names_before(&self, event: &Name, topic: Option<&Text>) -> Vec<Text> {
        let name = event.text();
        let mut recent = self.board.recent.iter().rev().skip_while(|it| !it.is_named(&name));
        let Some(conversation) = recent.next().and_then(|it| it.conversation.as_ref()) else {
            return Vec::new();
        };
        let earlier = recent.filter(|it| {
            it.conversation.as_ref() == Some(conversation)
                && topic.is_none_or(|topic| it.message.topic == *topic)
        });
        let mut names: Vec<_> = earlier.take(Finding::MAX_EVIDENCE).map(|it| it.name()).collect();
        names.reverse();
        names
    }

    pub fn is_sink(&self, agent: &str) -> bool {
        self.settings.sinks.matches(agent)
    }

    pub fn mutes(&self, kind: FindingKind, agent: &str) -> bool {
        self.settings.mutes(kind, agent)
    }

    pub fn show_baseline(&mut self, agent: &Text, baseline: Baseline) {
        self.board.apply(Change::Baseline { agent: agent.clone(), baseline });
    }

    /// Raises a finding. If it names a muted agent it is dropped, and extending the returned
    /// episode does nothing.
    pub fn raise(&mut self, mut finding: Finding) -> Episode {
        let dropped = Episode { kind: finding.kind, number: 0, account: None };
        if finding.agents.iter().any(|agent| self.mutes(finding.kind, agent)) {
            return dropped;
        }
        if let Some(count) = &mut self.rehearsed {
            *count += 1;
            return dropped;
        }
        finding.number = self.board.findings.next_number();
        finding.raised = self.at();
        finding.last_seen = self.at();
        let surplus = finding.evidence.len().saturating_sub(Finding::MAX_EVIDENCE);
        finding.evidence.drain(..surplus);
        finding.exhibits = self.exhibits.find(&finding.evidence, &self.board.recent);
        finding.onset = finding.onset.or(finding.exhibits.first().map(|event| event.seen));
        finding.fault =
            finding.fault.take().or_else(|| probable_cause(&finding, &self.board.faults));
        let account = Some(self.tally.raise(&finding));
        let episode = Episode { kind: finding.kind, number: finding.number, account };
        self.board.apply(Change::Finding(Arc::new(finding)));
        episode
    }

    /// Adds an occurrence to a finding. If the finding has been evicted from the board, the
    /// occurrence is only counted.
    pub fn extend(&mut self, episode: Episode, change: impl FnOnce(&mut Finding)) {
        let Some(account) = episode.account.filter(|_| self.rehearsed.is_none()) else { return };
        self.tally.extend(account);
        let at = self.at();
        self.board.amend(episode.kind, episode.number, |finding, faults| {
            finding.occurrences += 1;
            finding.last_seen = finding.last_seen.max(at);
            change(finding);
            finding.evidence.dedup();
            finding.evidence.truncate(Finding::MAX_EVIDENCE);
            if finding.fault.is_none() {
                finding.fault = probable_cause(finding, faults);
            }
        });
    }

    /// Whether the episode's finding is still on the board.
    pub fn stands(&self, episode: Episode) -> bool {
        self.board.findings.get(episode.kind, episode.number).is_some()
    }

    /// Takes back one occurrence that proved to be false. Retracting the last one withdraws the
    /// finding.
    pub fn retract(&mut self, episode: Episode, change: impl FnOnce(&mut Finding)) {
        let Episode { kind, number, account: Some(account) } = episode else { return };
        let finding = self.board.findings.get(kind, number);
        self.tally.retract(account, finding.filter(|it| it.occurrences <= 1).map(|it| it.number));
        let Some(finding) = finding else { return };
        if finding.occurrences <= 1 {
            return self.board.apply(Change::Withdrawal { kind, number });
        }
        self.board.amend(kind, number, |finding, _| {
            finding.occurrences -= 1;
            change(finding);
        });
    }
}
