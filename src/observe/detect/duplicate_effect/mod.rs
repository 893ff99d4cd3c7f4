//! Detects a side effect that happens twice: either events with different ids report the same
//! `effect`, or a tool that the user has marked as having effects is called twice with the same
//! arguments.

mod calls;
mod payload;
mod unanswered;

use calls::{Calls, Done, Outcome, View};

use super::Detector;
use crate::model::text::shorten;
use crate::model::{BlindSpot, Cause, Event, Finding, FindingKind, Text, Timestamp};
use crate::observe::board::{Coverage, Window};
use crate::observe::context::{Context, Episode};
use crate::observe::conversations::Conversations;
use crate::observe::digest::{Digest, Keys};
use crate::observe::look::Use;
use crate::observe::memory::{Memory, Share};
use crate::observe::rules::{Globs, Rules, rule};
use crate::observe::table::{Table, heap_of};

/// This detector keeps nothing in a conversation's record.
pub type Part = ();

rule! {
    /// Effects that may happen more than once.
    repeatable: Globs = Globs::default(),
    /// The tools that have side effects, as `--effect` names them.
    tools: Globs = Globs::default(),
}

impl Rule {
    pub fn names_tools(&self) -> bool {
        !self.tools.is_empty()
    }
}

/// The names of the events that reported one effect.
#[derive(Default)]
struct Reports {
    /// One occurrence may appear in several of these lists, so the longest list gives the count. An
    /// `effect` uses one list for calls and one for outcomes. A tool uses one for each [`View`].
    lists: [Box<[Text]>; View::COUNT],
    repeats: u32,
    seen: Timestamp,
    episode: Option<Episode>,
}

const CALLS: usize = 0;
const OUTCOMES: usize = 1;

impl Reports {
    fn heap(&self) -> usize {
        self.lists.iter().flatten().map(|name| size_of::<Text>() + heap_of(name)).sum()
    }

    /// Adds a report to a list. Returns whether it reveals a repeat that was not known before.
    fn add(&mut self, list: usize, name: &Text) -> bool {
        let names = &mut self.lists[list];
        if names.contains(name) {
            return false;
        }
        let is_full = names.len() == Finding::MAX_EVIDENCE;
        if !is_full {
            *names = std::mem::take(names).into_iter().chain([name.clone()]).collect();
        }
        let is_repeat = is_full || names.len() > self.repeats as usize + 1;
        self.repeats = self.repeats.saturating_add(is_repeat.into());
        is_repeat
    }

    /// Raises or extends the finding. `say` builds the summary from a count such as `twice`.
    fn report(
        &mut self,
        list: usize,
        event: &Event,
        context: &mut Context<'_>,
        say: impl FnOnce(&str) -> String,
    ) {
        let summary = match self.repeats {
            1 => say("twice"),
            repeats => say(&format!("{} times", u64::from(repeats) + 1)),
        };
        let names = &self.lists[list];
        if let Some(episode) = self.episode {
            return context.extend(episode, |finding| {
                finding.summary = summary;
                finding.evidence.extend(names.last().cloned());
                finding.waste(event);
            });
        }
        let mut finding = Finding::new(FindingKind::DuplicateEffect, event, summary);
        finding.evidence = names.to_vec();
        finding.waste(event);
        self.episode = Some(context.raise(finding));
    }
}

pub struct DuplicateEffect {
    rules: Rules<Rule>,
    effects: Table<Reports>,
    /// `Some` if the user has marked any tool as having effects.
    calls: Option<Calls>,
    has_seen_tool: bool,
}

impl DuplicateEffect {
    pub fn new(rules: Rules<Rule>, memory: Memory) -> Self {
        let names_tools = rules.all().any(Rule::names_tools);
        Self {
            rules,
            effects: Table::new(memory.share(Share::Effects), Reports::heap).keeping_evicted_keys(),
            calls: names_tools.then(|| Calls::new(memory)),
            has_seen_tool: false,
        }
    }

    /// Returns whether the event repeats an effect. `None` if it has no `effect`, or one that may
    /// be repeated.
    fn on_effect(&mut self, event: &Event, keys: &Keys, context: &mut Context<'_>) -> Option<bool> {
        let (effect, key) = event.effect.as_ref().filter(|it| !it.is_empty()).zip(keys.effect)?;
        if self.rules.of(&event.agent).repeatable.matches(effect) {
            return None;
        }
        Some(self.effects.update(key.get(), Reports::default, |reports| {
            reports.seen = context.at();
            if event.kind.is_failure() && !payload::took_effect(event) {
                // The effect did not happen, so a retry is not a repeat.
                reports.lists[CALLS] = Box::default();
                return false;
            }
            let list = if event.kind.is_call() { CALLS } else { OUTCOMES };
            let is_repeat = reports.add(list, &event.name());
            if is_repeat {
                let say =
                    |times: &str| format!("{} did {} {times}", event.agent, shorten(effect, 60));
                reports.report(list, event, context, say);
            }
            is_repeat
        }))
    }

    fn on_done(&mut self, done: &Done, event: &Event, context: &mut Context<'_>) {
        self.effects.update(done.key(), Reports::default, |reports| {
            reports.seen = context.at();
            // If a call that the model requested has already finished, an intercepted call after it
            // is a second execution. Put it in the same list so that it counts.
            let follows_request = !reports.lists[View::Requested as usize].is_empty();
            let list = match done.view {
                View::Intercepted if follows_request => View::Requested,
                view => view,
            } as usize;
            if reports.add(list, &done.name) && !done.is_reported {
                let (agent, tool) = (&event.agent, shorten(&done.tool, 60));
                let say =
                    |times: &str| format!("{agent} ran {tool} {times} with the same arguments");
                reports.report(list, event, context, say);
            }
        });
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
        let is_repeat = self.on_effect(event, &digest.keys, context);
        let of_effect = if is_repeat.is_some() { Use::Checked } else { Use::Ignored };
        let Some(calls) = &mut self.calls else { return of_effect };
        let tools = &self.rules.of(&event.agent).tools;
        let of_call =
            match calls.follow(event, &digest.keys, context, tools, is_repeat == Some(true)) {
                Outcome::Unrelated => Use::Ignored,
                Outcome::Unknown => Use::Noted,
                Outcome::NothingNew => Use::Checked,
                Outcome::Done(done) => {
                    self.on_done(&done, event, context);
                    Use::Checked
                }
            };
        self.has_seen_tool |= of_call == Use::Checked;
        of_effect.max(of_call)
    }

    fn prefetch(&self, keys: &Keys) {
        keys.effect.inspect(|key| self.effects.prefetch(key.get()));
    }

    fn doubt(&mut self) -> Option<BlindSpot> {
        let count = self.calls.as_mut()?.possible_repeats(|key| self.effects.get(key).is_some());
        (count > 0).then(|| BlindSpot::new(Cause::UnsettledCalls, count))
    }

    fn lacks(&self, seen: &Coverage) -> Option<&'static str> {
        let lack = match self.calls {
            None => "an `effect`, or --effect",
            Some(_) => "a call, with its arguments and its result, of a tool that --effect names",
        };
        (seen.effect == 0 && !self.has_seen_tool).then_some(lack)
    }

    fn evicted(&self) -> u64 {
        self.effects.evicted() + self.calls.as_ref().map_or(0, Calls::evicted)
    }

    fn missed(&self) -> u64 {
        self.effects.missed() + self.calls.as_ref().map_or(0, Calls::evicted)
    }

    fn window(&self, now: Option<Timestamp>) -> Option<Window> {
        super::window_of(&self.effects, now, |entry| entry.seen)
    }
}
