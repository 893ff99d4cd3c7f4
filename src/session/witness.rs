//! A hook for following a live session. Unlike snapshots, it sees every change.

use super::interpreter::Interpretation;
use crate::model::{Entry, Timestamp};
use crate::observe::{Change, Observer};
use crate::recording::Preamble;

/// Its methods run on the observer's thread, so they must never block on a terminal or the network.
/// It is dropped when the session ends.
pub trait Witness: Send {
    fn on_start(&mut self, _preamble: &Preamble) {}

    /// Called with entries that have arrived, before they are observed.
    fn on_entries(&mut self, _entries: &[Entry], _at: Timestamp) {}

    /// Called with each result of decoding those entries.
    fn on_interpretation(&mut self, _interpretation: &Interpretation, _at: Timestamp) {}

    /// Called with every change to the board, once and in order.
    fn on_changes(&mut self, changes: &[Change], observer: &Observer);
}
