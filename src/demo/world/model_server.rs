//! A simulated model provider on loopback. It speaks OpenAI's chat completions and, as a real one
//! does, limits the tokens of all its callers together.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use bytes::Bytes;
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, Response};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::time::Instant;

use super::{Task, chance};
use crate::model::MAX_MESSAGE_BYTES;

pub const MODEL: &str = "simulated-model";
/// Each one-line instruction stands for a system prompt of this length.
const INSTRUCTION_TOKENS: usize = 380;
const BYTES_PER_TOKEN: usize = 4;
/// About twice what the fleet needs, and a burst that holds its opening backlog.
const TOKENS_PER_SECOND: f64 = 10_000.0;
const BURST_TOKENS: f64 = 70_000.0;
const ACCEPT_RETRY: Duration = Duration::from_millis(50);

struct Allowance {
    tokens: f64,
    at: Instant,
}

impl Allowance {
    /// Any request may overdraw it, and all wait until the debt is paid.
    fn spend(&mut self, tokens: usize) -> Result<(), Duration> {
        let refill = std::mem::replace(&mut self.at, Instant::now()).elapsed().as_secs_f64();
        self.tokens = BURST_TOKENS.min(self.tokens + refill * TOKENS_PER_SECOND);
        if self.tokens < 0.0 {
            return Err(Duration::from_secs_f64(-self.tokens / TOKENS_PER_SECOND));
        }
        self.tokens -= tokens as f64;
        Ok(())
    }
}

pub struct ModelServer {
    seed: u64,
    allowance: Mutex<Allowance>,
}

impl ModelServer {
    /// Its address, and the future that serves it.
    pub async fn bind(seed: u64) -> Result<(SocketAddr, impl Future<Output = ()>)> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await;
        let listener = listener.context("the simulated model cannot listen on loopback")?;
        let allowance = Mutex::new(Allowance { tokens: BURST_TOKENS, at: Instant::now() });
        Ok((listener.local_addr()?, Arc::new(Self { seed, allowance }).serve(listener)))
    }

    async fn serve(self: Arc<Self>, listener: TcpListener) {
        loop {
            let Ok((stream, _)) = listener.accept().await else {
                tokio::time::sleep(ACCEPT_RETRY).await;
                continue;
            };
            let server = Arc::clone(&self);
            tokio::spawn(async move {
                let service = service_fn(|request| server.respond(request));
                let _ = http1::Builder::new().serve_connection(TokioIo::new(stream), service).await;
            });
        }
    }

    async fn respond(
        &self,
        request: Request<Incoming>,
    ) -> hyper::http::Result<Response<Full<Bytes>>> {
        let response = Response::builder().header("content-type", "application/json");
        let error =
            |code, message| json!({"error": {"code": code, "message": message}}).to_string();
        let body = Limited::new(request.into_body(), MAX_MESSAGE_BYTES).collect().await;
        let body = body.map(http_body_util::Collected::to_bytes).unwrap_or_default();
        let mut chance = chance(self.seed, &body);
        let Some((task, input, instructions)) = read(&body) else {
            let message = "The simulated model knows only the demo's tasks";
            return response.status(400).body(error("invalid_request", message).into());
        };
        let answer = task.answer(&input, &mut chance).to_string();
        let prompt_tokens = instructions * INSTRUCTION_TOKENS + body.len() / BYTES_PER_TOKEN;
        let completion_tokens = answer.len() / BYTES_PER_TOKEN + chance.usize(20..60);
        let tokens = prompt_tokens + completion_tokens;
        let admitted = self.allowance.lock().spend(tokens);
        if let Err(wait) = admitted {
            let body = error("rate_limit_exceeded", "Rate limit reached for the simulated model");
            let wait = wait.as_millis() as u64 + 1;
            return response.status(429).header("retry-after-ms", wait).body(body.into());
        }
        tokio::time::sleep(Duration::from_millis(chance.u64(60..200))).await;
        let message = json!({"role": "assistant", "content": answer});
        let completion = json!({
            "object": "chat.completion",
            "model": MODEL,
            "choices": [{"index": 0, "message": message, "finish_reason": "stop"}],
            "usage": {"prompt_tokens": prompt_tokens, "completion_tokens": completion_tokens},
        });
        response.body(completion.to_string().into())
    }
}

/// The task and its input, which end the prompt, and how many instructions the prompt holds.
fn read(body: &[u8]) -> Option<(Task, Value, usize)> {
    let request: Value = serde_json::from_slice(body).ok()?;
    let messages = request["messages"].as_array()?;
    let [instruction, input] = messages.last_chunk()?;
    let task = Task::ALL.into_iter().find(|task| instruction["content"] == task.instruction())?;
    let instructions = messages.iter().filter(|message| message["role"] == "system").count();
    Some((task, serde_json::from_str(input["content"].as_str()?).ok()?, instructions))
}
