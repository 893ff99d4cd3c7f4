//! What a topic's name stands for on the broker, and how ours are created.

use anyhow::{Result, anyhow, ensure};
use lapin::options::{ExchangeDeclareOptions, QueueBindOptions, QueueDeclareOptions};
use lapin::types::{AMQPValue, FieldTable};
use lapin::{Channel, Connection, ExchangeKind};

use super::connector::{Explained, explain, is_not_found};
use crate::bus::TopicSpec;

pub const MAX_NAME_BYTES: usize = 255;
/// A stream forgets whole segments only, so the usual 500 MB would defeat its retention.
const SEGMENT_BYTES: i64 = 8 << 20;
const HISTORY_BYTES: i64 = 1 << 30;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Place {
    /// An exchange of ours, with a stream that keeps its past.
    Kept,
    Exchange {
        name: String,
        key: Option<String>,
    },
    Queue,
}

/// No queue of a user's has such a name, so to read it takes nothing from anyone.
pub fn history_of(topic: &str) -> String {
    format!("faultdeck-history.{topic}")
}

pub fn table<const N: usize>(entries: [(&str, AMQPValue); N]) -> FieldTable {
    let mut table = FieldTable::default();
    for (name, value) in entries {
        table.insert(name.into(), value);
    }
    table
}

pub fn text(value: &str) -> AMQPValue {
    AMQPValue::LongString(value.into())
}

/// Only passive declarations, which need no rights and create nothing.
pub async fn locate(connection: &Connection, topic: &str) -> Result<Option<Place>> {
    ensure!(topic.len() <= MAX_NAME_BYTES, "a name on RabbitMQ has at most {MAX_NAME_BYTES} bytes");
    if has_exchange(connection, topic).await? {
        let kept = has_queue(connection, &history_of(topic)).await?;
        let plain = || Place::Exchange { name: topic.to_owned(), key: None };
        return Ok(Some(if kept { Place::Kept } else { plain() }));
    }
    if let Some((name, key)) = topic.split_once('/')
        && has_exchange(connection, name).await?
    {
        return Ok(Some(Place::Exchange { name: name.to_owned(), key: Some(key.to_owned()) }));
    }
    Ok(has_queue(connection, topic).await?.then_some(Place::Queue))
}

/// Each question has a channel of its own, because "no" closes it.
async fn has_exchange(connection: &Connection, name: &str) -> Result<bool> {
    if name.is_empty() {
        return Ok(false);
    }
    let channel = connection.create_channel().await.explained()?;
    let passive = ExchangeDeclareOptions { passive: true, ..ExchangeDeclareOptions::default() };
    let kind = ExchangeKind::Fanout;
    found(channel.exchange_declare(name.into(), kind, passive, FieldTable::default()).await)
}

pub async fn has_queue(connection: &Connection, name: &str) -> Result<bool> {
    if name.is_empty() || name.len() > MAX_NAME_BYTES {
        return Ok(false);
    }
    found(depth(&connection.create_channel().await.explained()?, name).await)
}

fn found<T>(answer: lapin::Result<T>) -> Result<bool> {
    match answer {
        Ok(_) => Ok(true),
        Err(error) if is_not_found(&error) => Ok(false),
        Err(error) => Err(explain(&error)),
    }
}

/// How many messages wait in a queue.
pub async fn depth(channel: &Channel, queue: &str) -> lapin::Result<u32> {
    let passive = QueueDeclareOptions { passive: true, ..QueueDeclareOptions::default() };
    Ok(channel.queue_declare(queue.into(), passive, FieldTable::default()).await?.message_count())
}

pub async fn bind(channel: &Channel, queue: &str, exchange: &str, key: &str) -> Result<()> {
    let (options, arguments) = (QueueBindOptions::default(), FieldTable::default());
    channel
        .queue_bind(queue.into(), exchange.into(), key.into(), options, arguments)
        .await
        .explained()
}

/// With no key, the queue gets all from a topic, fanout or headers exchange. AMQP cannot ask
/// which of them it is.
pub async fn bind_all(
    channel: &Channel,
    queue: &str,
    exchange: &str,
    key: Option<&str>,
) -> Result<()> {
    for key in key.map_or(vec!["#", ""], |key| vec![key]) {
        bind(channel, queue, exchange, key).await?;
    }
    Ok(())
}

pub async fn ensure(connection: &Connection, topic: &TopicSpec) -> Result<()> {
    let (name, history) = (topic.name.as_str(), history_of(&topic.name));
    let age = format!("{}s", topic.retention.as_secs());
    let existed = locate(connection, name).await? == Some(Place::Kept);
    let create = async {
        let channel = connection.create_channel().await.explained()?;
        // The stream comes first: a tap that finds the exchange alone takes it for a user's.
        if !has_queue(connection, &history).await? {
            let arguments = table([
                ("x-queue-type", text("stream")),
                ("x-max-age", text(&age)),
                ("x-max-length-bytes", AMQPValue::LongLongInt(HISTORY_BYTES)),
                ("x-stream-max-segment-size-bytes", AMQPValue::LongLongInt(SEGMENT_BYTES)),
            ]);
            let durable = QueueDeclareOptions::durable();
            channel.queue_declare(history.as_str().into(), durable, arguments).await.explained()?;
        }
        if !existed {
            let durable = ExchangeDeclareOptions { durable: true, ..Default::default() };
            let kind = ExchangeKind::Fanout;
            let declare =
                channel.exchange_declare(name.into(), kind, durable, FieldTable::default());
            declare.await.explained()?;
        }
        bind(&channel, &history, name, "").await
    };
    // Binding again is harmless, and covers another process that is halfway through this.
    match create.await {
        Err(cause) if !existed => Err(anyhow!(
            "cannot create {name} ({cause}); have an administrator declare a durable fanout \
             exchange {name}, bound to a stream {history} with x-max-age={age}"
        )),
        _ => Ok(()),
    }
}
