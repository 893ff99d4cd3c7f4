//! Finds out whether a topic is an exchange or a queue on the broker, and creates our own topics.

use anyhow::{Result, anyhow, bail, ensure};
use lapin::options::{
    BasicConsumeOptions, BasicQosOptions, ExchangeDeclareOptions, QueueBindOptions,
    QueueDeclareOptions,
};
use lapin::types::{AMQPValue, FieldTable};
use lapin::{Channel, Connection, ExchangeKind};

use super::connector::{Explained, explain, is_not_found, is_refused};
use crate::bus::TopicSpec;

pub const MAX_NAME_BYTES: usize = 255;
/// A stream deletes only whole segments, so the default of 500 MB would defeat its retention.
const SEGMENT_BYTES: i64 = 8 << 20;
const HISTORY_BYTES: i64 = 1 << 30;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Place {
    /// One of our exchanges, with a stream that keeps its history.
    Kept,
    Exchange {
        name: String,
        key: Option<String>,
    },
    Queue,
}

/// The name of the stream behind one of our topics. The prefix keeps it apart from users' queues,
/// so reading it takes no message from anyone.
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

/// What the broker says about a name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Lookup<T = ()> {
    Found(T),
    Missing,
    /// The broker refuses to say. A passive declaration needs the right to configure the name on
    /// RabbitMQ 4.2.6 and 4.3.0, and any right on the name on later versions.
    Refused,
}

impl Lookup {
    pub fn from_answer<T>(answer: lapin::Result<T>) -> Result<Self> {
        match answer {
            Ok(_) => Ok(Self::Found(())),
            Err(error) if is_not_found(&error) => Ok(Self::Missing),
            Err(error) if is_refused(&error) => Ok(Self::Refused),
            Err(error) => Err(explain(&error)),
        }
    }

    pub fn is_found(&self) -> bool {
        *self == Self::Found(())
    }
}

impl<T> Lookup<T> {
    /// Turns `Refused` into an error, for a caller that cannot continue without an answer.
    pub fn answered(self, topic: &str) -> Result<Option<T>> {
        match self {
            Self::Found(found) => Ok(Some(found)),
            Self::Missing => Ok(None),
            Self::Refused => bail!(
                "RabbitMQ does not tell this user whether {topic} exists; check the name, and give \
                 the user a right on it (on RabbitMQ 4.2.6 and 4.3.0, the right to configure it)"
            ),
        }
    }
}

/// The exchanges that a topic's name may refer to, each with its routing key, in order of priority.
pub fn exchanges_for(topic: &str) -> impl Iterator<Item = (&str, Option<&str>)> {
    let with_key = topic.split_once('/').map(|(name, key)| (name, Some(key)));
    [(topic, None)].into_iter().chain(with_key).filter(|(name, _)| !name.is_empty())
}

/// Finds out what `topic` is on the broker. It creates nothing, and takes no message from anyone.
pub async fn locate(connection: &Connection, topic: &str) -> Result<Lookup<Place>> {
    ensure!(topic.len() <= MAX_NAME_BYTES, "a name on RabbitMQ has at most {MAX_NAME_BYTES} bytes");
    let mut refused = false;
    for (name, key) in exchanges_for(topic) {
        let exchange = find_exchange(connection, name).await?;
        if key.is_none() && exchange != Lookup::Missing && has_history(connection, topic).await? {
            return Ok(Lookup::Found(Place::Kept));
        }
        if exchange.is_found() {
            let (name, key) = (name.to_owned(), key.map(str::to_owned));
            return Ok(Lookup::Found(Place::Exchange { name, key }));
        }
        refused |= exchange == Lookup::Refused;
    }
    Ok(match find_queue(connection, topic).await? {
        Lookup::Found(()) => Lookup::Found(Place::Queue),
        Lookup::Missing if !refused => Lookup::Missing,
        Lookup::Missing | Lookup::Refused => Lookup::Refused,
    })
}

/// Each lookup uses a new channel, because the broker closes the channel if the name is missing.
async fn find_exchange(connection: &Connection, name: &str) -> Result<Lookup> {
    let channel = connection.create_channel().await.explained()?;
    let passive = ExchangeDeclareOptions { passive: true, ..ExchangeDeclareOptions::default() };
    let (kind, arguments) = (ExchangeKind::Fanout, FieldTable::default());
    Lookup::from_answer(channel.exchange_declare(name.into(), kind, passive, arguments).await)
}

async fn find_queue(connection: &Connection, name: &str) -> Result<Lookup> {
    if name.is_empty() || name.len() > MAX_NAME_BYTES {
        return Ok(Lookup::Missing);
    }
    Lookup::from_answer(depth(&connection.create_channel().await.explained()?, name).await)
}

/// Whether the topic has a history stream. If the broker refuses the lookup, this tries to consume
/// the stream, which needs only the right to read.
async fn has_history(connection: &Connection, topic: &str) -> Result<bool> {
    let stream = history_of(topic);
    let declared = find_queue(connection, &stream).await?;
    if declared != Lookup::Refused {
        return Ok(declared.is_found());
    }
    let channel = connection.create_channel().await.explained()?;
    channel.basic_qos(1, BasicQosOptions::default()).await.explained()?;
    let (options, arguments) = (BasicConsumeOptions::default(), FieldTable::default());
    let consumer = channel.basic_consume(stream.into(), "".into(), options, arguments).await;
    Ok(Lookup::from_answer(consumer)?.is_found())
}

/// How many messages wait in a queue.
pub async fn depth(channel: &Channel, queue: &str) -> lapin::Result<u32> {
    let passive = QueueDeclareOptions { passive: true, ..QueueDeclareOptions::default() };
    Ok(channel.queue_declare(queue.into(), passive, FieldTable::default()).await?.message_count())
}

pub async fn bind(channel: &Channel, queue: &str, exchange: &str, key: &str) -> lapin::Result<()> {
    let (options, arguments) = (QueueBindOptions::default(), FieldTable::default());
    channel.queue_bind(queue.into(), exchange.into(), key.into(), options, arguments).await
}

/// Binds `queue` to `exchange`. With no key it binds both `#` and the empty key, which together get
/// every message from a topic, fanout or headers exchange. AMQP cannot ask for an exchange's type.
pub async fn bind_all(
    channel: &Channel,
    queue: &str,
    exchange: &str,
    key: Option<&str>,
) -> lapin::Result<()> {
    for key in key.map_or(vec!["#", ""], |key| vec![key]) {
        bind(channel, queue, exchange, key).await?;
    }
    Ok(())
}

pub async fn ensure(connection: &Connection, topic: &TopicSpec) -> Result<()> {
    let (name, history) = (topic.name.as_str(), history_of(&topic.name));
    let age = format!("{}s", topic.retention.as_secs());
    let existed = locate(connection, name).await? == Lookup::Found(Place::Kept);
    let create = async {
        let channel = connection.create_channel().await.explained()?;
        // The stream comes first: a tap that finds the exchange alone takes it for a user's.
        if !has_history(connection, name).await? {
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
        bind(&channel, &history, name, "").await.explained()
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
