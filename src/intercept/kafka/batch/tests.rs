//! kafka-protocol's decoder is the independent reader of what is written here.

use bytes::{BufMut, Bytes};
use kafka_protocol::records::RecordBatchDecoder;
use proptest::prelude::*;

use super::*;
use crate::intercept::kafka::cursor::put_signed;
use crate::testing::seeded;

const EPOCH_MS: i64 = 1_700_000_000_000;

type Headers = Vec<(String, Option<Vec<u8>>)>;

fn content(timestamp: i64, key: Option<&[u8]>, value: Option<&[u8]>, headers: &Headers) -> Content {
    fn put_nullable(out: &mut Vec<u8>, bytes: Option<&[u8]>) {
        put_signed(out, bytes.map_or(-1, |bytes| bytes.len() as i64));
        out.put_slice(bytes.unwrap_or_default());
    }
    let mut fields = Vec::new();
    put_nullable(&mut fields, key);
    put_nullable(&mut fields, value);
    put_signed(&mut fields, headers.len() as i64);
    for (name, value) in headers {
        put_nullable(&mut fields, Some(name.as_bytes()));
        put_nullable(&mut fields, value.as_deref());
    }
    Content::read(timestamp, fields.into()).unwrap()
}

/// A record with a key, a repeated header and a time of its own.
pub fn record(offset: i64, value: &str) -> Record {
    let headers = vec![("h".to_owned(), Some(b"1".to_vec())), ("h".to_owned(), None)];
    let key = format!("key-{value:.20}");
    let content =
        content(EPOCH_MS + offset, Some(key.as_bytes()), Some(value.as_bytes()), &headers);
    Record { offset, content }
}

/// Who wrote a batch.
#[derive(Clone, Copy, Debug)]
pub enum Writer {
    Plain,
    Idempotent(Stamp),
    Transaction(i64),
}

pub fn batch(records: &[Record], codec: Codec, writer: Writer) -> Batch {
    let mut header = [0; RECORDS];
    put(&mut header, BASE_OFFSET, &records[0].offset.to_be_bytes());
    put(&mut header, BASE_TIMESTAMP, &EPOCH_MS.to_be_bytes());
    let stamp = match writer {
        Writer::Plain => Stamp { producer: -1, epoch: -1, sequence: -1 },
        Writer::Idempotent(stamp) => stamp,
        Writer::Transaction(producer) => Stamp { producer, epoch: 0, sequence: 0 },
    };
    header[MAGIC] = 2;
    header[FLAGS] = if matches!(writer, Writer::Transaction(_)) { TRANSACTIONAL } else { 0 };
    put(&mut header, PRODUCER_ID, &stamp.producer.to_be_bytes());
    put(&mut header, PRODUCER_EPOCH, &stamp.epoch.to_be_bytes());
    put(&mut header, BASE_SEQUENCE, &stamp.sequence.to_be_bytes());
    let (last, mut out) = (records.last().unwrap().offset, Vec::new());
    Batch(header.to_vec().into()).rebuild(records, last, codec, &mut out);
    only(out)
}

/// The control batch that ends a producer's transaction.
pub fn marker(offset: i64, producer: i64) -> Batch {
    let mut out = Vec::new();
    batch(&[record(0, "")], Codec::None, Writer::Plain).skip_to(offset, &mut out);
    put(&mut out, PRODUCER_ID, &producer.to_be_bytes());
    seal(&mut out);
    only(out)
}

pub fn only(bytes: impl Into<Bytes>) -> Batch {
    let bytes = bytes.into();
    let [batch] = split(&bytes).unwrap().try_into().unwrap();
    assert_eq!(batch.0.len(), bytes.len());
    batch
}

fn read_by_the_crate(batch: &Batch) -> Vec<kafka_protocol::records::Record> {
    RecordBatchDecoder::decode(&mut batch.0.clone()).unwrap().records
}

fn bytes() -> impl Strategy<Value = Option<Vec<u8>>> {
    prop::option::weighted(0.9, prop::collection::vec(any::<u8>(), 0..200))
}

/// With gaps between offsets as compaction leaves, times out of order, nulls and repeated headers.
fn records() -> impl Strategy<Value = Vec<Record>> {
    let headers = prop::collection::vec(("[ab]", bytes()), 0..3);
    let one = (1..4i64, -(1i64 << 40)..1 << 40, bytes(), bytes(), headers);
    (0..1i64 << 40, prop::collection::vec(one, 1..12)).prop_map(|(mut offset, all)| {
        let record =
            |(step, time, key, value, headers): (_, _, Option<Vec<u8>>, Option<Vec<u8>>, _)| {
                offset += step;
                let content = content(EPOCH_MS + time, key.as_deref(), value.as_deref(), &headers);
                Record { offset, content }
            };
        all.into_iter().map(record).collect()
    })
}

fn codecs() -> impl Strategy<Value = Codec> {
    prop::sample::select(&Codec::ALL[..])
}

proptest! {
    #![proptest_config(seeded(100))]

    #[test]
    fn an_edit_changes_only_its_own_records(
        records in records(),
        codec in codecs(),
        fates in prop::collection::vec(0..4u8, 12),
        new_value in prop::collection::vec(any::<u8>(), 0..300),
    ) {
        let stamp = Stamp { producer: 7, epoch: 3, sequence: 40 };
        let before = batch(&records, codec, Writer::Idempotent(stamp));
        prop_assert_eq!(before.codec(), Some(codec));
        prop_assert_eq!(&before.records().unwrap(), &records);

        let mut expected = read_by_the_crate(&batch(&records, Codec::None, Writer::Idempotent(stamp)));
        let mut edited = records.clone();
        for (index, fate) in fates[..records.len()].iter().enumerate().rev() {
            if *fate == 0 {
                edited.remove(index);
                expected.remove(index);
            } else if *fate == 1 {
                edited[index].content.set_value(&new_value);
                expected[index].value = Some(new_value.clone().into());
            }
        }
        let mut out = Vec::new();
        before.rebuild(&edited, before.last_offset(), Codec::None, &mut out);
        let after = only(out);
        prop_assert_eq!(read_by_the_crate(&after), expected);
        prop_assert_eq!(after.records().unwrap(), edited);
        prop_assert_eq!((after.last_offset(), after.stamp()), (before.last_offset(), Some(stamp)));
    }

    #[test]
    fn an_excerpt_is_a_batch_that_a_broker_takes_from_anyone(records in records(), codec in codecs()) {
        let contents: Vec<_> = records.iter().step_by(2).map(|r| r.content.clone()).collect();
        let excerpt = only(batch(&records, codec, Writer::Transaction(7)).excerpt(contents.clone()));
        prop_assert_eq!((excerpt.stamp(), excerpt.is_transactional()), (None, false));
        prop_assert_eq!((excerpt.base_offset(), excerpt.codec()), (0, Some(codec)));
        prop_assert_eq!(excerpt.last_offset() + 1, contents.len() as i64);
        let read: Vec<_> = excerpt.records().unwrap().into_iter().map(|r| r.content).collect();
        prop_assert_eq!(read, contents);
    }

    #[test]
    fn a_fetch_that_is_cut_anywhere_yields_its_whole_batches(records in records(), cut: prop::sample::Index) {
        let one = batch(&records, Codec::None, Writer::Plain);
        let two = Bytes::from(one.0.repeat(2));
        let length = cut.index(two.len() + 1);
        prop_assert_eq!(split(&two.slice(..length)).unwrap(), vec![one.clone(); length / one.0.len()]);
    }
}

proptest! {
    #![proptest_config(seeded(1000))]

    #[test]
    fn damage_is_noticed_or_harmless_even_under_a_valid_checksum(
        records in records(),
        codec in codecs(),
        damage in prop::collection::vec((any::<prop::sample::Index>(), any::<u8>()), 1..4),
    ) {
        let sound = batch(&records, codec, Writer::Plain);
        let mut bytes = sound.0.to_vec();
        for (place, byte) in damage {
            *place.get_mut(&mut bytes) = byte;
        }
        if bytes[CRC..] != sound.0[CRC..] {
            let batches = split(&bytes.clone().into()).unwrap_or_default();
            prop_assert!(batches.iter().all(|batch| batch.records().is_none()));
        }
        seal(&mut bytes);
        for batch in split(&bytes.into()).unwrap_or_default() {
            let Some(read) = batch.records() else { continue };
            prop_assert!(read.iter().all(|r| r.content.message("t").body() == r.content.value()));
            let mut out = Vec::new();
            batch.rebuild(&read, batch.last_offset(), Codec::None, &mut out);
            prop_assert_eq!(only(out).records().unwrap(), read);
        }
    }
}

#[test]
fn a_skip_is_one_commit_marker_of_no_producer() {
    let mut out = Vec::new();
    batch(&[record(5, "a"), record(9, "b")], Codec::Gzip, Writer::Transaction(7))
        .skip_to(9, &mut out);
    let [marker] = read_by_the_crate(&only(out)).try_into().unwrap();
    assert_eq!((marker.offset, marker.control, marker.producer_id), (9, true, -1));
    assert_eq!((&*marker.key.unwrap(), &*marker.value.unwrap()), (&[0, 0, 0, 1][..], &[0; 6][..]));
}

#[test]
fn the_broker_s_time_stays_on_a_batch_that_has_it() {
    let records = [record(0, "a"), record(1, "b")];
    let mut bytes = batch(&records, Codec::None, Writer::Plain).0.to_vec();
    bytes[FLAGS] |= LOG_APPEND_TIME;
    put(&mut bytes, MAX_TIMESTAMP, &42i64.to_be_bytes());
    let mut out = Vec::new();
    only(bytes).rebuild(&records[..1], 1, Codec::None, &mut out);
    assert_eq!(only(out).field(MAX_TIMESTAMP), 42i64.to_be_bytes());
}

#[test]
fn snappy_is_read_bare_as_well_as_framed() {
    let bare = snap::raw::Encoder::new().compress_vec(b"from librdkafka").unwrap();
    assert_eq!(Codec::Snappy.expand(bare.into()).unwrap(), "from librdkafka");
}

#[test]
fn no_codec_expands_past_the_limit() {
    let mebibyte = vec![0; 1 << 20];
    let repeated =
        |codec: Codec, times| Bytes::from(codec.compress(&mebibyte).unwrap().repeat(times));
    let most = MAX_EXPANDED_BYTES >> 20;
    assert_eq!(Codec::Zstd.expand(repeated(Codec::Zstd, most)).unwrap().len(), MAX_EXPANDED_BYTES);
    for codec in [Codec::None, Codec::Gzip, Codec::Zstd] {
        assert!(codec.expand(repeated(codec, most + 1)).is_none(), "{codec:?}");
    }
    let lz4 = Codec::Lz4.compress(&vec![0; MAX_EXPANDED_BYTES + 1]).unwrap();
    assert!(Codec::Lz4.expand(lz4.into()).is_none());
    let claims_two_gibibytes = Bytes::from_static(&[0xff, 0xff, 0xff, 0xff, 0x07, 0]);
    assert!(Codec::Snappy.expand(claims_two_gibibytes).is_none());
}
