//! Amazon Kinesis, through the AWS SDK. A topic is a stream, and a partition a shard.

mod aggregate;
mod checkpoint;
mod client;
mod fan_out;
mod page_size;
mod producer;
mod reader;
mod shard;
mod streams;
mod subscription;
mod tap;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use anyhow::Result;
use client::{Client, Options};

use super::plumbing::{self, producer_channel, subscription_channel, tap_channel};
use super::{Bus, ClientSettings, Producer, Subscription, Tap, TapPlan, TopicSpec};

struct Kinesis(Arc<Client>);

pub fn check(settings: &ClientSettings) -> Result<()> {
    Options::read(settings).map(drop)
}

pub fn connect(region: &str, settings: &ClientSettings) -> Result<Arc<dyn Bus>> {
    let client = plumbing::wait(Client::connect(region.to_owned(), Options::read(settings)?))?;
    Ok(Arc::new(Kinesis(Arc::new(client))))
}

impl Kinesis {
    fn provide(&self, topics: &[TopicSpec], may_create: bool) -> Result<()> {
        let (client, topics) = (Arc::clone(&self.0), topics.to_vec());
        plumbing::wait(async move { streams::provide(&client, &topics, may_create).await })
    }
}

impl Bus for Kinesis {
    fn tap(&self, plan: TapPlan) -> Result<Box<dyn Tap>> {
        let (inflow, tap) = tap_channel();
        plumbing::wait(tap::start(Arc::clone(&self.0), plan, inflow))?;
        Ok(tap)
    }

    fn subscribe(&self, topic: &str, name: &str) -> Result<Box<dyn Subscription>> {
        let (supply, subscription) = subscription_channel();
        let client = Arc::clone(&self.0);
        plumbing::wait(subscription::start(client, topic.to_owned(), name.to_owned(), supply))?;
        Ok(subscription)
    }

    fn unsubscribe(&self, topic: &str, name: &str) -> Result<()> {
        let (client, topic, name) = (Arc::clone(&self.0), topic.to_owned(), name.to_owned());
        plumbing::wait(async move { subscription::delete(&client, &topic, &name).await })
    }

    fn producer(&self) -> Result<Arc<dyn Producer>> {
        let (producer, parcels) = producer_channel();
        plumbing::spawn(producer::run(Arc::clone(&self.0), parcels))?;
        Ok(producer)
    }

    /// A stream costs money by the hour, so this creates none unless the settings say so.
    fn ensure_topics(&self, topics: &[TopicSpec]) -> Result<()> {
        self.provide(topics, self.0.options.creates_streams)
    }

    fn create_topics(&self, topics: &[TopicSpec]) -> Result<()> {
        self.provide(topics, true)
    }

    fn has_topic(&self, topic: &str) -> Result<bool> {
        let (client, topic) = (Arc::clone(&self.0), topic.to_owned());
        plumbing::wait(async move { Ok(streams::describe(&client, &topic).await?.is_some()) })
    }
}
