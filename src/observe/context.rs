//! What a detector can do: read the time, raise a finding, and add to one that it raised.

use std::sync::Arc;
use std::time::Duration;

use super::blame::probable_cause;
use super::board::{Baseline, Change, Journaled};
use super::links::{Link, Links};
use super::tally::{Account, Tally};
use super::{Settings, Sight};
use crate::model::{Event, Finding, FindingKind, Text, Timestamp};

const EXHIBIT_BUDGET_BYTES: usize = 128 << 10;

/// Names a finding whose episode may go on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Episode {
    kind: FindingKind,
    number: u64,
    /// Absent if the finding was dropped.
    account: Option<Account>,
}

pub struct Context<'a> {
    board: &'a mut Journaled,
    settings: &'a Settings,
    links: &'a Links,
    sight: &'a Sight,
    tally: &'a mut Tally,
    /// Of the event in hand.
    pub link: Link,
    /// The `seen` time of the event in hand; on a tick, the time up to which all has been seen.
    pub now: Timestamp,
    /// At the end of an experiment, the length of its cooldown.
    pub longest_wait: Duration,
    /// If present, findings are only counted here, and nothing is raised.
    pub rehearsed: Option<u64>,
}

impl<'a> Context<'a> {
    pub fn new(
        board: &'a mut Journaled,
        settings: &'a Settings,
        links: &'a Links,
        sight: &'a Sight,
        tally: &'a mut Tally,
        now: Timestamp,
    ) -> Self {
        let (link, longest_wait) = (Link::default(), Duration::MAX);
        Self { board, settings, links, sight, tally, link, now, longest_wait, rehearsed: None }
    }

    /// When the event in hand happened, for rates. A wild time cannot take it into the future.
    pub fn at(&self) -> Timestamp {
        self.now.min(self.board.now)
    }

    /// When we learnt of the event in hand, from which timeouts run. It never goes back.
    pub fn clock(&self) -> Timestamp {
        self.board.now
    }

    /// Nothing if events on `route` have never been seen to get an answer.
    pub fn slowest_answer(&self, route: u64) -> Option<Duration> {
        self.links.slowest_answer(route)
    }

    /// Whether events of `agent`, or else of anyone, may be waiting where the tap cannot read them.
    pub fn is_held_up(&self, agent: Option<&str>) -> bool {
        self.sight.is_held_up(agent)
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

    /// A finding that names a muted agent is dropped, and so is whatever extends it.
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
        finding.exhibits = self.exhibits(&finding);
        finding.onset = finding.onset.or(finding.exhibits.first().map(|event| event.seen));
        finding.fault = probable_cause(&finding, &self.board.faults);
        let account = Some(self.tally.raise(&finding));
        let episode = Episode { kind: finding.kind, number: finding.number, account };
        self.board.apply(Change::Finding(Arc::new(finding)));
        episode
    }

    /// The episode showed itself again. If its finding has been evicted, that is only counted.
    pub fn extend(&mut self, episode: Episode, change: impl FnOnce(&mut Finding)) {
        let Some(account) = episode.account.filter(|_| self.rehearsed.is_none()) else { return };
        self.tally.extend(account);
        let Some(finding) = self.board.findings.get(episode.kind, episode.number) else { return };
        let mut finding = Finding::clone(finding);
        finding.occurrences += 1;
        finding.last_seen = finding.last_seen.max(self.at());
        change(&mut finding);
        finding.evidence.dedup();
        finding.evidence.truncate(Finding::MAX_EVIDENCE);
        if finding.fault.is_none() {
            finding.fault = probable_cause(&finding, &self.board.faults);
        }
        self.board.apply(Change::Finding(Arc::new(finding)));
    }

    pub fn stands(&self, episode: Episode) -> bool {
        self.board.findings.get(episode.kind, episode.number).is_some()
    }

    /// One occurrence proved not to be one. With the last of them, the finding goes.
    pub fn retract(&mut self, episode: Episode, change: impl FnOnce(&mut Finding)) {
        let Episode { kind, number, account: Some(account) } = episode else { return };
        let finding = self.board.findings.get(kind, number);
        self.tally.retract(account, finding.filter(|it| it.occurrences <= 1).map(|it| it.number));
        let Some(finding) = finding else { return };
        if finding.occurrences <= 1 {
            return self.board.apply(Change::Withdrawal { kind, number });
        }
        let mut finding = Finding::clone(finding);
        finding.occurrences -= 1;
        change(&mut finding);
        self.board.apply(Change::Finding(Arc::new(finding)));
    }

    fn exhibits(&self, finding: &Finding) -> Vec<Arc<Event>> {
        let mut bytes = 0;
        let newest_first = self.board.recent.iter().rev();
        let mut exhibits: Vec<_> = newest_first
            .filter(|event| finding.evidence.iter().any(|name| event.is_named(name)))
            .take(finding.evidence.len())
            .take_while(|event| {
                let fits = bytes < EXHIBIT_BUDGET_BYTES;
                bytes += event.size();
                fits
            })
            .cloned()
            .collect();
        exhibits.reverse();
        exhibits
    }
}
