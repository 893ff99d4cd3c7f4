//! Follows each conversation's progress, and words the finding.

use std::collections::VecDeque;
use std::sync::Arc;

use super::{Entry, Progress, Step, Tuning, Turn};
use crate::model::{Event, EventKind, Finding, FindingKind, Text};
use crate::observe::board::Coverage;
use crate::observe::context::{Context, Episode};
use crate::observe::conversations::{self, Conversations, Stake, growth_of};
use crate::observe::detect::{Detector, listed};
use crate::observe::digest::Digest;
use crate::observe::look::Use;
use crate::observe::memory::{Memory, Share};
use crate::observe::name::Name;
use crate::observe::prefetch::prefetch;
use crate::observe::rules::{AtLeast, Between, Rules, rule};
use crate::observe::table::{Table, heap_of, key_of};

/// Turns that can be named and priced once they turn out to have been a loop.
const MAX_TRAIL: usize = 64;
/// A speaker with names of the usual length.
const SPEAKER_BYTES: usize = 128;
/// Clients retry a busy server a few times as a matter of course.
const RETRY_ALLOWANCE: u32 = 2;
/// An agent that is allowed more rounds extends that to those who speak within this many turns.
const ALLOWANCE_TURNS: u8 = 12;

rule! {
    rounds: AtLeast<2> = AtLeast(Tuning::default().rounds.into()),
    novelty: Between<0, 1> = Between(Tuning::default().novelty.into()),
    likeness: Between<0, 1> = Between(Tuning::default().likeness.into()),
}

/// Many turns share one, which keeps a conversation's record small.
struct Speaker {
    agent: Text,
    tool: Option<Text>,
    kind: EventKind,
}

struct Mark {
    name: Name,
    speaker: Arc<Speaker>,
    tokens: u64,
    cost: f64,
}

#[derive(Default)]
pub struct Part {
    progress: Progress,
    trail: VecDeque<Mark>,
    /// How many of the trail's speakers were new, and so may be its own.
    own_speakers: u8,
    /// The last call failed in a way that is worth retrying.
    retrying: bool,
    rounds_allowed: u32,
    allowance_left: u8,
    episode: Option<Episode>,
}

impl conversations::Part for Part {
    fn heap(&self, per_name: usize) -> usize {
        self.progress.bytes()
            + self.trail.capacity() * size_of::<Mark>()
            + self.trail.len() * per_name
            + self.trail.len().min(self.own_speakers.into()) * SPEAKER_BYTES
    }

    fn stake(&self) -> Stake {
        Stake::history_if(self.has_turns())
    }

    fn prefetch(&self) {
        self.progress.prefetch();
        self.trail.back().inspect(|mark| prefetch(*mark));
    }
}

impl Part {
    pub fn is_stuck(&self) -> bool {
        self.episode.is_some()
    }

    pub fn episode(&self) -> Option<Episode> {
        self.episode
    }

    /// Leaves the episode's finding alone from now on.
    pub fn forget_episode(&mut self) {
        self.episode = None;
    }

    fn has_turns(&self) -> bool {
        self.rounds_allowed > 0
    }

    fn mark(&mut self, mark: Mark) {
        if self.trail.len() == MAX_TRAIL {
            self.trail.pop_front();
        } else if self.trail.len() == self.trail.capacity() {
            self.trail.reserve_exact(growth_of(self.trail.len()).min(MAX_TRAIL - self.trail.len()));
        }
        self.trail.push_back(mark);
    }

    fn push(&mut self, turn: Entry, is_transient: bool, rule: &Rule) -> Step {
        if !turn.kind.is_call() {
            self.retrying = turn.kind == EventKind::Error && is_transient;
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
        self.progress.push(turn, &tuning)
    }

    fn stretch(&self, turns: usize) -> impl Iterator<Item = &Mark> + Clone {
        self.trail.iter().skip(self.trail.len().saturating_sub(turns))
    }

    /// The agents in the last `turns` turns, and their tools.
    fn parties(&self, turns: usize) -> (Vec<Text>, Vec<Text>) {
        let (mut agents, mut tools) = (Vec::new(), Vec::new());
        for tool in self.stretch(turns).filter_map(|mark| mark.speaker.tool.as_ref()) {
            if !tools.contains(tool) {
                tools.push(tool.clone());
            }
        }
        // Whoever acts is named before whoever only returns results.
        let outcomes =
            |wanted| self.stretch(turns).filter(move |m| m.speaker.kind.is_result() == wanted);
        for agent in outcomes(false).chain(outcomes(true)).map(|mark| &mark.speaker.agent) {
            if !agents.contains(agent) && !tools.contains(agent) {
                agents.push(agent.clone());
            }
        }
        (agents, tools)
    }

    fn finding(&self, event: &Event, turns: usize, rounds: u32, verbatim: bool) -> Finding {
        let (agents, tools) = self.parties(turns);
        let how = if verbatim { "word for word" } else { "in other words" };
        let with =
            if tools.is_empty() { String::new() } else { format!(" with {}", listed(&tools)) };
        let summary = format!(
            "{} went round {rounds} times{with} without progress, {how} (limit {})",
            listed(&agents),
            self.rounds_allowed,
        );
        let mut finding = Finding::new(FindingKind::Loop, event, summary);
        let stretch = self.stretch(turns);
        let only_llm = stretch.clone().all(|mark| mark.speaker.kind.is_llm());
        let shown = stretch.clone().filter(|mark| only_llm || !mark.speaker.kind.is_llm());
        finding.evidence = shown.map(|mark| mark.name.text()).collect();
        for mark in stretch.skip(1) {
            finding.wasted_tokens = finding.wasted_tokens.saturating_add(mark.tokens);
            finding.wasted_cost += mark.cost;
        }
        finding.agents = [agents, tools].concat();
        finding
    }
}

pub struct Loop {
    rules: Rules<Rule>,
    speakers: Table<Arc<Speaker>>,
}

impl Loop {
    pub fn new(rules: Rules<Rule>, memory: Memory) -> Self {
        let heap = |it: &Arc<Speaker>| {
            size_of::<Speaker>() + heap_of(&it.agent) + it.tool.as_ref().map_or(0, heap_of)
        };
        Self { rules, speakers: Table::new(memory.share(Share::Names), heap) }
    }

    fn mark_of(&mut self, event: &Event, digest: &Digest, part: &mut Part) -> Mark {
        let new = || {
            part.own_speakers = part.own_speakers.saturating_add(1);
            Speaker { agent: event.agent.clone(), tool: event.tool.clone(), kind: event.kind }
                .into()
        };
        let key = digest.keys.stream ^ event.kind as u64;
        let speaker = self.speakers.update(key, new, |speaker| Arc::clone(speaker));
        let (tokens, cost) = (event.tokens(), event.cost.unwrap_or(0.0));
        Mark { name: digest.name.clone(), speaker, tokens, cost }
    }
}

/// Nothing for an event that cannot be part of any thread.
pub fn turn_of(event: &Event, payload: &str) -> Option<Entry> {
    let is_linked = event.conversation.is_some() || event.parent_id.is_some();
    let (agent, to, tool) = (&event.agent, event.to.as_deref(), event.tool.as_deref());
    (is_linked || event.kind.is_call() || event.kind.is_result())
        .then(|| Entry::new(&Turn { agent, to, kind: event.kind, tool, payload }))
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

impl Detector for Loop {
    fn on_event(
        &mut self,
        event: &Event,
        digest: &mut Digest,
        records: &mut Conversations,
        context: &mut Context<'_>,
    ) -> Use {
        if context.link.is_copy || context.link.is_dead_letter {
            return Use::Ignored;
        }
        let Some((thread, turn)) = thread_of(event, context).zip(digest.turn.take()) else {
            return Use::Ignored;
        };
        let part = &mut records.entry(thread).r#loop;
        let follows = part.has_turns();
        let step = part.push(turn, digest.failure.is_some(), self.rules.of(&event.agent));
        if step != Step::StillStuck {
            let mark = self.mark_of(event, digest, part);
            part.mark(mark);
        }
        match (step, part.episode) {
            (Step::Moving, _) => part.episode = None,
            (Step::Stuck { turns, rounds, verbatim }, _) => {
                part.episode = Some(context.raise(part.finding(event, turns, rounds, verbatim)));
                // The next episode begins after this one, so it cannot cite these turns.
                part.trail = VecDeque::new();
            }
            (Step::StillStuck, Some(episode)) => context.extend(episode, |it| it.waste(event)),
            (Step::StillStuck, None) => {}
        }
        Use::checked_if(follows && !event.payload.is_empty())
    }

    fn lacks(&self, seen: &Coverage) -> Option<&'static str> {
        if seen.payload == 0 {
            return Some("a `payload`");
        }
        (seen.conversation + seen.parent_id + seen.typed == 0)
            .then_some("a `conversation` or a `parent_id`")
    }
}
