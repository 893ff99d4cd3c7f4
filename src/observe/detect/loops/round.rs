//! Finds the round that a turn closes, and judges whether it was fruitless.

use super::Tuning;
use super::window::{Change, Entry, Window};
use super::words::{WordSet, share};
use crate::model::EventKind;

/// How many of a voice's latest turns are tried for a reworded match.
const REWORDED_REACH: usize = 4;
/// Turns that a short round is compared with.
const MIN_LOOKBACK: usize = 4;
/// Tokens from which a turn is more than an acknowledgement.
const SUBSTANTIAL: u16 = 5;
/// New words that an agent may spend on asking what an empty message meant.
const SMALL_TALK: usize = 30;

/// The turns after `window.turns[start]`, up to and including `end`, which repeats it.
pub struct Round<'a> {
    window: &'a Window,
    start: usize,
    end: &'a Entry,
}

impl<'a> Round<'a> {
    /// The shortest fruitless round that `end`, whose words are in `set`, closes.
    pub fn fruitless(
        window: &'a Window,
        end: &'a Entry,
        set: &WordSet,
        tuning: &Tuning,
    ) -> Option<Self> {
        if matches!(end.change, Change::Moved | Change::Tweaked) {
            return None;
        }
        let alike = |old: &Entry| old.likeness(set, end.sketch.words.len()) >= tuning.likeness;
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
            .map(|(_, (start, _))| Self { window, start, end })
            .find(Self::goes_round)
            .filter(|round| round.says_nothing_new(tuning))
    }

    pub fn first(&self) -> &'a Entry {
        &self.window.turns[self.start]
    }

    pub fn verbatim(&self) -> bool {
        self.between().chain([self.end]).all(|turn| turn.change == Change::Same)
    }

    fn between(&self) -> impl Iterator<Item = &'a Entry> {
        let end = self.end;
        self.window.turns.range(self.start + 1..).filter(move |turn| bears_on(turn, end))
    }

    /// Whether this is an exchange, and not one sender's stream.
    fn goes_round(&self) -> bool {
        let end = self.end;
        let turns = || self.between().chain([end]);
        // Without a word there is nothing to tell a loop from work, and a bare "ok" does not show
        // whether unseen arguments were the same.
        let unseen_call = turns().any(|turn| turn.kind.is_call() && !turn.has_payload);
        let enough = if unseen_call { SUBSTANTIAL } else { u16::from(!end.sketch.chat) };
        if turns().all(|turn| turn.sketch.length < enough) {
            return false;
        }
        if end.kind.is_call() {
            return end.kind == EventKind::ToolCall && end.change == Change::Same;
        }
        if end.kind.is_result() || end.kind.is_failure() {
            // Equal results side by side answer parallel calls.
            return self.between().any(|turn| {
                turn.kind.is_call() || (turn.kind == EventKind::Message && turn.agent != end.agent)
            });
        }
        if self.answered() {
            return true;
        }
        let alone = self.between().all(|turn| turn.agent == end.agent);
        (!alone || self.first().sketch.gist == end.sketch.gist) && self.was_talking()
    }

    /// Whether the first turn led, through any number of agents, back to its sender.
    fn answered(&self) -> bool {
        let first = self.first();
        // A bit for each agent reached; an absent recipient may be anyone.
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

    /// Whether the sender took part in a chat before it began to repeat itself, which a source of
    /// heartbeats or records does not. In a group chat nobody is addressed in person.
    fn was_talking(&self) -> bool {
        let (end, turns) = (self.end, &self.window.turns);
        let chats =
            || turns.iter().filter(|turn| turn.kind == EventKind::Message && turn.sketch.chat);
        let said_more =
            |turn: &Entry| turn.agent == end.agent && turn.sketch.template != end.sketch.template;
        end.sketch.chat
            && !end.sketch.stamped
            && chats().any(|turn| turn.agent != end.agent)
            && (end.sketch.length == 0 || chats().any(said_more))
    }

    fn says_nothing_new(&self, tuning: &Tuning) -> bool {
        if self.verbatim() {
            return true;
        }
        let end = self.end;
        // A first answer is news, even in the words of the question.
        if self.between().map(|turn| turn.change).eq([Change::First]) {
            return false;
        }
        // Only the round before counts as known: against everything ever said, a long conversation
        // would run out of new words while still making progress.
        let lookback = (self.between().count() + 1).max(MIN_LOOKBACK);
        let before = self.window.turns.range(..=self.start).rev();
        let mut known = WordSet::new();
        for turn in before.filter(|turn| bears_on(turn, end)).take(lookback) {
            known.insert_all(&turn.sketch.words);
        }
        let blank = end.sketch.chat && end.sketch.length == 0 && self.between().count() == 1;
        let same_answer = end.change == Change::Same && end.sketch.length >= SUBSTANTIAL;
        self.between().chain([end]).all(|turn| {
            let new = known.insert_all(&turn.sketch.words);
            let stale = share(new, turn.sketch.words.len()) <= tuning.novelty;
            match turn.change {
                Change::Same => true,
                Change::First | Change::Worded => {
                    stale || (blank && turn.sketch.chat && new <= SMALL_TALK)
                }
                Change::Tweaked => stale && same_answer,
                Change::Moved => false,
            }
        })
    }
}

/// An agent's model calls are its private thinking: they neither make nor break the rounds of what
/// it says and does.
fn bears_on(turn: &Entry, end: &Entry) -> bool {
    end.kind.is_llm() || !turn.kind.is_llm()
}
