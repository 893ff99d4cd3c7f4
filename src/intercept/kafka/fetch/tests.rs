//! A model broker and a model consumer, on simulated time.

use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::fetch_response::FetchableTopicResponse;
use kafka_protocol::protocol::StrBytes;
use proptest::prelude::*;

use super::*;
use crate::intercept::kafka::batch::tests::{Writer, batch, marker, record};
use crate::intercept::kafka::batch::{Codec, Content};
use crate::intercept::kafka::tests::{AGENT, TOPIC, armed, counts, disarm, event};
use crate::testing::seeded;

const ABORTING_PRODUCER: i64 = 7;

#[derive(Clone, Debug, Default)]
pub struct Log {
    batches: Vec<Batch>,
    /// The first offset of each aborted transaction, and that of its marker.
    aborted: Vec<(i64, i64)>,
    /// What a consumer gets with no fault, and whether `--where tier=gold` selects it.
    committed: Vec<(Content, bool)>,
    batches_per_fetch: usize,
}

impl Log {
    pub fn of(batches: &[&[bool]], batches_per_fetch: usize) -> Self {
        let mut log = Self { batches_per_fetch, ..Self::default() };
        for gold in batches {
            log.append(gold, Codec::None, Writer::Plain, false);
        }
        log
    }

    fn end(&self) -> i64 {
        self.batches.last().map_or(0, |last| last.last_offset() + 1)
    }

    fn append(&mut self, gold: &[bool], codec: Codec, writer: Writer, aborts: bool) {
        let first = self.end();
        let records: Vec<_> = (first..).zip(gold).map(|(n, g)| record(n, &event(n, *g))).collect();
        self.batches.push(batch(&records, codec, writer));
        if aborts {
            self.aborted.push((first, self.end()));
        } else {
            self.committed.extend(records.into_iter().map(|r| r.content).zip(gold.iter().copied()));
        }
        if let Writer::Transaction(producer) = writer {
            self.batches.push(marker(self.end(), producer));
        }
    }

    /// Starts at the batch that holds `offset`, and ends in a fragment where more follows.
    fn read(&self, offset: i64) -> PartitionData {
        let mut rest = self.batches.iter().skip_while(|batch| batch.last_offset() < offset);
        let mut records: Vec<u8> =
            rest.by_ref().take(self.batches_per_fetch).flat_map(|b| b.bytes().to_vec()).collect();
        records.extend(rest.next().map_or(&[][..], |batch| &batch.bytes()[..30]));
        let aborted =
            self.aborted.iter().filter(|(_, marker)| *marker >= offset).map(|(first, _)| {
                AbortedTransaction::default()
                    .with_producer_id(ABORTING_PRODUCER.into())
                    .with_first_offset(*first)
            });
        PartitionData::default()
            .with_aborted_transactions(Some(aborted.collect()))
            .with_records(Some(records.into()))
    }

    fn contents(&self, keep: impl Fn(bool) -> bool) -> Vec<Content> {
        self.committed.iter().filter(|(_, gold)| keep(*gold)).map(|(c, _)| c.clone()).collect()
    }
}

/// A `read_committed` consumer.
pub struct Consumer<'a> {
    faults: &'a Faults,
    log: &'a Log,
    stashes: Stashes,
    pub position: i64,
    /// It throws the rest of a response away, as after a rebalance.
    pub records_per_fetch: usize,
    got: Vec<Content>,
    crashes: usize,
}

impl<'a> Consumer<'a> {
    pub fn new(faults: &'a Faults, log: &'a Log) -> Self {
        let stashes = Stashes::default();
        Self {
            faults,
            log,
            stashes,
            position: 0,
            records_per_fetch: usize::MAX,
            got: Vec::new(),
            crashes: 0,
        }
    }

    fn fetch(&mut self) -> PartitionData {
        let name = || StrBytes::from_static_str(TOPIC).into();
        let wanted = FetchPartition::default().with_fetch_offset(self.position);
        let topic = FetchTopic::default().with_topic(name()).with_partitions(vec![wanted]);
        let mut request = FetchRequest::default().with_topics(vec![topic]);
        let asked = Asked::new(&mut request, &mut self.stashes);
        let data = self.log.read(request.topics[0].partitions[0].fetch_offset);
        let topic =
            FetchableTopicResponse::default().with_topic(name()).with_partitions(vec![data]);
        let mut response = FetchResponse::default().with_responses(vec![topic]);
        if asked.concerns_response(self.faults, AGENT) {
            let outcome = asked.respond(self.faults, AGENT, &mut response, &mut self.stashes);
            self.crashes += usize::from(outcome.disconnects);
        }
        response.responses.remove(0).partitions.remove(0)
    }

    pub fn poll(&mut self) {
        let data = self.fetch();
        let (records, mut aborted) = (data.records.unwrap(), data.aborted_transactions.unwrap());
        let (batches, before) = (batch::split(&records).unwrap(), (self.position, self.got.len()));
        let mut is_aborted = false;
        for batch in batches {
            is_aborted |=
                aborted.extract_if(.., |a| a.first_offset <= batch.last_offset()).count() > 0;
            let is_its_producer = batch.stamp().is_some_and(|s| s.producer == ABORTING_PRODUCER);
            is_aborted &= !(batch.is_control() && is_its_producer);
            if !(batch.is_control() || is_aborted && is_its_producer) {
                let mut records = batch.records().unwrap();
                records.retain(|record| record.offset >= self.position);
                assert!(!records.is_empty(), "librdkafka would double its fetch size");
                for record in records {
                    if self.got.len() - before.1 == self.records_per_fetch {
                        return;
                    }
                    self.position = record.offset + 1;
                    self.got.push(record.content);
                }
            }
            self.position = self.position.max(batch.last_offset() + 1);
        }
        assert!(records.is_empty() || self.position > before.0, "bytes that hold no progress");
    }

    /// Polls until it has read the log, and returns how long that took.
    pub async fn finish(&mut self) -> Duration {
        let started = Instant::now();
        while self.position < self.log.end() {
            assert!(started.elapsed() < Duration::from_secs(600), "it is wedged");
            let before = self.position;
            self.poll();
            if self.position == before {
                tokio::time::advance(RECHECK).await;
            }
        }
        started.elapsed()
    }

    pub fn numbers(&self) -> Vec<i64> {
        let number = |c: &Content| {
            serde_json::from_slice::<serde_json::Value>(c.value()).unwrap()["n"].as_i64()
        };
        self.got.iter().filter_map(number).collect()
    }
}

fn logs() -> impl Strategy<Value = Log> {
    let gold = prop::collection::vec(prop::bool::weighted(0.3), 1..5);
    let batch = (gold, prop::sample::select(&[Codec::None, Codec::Snappy][..]), 0..4u8);
    (prop::collection::vec(batch, 1..8), 1..5usize).prop_map(|(batches, batches_per_fetch)| {
        let mut log = Log { batches_per_fetch, ..Log::default() };
        for (gold, codec, kind) in batches {
            let writer =
                if kind < 2 { Writer::Transaction(ABORTING_PRODUCER) } else { Writer::Plain };
            log.append(&gold, codec, writer, kind == 0);
        }
        log
    })
}

pub fn simulate<T>(test: impl Future<Output = T>) -> T {
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    runtime.enable_time().start_paused(true).build().unwrap().block_on(test)
}

/// What a consumer gets, and the first fault's hits. The faults end after `polls`, if given.
fn consume(
    lines: &[&str],
    log: &Log,
    per_fetch: usize,
    polls: Option<usize>,
) -> (Vec<Content>, usize) {
    simulate(async {
        let faults = armed(lines);
        let mut consumer = Consumer { records_per_fetch: per_fetch, ..Consumer::new(&faults, log) };
        if let Some(polls) = polls {
            (0..polls).for_each(|_| consumer.poll());
            disarm(&faults);
        }
        consumer.finish().await;
        (consumer.got, counts(&faults).0 as usize)
    })
}

fn sorted(mut contents: Vec<Content>) -> Vec<Content> {
    contents.sort_by_key(|content| content.timestamp);
    contents
}

proptest! {
    #![proptest_config(seeded(150))]

    #[test]
    fn exactly_the_selected_records_are_dropped_changed_or_delayed_and_each_counts_once(
        log in logs(),
        per_fetch in 1..8usize,
    ) {
        let gold = log.contents(|gold| gold).len();
        let run = |line| consume(&[line], &log, per_fetch, None);
        prop_assert_eq!(run("drop --where tier=gold"), (log.contents(|gold| !gold), gold));
        prop_assert_eq!(run("latency --where tier=gold --jitter 400ms"), (log.contents(|_| true), gold));
        let mut emptied = log.committed.clone();
        emptied.iter_mut().filter(|(_, gold)| *gold).for_each(|(content, _)| content.set_value(b""));
        let emptied = emptied.into_iter().map(|(content, _)| content).collect();
        prop_assert_eq!(run("malformed --where tier=gold --mode empty"), (emptied, gold));
    }

    #[test]
    fn nth_and_times_count_a_record_once_however_often_it_is_fetched(
        log in logs(),
        per_fetch in 1..8usize,
    ) {
        let without = |places: std::ops::Range<usize>| {
            let mut contents = log.contents(|_| true);
            let places = places.start.min(contents.len())..places.end.min(contents.len());
            let hits = contents.drain(places).count();
            (contents, hits)
        };
        let run = |line| consume(&[line], &log, per_fetch, None);
        prop_assert_eq!(run("drop --times 2"), without(0..2));
        let (got, hits) = run("malformed --mode empty --times 2");
        prop_assert_eq!(got.iter().filter(|it| it.value().is_empty()).count(), hits);
        prop_assert_eq!(hits, got.len().min(2));
        // Each record has a key, and so a conversation, of its own.
        prop_assert_eq!(run("drop --nth 1"), without(0..usize::MAX));
        prop_assert_eq!(run("drop --nth 2"), without(0..0));
    }

    #[test]
    fn a_refetch_rolls_the_same(log in logs()) {
        let run = |per_fetch| consume(&["drop --rate 50%"], &log, per_fetch, None);
        prop_assert_eq!(run(1), run(100));
    }

    #[test]
    fn a_reorder_loses_and_repeats_nothing_wherever_the_consumer_resumes_and_whenever_it_ends(
        log in logs(),
        window in 1..5u32,
        per_fetch in 1..8usize,
        polls in prop::option::of(0..10usize),
    ) {
        let line = format!("reorder --where tier=gold --window {window}");
        let (got, hits) = consume(&[&line], &log, per_fetch, polls);
        let bystanders = log.contents(|gold| !gold);
        prop_assert!(got.iter().filter(|content| bystanders.contains(content)).eq(&bystanders));
        if polls.is_none() {
            prop_assert_eq!(hits, got.windows(2).filter(|pair| pair[0].timestamp > pair[1].timestamp).count());
        }
        prop_assert_eq!(sorted(got), log.contents(|_| true));
    }

    #[test]
    fn faults_together_still_deliver_each_survivor_once(log in logs(), per_fetch in 1..8usize) {
        let lines = ["reorder --rate 40%", "latency --rate 30%", "drop --where tier=gold"];
        prop_assert_eq!(sorted(consume(&lines, &log, per_fetch, None).0), log.contents(|gold| !gold));
    }
}

#[tokio::test(start_paused = true)]
async fn untouched_batches_pass_as_bytes() {
    let (faults, mut log) = (armed(&["drop --where tier=gold"]), Log::of(&[], 2));
    for gold in [false, false, true, false] {
        log.append(&[gold], Codec::Gzip, Writer::Plain, false);
    }
    let mut consumer = Consumer::new(&faults, &log);
    assert_eq!(consumer.fetch(), log.read(0));
    consumer.position = 2;
    assert!(consumer.fetch().records.unwrap().ends_with(log.batches[3].bytes()));
}

#[tokio::test(start_paused = true)]
async fn a_delay_holds_back_the_record_and_its_followers_until_it_is_over_or_disarmed() {
    let log = Log::of(&[&[false, true, false, true]], 1);
    let faults = armed(&["latency --where tier=gold --delay 90s"]);
    let mut consumer = Consumer::new(&faults, &log);
    consumer.poll();
    assert_eq!(consumer.numbers(), [0]);
    assert_eq!(consumer.finish().await, Duration::from_secs(90));

    let faults = armed(&["latency --delay 90s"]);
    let mut consumer = Consumer::new(&faults, &log);
    consumer.poll();
    disarm(&faults);
    assert_eq!(consumer.finish().await, Duration::ZERO);
}

#[tokio::test(start_paused = true)]
async fn a_record_is_overtaken_by_those_of_later_fetches_or_by_as_many_as_come_in_time() {
    let log = Log::of(&[&[true], &[false], &[false], &[false], &[true], &[false]], 1);
    let faults = armed(&["reorder --where tier=gold --window 2"]);
    let mut consumer = Consumer::new(&faults, &log);
    assert!(consumer.finish().await >= MAX_HOLD);
    assert_eq!(consumer.numbers(), [1, 2, 0, 3, 5, 4]);

    disarm(&faults);
    let mut later = Consumer::new(&faults, &log);
    later.finish().await;
    assert_eq!(later.numbers(), [0, 1, 2, 3, 4, 5]);
}

#[tokio::test(start_paused = true)]
async fn a_record_disconnects_its_consumer_once_however_often_it_is_fetched() {
    let (faults, log) = (
        armed(&["crash --mode disconnect --where tier=gold"]),
        Log::of(&[&[false, true, true]], 1),
    );
    let mut consumer = Consumer { records_per_fetch: 1, ..Consumer::new(&faults, &log) };
    consumer.finish().await;
    assert_eq!((consumer.numbers(), consumer.crashes, counts(&faults)), (vec![0, 1, 2], 1, (1, 0)));
}

#[tokio::test(start_paused = true)]
async fn records_that_grow_are_spread_over_several_responses() {
    let faults = armed(&[&format!("set --field a --value '\"{}\"'", "x".repeat(1 << 20))]);
    let log = Log::of(&[&[true; 6]], 1);
    let mut consumer = Consumer::new(&faults, &log);
    consumer.poll();
    assert_eq!(consumer.got.len(), 4);
    consumer.finish().await;
    assert_eq!((consumer.got.len(), counts(&faults)), (6, (6, 0)));
}
