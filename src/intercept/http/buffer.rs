//! Gathers a body within the memory budget.

use bytes::Bytes;

use crate::intercept::sidecar::{Account, MAX_BODY_BYTES, Reservation};

/// A buffer that outgrows this jumps to the maximum size instead of doubling. The allocator keeps
/// freed blocks for a while, so large blocks of many sizes would add up.
const MAX_DOUBLED_BYTES: usize = 2 << 20;

pub struct Buffer {
    bytes: Vec<u8>,
    reservation: Reservation,
}

impl Buffer {
    pub fn new(account: Account) -> Self {
        Self { bytes: Vec::new(), reservation: account.reservation() }
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// Waits for room for `more` bytes. `None` if the body would be too large, or no room came.
    pub async fn reserve(&mut self, more: usize) -> Option<()> {
        let size = self.bytes.len().checked_add(more).filter(|size| *size <= MAX_BODY_BYTES)?;
        if size > self.bytes.capacity() {
            let doubled = 2 * self.bytes.capacity();
            let capacity =
                if doubled > MAX_DOUBLED_BYTES { MAX_BODY_BYTES } else { size.max(doubled) };
            self.reservation.resize(capacity).await?;
            self.bytes.reserve_exact(capacity - self.bytes.len());
        }
        Some(())
    }

    /// Adds all of `chunk`, or nothing if it fails or is cancelled.
    pub async fn push(&mut self, chunk: &[u8]) -> Option<()> {
        self.reserve(chunk.len()).await?;
        self.bytes.extend_from_slice(chunk);
        Some(())
    }

    pub fn finish(self) -> Bytes {
        self.reservation.attach(self.bytes)
    }
}
