use std::io::Write;
use std::sync::mpsc;

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::Request;
use hyper::client::conn::{http1, http2};
use hyper_util::rt::{TokioExecutor, TokioIo};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::net::TcpStream;

use super::{Listener, Receiver};
use crate::model::{Entry, MAX_MESSAGE_BYTES};

/// Three spans, as the Python SDK encodes them.
const EXPORT: &[u8] = include_bytes!("../../fuzz/seeds/otlp/protobuf");
const PROTOBUF: (&str, &str) = ("content-type", "application/x-protobuf");
const JSON: (&str, &str) = ("content-type", "application/json");
const GRPC: (&str, &str) = ("content-type", "application/grpc");
const GRPC_TRACES: &str = "/opentelemetry.proto.collector.trace.v1.TraceService/Export";

struct Rig {
    address: std::net::SocketAddr,
    entries: mpsc::Receiver<Entry>,
    _receiver: Receiver,
}

/// The status, the code in gRPC's trailers or else the `Retry-After` header, and the body.
type Reply = (u16, String, Bytes);

impl Rig {
    /// The observer takes nothing until the sender of `gate` is dropped.
    async fn behind(gate: mpsc::Receiver<()>) -> Self {
        let listener = Listener::bind(([127, 0, 0, 1], 0).into()).await.unwrap();
        let (address, gate, (sender, entries)) =
            (listener.address, Mutex::new(gate), mpsc::channel());
        let receiver = listener.serve(move |delivered| {
            let _ = gate.lock().recv();
            for entry in delivered {
                sender.send(entry)?;
            }
            Ok(())
        });
        Self { address, entries, _receiver: receiver }
    }

    async fn new() -> Self {
        Self::behind(mpsc::channel().1).await
    }

    async fn post(&self, path: &str, headers: &[(&str, &str)], body: &[u8]) -> Reply {
        let mut request = Request::post(format!("http://{}{path}", self.address));
        for (name, value) in headers {
            request = request.header(*name, *value);
        }
        let request = request.body(Full::new(Bytes::copy_from_slice(body))).unwrap();
        let io = TokioIo::new(TcpStream::connect(self.address).await.unwrap());
        let response = if headers.contains(&GRPC) {
            let (mut sender, connection) =
                http2::handshake(TokioExecutor::new(), io).await.unwrap();
            tokio::spawn(connection);
            sender.send_request(request).await
        } else {
            let (mut sender, connection) = http1::handshake(io).await.unwrap();
            tokio::spawn(connection);
            sender.send_request(request).await
        };
        let (head, body) = response.unwrap().into_parts();
        let body = body.collect().await.unwrap();
        let code = body.trailers().map(|it| &it["grpc-status"]).or(head.headers.get("retry-after"));
        let code = code.map_or("", |code| code.to_str().unwrap()).to_owned();
        (head.status.as_u16(), code, body.to_bytes())
    }

    fn exports(&self) -> Vec<Value> {
        let body = |entry| match entry {
            Entry::Message(message) => serde_json::from_slice(message.body()).unwrap(),
            other => panic!("{other:?}"),
        };
        self.entries.try_iter().map(body).collect()
    }
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn framed(flag: u8, message: &[u8]) -> Vec<u8> {
    [&[flag][..], &(message.len() as u32).to_be_bytes(), message].concat()
}

#[tokio::test]
async fn every_protocol_gives_the_same_export_on_one_port() {
    let rig = Rig::new().await;
    let json = include_bytes!("../../fuzz/seeds/otlp/json");
    let (over_http, over_grpc) = (("content-encoding", "gzip"), ("grpc-encoding", "gzip"));
    let ok = |code: &str, body: &'static [u8]| (200, code.to_owned(), Bytes::from_static(body));
    assert_eq!(rig.post("/v1/traces", &[PROTOBUF], EXPORT).await, ok("", b""));
    assert_eq!(rig.post("/v1/traces", &[PROTOBUF, over_http], &gzip(EXPORT)).await, ok("", b""));
    assert_eq!(rig.post("/v1/traces", &[JSON], json).await, ok("", b"{}"));
    for body in [framed(0, EXPORT), framed(1, &gzip(EXPORT))] {
        assert_eq!(rig.post(GRPC_TRACES, &[GRPC, over_grpc], &body).await, ok("0", &[0; 5]));
    }
    assert_eq!(rig.exports(), vec![serde_json::from_slice::<Value>(json).unwrap(); 5]);
}

#[tokio::test]
async fn logs_metrics_and_empty_exports_are_accepted_and_dropped() {
    let rig = Rig::new().await;
    for (path, body) in [("/v1/logs", EXPORT), ("/v1/metrics", EXPORT), ("/v1/traces", b"")] {
        assert_eq!(rig.post(path, &[PROTOBUF], body).await.0, 200);
    }
    let metrics = "/opentelemetry.proto.collector.metrics.v1.MetricsService/Export";
    assert_eq!(rig.post(metrics, &[GRPC], &framed(0, EXPORT)).await.1, "0");
    assert_eq!(rig.post("/", &[PROTOBUF], EXPORT).await.0, 404);
    assert_eq!(rig.post("/v1/traces", &[("content-type", "text/plain")], b"{}").await.0, 415);
    assert!(rig.exports().is_empty());
}

#[tokio::test]
async fn bad_data_is_refused_for_good_and_counted_as_unreadable() {
    let rig = Rig::new().await;
    let (cut, huge) = (&EXPORT[..EXPORT.len() - 1], vec![b' '; MAX_MESSAGE_BYTES + 1]);
    let gzipped = ("content-encoding", "gzip");
    for (headers, body, status, cause) in [
        (&[PROTOBUF][..], cut, 400, "not an OTLP export"),
        (&[JSON], br#"{"resourceSpans":["#, 400, "cut short"),
        (&[JSON], br#"{"agent":"a"}"#, 400, "resourceSpans"),
        (&[JSON, gzipped], b"{}", 400, "not valid gzip"),
        (&[JSON, ("content-encoding", "br")], b"{}", 415, "compression"),
        (&[JSON], &huge, 413, "16 MiB"),
        (&[JSON, gzipped], &gzip(&huge), 413, "16 MiB"),
    ] {
        let (given, _, answer) = rig.post("/v1/traces", headers, body).await;
        assert!(given == status && String::from_utf8_lossy(&answer).contains(cause), "{answer:?}");
        let entry = rig.entries.try_recv().unwrap();
        assert!(matches!(entry, Entry::Skipped { reason, .. } if reason.contains(cause)));
    }
    for body in [&framed(0, cut), EXPORT] {
        assert_eq!(rig.post(GRPC_TRACES, &[GRPC], body).await.1, "3");
    }
}

#[tokio::test]
async fn overload_is_answered_with_a_retry_and_leaves_a_gap() {
    let (open, gate) = mpsc::channel();
    let rig = Rig::behind(gate).await;
    let (open, mut body) = (Mutex::new(Some(open)), EXPORT.to_vec());
    // An unknown field of 14 MiB makes it large, but cheap to read.
    body.extend([0x12, 0x80, 0x80, 0x80, 0x07]);
    body.resize(body.len() + (14 << 20), 0);
    let send = async |_| {
        let (status, retry_after, _) = rig.post("/v1/traces", &[PROTOBUF], &body).await;
        open.lock().take();
        (status, retry_after)
    };
    let replies = futures_util::future::join_all((0..5).map(send)).await;
    let accepted = replies.iter().filter(|reply| reply.0 == 200).count();
    assert!(replies.contains(&(503, "1".to_owned())), "{replies:?}");
    assert_eq!(rig.post("/v1/traces", &[PROTOBUF], EXPORT).await.0, 200);
    let (gaps, exports): (Vec<_>, Vec<_>) =
        rig.entries.try_iter().partition(|entry| matches!(entry, Entry::Gap(_)));
    assert_eq!((gaps.is_empty(), exports.len()), (false, accepted + 1));
}

#[tokio::test]
async fn credentials_in_attributes_are_masked_and_counts_are_kept() {
    let text = |key: &str, value: &str| json!({"key": key, "value": {"stringValue": value}});
    let tokens = json!({"key": "llm.token_count.prompt", "value": {"intValue": "7"}});
    let kept = [tokens, text("agent.name", "Basic Agent"), text("url.full", "https://a/?q=1")];
    let secret = [
        json!({"key": "http.request.header.authorization",
            "value": {"arrayValue": {"values": [{"stringValue": "hunter2"}]}}}),
        json!({"key": "options", "value": {"kvlistValue": {"values": [text("password", "hunter2")]}}}),
        text("llm.invocation_parameters", r#"{"api_key": "hunter2"}"#),
        text("db.connection_string", "postgres://me:hunter2@db/shop"),
        text("url.full", "https://a/?key=hunter2"),
        text("note", "Bearer hunter2"),
    ];
    let span = json!({"spanId": "1", "attributes": kept, "events": [{"attributes": secret}]});
    let group = json!({"resource": {"attributes": secret}, "scopeSpans": [{"spans": [span]}]});
    let rig = Rig::new().await;
    rig.post("/v1/traces", &[JSON], json!({"resourceSpans": [group]}).to_string().as_bytes()).await;
    let [export] = &rig.exports()[..] else { panic!() };
    assert!(!export.to_string().contains("hunter2"), "{export}");
    assert_eq!(export["resourceSpans"][0]["scopeSpans"][0]["spans"][0]["attributes"], json!(kept));
}
