//! Properties that hold whatever arrives.

use proptest::prelude::*;
use proptest::sample::{Index, select};

use super::*;
use crate::testing::seeded;

const NATIVE_KEYS: &str = "id ts agent to type tool conversation parent_id seq state usage payload";
/// Known field names, because random keys would never get past the first lookup.
const KEYS: &str = "id ts agent to type seq state usage payload input_tokens output_tokens tokens \
    meta context data source sender traceparent specversion pubsubname topic data_base64 \
    models_usage content jsonrpc params message parts messageId role contextId status events \
    resourceSpans scopeSpans spans spanId parentSpanId attributes key value start_time span_id \
    batches trace processes references tags metadata input.value gen_ai.prompt gen_ai.tool.name \
    name seconds nanos usage.total_tokens é";

fn key(keys: &'static str) -> impl Strategy<Value = String> {
    select(keys.split_whitespace().map(str::to_owned).collect::<Vec<_>>())
}

fn scalar() -> impl Strategy<Value = Value> {
    prop_oneof![
        Just(Value::Null),
        (0..5).prop_map(Value::from),
        any::<i64>().prop_map(Value::from),
        any::<f64>().prop_map(Value::from),
        "\\PC{0,8}".prop_map(Value::from),
        "[é0-9]{1,2}-[é0-9]{30,32}-[0-9]{16}-0[0-9]".prop_map(Value::from),
        "-?[0-9]{4,6}-[01][0-9]-[0-3][0-9][T ][0-2][0-9]:00:60(Z| \\+2[0-9]00)?"
            .prop_map(Value::from),
    ]
}

fn object(
    keys: &'static str,
    value: impl Strategy<Value = Value>,
    most: usize,
) -> impl Strategy<Value = Value> {
    prop::collection::vec((key(keys), value), 0..most).prop_map(Value::from_iter)
}

fn value() -> impl Strategy<Value = Value> {
    scalar().prop_recursive(5, 40, 6, |inner| {
        prop_oneof![
            3 => object(KEYS, inner.clone(), 6),
            1 => prop::collection::vec(inner, 0..3).prop_map(Value::from),
        ]
    })
}

fn body() -> impl Strategy<Value = Vec<u8>> {
    let spans = prop::collection::vec(object(KEYS, value(), 8), 0..4)
        .prop_map(|spans| json!({"resourceSpans": [{"scopeSpans": [{"spans": spans}]}]}));
    let whole = prop_oneof![3 => object(KEYS, value(), 10), 1 => spans]
        .prop_map(|body| body.to_string().into_bytes())
        .boxed();
    let damaged =
        (whole.clone(), any::<(Index, u8, bool)>()).prop_map(|(mut body, (at, byte, cut))| {
            let at = at.index(body.len());
            body[at] = byte;
            body.truncate(if cut { at } else { usize::MAX });
            body
        });
    prop_oneof![3 => whole, 2 => damaged, 1 => any::<Vec<u8>>()]
}

fn any_message() -> impl Strategy<Value = Message> {
    let bytes = || prop_oneof![any::<Vec<u8>>(), value().prop_map(|v| v.to_string().into_bytes())];
    let names = "ce_id ce_source ce_time ce_specversion sender traceparent x-seq cé x";
    let headers = prop::collection::vec((key(names), bytes()), 0..3);
    (body(), bytes(), headers).prop_map(|(body, key, headers)| {
        let message = Message::new("t", body).with_key(key);
        headers
            .into_iter()
            .fold(message, |message, (name, value)| message.with_header(&name, value))
    })
}

proptest! {
    #![proptest_config(seeded(1500))]

    #[test]
    fn no_input_panics_and_every_payload_is_json(message in any_message()) {
        let mapped = "agent = ['meta.é', 'data.0.id', 'header:x']\npayload = ['@key', 'content']";
        for mut decoder in [decoder(""), decoder(mapped)] {
            decoder.take_survey();
            for event in decode(&mut decoder, message.clone()).0 {
                let parsed = serde_json::from_slice::<serde::de::IgnoredAny>(&event.payload);
                prop_assert!(event.payload.is_empty() || parsed.is_ok(), "{:?}", event.payload);
                prop_assert!(!event.agent.is_empty());
            }
            decoder.warnings();
        }
    }

    /// A survey turns off the fast path for native events.
    #[test]
    fn doctor_sees_what_a_report_sees(
        mut body in object(NATIVE_KEYS, prop_oneof![4 => scalar(), 1 => value()], 5),
        usage in object("input_tokens output_tokens total_tokens", scalar(), 3),
    ) {
        for (key, value) in [("agent", "a".into()), ("payload", 1.into()), ("usage", usage)] {
            body.as_object_mut().unwrap().entry(key).or_insert(value);
        }
        let mut surveying = decoder("");
        surveying.take_survey();
        let quick = decode(&mut decoder(""), message(&body));
        prop_assert_eq!(quick, decode(&mut surveying, message(&body)));
    }
}
