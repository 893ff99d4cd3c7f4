//! Groups findings that have the same kind, agents and cause, so that a burst takes two lines.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::sync::Arc;

use indexmap::IndexMap;
use ratatui::text::Line;
use xxhash_rust::xxh3::xxh3_64;

use crate::console::filter::Filter;
use crate::console::format::{amount, spend};
use crate::console::names::ShortNames;
use crate::console::scene::Scene;
use crate::console::theme::Theme;
use crate::console::views::view::target_of;
use crate::console::widgets::text::{BOLD, elide, ink, line, plain};
use crate::model::{Finding, FindingKind, Text, Timestamp};
use crate::observe::board::FaultRecord;

const MAX_AGENTS_NAMED: usize = 2;
const MAX_NAME_WIDTH: usize = 24;

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct GroupKey {
    kind: FindingKind,
    /// A hash of the agents' names that does not depend on their order.
    agents: u64,
    fault: Option<Text>,
}

impl GroupKey {
    pub fn of(finding: &Finding) -> Self {
        let hashes = finding.agents.iter().map(|name| xxh3_64(name.as_bytes()));
        let agents = hashes.fold(0, u64::wrapping_add);
        Self { kind: finding.kind, agents, fault: finding.fault.clone() }
    }
}

pub struct Group<'a> {
    /// Oldest first, and never empty.
    pub findings: Vec<&'a Arc<Finding>>,
    cause: Option<&'a FaultRecord>,
}

impl Group<'_> {
    pub fn first(&self) -> &Finding {
        self.findings[0]
    }

    pub fn latest(&self) -> &Finding {
        self.findings[self.findings.len() - 1]
    }

    pub fn wasted_tokens(&self) -> u64 {
        self.findings.iter().fold(0, |sum, finding| sum.saturating_add(finding.wasted_tokens))
    }

    /// The time of the group's earliest evidence, which may be long before a finding was raised.
    fn began(&self) -> Timestamp {
        let first = self.first();
        first.exhibits.first().map_or(first.began(), |event| event.seen.min(first.began()))
    }

    pub fn title(&self, theme: &Theme) -> Line<'static> {
        line([
            ink(theme.finding.patch(BOLD), format!("▲ {}", self.first().kind)),
            ink(BOLD, format!(" ×{}", amount(self.findings.len() as f64))),
        ])
    }

    /// The waste is shortened or left out if it does not fit in `width`, so that no figure is cut.
    pub fn heading(
        &self,
        theme: &Theme,
        scene: &Scene,
        names: &ShortNames,
        width: u16,
    ) -> Line<'static> {
        let mut text = self.title(theme);
        let agents = &self.first().agents;
        let named = agents.iter().take(MAX_AGENTS_NAMED);
        let named: Vec<_> = named.map(|name| elide(names.agent(name), MAX_NAME_WIDTH)).collect();
        text.push_span(plain(format!("  {}", named.join(", "))));
        if agents.len() > named.len() {
            text.push_span(ink(theme.muted, format!(" +{}", agents.len() - named.len())));
        }
        if let Some(fault) = self.cause.map(|record| &record.arm.fault) {
            let cause = format!("  ◆ {} on {}", scene.name_of(fault), target_of(fault));
            text.push_span(ink(theme.fault, cause));
        }
        let tokens = self.wasted_tokens();
        if tokens > 0 {
            let cost = self.findings.iter().map(|finding| finding.wasted_cost).sum();
            let room = usize::from(width).saturating_sub(text.width());
            let forms = [cost, 0.0]
                .map(|cost| ink(theme.muted, format!("  wasted {}", spend(tokens, cost))));
            text.extend(forms.into_iter().find(|form| form.width() <= room));
        }
        text
    }
}

/// Groups caused by a live fault come first, and then the others, newest first. Groups with the
/// same cause are adjacent, in the order in which they began, so that a fault's first effect comes
/// before its later ones.
pub fn groups<'a>(scene: &Scene<'a>, filter: &Filter) -> Vec<Group<'a>> {
    let board = scene.board;
    let mut by_key: IndexMap<_, Vec<_>, foldhash::fast::RandomState> = IndexMap::default();
    for (kind, _) in board.findings.counts() {
        for finding in board.findings.of_kind(kind) {
            let conversation = finding.conversation.as_deref().unwrap_or_default();
            if filter.text.is_empty()
                || filter.admits(&[
                    kind.name(),
                    &finding.summary,
                    conversation,
                    &finding.agents.join(" "),
                ])
            {
                by_key.entry(GroupKey::of(finding)).or_default().push(finding);
            }
        }
    }
    let group = |(key, findings): (GroupKey, _)| Group {
        findings,
        cause: key.fault.and_then(|id| board.faults.get(&id)),
    };
    let mut groups: Vec<_> = by_key.into_iter().map(group).collect();
    groups.sort_by_key(|group| group.first().number);
    let mut first_numbers = HashMap::new();
    let number_of_cause = |group: &Group<'a>| match group.cause {
        Some(record) => *first_numbers.entry(&record.arm.id).or_insert(group.first().number),
        None => group.first().number,
    };
    let numbers: Vec<_> = groups.iter().map(number_of_cause).collect();
    let mut numbered: Vec<_> = groups.into_iter().zip(numbers).collect();
    numbered.sort_by_cached_key(|(group, number)| {
        let is_live = group.cause.is_some_and(|record| record.state(board.now).is_live());
        (Reverse((is_live, *number)), group.began())
    });
    numbered.into_iter().map(|(group, _)| group).collect()
}
