//! Builds the answers for MCP transports in which an answer is a message, not an HTTP response.

use bytes::Bytes;
use serde_json::Value;
use tokio::time::Instant;

use super::{Plan, PublishedCall, Refusal};
use crate::fault::error::Problem;
use crate::fault::truncate::{Ending, first_half};

impl Plan {
    pub fn refusal_message(&self, refusal: &Refusal, entry: &mut PublishedCall) -> Bytes {
        entry.refused(refusal);
        refusal.problem.body(self.api, &self.rpc_id).into()
    }

    /// The server did not take the call, but answered with this HTTP status.
    pub fn failure_message(&self, status: u16, entry: &mut PublishedCall) -> Bytes {
        let message = format!("the call did not reach the tool: HTTP status {status}");
        entry.failed(status, &message, &Value::Null);
        Problem::new(502, &message).body(self.api, &self.rpc_id).into()
    }

    /// Applies the faults to the server's `answer`, including any delay. `sent` is when the call
    /// was sent.
    pub async fn answer_message(
        &self,
        answer: Bytes,
        sent: Instant,
        entry: &mut PublishedCall,
    ) -> Bytes {
        self.stretch(sent, Instant::now()).await;
        if self.loses_ack()
            && let Some(refusal) =
                self.lose_ack(&serde_json::from_slice(&answer).unwrap_or_default())
        {
            return self.refusal_message(&refusal, entry);
        }
        let answer = self.rewrite(&answer).await.unwrap_or(answer);
        match self.truncate() {
            Some(Ending::Error) => Problem::overloaded().body(self.api, &self.rpc_id).into(),
            Some(Ending::Cut | Ending::Silent) => {
                entry.failed(502, "the response was cut short", &Value::Null);
                first_half(&answer)
            }
            None => answer,
        }
    }
}
