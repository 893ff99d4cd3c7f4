//! What the sidecar publishes, and what it never does.

use std::io::Write;

use flate2::Compression;
use flate2::write::GzEncoder;
use serde_json::{Value, json};

use super::wire::{Upstream, closed_port};
use super::{CHAT, Proxy, Published, completion, question};
use crate::support::{Broker, findings};

fn stream(events: &[Value]) -> String {
    events.iter().map(|event| ["data: ", &event.to_string(), "\r\n\r\n"].concat()).collect()
}

/// For each case, the path and an answer that reports 70 tokens in and 30 out.
fn case(name: &str) -> (&'static str, String) {
    let cached = |output: u32| json!({"input_tokens": 5, "cache_read_input_tokens": 60, "cache_creation_input_tokens": 5, "output_tokens": output});
    let details = json!({"cached_tokens": 60});
    let response = json!({"output": [], "usage": {"input_tokens": 70, "input_tokens_details": details, "output_tokens": 30}});
    match name {
        "chat" => (CHAT, completion("Fine")),
        "chat-stream" => {
            let first = json!({"choices": [{"delta": {"content": "Fine"}}], "usage": null});
            let usage = json!({"prompt_tokens": 70, "prompt_tokens_details": details, "completion_tokens": 30});
            (CHAT, stream(&[first, json!({"choices": [], "usage": usage})]) + "data: [DONE]\n\n")
        }
        "responses" => ("/v1/responses", response.to_string()),
        "responses-stream" => (
            "/v1/responses",
            stream(&[json!({"type": "response.completed", "response": response})]),
        ),
        "anthropic" => ("/v1/messages", json!({"content": [], "usage": cached(30)}).to_string()),
        _ => (
            "/v1/messages",
            stream(&[
                json!({"type": "message_start", "message": {"content": [], "usage": cached(1)}}),
                json!({"type": "message_delta", "delta": {}, "usage": {"output_tokens": 30}}),
                json!({"type": "message_stop"}),
            ]),
        ),
    }
}

fn encoded(body: &str, encoding: &str) -> Vec<u8> {
    match encoding {
        "gzip" => {
            let mut gzip = GzEncoder::new(Vec::new(), Compression::fast());
            gzip.write_all(body.as_bytes()).and_then(|()| gzip.finish()).unwrap()
        }
        "zstd" => zstd::encode_all(body.as_bytes(), 1).unwrap(),
        _ => body.into(),
    }
}

#[test]
fn usage_is_read_from_every_api_streamed_or_compressed_with_its_cached_tokens() {
    let upstream = Upstream::start(|request, peer| {
        let name = request.json()["model"].as_str().unwrap().to_owned();
        let encoding = request.header("accept-encoding").unwrap();
        let kind = if name.ends_with("stream") { "text/event-stream" } else { "application/json" };
        peer.write(format!("HTTP/1.1 200 OK\r\ncontent-type: {kind}\r\n"));
        peer.write(format!("content-encoding: {encoding}\r\ntransfer-encoding: chunked\r\n\r\n"));
        for chunk in encoded(&case(&name).1, encoding).chunks(17) {
            peer.write_chunk(chunk);
        }
        peer.write_chunk("");
    });
    let broker = Broker::start();
    let proxy = Proxy::connected(&broker.user(), &format!("--upstream {}", upstream.url));
    let mut published = Published::on(&broker);
    for api in ["chat", "responses", "anthropic"] {
        for name in [api.to_owned(), format!("{api}-stream")] {
            for encoding in ["identity", "gzip", "zstd"] {
                let ((path, answer), agent) = (case(&name), format!("{name} in {encoding}"));
                let headers: [&str; 3] = [
                    &format!("accept-encoding: br, {encoding}"),
                    &format!("x-faultdeck-agent: {agent}"),
                    "x-faultdeck-conversation: c-17",
                ];
                let response = proxy.post(path, &headers, question(&name));
                assert_eq!(response.body, encoded(&answer, encoding), "{agent}");
                let [call, result] = &published.events_of(&agent, 2)[..] else { unreachable!() };
                assert_eq!([&call["type"], &result["type"]], ["llm_call", "llm_result"], "{agent}");
                assert_eq!([&call["conversation"], &result["conversation"]], ["c-17"; 2]);
                assert_eq!(result["parent_id"], call["id"]);
                let usage = &result["usage"];
                assert_eq!([&usage["input_tokens"], &usage["output_tokens"]], [70, 30], "{agent}");
            }
        }
    }
}

#[test]
fn an_agent_without_a_bus_gets_its_spend_and_its_loop_found() {
    let function = json!({"name": "search", "arguments": r#"{"for":"it"}"#});
    let said = move |round: usize| {
        let call = json!({"id": format!("call_{round}"), "type": "function", "function": function});
        json!({"role": "assistant", "tool_calls": [call]})
    };
    let upstream = Upstream::start(move |request, peer| {
        let mut reply: Value = serde_json::from_str(&completion("")).unwrap();
        reply["choices"][0]["message"] = said(request.json()["messages"].as_array().unwrap().len());
        peer.answer(200, &["content-type: application/json"], reply.to_string());
    });
    let broker = Broker::start();
    let watch = broker.user().headless("watch");
    let proxy = Proxy::connected(&broker.user(), &format!("--upstream {} --agent r", upstream.url));
    let mut messages = vec![json!({"role": "user", "content": "Find it"})];
    for _ in 0..12 {
        let reply = proxy.post(CHAT, &[], json!({"messages": messages}).to_string()).json();
        let message = reply["choices"][0]["message"].clone();
        let id = message["tool_calls"][0]["id"].clone();
        messages.extend([message, json!({"role": "tool", "tool_call_id": id, "content": "none"})]);
    }
    let events = Published::on(&broker).events_of("r", 5);
    let types: Vec<_> = events.iter().map(|event| &event["type"]).collect();
    assert_eq!(types, ["llm_call", "llm_result", "tool_call", "tool_result", "llm_call"]);
    watch.wait_for_stderr("First loop");
    let report = watch.stop().json();
    assert_eq!(findings(&report, "loop").len(), 1, "{report}");
    assert!(report["agents"][0]["input_tokens"].as_u64() >= Some(3 * 70), "{report}");
}

#[test]
fn credentials_are_never_published_or_logged_and_text_only_on_request() {
    let upstream = Upstream::start(|request, peer| match request.second_word() {
        path if path.contains("denied") => peer.answer(401, &[], "Incorrect key: hunter2"),
        _ => peer.answer(
            200,
            &["content-type: application/json", "set-cookie: s=hunter2"],
            completion("Fine").replacen('{', r#"{"access_token":"hunter2","#, 1),
        ),
    });
    let (dead, _kept) = closed_port();
    for (flag, host) in [("", &*upstream.url), ("--bodies", &upstream.url), ("--bodies", &dead)] {
        let (broker, host) = (Broker::start(), host.trim_start_matches("http://"));
        let user = broker.user();
        let flags = format!("--upstream 'http://me:hunter2@{host}/?key=hunter2' {flag}");
        let proxy = Proxy::connected(&user, &flags);
        user.run("arm token-bloat --factor 2 --for 10m").ok();
        let headers = ["x-api-key: hunter2", "cookie: hunter2", "mcp-session-id: hunter2"];
        let form = ["content-type: application/x-www-form-urlencoded"];
        proxy.post(&format!("{CHAT}?token=hunter2"), &headers, question("m"));
        proxy.post("/bot7:hunter2/search", &headers, r#"{"api_key":"hunter2","q":"my plan"}"#);
        proxy.post("/denied", &form, "client_secret=hunter2");

        let mut published = Published::on(&broker);
        published.events_of("agent", 6);
        let outcome = proxy.process.stop();
        published.status(|status| status["type"] == "bye");
        let logs = std::fs::read_dir(user.path(".local/state/faultdeck")).unwrap();
        let logs: Vec<_> = logs.map(|log| std::fs::read_to_string(log.unwrap().path())).collect();
        let all = format!("{:?} {:?} {outcome:?} {logs:?}", published.events, published.statuses);
        assert!(!all.contains("hunter2") && !all.contains("bWU6aHVudGVyMg"), "{all}");
        assert_eq!(all.contains("my plan"), !flag.is_empty(), "{all}");
    }
    let first = &upstream.seen().requests[0];
    assert_eq!(first.header("authorization"), Some("Basic bWU6aHVudGVyMg=="));
    assert!(first.second_word().ends_with("?token=hunter2&key=hunter2"));
}

#[test]
fn a_large_or_compressed_request_is_read_and_passes_unchanged() {
    let (upstream, broker) = (Upstream::of_json(completion("Fine")), Broker::start());
    let proxy = Proxy::connected(&broker.user(), &format!("--upstream {}", upstream.url));
    let mut published = Published::on(&broker);
    let large = question("large").replace("my plan", &"my plan ".repeat(100_000));
    for (model, body, encoding) in
        [("large", large, "identity"), ("small", question("small"), "gzip")]
    {
        let (sent, agent) = (encoded(&body, encoding), format!("x-faultdeck-agent: {model}"));
        let coding = format!("content-encoding: {encoding}");
        let headers = if encoding == "gzip" { vec![&*agent, &coding] } else { vec![&*agent] };
        assert_eq!(proxy.post(CHAT, &headers, &sent).text(), completion("Fine"));
        assert!(upstream.seen().requests.last().unwrap().body == sent);
        let events = published.events_of(model, 2);
        assert_eq!([&events[0]["model"], &events[1]["type"]], [model, "llm_result"]);
    }
}
