//! Each client under each fault. One consumer lives through them all, and through their end.

use std::ops::Range;
use std::thread;
use std::time::{Duration, Instant};

use super::clients::{Client, Library, create_topics, metadata};
use super::{API_VERSIONS, Sidecar, Socket};
use crate::kafka::{unique, variable};
use crate::support::{Broker, eventually};

const CODECS: [&str; 4] = ["gzip", "snappy", "lz4", "zstd"];
const DELAY: Duration = Duration::from_secs(1);
/// Long and dull enough that every client finds it worth compressing.
const PADDING: &str = "........................................................................";

/// Of the first ten records, `--where tier=gold` selects 2, 7 and the last.
pub fn is_gold(n: usize) -> bool {
    [2, 7, 9].contains(&(n % 10))
}

pub fn record(n: usize) -> String {
    let tier = if is_gold(n) { "gold" } else { "tin" };
    format!(r#"k{n}|{{"n":{n},"tier":"{tier}","score":5,"text":"{PADDING}"}}"#)
}

pub fn records(numbers: impl IntoIterator<Item = usize>) -> Vec<String> {
    numbers.into_iter().map(record).collect()
}

/// The records, with `old` replaced in the selected ones.
pub fn changed(numbers: Range<usize>, old: &str, new: &str) -> Vec<String> {
    numbers.map(|n| if is_gold(n) { record(n).replace(old, new) } else { record(n) }).collect()
}

struct Cell {
    /// Without `--topic` and `--where`.
    fault: String,
    mode: &'static str,
    codec: &'static str,
    /// What the consumer gets of the records 0 to 9.
    expected: Vec<String>,
}

fn cell(fault: &str, mode: &'static str, expected: Vec<String>) -> Cell {
    Cell { fault: fault.to_owned(), mode, codec: "none", expected }
}

fn cells(library: Library) -> Vec<Cell> {
    let all = || records(0..10);
    let survivors = || records((0..10).filter(|n| !is_gold(*n)));
    let copied = || records((0..10).chain([2, 7, 9]));
    let set = || changed(0..10, r#""score":5"#, r#""score":-1"#);
    let emptied = (0..10).map(|n| if is_gold(n) { format!("k{n}|") } else { record(n) });
    // The embedded broker's commit markers have no checksum, and these consumers check it.
    let commit = if library == Library::Linked { "idempotent" } else { "commit" };
    let mut cells = vec![
        cell("drop --on consume", commit, survivors()),
        cell("reorder --on consume --window 2", "plain", records([0, 1, 3, 4, 2, 5, 6, 8, 9, 7])),
        cell("duplicate --on publish", "plain", copied()),
        cell("duplicate --on publish", "idempotent", copied()),
        cell("duplicate --on publish", "unacknowledged", copied()),
        cell("duplicate --on publish", commit, copied()),
        cell("set --on publish --field score --value -1", commit, set()),
        cell("error --on publish", "idempotent", all()),
        cell("lost-ack --on publish", "plain", records([2, 7, 9].into_iter().chain(0..10))),
    ];
    for on in ["publish", "consume"] {
        let drifted = changed(0..10, r#""score":5"#, r#""score":"5""#);
        cells.extend([
            cell(
                &format!("latency --on {on} --delay {}ms", DELAY.as_millis()),
                "idempotent",
                all(),
            ),
            cell(&format!("drift --on {on} --field score --mode string"), "plain", drifted),
            cell(&format!("malformed --on {on} --mode empty"), "plain", emptied.clone().collect()),
        ]);
        let fault = format!("set --on {on} --field score --value -1");
        cells.extend(CODECS.map(|codec| Cell { codec, ..cell(&fault, "idempotent", set()) }));
    }
    // The embedded broker does not discard an idempotent producer's retries.
    if library != Library::Linked {
        cells.push(cell("lost-ack --on publish", "idempotent", all()));
    }
    cells
}

struct Run {
    sidecar: Sidecar,
    client: Client,
    library: Library,
    prefix: String,
    cells: Vec<Cell>,
}

/// Besides one for each cell.
const TOPICS: [&str; 5] = ["bulk", "refused", "sparse", "aborted", "crash"];

impl Run {
    fn start(library: Library, broker: &str) -> Self {
        let (prefix, cells) = (unique("matrix"), cells(library));
        let names = (0..cells.len()).map(|index| index.to_string()).chain(TOPICS.map(String::from));
        let topics: Vec<_> = names.map(|name| format!("{prefix}.{name}")).collect();
        if library == Library::Linked {
            for topic in &topics {
                metadata(broker, topic);
            }
        } else {
            create_topics(broker, &topics, |_| vec![1]);
        }
        let sidecar = Sidecar::before(broker);
        let client = Client::start(library, &sidecar.address, &topics);
        Self { sidecar, client, library, prefix, cells }
    }

    fn topic(&self, name: impl std::fmt::Display) -> String {
        format!("{}.{name}", self.prefix)
    }

    fn arm(&self, fault: &str, topic: impl std::fmt::Display) -> String {
        self.sidecar.arm(&format!("{fault} --topic {} --where tier=gold", self.topic(topic)))
    }

    #[track_caller]
    fn pass(&mut self, name: impl std::fmt::Display, mode: &str, codec: &str, sent: &[String]) {
        let topic = self.topic(name);
        self.client.send(&topic, mode, codec, sent).unwrap();
        self.client.expect(&topic, sent);
    }

    fn each_fault(&mut self) {
        let ids: Vec<_> = thread::scope(|scope| {
            let (sidecar, prefix) = (&self.sidecar, &self.prefix);
            let arm = |(index, cell): (usize, &Cell)| {
                let line = format!("{} --topic {prefix}.{index} --where tier=gold", cell.fault);
                scope.spawn(move || sidecar.arm(&line))
            };
            let arming: Vec<_> = self.cells.iter().enumerate().map(arm).collect();
            arming.into_iter().map(|thread| thread.join().unwrap()).collect()
        });
        for (index, Cell { fault, mode, codec, expected }) in self.cells.iter().enumerate() {
            eprintln!("{:?}: {fault}, {mode}, {codec}", self.library);
            let (topic, sent) = (self.topic(index), Instant::now());
            self.client.send(&topic, mode, codec, &records(0..10)).unwrap();
            let arrivals = self.client.expect(&topic, expected);
            assert!(!fault.starts_with("latency") || arrivals[2] >= sent + DELAY);
        }
        // Of a reorder's three, the last is one of the overtakers.
        let hits = |cell: &Cell| if cell.fault.starts_with("reorder") { 2 } else { 3 };
        eventually("each selected record to count as one hit", || {
            let faults = self.sidecar.faults();
            let counted =
                |id| faults.iter().find(|fault| fault["id"] == id).unwrap()["hits"].clone();
            (ids.iter().zip(&self.cells))
                .all(|(id, cell)| counted(id.as_str()) == hits(cell))
                .then_some(())
        });
    }

    fn an_error_reaches_a_producer_that_does_not_retry(&mut self) {
        self.arm("error", "refused");
        let topic = self.topic("refused");
        let failure = self.client.send(&topic, "impatient", "none", &records([2])).unwrap_err();
        assert!(failure.to_lowercase().contains("replicas"), "{failure}");
        self.pass("refused", "impatient", "none", &records([0]));
    }

    /// Enough responses with nothing left in them to make librdkafka fail, were they simply empty.
    fn whole_batches_are_dropped(&mut self) {
        let (id, topic) = (self.arm("drop --on consume", "sparse"), self.topic("sparse"));
        for _ in 0..13 {
            self.client.send(&topic, "plain", "none", &records([2])).unwrap();
        }
        self.pass("sparse", "plain", "none", &records([0]));
        eventually("the drops to be counted", || {
            (self.sidecar.fault(&id)["hits"] == 13).then_some(())
        });
    }

    fn an_aborted_record_overtakes_nothing(&mut self) {
        self.arm("reorder --on consume --window 1", "aborted");
        let topic = self.topic("aborted");
        self.client.send(&topic, "commit", "none", &records([2])).unwrap();
        self.client.send(&topic, "abort", "none", &records([3])).unwrap();
        self.client.send(&topic, "commit", "none", &records([4])).unwrap();
        self.client.expect(&topic, &records([4, 2]));
    }

    fn a_disconnect_cuts_the_agent_s_connections(&mut self) {
        let mut idle = Socket::to(&self.sidecar.address);
        idle.call(API_VERSIONS, 0, b"");
        self.arm("crash --mode disconnect --agent reader", "crash");
        self.pass("crash", "idempotent", "none", &records(0..10));
        idle.assert_closed();
    }

    fn all_is_well_afterwards(&mut self) {
        self.sidecar.disarm_all();
        let topics: Vec<_> = (0..self.cells.len()).map(|index| self.topic(index)).collect();
        for (topic, cell) in topics.iter().zip(&self.cells) {
            self.client.send(topic, cell.mode, cell.codec, &records(10..13)).unwrap();
        }
        for topic in &topics {
            self.client.expect(topic, &records(10..13));
        }
    }
}

fn matrix(library: Library, broker: &str, bulk: usize) {
    let mut run = Run::start(library, broker);
    run.pass("bulk", "idempotent", "none", &records(0..bulk));
    run.each_fault();
    run.an_error_reaches_a_producer_that_does_not_retry();
    run.whole_batches_are_dropped();
    // kcat cannot be told to abort.
    if matches!(library, Library::Java | Library::Aiokafka) {
        run.an_aborted_record_overtakes_nothing();
    }
    run.a_disconnect_cuts_the_agent_s_connections();
    run.all_is_well_afterwards();
    let said = run.sidecar.process.stop();
    assert!(said.code == Some(0) && !said.stderr.contains("warning"), "{said:#?}");
}

#[test]
fn librdkafka_meets_each_fault_in_front_of_the_embedded_broker() {
    let broker = Broker::start();
    matrix(Library::Linked, broker.url.trim_start_matches("kafka://"), 10_000);
}

#[test]
#[ignore = "needs scripts/kafka and kcat"]
fn kcat_meets_each_fault() {
    matrix(Library::Kcat, &variable("KAFKA_PLAIN"), 100_000);
}

#[test]
#[ignore = "needs scripts/kafka and a JDK"]
fn the_java_client_meets_each_fault() {
    matrix(Library::Java, &variable("KAFKA_PLAIN"), 100_000);
}

#[test]
#[ignore = "needs scripts/kafka and aiokafka"]
fn aiokafka_meets_each_fault() {
    matrix(Library::Aiokafka, &variable("KAFKA_PLAIN"), 100_000);
}
