//! Well-known envelope formats, and bodies that are not JSON.

use super::*;

#[test]
fn a_cloud_event_reads_alike_in_both_modes() {
    let data = json!({"id": "order-17", "usage": {"prompt_tokens": 3, "completion_tokens": 4}});
    let attributes = [
        ("specversion", "1.0"),
        ("id", "1"),
        ("source", "/planner"),
        ("type", "plan.made"),
        ("time", "2026-03-01T10:00:00Z"),
        ("correlationid", "c"),
        ("causationid", "0"),
        ("sequence", "70"),
    ];
    let mut structured: Value = attributes.into_iter().collect();
    structured["data"] = data.clone();
    let binary = attributes.iter().fold(message(&data), |message, (name, value)| {
        message.with_header(&format!("ce_{name}"), *value)
    });
    let expected = json!({
        "id": "1", "ts": "2026-03-01T10:00:00Z", "agent": "/planner", "type": "plan.made",
        "conversation": "c", "parent_id": "0", "idempotency_key": "1@/planner", "tokens": [3, 4],
        "payload": data,
    });
    assert_eq!([read(message(&structured)), read(binary)], [expected.clone(), expected]);
}

#[test]
fn a_cloud_event_s_data_may_be_text_or_base64() {
    let binary = with_headers(Message::new("t", "hi"), &[("ce_id", "1"), ("ce_source", "a")]);
    let structured = json!({"specversion": "1.0", "id": "1", "source": "a", "data_base64": "aGk="});
    let plain = json!({"specversion": "1.0", "id": "1", "source": "a", "data": "hi"});
    for message in [binary, message(&structured), message(&plain)] {
        assert_eq!(read(message)["payload"], "hi");
    }
}

#[test]
fn dapr_agents() {
    let data = json!({"task": "plan", "workflow_instance_id": "w1"});
    let event = read(message(&json!({
        "specversion": "1.0", "id": "1", "source": "orchestrator", "topic": "planner",
        "pubsubname": "bus", "traceparent": format!("00-{:032}-{:016}-01", 1, 2), "data": data,
    })));
    let expected = json!({
        "id": "1", "agent": "orchestrator", "to": "planner", "conversation": "w1",
        "idempotency_key": "1@orchestrator", "payload": data,
    });
    assert_eq!(event, expected);
}

#[test]
fn autogen_chat_and_runtime() {
    let chat = read(message(&json!({
        "id": "1", "source": "triage", "target": "refunds", "type": "HandoffMessage",
        "models_usage": {"prompt_tokens": 3, "completion_tokens": 4}, "metadata": {},
        "created_at": "2026-03-01T10:00:00Z", "content": "yours",
    })));
    let expected = json!({
        "id": "1", "ts": "2026-03-01T10:00:00Z", "agent": "triage", "to": "refunds",
        "type": "HandoffMessage", "tokens": [3, 4], "payload": {"content": "yours"},
    });
    assert_eq!(chat, expected);
    let runtime = read(message(&json!({
        "specversion": "1.0", "id": "1", "source": "session-7", "agagentsendertype": "writer",
    })));
    assert_eq!([&runtime["agent"], &runtime["conversation"]], ["writer", "session-7"]);
}

#[test]
fn a2a_takes_the_message_s_id_and_not_the_request_s() {
    let parts = json!([{"text": "hi"}]);
    for role in ["user", "ROLE_USER"] {
        let inner = json!({"messageId": "m", "contextId": "c", "role": role, "parts": parts});
        let request = json!({"jsonrpc": "2.0", "id": 1, "params": {"message": inner}});
        for body in [inner, request] {
            let expected =
                json!({"id": "m", "agent": "user", "conversation": "c", "payload": parts});
            assert_eq!(read(message(&body)), expected);
        }
    }
}

#[test]
fn avro_and_protobuf_are_named_and_observed_through_key_and_headers() {
    for (body, name) in [(&b"\0\0\0\0\x07\x06abc"[..], "Avro"), (b"\n\x03abc\x10\x01", "Protobuf")]
    {
        let message = Message::new("t", body).with_key("order-17").with_header("sender", "shop");
        let (events, result) = decode(&mut decoder(""), message);
        assert!(result.unwrap_err().contains(name));
        let event = shown(&events[0]);
        assert_eq!([&event["agent"], &event["conversation"]], ["shop", "order-17"]);
        assert!(event["payload"]["fingerprint"].is_string());
    }
}

#[test]
fn a_batch_gives_an_event_for_each_item() {
    let items = json!([{"agent": "a"}, {"agent": "b"}]);
    for body in [json!({"count": 2, "events": items}), items] {
        let (events, result) = decode(&mut decoder(""), message(&body));
        let agents: Vec<_> = events.iter().map(|event| (&*event.agent, event.siblings)).collect();
        assert_eq!((agents, result), (vec![("a", 1), ("b", 1)], Ok(())));
    }
}

#[test]
fn what_is_unreadable_says_why() {
    let deep = format!("{{\"a\":{}1{}}}", "[".repeat(100), "]".repeat(100));
    for (body, reason) in [
        ("{\"agent\":", "cut short"),
        ("{'agent': 'a'}", "broken JSON"),
        ("id,agent,text", "CSV"),
        ("", "an empty body"),
        ("[1]", "item 1"),
        (&deep, "more than 100 deep"),
    ] {
        let (events, result) = decode(&mut decoder(""), Message::new("t", body));
        assert!(events.is_empty() && result.unwrap_err().contains(reason), "{body}");
    }
}

#[test]
fn the_cached_input_of_a_span_is_part_of_its_input() {
    let attributes = json!({
        "gen_ai.usage.cache_read.input_tokens": 60, "gen_ai.usage.cache_creation.input_tokens": 30,
        "gen_ai.usage.input_tokens": 100, "gen_ai.usage.output_tokens": 9,
        "gen_ai.usage.reasoning.output_tokens": 5,
    });
    let span = json!({"context": {"span_id": "s"}, "start_time": 0, "attributes": attributes});
    for body in [span, attributes] {
        let (events, _) = decode(&mut decoder(""), message(&body));
        assert_eq!(events[0].usage, Some(crate::model::Usage::new(100, 9).with_cache(60, 30)));
    }
}
