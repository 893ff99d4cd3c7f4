//! The loop detector's entry point: adds each event to its thread, and raises or extends the
//! finding.

use std::sync::Arc;

use super::ignore::without_fields;
use super::record::{Mark, Speaker};
use super::thread::{self, Halves, Threads};
use super::{LoopStatus, Occasion, Part, SketchedTurn, Tuning};
use crate::model::{Event, EventKind};
use crate::observe::board::Coverage;
use crate::observe::context::Context;
use crate::observe::conversations::Conversations;
use crate::observe::detect::Detector;
use crate::observe::digest::Digest;
use crate::observe::look::Use;
use crate::observe::memory::{Memory, Share};
use crate::observe::rules::{AtLeast, Between, Globs, Rules, rule};
use crate::observe::table::{Table, heap_of};

rule! {
    rounds: AtLeast<2> = AtLeast(Tuning::default().rounds.into()),
    novelty: Between<0, 1> = Between(Tuning::default().novelty.into()),
    likeness: Between<0, 1> = Between(Tuning::default().likeness.into()),
    ignore_fields: Globs = Globs::default(),
    max_rounds: Option<AtLeast<1>> = None,
}

pub struct Loop {
    rules: Rules<Rule>,
    speakers: Table<Arc<Speaker>>,
    threads: Threads,
}

impl Loop {
    pub fn new(rules: Rules<Rule>, memory: Memory) -> Self {
        let heap = |it: &Arc<Speaker>| {
            size_of::<Speaker>() + heap_of(&it.agent) + it.tool.as_ref().map_or(0, heap_of)
        };
        Self {
            rules,
            threads: Threads::default(),
            speakers: Table::new(memory.share(Share::Names), heap),
        }
    }
}

/// Everything that is needed to add one event to its thread.
struct Judging<'a> {
    event: &'a Event,
    digest: &'a Digest,
    rule: &'a Rule,
    speakers: &'a mut Table<Arc<Speaker>>,
    part: &'a mut Part,
}

impl Judging<'_> {
    /// Judges one turn, which was made from `payload`. An event that holds both a call and its
    /// result is judged as two turns.
    #[inline]
    fn take(&mut self, mut turn: SketchedTurn, payload: &[u8], context: &mut Context<'_>) {
        let Self { event, digest, rule, .. } = *self;
        let kept = without_fields(payload, &rule.ignore_fields);
        if let Some(kept) = &kept {
            turn = thread::entry_as(event, turn.kind, kept);
        }
        // If the event was split into two turns, charge its tokens to only one of them.
        let is_charged = turn.kind == event.kind;
        let occasion = Occasion {
            payload: kept.as_ref().map_or(payload, String::as_bytes),
            millis: event.time.map_or(0, |time| (time.micros() / 1000) as u32),
            tokens: if is_charged { event.tokens() } else { 0 },
            answers_again: self.part.ties.note(event, &digest.keys),
            is_prompt: event.is_prompt,
            is_unprompted: event.parent_id.is_none() && thread::is_from_a_dump(event),
        };
        let (most, voice) = (rule.max_rounds.map(|most| most.0), turn.voice);
        let step = if self.part.is_over_the_cap() {
            LoopStatus::StillStuck
        } else {
            self.part.push(turn, &occasion, digest.failure.is_some(), rule)
        };
        let excess = most.and_then(|most| Some((self.part.count(voice, most)?, most)));
        if step != LoopStatus::StillStuck {
            self.mark(is_charged);
        }
        let part = &mut *self.part;
        match (step, excess, part.episode) {
            (LoopStatus::Moving, None, _) => part.episode = None,
            (LoopStatus::Moving, Some((rounds, most)), _) => {
                let grounds = format!("; `max_rounds` is {most}");
                let finding = part.finding(event, part.latest_round(), rounds, &grounds);
                part.raise(finding, context);
            }
            (LoopStatus::Stuck { turns, rounds, verbatim }, ..) => {
                let how = if verbatim { "word for word" } else { "in other words" };
                let grounds = format!(" without progress, {how} (limit {})", part.rounds_allowed);
                part.raise(part.finding(event, turns, rounds, &grounds), context);
            }
            (LoopStatus::StillStuck, _, Some(episode)) if is_charged => {
                context.extend(episode, |it| it.waste(event));
            }
            (LoopStatus::StillStuck, ..) => {}
        }
    }

    fn mark(&mut self, is_charged: bool) {
        let Self { event, digest, speakers, part, .. } = self;
        let new = || {
            part.own_speakers = part.own_speakers.saturating_add(1);
            Speaker { agent: event.agent.clone(), tool: event.tool.clone(), kind: event.kind }
                .into()
        };
        let key = digest.keys.stream ^ event.kind as u64;
        let speaker = speakers.update(key, new, |speaker| Arc::clone(speaker));
        let (tokens, cost) =
            if is_charged { (event.tokens(), event.cost.unwrap_or(0.0)) } else { (0, 0.0) };
        part.mark(Mark { name: digest.name.clone(), speaker, tokens, cost });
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
        let Some(turn) = digest.turn.take() else { return Use::Ignored };
        let Some(part) = self.threads.part_of(event, &context.link, records) else {
            return Use::Ignored;
        };
        let (rule, follows) = (self.rules.of(&event.agent), part.has_turns());
        let mut judging = Judging { event, digest, rule, speakers: &mut self.speakers, part };
        let halves = event.includes_call.then(|| serde_json::from_slice(&event.payload).ok());
        if let Some(Halves { arguments, result }) = halves.flatten() {
            for (kind, half) in [(EventKind::ToolCall, arguments), (event.kind, result)] {
                let turn = thread::entry_as(event, kind, half.get());
                judging.take(turn, half.get().as_bytes(), context);
            }
        } else {
            judging.take(turn, &event.payload, context);
        }
        // Rounds cannot be found among messages that have no payload or no sender.
        let shows_rounds =
            !event.payload.is_empty() && (event.has_sender() || event.kind != EventKind::Message);
        Use::checked_if(follows && (shows_rounds || rule.max_rounds.is_some()))
    }

    fn lacks(&self, seen: &Coverage) -> Option<&'static str> {
        if seen.payload == 0 && self.rules.usual.max_rounds.is_none() {
            return Some("a `payload`");
        }
        if seen.sender + seen.typed == 0 && self.rules.usual.max_rounds.is_none() {
            return Some("an `agent`");
        }
        (seen.conversation + seen.parent_id + seen.typed == 0 && seen.partition > 0)
            .then_some("a `conversation` or a `parent_id`")
    }
}
