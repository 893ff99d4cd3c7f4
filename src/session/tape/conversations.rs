//! An index of the conversations on a tape: a summary of each, and the blocks that hold its events.

use std::cmp::Reverse;

use indexmap::IndexMap;
use smallvec::SmallVec;

use crate::model::{Event, EventKind, FindingKind, Text, Timestamp};
use crate::observe::Change;

/// At this many conversations, the index keeps only the latest and those that stand out.
const MAX_CONVERSATIONS: usize = 12_000;
const LATEST_KEPT: usize = 5000;
/// How many are kept from the top of each ranking: by cost, by tokens, by events, and by findings
/// or failure.
const OUTSTANDING_KEPT: usize = 1000;
const MAX_AGENTS: usize = 8;
/// Reading a transcript unpacks each of its blocks, so only this many of the latest are listed.
const MAX_BLOCKS: usize = 64;

#[derive(Clone, Debug, Default)]
pub struct ConversationSummary {
    pub name: Text,
    pub started: Timestamp,
    pub last_seen: Timestamp,
    pub events: u64,
    pub errors: u64,
    pub tokens: u64,
    pub cost: f64,
    /// The first few senders, in order of appearance.
    pub agents: SmallVec<[Text; 3]>,
    pub last_kind: EventKind,
    /// The type of its last event, else that event's topic.
    pub last_step: Text,
    /// The kind and number of its latest finding, which may have been withdrawn since.
    pub finding: Option<(FindingKind, u64)>,
    /// The index's count of events when this conversation last had one. Higher is more recent.
    last_active: u64,
    /// The positions at which the blocks with its events start, oldest first.
    pub(super) blocks: SmallVec<[u64; 2]>,
}

impl ConversationSummary {
    fn add(&mut self, event: &Event, block: u64) {
        self.started = self.started.min(event.seen);
        self.last_seen = self.last_seen.max(event.seen);
        self.events += 1;
        self.errors += u64::from(event.kind.is_failure());
        self.tokens = self.tokens.saturating_add(event.tokens());
        self.cost += event.cost.unwrap_or(0.0);
        self.last_kind = event.kind;
        self.last_step.clone_from(event.type_name.as_ref().unwrap_or(&event.message.topic));
        if let Some(was) = event.former_name() {
            self.agents.retain(|agent| *agent != was);
        }
        if self.agents.len() < MAX_AGENTS && !self.agents.contains(&event.agent) {
            self.agents.push(event.agent.clone());
        }
        if self.blocks.last() != Some(&block) {
            if self.blocks.len() == MAX_BLOCKS {
                self.blocks.remove(0);
            }
            self.blocks.push(block);
        }
    }
}

#[derive(Debug, Default)]
pub struct ConversationList {
    /// In the order in which they began.
    pub summaries: Vec<ConversationSummary>,
    /// How many were left out to keep the index small.
    pub dropped: u64,
}

#[derive(Default)]
pub struct ConversationIndex {
    by_name: IndexMap<Text, ConversationSummary, foldhash::fast::RandomState>,
    events: u64,
    dropped: u64,
}

impl ConversationIndex {
    /// `block` is the position at which the block that holds `change` starts.
    pub fn add(&mut self, change: &Change, block: u64) {
        match change {
            Change::Event(event) => self.add_event(event, block),
            Change::Finding(finding) => {
                let name = finding.conversation.as_ref();
                if let Some(summary) = name.and_then(|name| self.by_name.get_mut(name)) {
                    summary.finding = Some((finding.kind, finding.number));
                }
            }
            _ => {}
        }
    }

    fn add_event(&mut self, event: &Event, block: u64) {
        let Some(name) = &event.conversation else { return };
        let index = self.by_name.get_index_of(name).unwrap_or_else(|| {
            if self.by_name.len() == MAX_CONVERSATIONS {
                self.prune();
            }
            let summary = ConversationSummary {
                name: name.clone(),
                started: event.seen,
                last_seen: event.seen,
                ..ConversationSummary::default()
            };
            self.by_name.insert_full(name.clone(), summary).0
        });
        self.events += 1;
        let summary = &mut self.by_name[index];
        summary.last_active = self.events;
        summary.add(event, block);
    }

    fn prune(&mut self) {
        let mut is_kept = vec![false; self.by_name.len()];
        let mut keep_highest = |count: usize, measure: fn(&ConversationSummary) -> u64| {
            let mut ranked: Vec<_> =
                self.by_name.values().map(measure).map(Reverse).zip(0..).collect();
            let (highest, ..) = ranked.select_nth_unstable(count);
            for (_, index) in highest.iter().filter(|(Reverse(value), _)| *value > 0) {
                is_kept[*index] = true;
            }
        };
        keep_highest(LATEST_KEPT, |it| it.last_active);
        keep_highest(OUTSTANDING_KEPT, |it| it.cost.to_bits());
        keep_highest(OUTSTANDING_KEPT, |it| it.tokens);
        keep_highest(OUTSTANDING_KEPT, |it| it.events);
        keep_highest(OUTSTANDING_KEPT, |it| {
            2 * u64::from(it.finding.is_some()) + u64::from(it.last_kind.is_failure())
        });
        let mut is_kept = is_kept.into_iter();
        self.by_name.retain(|_, _| is_kept.next() == Some(true));
        self.dropped += (MAX_CONVERSATIONS - self.by_name.len()) as u64;
    }

    pub(super) fn get(&self, name: &str) -> Option<&ConversationSummary> {
        self.by_name.get(name)
    }

    pub fn list(&self) -> ConversationList {
        let summaries = self.by_name.values().cloned().collect();
        ConversationList { summaries, dropped: self.dropped }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::model::{Finding, Usage};

    #[test]
    fn among_too_many_conversations_the_latest_and_those_that_stand_out_stay() {
        let mut index = ConversationIndex::default();
        for number in 0..40_000_u64 {
            let event = Event {
                conversation: Some(format!("c{number}").into()),
                usage: Some(Usage::new(if number == 7000 { 900 } else { 5 }, 0)),
                ..Event::default()
            };
            let finding = Finding::new(FindingKind::Loop, &event, String::new());
            let change = Change::Event(Arc::new(event));
            (0..if number == 8000 { 3 } else { 1 }).for_each(|_| index.add(&change, 0));
            if number == 9000 {
                index.add(&Change::Finding(Arc::new(finding)), 0);
            }
        }
        let list = index.list();
        assert!(list.summaries.len() <= MAX_CONVERSATIONS);
        assert_eq!(list.summaries.len() as u64 + list.dropped, 40_000);
        let kept =
            ["c7000", "c8000", "c9000", "c35000", "c10000"].map(|it| index.get(it).is_some());
        assert_eq!(kept, [true, true, true, true, false]);
    }
}
