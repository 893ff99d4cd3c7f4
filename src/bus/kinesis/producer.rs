//! Writes with `PutRecords`, which keeps no order and can fail in part.

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use aws_sdk_kinesis::primitives::Blob;
use aws_sdk_kinesis::types::PutRecordsRequestEntry;
use tokio::time::Instant;
use xxhash_rust::xxh3::xxh3_128;

use super::client::{Client, backoff, explain, is_throttled};
use crate::bus::plumbing::Parcel;
use crate::model::{Message, Text};

const MAX_RECORDS: usize = 500;
/// The most bytes in a batch. A larger record is sent alone, so that its refusal fails no other.
const MAX_BYTES: usize = 1 << 20;
const MAX_KEY_CHARS: usize = 256;
const RETRY: Duration = Duration::from_millis(50);

/// Each stream has a task, so a throttled one holds up no other.
pub async fn run(client: Arc<Client>, parcels: flume::Receiver<Parcel>) {
    let mut streams: HashMap<Text, flume::Sender<Parcel>> = HashMap::new();
    while let Ok(parcel) = parcels.recv_async().await {
        let stream = streams.entry(parcel.message.topic.clone()).or_insert_with(|| {
            let (sender, parcels) = flume::unbounded();
            tokio::spawn(write(Arc::clone(&client), parcels));
            sender
        });
        let _ = stream.send(parcel);
    }
}

async fn write(client: Arc<Client>, parcels: flume::Receiver<Parcel>) {
    let (mut waiting, mut failures) = (VecDeque::new(), 0);
    let mut refusal = "Kinesis did not take it in time".to_owned();
    loop {
        if waiting.is_empty() {
            let Ok(parcel) = parcels.recv_async().await else { return };
            waiting.push_back(parcel);
        }
        waiting.extend(parcels.try_iter());
        while let Some(late) = waiting.pop_front_if(|parcel| parcel.deadline <= Instant::now()) {
            late.settle(Err(anyhow!("{refusal}")));
        }
        let batch = take_batch(&mut waiting);
        let refusals = match put(&client, &batch).await {
            Ok(refusals) => refusals,
            // The batch may have been stored despite the error, so leave any retry to the sender.
            Err(cause) => {
                for parcel in batch {
                    parcel.settle(Err(anyhow!("{cause:#}")));
                }
                continue;
            }
        };
        let before = waiting.len();
        for (parcel, outcome) in batch.into_iter().zip(refusals).rev() {
            match outcome {
                None => parcel.settle(Ok(())),
                Some(code) => {
                    refusal = code;
                    waiting.push_front(parcel);
                }
            }
        }
        if waiting.len() == before {
            failures = 0;
        } else {
            tokio::time::sleep(backoff(RETRY, failures.min(4))).await;
            failures += 1;
        }
    }
}

/// Takes a batch with at most one message for each key, which is the only way to keep a key's
/// order.
fn take_batch(waiting: &mut VecDeque<Parcel>) -> Vec<Parcel> {
    let (mut batch, mut later, mut keys, mut bytes) = (Vec::new(), Vec::new(), HashSet::new(), 0);
    while batch.len() + later.len() < MAX_RECORDS
        && let Some(parcel) = waiting
            .pop_front_if(|next| batch.is_empty() || bytes + next.message.size() <= MAX_BYTES)
    {
        if parcel.message.key.clone().is_none_or(|key| keys.insert(key)) {
            bytes += parcel.message.size();
            batch.push(parcel);
        } else {
            later.push(parcel);
        }
    }
    later.into_iter().rev().for_each(|parcel| waiting.push_front(parcel));
    batch
}

fn partition_key(message: &Message) -> String {
    let Some(key) = message.key() else { return format!("{:016x}", fastrand::u64(..)) };
    match str::from_utf8(key) {
        Ok(text) if (1..=MAX_KEY_CHARS).contains(&text.chars().count()) => text.to_owned(),
        _ => format!("{:032x}", xxh3_128(key)),
    }
}

/// Sends a batch. For each record, returns `None` if it was stored, or why it certainly was not.
async fn put(client: &Client, batch: &[Parcel]) -> Result<Vec<Option<String>>> {
    let Some(first) = batch.first() else { return Ok(Vec::new()) };
    let mut request = client.data.put_records().stream_name(first.message.topic());
    for Parcel { message, .. } in batch {
        let record = PutRecordsRequestEntry::builder().partition_key(partition_key(message));
        request = request.records(record.data(Blob::new(message.body())).build()?);
    }
    match request.send().await {
        Ok(answer) if answer.records.len() == batch.len() => {
            Ok(answer.records.into_iter().map(|record| record.error_code).collect())
        }
        Ok(_) => bail!("the answer does not account for every record"),
        Err(error) if is_throttled(&error) => {
            Ok(vec![Some(explain(&error).to_string()); batch.len()])
        }
        Err(error) => Err(explain(&error)),
    }
}
