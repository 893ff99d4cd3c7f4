//! Asks the processor for memory before it is needed.
//!
//! An event has waited in the sequencer, and its conversation in a table, for long enough to have
//! left the cache. Fetching each when it is first read would cost more than all the detectors do.

const LINE_BYTES: usize = 64;
/// Of a longer value, only the start is asked for.
const MAX_BYTES: usize = 12 * LINE_BYTES;

#[inline]
pub fn prefetch<T: ?Sized>(value: &T) {
    let start = std::ptr::from_ref(value).cast::<i8>();
    let length = size_of_val(value).min(MAX_BYTES) + start.addr() % LINE_BYTES;
    (0..length).step_by(LINE_BYTES).for_each(|offset| prefetch_line(start.wrapping_add(offset)));
}

#[cfg(target_arch = "x86_64")]
#[expect(unsafe_code, reason = "the standard library has no stable, safe prefetch")]
fn prefetch_line(address: *const i8) {
    use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
    // SAFETY: every x86-64 processor has the instruction, and it cannot fault at any address.
    unsafe { _mm_prefetch(address, _MM_HINT_T0) }
}

#[cfg(not(target_arch = "x86_64"))]
fn prefetch_line(_: *const i8) {}
