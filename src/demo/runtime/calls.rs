//! Single calls: to the model through the HTTP sidecar, and to tools through the interceptor.

use std::time::Duration;

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::Request;
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use serde_json::{Value, json};

use super::Agent;
use crate::demo::event::Incoming;
use crate::demo::world::{MODEL, Tool};
use crate::intercept::middleware::{Call, Error};

const GATEWAY_TIMEOUT: u16 = 504;

#[derive(Debug, thiserror::Error)]
pub enum CallError {
    /// The other side said no, so nothing happened.
    #[error("status {status}")]
    Refused { status: u16, retry_after: Option<Duration> },
    /// No usable answer came. It may have happened all the same.
    #[error("{0}")]
    Unknown(String),
}

impl CallError {
    pub fn timeout(limit: Duration) -> Self {
        Self::Unknown(format!("no answer in {limit:?}"))
    }

    fn unknown(cause: impl std::fmt::Display) -> Self {
        Self::Unknown(cause.to_string())
    }

    fn of_status(status: u16, retry_after: Option<Duration>) -> Self {
        match status {
            GATEWAY_TIMEOUT => Self::unknown("the gateway timed out"),
            _ => Self::Refused { status, retry_after },
        }
    }
}

#[derive(Clone)]
pub struct ModelClient {
    http: Client<HttpConnector, Full<Bytes>>,
    url: String,
}

impl ModelClient {
    pub fn new(base_url: &str) -> Self {
        let http = Client::builder(TokioExecutor::new()).build_http();
        Self { http, url: format!("{base_url}/v1/chat/completions") }
    }
}

impl Agent {
    /// The JSON object that the model answers with.
    pub async fn ask(&self, event: &Incoming, prompt: &[Value]) -> Result<Value, CallError> {
        let request = Request::post(&self.model.url)
            .header("content-type", "application/json")
            .header("x-faultdeck-agent", self.role.name())
            .header("x-faultdeck-conversation", &event.conversation)
            .header("x-faultdeck-call", &event.id)
            .body(json!({"model": MODEL, "messages": prompt}).to_string().into())
            .map_err(CallError::unknown)?;
        let response = self.model.http.request(request).await.map_err(CallError::unknown)?;
        let (head, body) = response.into_parts();
        let body = body.collect().await.map_err(CallError::unknown)?.to_bytes();
        if !head.status.is_success() {
            let wait = head.headers.get("retry-after-ms");
            let wait = wait.and_then(|millis| millis.to_str().ok()?.parse().ok());
            return Err(CallError::of_status(head.status.into(), wait.map(Duration::from_millis)));
        }
        let completion = first_object(&body)?;
        let content = completion["choices"][0]["message"]["content"].as_str();
        first_object(content.unwrap_or_default().as_bytes())
    }

    pub async fn use_tool(
        &self,
        event: &Incoming,
        tool: Tool,
        request: &Value,
    ) -> Result<Value, CallError> {
        let body = request.to_string();
        let call = Call::tool(tool.name(), &body).conversation(&event.conversation).id(&event.id);
        let answer = self.chaos.call(call, self.tools.perform(tool, request));
        match tokio::time::timeout(tool.timeout(), answer).await {
            Ok(Ok(answer)) => first_object(&answer),
            Ok(Err(Error::Injected(error))) => Err(CallError::of_status(error.status(), None)),
            Ok(Err(Error::Real(error))) => Err(CallError::unknown(error)),
            Err(_) => Err(CallError::timeout(tool.timeout())),
        }
    }
}

/// A model may go on talking after its answer.
fn first_object(text: &[u8]) -> Result<Value, CallError> {
    let first = serde_json::Deserializer::from_slice(text).into_iter::<Value>().next();
    let object = first.and_then(Result::ok).filter(Value::is_object);
    object.ok_or_else(|| CallError::unknown("the answer is not a JSON object"))
}
