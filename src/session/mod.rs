//! Sessions, which read a live bus or a recording and publish snapshots of the board. Also the
//! operator, which arms and disarms faults.

mod analysis;
mod bin;
mod feed;
mod forecast;
mod handle;
mod inlet;
mod interpreter;
mod lag;
mod lines;
mod link;
mod live;
mod lookups;
mod news;
mod operator;
mod options;
mod pipeline;
#[cfg(test)]
mod pipelines;
mod player;
mod recorder;
mod replay;
mod sample;
mod signals;
#[cfg(test)]
mod simulation;
mod supply;
mod tape;
mod testimony;
#[cfg(test)]
mod tests;
mod transport;
mod witness;
mod workers;

pub use analysis::Analysis;
pub use forecast::Forecast;
pub use handle::{Session, Snapshot};
pub use inlet::Inlet;
pub use lines::LineWriter;
pub use link::{Endpoint, Link, LinkOptions};
pub use lookups::{Lookups, Transcript};
pub use news::{Admission, DEFAULT_QUIET, FindingLog, FindingStatus, News};
pub use operator::Operator;
pub use options::LiveOptions;
pub use pipeline::{Pipeline, read_whole};
pub use sample::{sample_bus, sample_file};
pub use signals::StopSignals;
#[cfg(test)]
pub use tape::ConversationIndex;
pub use tape::{ConversationList, ConversationSummary};
pub use testimony::Testimony;
pub use transport::{Landmark, Notice, Request, Transport};
pub use witness::Witness;
pub use workers::Threads;

use crate::model::Timestamp;

pub fn wall_clock() -> Timestamp {
    std::time::SystemTime::now().into()
}
