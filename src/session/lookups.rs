//! The results of the console's queries on the tape. They do not depend on the moment being shown.

use std::sync::Arc;

use super::tape::ConversationList;
use crate::model::{Event, Text};
use crate::observe::Board;

/// The latest answer of each kind.
#[derive(Clone, Debug, Default)]
pub struct Lookups {
    pub conversations: Option<Arc<ConversationList>>,
    pub transcript: Option<Arc<Transcript>>,
    /// The board at the end of a replay. It holds the findings and faults for these results.
    pub last_board: Option<Arc<Board>>,
}

#[derive(Debug)]
pub struct Transcript {
    pub conversation: Text,
    /// Oldest first.
    pub events: Vec<Arc<Event>>,
    /// How many events the conversation has had, or 0 if the index has dropped it.
    pub total: u64,
}
