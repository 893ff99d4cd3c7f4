//! Publishes in order, and settles each message by the broker's confirmation.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use lapin::options::{BasicPublishOptions, ConfirmSelectOptions};
use lapin::{Channel, Confirmation, Connection, PublisherConfirm};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout_at};

use super::connector::{Connector, Explained};
use super::convert;
use super::topology::{self, Place};
use crate::bus::plumbing::Parcel;
use crate::model::{Message, Text};

const RECONNECT_PAUSE: Duration = Duration::from_millis(500);
/// Well under the broker's limit of 2047 channels.
const MAX_ROUTES: usize = 512;
const TOO_LATE: &str = "the broker did not confirm in time";

/// A refusal closes a channel, so each topic has its own.
struct Route {
    channel: Channel,
    place: Place,
}

struct Publisher {
    connector: Arc<Connector>,
    connection: Option<Connection>,
    routes: HashMap<Text, Route>,
    unconfirmed: JoinSet<()>,
}

pub async fn run(connector: Arc<Connector>, parcels: flume::Receiver<Parcel>) {
    let mut publisher = Publisher {
        connector,
        connection: None,
        routes: HashMap::new(),
        unconfirmed: JoinSet::new(),
    };
    while let Ok(parcel) = parcels.recv_async().await {
        match publisher.publish(&parcel).await {
            Ok(confirm) => drop(publisher.unconfirmed.spawn(async move {
                let outcome = confirmed(confirm, parcel.deadline).await;
                parcel.settle(outcome);
            })),
            Err(cause) => parcel.settle(Err(cause)),
        }
        while publisher.unconfirmed.try_join_next().is_some() {}
    }
    publisher.unconfirmed.join_all().await;
}

impl Publisher {
    async fn publish(&mut self, parcel: &Parcel) -> Result<PublisherConfirm> {
        if Instant::now() >= parcel.deadline {
            bail!(TOO_LATE);
        }
        self.connect(parcel.deadline).await?;
        timeout_at(parcel.deadline, self.send(&parcel.message)).await.ok().context(TOO_LATE)?
    }

    async fn connect(&mut self, deadline: Instant) -> Result<()> {
        while !self.connection.as_ref().is_some_and(|open| open.status().connected()) {
            self.routes.clear();
            match self.connector.open("producer").await {
                Ok(connection) => self.connection = Some(connection),
                Err(cause) if Instant::now() + RECONNECT_PAUSE >= deadline => return Err(cause),
                Err(_) => sleep(RECONNECT_PAUSE).await,
            }
        }
        Ok(())
    }

    async fn send(&mut self, message: &Message) -> Result<PublisherConfirm> {
        let topic = &message.topic;
        if !self.routes.get(topic).is_some_and(|route| route.channel.status().connected()) {
            if self.routes.len() >= MAX_ROUTES {
                while self.unconfirmed.join_next().await.is_some() {}
                self.routes.clear();
            }
            let connection = self.connection.as_ref().context("there is no connection")?;
            let place = topology::locate(connection, topic).await?.answered(topic)?;
            let place = place.context("there is no exchange or queue of that name")?;
            let channel = connection.create_channel().await.explained()?;
            channel.confirm_select(ConfirmSelectOptions::default()).await.explained()?;
            self.routes.insert(topic.clone(), Route { channel, place });
        }
        let Route { channel, place } = &self.routes[topic];
        let (exchange, key) = match place {
            Place::Kept => (topic.as_str(), ""),
            Place::Exchange { name, key } => (name.as_str(), key.as_deref().unwrap_or_default()),
            Place::Queue => ("", topic.as_str()),
        };
        // Without `mandatory`, the broker confirms even a message that reaches no queue.
        let options = BasicPublishOptions { mandatory: true, immediate: false };
        let properties = convert::properties(message, *place == Place::Kept);
        let body = message.body();
        channel
            .basic_publish(exchange.into(), key.into(), options, body, properties)
            .await
            .explained()
    }
}

async fn confirmed(confirm: PublisherConfirm, deadline: Instant) -> Result<()> {
    match timeout_at(deadline, confirm).await.ok().context(TOO_LATE)?.explained()? {
        Confirmation::Ack(None) => Ok(()),
        Confirmation::Ack(Some(_)) => bail!("no queue is bound to receive it"),
        Confirmation::Nack(_) | Confirmation::NotRequested => {
            bail!("the broker would not take it; a queue may be full")
        }
    }
}
