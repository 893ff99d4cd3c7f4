//! Three brokers of Apache Kafka, one of which stops while the clients are at work.

use std::process::Command;
use std::thread;

use tempfile::TempDir;

use super::clients::{Client, Library, create_topics, metadata};
use super::matrix::{is_gold, record, records};
use super::{Sidecar, free_ports};
use crate::support::{eventually, repository};

const LIBRARIES: [Library; 3] = [Library::Kcat, Library::Java, Library::Aiokafka];
const ROUND: usize = 200;

struct Cluster {
    folder: TempDir,
    port: u16,
}

impl Cluster {
    fn script(&self, action: &str, folder: &str) -> bool {
        let mut command = Command::new(repository("scripts/kafka"));
        command.arg(action).arg(self.folder.path().join(folder));
        let output = command.env("FAULTDECK_KAFKA_PORT", self.port.to_string()).output().unwrap();
        eprintln!("{}", String::from_utf8_lossy(&output.stderr));
        output.status.success()
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        self.script("stop", "");
    }
}

/// Both faults show in what arrives, so neither path has gone round the sidecar.
fn exchange(client: &mut Client, topics: &[String], round: usize) {
    let numbers = round * ROUND..(round + 1) * ROUND;
    let score = |n| if is_gold(n) { r#""score":0"# } else { r#""score":1"# };
    let expected: Vec<_> =
        numbers.clone().map(|n| record(n).replace(r#""score":5"#, score(n))).collect();
    for topic in topics {
        client.send(topic, "idempotent", "lz4", &records(numbers.clone())).unwrap();
    }
    for topic in topics {
        client.expect(topic, &expected);
    }
}

#[test]
#[ignore = "needs scripts/kafka, kcat, a JDK and aiokafka"]
fn faults_hold_on_three_brokers_and_across_a_leader_change() {
    let cluster = Cluster { folder: tempfile::tempdir().unwrap(), port: free_ports(4) };
    assert!(cluster.script("cluster", ""));
    let first = format!("127.0.0.1:{}", cluster.port);
    // For each client, a topic on each leader.
    let topics: Vec<_> = (0..9).map(|index| format!("orders-{index}")).collect();
    create_topics(&first, &topics, |index| {
        (0..3).map(|step| (index as i32 + step) % 3 + 1).collect()
    });

    let sidecar = Sidecar::before(&first);
    let (told, real) = (metadata(&sidecar.address, "orders-2"), metadata(&first, "orders-2"));
    assert_eq!((told.0.len(), told.1), (3, Some(3)));
    assert!(told.0.iter().all(|broker| !real.0.contains(broker)), "{told:?}");
    sidecar.arm("set --on publish --where tier=gold --field score --value 0");
    sidecar.arm("set --on consume --where tier=tin --field score --value 1");

    thread::scope(|scope| {
        let mut clients = Vec::new();
        for (library, topics) in LIBRARIES.into_iter().zip(topics.chunks(3)) {
            let mut client = Client::start(library, &sidecar.address, topics);
            exchange(&mut client, topics, 0);
            clients.push((client, topics));
        }
        let stopping = scope.spawn(|| assert!(cluster.script("stop", "3")));
        for round in 1.. {
            let is_last = stopping.is_finished();
            for (client, topics) in &mut clients {
                exchange(client, topics, round);
            }
            if is_last {
                break;
            }
        }
    });
    eventually("another leader", || (metadata(&first, "orders-2").1 == Some(1)).then_some(()));
}
