//! The shapes of the consumer group messages that a redelivery reads or writes.

use kafka_protocol::messages as m;

use super::shape::Kind::{Blob, Fixed, Ints, List, Optional, Text, Texts};
use super::shape::{Field, Kind, Shaped, all, since, until};

impl Shaped for m::JoinGroupRequest {
    const FLEXIBLE: i16 = 6;
    const FIELDS: &'static [Field] = &[
        all(Text),
        all(Fixed(4)),
        since(1, Fixed(4)),
        all(Text),
        since(5, Text),
        all(Text),
        all(List(&[all(Text), all(Blob)])),
        since(8, Text),
    ];
}

impl Shaped for m::JoinGroupResponse {
    const FLEXIBLE: i16 = 6;
    const FIELDS: &'static [Field] = &[
        since(2, Fixed(4)),
        all(Fixed(6)),
        since(7, Text),
        all(Text),
        all(Text),
        since(9, Fixed(1)),
        all(Text),
        all(List(&[all(Text), since(5, Text), all(Blob)])),
    ];
}

impl Shaped for m::HeartbeatRequest {
    const FLEXIBLE: i16 = 4;
    const FIELDS: &'static [Field] = &[all(Text), all(Fixed(4)), all(Text), since(3, Text)];
}

impl Shaped for m::HeartbeatResponse {
    const FLEXIBLE: i16 = 4;
    const FIELDS: &'static [Field] = &[since(1, Fixed(4)), all(Fixed(2))];
}

const ASSIGNED_PARTITIONS: Kind = List(&[all(Fixed(16)), all(Ints)]);

impl Shaped for m::ConsumerGroupHeartbeatRequest {
    const FLEXIBLE: i16 = 0;
    const FIELDS: &'static [Field] = &[
        all(Text),
        all(Text),
        all(Fixed(4)),
        all(Text),
        all(Text),
        all(Fixed(4)),
        all(Texts),
        since(1, Text),
        all(Text),
        all(ASSIGNED_PARTITIONS),
    ];
}

impl Shaped for m::ConsumerGroupHeartbeatResponse {
    const FLEXIBLE: i16 = 0;
    const FIELDS: &'static [Field] = &[
        all(Fixed(6)),
        all(Text),
        all(Text),
        all(Fixed(8)),
        all(Optional(&[all(ASSIGNED_PARTITIONS)])),
    ];
}

impl Shaped for m::OffsetCommitRequest {
    const FLEXIBLE: i16 = 8;
    const FIELDS: &'static [Field] = &[
        all(Text),
        all(Fixed(4)),
        all(Text),
        since(7, Text),
        until(4, Fixed(8)),
        all(List(&[all(Text), all(List(&[all(Fixed(12)), since(6, Fixed(4)), all(Text)]))])),
    ];
}

impl Shaped for m::TxnOffsetCommitRequest {
    const FLEXIBLE: i16 = 3;
    const FIELDS: &'static [Field] = &[
        all(Text),
        all(Text),
        all(Fixed(10)),
        since(3, Fixed(4)),
        since(3, Text),
        since(3, Text),
        all(List(&[all(Text), all(List(&[all(Fixed(12)), since(2, Fixed(4)), all(Text)]))])),
    ];
}

impl Shaped for m::TxnOffsetCommitResponse {
    const FLEXIBLE: i16 = 3;
    const FIELDS: &'static [Field] =
        &[all(Fixed(4)), all(List(&[all(Text), all(List(&[all(Fixed(6))]))]))];
}

const ASKED_TOPICS: Kind = List(&[all(Text), all(Ints)]);

impl Shaped for m::OffsetFetchRequest {
    const FLEXIBLE: i16 = 6;
    const FIELDS: &'static [Field] = &[
        until(7, Text),
        until(7, ASKED_TOPICS),
        since(8, List(&[all(Text), since(9, Text), since(9, Fixed(4)), all(ASKED_TOPICS)])),
        since(7, Fixed(1)),
    ];
}

const COMMITTED_TOPICS: Kind = List(&[
    until(9, Text),
    since(10, Fixed(16)),
    all(List(&[all(Fixed(12)), since(5, Fixed(4)), all(Text), all(Fixed(2))])),
]);

impl Shaped for m::OffsetFetchResponse {
    const FLEXIBLE: i16 = 6;
    const FIELDS: &'static [Field] = &[
        since(3, Fixed(4)),
        until(7, COMMITTED_TOPICS),
        Field(2..=7, Fixed(2)),
        since(8, List(&[all(Text), all(COMMITTED_TOPICS), all(Fixed(2))])),
    ];
}
