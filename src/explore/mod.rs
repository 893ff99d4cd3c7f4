//! Looks for the faults that break a system, without being told where. `docs/explore.md` has the rules.
//!
//! Nothing here does I/O or reads a clock. [`Search`] decides which faults to try next, [`calls`] and
//! [`fleet`] say where faults can go and what became of them, and the command line does the arming.

pub mod calls;
mod case;
mod fields;
mod file;
pub mod fleet;
mod judge;
mod playbook;
mod search;
mod site;
mod story;
mod summary;
#[cfg(test)]
mod tests;

pub use case::{CaseId, Outcome};
pub use file::{Oracle, Schedule};
pub use playbook::Playbook;
pub use search::Search;
pub use site::Injection;
pub use summary::{Cell, Ending, Exploration, Mark, Weakness};

/// Work counts as runaway once it spends this many times as much as the costliest healthy work.
pub const SPEND_FACTOR: u64 = 5;
