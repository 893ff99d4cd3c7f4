//! Follows each conversation's progress, and words the finding.

use std::collections::VecDeque;

use super::{Progress, Step, Tuning, Turn};
use crate::model::{Event, EventKind, Finding, FindingKind, Text};
use crate::observe::Memory;
use crate::observe::board::Coverage;
use crate::observe::context::{Context, Episode};
use crate::observe::detect::{Detector, failure, listed};
use crate::observe::look::Use;
use crate::observe::rules::{AtLeast, Between, Rules, rule};
use crate::observe::table::{Table, heap_of, key_of};

const BUDGET_BYTES: usize = 24 << 20;
/// Turns that can be named and priced once they turn out to have been a loop.
const MAX_TRAIL: usize = 64;
/// Clients retry a busy server a few times as a matter of course.
const RETRY_ALLOWANCE: u32 = 2;
/// An agent that is allowed more rounds extends that to those who speak within this many turns.
const ALLOWANCE_TURNS: u8 = 12;

rule! {
    rounds: AtLeast<2> = AtLeast(Tuning::default().rounds.into()),
    novelty: Between<0, 1> = Between(Tuning::default().novelty.into()),
    likeness: Between<0, 1> = Between(Tuning::default().likeness.into()),
}

struct Mark {
    name: Text,
    agent: Text,
    tool: Option<Text>,
    kind: EventKind,
    tokens: u64,
    cost: f64,
}

impl Mark {
    fn heap(&self) -> usize {
        heap_of(&self.name) + heap_of(&self.agent) + self.tool.as_ref().map_or(0, heap_of)
    }
}

#[derive(Default)]
struct Conversation {
    progress: Progress,
    trail: VecDeque<Mark>,
    trail_heap: usize,
    /// The last call failed in a way that is worth retrying.
    retrying: bool,
    rounds_allowed: u32,
    allowance_left: u8,
    episode: Option<Episode>,
}

impl Conversation {
    fn heap(&self) -> usize {
        self.progress.bytes() + self.trail.capacity() * size_of::<Mark>() + self.trail_heap
    }

    fn push(&mut self, event: &Event, rule: &Rule) -> Step {
        if self.trail.len() == MAX_TRAIL {
            self.trail_heap -= self.trail.pop_front().map_or(0, |mark| mark.heap());
        }
        let mark = Mark {
            name: event.name(),
            agent: event.agent.clone(),
            tool: event.tool.clone(),
            kind: event.kind,
            tokens: event.tokens(),
            cost: event.cost.unwrap_or(0.0),
        };
        self.trail_heap += mark.heap();
        self.trail.push_back(mark);
        if !event.kind.is_call() {
            self.retrying = event.kind == EventKind::Error && failure::transient(event).is_some();
        }
        let rounds = u32::try_from(rule.rounds.0).unwrap_or(u32::MAX);
        if rounds >= self.rounds_allowed || self.allowance_left == 0 {
            (self.rounds_allowed, self.allowance_left) = (rounds, ALLOWANCE_TURNS);
        }
        self.allowance_left -= 1;
        let rounds = self.rounds_allowed;
        let tuning = Tuning {
            rounds: if self.retrying { rounds.saturating_mul(RETRY_ALLOWANCE) } else { rounds },
            novelty: rule.novelty.0 as f32,
            likeness: rule.likeness.0 as f32,
        };
        let turn = Turn {
            agent: &event.agent,
            to: event.to.as_deref(),
            kind: event.kind,
            tool: event.tool.as_deref(),
            payload: event.payload_text(),
        };
        self.progress.push(&turn, &tuning)
    }

    fn stretch(&self, turns: usize) -> impl Iterator<Item = &Mark> + Clone {
        self.trail.iter().skip(self.trail.len().saturating_sub(turns))
    }

    /// The agents in the last `turns` turns, and their tools.
    fn parties(&self, turns: usize) -> (Vec<Text>, Vec<Text>) {
        let (mut agents, mut tools) = (Vec::new(), Vec::new());
        for tool in self.stretch(turns).filter_map(|mark| mark.tool.as_ref()) {
            if !tools.contains(tool) {
                tools.push(tool.clone());
            }
        }
        // Whoever acts is named before whoever only returns results.
        let outcomes = |wanted| self.stretch(turns).filter(move |m| m.kind.is_result() == wanted);
        for Mark { agent, .. } in outcomes(false).chain(outcomes(true)) {
            if !agents.contains(agent) && !tools.contains(agent) {
                agents.push(agent.clone());
            }
        }
        (agents, tools)
    }
}

pub struct Loops {
    rules: Rules<Rule>,
    conversations: Table<Conversation>,
}

impl Loops {
    pub fn new(rules: Rules<Rule>, memory: Memory) -> Self {
        Self {
            rules,
            conversations: Table::new(memory.scale(BUDGET_BYTES), Conversation::heap)
                .keeping_evicted_keys(),
        }
    }
}

/// With no conversation, an agent's calls belong together, and so does a chain of parents.
fn thread_of(event: &Event, context: &Context<'_>) -> Option<u64> {
    let answers_call = context.link.parent.is_some_and(|parent| parent.kind.is_call());
    if event.conversation.is_some() {
        context.link.thread
    } else if event.kind.is_call() {
        Some(key_of(&["calls", &event.agent]))
    } else if event.kind.is_result() || answers_call {
        let caller = event.answers.as_ref().filter(|_| answers_call).or(event.to.as_ref());
        Some(key_of(&["calls", caller.unwrap_or(&event.agent)]))
    } else {
        context.link.thread.filter(|_| event.parent_id.is_some())
    }
}

impl Detector for Loops {
    fn kind(&self) -> FindingKind {
        FindingKind::Loop
    }

    fn on_event(&mut self, event: &Event, context: &mut Context<'_>) -> Use {
        if context.link.is_copy || context.link.is_dead_letter {
            return Use::Ignored;
        }
        let Some(thread) = thread_of(event, context) else { return Use::Ignored };
        let (rules, mut follows) = (&self.rules, false);
        self.conversations.update(thread, Conversation::default, |conversation| {
            follows = !conversation.trail.is_empty();
            let (turns, rounds, verbatim) = match conversation.push(event, rules.of(&event.agent)) {
                Step::Moving => return conversation.episode = None,
                Step::Stuck { turns, rounds, verbatim } => (turns, rounds, verbatim),
                Step::StillStuck => {
                    if let Some(episode) = conversation.episode {
                        context.extend(episode, |finding| finding.waste(event));
                    }
                    return;
                }
            };
            let (agents, tools) = conversation.parties(turns);
            let how = if verbatim { "word for word" } else { "in other words" };
            let with =
                if tools.is_empty() { String::new() } else { format!(" with {}", listed(&tools)) };
            let summary = format!(
                "{} went round {rounds} times{with} without progress, {how} (limit {})",
                listed(&agents),
                conversation.rounds_allowed,
            );
            let mut finding = Finding::new(FindingKind::Loop, event, summary);
            let stretch = conversation.stretch(turns);
            let only_llm = stretch.clone().all(|mark| mark.kind.is_llm());
            let shown = stretch.clone().filter(|mark| only_llm || !mark.kind.is_llm());
            finding.evidence = shown.map(|mark| mark.name.clone()).collect();
            for mark in stretch.skip(1) {
                finding.wasted_tokens = finding.wasted_tokens.saturating_add(mark.tokens);
                finding.wasted_cost += mark.cost;
            }
            finding.agents = [agents, tools].concat();
            conversation.episode = Some(context.raise(finding));
        });
        Use::checked_if(follows && !event.payload.is_empty())
    }

    fn lacks(&self, seen: &Coverage) -> Option<&'static str> {
        if seen.payload == 0 {
            return Some("a `payload`");
        }
        (seen.conversation + seen.parent_id + seen.typed == 0)
            .then_some("a `conversation` or a `parent_id`")
    }

    fn evicted(&self) -> u64 {
        self.conversations.evicted()
    }

    fn missed(&self) -> u64 {
        self.conversations.missed()
    }
}
