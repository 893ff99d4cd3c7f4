//! One `effect` reported by events with different ids.

use super::Detector;
use crate::model::{Event, Finding, FindingKind, Text, Timestamp, text::shorten};
use crate::observe::board::{Coverage, Window};
use crate::observe::context::{Context, Episode};
use crate::observe::conversations::Conversations;
use crate::observe::digest::{Digest, Keys};
use crate::observe::look::Use;
use crate::observe::memory::{Memory, Share};
use crate::observe::rules::{Globs, Rules, rule};
use crate::observe::table::{Table, heap_of};

/// It keeps nothing in a conversation's record.
pub type Part = ();

rule! {
    /// Effects that may happen more than once.
    repeatable: Globs = Globs::default(),
}

/// The names of the events that reported one effect. A call and its result are one occurrence.
#[derive(Default)]
struct Reports {
    calls: Vec<Text>,
    outcomes: Vec<Text>,
    repeats: u64,
    seen: Timestamp,
    episode: Option<Episode>,
}

impl Reports {
    fn heap(&self) -> usize {
        let names = self.calls.iter().chain(&self.outcomes);
        names.map(|name| size_of::<Text>() + heap_of(name)).sum()
    }
}

pub struct DuplicateEffect {
    rules: Rules<Rule>,
    effects: Table<Reports>,
}

impl DuplicateEffect {
    pub fn new(rules: Rules<Rule>, memory: Memory) -> Self {
        Self {
            rules,
            effects: Table::new(memory.share(Share::Effects), Reports::heap).keeping_evicted_keys(),
        }
    }
}

impl Detector for DuplicateEffect {
    fn on_event(
        &mut self,
        event: &Event,
        digest: &mut Digest,
        _: &mut Conversations,
        context: &mut Context<'_>,
    ) -> Use {
        let effect = event.effect.as_ref().filter(|effect| !effect.is_empty());
        let Some((effect, key)) = effect.zip(digest.keys.effect) else {
            return Use::Ignored;
        };
        if self.rules.of(&event.agent).repeatable.matches(effect) {
            return Use::Ignored;
        }
        self.effects.update(key.get(), Reports::default, |reports| {
            reports.seen = context.at();
            if event.kind.is_failure() {
                // It did not happen, so it may be tried again.
                return reports.calls.clear();
            }
            let (name, is_call) = (event.name(), event.kind.is_call());
            let names = if is_call { &mut reports.calls } else { &mut reports.outcomes };
            if names.contains(&name) {
                return;
            }
            let is_full = names.len() == Finding::MAX_EVIDENCE;
            if !is_full {
                names.reserve_exact(1);
                names.push(name.clone());
            }
            if !is_full && names.len() as u64 <= reports.repeats + 1 {
                return;
            }
            reports.repeats += 1;
            let times = match reports.repeats {
                1 => "twice".to_owned(),
                repeats => format!("{} times", repeats + 1),
            };
            let summary = format!("{} did {} {times}", event.agent, shorten(effect, 60));
            if let Some(episode) = reports.episode {
                return context.extend(episode, |finding| {
                    finding.summary = summary;
                    finding.evidence.push(name);
                    finding.waste(event);
                });
            }
            let mut finding = Finding::new(FindingKind::DuplicateEffect, event, summary);
            finding.evidence.clone_from(names);
            finding.waste(event);
            reports.episode = Some(context.raise(finding));
        });
        Use::Checked
    }

    fn prefetch(&self, keys: &Keys) {
        keys.effect.inspect(|key| self.effects.prefetch(key.get()));
    }

    fn lacks(&self, seen: &Coverage) -> Option<&'static str> {
        (seen.effect == 0).then_some("an `effect`")
    }

    fn evicted(&self) -> u64 {
        self.effects.evicted()
    }

    fn missed(&self) -> u64 {
        self.effects.missed()
    }

    fn window(&self, now: Option<Timestamp>) -> Option<Window> {
        super::window_of(&self.effects, now, |entry| entry.seen)
    }
}
