mod stage;

use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use futures_executor::block_on;
use md5::{Digest, Md5};
use serde_json::{Value, json};
use stage::{Reply, Stage, page, record, shards};

use crate::bus::conformance::{bodies, eventually, read};
use crate::bus::{Start, TopicSpec};
use crate::model::{Message, Namespace};

const THROTTLED: Reply = Reply::Refusal("ProvisionedThroughputExceededException");

fn one_shard() -> Stage {
    Stage::new().on("ListShards", [shards(&[("s", &[])])])
}

fn first_bodies(stage: &Stage, count: usize) -> Vec<String> {
    bodies(&read(&mut *stage.rig(&[]).tap("orders", Start::Beginning), count))
}

#[test]
fn a_child_waits_for_both_its_parents() {
    let stage = Stage::new()
        .on("ListShards", [shards(&[("child", &["a", "b"]), ("a", &[]), ("b", &[])])])
        .on("GetRecords a", [page(&[record("1", "a", 5)], None)])
        .on("GetRecords b", [page(&[], Some("b")), THROTTLED, page(&[record("2", "b", 6)], None)])
        .on(
            "GetRecords child",
            [page(&[record("3", "child", 1)], Some("child")), page(&[], Some("child"))],
        );
    assert_eq!(first_bodies(&stage, 3), ["a", "b", "child"]);
}

#[test]
fn the_children_of_a_split_are_read_from_their_beginning() {
    let split = shards(&[("s", &[]), ("left", &["s"]), ("right", &["s"])]);
    let stage = Stage::new()
        .on("ListShards", [shards(&[("s", &[])]), split])
        .on("GetRecords s", [page(&[record("1", "parent", 1)], None)])
        .on(
            "GetRecords left",
            [page(&[record("3", "left", 3)], Some("left")), page(&[], Some("left"))],
        )
        .on(
            "GetRecords right",
            [page(&[record("2", "right", 2)], Some("right")), page(&[], Some("right"))],
        );
    let mut got = bodies(&read(&mut *stage.rig(&[]).tap("orders", Start::Now), 3));
    got[1..].sort();
    assert_eq!(got, ["parent", "left", "right"]);
    let kinds: Vec<_> = stage
        .requests("GetShardIterator")
        .iter()
        .map(|it| it["ShardIteratorType"].clone())
        .collect();
    assert_eq!(kinds, ["LATEST", "TRIM_HORIZON", "TRIM_HORIZON"]);
}

#[test]
fn an_expired_iterator_is_renewed_after_the_last_record() {
    let number = "9".repeat(129);
    let expired = Reply::Refusal("ExpiredIteratorException");
    let stage = one_shard().on("GetRecords old", [expired]).on(
        "GetRecords s",
        [page(&[record(&number, "1", 1)], Some("old")), page(&[record("2", "2", 2)], None)],
    );
    assert_eq!(first_bodies(&stage, 2), ["1", "2"]);
    let renewal = &stage.requests("GetShardIterator")[1];
    assert_eq!(renewal["ShardIteratorType"], "AFTER_SEQUENCE_NUMBER");
    assert_eq!(renewal["StartingSequenceNumber"], number);
}

#[test]
fn throttling_is_shown_with_its_remedy_and_loses_nothing() {
    let stage = one_shard().on("GetRecords s", [THROTTLED]);
    let mut tap = stage.rig(&[]).tap("orders", Start::Beginning);
    let health = eventually(|| {
        assert_eq!(tap.poll(Duration::from_millis(50)), None);
        Some(tap.health()).filter(|health| health.problem.is_some())
    });
    assert!(health.behind && health.problem.unwrap().contains("fanout.consumer"));
    stage.on("GetRecords s", [page(&[record("1", "kept", 1)], None)]);
    assert_eq!(bodies(&read(&mut *tap, 1)), ["kept"]);
}

#[test]
fn a_shards_order_wins_over_arrival_times_that_run_backwards() {
    let stage =
        one_shard().on("GetRecords s", [page(&[record("1", "1", 9), record("2", "2", 3)], None)]);
    assert_eq!(first_bodies(&stage, 2), ["1", "2"]);
}

#[test]
fn an_aggregate_gives_its_parts_and_a_damaged_one_stays_whole() {
    // Two keys; then two records, each a key's index and its data.
    let packed = b"\x0a\x01a\x0a\x01b\x1a\x07\x08\x01\x1a\x03one\x1a\x07\x08\x00\x1a\x03two";
    let good = [b"\xf3\x89\x9a\xc2", &packed[..], &Md5::digest(packed)[..]].concat();
    let damaged = [&good[..good.len() - 1], b"!"].concat();
    let stage = one_shard()
        .on("GetRecords s", [page(&[record("7", good, 1), record("8", &damaged, 1)], None)]);
    let got = read(&mut *stage.rig(&[]).tap("orders", Start::Beginning), 3);
    let got: Vec<_> =
        got.iter().map(|it| (it.position.offset.as_str(), it.key().unwrap(), it.body())).collect();
    assert_eq!(
        got,
        [("7.0", &b"b"[..], &b"one"[..]), ("7.1", b"a", b"two"), ("8", b"key", &damaged)]
    );
}

#[test]
fn a_partly_failed_put_sends_again_only_what_failed_and_keeps_each_keys_order() {
    let stored = json!({"SequenceNumber": "1", "ShardId": "s"});
    let failed = json!({"ErrorCode": "InternalFailure"});
    let answer = |records: &[&Value]| Reply::Json(json!({"Records": records}));
    let stage = Stage::new().on("PutRecords", [THROTTLED]);
    let producer = stage.rig(&[]).bus.producer().unwrap();
    let send = |(key, body)| producer.send(&Message::new("orders", body).with_key(key)).unwrap();
    let deliveries = [("a", "a1"), ("b", "b1"), ("a", "a2")].map(send);
    let calls = || -> Vec<Vec<String>> {
        let data = |it: &Value| BASE64_STANDARD.decode(it["Data"].as_str().unwrap()).unwrap();
        let bodies = |call: &Value| {
            call["Records"]
                .as_array()
                .unwrap()
                .iter()
                .map(|it| String::from_utf8(data(it)).unwrap())
                .collect()
        };
        stage.requests("PutRecords").iter().map(bodies).collect()
    };
    eventually(|| calls().last().filter(|call| call.len() == 2).map(drop));
    stage.clone().on("PutRecords", [answer(&[&failed, &stored]), answer(&[&stored])]);
    for delivery in deliveries {
        block_on(delivery).unwrap();
    }
    let calls = calls();
    assert_eq!(calls[calls.len() - 3..], [vec!["a1", "b1"], vec!["a1"], vec!["a2"]]);
}

#[test]
fn a_put_whose_outcome_is_unknown_fails_rather_than_risk_a_duplicate() {
    let stage = Stage::new().on("PutRecords", [Reply::Refusal("InternalFailureException")]);
    let producer = stage.rig(&[]).bus.producer().unwrap();
    assert!(block_on(producer.send(&Message::new("orders", "x")).unwrap()).is_err());
    assert_eq!((stage.requests("PutRecords").len(), producer.failed()), (1, 1));
}

fn described() -> Reply {
    Reply::Json(
        json!({"StreamDescriptionSummary": {"StreamARN": STREAM, "StreamStatus": "ACTIVE"}}),
    )
}

const STREAM: &str = "arn:aws:kinesis:us-east-1:123456789012:stream/orders";
const MISSING: Reply = Reply::Refusal("ResourceNotFoundException");

#[test]
fn fan_out_registers_never_polls_and_renews_where_it_left_off() {
    let arn = format!("{STREAM}/consumer/me:1");
    let consumer = |status| {
        Reply::Json(json!({"ConsumerDescription": {"ConsumerARN": arn, "ConsumerStatus": status}}))
    };
    let event = |body: &str, next: Option<&str>| json!({"Records": [record(body, body, 1)], "ContinuationSequenceNumber": next, "MillisBehindLatest": 0});
    let stage = Stage::new()
        .on("ListShards", [shards(&[("s", &[]), ("child", &["s"])])])
        .on("DescribeStreamSummary", [described()])
        .on("DescribeStreamConsumer", [MISSING, consumer("CREATING"), consumer("ACTIVE")])
        .on("RegisterStreamConsumer", [Reply::Json(json!({}))])
        .on(
            "SubscribeToShard s",
            [
                Reply::Events(vec![event("1", Some("10")), event("2", Some("20"))]),
                Reply::Refusal("ResourceInUseException"),
                Reply::Events(vec![event("3", None)]),
            ],
        )
        .on("SubscribeToShard child", [Reply::Events(vec![event("4", None)])]);
    let mut tap = stage.rig(&[("fanout.consumer", "me")]).tap("orders", Start::Beginning);
    assert_eq!(bodies(&read(&mut *tap, 4)), ["1", "2", "3", "4"]);
    let renewal = &stage.requests("SubscribeToShard")[2]["StartingPosition"];
    assert_eq!(renewal, &json!({"Type": "AFTER_SEQUENCE_NUMBER", "SequenceNumber": "20"}));
    assert_eq!(["RegisterStreamConsumer", "GetRecords"].map(|it| stage.requests(it).len()), [1, 0]);
}

#[test]
fn our_own_streams_are_polled_even_with_fan_out() {
    for topic in TopicSpec::own(&Namespace::default()) {
        let stage = one_shard().on("GetRecords s", [page(&[record("1", "polled", 1)], None)]);
        let mut tap = stage.rig(&[("fanout.consumer", "me")]).tap(&topic.name, Start::Beginning);
        assert_eq!(bodies(&read(&mut *tap, 1)), ["polled"]);
        assert!(stage.requests("DescribeStreamConsumer").is_empty());
    }
}

#[test]
fn a_fan_out_name_that_is_in_use_is_shown_with_its_remedy() {
    let consumer =
        json!({"ConsumerDescription": {"ConsumerARN": "me", "ConsumerStatus": "ACTIVE"}});
    let stage = one_shard()
        .on("DescribeStreamSummary", [described()])
        .on("DescribeStreamConsumer", [Reply::Json(consumer)])
        .on("SubscribeToShard s", [Reply::Refusal("ResourceInUseException")]);
    let mut tap = stage.rig(&[("fanout.consumer", "me")]).tap("orders", Start::Beginning);
    let problem = eventually(|| {
        assert_eq!(tap.poll(Duration::from_millis(50)), None);
        tap.health().problem
    });
    assert!(problem.contains("give each its own"), "{problem}");
}

#[test]
fn a_poll_asks_for_as_many_records_as_make_a_mebibyte() {
    let large = [record("1", vec![b'x'; 100 << 10], 1)];
    let stage = one_shard().on("GetRecords s", [page(&large, Some("s")), page(&large, None)]);
    first_bodies(&stage, 2);
    let limits: Vec<_> =
        stage.requests("GetRecords").iter().map(|it| it["Limit"].clone()).collect();
    assert_eq!(limits, [2, 10]);
}

#[test]
fn streams_are_created_only_when_asked() {
    let stage = Stage::new().on("DescribeStreamSummary", [MISSING]);
    let own = TopicSpec::own(&Namespace::default());
    let refusal = stage.rig(&[]).bus.ensure_topics(&own).unwrap_err().to_string();
    assert!(refusal.contains("faultdeck.control") && refusal.contains("aws kinesis create-stream"));
    assert!(stage.requests("CreateStream").is_empty());

    let stage = stage
        .on("DescribeStreamSummary", [MISSING, described()])
        .on("CreateStream", [Reply::Json(json!({}))]);
    stage.rig(&[("create.streams", "true")]).bus.ensure_topics(&own).unwrap();
    assert_eq!(
        stage.requests("CreateStream"),
        [json!({"StreamName": "faultdeck.control", "ShardCount": 1})]
    );
}
