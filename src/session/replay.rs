//! A session on a file: one pass to index it, then playing and seeking. It has no bus to publish to.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use tokio::sync::watch;

use super::handle::{Input, Mailbox};
use super::pipeline::read_through;
use super::player::Player;
use super::tape::Tape;
use super::{Analysis, Notice, Pipeline, Request, Session, Snapshot, Threads, Transport};
use crate::bus::Health;
use crate::recording::Reader;

const FRAME: Duration = Duration::from_millis(40);
const RECORDS_PER_PROGRESS_CALL: u64 = 256;

struct Counted {
    file: File,
    read: Arc<AtomicU64>,
}

impl Read for Counted {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.file.read(buffer)?;
        self.read.fetch_add(length as u64, Ordering::Relaxed);
        Ok(length)
    }
}

#[derive(Debug, thiserror::Error)]
#[error("stopped while indexing")]
struct Stopped;

impl Session {
    /// Returns at once; snapshots show the indexing, and then the file plays from its start.
    pub fn replay(
        path: &Path,
        events: Option<&str>,
        analysis: &Analysis,
        threads: Threads,
        speed: f64,
    ) -> Result<Self> {
        let (read, name) = (Arc::new(AtomicU64::new(0)), path.display().to_string());
        let (mut reader, size) = if path == Path::new("-") {
            (Reader::open(path, events)?, 0)
        } else {
            let file = File::open(path).with_context(|| format!("cannot open {name}"))?;
            let size = file.metadata()?.len();
            let input = Counted { file, read: Arc::clone(&read) };
            (Reader::with_events_at(&name, input, events)?, size)
        };
        let preamble = reader.preamble().cloned().unwrap_or_default();
        let pipeline = Pipeline::new(&preamble, analysis)?;
        Self::spawn(preamble, indexing(0.0), move |mailbox, publisher| {
            let mut published = Instant::now();
            let indexed = index(&mut reader, pipeline, threads, || {
                if published.elapsed() >= FRAME {
                    let share = read.load(Ordering::Relaxed) as f64 / size.max(1) as f64;
                    publisher.send_replace(Arc::new(indexing(share.min(1.0))));
                    published = Instant::now();
                }
                match mailbox.inputs.try_recv() {
                    Ok(Input::Stop) | Err(mpsc::TryRecvError::Disconnected) => Err(Stopped.into()),
                    _ => Ok(()),
                }
            });
            match indexed {
                Ok(tape) => play(tape, speed, reader.warning(), &mailbox, publisher),
                Err(error) if error.is::<Stopped>() => Ok(indexing(0.0)),
                Err(error) => Err(error),
            }
        })
    }
}

fn indexing(share: f64) -> Snapshot {
    let transport =
        Transport { is_live: false, fraction: 0.0, indexing: Some(share), ..Transport::default() };
    Snapshot { transport, health: at_rest(), ..Snapshot::default() }
}

fn at_rest() -> Health {
    Health { connected: true, ..Health::default() }
}

/// Reads the whole file onto a tape. Calls the callback at intervals, so that the caller can show
/// progress, or stop the pass by returning an error.
pub(super) fn index(
    reader: &mut Reader,
    mut pipeline: Pipeline,
    threads: Threads,
    mut on_progress: impl FnMut() -> Result<()>,
) -> Result<Tape> {
    pipeline.observer.take_changes();
    let (mut tape, mut records) = (Tape::on_disk(pipeline.observer.board())?, 0u64);
    read_through(reader, pipeline, threads, |observer| {
        tape.append(observer.take_changes(), observer.board())?;
        records += 1;
        if records.is_multiple_of(RECORDS_PER_PROGRESS_CALL) { on_progress() } else { Ok(()) }
    })?;
    Ok(tape)
}

fn play(
    tape: Tape,
    speed: f64,
    warning: Option<String>,
    mailbox: &Mailbox,
    publisher: &watch::Sender<Arc<Snapshot>>,
) -> Result<Snapshot> {
    let (mut player, mut notice) = (Player::new(tape), None);
    player.obey(&Request::Speed(speed))?;
    player.obey(&Request::SeekFraction(0.0))?;
    let mut snapshot = Snapshot { warning, health: at_rest(), ..Snapshot::default() };
    loop {
        for request in mailbox.requests.try_iter() {
            Notice::update(&mut notice, player.obey(&request));
        }
        snapshot.board = Arc::new(player.board().cloned().unwrap_or_default());
        snapshot.present = Arc::clone(&snapshot.board);
        (snapshot.transport, snapshot.notice) = (player.transport(), notice.clone());
        snapshot.lookups = player.lookups.clone();
        publisher.send_replace(Arc::new(snapshot.clone()));
        let waiting = Instant::now();
        match mailbox.inputs.recv_timeout(if player.is_playing() { FRAME } else { Duration::MAX }) {
            Ok(Input::Stop) | Err(mpsc::RecvTimeoutError::Disconnected) => return Ok(snapshot),
            _ => player.play(waiting.elapsed())?,
        }
    }
}
