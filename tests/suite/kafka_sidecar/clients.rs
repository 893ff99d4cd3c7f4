//! Four Kafka clients behind one interface. Each consumes in a group as `reader`, checking checksums,
//! and produces as `writer`.
//!
//! The programs in `tests/clients` take `BROKERS GROUP TOPIC…`. They print
//! `got TOPIC origin=test KEY|VALUE` for each record. For each line `TOPIC MODE CODEC KEY|VALUE…` that
//! they read, they produce those records and print `sent ok`, or `sent` and the failure.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex, Weak, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication};
use rdkafka::client::DefaultClientContext;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::message::{Header, Headers, OwnedHeaders};
use rdkafka::producer::{FutureProducer, FutureRecord, Producer};
use rdkafka::{ClientConfig, Message};

use crate::kafka::{unique, variable};
use crate::support::{PATIENCE, repository};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Library {
    /// librdkafka in this process, for tests that need nothing installed.
    Linked,
    Kcat,
    Java,
    Aiokafka,
}

/// By topic, each record as `KEY|VALUE` with the time when it came.
type Received = Mutex<HashMap<String, Vec<(String, Instant)>>>;

pub struct Client {
    library: Library,
    brokers: String,
    group: String,
    process: Option<Child>,
    received: Arc<Received>,
    results: mpsc::Receiver<String>,
}

fn note(received: &Received, line: &str) {
    let (topic, record) = line.split_once(" origin=test ").unwrap_or_else(|| panic!("{line}"));
    let mut received = received.lock().unwrap();
    received.entry(topic.to_owned()).or_default().push((record.to_owned(), Instant::now()));
}

const READER: [(&str, &str); 4] = [
    ("client.id", "reader"),
    ("auto.offset.reset", "earliest"),
    ("check.crcs", "true"),
    ("fetch.wait.max.ms", "100"),
];

fn writer(group: &str, mode: &str, codec: &str) -> Vec<(&'static str, String)> {
    let of_mode = match mode {
        "idempotent" => ("enable.idempotence", "true"),
        "commit" | "abort" => ("transactional.id", group),
        "impatient" => ("retries", "0"),
        "unacknowledged" => ("acks", "0"),
        _ => ("enable.idempotence", "false"),
    };
    let all =
        [("client.id", "writer"), ("compression.codec", codec), ("linger.ms", "100"), of_mode];
    all.map(|(key, value)| (key, value.to_owned())).to_vec()
}

pub fn config<V: Into<String>>(
    brokers: &str,
    settings: impl IntoIterator<Item = (&'static str, V)>,
) -> ClientConfig {
    let all = settings.into_iter().map(|(key, value)| (key.to_owned(), value.into()));
    all.chain([("bootstrap.servers".to_owned(), brokers.to_owned())]).collect()
}

fn kcat<V: std::fmt::Display>(brokers: &str, settings: &[(&str, V)]) -> Command {
    let mut command = Command::new("kcat");
    command
        .args(["-b", brokers])
        .args(settings.iter().map(|(key, value)| format!("-X{key}={value}")));
    command
}

/// Runs a source file with Kafka's jars.
pub fn java(source: &str) -> Command {
    let mut command = Command::new("java");
    command.args(["-Xmx256m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1"]);
    command.arg("-Dorg.slf4j.simpleLogger.defaultLogLevel=error");
    command.args(["-cp", &format!("{}/*", variable("KAFKA_JARS"))]);
    command.arg(repository(source));
    command
}

impl Client {
    pub fn start(library: Library, brokers: &str, topics: &[String]) -> Self {
        let (group, received) = (unique("faultdeck-group"), Arc::new(Received::default()));
        let mut command = match library {
            Library::Linked => None,
            Library::Kcat => {
                let mut command = kcat(brokers, &READER);
                command.args(["-q", "-u", "-E", "-f", "got %t %h %k|%s\n", "-G"]);
                Some(command)
            }
            Library::Java => {
                let mut command = java("tests/clients/Client.java");
                command.arg(brokers);
                Some(command)
            }
            Library::Aiokafka => {
                let mut command = Command::new(variable("FAULTDECK_TEST_PYTHON"));
                command.arg(repository("tests/clients/client.py")).arg(brokers);
                Some(command)
            }
        };
        let (sender, results) = mpsc::channel();
        let mut process = command.as_mut().map(|command| {
            command.arg(&group).args(topics).stdin(Stdio::piped()).stdout(Stdio::piped());
            command.spawn().unwrap_or_else(|error| panic!("cannot run {library:?}: {error}"))
        });
        if let Some(process) = &mut process {
            let (output, received) = (process.stdout.take().unwrap(), Arc::clone(&received));
            thread::spawn(move || {
                for line in BufReader::new(output).lines().map_while(Result::ok) {
                    match line.split_once(' ') {
                        Some(("got", record)) => note(&received, record),
                        Some(("sent", result)) => drop(sender.send(result.to_owned())),
                        _ => panic!("{line}"),
                    }
                }
            });
        } else {
            let consumer: BaseConsumer =
                config(brokers, READER).set("group.id", &group).create().unwrap();
            consumer.subscribe(&topics.iter().map(String::as_str).collect::<Vec<_>>()).unwrap();
            let received = Arc::downgrade(&received);
            thread::spawn(move || consume(&consumer, &received));
        }
        Self { library, brokers: brokers.to_owned(), group, process, received, results }
    }

    /// `mode` is `plain`, `idempotent`, `commit`, `abort`, `impatient` (no retries) or `unacknowledged`.
    pub fn send(
        &mut self,
        topic: &str,
        mode: &str,
        codec: &str,
        records: &[String],
    ) -> Result<(), String> {
        let settings = writer(&self.group, mode, codec);
        match self.library {
            Library::Linked => produce(&config(&self.brokers, settings), topic, records),
            Library::Kcat => {
                let mut command = kcat(&self.brokers, &settings);
                command.args(["-P", "-K|", "-Horigin=test", "-m30", "-t", topic]);
                let mut kcat =
                    command.stdin(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
                writeln!(kcat.stdin.take().unwrap(), "{}", records.join("\n")).unwrap();
                let output = kcat.wait_with_output().unwrap();
                output
                    .status
                    .success()
                    .then_some(())
                    .ok_or(String::from_utf8_lossy(&output.stderr).into())
            }
            Library::Java | Library::Aiokafka => {
                let input = self.process.as_mut().unwrap().stdin.as_mut().unwrap();
                writeln!(input, "{topic} {mode} {codec} {}", records.join(" ")).unwrap();
                let result =
                    self.results.recv_timeout(PATIENCE).map_err(|error| error.to_string())?;
                if result == "ok" { Ok(()) } else { Err(result) }
            }
        }
    }

    /// Waits for the topic's next records, asserts that they are `expected`, and says when each came.
    #[track_caller]
    pub fn expect(&self, topic: &str, expected: &[String]) -> Vec<Instant> {
        let started = Instant::now();
        let count = || self.received.lock().unwrap().get(topic).map_or(0, Vec::len);
        while count() < expected.len() && started.elapsed() < PATIENCE {
            thread::sleep(Duration::from_millis(20));
        }
        let (got, times): (Vec<_>, _) =
            self.received.lock().unwrap().remove(topic).unwrap_or_default().into_iter().unzip();
        let same = got.iter().zip(expected).take_while(|(got, expected)| got == expected).count();
        let from_there =
            |all: &[String]| all.iter().skip(same).take(5).cloned().collect::<Vec<_>>();
        assert_eq!(
            from_there(&got),
            from_there(expected),
            "{:?}, {topic}, from record {same}",
            self.library
        );
        times
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        if let Some(process) = &mut self.process {
            let _ = process.kill();
            let _ = process.wait();
        }
    }
}

fn consume(consumer: &BaseConsumer, received: &Weak<Received>) {
    while let Some(received) = received.upgrade() {
        if let Some(Ok(record)) = consumer.poll(Duration::from_millis(100)) {
            let text = |bytes: Option<&[u8]>| String::from_utf8_lossy(bytes.unwrap()).into_owned();
            let [origin, key, value] =
                [record.headers().unwrap().get(0).value, record.key(), record.payload()].map(text);
            note(&received, &format!("{} origin={origin} {key}|{value}", record.topic()));
        }
    }
}

pub fn headers() -> OwnedHeaders {
    OwnedHeaders::new().insert(Header { key: "origin", value: Some("test") })
}

fn produce(config: &ClientConfig, topic: &str, records: &[String]) -> Result<(), String> {
    let producer: FutureProducer = config.create().unwrap();
    let is_transactional = config.get("transactional.id").is_some();
    if is_transactional {
        producer.init_transactions(PATIENCE).unwrap();
        producer.begin_transaction().unwrap();
    }
    let send = |text: &String| {
        let (key, value) = text.split_once('|').unwrap();
        let record =
            FutureRecord::to(topic).partition(0).key(key).payload(value).headers(headers());
        producer.send_result(record).map_err(|(error, _)| error).unwrap()
    };
    for delivery in records.iter().map(send).collect::<Vec<_>>() {
        futures_executor::block_on(delivery).unwrap().map_err(|(error, _)| error.to_string())?;
    }
    if is_transactional {
        producer.commit_transaction(PATIENCE).unwrap();
    }
    Ok(())
}

/// Each with one partition, on the brokers that `replicas` gives for its index. The first leads.
pub fn create_topics(brokers: &str, topics: &[String], replicas: impl Fn(usize) -> Vec<i32>) {
    let admin: AdminClient<DefaultClientContext> =
        config(brokers, [("client.id", "admin")]).create().unwrap();
    let replicas: Vec<_> = (0..topics.len()).map(replicas).collect();
    let assignments: Vec<_> = replicas.iter().map(|brokers| [&brokers[..]]).collect();
    let new: Vec<_> = (topics.iter().zip(&assignments))
        .map(|(name, assignment)| NewTopic::new(name, 1, TopicReplication::Variable(assignment)))
        .collect();
    let options =
        AdminOptions::new().operation_timeout(Some(PATIENCE)).request_timeout(Some(PATIENCE));
    for created in futures_executor::block_on(admin.create_topics(&new, &options)).unwrap() {
        created.unwrap();
    }
}

/// The brokers that a client is told of, as `HOST:PORT`, and the leader of `topic`, which this creates
/// on the embedded broker.
pub fn metadata(brokers: &str, topic: &str) -> (Vec<String>, Option<i32>) {
    let producer: FutureProducer = config(brokers, [("client.id", "admin")]).create().unwrap();
    let metadata = producer.client().fetch_metadata(Some(topic), PATIENCE).unwrap();
    let mut brokers: Vec<_> =
        metadata.brokers().iter().map(|b| format!("{}:{}", b.host(), b.port())).collect();
    brokers.sort();
    (
        brokers,
        metadata.topics()[0].partitions().first().map(rdkafka::metadata::MetadataPartition::leader),
    )
}
