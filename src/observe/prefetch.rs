//! Prefetches memory into the CPU cache before it is needed.
//!
//! By the time an event leaves the sequencer, both it and its conversation's record have dropped
//! out of the cache. Without prefetching, the cache misses would cost more than all the detectors.

use super::{Digested, Observer};

const LINE_BYTES: usize = 64;
/// At most this many bytes of a value are prefetched.
const MAX_BYTES: usize = 16 * LINE_BYTES;

/// The map of conversations has no way to prefetch. Instead, this many keys are looked up in a row,
/// so that their cache misses overlap.
const LOOK_UPS_IN_A_ROW: usize = 8;

/// The hardware prefetcher cannot follow so many queues at once, so each queue prefetches the entry
/// this far ahead.
pub const QUEUE_AHEAD: usize = 24;

impl Digested {
    /// Prefetches the part that the sequencer reads.
    pub fn prefetch(&self) {
        prefetch(&self.ticket);
    }
}

impl Observer {
    /// Prefetches for the events that will leave the sequencer next. Each stage follows pointers in
    /// what the stage before it fetched, so the stages work at decreasing distances ahead.
    pub(super) fn prefetch_upcoming(&self) {
        let upcoming = |ahead| self.sequencer.upcoming(ahead);
        let conversation = |it: &Digested| it.digest.keys.conversation;
        self.sequencer.prefetch();
        upcoming(LOOK_UPS_IN_A_ROW + 6).inspect(|it| prefetch(*it));
        if self.board.events.is_multiple_of(LOOK_UPS_IN_A_ROW as u64) {
            let keys = (4..4 + LOOK_UPS_IN_A_ROW).filter_map(upcoming).filter_map(conversation);
            keys.for_each(|key| self.conversations.warm(key));
        }
        if let Some(next) = upcoming(2) {
            prefetch(&*next.event);
            conversation(next).inspect(|key| self.conversations.prefetch_record(*key));
            self.links.prefetch(&next.digest.keys);
            self.exhibits.prefetch(next.digest.keys.name);
            self.detectors.iter().for_each(|(_, detector)| detector.prefetch(&next.digest.keys));
        }
        if let Some(next) = upcoming(0) {
            prefetch(&*next.event.message);
            conversation(next).inspect(|key| self.conversations.prefetch_parts(*key));
            next.digest.outline.as_ref().inspect(|outline| outline.prefetch());
            self.links.prefetch_parent(&next.digest.keys);
        }
    }
}

#[inline]
pub fn prefetch<T: ?Sized>(value: &T) {
    let start = std::ptr::from_ref(value).cast::<i8>();
    // The number of cache lines does not depend on the address, so for most types the loop unrolls.
    let length = size_of_val(value).min(MAX_BYTES);
    for line in 0..length.div_ceil(LINE_BYTES) {
        prefetch_line(start.wrapping_add(line * LINE_BYTES));
    }
    prefetch_line(start.wrapping_add(length).wrapping_sub(1));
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
