//! Counts each agent's tokens from one source: its own events or an interceptor's, never both.

use super::table::{Table, key_of};
use crate::model::Event;

const BUDGET_BYTES: usize = 1 << 20;
/// After this many reports from the other source alone, the chosen one is taken to be gone.
const SWITCH_AFTER: u32 = 50;

struct Source {
    is_interceptor: bool,
    ignored_in_a_row: u32,
}

pub struct TokenSources(Table<Source>);

impl TokenSources {
    pub fn new() -> Self {
        Self(Table::new(BUDGET_BYTES, |_| 0))
    }

    /// Removes `event`'s usage unless it comes from the source that its agent first showed.
    pub fn filter(&mut self, event: &mut Event) {
        if event.tokens() == 0 {
            return;
        }
        let this = || Source { is_interceptor: event.from_interceptor, ignored_in_a_row: 0 };
        let counts = self.0.update(key_of(&[&event.agent]), this, |source| {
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
