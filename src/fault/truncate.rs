//! Where a response stops, and how.

use bytes::Bytes;

use crate::model::Fault;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    /// The connection breaks.
    Cut,
    /// As far as HTTP can tell, the response is complete.
    Silent,
    /// A stream ends with the provider's error event. Anything else is cut.
    Error,
}

pub fn ending(fault: &Fault) -> Ending {
    match fault.mode.as_deref() {
        Some("silent") => Ending::Silent,
        Some("error") => Ending::Error,
        _ => Ending::Cut,
    }
}

pub fn first_half(body: &Bytes) -> Bytes {
    body.slice(..body.len() / 2)
}
