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
    /// Of the queue, and of an exchange that only we use.
    pub name: String,
    /// What the queue had to drop goes here, since the broker tells no one otherwise.
    overflow: String,
    firehose: Option<Firehose>,
}

/// Nothing says whether tracing is on, so we publish to our own exchange and listen for it.
struct Firehose {
    probed: Option<Instant>,
    heard: bool,
    /// As of the last probe that had time to come back.
    on: Option<bool>,
}

impl Mirror {
    /// All of it goes when the connection does.
    pub async fn declare(connection: &Connection, connector: &Connector) -> Result<Self> {
        let name = format!("{}tap-{:016x}", connector.prefix, fastrand::u64(..));
        let overflow = format!("{name}.{DROPPED}");
        let channel = connection.create_channel().await.explained()?;
        let declare = async {
            let private = QueueDeclareOptions::exclusive().auto_delete();
            // The default of dropping the oldest must stay: to reject would fail their publisher.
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
        // A refusal closes the channel, which must not be the consumer's.
        let channel = connection.create_channel().await.explained()?;
        let bound = bind_all(&channel, &self.name, exchange, key).await.explained();
        bound.with_context(|| format!("cannot tap {exchange}, which needs the right to read it"))
    }

    /// Binds to the exchange that the topic stands for, and names it, if there is one that the user
    /// may read. Unlike a passive declaration, this needs no other right on any version.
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

    /// `None` if it is not used, or not known yet.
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
