//! Splits, reads and rebuilds record batches. It does no I/O and knows nothing of faults.
//!
//! kafka-protocol's own batch encoder cannot serve here: it renumbers offsets, merges repeated
//! headers and fails on the cut-off batch that may end a fetch.

mod codec;
mod record;
#[cfg(test)]
pub(super) mod tests;

use bytes::Bytes;
pub use codec::{Codec, MAX_EXPANDED_BYTES};
pub use record::{Content, Record};

use super::cursor::Cursor;

// Where the header's fields begin.
const BASE_OFFSET: usize = 0;
const LENGTH: usize = 8;
const LEADER_EPOCH: usize = 12;
const MAGIC: usize = 16;
const CRC: usize = 17;
const ATTRIBUTES: usize = 21;
const LAST_OFFSET_DELTA: usize = 23;
const BASE_TIMESTAMP: usize = 27;
const MAX_TIMESTAMP: usize = 35;
const PRODUCER_ID: usize = 43;
const PRODUCER_EPOCH: usize = 51;
const BASE_SEQUENCE: usize = 53;
const COUNT: usize = 57;
const RECORDS: usize = 61;

/// The attributes' low byte, which holds all of these.
const FLAGS: usize = ATTRIBUTES + 1;
const CODEC_BITS: u8 = 0x07;
const LOG_APPEND_TIME: u8 = 0x08;
const TRANSACTIONAL: u8 = 0x10;
const CONTROL: u8 = 0x20;

const MAX_RECORDS: usize = 1_000_000;
/// One record: the key is version 0 and type commit, the value version 0 and epoch 0.
const COMMIT_MARKER: &[u8] = b"\x20\0\0\0\x08\0\0\0\x01\x0c\0\0\0\0\0\0\0";

/// A whole batch in the format of Kafka 0.11 and later.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Batch(Bytes);

/// The fields by which a broker recognizes an idempotent producer's batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Stamp {
    pub producer: i64,
    pub epoch: i16,
    pub sequence: i32,
}

/// The complete batches in `records`, ignoring a partial one at the end. `None` if one is in an
/// older format or is invalid.
pub fn split(records: &Bytes) -> Option<Vec<Batch>> {
    let (mut cursor, mut batches) = (Cursor::new(records), Vec::new());
    loop {
        let start = cursor.at();
        let Some(length) = cursor.take(LENGTH).and_then(|_| cursor.i32()) else { break };
        if cursor.take(length.try_into().ok()?).is_none() {
            break;
        }
        let batch = Batch(records.slice(start..cursor.at()));
        let sound = batch.0.len() >= RECORDS
            && batch.0[MAGIC] == 2
            && (0..i64::MAX / 2).contains(&batch.base_offset())
            && batch.last_offset() >= batch.base_offset();
        batches.push(sound.then_some(batch)?);
    }
    Some(batches)
}

impl Batch {
    fn field<const N: usize>(&self, at: usize) -> [u8; N] {
        std::array::from_fn(|index| self.0[at + index])
    }

    pub fn bytes(&self) -> &Bytes {
        &self.0
    }

    pub fn base_offset(&self) -> i64 {
        i64::from_be_bytes(self.field(BASE_OFFSET))
    }

    /// A consumer continues after this offset, even if no record in the batch has it.
    pub fn last_offset(&self) -> i64 {
        self.base_offset() + i64::from(i32::from_be_bytes(self.field(LAST_OFFSET_DELTA)))
    }

    fn base_timestamp(&self) -> i64 {
        i64::from_be_bytes(self.field(BASE_TIMESTAMP))
    }

    pub fn is_control(&self) -> bool {
        self.0[FLAGS] & CONTROL != 0
    }

    pub fn is_transactional(&self) -> bool {
        self.0[FLAGS] & TRANSACTIONAL != 0
    }

    /// `None` unless its producer is idempotent.
    pub fn stamp(&self) -> Option<Stamp> {
        let stamp = Stamp {
            producer: i64::from_be_bytes(self.field(PRODUCER_ID)),
            epoch: i16::from_be_bytes(self.field(PRODUCER_EPOCH)),
            sequence: i32::from_be_bytes(self.field(BASE_SEQUENCE)),
        };
        (stamp.producer >= 0).then_some(stamp)
    }

    pub fn codec(&self) -> Option<Codec> {
        Codec::ALL.get(usize::from(self.0[FLAGS] & CODEC_BITS)).copied()
    }

    /// `None` if the batch is too large or damaged. Rebuilding a damaged batch would give it a
    /// valid checksum.
    pub fn records(&self) -> Option<Vec<Record>> {
        let count = usize::try_from(i32::from_be_bytes(self.field(COUNT))).ok()?;
        let intact = crc32c::crc32c(&self.0[ATTRIBUTES..]) == u32::from_be_bytes(self.field(CRC));
        if !intact || count > MAX_RECORDS {
            return None;
        }
        let plain = self.codec()?.expand(self.0.slice(RECORDS..))?;
        let mut cursor = Cursor::new(&plain);
        let mut records = Vec::with_capacity(count.min(plain.len()));
        let (base_offset, base_timestamp) = (self.base_offset(), self.base_timestamp());
        let mut free = base_offset..self.last_offset() + 1;
        for _ in 0..count {
            let record = Record::read(&plain, &mut cursor, base_offset, base_timestamp)
                .filter(|record| free.contains(&record.offset))?;
            free.start = record.offset + 1;
            records.push(record);
        }
        (cursor.left() == 0).then_some(records)
    }

    /// Appends to `out` a copy of this batch that holds `records` and ends at `last_offset`.
    pub fn rebuild<'a>(
        &self,
        records: impl IntoIterator<Item = &'a Record>,
        last_offset: i64,
        codec: Codec,
        out: &mut Vec<u8>,
    ) {
        let start = out.len();
        out.extend_from_slice(&self.0[..RECORDS]);
        let (base_offset, base_timestamp) = (self.base_offset(), self.base_timestamp());
        let (mut count, mut latest) = (0i32, None);
        for record in records {
            record.write(out, base_offset, base_timestamp);
            (count, latest) = (count + 1, latest.max(Some(record.content.timestamp)));
        }
        out[start + FLAGS] &= !CODEC_BITS;
        if codec != Codec::None
            && let Some(packed) = codec.compress(&out[start + RECORDS..])
        {
            out.truncate(start + RECORDS);
            out.extend_from_slice(&packed);
            out[start + FLAGS] |= codec as u8;
        }
        let batch = &mut out[start..];
        if let Some(latest) = latest.filter(|_| batch[FLAGS] & LOG_APPEND_TIME == 0) {
            put(batch, MAX_TIMESTAMP, &latest.to_be_bytes());
        }
        put(batch, LAST_OFFSET_DELTA, &((last_offset - base_offset) as i32).to_be_bytes());
        put(batch, COUNT, &count.to_be_bytes());
        seal(batch);
    }

    /// This batch with a correct checksum, which a fuzzer could not guess.
    #[cfg(any(test, fuzzing))]
    pub fn resealed(&self) -> Self {
        let mut bytes = self.0.to_vec();
        seal(&mut bytes);
        Self(bytes.into())
    }

    /// Appends a batch that only moves a consumer past `offset`. An empty batch would do that too,
    /// but librdkafka doubles its fetch size for each one, until it fails.
    pub fn skip_to(&self, offset: i64, out: &mut Vec<u8>) {
        let start = out.len();
        out.extend_from_slice(&self.0[..RECORDS]);
        out.extend_from_slice(COMMIT_MARKER);
        let batch = &mut out[start..];
        put(batch, BASE_OFFSET, &offset.to_be_bytes());
        put(batch, ATTRIBUTES, &[0, TRANSACTIONAL | CONTROL]);
        put(batch, LAST_OFFSET_DELTA, &0i32.to_be_bytes());
        batch[PRODUCER_ID..COUNT].fill(0xff);
        put(batch, COUNT, &1i32.to_be_bytes());
        seal(batch);
    }

    /// A new batch to produce, with only these `contents`. It has no producer id and no
    /// transaction, so the broker neither discards it as a retry nor sees a gap in the sequence
    /// numbers.
    pub fn excerpt(&self, contents: impl IntoIterator<Item = Content>) -> Bytes {
        let mut header = self.0[..RECORDS].to_vec();
        put(&mut header, BASE_OFFSET, &0i64.to_be_bytes());
        header[FLAGS] &= !TRANSACTIONAL;
        header[PRODUCER_ID..COUNT].fill(0xff);
        let records: Vec<_> =
            (0..).zip(contents).map(|(offset, content)| Record { offset, content }).collect();
        let (codec, mut out) = (self.codec().unwrap_or(Codec::None), Vec::new());
        Self(header.into()).rebuild(&records, records.len() as i64 - 1, codec, &mut out);
        out.into()
    }
}

fn put(batch: &mut [u8], at: usize, bytes: &[u8]) {
    batch[at..at + bytes.len()].copy_from_slice(bytes);
}

/// Writes the batch's length and checksum into its header.
fn seal(batch: &mut [u8]) {
    let length = (batch.len() - LEADER_EPOCH) as i32;
    put(batch, LENGTH, &length.to_be_bytes());
    let crc = crc32c::crc32c(&batch[ATTRIBUTES..]);
    put(batch, CRC, &crc.to_be_bytes());
}
