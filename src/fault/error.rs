//! The failures that faults report, in the shape of each API.

use std::time::Duration;

use serde_json::{Value, json};

use super::api::{Api, sse};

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
    Failure { status: problem.status, body: problem.body(Api::Chat, &Value::Null) }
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

    /// A tool's failure is a successful exchange to MCP, but an upstream that is gone is not.
    pub fn http_status(&self, api: Api) -> u16 {
        if api == Api::Mcp && self.status != 502 { 200 } else { self.status }
    }

    /// `rpc_id` is that of the request, for MCP.
    pub fn body(&self, api: Api, rpc_id: &Value) -> String {
        let Self { status, message, .. } = self;
        let (kind, code, anthropic_kind) = match status {
            400 => ("invalid_request_error", "context_length_exceeded", "invalid_request_error"),
            429 => ("requests", "rate_limit_exceeded", "rate_limit_error"),
            502 => ("server_error", "bad_gateway", "api_error"),
            503 => ("server_error", "service_unavailable", "api_error"),
            504 => ("server_error", "timeout", "timeout_error"),
            529 => ("server_error", "overloaded", "overloaded_error"),
            _ => ("server_error", "internal_error", "api_error"),
        };
        let body = match api {
            Api::Anthropic => {
                // Frameworks know an overflow by these words.
                let lead = if *status == 400 { "prompt is too long: " } else { "" };
                let error = json!({"type": anthropic_kind, "message": format!("{lead}{message}")});
                json!({"type": "error", "error": error, "request_id": "req_faultdeck"})
            }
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
            Api::Chat | Api::Responses | Api::Plain => {
                json!({"error": {"message": message, "type": kind, "param": null, "code": code}})
            }
        };
        body.to_string()
    }

    /// For a stream that has already begun.
    pub fn event(&self, api: Api, rpc_id: &Value) -> Vec<u8> {
        let body = self.body(api, rpc_id);
        match api {
            Api::Chat | Api::Mcp | Api::Rpc => sse::event(None, &body),
            Api::Responses => {
                sse::event(Some("error"), &body.replacen('{', r#"{"type":"error","#, 1))
            }
            Api::Anthropic | Api::Plain => sse::event(Some("error"), &body),
        }
    }
}
