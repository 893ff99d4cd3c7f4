//! Consumes a stream, and keeps a checkpoint of what has been acknowledged.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use parking_lot::Mutex;
use xxhash_rust::xxh3::xxh3_64;

use super::checkpoint::{Checkpoint, Progress};
use super::client::Client;
use super::reader::{Origin, Reader};
use super::shard::Cursor;
use super::streams;
use crate::bus::plumbing::{self, Supply};
use crate::model::Entry;

/// A subscription is the stream's real consumer, so it may use most of the shard's read quota.
const POLL: Duration = Duration::from_millis(300);
const SAVE: Duration = Duration::from_millis(200);

async fn file(client: &Client, stream: &str, name: &str) -> Result<PathBuf> {
    let described = streams::describe(client, stream).await?;
    let it = described
        .with_context(|| format!("there is no stream named {stream} in {}", client.region))?;
    // The creation time is included because a recreated stream has different sequence numbers.
    let identity = format!("{} {} {name}", it.stream_arn, it.stream_creation_timestamp.secs());
    let variable = |name| std::env::var_os(name).filter(|it| !it.is_empty()).map(PathBuf::from);
    let state = variable("XDG_STATE_HOME").or(variable("HOME").map(|it| it.join(".local/state")));
    let folder =
        client.options.checkpoints.clone().or(state.map(|it| it.join("faultdeck/checkpoints")));
    let folder =
        folder.context("there is no home folder for checkpoints; set -X checkpoint.dir")?;
    Ok(folder.join(format!("{stream}-{:016x}.json", xxh3_64(identity.as_bytes()))))
}

pub async fn start(
    client: Arc<Client>,
    stream: String,
    name: String,
    supply: Supply,
) -> Result<()> {
    let path = file(&client, &stream, &name).await?;
    let known = Checkpoint::load(&path)?;
    let origin = known.as_ref().map_or(Origin::Now, |known| Origin::From {
        usual: Cursor::Time(known.since),
        by_shard: known.shards.clone(),
    });
    let checkpoint = known.unwrap_or_else(|| Checkpoint::new(SystemTime::now().into()));
    checkpoint.save(&path)?;
    let mut reader = Reader::new(client, Some(POLL));
    reader.add(&stream, origin).await?;
    plumbing::spawn(async move { serve(reader, checkpoint, &path, supply).await })
}

async fn serve(mut reader: Reader, mut saved: Checkpoint, path: &Path, supply: Supply) {
    let progress = Mutex::new(Progress::new(saved.clone()));
    let progress = || progress.lock();
    let deliver = async {
        loop {
            let entries = reader.round(POLL).await;
            let message = |entry| if let Entry::Message(it) = entry { Some(it) } else { None };
            let messages: Vec<_> = entries.into_iter().filter_map(message).collect();
            // Register them all before delivering any, or the checkpoint could move past the
            // undelivered parts of an aggregate.
            for message in &messages {
                progress().receive(&message.position);
            }
            for message in messages {
                let _ = supply.messages.send_async(message).await;
            }
        }
    };
    let keep = async {
        let mut open = true;
        while open {
            tokio::time::sleep(SAVE).await;
            open = !supply.acknowledged.is_disconnected();
            supply.acknowledged.try_iter().for_each(|position| progress().acknowledge(&position));
            let checkpoint = progress().checkpoint.clone();
            if checkpoint != saved {
                match tokio::task::block_in_place(|| checkpoint.save(path)) {
                    Ok(()) => saved = checkpoint,
                    Err(cause) => tracing::warn!("messages may be delivered again: {cause:#}"),
                }
            }
        }
    };
    tokio::select! {
        () = deliver => {}
        () = keep => {}
    }
}

pub async fn delete(client: &Client, stream: &str, name: &str) -> Result<()> {
    match std::fs::remove_file(file(client, stream, name).await?) {
        Err(error) if error.kind() != ErrorKind::NotFound => Err(error.into()),
        _ => Ok(()),
    }
}
