//! Detects a failed saga whose earlier steps are not undone.
//!
//! A saga is a conversation, and its steps are effects such as `charge:order-17`.

use std::collections::BTreeMap;
use std::time::Duration;

use super::{Detector, listed};
use crate::model::time::brief;
use crate::model::{Event, Finding, FindingKind, Text, Timestamp};
use crate::observe::board::Coverage;
use crate::observe::context::Context;
use crate::observe::conversations::{self, Agenda, Conversations, Listing, Stake};
use crate::observe::digest::Digest;
use crate::observe::look::Use;
use crate::observe::memory::{Memory, Share};
use crate::observe::rules::{ConfigDuration, Globs, Rules, rule};
use crate::observe::table::{Table, heap_of, key_of};

const MAX_STEPS: usize = 64;
const COMPENSATIONS: [(&str, &str); 5] = [
    ("charge", "refund"),
    ("reserve", "release"),
    ("book", "cancel"),
    ("debit", "credit"),
    ("authorize", "void"),
];

rule! {
    timeout: ConfigDuration = ConfigDuration::seconds(30),
    /// What undoes each kind of step.
    compensations: BTreeMap<Text, Text> =
        COMPENSATIONS.into_iter().map(|(step, undo)| (step.into(), undo.into())).collect(),
    /// A `type` or `state` that says that the saga has failed.
    failed: Globs = vec!["*failed", "*aborted", "*declined", "compensating"].into(),
    /// A `type` or `state` that says that the saga succeeded after all.
    completed: Globs = vec!["completed", "succeeded", "saga?completed", "order?completed"].into(),
}

struct Step {
    effect: Text,
    undo: Text,
    agent: Text,
    name: Text,
}

struct Failure {
    agent: Text,
    name: Text,
    conversation: Option<Text>,
    at: Timestamp,
}

#[derive(Default)]
struct Saga {
    /// The steps that have not been undone.
    steps: Vec<Step>,
    /// The saga has had a step, even if that has since been undone.
    has_begun: bool,
    failure: Option<Failure>,
    listing: Listing,
    /// The number of gaps in the tap when the saga began. After another gap, the saga is forgotten.
    gaps: u64,
}

/// Absent in a conversation that has had no effect.
#[derive(Default)]
pub struct Part(Option<Box<Saga>>);

impl conversations::Part for Part {
    fn heap(&self, per_name: usize) -> usize {
        let Some(saga) = &self.0 else { return 0 };
        let texts = saga.steps.iter().map(|step| heap_of(&step.effect) + heap_of(&step.name));
        size_of::<Saga>()
            + per_name
            + saga.steps.capacity() * size_of::<Step>()
            + texts.sum::<usize>()
    }

    fn stake(&self) -> Stake {
        match &self.0 {
            Some(saga) if saga.failure.is_some() && !saga.steps.is_empty() => Stake::OpenQuestion,
            saga => Stake::history_if(saga.is_some()),
        }
    }
}

/// What an event's type and state say about its saga.
#[derive(Clone, Copy)]
struct SagaSignal {
    failed: bool,
    /// The event's type, and not only its state, says that it failed.
    failed_by_type: bool,
    completed: bool,
}

impl SagaSignal {
    fn of(event: &Event, rule: &Rule) -> Self {
        let says =
            |globs: &Globs, name: &Option<Text>| name.as_ref().is_some_and(|it| globs.matches(it));
        let failed_by_type = says(&rule.failed, &event.type_name);
        Self {
            failed: failed_by_type || says(&rule.failed, &event.state),
            failed_by_type,
            completed: says(&rule.completed, &event.type_name)
                || says(&rule.completed, &event.state),
        }
    }
}

pub struct SagaIncomplete {
    rules: Rules<Rule>,
    /// A cache by sender, type and state, because patterns are slow to match.
    signals: Table<SagaSignal>,
    failures: Agenda,
    gaps: u64,
}

fn split(effect: &str) -> (&str, &str) {
    effect.split_once(':').unwrap_or((effect, ""))
}

impl Saga {
    /// Applies `effect`, and returns whether it undid a step. Otherwise it is added as a new step
    /// if `undo`, the verb that would undo it, is given.
    fn apply(&mut self, event: &Event, effect: &Text, undo: Option<&Text>) -> bool {
        self.has_begun |= undo.is_some();
        let ((verb, subject), steps) = (split(effect), &mut self.steps);
        let exact = |step: &Step| step.undo == verb && split(&step.effect).1 == subject;
        // A refund often has its own id, so fall back to any step that this verb undoes.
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
    }
}

fn finding_of(failure: Failure, steps: Vec<Step>, timeout: Duration) -> Finding {
    let effects: Vec<_> = steps.iter().map(|step| step.effect.clone()).collect();
    let (agent, effects, limit) = (failure.agent, listed(&effects), brief(timeout));
    let summary = format!("{agent} failed, and nothing undid {effects} within {limit}");
    let mut agents = vec![agent];
    for step in &steps {
        if !agents.contains(&step.agent) {
            agents.push(step.agent.clone());
        }
    }
    let names = steps.into_iter().map(|step| step.name).chain([failure.name.clone()]).collect();
    let finding = super::overdue(FindingKind::SagaIncomplete, failure.at, agents, names, summary);
    Finding { event: failure.name, conversation: failure.conversation, ..finding }
}

impl SagaIncomplete {
    pub fn new(rules: Rules<Rule>, memory: Memory) -> Self {
        let failures = Agenda::new(|record| Some(&mut record.saga_incomplete.0.as_mut()?.listing));
        Self { rules, signals: Table::new(memory.share(Share::Names), |_| 0), failures, gaps: 0 }
    }
}

impl Detector for SagaIncomplete {
    fn on_event(
        &mut self,
        event: &Event,
        digest: &mut Digest,
        records: &mut Conversations,
        context: &mut Context<'_>,
    ) -> Use {
        let link = context.link;
        let Some(thread) = link.thread.filter(|_| event.time.is_some()) else {
            return Use::Ignored;
        };
        let Part(saga) = &mut records.entry(thread).saga_incomplete;
        saga.take_if(|saga| saga.gaps != self.gaps);
        let has_steps = saga.as_ref().is_some_and(|saga| saga.has_begun);
        if (link.is_copy && !link.is_dead_letter) || (event.effect.is_none() && !has_steps) {
            return Use::Ignored;
        }
        let rule = self.rules.of(&event.agent);
        let key = digest.keys.stream ^ event.state.as_ref().map_or(0, |state| key_of(&[state]));
        let SagaSignal { failed, failed_by_type, completed } =
            self.signals.update(key, || SagaSignal::of(event, rule), |it| *it);
        let failed = failed || link.is_dead_letter;
        // A compensation may carry the saga's failed state, and still counts as done.
        let is_undo = |effect: &&Text| rule.compensations.values().any(|v| v == split(effect).0);
        let effect = event.effect.as_ref().filter(|_| !event.kind.is_failure());
        let effect = effect.filter(|effect| !failed || (is_undo(effect) && !failed_by_type));
        let saga = saga.get_or_insert_with(|| Saga { gaps: self.gaps, ..Saga::default() }.into());
        let undid = effect.is_some_and(|effect| {
            saga.apply(event, effect, rule.compensations.get(split(effect).0))
        });
        let retried =
            effect.is_some() && saga.failure.as_ref().is_some_and(|f| f.agent == event.agent);
        let has_begun = saga.has_begun;
        if failed && saga.failure.is_none() {
            let (agent, conversation) = (event.agent.clone(), event.conversation.clone());
            let (name, at) = (event.name(), context.clock());
            saga.failure = Some(Failure { agent, name, conversation, at });
            saga.listing.order = context.ordinal();
            self.failures.add(thread, &mut saga.listing, at + rule.timeout.0);
            self.failures.tidy(records);
        } else if !failed && !undid && (completed || retried) {
            saga.failure = None;
        }
        Use::checked_if(has_begun)
    }

    fn on_tick(&mut self, records: &mut Conversations, context: &mut Context<'_>) {
        for thread in self.failures.take_due(context.due_by(), records) {
            let Some(Part(slot)) = records.get(thread).map(|it| &mut it.saga_incomplete) else {
                continue;
            };
            let Some(Saga { failure: Some(failure), listing, .. }) = slot.as_deref_mut() else {
                continue;
            };
            let timeout = self.rules.of(&failure.agent).timeout.0;
            let limit = timeout.min(context.longest_wait);
            if context.now.since(failure.at) < limit || context.is_held_up(None) {
                self.failures.add(thread, listing, failure.at + timeout);
            } else if let Some(Saga { failure: Some(failure), steps, .. }) =
                slot.take().map(|it| *it)
                && !steps.is_empty()
            {
                context.raise(finding_of(failure, steps, limit));
            }
        }
    }

    fn on_gap(&mut self, records: &mut Conversations) {
        self.gaps += 1;
        for thread in self.failures.take_due(None, records) {
            records.get(thread).into_iter().for_each(|it| it.saga_incomplete.0 = None);
        }
    }

    fn lacks(&self, seen: &Coverage) -> Option<&'static str> {
        (seen.effect == 0 || seen.time == 0 || seen.conversation + seen.parent_id == 0)
            .then_some("an `effect`, a `conversation` and times")
    }
}
