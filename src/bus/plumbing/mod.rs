//! Adapters that put an async client library behind the blocking traits of a bus.

mod inflow;
mod outflow;
mod settings;
mod supply;

use std::sync::{LazyLock, mpsc};
use std::time::Duration;

use anyhow::{Context, Result};
pub use inflow::{Inflow, tap_channel};
pub use outflow::{Parcel, producer_channel};
pub use settings::Settings;
pub use supply::{Supply, subscription_channel};
use tokio::runtime::{Builder, Runtime};

/// A separate runtime from the caller's, so that a busy agent cannot starve its own connection.
static RUNTIME: LazyLock<std::io::Result<Runtime>> = LazyLock::new(|| {
    Builder::new_multi_thread().worker_threads(2).thread_name("faultdeck-bus").enable_all().build()
});

pub fn spawn(task: impl Future<Output = ()> + Send + 'static) -> Result<()> {
    RUNTIME.as_ref().context("cannot start the bus's threads")?.spawn(task);
    Ok(())
}

/// Blocks the calling thread, which may belong to any runtime or to none.
pub fn wait<T: Send + 'static>(
    task: impl Future<Output = Result<T>> + Send + 'static,
) -> Result<T> {
    let (done, outcome) = mpsc::channel();
    spawn(async move { drop(done.send(task.await)) })?;
    outcome.recv().context("the bus's client stopped")?
}

/// Adds a timeout to `task`, in case a broker accepts the connection and then never answers.
pub async fn within<T>(limit: Duration, task: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::time::timeout(limit, task)
        .await
        .ok()
        .context("no answer; check the address and any firewall")?
}
