//! Files: recordings of a session, and plain dumps of events.

mod dump;
mod format;
mod input;
mod prologue;
mod reader;
mod redact;
mod rolling;
mod splitter;
mod unwrapper;
mod writer;

pub use format::Preamble;
pub use prologue::Prologue;
pub use reader::Reader;
pub use rolling::{Rolling, RollingOptions};
pub use writer::Writer;
