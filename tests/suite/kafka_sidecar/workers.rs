//! Ordinary consumers that do their work on every delivery, many to a process.
//!
//! The workers in `tests/clients` start a consumer for each line `TOPIC STYLE KEY=VALUE…` that they
//! read. Its group has the topic's name. The style says how it commits:
//!
//! - `auto` leaves that to the library;
//! - `manual` commits after each record, and fails if the commit does;
//! - `transaction` writes `PARTITION OFFSET` to `TOPIC.out` with the commit, and reads on if that aborts;
//! - `assigned` is `manual` without joining the group, and `share` joins a share group.
//!
//! They print `TOPIC` and then `reads PARTITION CLIENT` once they have a position, `got PARTITION OFFSET`,
//! `revoked` as they begin a second's pause before giving partitions up, or `failed` and the cause.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex};
use std::thread;

use super::clients::{Library, java};
use crate::kafka::variable;
use crate::support::{eventually, repository};

pub struct Workers {
    process: Child,
    said: Arc<Mutex<Vec<String>>>,
}

impl Workers {
    /// librdkafka is that of confluent-kafka, which has both group protocols.
    pub fn start(library: Library, brokers: &str) -> Self {
        let python = |name| {
            let mut command = Command::new(variable("FAULTDECK_TEST_PYTHON"));
            command.arg(repository("tests/clients/worker.py")).arg(name);
            command
        };
        let mut command = match library {
            Library::Java => java("tests/clients/Worker.java"),
            Library::Aiokafka => python("aiokafka"),
            Library::Linked | Library::Kcat => python("librdkafka"),
        };
        let mut process =
            command.arg(brokers).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let (output, said) = (process.stdout.take().unwrap(), Arc::new(Mutex::new(Vec::new())));
        let lines = Arc::clone(&said);
        thread::spawn(move || {
            for line in BufReader::new(output).lines().map_while(Result::ok) {
                lines.lock().unwrap().push(line);
            }
        });
        Self { process, said }
    }

    pub fn add(&self, topic: &str, style: &str, settings: &str) {
        let line = format!("{topic} {style} {settings}\n");
        self.process.stdin.as_ref().unwrap().write_all(line.as_bytes()).unwrap();
    }

    /// What the topic's consumers have printed after `word`, in order.
    pub fn said(&self, topic: &str, word: &str) -> Vec<String> {
        let said = self.said.lock().unwrap().clone();
        let own = || said.iter().filter_map(|line| line.strip_prefix(topic)?.strip_prefix(' '));
        assert_eq!(own().find(|news| news.starts_with("failed")), None, "{topic}");
        own().filter_map(|news| Some(news.strip_prefix(word)?.trim().to_owned())).collect()
    }

    /// The offsets of the partition that were delivered, in order.
    pub fn got(&self, topic: &str, partition: i32) -> Vec<i64> {
        let offsets = self.said(topic, &format!("got {partition} "));
        offsets.iter().map(|offset| offset.parse().unwrap()).collect()
    }

    /// Waits until the topic's two partitions are being read, by this many clients.
    pub fn wait_for_readers(&self, topic: &str, clients: usize) {
        eventually(&format!("{topic} to be read"), || {
            let [first, second] = ["reads 0", "reads 1"].map(|word| self.said(topic, word).pop());
            (usize::from(first? != second?) + 1 == clients).then_some(())
        });
    }
}

impl Drop for Workers {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
