//! Detects a conversation that repeats itself without making progress.
//!
//! A *turn* is one event of the conversation. Its *voice* is its sender, recipient, kind and tool
//! together. A *round* runs from one turn to the next turn of the same voice that says much the
//! same. A round is *fruitless* if nothing in it was new: no value changed in a way that shows
//! progress, and few words were new. Enough fruitless rounds in a row are a loop.

mod detector;
mod drift;
mod ignore;
mod noise;
mod progress;
mod record;
mod round;
mod scan;
mod sketch;
mod small_talk;
#[cfg(test)]
mod tests;
mod thread;
mod tone;
mod value;
mod window;
mod words;

pub use detector::{Loop, Rule};
use progress::Progress;
pub use record::Part;
pub use thread::turn_of;
pub use window::SketchedTurn;

use crate::model::EventKind;

/// One event of a conversation.
#[derive(Clone, Copy, Debug)]
pub struct Turn<'a> {
    pub agent: &'a str,
    pub to: Option<&'a str>,
    pub kind: EventKind,
    pub tool: Option<&'a str>,
    /// Raw JSON or any other text; empty when the event has no payload.
    pub payload: &'a str,
}

/// The facts about a turn that are added on the observer's thread, after the turn was sketched.
#[derive(Clone, Copy, Debug, Default)]
pub struct Occasion<'a> {
    /// The same payload as in its [`Turn`].
    pub payload: &'a [u8],
    /// Its time in milliseconds, which may wrap. Zero if it has no time.
    pub millis: u32,
    pub tokens: u64,
    /// It answers the same event as the turn before it did.
    pub answers_again: bool,
    /// It is a line of a transcript, and names no event that caused it.
    pub is_unprompted: bool,
    /// It has the user's role in a transcript.
    pub is_prompt: bool,
}

impl<'a> Occasion<'a> {
    fn text(&self) -> &'a str {
        std::str::from_utf8(self.payload).unwrap_or_default()
    }
}

/// The thresholds for reporting a loop.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Tuning {
    /// How many rounds make a loop, including the first, which the others repeat. Values below 2
    /// act as 2.
    pub rounds: u32,
    /// The share of a turn's words (0 to 1) that may be new in a fruitless round. Higher catches
    /// looser rewording, and raises more false alarms.
    pub novelty: f32,
    /// The share of words (0 to 1) that two turns need in common for one to repeat the other.
    /// Lower catches looser rewording, and raises more false alarms.
    pub likeness: f32,
}

impl Default for Tuning {
    fn default() -> Self {
        Self { rounds: 3, novelty: 0.5, likeness: 0.5 }
    }
}

/// The state of a conversation after a turn.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LoopStatus {
    Moving,
    /// A loop has just been detected.
    Stuck {
        /// How many of the latest turns the loop covers, including this one.
        turns: usize,
        rounds: u32,
        /// The rounds were identical except for ids, times, counters, case and punctuation.
        verbatim: bool,
    },
    /// The loop that was already reported continues.
    StillStuck,
}
