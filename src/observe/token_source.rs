//! Counts each token once: from an agent's own events or an interceptor's, but never from both.

use super::memory::{Memory, Share};
use super::table::{Table, key_of};
use crate::model::Event;
use crate::model::agent_name::process_of;

/// After this many reports in a row from the other source, the chosen source is assumed to have
/// stopped, and the other takes over.
const SWITCH_AFTER: u32 = 50;

struct Source {
    is_interceptor: bool,
    ignored_in_a_row: u32,
}

pub struct TokenSources(Table<Source>);

impl TokenSources {
    pub fn new(memory: Memory) -> Self {
        Self(Table::new(memory.share(Share::Names), |_| 0))
    }

    /// Removes the usage from `event` unless it comes from the source chosen for its agent, which
    /// is the first source that reported tokens.
    pub fn filter(&mut self, event: &mut Event, agent: u64) {
        if event.tokens() == 0 {
            return;
        }
        // A process's own events may include the tokens of all its agents, so an interceptor's
        // events are keyed by process.
        let agent =
            if event.from_interceptor { key_of(&[process_of(&event.agent)]) } else { agent };
        let this = || Source { is_interceptor: event.from_interceptor, ignored_in_a_row: 0 };
        let counts = self.0.update(agent, this, |source| {
            let counts = source.is_interceptor == event.from_interceptor
                || source.ignored_in_a_row == SWITCH_AFTER;
            if counts {
                *source = this();
            } else {
                source.ignored_in_a_row += 1;
            }
            counts
        });
        if !counts {
            event.usage = None;
        }
    }
}
