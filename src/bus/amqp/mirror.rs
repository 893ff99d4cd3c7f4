//! The private queue in which a tap gets its own copy of a user's messages.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use lapin::options::{
    BasicPublishOptions, ExchangeDeclareOptions, QueueDeclareOptions, QueuePurgeOptions,
};
use lapin::types::{AMQPValue, FieldTable};
use lapin::{BasicProperties, Channel, Connection, ExchangeKind};

use super::connector::{Connector, Explained};
use super::topology::{Lookup, bind, bind_all, depth, exchanges_for, table, text};

pub const FIREHOSE: &str = "amq.rabbitmq.trace";
const DROPPED: &str = "dropped";
const PROBE_INTERVAL: Duration = Duration::from_secs(2);

pub struct Mirror {
    pub channel: Channel,
    /// The name of the queue, and of a private exchange.
    pub name: String,
    /// The queue that receives what the mirror drops on overflow. The broker reports drops no other
    /// way.
    overflow: String,
    firehose: Option<Firehose>,
}

/// AMQP cannot ask whether tracing is on, so we publish a probe to our own exchange and see whether
/// it comes back through the firehose.
struct Firehose {
    probed: Option<Instant>,
    heard: bool,
    /// Whether tracing is on, as of the last probe that had time to come back.
    on: Option<bool>,
}

impl Mirror {
    /// Declares the queues and the exchange. The broker deletes them when the connection closes.
    pub async fn declare(connection: &Connection, connector: &Connector) -> Result<Self> {
        let name = format!("{}tap-{:016x}", connector.prefix, fastrand::u64(..));
        let overflow = format!("{name}.{DROPPED}");
        let channel = connection.create_channel().await.explained()?;
        let declare = async {
            let private = QueueDeclareOptions::exclusive().auto_delete();
            // On overflow, drop the oldest message. Rejecting new ones would fail the user's
            // publisher.
            let limits = table([
                ("x-max-length", AMQPValue::LongLongInt(connector.max_messages.into())),
                ("x-max-length-bytes", AMQPValue::LongLongInt(connector.max_bytes.into())),
                ("x-overflow", text("drop-head")),
                ("x-dead-letter-exchange", text(&name)),
                ("x-dead-letter-routing-key", text(DROPPED)),
            ]);
            channel.queue_declare(name.as_str().into(), private, limits).await.explained()?;
            let one = table([("x-max-length", AMQPValue::LongLongInt(1))]);
            channel.queue_declare(overflow.as_str().into(), private, one).await.explained()?;
            let passing = ExchangeDeclareOptions { auto_delete: true, ..Default::default() };
            let (exchange, kind) = (name.as_str().into(), ExchangeKind::Direct);
            channel
                .exchange_declare(exchange, kind, passing, FieldTable::default())
                .await
                .explained()?;
            bind(&channel, &overflow, &name, DROPPED).await.explained()
        };
        declare.await.with_context(|| {
            format!("cannot make the tap's queue, which needs all rights on {}*", connector.prefix)
        })?;
        Ok(Self { channel, name, overflow, firehose: None })
    }

    pub async fn copy(
        &self,
        connection: &Connection,
        exchange: &str,
        key: Option<&str>,
    ) -> Result<()> {
        // A refusal closes the channel, so do not use the consumer's.
        let channel = connection.create_channel().await.explained()?;
        let bound = bind_all(&channel, &self.name, exchange, key).await.explained();
        bound.with_context(|| format!("cannot tap {exchange}, which needs the right to read it"))
    }

    /// Tries to bind to the topic's exchange, and returns its name if it exists and the user may
    /// read it. Unlike a passive declaration, this needs no other right on any version of RabbitMQ.
    pub async fn try_copy(&self, connection: &Connection, topic: &str) -> Result<Option<String>> {
        for (exchange, key) in exchanges_for(topic) {
            let channel = connection.create_channel().await.explained()?;
            if Lookup::from_answer(bind_all(&channel, &self.name, exchange, key).await)?.is_found()
            {
                return Ok(Some(exchange.to_owned()));
            }
        }
        Ok(None)
    }

    pub async fn copy_firehose(&mut self, connection: &Connection) -> Result<()> {
        if self.firehose.is_none() {
            self.copy(connection, FIREHOSE, Some("publish.#")).await?;
            self.firehose = Some(Firehose { probed: None, heard: false, on: None });
        }
        Ok(())
    }

    pub fn handle_trace(&mut self) {
        if let Some(firehose) = &mut self.firehose {
            (firehose.heard, firehose.on) = (true, Some(true));
        }
    }

    /// `None` if the firehose is not used, or if its state is not known yet.
    pub fn firehose_is_on(&self) -> Option<bool> {
        self.firehose.as_ref()?.on
    }

    /// How many messages wait, and whether any were dropped since the last call.
    pub async fn check(&mut self) -> Result<(u32, bool)> {
        let purge =
            self.channel.queue_purge(self.overflow.as_str().into(), QueuePurgeOptions::default());
        let dropped = purge.await.explained()? > 0;
        let waiting = depth(&self.channel, &self.name).await.explained()?;
        if let Some(firehose) = &mut self.firehose
            && firehose.probed.is_none_or(|at| at.elapsed() >= PROBE_INTERVAL)
        {
            if firehose.probed.replace(Instant::now()).is_some() {
                firehose.on = Some(std::mem::take(&mut firehose.heard));
            }
            let (options, properties) =
                (BasicPublishOptions::default(), BasicProperties::default());
            let exchange = self.name.as_str().into();
            let probe =
                self.channel.basic_publish(exchange, "probe".into(), options, &[], properties);
            probe.await.explained()?;
        }
        Ok((waiting, dropped))
    }
}
