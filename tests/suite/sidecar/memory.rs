//! Large bodies share one budget of memory.

use std::sync::Barrier;

use super::wire::Upstream;
use super::{CHAT, Proxy, Published, completion, question};
use crate::support::Broker;

#[cfg(target_os = "linux")]
#[test]
fn answers_that_unpack_to_more_than_the_memory_allowed_all_arrive_and_are_counted() {
    const CALLS: usize = 30;
    const PADDING_BYTES: usize = 15 << 20;
    // Spaces between members are as large to hold as text is, and quicker to read.
    let answer = completion("Fine").replacen('{', &format!("{{{}", " ".repeat(PADDING_BYTES)), 1);
    let packed = zstd::encode_all(answer.as_bytes(), 1).unwrap();
    let (sent, begun) = (packed.clone(), Barrier::new(CALLS));
    // No answer ends before every one has been sent up to its last bytes.
    let upstream = Upstream::start(move |_, peer| {
        let (most, last) = sent.split_at(sent.len() - 8);
        peer.write("HTTP/1.1 200 OK\r\ncontent-encoding: zstd\r\n")
            .write("transfer-encoding: chunked\r\n\r\n")
            .write_chunk(most);
        begun.wait();
        peer.write_chunk(last).write_chunk("");
    });
    let broker = Broker::start();
    let proxy = Proxy::connected(&broker.user(), &format!("--upstream {}", upstream.url));
    let mut clients: Vec<_> = (0..CALLS).map(|_| proxy.connect()).collect();
    for client in &mut clients {
        client.send(&format!("POST {CHAT}"), &[], question("m"));
    }
    for client in &mut clients {
        let response = client.response();
        assert!(response.is_whole && response.body == packed);
    }
    let events = Published::on(&broker).events_of("agent", 2 * CALLS);
    let counted = events.iter().filter(|event| event["usage"]["output_tokens"] == 30);
    assert_eq!(counted.count(), CALLS);
    let peak = proxy.process.peak_memory();
    assert!(peak < 256_000_000, "the sidecar took {peak} bytes");
}

#[test]
fn an_event_too_large_to_hold_passes_unchanged_and_is_counted() {
    let stream = format!("data: {}\n\n", "x".repeat(18 << 20));
    let sent = stream.clone();
    let upstream = Upstream::start(move |_, peer| {
        peer.begin_stream().write_chunk(&sent).write_chunk("");
    });
    let broker = Broker::start();
    let proxy = Proxy::connected(&broker.user(), &format!("--upstream {}", upstream.url));
    broker.user().run("arm malformed --mode fence --for 10m").ok();
    let response = proxy.post("/search", &[], "{}");
    assert!(response.is_whole && response.body == stream.as_bytes());
    Published::on(&broker).status(|status| status["undecodable"] == 1 && status["hits"] == 0);
}
