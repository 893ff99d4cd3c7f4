//! Posts findings to a webhook from its own task. Findings that arrive while it waits or posts are
//! collected in one bounded batch, so a slow or dead receiver blocks nothing.

mod batch;
mod target;

use std::sync::Arc;
use std::time::Duration;

use batch::Batch;
use bytes::Bytes;
use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;
pub use target::Target;
use tokio::sync::{Notify, watch};
use tokio::task::JoinHandle;

use super::line::Line;
use super::metrics::Metrics;
use super::{Notice, Notices};
use crate::model::text::counted;

/// Findings come in bursts, so a post waits this long after the first for more to arrive.
const GATHERING: Duration = Duration::from_secs(1);
/// The pauses before the second and third attempts, unless `Retry-After` asks for longer.
const RETRY_PAUSES: [Duration; 2] = [Duration::from_secs(1), Duration::from_secs(3)];
const LONGEST_PAUSE: Duration = Duration::from_secs(300);

#[derive(Default)]
struct Outbox {
    batch: Mutex<Batch>,
    has_news: Notify,
}

pub struct Webhook {
    outbox: Arc<Outbox>,
    stopping: watch::Sender<bool>,
    task: Mutex<Option<JoinHandle<()>>>,
    notices: Notices,
}

impl Webhook {
    pub fn start(target: Target, source: String, metrics: &Metrics, notices: Notices) -> Self {
        let (outbox, (stopping, is_stopping)) = (Arc::<Outbox>::default(), watch::channel(false));
        let courier = Courier {
            target,
            source,
            outbox: Arc::clone(&outbox),
            is_stopping,
            posts: metrics.webhook_posts.clone(),
            dropped: metrics.webhook_dropped.clone(),
            notices: notices.clone(),
            is_failing: false,
        };
        Self { outbox, stopping, task: Mutex::new(Some(tokio::spawn(courier.run()))), notices }
    }

    pub fn add(&self, line: Line) {
        self.outbox.batch.lock().add(line);
        self.outbox.has_news.notify_one();
    }

    /// Posts any queued findings immediately, and waits up to `patience` for that to finish.
    pub async fn finish(&self, patience: Duration) {
        self.stopping.send_replace(true);
        let Some(task) = self.task.lock().take() else { return };
        if tokio::time::timeout(patience, task).await.is_err() {
            self.notices.warn("the webhook did not take the last findings in time".to_owned());
        }
    }
}

struct Courier {
    target: Target,
    source: String,
    outbox: Arc<Outbox>,
    is_stopping: watch::Receiver<bool>,
    posts: Counter,
    dropped: Counter,
    notices: Notices,
    is_failing: bool,
}

impl Courier {
    async fn run(mut self) {
        let gathering = GATHERING.min(self.target.interval);
        loop {
            tokio::select! {
                () = self.outbox.has_news.notified() => {}
                _ = self.is_stopping.wait_for(|is_stopping| *is_stopping) => {}
            }
            let is_last = self.pause(gathering).await;
            let batch = std::mem::take(&mut *self.outbox.batch.lock());
            if batch.count() > 0 {
                self.deliver(&batch).await;
                self.pause(self.target.interval.saturating_sub(gathering)).await;
            }
            if is_last {
                return;
            }
        }
    }

    /// Sleeps for `length`, but returns true immediately if the service is stopping.
    async fn pause(&mut self, length: Duration) -> bool {
        let stop = self.is_stopping.wait_for(|is_stopping| *is_stopping);
        tokio::time::timeout(length, stop).await.is_ok()
    }

    async fn deliver(&mut self, batch: &Batch) {
        let body = Bytes::from(batch.post(&self.source).to_string());
        let mut pauses = RETRY_PAUSES.into_iter();
        while let Err(failure) = self.target.post(body.clone()).await {
            let Some((asked, own)) = failure.retry_after.zip(pauses.next()) else {
                self.dropped.inc_by(batch.count());
                self.is_failing = true;
                let findings = counted(batch.count(), "finding");
                return self
                    .notices
                    .warn(format!("the webhook missed {findings}: {}", failure.reason));
            };
            self.pause(asked.clamp(own, LONGEST_PAUSE)).await;
        }
        self.posts.inc();
        if std::mem::take(&mut self.is_failing) {
            self.notices.say(Notice::Note("The webhook works again".to_owned()));
        }
    }
}
