//! A client loses nothing by the versions of the protocol that the sidecar offers it.

use std::collections::BTreeMap;

use super::clients::Library;
use super::redelivery::Stage;
use super::{API_VERSIONS, Sidecar, Socket};
use crate::kafka::variable;
use crate::support::eventually;

/// The newest version of each API.
fn offers(address: &str) -> BTreeMap<i16, i16> {
    let response = Socket::to(address).call(API_VERSIONS, 0, b"");
    let number = |bytes: &[u8]| i16::from_be_bytes([bytes[0], bytes[1]]);
    response[6..].chunks(6).map(|offer| (number(offer), number(&offer[4..]))).collect()
}

#[test]
#[ignore = "needs scripts/kafka"]
fn only_versions_that_name_topics_by_id_are_withheld() {
    let broker = variable("KAFKA_PLAIN");
    let (sidecar, mut expected) = (Sidecar::before(&broker), offers(&broker));
    // Produce, Fetch, OffsetCommit and OffsetFetch.
    expected.extend([(0, 12), (1, 12), (8, 9), (9, 9)]);
    assert_eq!(offers(&sidecar.address), expected);
    let said = sidecar.process.stop().stderr;
    assert!(!said.contains("newer"), "{said}");
}

#[test]
#[ignore = "needs scripts/kafka and a JDK"]
fn a_share_consumer_renews_its_lock_on_a_record() {
    let stage = Stage::start(Library::Java);
    let topic = stage.topic("share");
    stage.workers.add(&topic, "share", "client.id=reader");
    // A share group begins at the end of the log, at a moment that its client does not tell.
    eventually("a record to be renewed and then accepted", || {
        stage.send(&topic, 0, "tin");
        stage.workers.got(&topic, 0).pop()
    });
    let last = stage.send(&topic, 0, "tin");
    eventually("the last record", || stage.workers.got(&topic, 0).contains(&last).then_some(()));
}
