//! Finds the round that a turn closes, and judges whether it was fruitless.

use super::drift::Drift;
use super::sketch::Form;
use super::small_talk::EMPTY_WORDS;
use super::tone::Tone;
use super::window::{Aside, Change, SketchedTurn, Window};
use super::words::{WordSet, share};
use super::{Occasion, Tuning};
use crate::model::EventKind;

/// How many of a voice's latest turns are searched for a reworded match.
const REWORDED_REACH: usize = 4;
/// A round is compared with at least this many earlier turns.
const MIN_LOOKBACK: usize = 4;
/// A turn with at least this many words and values is more than an acknowledgement.
const SUBSTANTIAL: u16 = 5;
/// A reply that asks what an empty message meant may have this many new words without being
/// progress.
const SMALL_TALK: usize = 30;
/// An answer with at most this many words and values may be a verdict, such as a label or a score.
const LONGEST_VERDICT: u16 = 16;
/// Words that two attempts need in common to be the same action.
const WORDS_OF_AN_ACTION: usize = 3;
/// Polling is patient if a round takes at least this long, and spends at most
/// `CHEAP_TOKENS_PER_SECOND`.
const SECONDS_OF_A_PAUSE: f32 = 10.0;
const CHEAP_TOKENS_PER_SECOND: f32 = 10_000.0 / 60.0;

/// One round: the turns after `window.turns[start]`, up to and including `end`, which repeats that
/// turn.
pub struct Round<'a> {
    window: &'a Window,
    start: usize,
    end: &'a SketchedTurn,
    occasion: &'a Occasion<'a>,
}

impl<'a> Round<'a> {
    /// Finds the shortest round that ends with `end`, and returns it if it is fruitless. `set`
    /// holds the words of `end`.
    pub fn fruitless(
        window: &'a Window,
        (end, occasion): (&'a SketchedTurn, &'a Occasion<'a>),
        set: &WordSet,
        tuning: &Tuning,
    ) -> Option<Self> {
        if matches!(end.change, Change::Moved | Change::Tweaked) {
            return None;
        }
        let alike = |old: &SketchedTurn| {
            (end.change == Change::Same
                && end.drift != Drift::NONE
                && old.sketch.template == end.sketch.template)
                || old.likeness(set, end.sketch.words().len()) >= tuning.likeness
        };
        let turns = window.turns.iter().enumerate().rev();
        turns
            .take_while(|(_, old)| {
                old.voice == end.voice || old.change != Change::Moved || !bears_on(old, end)
            })
            .filter(|(_, old)| old.voice == end.voice)
            .enumerate()
            .filter(|&(back, (_, old))| {
                old.sketch.gist == end.sketch.gist || (back < REWORDED_REACH && alike(old))
            })
            .map(|(_, (start, _))| Self { window, start, end, occasion })
            .find(Self::goes_round)
            .filter(|round| round.says_nothing_new(tuning) || round.fails_the_same_way())
            .filter(|round| round.drifts_idly() && !round.serves_a_new_request())
    }

    pub fn first(&self) -> &'a SketchedTurn {
        &self.window.turns[self.start]
    }

    pub fn verbatim(&self) -> bool {
        self.turns().all(|turn| turn.change == Change::Same)
    }

    /// Whether real work can look like this for a few rounds, as a run of bad items or a vote does.
    pub fn is_doubtful(&self) -> bool {
        let is_a_sample =
            self.end.kind == EventKind::LlmResult || self.is_redone() || self.is_said_again();
        let drifts =
            |turn: &SketchedTurn| turn.drift.has(Drift::DOUBTFUL) || self.puts_a_new_case(turn);
        // New text between identical calls may be the work itself, unless the calls fail.
        let mut turns = self.window.turns.range(self.start + 1..);
        let may_be_writing = turns.any(|it| it.is(Aside::Thought) && it.change != Change::Same)
            && self.end.kind != EventKind::Message
            && self.answer() != Some(Tone::Refusing);
        is_a_sample || may_be_writing || (self.turns().any(drifts) && !self.has_the_same_error())
    }

    /// Whether the round was slow and cheap. If there are no times, a call that sleeps or waits
    /// counts as that.
    pub fn is_patient(&self) -> bool {
        if self.end.millis == 0 {
            return self.turns().any(|turn| turn.is(Aside::Pause));
        }
        let seconds = self.end.seconds_since(self.first());
        let turns = self.window.turns.range(self.start + 1..).chain([self.end]);
        let tokens = turns.map(|turn| f32::from(turn.tokens));
        seconds >= SECONDS_OF_A_PAUSE && tokens.sum::<f32>() <= seconds * CHEAP_TOKENS_PER_SECOND
    }

    /// Whether the round ends in an answer that is worth polling for again: the state of a running
    /// job, or a reading that changes. `None` if it does not end in an answer, or only in the
    /// acknowledgement of a sleep.
    pub fn is_worth_a_wait(&self) -> Option<bool> {
        let ends_a_pause = self.window.turns.back().is_some_and(|turn| turn.is(Aside::Pause))
            && self.end.sketch.length < SUBSTANTIAL;
        let tells = |tone: &Tone| !ends_a_pause || matches!(tone, Tone::Working | Tone::Refusing);
        self.answer().filter(tells).map(|tone| match tone {
            Tone::Working => true,
            Tone::Refusing => false,
            Tone::Neutral | Tone::Done => self.end.drift.has(Drift::JUMPS) || self.first().doubtful,
        })
    }

    fn between(&self) -> impl Iterator<Item = &'a SketchedTurn> + Clone {
        let end = self.end;
        self.window.turns.range(self.start + 1..).filter(move |turn| bears_on(turn, end))
    }

    fn turns(&self) -> impl Iterator<Item = &'a SketchedTurn> + Clone {
        self.between().chain([self.end])
    }

    /// Whether `turn` applies a fixed prompt to new content and gets a short verdict. Short
    /// verdicts naturally repeat, while a long answer that repeats shows that the content made no
    /// difference.
    fn puts_a_new_case(&self, turn: &SketchedTurn) -> bool {
        let is_verdict =
            |it: &SketchedTurn| it.sketch.length <= LONGEST_VERDICT && self.is_answer(it);
        turn.drift.has(Drift::FILLED_IN) && !self.is_answer(turn) && self.turns().any(is_verdict)
    }

    fn is_answer(&self, turn: &SketchedTurn) -> bool {
        match turn.kind {
            EventKind::Message => self.turns().any(|other| other.debut < turn.debut),
            kind => !kind.is_call(),
        }
    }

    /// The tone of the last turn, if that is an answer.
    fn answer(&self) -> Option<Tone> {
        let end = self.end;
        self.is_answer(end).then(|| {
            if end.kind.is_failure() || end.sketch.error != 0 {
                Tone::Refusing
            } else {
                Tone::of(self.occasion.text())
            }
        })
    }

    fn has_the_same_error(&self) -> bool {
        let error = self.end.sketch.error;
        error != 0 && error == self.first().sketch.error && self.end.kind == EventKind::Message
    }

    /// Whether the sender spent tokens to answer the same event again.
    fn is_redone(&self) -> bool {
        let end = self.end;
        end.kind == EventKind::Message
            && self.occasion.answers_again
            && end.tokens > 0
            && self.between().next().is_none()
    }

    /// Whether the sender spent tokens to repeat the same words, with nothing in between. The token
    /// count must not fall: a looping agent's context only grows, while verdicts on a batch vary in
    /// cost.
    fn is_said_again(&self) -> bool {
        let (end, first) = (self.end, self.first());
        self.occasion.is_unprompted
            && (end.kind == EventKind::Message && end.to == 0)
            && (1..=end.tokens).contains(&first.tokens)
            && (end.sketch.is_chat() && end.sketch.length > 1)
            && end.sketch.gist == first.sketch.gist
            && self.between().next().is_none()
            && !self.is_patient()
            && !self.was_talking()
    }

    /// Whether the values that changed, if any, are only counters, measurements and random values.
    /// Such values can also number the items of a batch, so the tone of the answer decides.
    fn drifts_idly(&self) -> bool {
        let may_be_work = |turn: &&SketchedTurn| {
            turn.drift.has(Drift::MAY_BE_WORK)
                || (turn.drift.has(Drift::DOUBTFUL) && !self.is_answer(turn))
                || self.puts_a_new_case(turn)
        };
        let mut suspects = self.turns().filter(may_be_work).peekable();
        if suspects.peek().is_none() {
            return true;
        }
        // A changing field next to a sentence is only metadata. In a payload of fields alone, it is
        // the content.
        let is_aside = |turn: &SketchedTurn| {
            turn.sketch.is_sentence() && !turn.drift.has(Drift::IN_PROSE | Drift::FILLED_IN)
        };
        match self.answer() {
            Some(Tone::Refusing) => true,
            Some(Tone::Neutral) => self.end.sketch.is_sentence() && suspects.all(is_aside),
            Some(Tone::Done | Tone::Working) | None => false,
        }
    }

    /// Whether the same action failed exactly as before, whatever the agent said or thought in
    /// between.
    fn fails_the_same_way(&self) -> bool {
        let (end, first) = (self.end, self.first());
        let is_action =
            |turn: &&SketchedTurn| end.kind == EventKind::Message || turn.kind.is_call();
        let mut actions = self.between().filter(is_action);
        let (Some(action), None) = (actions.next(), actions.next()) else { return false };
        let mut before = self.window.turns.range(..self.start).rev();
        let Some(attempt) = before.find(|turn| turn.voice == action.voice) else { return false };
        let (old, new) = (&attempt.sketch, &action.sketch);
        let is_the_same_action = || {
            let has_content =
                |word: &&_| !EMPTY_WORDS.contains(**word) && old.words().contains(word);
            new.values_in(false).any(|it| it.size().is_none() && old.has(it))
                || new.words().iter().filter(has_content).count() >= WORDS_OF_AN_ACTION
        };
        end.change == Change::Same
            && end.sketch.template == first.sketch.template
            && end.sketch.length >= SUBSTANTIAL
            && self.between().all(|it| it.agent == action.agent && it.change != Change::Moved)
            && is_the_same_action()
            && self.answer() == Some(Tone::Refusing)
    }

    /// Whether a routine step, such as a look-up or a hand-off, was repeated for a new user request
    /// that is visible only in the model calls. The sign of that is a new model answer that nobody
    /// acted on, followed by a new prompt.
    fn serves_a_new_request(&self) -> bool {
        // In a round with a tool call, a new message only relays the model's answer, so skip it.
        let uses_a_tool = self.turns().any(|turn| turn.kind == EventKind::ToolCall);
        let turns = self.window.turns.range(self.start.saturating_sub(1)..).filter(|turn| {
            !uses_a_tool || turn.kind != EventKind::Message || turn.change == Change::Same
        });
        let is_new = |turn: &SketchedTurn, kind| turn.kind == kind && turn.change != Change::Same;
        let mut pairs = turns.clone().zip(turns.skip(1));
        // A fixed message right after a tool's result is the hand-off itself, not an answer.
        let all = self.window.turns.range(self.start..).chain([self.end]);
        let mut senders = all.clone().zip(all.skip(1)).filter_map(|(before, turn)| {
            let hands_off = before.kind == EventKind::ToolResult && turn.change == Change::Same;
            (turn.kind == EventKind::Message && turn.has_payload && !hands_off).then_some(turn)
        });
        pairs.any(|(a, b)| is_new(a, EventKind::LlmResult) && is_new(b, EventKind::LlmCall))
            && senders.next().is_none_or(|one| senders.all(|turn| turn.agent == one.agent))
            && self.answer() != Some(Tone::Refusing)
    }

    /// Whether this is a back-and-forth exchange, as opposed to a stream from one sender.
    fn goes_round(&self) -> bool {
        let end = self.end;
        // A loop cannot be told from work without some content. If a call's arguments are not
        // visible, a bare "ok" does not show that they were the same, so more content is required.
        let unseen_call = self.turns().any(|turn| turn.kind.is_call() && !turn.has_payload);
        let enough = if unseen_call { SUBSTANTIAL } else { u16::from(!end.sketch.is_chat()) };
        if self.turns().all(|turn| turn.sketch.length < enough) {
            return false;
        }
        if end.kind.is_call() {
            return end.kind == EventKind::ToolCall && end.change == Change::Same;
        }
        if end.kind.is_result() || end.kind.is_failure() {
            // Identical results with no call between them are answers to parallel calls.
            return self.between().any(|turn| {
                turn.kind.is_call() || (turn.kind == EventKind::Message && turn.agent != end.agent)
            });
        }
        if self.answered() || self.is_redone() || self.is_said_again() {
            return true;
        }
        let alone = self.between().all(|turn| turn.agent == end.agent);
        (!alone || self.first().sketch.gist == end.sketch.gist) && self.was_talking()
    }

    /// Whether the first turn led, through any number of agents, back to its sender.
    fn answered(&self) -> bool {
        let first = self.first();
        // One bit for each agent reached, chosen by the top 7 bits of its hash. A turn with no
        // recipient (0) may have reached anyone.
        let bit = |agent: u32| if agent == 0 { u128::MAX } else { 1 << (agent >> 25) };
        let mut reached = bit(first.to);
        self.between().any(|turn| {
            if turn.agent == first.agent || reached & bit(turn.agent) == 0 {
                return turn.kind == EventKind::ToolResult && turn.agent == first.agent;
            }
            reached |= bit(turn.to);
            turn.to == 0 || turn.to == first.agent
        })
    }

    /// Whether the sender took part in a chat before it began to repeat itself, unlike a source of
    /// heartbeats or records. This covers group chats, whose messages name no recipient.
    fn was_talking(&self) -> bool {
        let (end, turns) = (self.end, &self.window.turns);
        let chats =
            || turns.iter().filter(|turn| turn.kind == EventKind::Message && turn.sketch.is_chat());
        let said_more = |turn: &SketchedTurn| {
            turn.agent == end.agent && turn.sketch.template != end.sketch.template
        };
        end.sketch.is_chat()
            && !end.sketch.stamped
            && chats().any(|turn| turn.agent != end.agent)
            && (end.sketch.form == Form::Blank || chats().any(said_more))
    }

    fn says_nothing_new(&self, tuning: &Tuning) -> bool {
        if self.verbatim() {
            return true;
        }
        let end = self.end;
        // A first answer is new, even if it only uses the words of the question.
        if self.between().map(|turn| turn.change).eq([Change::First]) {
            return false;
        }
        // Only the words of the previous round count as known. Compared with everything ever said,
        // a long conversation would run out of new words while still making progress.
        let lookback = (self.between().count() + 1).max(MIN_LOOKBACK);
        let before = self.window.turns.range(..=self.start).rev();
        let mut known = WordSet::new();
        for turn in before.filter(|turn| bears_on(turn, end)).take(lookback) {
            known.insert_all(turn.sketch.words());
        }
        let blank = end.sketch.form == Form::Blank && self.between().count() == 1;
        let same_answer = end.change == Change::Same && end.sketch.length >= SUBSTANTIAL;
        self.turns().all(|turn| {
            let new = known.insert_all(turn.sketch.words());
            let stale = share(new, turn.sketch.words().len()) <= tuning.novelty;
            match turn.change {
                Change::Same => true,
                Change::First | Change::Worded => {
                    stale || (blank && turn.sketch.is_chat() && new <= SMALL_TALK)
                }
                Change::Tweaked => stale && same_answer,
                Change::Moved => false,
            }
        })
    }
}

/// Whether `turn` is relevant to the round that ends with `end`. Model calls are an agent's private
/// reasoning, so they are relevant only to rounds of model calls. Likewise, thoughts are relevant
/// only to rounds of messages.
fn bears_on(turn: &SketchedTurn, end: &SketchedTurn) -> bool {
    (end.kind.is_llm() || !turn.kind.is_llm())
        && (end.kind == EventKind::Message || !turn.is(Aside::Thought))
}
