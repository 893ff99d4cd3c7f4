//! Creates topics.

use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, bail};
use rdkafka::ClientContext;
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication};
use rdkafka::client::Client;
use rdkafka::consumer::Consumer;
use rdkafka::error::RDKafkaErrorCode;

use super::REQUEST_TIMEOUT;
use super::client::{Clients, Context};
use crate::bus::TopicSpec;

const BROKER_DEFAULT_REPLICATION: i32 = -1;
const SETTLE_STEP: Duration = Duration::from_millis(50);

pub fn ensure_topics(clients: &Clients, topics: &[TopicSpec]) -> Result<()> {
    // An admin client takes a tenth of a second to close, and is seldom needed.
    let mut missing = absent(clients.probe()?.client(), topics.iter().collect())?;
    if missing.is_empty() {
        return Ok(());
    }
    let admin = clients.admin()?;
    missing = absent(admin.inner(), missing)?;
    if missing.is_empty() {
        return Ok(());
    }
    if let Err(cause) = create(&admin, &missing) {
        let commands: Vec<_> = missing.iter().map(|topic| command(topic)).collect();
        let names: Vec<_> = missing.iter().map(|topic| topic.name.as_str()).collect();
        bail!(
            "cannot create {} ({cause}); have an administrator run: {}",
            names.join(", "),
            commands.join("; ")
        );
    }
    // Brokers learn of a new topic a moment after the controller has confirmed it.
    let started = Instant::now();
    while !missing.is_empty() && started.elapsed() < REQUEST_TIMEOUT {
        std::thread::sleep(SETTLE_STEP);
        missing = absent(admin.inner(), missing)?;
    }
    Ok(())
}

pub fn exists(client: &Client<impl ClientContext>, topic: &str) -> Result<bool> {
    let metadata = client.fetch_metadata(Some(topic), REQUEST_TIMEOUT);
    let metadata = metadata.with_context(|| format!("cannot look up {topic}"))?;
    Ok(metadata.topics().iter().any(|found| !found.partitions().is_empty()))
}

pub fn absent<'a>(
    client: &Client<impl ClientContext>,
    topics: Vec<&'a TopicSpec>,
) -> Result<Vec<&'a TopicSpec>> {
    let mut missing = Vec::new();
    for topic in topics {
        if !exists(client, &topic.name)? {
            missing.push(topic);
        }
    }
    Ok(missing)
}

fn settings(topic: &TopicSpec) -> Vec<(&'static str, String)> {
    let mut settings = vec![("retention.ms", topic.retention.as_millis().to_string())];
    if topic.broker_time {
        settings.push(("message.timestamp.type", "LogAppendTime".to_owned()));
    }
    settings
}

fn create(admin: &AdminClient<Context>, topics: &[&TopicSpec]) -> Result<()> {
    let all_settings: Vec<_> = topics.iter().map(|topic| settings(topic)).collect();
    let requests = topics.iter().zip(&all_settings).map(|(topic, settings)| {
        let replication = TopicReplication::Fixed(BROKER_DEFAULT_REPLICATION);
        let request = NewTopic::new(&topic.name, topic.partitions, replication);
        settings.iter().fold(request, |request, (key, value)| request.set(key, value))
    });
    let options = AdminOptions::new().request_timeout(Some(REQUEST_TIMEOUT));
    let results =
        futures_executor::block_on(admin.create_topics(&requests.collect::<Vec<_>>(), &options))?;
    for result in results {
        match result {
            Ok(_) | Err((_, RDKafkaErrorCode::TopicAlreadyExists)) => {}
            Err((_, RDKafkaErrorCode::TopicAuthorizationFailed)) => bail!("not authorised"),
            Err((_, code)) => bail!("{code}"),
        }
    }
    Ok(())
}

fn command(topic: &TopicSpec) -> String {
    let settings: Vec<_> =
        settings(topic).iter().map(|(key, value)| format!("--config {key}={value}")).collect();
    let TopicSpec { name, partitions, .. } = topic;
    format!(
        "kafka-topics.sh --create --topic {name} --partitions {partitions} {}",
        settings.join(" ")
    )
}
