//! Plain data that every other layer shares.

mod catalogue;
mod control;
mod event;
mod experiment;
mod fault;
mod finding;
mod message;
mod preset;
pub mod text;
pub mod time;
mod verdict;

pub use catalogue::{FaultKind, Point};
pub use control::{
    Answer, Arm, Command, Disarm, FaultStatus, Hello, HitSample, Limitation, Namespace, Receipt,
    Status,
};
pub use event::{Event, EventKind, Usage};
pub use experiment::{Expectation, Limit, Measure, Phase, Plan, ProbeResult, Slot, Step};
pub use fault::{Condition, Fault};
pub use finding::{Finding, FindingKind};
pub use message::{Entry, Gap, Header, MAX_MESSAGE_BYTES, Message, Position, Record, Unread};
pub use preset::Preset;
pub use text::Text;
pub use time::Timestamp;
pub use verdict::{Check, Deliveries, Missing, Standing, Verdict};
