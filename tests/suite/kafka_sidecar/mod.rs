//! `faultdeck proxy kafka`, between real clients and a broker.

mod access;
mod clients;
mod cluster;
mod matrix;
mod redelivery;
mod versions;
mod wire;
mod workers;

use std::io::{Read, Write};
use std::net::TcpStream;

use serde_json::Value;

use crate::kafka::unique;
use crate::support::{PATIENCE, Running, User, eventually};

/// A sidecar in a namespace of its own, and its operator.
struct Sidecar {
    address: String,
    process: Running,
    operator: User,
}

impl Sidecar {
    /// The operator reaches the cluster at `bus`.
    fn start(bus: &str, flags: &str) -> Self {
        let namespace = unique("faultdeck");
        let user = User::new().with("FAULTDECK_NAMESPACE", &namespace);
        let process = user.start(&format!("proxy kafka {flags}"));
        let address = process.wait_for_stdout(":");
        process.wait_for_stderr("ready for faults");
        Self { address, process, operator: User::on(bus).with("FAULTDECK_NAMESPACE", &namespace) }
    }

    fn before(broker: &str) -> Self {
        Self::start(broker, &format!("--upstream {broker}"))
    }

    /// Returns the id once the fault is active.
    fn arm(&self, line: &str) -> String {
        let outcome = self.operator.run(&format!("arm {line} --for 10m"));
        let id = outcome.stdout.trim().to_owned();
        // On a loaded machine the answer may come after `arm` has stopped waiting.
        if outcome.code == Some(3) {
            eventually("the sidecar's answer", || {
                (self.fault(&id)["state"] == "active").then_some(())
            });
        } else {
            outcome.ok();
        }
        id
    }

    fn disarm_all(&self) {
        eventually("the faults to end", || {
            (self.operator.run("disarm --all").code == Some(0)).then_some(())
        });
    }

    fn faults(&self) -> Vec<Value> {
        self.operator.run("faults --format json").json()["faults"].as_array().unwrap().clone()
    }

    fn fault(&self, id: &str) -> Value {
        self.faults().into_iter().find(|fault| fault["id"] == id).unwrap_or_default()
    }
}

/// A connection that speaks the protocol by hand.
struct Socket(TcpStream);

impl Socket {
    fn to(address: &str) -> Self {
        let stream = TcpStream::connect(address).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        Self(stream)
    }

    fn send(&mut self, payload: &[u8]) {
        self.0.write_all(&[&(payload.len() as i32).to_be_bytes(), payload].concat()).unwrap();
    }

    fn receive(&mut self) -> Vec<u8> {
        let mut length = [0; 4];
        self.0.read_exact(&mut length).unwrap();
        let mut payload = vec![0; u32::from_be_bytes(length) as usize];
        self.0.read_exact(&mut payload).unwrap();
        payload
    }

    /// The response's body.
    fn call(&mut self, api: i16, version: i16, body: &[u8]) -> Vec<u8> {
        self.send(&request(api, version, body));
        self.receive().split_off(4)
    }

    /// Waits for the other end to hang up without a word.
    #[track_caller]
    fn assert_closed(&mut self) {
        match self.0.read(&mut [0]) {
            Ok(length) => assert_eq!(length, 0, "it answered"),
            Err(error) => assert_eq!(error.kind(), std::io::ErrorKind::ConnectionReset),
        }
    }
}

const METADATA: i16 = 3;
const API_VERSIONS: i16 = 18;

/// From the client `reader`, with the correlation id 7.
fn request(api: i16, version: i16, body: &[u8]) -> Vec<u8> {
    [&api.to_be_bytes()[..], &version.to_be_bytes(), b"\0\0\0\x07\0\x06reader", body].concat()
}

/// The first of `count` free ports in a row, below those that the system hands out.
fn free_ports(count: u16) -> u16 {
    let is_free = |port| std::net::TcpListener::bind(("127.0.0.1", port)).is_ok();
    std::iter::repeat_with(|| fastrand::u16(20_000..32_000))
        .find(|first| (*first..first + count).all(is_free))
        .unwrap()
}
