//! Lists, describes and creates streams.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use aws_sdk_kinesis::error::ProvideErrorMetadata;
use aws_sdk_kinesis::types::{Shard, StreamDescriptionSummary, StreamStatus};

use super::client::{Client, Explained, backoff, explain, is_missing, is_throttled};
use crate::bus::TopicSpec;
use crate::bus::plumbing::within;

const CREATION_TIMEOUT: Duration = Duration::from_secs(300);
const CREATION_STEP: Duration = Duration::from_millis(250);

pub async fn names(client: &Client) -> Result<Vec<String>> {
    let mut names: Vec<String> = Vec::new();
    loop {
        let request = client.admin.list_streams();
        let page = request.set_exclusive_start_stream_name(names.last().cloned()).send().await;
        let page = page.explained().context("cannot list the streams; name them with --topic")?;
        let is_last = !page.has_more_streams || page.stream_names.is_empty();
        names.extend(page.stream_names);
        if is_last {
            return Ok(names);
        }
    }
}

/// `None` if there is no such stream.
pub async fn shards(client: &Client, stream: &str) -> Result<Option<Vec<Shard>>> {
    let mut shards = Vec::new();
    let mut request = client.admin.list_shards().stream_name(stream);
    loop {
        let page = match request.send().await {
            Err(error) if is_missing(&error) => return Ok(None),
            page => page.explained().with_context(|| format!("cannot read {stream}"))?,
        };
        shards.extend(page.shards.unwrap_or_default());
        let Some(token) = page.next_token else { return Ok(Some(shards)) };
        request = client.admin.list_shards().next_token(token);
    }
}

pub async fn describe(client: &Client, stream: &str) -> Result<Option<StreamDescriptionSummary>> {
    match client.admin.describe_stream_summary().stream_name(stream).send().await {
        Err(error) if is_missing(&error) => Ok(None),
        answer => {
            let answer = answer.explained().with_context(|| format!("cannot look up {stream}"))?;
            Ok(answer.stream_description_summary)
        }
    }
}

pub async fn provide(client: &Client, topics: &[TopicSpec], may_create: bool) -> Result<()> {
    let mut missing = Vec::new();
    for TopicSpec { name, .. } in topics {
        if describe(client, name).await?.is_none() {
            missing.push(name.as_str());
        }
    }
    ensure!(
        missing.is_empty() || may_create,
        "there is no stream {}; add -X create.streams=true, or for each run: \
         aws kinesis create-stream --region {} --shard-count 1 --stream-name NAME",
        missing.join(", "),
        client.region
    );
    for name in &missing {
        let created = within(CREATION_TIMEOUT, create(client, name)).await;
        created.with_context(|| format!("cannot create the stream {name}"))?;
    }
    for name in missing {
        let active = within(CREATION_TIMEOUT, become_active(client, name)).await;
        active.with_context(|| format!("the stream {name} did not become active"))?;
    }
    Ok(())
}

/// Creates the stream with one shard, which is cheapest, however many partitions were asked for.
async fn create(client: &Client, name: &str) -> Result<()> {
    for failures in 0.. {
        match client.admin.create_stream().stream_name(name).shard_count(1).send().await {
            // An account creates only five streams at a time.
            Err(error) if is_throttled(&error) && failures < 12 => {
                tokio::time::sleep(backoff(CREATION_STEP, failures)).await;
            }
            Err(error) if error.code() != Some("ResourceInUseException") => {
                return Err(explain(&error));
            }
            _ => break,
        }
    }
    Ok(())
}

async fn become_active(client: &Client, name: &str) -> Result<()> {
    while describe(client, name).await?.is_none_or(|it| it.stream_status == StreamStatus::Creating)
    {
        tokio::time::sleep(CREATION_STEP).await;
    }
    Ok(())
}
