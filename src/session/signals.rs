//! The signals that ask a session to end in good order.

use anyhow::Result;
use tokio::signal::unix::{Signal, SignalKind, signal};

pub struct StopSignals([Signal; 4]);

impl StopSignals {
    /// From here on these signals no longer kill the process.
    pub fn listen() -> Result<Self> {
        let [a, b, c, d] = [
            SignalKind::interrupt(),
            SignalKind::terminate(),
            SignalKind::hangup(),
            SignalKind::quit(),
        ]
        .map(signal);
        Ok(Self([a?, b?, c?, d?]))
    }

    pub async fn next(&mut self) {
        std::future::poll_fn(|context| {
            let any = self.0.iter_mut().any(|signal| signal.poll_recv(context).is_ready());
            if any { std::task::Poll::Ready(()) } else { std::task::Poll::Pending }
        })
        .await;
    }
}
