//! The `slow-stream` fault, which sends a response in pieces with a pause between them.

use std::time::Duration;

use bytes::Bytes;

use crate::model::Fault;

const DEFAULT_GAP_MS: u64 = 200;
const PIECES: usize = 10;

pub fn gap(fault: &Fault) -> Duration {
    Duration::from_millis(fault.delay_ms.unwrap_or(DEFAULT_GAP_MS))
}

/// Splits an answer that was not streamed into pieces.
pub fn pieces(body: &Bytes) -> Vec<Bytes> {
    body.chunks(body.len().div_ceil(PIECES).max(1)).map(|piece| body.slice_ref(piece)).collect()
}
