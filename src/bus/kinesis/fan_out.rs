//! Enhanced fan-out: records pushed to a registered consumer, outside the shard's shared quota.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use aws_sdk_kinesis::error::{ProvideErrorMetadata, SdkError};
use aws_sdk_kinesis::types::{ConsumerStatus, StartingPosition, SubscribeToShardEvent};
use tokio::sync::mpsc;
use tokio::task::JoinHandle;

use super::client::{Client, Explained, explain, is_missing};
use super::shard::{Cursor, Page};
use super::streams;
use crate::bus::plumbing::within;

const REGISTRATION_TIMEOUT: Duration = Duration::from_secs(60);
const REGISTRATION_STEP: Duration = Duration::from_millis(250);
/// The service sends an event every five seconds, even with no records.
const SILENCE: Duration = Duration::from_secs(20);

/// Returns the consumer's ARN, and registers the consumer first if need be. It is never
/// deregistered.
pub async fn consumer(client: &Client, stream: &str, name: &str) -> Result<String> {
    let register = async {
        let arn = streams::describe(client, stream).await?.context("it is gone")?.stream_arn;
        loop {
            let request = client.admin.describe_stream_consumer().stream_arn(&arn);
            match request.consumer_name(name).send().await {
                Err(error) if is_missing(&error) => {
                    let request = client.admin.register_stream_consumer().stream_arn(&arn);
                    if let Err(error) = request.consumer_name(name).send().await
                        && error.code() != Some("ResourceInUseException")
                    {
                        return Err(explain(&error));
                    }
                }
                answer => {
                    let found = answer.explained()?.consumer_description;
                    if let Some(it) =
                        found.filter(|it| it.consumer_status == ConsumerStatus::Active)
                    {
                        return Ok(it.consumer_arn);
                    }
                }
            }
            tokio::time::sleep(REGISTRATION_STEP).await;
        }
    };
    within(REGISTRATION_TIMEOUT, register)
        .await
        .with_context(|| format!("cannot register the consumer {name} with {stream}"))
}

fn explain_subscription<E, R>(error: &SdkError<E, R>) -> anyhow::Error
where
    E: std::error::Error + ProvideErrorMetadata + 'static,
    R: std::fmt::Debug + 'static,
{
    if error.code() == Some("ResourceInUseException") {
        return anyhow!(
            "another process reads the shard under this name; give each its own -X fanout.consumer"
        );
    }
    explain(error)
}

/// One subscription to one shard.
pub struct Feed {
    events: mpsc::Receiver<Result<SubscribeToShardEvent>>,
    reader: JoinHandle<()>,
    /// How far behind the stream the last event was. `None` before the first event.
    behind: Option<Duration>,
}

impl Feed {
    pub async fn open(
        client: &Client,
        consumer: &str,
        shard: &str,
        cursor: &Cursor,
    ) -> Result<Self> {
        let (kind, number, time) = cursor.parts();
        let start = StartingPosition::builder().r#type(kind).set_sequence_number(number);
        let request = client.data.subscribe_to_shard().consumer_arn(consumer).shard_id(shard);
        let answer = request.starting_position(start.set_timestamp(time).build()?).send().await;
        let answer = answer.map_err(|error| explain_subscription(&error));
        let answer = answer.with_context(|| format!("cannot subscribe to {shard}"))?;
        let mut stream = answer.event_stream;
        let (sender, events) = mpsc::channel(8);
        let reader = tokio::spawn(async move {
            while let Some(event) = within(SILENCE, async {
                stream.recv().await.map_err(|it| explain_subscription(&it))
            })
            .await
            .transpose()
            {
                let event = match event {
                    Ok(event) => event.as_subscribe_to_shard_event().ok().cloned().map(Ok),
                    Err(cause) => Some(Err(cause)),
                };
                if let Some(event) = event
                    && sender.send(event).await.is_err()
                {
                    break;
                }
            }
        });
        Ok(Self { events, reader, behind: None })
    }

    /// The next page of records, which may be empty. `None` when the subscription has expired.
    pub async fn take(&mut self) -> Result<Option<Page>> {
        let event = match (self.events.try_recv(), self.behind) {
            (Ok(event), _) => event,
            (Err(_), None) => match self.events.recv().await {
                Some(event) => event,
                None => bail!("the subscription ended before its first event"),
            },
            (Err(mpsc::error::TryRecvError::Disconnected), _) => return Ok(None),
            (Err(mpsc::error::TryRecvError::Empty), Some(behind)) => {
                let records = Vec::new();
                return Ok(Some(Page { records, behind, is_last: false, continuation: None }));
            }
        }?;
        let behind = Duration::from_millis(event.millis_behind_latest.max(0) as u64);
        self.behind = Some(behind);
        // The SDK turns the null that ends a shard into an empty string.
        let continuation = Some(event.continuation_sequence_number).filter(|it| !it.is_empty());
        Ok(Some(Page {
            records: event.records,
            behind,
            is_last: continuation.is_none(),
            continuation,
        }))
    }
}

impl Drop for Feed {
    fn drop(&mut self) {
        self.reader.abort();
    }
}
