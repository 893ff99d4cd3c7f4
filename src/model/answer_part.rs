//! One answer is often written as several events, which repeat its id and its tokens.

use serde::{Deserialize, Serialize};

use super::Usage;

/// Why other events may have the same id without being duplicates.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum AnswerPart {
    /// A block of an answer, or a numbered chunk. A duplicate has the same payload and number.
    Block,
    /// The status of unfinished work. A duplicate has the same payload and time.
    Status,
    /// A chunk of a stream, whose id may be its own or the stream's.
    Chunk,
    /// The id belongs to something else, such as a stream or a task, and identical events are
    /// normal: a stream may repeat a word, and a task may be polled twice.
    Repeatable,
}

/// Says that some of an event's tokens may have been reported before.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TokenReport {
    /// A hash of the id of the model's answer that the event's usage is for.
    pub answer: Option<u64>,
    /// What has been used so far, this event included.
    pub total: Option<Usage>,
    /// The total covers one turn only, and the next turn counts from zero.
    pub is_total_of_turn: bool,
}
