//! The records of one partition that the client is to get: their order, and their batches.

use std::time::Duration;

use bytes::Bytes;

use super::Place;
use crate::intercept::engine::PendingHit;
use crate::intercept::kafka::batch::{Batch, Codec, Record};
use crate::intercept::kafka::faults::Faults;
use crate::intercept::kafka::moves::Moved;
use crate::intercept::kafka::redelivery::Selected;

/// A record's part in a reorder.
pub enum Role {
    Bystander,
    /// The record is held back until this many records have overtaken it.
    Held(Box<PendingHit>, u32),
    /// An earlier response began to reorder this record, so it keeps the position it got then.
    Settled,
}

pub struct Slot {
    pub batch: usize,
    pub record: Record,
    /// The fingerprint of the record as it is in the log. Only a reorder needs it.
    pub fingerprint: u64,
    pub role: Role,
    /// The faults that want its content delivered again.
    pub repeats: Vec<Selected>,
}

#[derive(Default)]
pub struct Delivery {
    slots: Vec<Slot>,
    /// The first offset that is held back.
    end: Option<i64>,
    /// For each batch, whether its records have changed.
    pub edited: Vec<bool>,
    /// How much longer the record at the end is delayed.
    pub delay: Option<Duration>,
    pub disconnects: bool,
}

impl Delivery {
    pub fn is_open(&self) -> bool {
        self.end.is_none()
    }

    pub fn push(&mut self, slot: Slot) {
        if self.is_open() {
            self.slots.push(slot);
        }
    }

    pub fn has(&self, offset: i64) -> bool {
        self.slots.binary_search_by_key(&offset, |slot| slot.record.offset).is_ok()
    }

    /// Takes the records that are to be delivered again, with their offsets after any reorder.
    pub fn take_repeats(&mut self) -> Vec<Selected> {
        let of_slot = |slot: &mut Slot| {
            let offset = slot.record.offset;
            std::mem::take(&mut slot.repeats).into_iter().map(move |it| Selected { offset, ..it })
        };
        self.slots.iter_mut().flat_map(of_slot).collect()
    }

    /// Holds back `offset` and all after it. False if it was held back already.
    pub fn end_before(&mut self, offset: i64) -> bool {
        let is_sooner = self.end.is_none_or(|end| offset < end);
        if is_sooner {
            self.end = Some(offset);
            self.slots.truncate(self.slots.partition_point(|slot| slot.record.offset < offset));
        }
        is_sooner
    }

    /// Moves each held record behind the records that overtake it. Offsets must ascend, so the
    /// contents move and the offsets stay. Returns true if it cut the delivery short at a record
    /// that does not have enough records after it yet.
    pub(super) fn reorder(
        &mut self,
        faults: &Faults,
        place: &Place<'_>,
        next: i64,
        may_wait: bool,
    ) -> bool {
        let settled = self.slots.iter().rposition(|slot| matches!(slot.role, Role::Settled));
        let (mut at, mut spans) = (settled.map_or(0, |last| last + 1), Vec::new());
        let mut lacks_overtakers = false;
        while let Some(slot) = self.slots.get_mut(at) {
            let Role::Held(pending_hit, window) =
                std::mem::replace(&mut slot.role, Role::Bystander)
            else {
                at += 1;
                continue;
            };
            let (offset, end) = (slot.record.offset, at + 1 + window as usize);
            // Only the first record has waited already, so a later one always gets to wait.
            if end > self.slots.len() && (may_wait || at > 0) {
                lacks_overtakers = self.end_before(offset);
                break;
            }
            let end = end.min(self.slots.len());
            if end - at > 1 {
                spans.push((self.rotate(at..end), pending_hit));
            }
            at = end;
        }
        let mut moves = faults.moves.lock();
        let counted = moves.forget(place.agents_key, place.from..self.end.unwrap_or(next));
        for (span, pending_hit) in spans {
            if counted.binary_search(&span[0].offset).is_err() {
                pending_hit.count_hit();
            }
            moves.remember(place.agents_key, span.into());
        }
        lacks_overtakers
    }

    fn rotate(&mut self, span: std::ops::Range<usize>) -> Vec<Moved> {
        let slots = &mut self.slots[span];
        let mut contents: Vec<_> = slots
            .iter_mut()
            .map(|slot| (slot.record.content.detached(), std::mem::take(&mut slot.repeats)))
            .collect();
        contents.rotate_left(1);
        let fill = |(slot, (content, repeats)): (&mut Slot, _)| {
            slot.repeats = repeats;
            self.edited[slot.batch] = true;
            slot.record.content.clone_from(&content);
            Moved { offset: slot.record.offset, fingerprint: slot.fingerprint, content }
        };
        slots.iter_mut().zip(contents).map(fill).collect()
    }

    /// The partition's new bytes, or `None` if they are the same. Edited batches go uncompressed.
    pub fn assemble(&self, batches: &[Batch], from: i64) -> Option<Bytes> {
        if self.is_open() && !self.edited.contains(&true) {
            return None;
        }
        let (end, mut slots) = (self.end.unwrap_or(i64::MAX), &self.slots[..]);
        let size: usize = batches.iter().map(|batch| batch.bytes().len()).sum();
        let mut out = Vec::with_capacity(size + size / 16);
        for (index, batch) in batches.iter().enumerate() {
            if batch.base_offset().max(from) >= end {
                break;
            }
            let own;
            (own, slots) = slots.split_at(slots.partition_point(|slot| slot.batch == index));
            let last = batch.last_offset().min(end - 1);
            if !self.edited[index] && last == batch.last_offset() {
                out.extend_from_slice(batch.bytes());
            } else if own.is_empty() {
                batch.skip_to(last, &mut out);
            } else {
                batch.rebuild(own.iter().map(|slot| &slot.record), last, Codec::None, &mut out);
            }
        }
        Some(out.into())
    }
}
