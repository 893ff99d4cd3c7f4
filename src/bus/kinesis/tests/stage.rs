//! A loopback server that answers the SDK from a script, for what the emulator cannot do.

use std::collections::{HashMap, VecDeque};
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::bus::conformance::Rig;

#[derive(Clone)]
pub enum Reply {
    Json(Value),
    Refusal(&'static str),
    /// A fan-out subscription that ends after these events.
    Events(Vec<Value>),
}

/// Replies by cue, which is an operation's name, and for some of them its shard or iterator.
/// The last reply of each cue repeats.
#[derive(Clone)]
pub struct Stage {
    endpoint: String,
    script: Arc<Mutex<HashMap<String, VecDeque<Reply>>>>,
    requests: Arc<Mutex<Vec<(String, Value)>>>,
}

impl Stage {
    pub fn new() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let endpoint = format!("http://{}", listener.local_addr().unwrap());
        let stage = Self { endpoint, script: Arc::default(), requests: Arc::default() };
        let serving = stage.clone();
        std::thread::spawn(move || {
            listener.incoming().flatten().for_each(|it| serving.answer(&it));
        });
        stage.on("ListStreams", [Reply::Refusal("AccessDeniedException")])
    }

    pub fn on(self, cue: &str, replies: impl IntoIterator<Item = Reply>) -> Self {
        self.script.lock().insert(cue.to_owned(), replies.into_iter().collect());
        self
    }

    pub fn rig(&self, more: &[(&str, &str)]) -> Rig {
        let usual = [("endpoint.url", self.endpoint.as_str()), ("poll.interval", "200ms")];
        Rig::on("kinesis://us-east-1", &[&usual, more].concat())
    }

    pub fn requests(&self, operation: &str) -> Vec<Value> {
        let requests = self.requests.lock();
        requests.iter().filter(|(name, _)| name == operation).map(|(_, it)| it.clone()).collect()
    }

    fn reply(&self, operation: &str, request: &Value) -> Reply {
        self.requests.lock().push((operation.to_owned(), request.clone()));
        let subject = request.get("ShardIterator").or(request.get("ShardId"));
        let subject = subject.and_then(Value::as_str).unwrap_or_default();
        let mut script = self.script.lock();
        match script.get_mut(format!("{operation} {subject}").trim_end()) {
            Some(replies) if replies.len() > 1 => replies.pop_front().unwrap(),
            Some(replies) => replies[0].clone(),
            // An iterator is its shard's name, unless the script says otherwise.
            None if operation == "GetShardIterator" => {
                Reply::Json(json!({"ShardIterator": subject}))
            }
            None => Reply::Refusal("Unscripted"),
        }
    }

    fn answer(&self, mut socket: &TcpStream) {
        let mut reader = BufReader::new(socket);
        let head: Vec<_> =
            reader.by_ref().lines().map_while(Result::ok).take_while(|it| !it.is_empty()).collect();
        let header = |name| head.iter().find_map(|line| line.strip_prefix(name));
        let Some(operation) = header("x-amz-target: Kinesis_20131202.") else { return };
        let mut body = vec![0; header("content-length: ").unwrap().parse().unwrap()];
        reader.read_exact(&mut body).unwrap();
        let (status, body) = match self.reply(operation, &serde_json::from_slice(&body).unwrap()) {
            Reply::Json(value) => (200, value.to_string().into_bytes()),
            Reply::Refusal(code) => (400, json!({"__type": code}).to_string().into_bytes()),
            Reply::Events(events) => {
                let events = events.iter().flat_map(|it| frame("SubscribeToShardEvent", it));
                (200, frame("initial-response", &json!({})).into_iter().chain(events).collect())
            }
        };
        let length = body.len();
        let head =
            format!("HTTP/1.1 {status} X\r\ncontent-length: {length}\r\nconnection: close\r\n\r\n");
        let _ = socket.write_all(&[head.as_bytes(), &body].concat());
    }
}

/// One message of AWS's event-stream encoding.
fn frame(event: &str, payload: &Value) -> Vec<u8> {
    const STRING: u8 = 7;
    let mut headers = Vec::new();
    for (name, value) in
        [(":message-type", "event"), (":event-type", event), (":content-type", "application/json")]
    {
        let length = (value.len() as u16).to_be_bytes();
        headers.extend(
            [&[name.len() as u8], name.as_bytes(), &[STRING], &length, value.as_bytes()].concat(),
        );
    }
    let sealed = |mut bytes: Vec<u8>| {
        let mut crc = flate2::Crc::new();
        crc.update(&bytes);
        bytes.extend(crc.sum().to_be_bytes());
        bytes
    };
    let payload = payload.to_string().into_bytes();
    let lengths = [16 + headers.len() + payload.len(), headers.len()];
    let prelude = sealed(lengths.iter().flat_map(|it| (*it as u32).to_be_bytes()).collect());
    sealed([prelude, headers, payload].concat())
}

pub fn record(number: &str, body: impl AsRef<[u8]>, second: u32) -> Value {
    json!({"SequenceNumber": number, "Data": BASE64_STANDARD.encode(body), "PartitionKey": "key",
           "ApproximateArrivalTimestamp": 1_700_000_000 + second})
}

pub fn page(records: &[Value], next: Option<&str>) -> Reply {
    Reply::Json(json!({"Records": records, "NextShardIterator": next, "MillisBehindLatest": 0}))
}

/// Each shard with its parents.
pub fn shards(shards: &[(&str, &[&str])]) -> Reply {
    let shard = |(id, parents): &(&str, &[&str])| json!({"ShardId": id, "ParentShardId": parents.first(), "AdjacentParentShardId": parents.get(1)});
    Reply::Json(json!({"Shards": shards.iter().map(shard).collect::<Vec<_>>()}))
}
