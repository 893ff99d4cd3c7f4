//! The signals that ask a session to shut down cleanly.

use anyhow::Result;
use tokio::signal::unix::{Signal, SignalKind, signal};

pub struct StopSignals(Vec<Signal>);

impl StopSignals {
    /// From here on these signals no longer kill the process.
    pub fn listen() -> Result<Self> {
        let [a, b, c, d] = [
            SignalKind::interrupt(),
            SignalKind::terminate(),
            SignalKind::quit(),
            SignalKind::hangup(),
        ]
        .map(signal);
        Ok(Self(vec![a?, b?, c?, d?]))
    }

    /// Ignores SIGHUP, so that a service keeps running when its terminal is closed.
    #[must_use]
    pub fn ignoring_hangup(mut self) -> Self {
        self.0.pop();
        self
    }

    pub async fn next(&mut self) {
        std::future::poll_fn(|context| {
            let any = self.0.iter_mut().any(|signal| signal.poll_recv(context).is_ready());
            if any { std::task::Poll::Ready(()) } else { std::task::Poll::Pending }
        })
        .await;
    }
}
