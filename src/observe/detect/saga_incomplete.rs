//! A failed saga is left uncompensated.
//!
//! A saga is a conversation, and its steps are effects such as `charge:order-17`.

use std::collections::BTreeMap;

use super::{Detector, listed};
use crate::model::time::brief;
use crate::model::{Event, FindingKind, Text, Timestamp};
use crate::observe::Memory;
use crate::observe::board::Coverage;
use crate::observe::context::Context;
use crate::observe::look::Use;
use crate::observe::rules::{Globs, Rules, Span, rule};
use crate::observe::table::{Table, heap_of};

const SAGAS_BYTES: usize = 4 << 20;
const FAILURES_BYTES: usize = 1 << 20;
const MAX_STEPS: usize = 64;
const COMPENSATIONS: [(&str, &str); 5] = [
    ("charge", "refund"),
    ("reserve", "release"),
    ("book", "cancel"),
    ("debit", "credit"),
    ("authorize", "void"),
];

rule! {
    timeout: Span = Span::seconds(30),
    /// What undoes each kind of step.
    compensations: BTreeMap<Text, Text> =
        COMPENSATIONS.into_iter().map(|(step, undo)| (step.into(), undo.into())).collect(),
    /// A `type` or `state` that says that the saga has failed.
    failed: Globs = vec!["*failed", "*aborted", "*declined", "compensating"].into(),
    /// One that says that it came to a good end after all.
    completed: Globs = vec!["completed", "succeeded", "saga?completed", "order?completed"].into(),
}

struct Step {
    effect: Text,
    undo: Text,
    agent: Text,
    name: Text,
}

struct Failure {
    thread: u64,
    agent: Text,
    name: Text,
    conversation: Option<Text>,
    at: Timestamp,
}

pub struct SagaIncomplete {
    rules: Rules<Rule>,
    /// The steps of each conversation that stand.
    sagas: Table<Vec<Step>>,
    failures: Table<Failure>,
}

fn split(effect: &str) -> (&str, &str) {
    effect.split_once(':').unwrap_or((effect, ""))
}

impl SagaIncomplete {
    pub fn new(rules: Rules<Rule>, memory: Memory) -> Self {
        let heap = |steps: &Vec<Step>| {
            let texts = steps.iter().map(|step| heap_of(&step.effect) + heap_of(&step.name));
            steps.capacity() * size_of::<Step>() + texts.sum::<usize>()
        };
        Self {
            rules,
            sagas: Table::new(memory.scale(SAGAS_BYTES), heap).keeping_evicted_keys(),
            failures: Table::new(memory.scale(FAILURES_BYTES), |failure| heap_of(&failure.name)),
        }
    }

    /// Returns whether `effect` undid a step.
    fn apply(&mut self, thread: u64, event: &Event, effect: &Text) -> bool {
        let (verb, subject) = split(effect);
        let undo = self.rules.of(&event.agent).compensations.get(verb);
        if undo.is_none() && self.sagas.get(thread).is_none() {
            return false;
        }
        self.sagas.update(thread, Vec::new, |steps| {
            let exact = |step: &Step| step.undo == verb && split(&step.effect).1 == subject;
            // A refund often has a number of its own.
            let any = || steps.iter().position(|step| step.undo == verb);
            if let Some(index) = steps.iter().position(exact).or_else(any) {
                steps.remove(index);
                return true;
            }
            if let Some(undo) = undo
                && steps.len() < MAX_STEPS
                && steps.iter().all(|step| step.effect != *effect)
            {
                let (agent, name) = (event.agent.clone(), event.name());
                steps.reserve_exact(1);
                steps.push(Step { effect: effect.clone(), undo: undo.clone(), agent, name });
            }
            false
        })
    }
}

impl Detector for SagaIncomplete {
    fn kind(&self) -> FindingKind {
        FindingKind::SagaIncomplete
    }

    fn on_event(&mut self, event: &Event, context: &mut Context<'_>) -> Use {
        let link = context.link;
        let Some(thread) = link.thread.filter(|_| event.time.is_some()) else {
            return Use::Ignored;
        };
        let has_steps = self.sagas.get(thread).is_some();
        if !has_steps {
            self.sagas.note_absence(thread);
        }
        if (link.is_copy && !link.is_dead_letter) || (event.effect.is_none() && !has_steps) {
            return Use::Ignored;
        }
        let says = |globs: &Globs| {
            [&event.type_name, &event.state].into_iter().flatten().any(|name| globs.matches(name))
        };
        let rule = self.rules.of(&event.agent);
        let (failed, completed) =
            (link.is_dead_letter || says(&rule.failed), says(&rule.completed));
        // A compensation may carry the state of the saga that it winds up.
        let is_undo = |effect: &&Text| rule.compensations.values().any(|v| v == split(effect).0);
        let effect = event.effect.as_ref().filter(|_| !event.kind.is_failure());
        let says_own_failure = event.type_name.as_ref().is_some_and(|t| rule.failed.matches(t));
        let effect = effect.filter(|effect| !failed || (is_undo(effect) && !says_own_failure));
        let undid = effect.is_some_and(|effect| self.apply(thread, event, effect));
        let failure = self.failures.get(thread);
        let retried = effect.is_some() && failure.is_some_and(|f| f.agent == event.agent);
        if failed && failure.is_none() {
            let (agent, conversation) = (event.agent.clone(), event.conversation.clone());
            let (name, at) = (event.name(), context.clock());
            self.failures.insert(thread, Failure { thread, agent, name, conversation, at });
        } else if !failed && !undid && (completed || retried) {
            self.failures.remove(thread);
        }
        Use::checked_if(has_steps || self.sagas.get(thread).is_some())
    }

    fn on_tick(&mut self, context: &mut Context<'_>) {
        let (rules, sagas) = (&self.rules, &mut self.sagas);
        self.failures.retain(|failure| {
            let timeout = rules.of(&failure.agent).timeout.0.min(context.longest_wait);
            if context.now.since(failure.at) < timeout || context.is_held_up(None) {
                return true;
            }
            let steps = sagas.remove(failure.thread).unwrap_or_default();
            if steps.is_empty() {
                return false;
            }
            let effects: Vec<_> = steps.iter().map(|step| step.effect.clone()).collect();
            let (agent, effects, limit) = (&failure.agent, listed(&effects), brief(timeout));
            let summary = format!("{agent} failed, and nothing undid {effects} within {limit}");
            let mut agents = vec![agent.clone()];
            for step in &steps {
                if !agents.contains(&step.agent) {
                    agents.push(step.agent.clone());
                }
            }
            let names = steps.into_iter().map(|step| step.name).chain([failure.name.clone()]);
            let mut finding = super::overdue(
                FindingKind::SagaIncomplete,
                failure.at,
                agents,
                names.collect(),
                summary,
            );
            finding.event.clone_from(&failure.name);
            finding.conversation.clone_from(&failure.conversation);
            context.raise(finding);
            false
        });
    }

    fn on_gap(&mut self) {
        self.sagas.clear();
        self.failures.clear();
    }

    fn lacks(&self, seen: &Coverage) -> Option<&'static str> {
        (seen.effect == 0 || seen.time == 0 || seen.conversation + seen.parent_id == 0)
            .then_some("an `effect`, a `conversation` and times")
    }

    fn evicted(&self) -> u64 {
        self.sagas.evicted() + self.failures.evicted()
    }

    fn missed(&self) -> u64 {
        self.sagas.missed() + self.failures.evicted()
    }
}
