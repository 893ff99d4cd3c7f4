//! MCP sessions whose handshake was replayed, so that the real server does not know them.
//!
//! The client gets a session id made by faultdeck. A session is opened on the server only when a
//! call has to be fetched, so a replay with no misses never contacts the server.

use std::sync::Arc;

use bytes::Bytes;
use hashlink::LruCache;
use http_body_util::BodyExt;
use hyper::header::{CONTENT_ENCODING, CONTENT_LENGTH, HeaderMap, HeaderValue};
use hyper::http::request::Parts;
use hyper::{Method, Request, Response, StatusCode};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::OnceCell;

use super::replay;
use crate::intercept::http::body::Body;
use crate::intercept::http::incoming::Incoming;
use crate::intercept::http::resumption::{PROTOCOL_VERSION, SESSION, is_mcp};
use crate::intercept::http::server::Server;

/// Past this many, the one that has been idle longest is forgotten.
const MAX_SESSIONS: usize = 1000;
const INITIALIZED: &str = r#"{"jsonrpc":"2.0","method":"notifications/initialized"}"#;
const METHOD_NOT_FOUND: i32 = -32601;

pub struct Sessions(Mutex<LruCache<HeaderValue, Arc<Session>>>);

pub struct Session {
    /// The client's `initialize` request.
    handshake: Bytes,
    /// The server's id for it, which is absent if the server gives none.
    real: OnceCell<Option<HeaderValue>>,
}

impl Sessions {
    pub fn new() -> Self {
        Self(Mutex::new(LruCache::new(MAX_SESSIONS)))
    }

    /// Returns the new session's id.
    pub fn open(&self, handshake: Bytes) -> Option<HeaderValue> {
        let id = HeaderValue::try_from(format!("faultdeck-{:032x}", fastrand::u128(..))).ok()?;
        self.0.lock().insert(id.clone(), Arc::new(Session { handshake, real: OnceCell::new() }));
        Some(id)
    }

    pub fn of(&self, headers: &HeaderMap) -> Option<Arc<Session>> {
        self.0.lock().get(headers.get(SESSION)?).cloned()
    }
}

impl Session {
    pub fn is_on_server(&self) -> bool {
        self.real.initialized()
    }

    /// Makes `head` name the server's own session, which is opened first if need be.
    pub async fn enter(&self, head: &mut Parts, server: &Server) -> Result<(), String> {
        head.headers.remove(SESSION);
        let real = self.real.get_or_try_init(|| self.shake_hands(head, server)).await?;
        if let Some(id) = real {
            head.headers.insert(SESSION, id.clone());
        }
        Ok(())
    }

    /// Opens a session on the server. It uses the headers in `head`, which have the newest
    /// credentials.
    async fn shake_hands(
        &self,
        head: &Parts,
        server: &Server,
    ) -> Result<Option<HeaderValue>, String> {
        let post = |body: Bytes| {
            let mut request = Request::from_parts(head.clone(), Body::whole(body));
            for name in
                [CONTENT_LENGTH.as_str(), CONTENT_ENCODING.as_str(), "mcp-method", "mcp-name"]
            {
                request.headers_mut().remove(name);
            }
            request
        };
        let mut initialize = post(self.handshake.clone());
        initialize.headers_mut().remove(PROTOCOL_VERSION);
        let (answer, mut body) = server.forward(initialize).await?.into_parts();
        if !answer.status.is_success() {
            return Err(format!(
                "the MCP server refused a new session with status {}",
                answer.status
            ));
        }
        // The server has dealt with the request once its answer begins.
        body.frame().await;
        let (id, mut initialized) = (answer.headers.get(SESSION), post(INITIALIZED.into()));
        if let Some(id) = id {
            initialized.headers_mut().insert(SESSION, id.clone());
        }
        server.forward(initialized).await?;
        Ok(id.cloned())
    }
}

/// If this request only keeps a session going, such as a ping, returns what a server would answer.
/// Such requests depend on timing, so they are never recorded. `rpc` is the request's JSON-RPC
/// message, or null.
pub fn answer_to_upkeep(head: &Parts, rpc: &Value) -> Option<Response<Incoming>> {
    let reply = |name: &str, value: Value| {
        replay::json(StatusCode::OK, &json!({"jsonrpc": "2.0", "id": rpc["id"], name: value}))
    };
    Some(match (&head.method, rpc["method"].as_str()) {
        (&Method::GET, _) if is_mcp(&head.headers) => {
            replay::whole(StatusCode::METHOD_NOT_ALLOWED, "")
        }
        (&Method::DELETE, _) if is_mcp(&head.headers) => replay::whole(StatusCode::OK, ""),
        _ if rpc.is_null() => return None,
        (_, Some("ping")) if is_mcp(&head.headers) => reply("result", json!({})),
        (_, Some("subscriptions/listen")) => reply(
            "error",
            json!({"code": METHOD_NOT_FOUND, "message": "a cassette has no subscriptions"}),
        ),
        (_, Some(_)) if rpc.get("id").is_some() => return None,
        _ => replay::whole(StatusCode::ACCEPTED, ""),
    })
}
