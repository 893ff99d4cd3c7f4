use kafka_protocol::messages::ApiKey;
use kafka_protocol::protocol::StrBytes;
use proptest::prelude::*;

use super::*;
use crate::intercept::kafka::batch::tests::{Writer, batch, only, record};
use crate::intercept::kafka::batch::{Batch, Codec, Stamp};
use crate::intercept::kafka::tests::{AGENT, TOPIC, armed, counts, disarm, event};
use crate::testing::seeded;

const CALL: Call = Call { api: Some(ApiKey::Produce), version: 9, correlation: 7 };

fn events(gold: &[bool], codec: Codec, writer: Writer) -> Batch {
    let records: Vec<_> = (0..).zip(gold).map(|(n, gold)| record(n, &event(n, *gold))).collect();
    batch(&records, codec, writer)
}

fn plain(gold: &[bool]) -> Batch {
    events(gold, Codec::None, Writer::Plain)
}

fn idempotent(sequence: i32, gold: &[bool]) -> Batch {
    events(gold, Codec::None, Writer::Idempotent(Stamp { producer: 7, epoch: 0, sequence }))
}

fn values(batch: &Batch) -> Vec<String> {
    let records = batch.records().unwrap();
    records.iter().map(|record| String::from_utf8_lossy(record.content.value()).into()).collect()
}

/// One connection to a broker that stores whatever it is sent.
struct Connection<'a> {
    faults: &'a Faults,
    gaps: Gaps,
    acks: i16,
    stored: Vec<Batch>,
}

impl<'a> Connection<'a> {
    fn new(faults: &'a Faults) -> Self {
        Self { faults, gaps: Gaps::default(), acks: -1, stored: Vec::new() }
    }

    fn store(&mut self, request: &ProduceRequest) -> Bytes {
        let mut response = ProduceResponse::default();
        for topic in &request.topic_data {
            let mut answer = TopicProduceResponse::default().with_name(topic.name.clone());
            for data in &topic.partition_data {
                self.stored.push(only(data.records.clone().unwrap()));
                answer
                    .partition_responses
                    .push(PartitionProduceResponse::default().with_index(data.index));
            }
            response.responses.push(answer);
        }
        Decoded::answer(CALL, response).frame().unwrap()
    }

    /// Sends each batch to a partition of its own, and returns the error codes by partition.
    fn produce(&mut self, batches: &[&Batch]) -> Vec<i16> {
        let data = |(index, batch): (i32, &&Batch)| {
            PartitionProduceData::default()
                .with_index(index)
                .with_records(Some(batch.bytes().clone()))
        };
        let topic = TopicProduceData::default()
            .with_name(StrBytes::from_static_str(TOPIC).into())
            .with_partition_data((0..).zip(batches).map(data).collect());
        let body = ProduceRequest::default().with_acks(self.acks).with_topic_data(vec![topic]);
        let mut request = Decoded::answer(CALL, body);
        let mut plan = Plan::make(self.faults, AGENT, &mut self.gaps, &mut request).unwrap();
        let response = (!request.body.topic_data.is_empty()).then(|| self.store(&request.body));
        for copies in &mut plan.copies {
            let request = Decoded::<ProduceRequest>::response(&copies.frame, CALL).unwrap().body;
            for _ in 0..copies.times {
                copies.confirm(CALL, &self.store(&request)).unwrap();
            }
        }
        let response = plan.respond(CALL, response).unwrap();
        let response = Decoded::<ProduceResponse>::response(&response, CALL).unwrap().body;
        let [mut topic] = response.responses.try_into().unwrap();
        topic.partition_responses.sort_by_key(|answer| answer.index);
        topic.partition_responses.iter().map(|answer| answer.error_code).collect()
    }

    fn log(&self) -> Vec<String> {
        self.stored.iter().flat_map(values).collect()
    }
}

proptest! {
    #![proptest_config(seeded(60))]

    #[test]
    fn a_rewrite_keeps_the_producer_the_codec_and_every_other_record(
        gold in prop::collection::vec(any::<bool>(), 1..10),
        codec in prop::sample::select(&Codec::ALL[..]),
    ) {
        let faults = armed(&["set --where tier=gold --field n --value -1"]);
        let (sent, mut connection) = (events(&gold, codec, Writer::Transaction(7)), Connection::new(&faults));
        prop_assert_eq!(connection.produce(&[&sent]), [0]);
        let mut expected = sent.records().unwrap();
        for (record, _) in expected.iter_mut().zip(&gold).filter(|(_, gold)| **gold) {
            record.content.set_value(event(-1, true).as_bytes());
        }
        let stored = &connection.stored[0];
        prop_assert_eq!(stored.records().unwrap(), expected);
        prop_assert_eq!((stored.stamp(), stored.codec(), stored.is_transactional()), (sent.stamp(), Some(codec), true));
        prop_assert_eq!(*stored == sent, !gold.contains(&true));
        prop_assert_eq!(counts(&faults).0, gold.iter().filter(|gold| **gold).count() as u64);
    }
}

#[test]
fn copies_follow_the_original_and_count_once() {
    let faults = armed(&["duplicate --where tier=gold --copies 2"]);
    let (sent, mut connection) = (idempotent(0, &[false, true]), Connection::new(&faults));
    assert_eq!(connection.produce(&[&sent]), [0]);
    assert_eq!(connection.log(), [event(0, false), event(1, true), event(1, true), event(1, true)]);
    assert_eq!((&connection.stored[0], connection.stored[1].stamp()), (&sent, None));
    assert_eq!(counts(&faults), (1, 0));
}

#[test]
fn an_error_fails_only_its_partition_and_lets_bystanders_through_on_the_retry() {
    let faults = armed(&["error --where tier=gold"]);
    let (mixed, selected, other) = (plain(&[false, true]), plain(&[true]), plain(&[false]));
    let mut connection = Connection::new(&faults);
    assert_eq!(connection.produce(&[&mixed, &selected, &other]), [19, 19, 0]);
    assert_eq!(connection.produce(&[&mixed, &selected]), [0, 19]);
    assert_eq!(connection.stored, [other, mixed]);
    assert_eq!(counts(&faults), (3, 0));
}

#[test]
fn no_batch_overtakes_an_idempotent_one_that_was_failed() {
    let faults = armed(&["error --where tier=gold"]);
    let (first, second) = (idempotent(i32::MAX, &[true]), idempotent(0, &[false]));
    let mut connection = Connection::new(&faults);
    assert_eq!(connection.produce(&[&first]), [19]);
    disarm(&faults);
    let answers = [&second, &first, &second].map(|batch| connection.produce(&[batch])[0]);
    assert_eq!(answers, [45, 0, 0]);
    assert_eq!(connection.stored, [first, second]);
}

#[test]
fn a_lost_ack_makes_a_plain_producer_repeat_only_the_selected_record() {
    let faults = armed(&["lost-ack --where tier=gold"]);
    let (sent, mut connection) = (plain(&[false, true]), Connection::new(&faults));
    assert_eq!([connection.produce(&[&sent]), connection.produce(&[&sent])], [[7], [0]]);
    assert_eq!(connection.log(), [event(1, true), event(0, false), event(1, true)]);
    assert_eq!(counts(&faults), (1, 0));
}

#[test]
fn a_lost_ack_leaves_an_idempotent_batch_whole_for_the_broker_to_recognise() {
    let faults = armed(&["lost-ack --where tier=gold"]);
    let (sent, mut connection) = (idempotent(0, &[false, true]), Connection::new(&faults));
    assert_eq!(connection.produce(&[&sent]), [7]);
    assert_eq!(connection.stored, [sent]);
}

#[test]
fn what_cannot_be_done_passes_and_is_counted() {
    let faults = armed(&["error"]);
    let (sent, mut connection) = (plain(&[true]), Connection::new(&faults));
    connection.acks = 0;
    connection.produce(&[&sent]);
    assert_eq!((&connection.stored, counts(&faults)), (&vec![sent], (0, 1)));

    let faults = armed(&[&format!("set --field a --value '\"{}\"'", "x".repeat(600_000))]);
    let mut connection = Connection::new(&faults);
    connection.produce(&[&plain(&[true, true])]);
    assert_eq!((&connection.log()[1], counts(&faults)), (&event(1, true), (1, 1)));
}
