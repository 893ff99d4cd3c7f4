//! How a response drips.

use std::time::Duration;

use bytes::Bytes;

use crate::model::Fault;

const DEFAULT_GAP_MS: u64 = 200;
const PIECES: usize = 10;

pub fn gap(fault: &Fault) -> Duration {
    Duration::from_millis(fault.delay_ms.unwrap_or(DEFAULT_GAP_MS))
}

/// For an answer that comes whole.
pub fn pieces(body: &Bytes) -> Vec<Bytes> {
    body.chunks(body.len().div_ceil(PIECES).max(1)).map(|piece| body.slice_ref(piece)).collect()
}
