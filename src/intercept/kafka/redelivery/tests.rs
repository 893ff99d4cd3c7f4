//! A simulated group member, whose frames go through the sidecar to a broker that accepts them all.

use std::time::Duration;

use bytes::{BufMut, Bytes};
use kafka_protocol::error::ResponseError;
use kafka_protocol::messages::{self as m, ApiKey};
use kafka_protocol::protocol::{Decodable, Encodable, StrBytes};
use proptest::prelude::*;
use tokio::time::Instant;

use super::repeats::MAX_PER_PARTITION;
use super::*;
use crate::intercept::engine::Pause;
use crate::intercept::kafka::faults::Faults;
use crate::intercept::kafka::fetch::tests::{Consumer, Log, simulate};
use crate::intercept::kafka::tests::{AGENT, TOPIC, armed, counts, disarm, said};
use crate::intercept::kafka::wire::{Decoded, RequestHead, Shaped};
use crate::testing::seeded;

const CRASH: &str = "crash --where tier=gold";
const REBALANCING: i16 = 27;
const FENCED: i16 = 110;

fn text(text: &'static str) -> StrBytes {
    StrBytes::from_static_str(text)
}

struct Client<'a> {
    faults: &'a Faults,
    consumer: Consumer<'a>,
    exchanges: Exchanges,
    agent: &'static str,
    group: &'static str,
    id: &'static str,
    /// What the broker has for partition 0.
    committed: i64,
}

impl<'a> Client<'a> {
    fn new(faults: &'a Faults, log: &'a Log) -> Self {
        let (consumer, exchanges) = (Consumer::new(faults, log), Exchanges::default());
        let (agent, group, id) = (AGENT, "billing", "member-1");
        let mut client = Self { faults, consumer, exchanges, agent, group, id, committed: -1 };
        client.join(false).unwrap();
        client
    }

    /// Returns what the broker got, if anything, and what the client got in place of `response`.
    fn call<Q: Shaped + Encodable + Decodable, R: Shaped + Encodable + Decodable>(
        &mut self,
        (api, version): (ApiKey, i16),
        request: &Q,
        response: R,
    ) -> (Option<Q>, R) {
        let mut frame = vec![0; 4];
        frame.put_i16(api as i16);
        frame.put_i16(version);
        frame.put_slice(b"\0\0\0\x07\xff\xff");
        frame.extend((version >= Q::FLEXIBLE).then_some(0));
        request.encode(&mut frame, version).unwrap();
        let (frame, mut state) = (Bytes::from(frame), self.faults.redeliveries.lock());
        let head = RequestHead::read(&frame).unwrap();
        assert!(Exchanges::is_concerned(head.call));
        let routing = self.exchanges.route(&mut state, self.agent, &frame, &head).unwrap();
        let sent = routing.request.unwrap_or(frame.clone());
        let sent = routing.answer.is_none().then(|| Decoded::request(&sent, &head).unwrap().body);
        let mut answer =
            routing.answer.unwrap_or(Decoded::answer(head.call, response).frame().unwrap());
        if let Some(follow_up) = routing.follow_up {
            answer = follow_up.respond(&mut state, self.agent, answer, head.call).unwrap();
        }
        (sent, Decoded::response(&answer, head.call).unwrap().body)
    }

    /// Returns the member id that the broker got, or else the error.
    fn join(&mut self, owns_partitions: bool) -> Result<String, i16> {
        let mut subscription = b"\0\x01\0\0\0\x01\0\x06orders\xff\xff\xff\xff\0\0\0".to_vec();
        subscription.put_slice(if owns_partitions { b"\x01\0\x06orders\0\0\0\0" } else { b"\0" });
        let protocol = m::join_group_request::JoinGroupRequestProtocol::default();
        let request = m::JoinGroupRequest::default()
            .with_group_id(text(self.group).into())
            .with_member_id(text(self.id))
            .with_protocols(vec![protocol.with_metadata(subscription.into())]);
        let (sent, response) =
            self.call((ApiKey::JoinGroup, 7), &request, m::JoinGroupResponse::default());
        sent.map(|sent| sent.member_id.to_string()).ok_or(response.error_code)
    }

    fn heartbeat(&mut self) -> i16 {
        let request = m::HeartbeatRequest::default()
            .with_group_id(text(self.group).into())
            .with_member_id(text(self.id));
        let (sent, response) =
            self.call((ApiKey::Heartbeat, 3), &request, m::HeartbeatResponse::default());
        assert_eq!(sent, Some(request), "the session must be kept alive");
        response.error_code
    }

    /// Returns the epoch that the broker got, and the response.
    fn consumer_heartbeat(
        &mut self,
        epoch: i32,
        owns_nothing: bool,
        instance: Option<&'static str>,
    ) -> (Option<i32>, m::ConsumerGroupHeartbeatResponse) {
        let request = m::ConsumerGroupHeartbeatRequest::default()
            .with_group_id(text(self.group).into())
            .with_member_id(text(self.id))
            .with_member_epoch(epoch)
            .with_instance_id(instance.map(text))
            .with_topic_partitions(owns_nothing.then(Vec::new));
        let response = m::ConsumerGroupHeartbeatResponse::default()
            .with_member_epoch(4)
            .with_heartbeat_interval_ms(5000);
        let (sent, response) = self.call((ApiKey::ConsumerGroupHeartbeat, 1), &request, response);
        (sent.map(|sent| sent.member_epoch), response)
    }

    fn commit(&mut self) {
        use m::offset_commit_request::{
            OffsetCommitRequestPartition as Partition, OffsetCommitRequestTopic as Topic,
        };
        let partition = Partition::default().with_committed_offset(self.consumer.position);
        let topic = Topic::default().with_name(text(TOPIC).into()).with_partitions(vec![partition]);
        let request = m::OffsetCommitRequest::default()
            .with_group_id(text(self.group).into())
            .with_member_id(text(self.id))
            .with_topics(vec![topic]);
        // The sidecar never reads this response, so any will do.
        let (sent, _) =
            self.call((ApiKey::OffsetCommit, 8), &request, m::OffsetFetchResponse::default());
        assert_eq!(sent, Some(request), "a commit must reach the broker as it is");
        self.committed = self.consumer.position;
    }

    /// Whether it was accepted.
    fn commit_in_transaction(&mut self) -> bool {
        use m::txn_offset_commit_request::{
            TxnOffsetCommitRequestPartition as Partition, TxnOffsetCommitRequestTopic as Topic,
        };
        let partition = Partition::default().with_committed_offset(self.consumer.position);
        let topic = Topic::default().with_name(text(TOPIC).into()).with_partitions(vec![partition]);
        let request = m::TxnOffsetCommitRequest::default()
            .with_group_id(text(self.group).into())
            .with_member_id(text(self.id))
            .with_topics(vec![topic]);
        let consumer = std::mem::replace(&mut self.agent, "its-producer");
        let (sent, response) = self.call(
            (ApiKey::TxnOffsetCommit, 3),
            &request,
            m::TxnOffsetCommitResponse::default(),
        );
        self.agent = consumer;
        if sent.is_some() {
            self.committed = self.consumer.position;
        } else {
            assert_eq!(
                response.topics[0].partitions[0].error_code,
                ResponseError::IllegalGeneration.code()
            );
        }
        sent.is_some()
    }

    /// Where it is told to resume partition 0, and partition 1, which has no commit.
    fn offsets(&mut self) -> [i64; 2] {
        use m::offset_fetch_response::{
            OffsetFetchResponsePartition as Partition, OffsetFetchResponseTopic as Topic,
        };
        let partitions = [(0, self.committed), (1, -1)].map(|(index, offset)| {
            Partition::default().with_partition_index(index).with_committed_offset(offset)
        });
        let topic =
            Topic::default().with_name(text(TOPIC).into()).with_partitions(partitions.into());
        let request = m::OffsetFetchRequest::default().with_group_id(text(self.group).into());
        let response = m::OffsetFetchResponse::default().with_topics(vec![topic]);
        let (_, response) = self.call((ApiKey::OffsetFetch, 7), &request, response);
        [0, 1].map(|index| response.topics[0].partitions[index].committed_offset)
    }

    fn resume(&mut self) {
        self.consumer.position = self.offsets()[0].max(0);
    }

    /// Heartbeats as an eager member does, and says whether it had to rejoin.
    fn stay_in_group(&mut self) -> bool {
        let must_rejoin = self.heartbeat() == REBALANCING;
        if must_rejoin {
            self.join(false).unwrap();
            self.resume();
        }
        must_rejoin
    }

    async fn work(&mut self) {
        self.consumer.finish().await;
        self.commit();
    }

    async fn work_until_left_alone(&mut self) -> Vec<i64> {
        for _ in 0..100 {
            self.work().await;
            if !self.stay_in_group() {
                return self.consumer.numbers();
            }
        }
        panic!("the group never settles");
    }
}

/// How long the answer to a heartbeat waits, under a session timeout of so many seconds.
fn patience(faults: &Faults, session: u64) -> Option<Pause> {
    let member = Member::new("billing", "member-1").unwrap();
    let heartbeat = FollowUp::Heartbeat(member, Duration::from_secs(session));
    heartbeat.patience(&mut faults.redeliveries.lock(), AGENT)
}

fn second_of_three() -> Log {
    Log::of(&[&[false, true, false]], 1)
}

#[tokio::test(start_paused = true)]
async fn a_record_comes_again_only_once_processed_and_counts_only_once_fetched() {
    let (faults, log) = (armed(&[CRASH]), second_of_three());
    let mut client = Client::new(&faults, &log);
    client.consumer.records_per_fetch = 1;
    client.consumer.poll();
    client.commit();
    assert!(!client.stay_in_group(), "the record is fetched, but not processed");
    client.work().await;
    assert_eq!(client.offsets()[0], 3, "the member still has its place");
    assert!(client.stay_in_group());
    assert_eq!((counts(&faults), said()), ((0, 0), vec![]));
    assert_eq!(client.work_until_left_alone().await, [0, 1, 2, 1, 2]);
    assert_eq!(counts(&faults), (1, 0));
    assert_eq!(
        said(),
        [
            "payment gets offsets 1 to 2 of orders partition 0 again: 1 selected, and 1 more that it had processed since."
        ]
    );
    assert_eq!(client.offsets()[0], 3);
}

#[tokio::test(start_paused = true)]
async fn a_heartbeat_waits_only_for_a_commit_that_matters_and_never_risks_the_session() {
    let (faults, log) = (armed(&[CRASH]), second_of_three());
    let mut client = Client::new(&faults, &log);
    assert!(patience(&faults, 45).is_none());
    client.consumer.finish().await;
    for (session, wait) in [(45, 3), (6, 2)] {
        let start = Instant::now();
        patience(&faults, session).unwrap().over().await;
        assert_eq!(start.elapsed().as_secs(), wait);
    }
    client.commit();
    assert!(patience(&faults, 45).is_none());
}

#[tokio::test(start_paused = true)]
async fn a_waiting_heartbeat_is_answered_when_the_fault_ends() {
    let (faults, log) = (armed(&[CRASH]), second_of_three());
    Client::new(&faults, &log).consumer.finish().await;
    let (start, wait) = (Instant::now(), patience(&faults, 45).unwrap());
    disarm(&faults);
    wait.over().await;
    assert_eq!(start.elapsed(), Duration::ZERO);
}

#[tokio::test(start_paused = true)]
async fn each_copy_takes_a_rebalance_and_a_record_is_one_hit() {
    let faults = armed(&["duplicate --on consume --copies 3 --where tier=gold"]);
    let log = Log::of(&[&[false, true]], 1);
    assert_eq!(Client::new(&faults, &log).work_until_left_alone().await, [0, 1, 1, 1, 1]);
    assert_eq!(counts(&faults), (1, 0));
    assert_eq!(
        said(),
        ["payment gets offset 1 of orders partition 0 again, with no neighbour."; 3]
    );
}

#[tokio::test(start_paused = true)]
async fn a_reordered_record_comes_again_and_a_dropped_one_does_not() {
    let log = Log::of(&[&[false, false, true, false]], 1);
    let faults = armed(&[CRASH, "reorder --where n=1 --window 1"]);
    assert_eq!(Client::new(&faults, &log).work_until_left_alone().await, [0, 2, 1, 3, 2, 1, 3]);
    let faults = armed(&[CRASH, "drop --where tier=gold"]);
    assert_eq!(Client::new(&faults, &log).work_until_left_alone().await, [0, 1, 3]);
    assert_eq!(counts(&faults), (0, 0));
}

#[tokio::test(start_paused = true)]
async fn a_partition_with_no_commit_resumes_where_it_began_even_if_the_fault_ends_meanwhile() {
    let (faults, log) = (armed(&[CRASH]), second_of_three());
    let connect_at =
        |offset| faults.redeliveries.lock().note_start(AGENT, key_of((TOPIC, 1)), offset);
    // An earlier group under the same name began further back.
    connect_at(7);
    let mut client = Client::new(&faults, &log);
    client.resume();
    connect_at(40);
    // It reconnects with ten records in its buffer, which must not be skipped.
    connect_at(50);
    client.work().await;
    assert_eq!(client.offsets(), [3, -1]);
    assert_eq!(client.heartbeat(), REBALANCING);
    disarm(&faults);
    client.join(false).unwrap();
    assert_eq!(client.offsets(), [3, 40]);
    assert!(said()[0].contains("f0 ended before"));
    tokio::time::advance(Duration::from_secs(3600)).await;
    assert_eq!((client.offsets(), client.heartbeat(), counts(&faults)), ([3, -1], 0, (0, 0)));
}

#[tokio::test(start_paused = true)]
async fn only_the_member_that_processed_it_rejoins_and_only_its_group_goes_back() {
    let (faults, log) = (armed(&[CRASH]), second_of_three());
    let mut client = Client::new(&faults, &log);
    let mut colleague =
        Client { id: "member-2", agent: "payment-2", committed: 3, ..Client::new(&faults, &log) };
    let mut stranger = Client { group: "audit", committed: 3, ..Client::new(&faults, &log) };
    let mut lag_monitor = Client { agent: "monitor", committed: 3, ..Client::new(&faults, &log) };
    client.work().await;
    assert_eq!(
        [colleague.heartbeat(), stranger.heartbeat(), client.heartbeat()],
        [0, 0, REBALANCING]
    );
    client.join(false).unwrap();
    assert_eq!(
        [stranger.offsets()[0], lag_monitor.offsets()[0], colleague.offsets()[0]],
        [3, 3, 1]
    );
    let fetch =
        |agent| faults.redeliveries.lock().note_delivery(agent, (TOPIC, 0), |_| true, Vec::new());
    fetch("monitor");
    assert_eq!(counts(&faults), (0, 0));
    fetch("payment-2");
    assert_eq!(counts(&faults), (1, 0));
}

#[tokio::test(start_paused = true)]
async fn a_cooperative_member_is_refused_until_it_lets_go_and_keeps_its_id() {
    let (faults, log) = (armed(&[CRASH]), second_of_three());
    let mut client = Client::new(&faults, &log);
    assert_eq!(client.join(true), Ok("member-1".into()));
    client.work().await;
    assert_eq!(client.join(true), Err(ResponseError::MemberIdRequired.code()));
    assert_eq!(client.join(true), Err(ResponseError::UnknownMemberId.code()));
    client.id = "";
    assert_eq!(client.join(false), Ok("member-1".into()));
    assert_eq!(client.offsets()[0], 1);
    assert_eq!(client.join(false), Ok(String::new()), "the broker may really have dropped it");
}

#[tokio::test(start_paused = true)]
async fn under_the_new_protocol_a_member_hands_back_its_partitions_and_is_then_fenced() {
    for instance in [None, Some("payment-a")] {
        let (faults, log) = (armed(&[CRASH]), second_of_three());
        let mut client = Client::new(&faults, &log);
        client.consumer_heartbeat(0, true, instance);
        let (sent, idle) = client.consumer_heartbeat(4, true, instance);
        assert_eq!((sent, idle.error_code, idle.heartbeat_interval_ms), (Some(4), 0, 5000));
        client.consumer.finish().await;
        assert_eq!(client.consumer_heartbeat(4, false, instance).1.heartbeat_interval_ms, 1000);
        client.commit();
        let (_, revocation) = client.consumer_heartbeat(4, false, instance);
        assert_eq!(revocation.assignment.map(|it| it.topic_partitions), Some(vec![]));
        assert_eq!(revocation.heartbeat_interval_ms, 5000, "its join must have time");
        // It has been told to drop its partitions, so it must get them back in any case.
        if instance.is_some() {
            disarm(&faults);
        }
        let (sent, fence) = client.consumer_heartbeat(4, true, instance);
        assert_eq!((sent, fence.error_code), (Some(-1), FENCED));
        assert_eq!(client.consumer_heartbeat(0, true, instance).1.assignment, None);
        assert_eq!(client.offsets()[0], if instance.is_some() { 3 } else { 1 });
    }
}

#[tokio::test(start_paused = true)]
async fn a_member_that_an_earlier_sidecar_left_without_partitions_is_made_to_join() {
    let (faults, log) = (armed(&[]), second_of_three());
    let mut client = Client::new(&faults, &log);
    assert_eq!(client.consumer_heartbeat(4, false, None).1.error_code, 0);
    assert_eq!(client.consumer_heartbeat(4, true, None).1.error_code, FENCED);
}

#[tokio::test(start_paused = true)]
async fn after_a_refused_transaction_no_commit_passes_until_the_member_has_gone_back() {
    for ends_early in [false, true] {
        let (faults, log) = (armed(&[CRASH]), second_of_three());
        let mut client = Client::new(&faults, &log);
        client.consumer.records_per_fetch = 1;
        let mut step = || {
            client.consumer.poll();
            client.commit_in_transaction()
        };
        assert_eq!([step(), step()], [true, false]);
        if ends_early {
            disarm(&faults);
        }
        assert!(!step(), "that would lose the aborted record");
        assert!(client.stay_in_group());
        client.consumer.finish().await;
        assert!(client.commit_in_transaction() && !client.stay_in_group());
        assert_eq!(client.consumer.numbers(), [0, 1, 2, 1, 2]);
        assert_eq!(counts(&faults).0, u64::from(!ends_early));
    }
}

#[tokio::test(start_paused = true)]
async fn a_member_that_goes_back_by_itself_after_an_abort_need_not_rejoin() {
    let (faults, log) = (armed(&[CRASH]), second_of_three());
    let mut client = Client::new(&faults, &log);
    client.consumer.finish().await;
    assert!(!client.commit_in_transaction());
    client.resume();
    client.consumer.finish().await;
    assert!(client.commit_in_transaction() && !client.stay_in_group());
    assert_eq!(counts(&faults), (1, 0));
}

#[tokio::test(start_paused = true)]
async fn a_consumer_that_is_no_member_is_left_alone_and_the_operator_hears_why() {
    for reason in
        ["without being a member", "without naming the group's member", "had not committed"]
    {
        let (faults, log) = (armed(&[CRASH]), second_of_three());
        let mut client = Client { id: "", ..Client::new(&faults, &log) };
        client.consumer.finish().await;
        match reason {
            "without being a member" => client.commit(),
            "had not committed" => disarm(&faults),
            _ => assert!(client.commit_in_transaction()),
        }
        tokio::time::advance(Duration::from_secs(1)).await;
        assert!(!faults.redeliveries.lock().is_busy());
        let said = said();
        assert!(said.len() == 1 && said[0].contains(reason), "{said:?}");
        assert_eq!(counts(&faults), (0, 0));
    }
}

#[tokio::test(start_paused = true)]
async fn only_so_many_records_of_a_partition_wait_at_once() {
    let (faults, log) = (armed(&["crash"]), Log::of(&[&[true; MAX_PER_PARTITION + 5]], 1));
    let got = Client::new(&faults, &log).work_until_left_alone().await;
    assert_eq!(
        (got.len(), counts(&faults).0),
        (2 * (MAX_PER_PARTITION + 5), MAX_PER_PARTITION as u64)
    );
}

proptest! {
    #![proptest_config(seeded(200))]

    /// The steps are a poll, a commit, a heartbeat and a rebalance that the sidecar did not cause.
    #[test]
    fn whenever_the_fault_ends_nothing_is_lost_or_stranded_and_every_hit_came_twice(
        gold in prop::collection::vec(prop::bool::weighted(0.4), 1..10),
        steps in prop::collection::vec(0..7u8, 0..40),
        is_transactional: bool,
        ends_early: bool,
    ) {
        let (got, hits, committed) = simulate(async {
            let (faults, log) = (armed(&[CRASH]), Log::of(&gold.chunks(3).collect::<Vec<_>>(), 2));
            let mut client = Client::new(&faults, &log);
            client.consumer.records_per_fetch = 2;
            for step in steps {
                match step {
                    0 | 1 => client.consumer.poll(),
                    2 | 3 if is_transactional => drop(client.commit_in_transaction()),
                    2 | 3 => client.commit(),
                    4 | 5 => drop(client.stay_in_group()),
                    _ => {
                        client.join(false).unwrap();
                        client.resume();
                    }
                }
            }
            if ends_early {
                disarm(&faults);
            }
            (client.work_until_left_alone().await, counts(&faults).0 as usize, client.committed)
        });
        let times = |n: usize| got.iter().filter(|it| **it == n as i64).count();
        let selected = || (0..gold.len()).filter(|n| gold[*n]);
        prop_assert!((0..gold.len()).all(|n| times(n) >= 1), "{got:?}");
        prop_assert_eq!(committed, gold.len() as i64);
        prop_assert!(hits <= selected().filter(|n| times(*n) >= 2).count(), "{got:?}");
        prop_assert!(ends_early || hits == selected().count(), "{hits} of {got:?}");
    }
}
