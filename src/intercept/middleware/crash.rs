//! The `crash` fault.

use std::sync::Arc;
use std::time::Duration;

use super::Interceptor;
use crate::fault::{Effect, Traffic};
use crate::model::{Message, Point};

const REPORT_PATIENCE: Duration = Duration::from_secs(1);
const REPORT_POLL: Duration = Duration::from_millis(10);

impl Interceptor {
    /// Whether a `crash` fault hits `message`. Call it after the message's side effect and before
    /// its commit. If it returns true, the hit has been reported: exit the process without
    /// committing.
    ///
    /// The fault is refused unless [`Builder::allow`](super::Builder::allow) names it.
    #[must_use]
    pub async fn should_crash(&self, message: &Message) -> bool {
        let is_crash = |effect: &Effect| matches!(effect, Effect::Crash);
        let mut pending_hits = self.engine.pending_hits_among(
            is_crash,
            &Traffic::message(Point::Consume, message),
            None,
        );
        let Some(pending_hit) = pending_hits.pop() else { return false };
        pending_hit.count_hit();
        if let Some(connection) = &self.connection {
            let taken = async {
                while pending_hit.is_unreported() {
                    tokio::time::sleep(REPORT_POLL).await;
                }
                // The controller sends the counts just after it has taken them.
                tokio::time::sleep(REPORT_POLL).await;
            };
            let _ = tokio::time::timeout(REPORT_PATIENCE, taken).await;
            let telemetry = Arc::clone(&connection.telemetry);
            let _ = tokio::task::spawn_blocking(move || telemetry.flush(REPORT_PATIENCE)).await;
        }
        true
    }
}
