//! The findings, kept by kind so that a storm of one kind cannot push out another.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use crate::model::{Finding, FindingKind, Text};

const MAX_PER_KIND: usize = 5000;
/// Only this many of the latest findings keep their evidence events. Older ones keep only the
/// events' names.
const WITH_EXHIBITS_PER_KIND: usize = 200;
/// As an exception, the first finding blamed on each fault keeps its events, because it shows where
/// a storm began. This limits the number of such exceptions.
const MAX_CAUSES_PER_KIND: usize = 50;

#[derive(Clone, Debug, Default, PartialEq)]
struct OfKind {
    raised: u64,
    /// Sorted by number.
    kept: VecDeque<Arc<Finding>>,
    /// The faults for which an old finding has kept its events. `None` is for findings with no
    /// fault.
    causes: Vec<Option<Text>>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Findings {
    by_kind: BTreeMap<FindingKind, Arc<OfKind>>,
    last_number: u64,
}

impl Findings {
    /// How many of each kind were raised, evicted ones included.
    pub fn counts(&self) -> impl Iterator<Item = (FindingKind, u64)> {
        self.by_kind.iter().map(|(kind, list)| (*kind, list.raised))
    }

    pub fn total(&self) -> u64 {
        self.counts().map(|(_, count)| count).sum()
    }

    pub fn evicted(&self) -> u64 {
        self.by_kind.values().map(|list| list.raised - list.kept.len() as u64).sum()
    }

    pub fn get(&self, kind: FindingKind, number: u64) -> Option<&Arc<Finding>> {
        let kept = &self.by_kind.get(&kind)?.kept;
        kept.get(kept.binary_search_by_key(&number, |finding| finding.number).ok()?)
    }

    /// Oldest first.
    pub fn of_kind(&self, kind: FindingKind) -> impl DoubleEndedIterator<Item = &Arc<Finding>> {
        self.by_kind.get(&kind).into_iter().flat_map(|list| &list.kept)
    }

    /// Oldest first.
    pub fn in_order(&self) -> Vec<&Arc<Finding>> {
        let mut all: Vec<_> = self.by_kind.values().flat_map(|list| &list.kept).collect();
        all.sort_by_key(|finding| finding.number);
        all
    }

    pub fn next_number(&self) -> u64 {
        self.last_number + 1
    }

    pub(super) fn get_mut(&mut self, kind: FindingKind, number: u64) -> Option<&mut Arc<Finding>> {
        let list = self.by_kind.get_mut(&kind)?;
        let index = list.kept.binary_search_by_key(&number, |finding| finding.number).ok()?;
        Arc::make_mut(list).kept.get_mut(index)
    }

    pub(super) fn withdraw(&mut self, kind: FindingKind, number: u64) {
        let Some(list) = self.by_kind.get_mut(&kind).map(Arc::make_mut) else { return };
        if let Ok(index) = list.kept.binary_search_by_key(&number, |kept| kept.number) {
            list.kept.remove(index);
            list.raised -= 1;
        }
        if list.raised == 0 {
            self.by_kind.remove(&kind);
        }
    }

    pub(super) fn put(&mut self, finding: Arc<Finding>) {
        let list = Arc::make_mut(self.by_kind.entry(finding.kind).or_default());
        if let Ok(index) = list.kept.binary_search_by_key(&finding.number, |kept| kept.number) {
            list.kept[index] = finding;
            return;
        }
        self.last_number = finding.number;
        list.raised += 1;
        list.kept.push_back(finding);
        if let Some(aged) = list.kept.len().checked_sub(WITH_EXHIBITS_PER_KIND + 1) {
            let aged = &mut list.kept[aged];
            if list.causes.len() < MAX_CAUSES_PER_KIND && !list.causes.contains(&aged.fault) {
                list.causes.push(aged.fault.clone());
            } else {
                Arc::make_mut(aged).exhibits = Vec::new();
            }
        }
        if list.kept.len() > MAX_PER_KIND {
            list.kept.pop_front();
        }
    }
}
