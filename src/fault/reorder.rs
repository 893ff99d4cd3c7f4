//! Holds one message back while later ones overtake it.

use std::time::Duration;

use crate::model::Fault;

const DEFAULT_WINDOW: u32 = 3;
/// The longest that a message is held. On a quiet topic nothing may arrive to overtake it, and a
/// reorder must not become a drop.
pub const MAX_HOLD: Duration = Duration::from_secs(5);

/// How many messages overtake the one that is held.
pub fn window(fault: &Fault) -> u32 {
    fault.window.unwrap_or(DEFAULT_WINDOW)
}

pub struct Hold<T> {
    held: Option<(T, u32)>,
}

impl<T> Default for Hold<T> {
    fn default() -> Self {
        Self { held: None }
    }
}

impl<T> Hold<T> {
    pub fn held(&self) -> Option<&T> {
        self.held.as_ref().map(|(item, _)| item)
    }

    /// Returns `item` if another is already held.
    pub fn hold(&mut self, item: T, window: u32) -> Option<T> {
        if self.held.is_some() {
            return Some(item);
        }
        self.held = Some((item, window));
        None
    }

    /// A later message has passed. Returns the held one if its turn has come.
    pub fn overtaken(&mut self) -> Option<T> {
        let (_, left) = self.held.as_mut()?;
        *left -= 1;
        if *left == 0 { self.release() } else { None }
    }

    pub fn release(&mut self) -> Option<T> {
        self.held.take().map(|(item, _)| item)
    }
}
