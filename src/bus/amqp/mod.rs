//! RabbitMQ, through lapin.
//!
//! A topic is an exchange (`orders`), an exchange and a routing key (`orders/eu.paid`), or a queue
//! of the default exchange. The topics that we create are fanout exchanges bound to a stream, which
//! keeps their history.

mod address;
mod connector;
mod convert;
mod history;
mod mirror;
mod producer;
mod subscription;
mod tap;
#[cfg(test)]
mod tests;
mod topology;

use std::sync::Arc;

pub use address::AmqpAddress;
use anyhow::Result;
use connector::Connector;

use super::plumbing::{self, producer_channel, subscription_channel, tap_channel};
use super::{Bus, ClientSettings, Producer, Subscription, Tap, TapPlan, TopicSpec};

pub struct RabbitMq(Arc<Connector>);

pub fn check(address: &AmqpAddress, settings: &ClientSettings) -> Result<()> {
    Connector::new(address, settings).map(drop)
}

impl RabbitMq {
    pub fn connect(address: &AmqpAddress, settings: &ClientSettings) -> Result<Self> {
        let connector = Arc::new(Connector::new(address, settings)?);
        plumbing::wait(async move { connector.open("check").await.map(|_| Self(connector)) })
    }
}

impl Bus for RabbitMq {
    fn tap(&self, plan: TapPlan) -> Result<Box<dyn Tap>> {
        let (inflow, tap) = tap_channel();
        plumbing::wait(tap::start(Arc::clone(&self.0), plan, inflow))?;
        Ok(tap)
    }

    fn subscribe(&self, topic: &str, name: &str) -> Result<Box<dyn Subscription>> {
        let (supply, subscription) = subscription_channel();
        let connector = Arc::clone(&self.0);
        plumbing::wait(subscription::start(connector, topic.to_owned(), name.to_owned(), supply))?;
        Ok(subscription)
    }

    fn unsubscribe(&self, topic: &str, name: &str) -> Result<()> {
        let (connector, topic, name) = (Arc::clone(&self.0), topic.to_owned(), name.to_owned());
        plumbing::wait(async move { subscription::delete(&connector, &topic, &name).await })
    }

    fn producer(&self) -> Result<Arc<dyn Producer>> {
        let (producer, parcels) = producer_channel();
        plumbing::spawn(producer::run(Arc::clone(&self.0), parcels))?;
        Ok(producer)
    }

    fn has_topic(&self, topic: &str) -> Result<bool> {
        let (connector, topic) = (Arc::clone(&self.0), topic.to_owned());
        plumbing::wait(async move {
            let place = topology::locate(&connector.open("check").await?, &topic).await?;
            Ok(place.answered(&topic)?.is_some())
        })
    }

    fn ensure_topics(&self, topics: &[TopicSpec]) -> Result<()> {
        let (connector, topics) = (Arc::clone(&self.0), topics.to_vec());
        plumbing::wait(async move {
            let connection = connector.open("set-up").await?;
            for topic in &topics {
                topology::ensure(&connection, topic).await?;
            }
            connector.created.notify_waiters();
            Ok(())
        })
    }
}
