//! The observer as a service: findings as JSON lines, metrics, health, a report, a webhook and a
//! rolling recording. It has no operator, so it cannot arm anything.

mod group;
mod http;
mod line;
mod metrics;
mod status;
mod teller;
mod webhook;

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use group::Share;
pub use group::{GroupOptions, Member};
pub use http::Listener;
use metrics::Metrics;
use parking_lot::Mutex;
use status::Status;
use teller::Teller;
pub use webhook::Target;
use webhook::Webhook;

use crate::model::text::counted;
use crate::recording::Rolling;
use crate::session::{Inlet, LineWriter, Link, LiveOptions, Session, Snapshot};

/// At shutdown, how long to wait for standard output and for the webhook to accept what is queued.
const FLUSH_PATIENCE: Duration = Duration::from_secs(5);
const MAX_WAITING_NOTICES: usize = 256;

pub struct Options {
    /// The name of what is watched, for use in alerts.
    pub source: String,
    /// A finding ends when it has not recurred for this long.
    pub quiet: Duration,
    pub webhook: Option<Target>,
    pub recording: Option<Rolling>,
    /// Whether `/report` may quote events' payloads.
    pub shows_bodies: bool,
}

/// Something for the service's log.
pub enum Notice {
    Note(String),
    Warning(String),
}

impl Notice {
    pub fn unmatched(glob: &str) -> Self {
        Self::Warning(format!("no topic matches `{glob}` yet; check --topic"))
    }
}

#[derive(Clone)]
struct Notices(flume::Sender<Notice>);

impl Notices {
    /// Never blocks.
    fn say(&self, notice: Notice) {
        let _ = self.0.try_send(notice);
    }

    fn warn(&self, text: String) {
        self.say(Notice::Warning(text));
    }
}

/// The service's outputs and state. It outlives its sessions: a member of a group starts a new one
/// at each rebalance.
pub struct Service {
    quiet: Duration,
    shows_bodies: bool,
    metrics: Metrics,
    lines: LineWriter,
    webhook: Option<Webhook>,
    recording: Option<Mutex<Rolling>>,
    session: Mutex<Option<Session>>,
    status: Mutex<Status>,
    notices: Notices,
}

impl Service {
    pub fn new(options: Options) -> (Arc<Self>, flume::Receiver<Notice>) {
        let Options { source, quiet, webhook, recording, shows_bodies } = options;
        let (notices, received) = flume::bounded(MAX_WAITING_NOTICES);
        let (notices, metrics) = (Notices(notices), Metrics::new());
        let service = Self {
            quiet,
            shows_bodies,
            lines: LineWriter::to(std::io::stdout()),
            webhook: webhook
                .map(|target| Webhook::start(target, source, &metrics, notices.clone())),
            metrics,
            recording: recording.map(Mutex::new),
            session: Mutex::default(),
            status: Mutex::default(),
            notices,
        };
        (Arc::new(service), received)
    }

    /// Starts a session that reports to this service. Returns the session's inlet for traces.
    pub fn observe(self: &Arc<Self>, link: &Link, options: LiveOptions) -> Result<Option<Inlet>> {
        self.observe_share(link, options, None)
    }

    fn observe_share(
        self: &Arc<Self>,
        link: &Link,
        options: LiveOptions,
        share: Option<Arc<Mutex<Share>>>,
    ) -> Result<Option<Inlet>> {
        *self.status.lock() =
            Status { told: share.as_ref().map(|_| Arc::default()), ..Status::default() };
        let witness = Box::new(Teller::new(Arc::clone(self), share));
        let session = Session::live(link, LiveOptions { witness: Some(witness), ..options })?;
        self.status.lock().snapshots = Some(session.snapshots.clone());
        Ok(self.session.lock().insert(session).inlet.clone())
    }

    /// Stops the session. Returns only when all its findings have been passed to the outputs, even
    /// if another thread is the one that is stopping it.
    pub fn stop_observing(&self) -> Result<()> {
        let mut running = self.session.lock();
        self.status.lock().snapshots = None;
        let last = running.take().map(Session::stop).transpose()?;
        last.and_then(|last| last.warning).into_iter().for_each(|it| self.notices.warn(it));
        Ok(())
    }

    /// Whether the session has ended by itself. [`Self::stop_observing`] then says why.
    pub fn has_failed(&self) -> bool {
        self.status.lock().snapshots.as_ref().is_some_and(|it| it.has_changed().is_err())
    }

    /// The latest snapshot of the running session, if there is one.
    pub fn snapshot(&self) -> Option<Arc<Snapshot>> {
        self.status.lock().snapshot()
    }

    /// Delivers the queued lines and webhook posts, and warns if that times out.
    pub async fn flush(self: &Arc<Self>) {
        let service = Arc::clone(self);
        let lines = tokio::task::spawn_blocking(move || service.lines.flush(FLUSH_PATIENCE));
        if let Some(webhook) = &self.webhook {
            webhook.finish(FLUSH_PATIENCE).await;
        }
        if !lines.await.unwrap_or(false) {
            self.notices
                .warn("nothing reads standard output, so the last findings are lost".into());
        }
        if let dropped @ 1.. = self.lines.dropped() {
            let lines = counted(dropped, "line");
            self.notices.warn(format!("{lines} could not be written to standard output"));
        }
    }
}
