//! With no fault armed.

use std::sync::{Arc, Barrier};

use super::wire::{Upstream, closed_port};
use super::{CHAT, Proxy, Published, question};
use crate::support::{Broker, User};

#[test]
fn bodies_pass_unchanged_to_the_byte_over_one_kept_connection() {
    let upstream = Upstream::start(|request, peer| {
        peer.answer(201, &["content-type: application/json", "x-request-id: r7"], &request.body);
    });
    let broker = Broker::start();
    let proxy = Proxy::connected(&broker.user(), &format!("--upstream {}/v1", upstream.url));
    let odd = "\u{feff}{ \"messages\" :[ ],\r\n\"n\":1.10, \"n\":123456789012345678901234567890}\n";
    let too_large_to_read = vec![b'['; 17 << 20];
    let bodies = [odd.as_bytes(), &[0, 159, 146, 255], b"", &too_large_to_read];
    let mut client = proxy.connect();
    for body in bodies {
        let headers = ["authorization: Bearer k", "x-faultdeck-agent: a"];
        let response = client.send("POST /chat/completions?a=%20", &headers, body).response();
        assert_eq!((response.second_word(), response.header("x-request-id")), ("201", Some("r7")));
        assert!(response.body == body);
    }
    let seen = upstream.seen();
    assert!(seen.opened < bodies.len(), "no connection to the upstream was used again");
    let first = &seen.requests[0];
    assert_eq!(first.second_word(), "/v1/chat/completions?a=%20");
    assert_eq!(first.header("host"), upstream.url.strip_prefix("http://"));
    assert_eq!(first.header("authorization"), Some("Bearer k"));
    assert_eq!(first.header("x-faultdeck-agent"), None);
}

#[test]
fn each_chunk_reaches_the_caller_before_the_next_is_written() {
    const CHUNKS: [&str; 4] =
        [": ping\r\n\r\ndata: {\"cho", "ices\":[]}\n\n", "data: [DONE]\n\n", ""];
    let received = Arc::new(Barrier::new(2));
    let awaited = Arc::clone(&received);
    let upstream = Upstream::start(move |_, peer| {
        peer.begin_stream();
        for chunk in CHUNKS {
            peer.write_chunk(chunk);
            awaited.wait();
        }
    });
    let broker = Broker::start();
    let proxy = Proxy::connected(&broker.user(), &format!("--upstream {}", upstream.url));
    let mut client = proxy.connect();
    client.send(&format!("POST {CHAT}"), &[], question("m")).head().unwrap();
    for chunk in CHUNKS {
        assert_eq!(client.chunk().unwrap(), chunk.as_bytes());
        received.wait();
    }
}

#[test]
fn a_dead_upstream_is_a_502_in_the_provider_s_shape() {
    let ((address, _kept), broker) = (closed_port(), Broker::start());
    let proxy = Proxy::connected(&broker.user(), &format!("--upstream http://{address}"));
    let response = proxy.post("/v1/messages", &[], question("m"));
    let error = &response.json()["error"];
    assert_eq!((response.second_word(), &error["type"]), ("502", &"api_error".into()));
    let message = error["message"].as_str().unwrap();
    assert!(message.contains(&address) && message.contains("refused"), "{message}");
    assert_eq!(Published::on(&broker).events_of("agent", 2)[1]["payload"]["status"], 502);
}

#[test]
fn a_response_that_breaks_off_upstream_breaks_off_for_the_caller() {
    let upstream = Upstream::start(|_, peer| {
        peer.begin_stream().write_chunk("data: {}\n\n");
    });
    let broker = Broker::start();
    let proxy = Proxy::connected(&broker.user(), &format!("--upstream {}", upstream.url));
    let response = proxy.post(CHAT, &["x-then: close"], question("m"));
    assert_eq!((response.text(), response.is_whole), ("data: {}\n\n", false));
    assert_eq!(Published::on(&broker).events_of("agent", 2)[1]["type"], "error");
}

#[test]
fn a_caller_that_hangs_up_cancels_the_upstream_call() {
    let upstream = Upstream::start(|request, peer| {
        if request.text().contains("streams") {
            peer.begin_stream().write_chunk("data: {}\n\n");
        }
    });
    let broker = Broker::start();
    let proxy = Proxy::connected(&broker.user(), &format!("--upstream {}", upstream.url));
    broker.user().run("arm slow-stream --where model=streams-slowly --for 10m").ok();
    let mut published = Published::on(&broker);
    for (done, model) in ["thinks", "streams", "streams-slowly"].into_iter().enumerate() {
        let mut client = proxy.connect();
        client.send(&format!("POST {CHAT}"), &[], question(model));
        upstream.wait_until("the call", |seen| seen.requests.len() > done);
        if model != "thinks" {
            client.head().and_then(|_| client.chunk()).unwrap();
        }
        assert_eq!(upstream.seen().closed, done);
        drop(client);
        upstream.wait_until("the upstream's connection to close", |seen| seen.closed > done);
        let events = published.events_of("agent", 2 * done + 2);
        assert_eq!(events[2 * done + 1]["payload"]["status"], 499, "{model}");
    }
}

#[test]
fn no_request_can_name_another_upstream() {
    let other = Upstream::of_json("{}".into());
    let location = format!("location: {}/x", other.url);
    let upstream = Upstream::start(move |_, peer| peer.answer(307, &[&location], ""));
    let proxy = Proxy::start(&User::new(), &format!("--upstream {}/v1", upstream.url));
    let host = other.url.trim_start_matches("http://");
    for line in [format!("GET {}/v1", other.url), format!("CONNECT {host}"), "GET /v1/../x".into()]
    {
        assert_eq!(proxy.connect().send(&line, &[], "").response().second_word(), "400", "{line}");
    }
    let request = format!("GET /v1/x HTTP/1.1\r\nhost: {host}\r\n\r\n");
    assert_eq!(proxy.connect().write(request).response().second_word(), "307");
    assert_eq!((upstream.seen().requests.len(), other.seen().opened), (1, 0));
}

#[test]
fn mistakes_are_refused_with_their_remedy_and_without_the_url() {
    let (user, taken) = (User::new(), Upstream::of_json("{}".into()));
    let refusal = user.run("proxy http --upstream ftp://me:hunter2@127.0.0.1");
    refusal.refused("must be a URL such as");
    assert!(!refusal.stderr.contains("hunter2"));
    let (url, address) = (&taken.url, taken.url.trim_start_matches("http://"));
    user.run(&format!("proxy http --upstream {url} --listen {address}"))
        .refused("another --listen");
    user.write("ca.pem", "no certificate");
    user.run(&format!("proxy http --upstream {url} --ca-file ca.pem")).refused("no certificate");
    user.run("proxy mcp -- ./missing").refused("cannot run `./missing`");
}
