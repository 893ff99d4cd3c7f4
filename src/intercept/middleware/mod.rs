//! The interceptor that a Rust agent embeds. This is the crate's public API.

mod builder;
mod call;
mod crash;
mod error;
mod inbox;
mod publisher;
#[cfg(test)]
mod tests;
mod treatment;

use std::sync::Arc;
use std::time::Duration;

pub use builder::Builder;
pub use call::Call;
pub use error::{Error, Injected, SetupError};
pub use inbox::Inbox;
pub use publisher::Publisher;
pub(super) use treatment::{Reorder, Treatment};

use super::controller::Handle;
use super::engine::Engine;
use crate::model::Message;

/// Applies the faults that operators arm to one agent's messages and calls.
///
/// While nothing is armed, or the bus cannot be reached, traffic passes unchanged.
/// Clones share one connection. Its async methods need a Tokio runtime with the timer enabled.
#[derive(Clone)]
pub struct Interceptor {
    engine: Arc<Engine>,
    /// Absent when no bus is set.
    connection: Option<Arc<Handle>>,
    sends_receipts: bool,
}

impl Interceptor {
    /// Starts to set one up for the agent that `--agent` will select by this name.
    pub fn builder(agent: &str) -> Builder {
        Builder::new(agent)
    }

    /// Wraps the function that sends this agent's messages.
    pub fn publisher<F, Fut, T, E>(&self, send: F) -> Publisher<F>
    where
        F: Fn(Message) -> Fut + Send + Sync + 'static,
        Fut: Future<Output = Result<T, E>> + Send,
    {
        Publisher::new(self.clone(), send)
    }

    /// Creates an [`Inbox`], through which one consumer receives its messages.
    pub fn inbox(&self) -> Inbox {
        Inbox::new(self.clone())
    }

    /// Waits until it is connected and knows what is armed. An agent need not wait for that.
    ///
    /// # Errors
    /// If no bus is set, or with the cause if it is still not connected after `timeout`.
    pub async fn ready(&self, timeout: Duration) -> Result<(), SetupError> {
        let Some(connection) = &self.connection else {
            return Err(SetupError::new("no bus is set; call `bus` or set FAULTDECK_BUS"));
        };
        connection.ready(timeout).await.map_err(SetupError::new)
    }

    /// Ends its faults, reports their final counts and says goodbye. Dropping the last clone
    /// does the same in the background.
    pub async fn shutdown(&self) {
        if let Some(connection) = &self.connection {
            connection.shutdown().await;
        }
    }
}

impl std::fmt::Debug for Interceptor {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Interceptor").finish_non_exhaustive()
    }
}
