//! The handle to a running session, live or replayed.

use std::path::PathBuf;
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};

use anyhow::{Result, anyhow};
use tokio::sync::watch;

use super::feed::Batch;
use super::inlet::{Delivery, Inlet};
use super::{Lookups, Notice, Request, Transport};
use crate::bus::Health;
use crate::observe::Board;
use crate::recording::Preamble;

const BATCHES_IN_FLIGHT: usize = 8;

#[derive(Clone, Debug, Default)]
pub struct Snapshot {
    /// The board at the moment that is being shown.
    pub board: Arc<Board>,
    /// In a live session, the current board, even while an earlier moment is shown. In a replay,
    /// the same as `board`.
    pub present: Arc<Board>,
    pub transport: Transport,
    /// The combined health of all taps. Its `topics` counts only the watched topics.
    pub health: Health,
    /// The file being written.
    pub recording: Option<PathBuf>,
    /// Why the recording stopped before it was asked to.
    pub recording_error: Option<String>,
    pub warning: Option<String>,
    pub notice: Option<Notice>,
    pub lookups: Lookups,
}

pub(super) enum Input {
    Batch(Box<Batch>),
    Delivery(Box<Delivery>),
    /// Wakes the session's thread, because a request is waiting.
    Wake,
    Stop,
}

impl From<Batch> for Input {
    fn from(batch: Batch) -> Self {
        Self::Batch(batch.into())
    }
}

/// Requests have their own channel, so that a flood of batches cannot keep them out.
pub(super) struct Mailbox {
    pub inputs: mpsc::Receiver<Input>,
    pub requests: mpsc::Receiver<Request>,
}

pub struct Session {
    pub preamble: Preamble,
    /// Closes if the session fails; [`Self::stop`] then says why.
    pub snapshots: watch::Receiver<Arc<Snapshot>>,
    /// Only a live session has one.
    pub inlet: Option<Inlet>,
    pub(super) inputs: mpsc::SyncSender<Input>,
    requests: mpsc::Sender<Request>,
    thread: JoinHandle<Result<Snapshot>>,
}

impl Session {
    pub(super) fn spawn(
        preamble: Preamble,
        first: Snapshot,
        work: impl FnOnce(Mailbox, &watch::Sender<Arc<Snapshot>>) -> Result<Snapshot> + Send + 'static,
    ) -> Result<Self> {
        let (inputs, input_receiver) = mpsc::sync_channel(BATCHES_IN_FLIGHT);
        let (requests, request_receiver) = mpsc::channel();
        let mailbox = Mailbox { inputs: input_receiver, requests: request_receiver };
        let (publisher, snapshots) = watch::channel(Arc::new(first));
        let thread = thread::Builder::new().name("faultdeck-observer".into());
        let thread = thread.spawn(move || work(mailbox, &publisher))?;
        Ok(Self { preamble, snapshots, inlet: None, inputs, requests, thread })
    }

    /// Never blocks. The outcome shows in a later snapshot.
    pub fn send(&self, request: Request) {
        self.sender()(request);
    }

    /// A closure that does the same as [`Self::send`], and can be moved to another task.
    pub fn sender(&self) -> impl Fn(Request) + Send + use<> {
        let (requests, inputs) = (self.requests.clone(), self.inputs.clone());
        move |request| {
            let _ = requests.send(request);
            let _ = inputs.try_send(Input::Wake);
        }
    }

    /// Closes any recording and returns the final state.
    pub fn stop(self) -> Result<Snapshot> {
        let _ = self.inputs.send(Input::Stop);
        self.thread.join().map_err(|_| anyhow!("the observer stopped unexpectedly"))?
    }
}
