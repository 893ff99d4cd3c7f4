//! Converts between AMQP's deliveries and properties, and our messages and headers.

use std::time::SystemTime;

use bytes::Bytes;
use compact_str::{ToCompactString, format_compact};
use lapin::BasicProperties;
use lapin::message::Delivery;
use lapin::types::{AMQPValue, FieldTable, ShortString};

use crate::model::{Header, Message, Text, Timestamp};

/// AMQP has no message key, so this header carries it. The routing key is part of the topic
/// instead.
const KEY: &str = "faultdeck-key";
/// The timestamp header. RabbitMQ uses the same name when it stamps messages itself.
const TIME: &str = "timestamp_in_ms";
pub const STREAM_OFFSET: &str = "x-stream-offset";
/// A header that holds a consumed message's original, typed properties, for republishing it.
const ORIGINAL: &str = "faultdeck-amqp-properties";
const PERSISTENT: u8 = 2;

fn topic(exchange: &str, routing_key: &str) -> Text {
    match (exchange, routing_key) {
        ("", name) | (name, "") => name.into(),
        _ => format_compact!("{exchange}/{routing_key}"),
    }
}

/// Converts a delivery. The caller fills in the position.
pub fn message(delivery: Delivery) -> Message {
    let properties = &delivery.properties;
    let named = [
        ("content-type", properties.content_type()),
        ("content-encoding", properties.content_encoding()),
        ("message_id", properties.message_id()),
        ("correlation_id", properties.correlation_id()),
        ("reply_to", properties.reply_to()),
        ("type", properties.kind()),
        ("app_id", properties.app_id()),
    ];
    let mut message = Message {
        topic: topic(delivery.exchange.as_str(), delivery.routing_key.as_str()),
        ..Message::default()
    };
    for (name, value) in named {
        message.headers.extend(value.as_ref().map(|value| header(name, value.as_str().as_bytes())));
    }
    add_headers(&mut message, properties.headers().as_ref());
    Message { body: Some(delivery.data.into()), ..message }
}

/// Rebuilds a message from a firehose delivery, which has the original's body and keeps everything
/// else in its headers. Also returns the original's exchange.
pub fn traced(delivery: Delivery) -> Option<(Text, Message)> {
    let trace = delivery.properties.headers().as_ref()?.inner();
    let exchange = string(trace.get("exchange_name")?)?;
    let routing_key = trace.get("routing_keys")?.as_array()?.as_slice().first().and_then(string);
    let topic = topic(&exchange, &routing_key.unwrap_or_default());
    let mut message = Message { topic, ..Message::default() };
    let properties = trace.get("properties").and_then(AMQPValue::as_field_table)?.inner();
    for (property, name) in [
        ("content_type", "content-type"),
        ("content_encoding", "content-encoding"),
        ("message_id", "message_id"),
        ("correlation_id", "correlation_id"),
        ("reply_to", "reply_to"),
        ("type", "type"),
        ("app_id", "app_id"),
    ] {
        let value = properties.get(property).and_then(bytes);
        message.headers.extend(value.map(|value| header(name, &value)));
    }
    add_headers(&mut message, properties.get("headers").and_then(AMQPValue::as_field_table));
    Some((exchange, Message { body: Some(delivery.data.into()), ..message }))
}

fn header(name: &str, value: &[u8]) -> Header {
    Header { name: name.into(), value: Some(Bytes::copy_from_slice(value)) }
}

fn add_headers(message: &mut Message, table: Option<&FieldTable>) {
    for (name, value) in table.iter().flat_map(|table| table.inner()) {
        match name.as_str() {
            KEY => message.key = bytes(value),
            TIME => message.time = integer(value).map(Timestamp::from_millis),
            STREAM_OFFSET => {}
            name => message.headers.push(Header { name: name.into(), value: bytes(value) }),
        }
    }
}

pub fn integer(value: &AMQPValue) -> Option<i64> {
    Some(match *value {
        AMQPValue::ShortShortInt(n) => n.into(),
        AMQPValue::ShortShortUInt(n) => n.into(),
        AMQPValue::ShortInt(n) => n.into(),
        AMQPValue::ShortUInt(n) => n.into(),
        AMQPValue::LongInt(n) => n.into(),
        AMQPValue::LongUInt(n) => n.into(),
        AMQPValue::LongLongInt(n) => n,
        AMQPValue::Timestamp(n) => n.try_into().ok()?,
        _ => return None,
    })
}

/// A header's value as bytes. Tables and arrays give `None`, because a credential nested in one
/// would escape the redaction of headers.
fn bytes(value: &AMQPValue) -> Option<Bytes> {
    let shown = match value {
        AMQPValue::LongString(text) => return Some(Bytes::copy_from_slice(text.as_bytes())),
        AMQPValue::ByteArray(data) => return Some(Bytes::copy_from_slice(data.as_slice())),
        AMQPValue::ShortString(text) => text.to_string(),
        AMQPValue::Boolean(flag) => flag.to_string(),
        AMQPValue::Float(number) => number.to_string(),
        AMQPValue::Double(number) => number.to_string(),
        other => integer(other)?.to_string(),
    };
    Some(shown.into())
}

fn string(value: &AMQPValue) -> Option<Text> {
    bytes(value).map(|bytes| String::from_utf8_lossy(&bytes).to_compact_string())
}

/// Like [`message`], but also keeps the original properties, which [`properties`] restores.
pub fn forwardable(delivery: Delivery) -> Message {
    let original = postcard::to_stdvec(&delivery.properties).unwrap_or_default();
    message(delivery).with_header(ORIGINAL, original)
}

pub fn properties(message: &Message, stamped: bool) -> BasicProperties {
    let original = message.headers().find(|(name, _)| *name == ORIGINAL);
    if let Some(Ok(original)) = original.and_then(|(_, value)| value).map(postcard::from_bytes) {
        return without_routing(&original);
    }
    let mut properties = BasicProperties::default().with_delivery_mode(PERSISTENT);
    let mut table = FieldTable::default();
    for (name, value) in message.headers().chain(message.key().map(|key| (KEY, Some(key)))) {
        let short = value.and_then(|value| ShortString::try_new(str::from_utf8(value).ok()?).ok());
        properties = match (name, short) {
            ("content-type", Some(value)) => properties.with_content_type(value),
            ("content-encoding", Some(value)) => properties.with_content_encoding(value),
            ("message_id", Some(value)) => properties.with_message_id(value),
            ("correlation_id", Some(value)) => properties.with_correlation_id(value),
            ("reply_to", Some(value)) => properties.with_reply_to(value),
            ("type", Some(value)) => properties.with_type(value),
            ("app_id", Some(value)) => properties.with_app_id(value),
            _ => {
                if let Ok(name) = ShortString::try_new(name) {
                    let value = value.map_or(AMQPValue::Void, |v| AMQPValue::LongString(v.into()));
                    table.insert(name, value);
                }
                properties
            }
        };
    }
    if stamped {
        let now = Timestamp::from(SystemTime::now()).micros() / 1000;
        table.insert(TIME.into(), AMQPValue::LongLongInt(now));
    }
    properties.with_headers(table)
}

/// Removes `user_id`, which the broker rejects from another login, and the `CC` header, which would
/// route the message again.
fn without_routing(original: &BasicProperties) -> BasicProperties {
    macro_rules! keep {
        ($($get:ident => $set:ident),*) => {{
            let mut kept = BasicProperties::default();
            $(if let Some(value) = original.$get().clone() { kept = kept.$set(value); })*
            kept
        }};
    }
    let kept = keep!(
        content_type => with_content_type, content_encoding => with_content_encoding,
        delivery_mode => with_delivery_mode, priority => with_priority,
        correlation_id => with_correlation_id, reply_to => with_reply_to,
        expiration => with_expiration, message_id => with_message_id,
        timestamp => with_timestamp, kind => with_type, app_id => with_app_id
    );
    let Some(headers) = original.headers() else { return kept };
    let mut headers = headers.inner().clone();
    headers.remove("CC");
    kept.with_headers(headers.into())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::bus::amqp::topology::{table, text};

    fn delivery(exchange: &str, key: &str, properties: BasicProperties) -> Delivery {
        let mut delivery = Delivery::mock(1, exchange.into(), key.into(), false, b"{}".to_vec());
        delivery.properties = properties;
        delivery
    }

    #[test]
    fn a_topic_is_the_exchange_with_its_routing_key_or_else_the_queue() {
        let topics =
            [("orders", "eu.paid"), ("orders", ""), ("", "work")].map(|(exchange, key)| {
                message(delivery(exchange, key, BasicProperties::default())).topic
            });
        assert_eq!(topics, ["orders/eu.paid", "orders", "work"]);
    }

    #[test]
    fn keys_and_headers_survive_the_trip() {
        let sent = Message::new("orders", "{}")
            .with_key([0xff, 0])
            .with_header("correlation_id", "c-1")
            .with_header("trace", [0xfe]);
        assert_eq!(message(delivery("orders", "", properties(&sent, false))), sent);
    }

    #[test]
    fn a_forwarded_message_keeps_its_typed_headers_but_is_not_routed_twice() {
        let attempt = ("attempt", AMQPValue::LongInt(3));
        let nested = ("tenant", AMQPValue::FieldTable(table([("id", text("t"))])));
        let base = BasicProperties::default().with_priority(4).with_expiration("9000".into());
        let original = base.clone().with_user_id("someone".into()).with_headers(table([
            attempt.clone(),
            nested.clone(),
            ("CC", text("audit")),
        ]));
        let forwarded = properties(&forwardable(delivery("", "work", original)), false);
        assert_eq!(forwarded, base.with_headers(table([attempt, nested])));
    }
}
