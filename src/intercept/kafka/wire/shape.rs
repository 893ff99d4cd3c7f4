//! Checks a message's lengths before kafka-protocol decodes it.
//!
//! That crate reserves memory for whatever length an array claims. Unchecked, four wrong bytes on
//! one connection would abort the process.

use std::ops::RangeInclusive;

use kafka_protocol::messages::{
    ApiVersionsResponse, DescribeClusterResponse, FetchRequest, FetchResponse,
    FindCoordinatorResponse, MetadataResponse, ProduceRequest, ProduceResponse,
    ShareAcknowledgeResponse, ShareFetchResponse,
};

use self::Kind::{Blob, Fixed, Group, Ints, List, Optional, Tagged, Text, Texts};
use crate::intercept::kafka::cursor::Cursor;

/// The limit on topics, partitions and tagged fields in one message, taken together.
const MAX_ITEMS: usize = 1_000_000;

pub enum Kind {
    Fixed(usize),
    Text,
    Blob,
    Ints,
    Texts,
    Group(&'static [Field]),
    /// A group that may be null.
    Optional(&'static [Field]),
    List(&'static [Field]),
    Tagged(u32, &'static Kind),
}

pub struct Field(pub RangeInclusive<i16>, pub Kind);

pub const fn all(kind: Kind) -> Field {
    since(0, kind)
}

pub const fn since(version: i16, kind: Kind) -> Field {
    Field(version..=i16::MAX, kind)
}

pub const fn until(version: i16, kind: Kind) -> Field {
    Field(0..=version, kind)
}

/// A message's wire layout, in just enough detail to check its lengths.
pub trait Shaped {
    /// The first version with varint lengths and tagged fields.
    const FLEXIBLE: i16;
    const FIELDS: &'static [Field];
}

const TOPIC_NAME: Field = until(12, Text);
const TOPIC_ID: Field = since(13, Fixed(16));
const ENDPOINTS: Kind = List(&[all(Fixed(4)), all(Text), all(Fixed(4)), all(Text)]);
const LEADER: Kind = Group(&[all(Fixed(8))]);
const EPOCH_AND_OFFSET: Kind = Group(&[all(Fixed(12))]);
const FEATURES: Kind = List(&[all(Text), all(Fixed(4))]);

impl Shaped for ProduceRequest {
    const FLEXIBLE: i16 = 9;
    const FIELDS: &'static [Field] = &[
        all(Text),
        all(Fixed(6)),
        all(List(&[TOPIC_NAME, TOPIC_ID, all(List(&[all(Fixed(4)), all(Blob)]))])),
    ];
}

const PRODUCED_PARTITIONS: Kind = List(&[
    all(Fixed(22)),
    since(5, Fixed(8)),
    since(8, List(&[all(Fixed(4)), all(Text)])),
    since(8, Text),
    since(10, Tagged(0, &LEADER)),
]);

impl Shaped for ProduceResponse {
    const FLEXIBLE: i16 = 9;
    const FIELDS: &'static [Field] = &[
        all(List(&[TOPIC_NAME, TOPIC_ID, all(PRODUCED_PARTITIONS)])),
        all(Fixed(4)),
        since(10, Tagged(0, &ENDPOINTS)),
    ];
}

const WANTED_PARTITIONS: Kind = List(&[
    all(Fixed(16)),
    since(5, Fixed(8)),
    since(9, Fixed(4)),
    since(12, Fixed(4)),
    since(17, Tagged(0, &Fixed(16))),
    since(18, Tagged(1, &Fixed(8))),
]);

impl Shaped for FetchRequest {
    const FLEXIBLE: i16 = 12;
    const FIELDS: &'static [Field] = &[
        until(14, Fixed(4)),
        all(Fixed(13)),
        since(7, Fixed(8)),
        all(List(&[TOPIC_NAME, TOPIC_ID, all(WANTED_PARTITIONS)])),
        since(7, List(&[TOPIC_NAME, TOPIC_ID, all(Ints)])),
        since(11, Text),
        all(Tagged(0, &Text)),
        since(15, Tagged(1, &EPOCH_AND_OFFSET)),
    ];
}

const FETCHED_PARTITIONS: Kind = List(&[
    all(Fixed(22)),
    since(5, Fixed(8)),
    all(List(&[all(Fixed(16))])),
    since(11, Fixed(4)),
    all(Blob),
    all(Tagged(0, &EPOCH_AND_OFFSET)),
    all(Tagged(1, &LEADER)),
    all(Tagged(2, &EPOCH_AND_OFFSET)),
]);

impl Shaped for FetchResponse {
    const FLEXIBLE: i16 = 12;
    const FIELDS: &'static [Field] = &[
        all(Fixed(4)),
        since(7, Fixed(6)),
        all(List(&[TOPIC_NAME, TOPIC_ID, all(FETCHED_PARTITIONS)])),
        since(16, Tagged(0, &ENDPOINTS)),
    ];
}

const DESCRIBED_TOPICS: Kind = List(&[
    all(Fixed(2)),
    all(Text),
    since(10, Fixed(16)),
    since(1, Fixed(1)),
    all(List(&[all(Fixed(10)), since(7, Fixed(4)), all(Ints), all(Ints), since(5, Ints)])),
    since(8, Fixed(4)),
]);

impl Shaped for MetadataResponse {
    const FLEXIBLE: i16 = 9;
    const FIELDS: &'static [Field] = &[
        since(3, Fixed(4)),
        all(List(&[all(Fixed(4)), all(Text), all(Fixed(4)), since(1, Text)])),
        since(2, Text),
        since(1, Fixed(4)),
        all(DESCRIBED_TOPICS),
        Field(8..=10, Fixed(4)),
        since(13, Fixed(2)),
    ];
}

impl Shaped for FindCoordinatorResponse {
    const FLEXIBLE: i16 = 3;
    const FIELDS: &'static [Field] = &[
        since(1, Fixed(4)),
        until(3, Fixed(2)),
        Field(1..=3, Text),
        until(3, Fixed(4)),
        until(3, Text),
        until(3, Fixed(4)),
        since(4, List(&[all(Text), all(Fixed(4)), all(Text), all(Fixed(6)), all(Text)])),
    ];
}

impl Shaped for DescribeClusterResponse {
    const FLEXIBLE: i16 = 0;
    const FIELDS: &'static [Field] = &[
        all(Fixed(6)),
        all(Text),
        since(1, Fixed(1)),
        all(Text),
        all(Fixed(4)),
        all(List(&[all(Fixed(4)), all(Text), all(Fixed(4)), all(Text), since(2, Fixed(1))])),
        all(Fixed(4)),
    ];
}

impl Shaped for ApiVersionsResponse {
    const FLEXIBLE: i16 = 3;
    const FIELDS: &'static [Field] = &[
        all(Fixed(2)),
        all(List(&[all(Fixed(6))])),
        since(1, Fixed(4)),
        all(Tagged(0, &FEATURES)),
        all(Tagged(1, &Fixed(8))),
        all(Tagged(2, &FEATURES)),
        all(Tagged(3, &Fixed(1))),
    ];
}

const SHARED_PARTITIONS: Kind = List(&[
    all(Fixed(6)),
    all(Text),
    all(Fixed(2)),
    all(Text),
    all(LEADER),
    all(Blob),
    all(List(&[all(Fixed(18))])),
]);

impl Shaped for ShareFetchResponse {
    const FLEXIBLE: i16 = 0;
    const FIELDS: &'static [Field] = &[
        all(Fixed(6)),
        all(Text),
        since(1, Fixed(4)),
        all(List(&[all(Fixed(16)), all(SHARED_PARTITIONS)])),
        all(ENDPOINTS),
    ];
}

impl Shaped for ShareAcknowledgeResponse {
    const FLEXIBLE: i16 = 0;
    const FIELDS: &'static [Field] = &[
        all(Fixed(6)),
        all(Text),
        since(2, Fixed(4)),
        all(List(&[all(Fixed(16)), all(List(&[all(Fixed(6)), all(Text), all(LEADER)]))])),
        all(ENDPOINTS),
    ];
}

/// Whether everything that `body` claims to hold is there.
pub fn fits<M: Shaped>(body: &[u8], version: i16) -> bool {
    let flexible = version >= M::FLEXIBLE;
    Walk { cursor: Cursor::new(body), version, flexible, items: 0 }.group(M::FIELDS).is_some()
}

/// Where the last field of a flexible message begins, if the whole message fits.
pub fn last_field<M: Shaped>(body: &[u8], version: i16) -> Option<usize> {
    let mut walk = Walk { cursor: Cursor::new(body), version, flexible: true, items: 0 };
    let (_, before) = M::FIELDS.split_last().filter(|_| fits::<M>(body, version))?;
    let mut present = before.iter().filter(|field| field.0.contains(&version));
    present.try_for_each(|field| walk.value(&field.1))?;
    Some(walk.cursor.at())
}

struct Walk<'a> {
    cursor: Cursor<'a>,
    version: i16,
    flexible: bool,
    items: usize,
}

impl Walk<'_> {
    /// Null counts as empty.
    fn length(&mut self, kind: &Kind) -> Option<usize> {
        let length = match kind {
            _ if self.flexible => i64::from(self.cursor.unsigned()?) - 1,
            Text => self.cursor.i16()?.into(),
            _ => self.cursor.i32()?.into(),
        };
        usize::try_from(length.max(0)).ok().filter(|length| *length <= self.cursor.left())
    }

    fn count(&mut self, items: usize) -> Option<usize> {
        self.items = self.items.saturating_add(items);
        (self.items <= MAX_ITEMS).then_some(items)
    }

    fn value(&mut self, kind: &Kind) -> Option<()> {
        let size = match kind {
            Fixed(size) => *size,
            Text | Blob => self.length(kind)?,
            Ints => self.length(kind)? * 4,
            Texts => {
                let items = self.length(kind)?;
                return (0..self.count(items)?).try_for_each(|_| self.value(&Text));
            }
            Group(fields) => return self.group(fields),
            Optional(fields) if self.cursor.take(1)? == [1] => return self.group(fields),
            List(fields) => {
                let items = self.length(kind)?;
                return (0..self.count(items)?).try_for_each(|_| self.group(fields));
            }
            Optional(_) | Tagged(..) => 0,
        };
        self.cursor.take(size).map(drop)
    }

    fn group(&mut self, fields: &[Field]) -> Option<()> {
        let version = self.version;
        let kinds = || fields.iter().filter(|f| f.0.contains(&version)).map(|field| &field.1);
        kinds().try_for_each(|kind| self.value(kind))?;
        let tags = if self.flexible { self.cursor.unsigned()? as usize } else { 0 };
        for _ in 0..self.count(tags)? {
            let (tag, size) = (self.cursor.unsigned()?, self.cursor.unsigned()? as usize);
            let known = kinds().find_map(|kind| match kind {
                Tagged(known, kind) if *known == tag => Some(*kind),
                _ => None,
            });
            // kafka-protocol ignores the declared size of a tag that it knows, so check that they
            // agree.
            let start = self.cursor.at();
            self.value(known.unwrap_or(&Fixed(size)))?;
            (self.cursor.at() - start == size).then_some(())?;
        }
        Some(())
    }
}
