//! What is remembered of one thread, and how its finding is worded.

use std::collections::VecDeque;
use std::sync::Arc;

use super::thread::Ties;
use super::{LoopStatus, Occasion, Progress, Rule, SketchedTurn, Tuning};
use crate::model::{Event, EventKind, Finding, FindingKind, Text};
use crate::observe::context::{Context, Episode};
use crate::observe::conversations::{self, Stake, growth_of};
use crate::observe::detect::listed;
use crate::observe::name::Name;
use crate::observe::prefetch::prefetch;

/// How many recent turns are kept, so that a finding can cite them and add up their cost.
const MAX_TRAIL: usize = 64;
/// The estimated size of a `Speaker` whose names have a typical length.
const SPEAKER_BYTES: usize = 128;
/// After a transient error, this many times as many rounds are allowed, because it is normal for
/// clients to retry a busy server.
const RETRY_ALLOWANCE: u32 = 2;
/// If an agent is allowed more rounds, so is every agent that speaks within this many turns of it.
const ALLOWANCE_TURNS: u8 = 12;
/// The most voices in one conversation whose turns are counted for `max_rounds`.
const MAX_VOICES: usize = 256;

/// Who made a turn. It is shared between turns to keep a conversation's record small.
pub struct Speaker {
    pub agent: Text,
    pub tool: Option<Text>,
    pub kind: EventKind,
}

/// What a finding needs to know about one recent turn.
pub struct Mark {
    pub name: Name,
    pub speaker: Arc<Speaker>,
    pub tokens: u64,
    pub cost: f64,
}

#[derive(Default)]
struct TurnCounts {
    turns: Vec<(u32, u32)>,
    is_exceeded: bool,
}

#[derive(Default)]
pub struct Part {
    progress: Progress,
    pub(super) ties: Ties,
    /// The number of turns of each voice. Kept only if `max_rounds` is set.
    tally: Option<Box<TurnCounts>>,
    trail: VecDeque<Mark>,
    /// How many speakers this thread allocated. They are counted towards its memory.
    pub(super) own_speakers: u8,
    /// The last call failed in a way that is worth retrying.
    retrying: bool,
    pub(super) rounds_allowed: u32,
    allowance_left: u8,
    pub(super) episode: Option<Episode>,
}

impl conversations::Part for Part {
    fn heap(&self, per_name: usize) -> usize {
        self.progress.bytes()
            + self.tally.as_ref().map_or(0, |it| size_of::<TurnCounts>() + size_of_val(&*it.turns))
            + self.trail.capacity() * size_of::<Mark>()
            + self.trail.len() * per_name
            + self.trail.len().min(self.own_speakers.into()) * SPEAKER_BYTES
    }

    fn stake(&self) -> Stake {
        Stake::history_if(self.has_turns() || self.ties.is_joined())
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

    /// The current loop's episode, if it can still be withdrawn. `None` once `max_rounds` is
    /// exceeded, because no later step excuses that.
    pub fn episode(&self) -> Option<Episode> {
        self.episode.filter(|_| !self.is_over_the_cap())
    }

    /// Stops extending the current loop's finding.
    pub fn forget_episode(&mut self) {
        self.episode = None;
    }

    pub(super) fn is_over_the_cap(&self) -> bool {
        self.tally.as_ref().is_some_and(|tally| tally.is_exceeded)
    }

    /// Counts a turn of `voice`. Returns the voice's count the first time that any voice exceeds
    /// `most`.
    pub(super) fn count(&mut self, voice: u32, most: u64) -> Option<u32> {
        let tally = self.tally.get_or_insert_default();
        if tally.turns.len() < MAX_VOICES && tally.turns.iter().all(|it| it.0 != voice) {
            tally.turns.push((voice, 0));
        }
        let (_, turns) = tally.turns.iter_mut().find(|it| it.0 == voice)?;
        *turns = turns.saturating_add(1);
        let is_first_past = !tally.is_exceeded && u64::from(*turns) > most;
        tally.is_exceeded |= is_first_past;
        is_first_past.then_some(*turns)
    }

    pub(super) fn interrupt(&mut self) {
        self.progress.interrupt();
    }

    pub(super) fn has_turns(&self) -> bool {
        self.rounds_allowed > 0
    }

    pub(super) fn mark(&mut self, mark: Mark) {
        if self.trail.len() == MAX_TRAIL {
            self.trail.pop_front();
        } else if self.trail.len() == self.trail.capacity() {
            self.trail.reserve_exact(growth_of(self.trail.len()).min(MAX_TRAIL - self.trail.len()));
        }
        self.trail.push_back(mark);
    }

    pub(super) fn push(
        &mut self,
        turn: SketchedTurn,
        occasion: &Occasion<'_>,
        is_transient: bool,
        rule: &Rule,
    ) -> LoopStatus {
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
        self.progress.push(turn, occasion, &tuning)
    }

    fn stretch(&self, turns: usize) -> impl Iterator<Item = &Mark> + Clone {
        self.trail.iter().skip(self.trail.len().saturating_sub(turns))
    }

    /// The length in turns of the latest round: from the last speaker's previous turn to its
    /// latest, inclusive.
    pub(super) fn latest_round(&self) -> usize {
        let mut speakers = self.trail.iter().rev().map(|mark| &mark.speaker);
        let last = speakers.next();
        let is_last = |it| last.is_some_and(|last| Arc::ptr_eq(it, last));
        speakers.position(is_last).map_or(1, |between| between + 2)
    }

    pub(super) fn raise(&mut self, finding: Finding, context: &mut Context<'_>) {
        self.episode = Some(context.raise(finding));
        // A later loop cannot cite these turns, so free them.
        self.trail = VecDeque::new();
    }

    /// The agents in the last `turns` turns, and their tools.
    fn parties(&self, turns: usize) -> (Vec<Text>, Vec<Text>) {
        let (mut agents, mut tools) = (Vec::new(), Vec::new());
        for tool in self.stretch(turns).filter_map(|mark| mark.speaker.tool.as_ref()) {
            if !tools.contains(tool) {
                tools.push(tool.clone());
            }
        }
        // List the agents that act before those that only return results.
        let outcomes =
            |wanted| self.stretch(turns).filter(move |m| m.speaker.kind.is_result() == wanted);
        for agent in outcomes(false).chain(outcomes(true)).map(|mark| &mark.speaker.agent) {
            if !agents.contains(agent) && !tools.contains(agent) {
                agents.push(agent.clone());
            }
        }
        (agents, tools)
    }

    pub(super) fn finding(
        &self,
        event: &Event,
        turns: usize,
        rounds: u32,
        grounds: &str,
    ) -> Finding {
        let (agents, tools) = self.parties(turns);
        let with =
            if tools.is_empty() { String::new() } else { format!(" with {}", listed(&tools)) };
        let summary = format!("{} went round {rounds} times{with}{grounds}", listed(&agents));
        let mut finding = Finding::new(FindingKind::Loop, event, summary);
        let stretch = self.stretch(turns);
        let only_llm = stretch.clone().all(|mark| mark.speaker.kind.is_llm());
        let shown = stretch.clone().filter(|mark| only_llm || !mark.speaker.kind.is_llm());
        finding.evidence = shown.map(|mark| mark.name.text()).collect();
        finding.evidence.dedup();
        for mark in stretch.skip(1) {
            finding.wasted_tokens = finding.wasted_tokens.saturating_add(mark.tokens);
            finding.wasted_cost += mark.cost;
        }
        finding.agents = [agents, tools].concat();
        finding
    }
}
