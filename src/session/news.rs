//! Tracks the life cycle of findings, and reports when each is raised, ends, resumes or is
//! withdrawn.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use foldhash::HashSet;
use serde::Serialize;

use crate::model::agent_name::process_of;
use crate::model::{Event, Finding, FindingId, FindingKind, Text, Timestamp};
use crate::observe::Change;

/// A finding ends when it has not recurred for this long.
pub const DEFAULT_QUIET: Duration = Duration::from_secs(60);
/// A stall ends when its agent is heard from again. If the agent has been shut down for good, the
/// stall ends after this long.
const LONGEST_STALL: Duration = Duration::from_secs(24 * 3600);
const REVIEW_INTERVAL: Duration = Duration::from_millis(250);
/// The same as the board's limit. The board reports no more changes to a finding that it has
/// evicted.
const MAX_PER_KIND: usize = 5000;
/// Replaces `MAX_PER_KIND` while the oldest finding is still held back.
const MAX_PER_KIND_WHILE_HELD: usize = 20_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum FindingStatus {
    Raised,
    Ended,
    /// The finding had ended, and has recurred.
    Resumed,
    /// Later events showed it to be wrong.
    Withdrawn,
}

/// A change in the status of a finding, which is to be reported.
#[derive(Clone, Debug)]
pub struct News {
    pub status: FindingStatus,
    pub id: FindingId,
    /// It includes its evidence only when it is raised, and never includes its exhibits.
    pub finding: Finding,
}

/// What to do with a finding that this process has not yet reported.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Admission {
    Tell,
    /// Hold it back, and ask again at the next review.
    Hold,
    /// Never report it, because it cannot be trusted.
    Mute,
    /// Another process has already reported it. Later changes are reported under that process's id.
    Adopt {
        id: FindingId,
        /// When that process reported its end, if it did.
        ended: Option<Timestamp>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum State {
    Held,
    Muted,
    Open,
    Ended(Timestamp),
}

struct Tracked {
    /// `id` is the id that it is reported under. `own_id` is the one that this process gave it,
    /// which differs if the finding was adopted.
    id: FindingId,
    own_id: FindingId,
    state: State,
    finding: Finding,
    /// When it last changed, on the observer's clock.
    active: Timestamp,
}

impl Tracked {
    fn news(&self, status: FindingStatus) -> News {
        News { status, id: self.id, finding: self.finding.clone() }
    }

    fn admit(&mut self, admission: Admission) -> Option<News> {
        self.state = match admission {
            Admission::Hold => return None,
            Admission::Mute => State::Muted,
            Admission::Tell | Admission::Adopt { ended: None, .. } => State::Open,
            Admission::Adopt { ended: Some(at), .. } => State::Ended(at),
        };
        if let Admission::Adopt { id, .. } = admission {
            self.id = id;
        }
        let news = (admission == Admission::Tell).then(|| self.news(FindingStatus::Raised));
        self.finding.evidence = Vec::new();
        news
    }
}

/// Follows the findings of one session.
pub struct FindingLog {
    quiet: Duration,
    /// Each list is in the order of the findings' numbers.
    by_kind: BTreeMap<FindingKind, VecDeque<Tracked>>,
    last_number: u64,
    ids: HashSet<FindingId>,
    /// The agents that have stalled, and have not been heard from since.
    silent: HashSet<Text>,
    next_review: Timestamp,
}

impl FindingLog {
    pub fn new(quiet: Duration) -> Self {
        let (by_kind, ids, silent) = Default::default();
        Self { quiet, by_kind, last_number: 0, ids, silent, next_review: Timestamp::default() }
    }

    /// Applies `changes`, and returns what to report. `admit` decides about each new finding.
    pub fn follow(
        &mut self,
        changes: &[Change],
        now: Timestamp,
        mut admit: impl FnMut(&Finding) -> Admission,
    ) -> Vec<News> {
        let mut news = Vec::new();
        for change in changes {
            match change {
                Change::Event(event) if !self.silent.is_empty() => self.hear(event),
                Change::Finding(finding) => {
                    if finding.kind == FindingKind::Stall {
                        self.silent.extend(finding.agents.first().cloned());
                    }
                    if finding.number > self.last_number {
                        self.add(finding, admit(finding), now, &mut news);
                    } else {
                        news.extend(self.update(finding, now));
                    }
                }
                Change::Withdrawal { kind, number } => news.extend(self.withdraw(*kind, *number)),
                _ => {}
            }
        }
        news
    }

    /// Ends the findings that have been quiet, and asks `admit` again about those that are held. No
    /// finding ends while the tap `is_behind`, since it may recur in the unread messages.
    pub fn review(
        &mut self,
        now: Timestamp,
        is_behind: bool,
        mut admit: impl FnMut(&Finding) -> Admission,
    ) -> Vec<News> {
        let mut news = Vec::new();
        if now < self.next_review {
            return news;
        }
        self.next_review = now + REVIEW_INTERVAL;
        let were_silent = std::mem::take(&mut self.silent);
        for tracked in self.by_kind.values_mut().flatten() {
            let Finding { kind, agents, .. } = &tracked.finding;
            let quiet_for = now.since(tracked.active);
            let stalled = agents.first().filter(|agent| {
                *kind == FindingKind::Stall
                    && quiet_for < LONGEST_STALL
                    && were_silent.contains(*agent)
            });
            let is_over = !is_behind && quiet_for >= self.quiet && stalled.is_none();
            self.silent.extend(stalled.cloned());
            if tracked.state == State::Held {
                news.extend(tracked.admit(admit(&tracked.finding)));
            } else if tracked.state == State::Open && is_over {
                tracked.state = State::Ended(now);
                news.push(tracked.news(FindingStatus::Ended));
            }
        }
        news
    }

    /// The findings that have been reported, and have not ended.
    pub fn open(&self) -> impl Iterator<Item = &Finding> {
        let open = self.by_kind.values().flatten().filter(|it| it.state == State::Open);
        open.map(|tracked| &tracked.finding)
    }

    /// The findings that have been reported, including those that have ended.
    pub fn told(&self) -> impl Iterator<Item = &Finding> {
        let all = self.by_kind.values().flatten();
        all.filter(|it| matches!(it.state, State::Open | State::Ended(_))).map(|it| &it.finding)
    }

    fn hear(&mut self, event: &Event) {
        // Model and tool calls do not end a stall, because a stalled agent may still make them.
        if !event.kind.is_call() {
            self.silent.remove(&event.agent);
            self.silent.remove(process_of(&event.agent));
        }
    }

    fn add(
        &mut self,
        finding: &Finding,
        admission: Admission,
        now: Timestamp,
        news: &mut Vec<News>,
    ) {
        self.last_number = finding.number;
        let mut id = finding.id();
        while self.ids.contains(&id) {
            id = id.next();
        }
        let finding = Finding { exhibits: Vec::new(), ..finding.clone() };
        let mut tracked = Tracked { id, own_id: id, state: State::Held, finding, active: now };
        news.extend(tracked.admit(admission));
        self.ids.insert(id);
        let list = self.by_kind.entry(tracked.finding.kind).or_default();
        list.push_back(tracked);
        while let Some(oldest) = pop_surplus(list) {
            self.ids.remove(&oldest.own_id);
            news.extend((oldest.state == State::Open).then(|| oldest.news(FindingStatus::Ended)));
        }
    }

    fn place(&mut self, kind: FindingKind, number: u64) -> Option<(&mut VecDeque<Tracked>, usize)> {
        let list = self.by_kind.get_mut(&kind)?;
        let index = list.binary_search_by_key(&number, |it| it.finding.number).ok()?;
        Some((list, index))
    }

    fn update(&mut self, finding: &Finding, now: Timestamp) -> Option<News> {
        let (list, index) = self.place(finding.kind, finding.number)?;
        let tracked = &mut list[index];
        let known = &mut tracked.finding;
        // A finding also changes when an occurrence is withdrawn, and that is not a recurrence.
        let has_recurred = finding.occurrences > known.occurrences;
        known.summary.clone_from(&finding.summary);
        known.fault.clone_from(&finding.fault);
        (known.occurrences, known.last_seen) = (finding.occurrences, finding.last_seen);
        (known.wasted_tokens, known.wasted_cost) = (finding.wasted_tokens, finding.wasted_cost);
        tracked.active = now;
        let has_ended_before = matches!(tracked.state, State::Ended(at) if at <= finding.last_seen);
        (has_recurred && has_ended_before).then(|| {
            tracked.state = State::Open;
            tracked.news(FindingStatus::Resumed)
        })
    }

    fn withdraw(&mut self, kind: FindingKind, number: u64) -> Option<News> {
        let (list, index) = self.place(kind, number)?;
        let tracked = list.remove(index)?;
        self.ids.remove(&tracked.own_id);
        matches!(tracked.state, State::Open | State::Ended(_))
            .then(|| tracked.news(FindingStatus::Withdrawn))
    }
}

fn pop_surplus(list: &mut VecDeque<Tracked>) -> Option<Tracked> {
    let length = list.len();
    list.pop_front_if(|oldest| {
        length > if oldest.state == State::Held { MAX_PER_KIND_WHILE_HELD } else { MAX_PER_KIND }
    })
}

#[cfg(test)]
mod tests;
