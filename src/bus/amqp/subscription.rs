//! Consumes a durable queue: the topic itself, or one of ours that is bound to it.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures_util::StreamExt;
use lapin::options::{
    BasicAckOptions, BasicConsumeOptions, BasicQosOptions, QueueDeclareOptions, QueueDeleteOptions,
};
use lapin::types::{AMQPValue, FieldTable};
use lapin::{Channel, Connection, Consumer};

use super::connector::{Connector, Explained};
use super::convert;
use super::topology::{self, MAX_NAME_BYTES, Place, table};
use crate::bus::plumbing::{self, Supply};
use crate::model::{Message, Position};

const PREFETCH: u16 = 256;
const RECONNECT: Duration = Duration::from_secs(1);
/// A queue whose reader never comes back must not grow for ever.
const UNUSED_MILLIS: i64 = 7 * 24 * 3600 * 1000;

struct Line {
    connection: Connection,
    channel: Channel,
    consumer: Consumer,
}

fn own_queue(connector: &Connector, topic: &str, name: &str) -> Result<String> {
    let queue = format!("{}{topic}.{name}", connector.prefix);
    ensure!(queue.len() <= MAX_NAME_BYTES, "the name {queue} is too long for a queue");
    Ok(queue)
}

async fn open(connector: &Connector, topic: &str, name: &str) -> Result<Line> {
    let connection = connector.open("consumer").await?;
    let place = topology::locate(&connection, topic).await?.answered(topic)?;
    let channel = connection.create_channel().await.explained()?;
    let (exchange, key) = match place.context("there is no exchange or queue of that name")? {
        Place::Queue => (None, None),
        Place::Kept => (Some(topic.to_owned()), None),
        Place::Exchange { name, key } => (Some(name), key),
    };
    let mut queue = topic.to_owned();
    if let Some(exchange) = exchange {
        queue = own_queue(connector, topic, name)?;
        let expiry = table([("x-expires", AMQPValue::LongLongInt(UNUSED_MILLIS))]);
        let durable = QueueDeclareOptions::durable();
        channel.queue_declare(queue.as_str().into(), durable, expiry).await.explained()?;
        topology::bind_all(&channel, &queue, &exchange, key.as_deref()).await.explained()?;
    }
    channel.basic_qos(PREFETCH, BasicQosOptions::default()).await.explained()?;
    let (options, arguments) = (BasicConsumeOptions::default(), FieldTable::default());
    let consumer = channel.basic_consume(queue.into(), "".into(), options, arguments).await;
    Ok(Line { connection, channel, consumer: consumer.explained()? })
}

pub async fn start(
    connector: Arc<Connector>,
    topic: String,
    name: String,
    supply: Supply,
) -> Result<()> {
    let line = open(&connector, &topic, &name).await;
    let mut line = line.with_context(|| format!("cannot consume {topic}"))?;
    plumbing::spawn(async move {
        // Delivery tags start again with each connection, so positions carry its number.
        for turn in 0u64.. {
            let Err(cause) = serve(&mut line, &topic, turn, &supply).await else { break };
            tracing::warn!("cannot consume {topic} for now: {cause:#}");
            line = loop {
                tokio::time::sleep(RECONNECT).await;
                match open(&connector, &topic, &name).await {
                    _ if supply.acknowledged.is_disconnected() => return,
                    Ok(line) => break line,
                    Err(_) => {}
                }
            };
        }
        // Closing waits for the broker, which has by then put back what was not acknowledged.
        let _ = line.channel.close(200, "done".into()).await;
        let _ = line.connection.close(200, "done".into()).await;
        drop(supply);
    })
}

/// Delivers and acknowledges messages. Returns `Ok` only when the subscription has been dropped.
async fn serve(line: &mut Line, topic: &str, turn: u64, supply: &Supply) -> Result<()> {
    let Line { channel, consumer, .. } = line;
    // Each tag is removed when acknowledged, because acknowledging it twice would close the
    // channel.
    let unacknowledged = parking_lot::Mutex::new(HashMap::<Position, u64>::new());
    let tags = || unacknowledged.lock();
    let deliver = async {
        loop {
            let delivery = consumer.next().await.context("the broker ended the consumer")?;
            let delivery = delivery.explained()?;
            let tag = delivery.delivery_tag;
            let message = Message { topic: topic.into(), ..convert::forwardable(delivery) };
            let message = message.with_position(turn, tag);
            tags().insert(message.position.clone(), tag);
            let _ = supply.messages.send_async(message).await;
        }
    };
    let acknowledge = async {
        while let Ok(position) = supply.acknowledged.recv_async().await {
            let tag = tags().remove(&position);
            if let Some(tag) = tag {
                channel.basic_ack(tag, BasicAckOptions::default()).await.explained()?;
            }
        }
        Ok(())
    };
    tokio::select! {
        failed = deliver => failed,
        ended = acknowledge => ended,
    }
}

pub async fn delete(connector: &Connector, topic: &str, name: &str) -> Result<()> {
    let connection = connector.open("set-up").await?;
    let channel = connection.create_channel().await.explained()?;
    let queue = own_queue(connector, topic, name)?;
    channel.queue_delete(queue.into(), QueueDeleteOptions::default()).await.explained().map(drop)
}
