//! The failures that faults report, in the shape of each API.

use std::time::Duration;

use serde_json::{Value, json};

use super::api::{Api, ErrorReply, Trouble, sse};

const RETRY_AFTER: Duration = Duration::from_secs(1);
/// What MCP's SDKs report when a request times out.
const RPC_TIMEOUT: i32 = -32001;

/// A [`Problem`] in the shape of the OpenAI API.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Failure {
    pub status: u16,
    pub body: String,
}

pub fn failure(problem: &Problem) -> Failure {
    Failure { status: problem.status, body: problem.body(Api::CHAT, &Value::Null) }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Problem {
    pub status: u16,
    pub message: String,
    pub retry_after: Option<Duration>,
}

impl Problem {
    pub fn new(status: u16, message: &str) -> Self {
        Self { status, message: message.to_owned(), retry_after: None }
    }

    pub fn injected(status: u16, message: &str) -> Self {
        Self::new(status, &format!("{message} (injected by faultdeck)"))
    }

    /// What a `lost-ack` fault reports.
    pub fn lost_ack() -> Self {
        Self::injected(504, "The request timed out")
    }

    /// What an `error` fault with this `--status` reports.
    pub fn of_status(status: Option<&str>) -> Self {
        match status {
            Some("429") => {
                Self { retry_after: Some(RETRY_AFTER), ..Self::injected(429, "Rate limit reached") }
            }
            Some("503") => Self::injected(503, "The service is unavailable"),
            Some("529") => Self::overloaded(),
            Some("context") => {
                Self::injected(400, "The request exceeds this model's maximum context length")
            }
            _ => Self::injected(500, "The server had an error"),
        }
    }

    pub fn overloaded() -> Self {
        Self::injected(529, "The service is overloaded")
    }

    fn trouble(&self) -> Trouble<'_> {
        Trouble { status: self.status, message: &self.message, retry_after: self.retry_after }
    }

    /// The problem in the shape of `api`. `rpc_id` is that of the request, for MCP.
    pub fn reply(&self, api: Api, rpc_id: &Value) -> ErrorReply {
        let Self { status, message, .. } = self;
        let body = match api {
            Api::Model(dialect) => return dialect.error(self.trouble()),
            Api::Plain => return self.reply(Api::CHAT, rpc_id),
            Api::Mcp if !matches!(status, 502 | 504) => {
                let content =
                    json!([{"type": "text", "text": format!("Error {status}: {message}")}]);
                let result = json!({"resultType": "complete", "content": content, "isError": true});
                json!({"jsonrpc": "2.0", "id": rpc_id, "result": result})
            }
            Api::Mcp | Api::Rpc => {
                let code = if *status == 504 { RPC_TIMEOUT } else { -32603 };
                json!({"jsonrpc": "2.0", "id": rpc_id, "error": {"code": code, "message": message}})
            }
        };
        // MCP reports a tool's failure with HTTP 200. An unreachable upstream is still a 502.
        let status = if api == Api::Mcp && *status != 502 { 200 } else { *status };
        ErrorReply { status, body, header: None }
    }

    pub fn body(&self, api: Api, rpc_id: &Value) -> String {
        self.reply(api, rpc_id).body.to_string()
    }

    /// The problem as an error event, for a stream that has already begun.
    pub fn event(&self, api: Api, rpc_id: &Value) -> Vec<u8> {
        match api {
            Api::Model(dialect) => dialect.error_event(self.trouble()),
            Api::Mcp | Api::Rpc => sse::event(None, &self.body(api, rpc_id)),
            Api::Plain => sse::event(Some("error"), &self.body(api, rpc_id)),
        }
    }
}
