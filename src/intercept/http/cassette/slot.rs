//! A cassette in front of one upstream: decides whether a request is replayed, fetched or refused.

use std::sync::Arc;

use bytes::Bytes;
use hyper::header::{ACCEPT_ENCODING, HeaderValue};
use hyper::http::request::Parts;
use hyper::{Request, Response};
use serde_json::Value;
use tokio::task::spawn_blocking;
use tokio::time::Instant;

use super::draft::Draft;
use super::format::Call;
use super::miss::Miss;
use super::question::Question;
use super::sessions::{Sessions, answer_to_upkeep};
use super::{Cassette, replay};
use crate::intercept::http::body::Body;
use crate::intercept::http::coding::Decoder;
use crate::intercept::http::incoming::Incoming;
use crate::intercept::http::notices;
use crate::intercept::http::resumption::{Bookmark, SESSION, Suspended, opens_channel};
use crate::intercept::http::server::Server;
use crate::intercept::sidecar::{BUDGET, MAX_BODY_BYTES};

type Outcome = Result<Response<Incoming>, String>;

pub struct Slot {
    pub(super) cassette: Cassette,
    variable: Option<String>,
    sessions: Sessions,
    pub(super) suspended: Arc<Suspended<Draft>>,
}

impl Slot {
    pub fn new(cassette: Cassette, variable: Option<&str>) -> Self {
        let variable = variable.map(str::to_owned);
        Self { cassette, variable, sessions: Sessions::new(), suspended: Arc::default() }
    }

    pub async fn exchange(self: &Arc<Self>, server: &Server, request: Request<Body>) -> Outcome {
        let (head, body) = request.into_parts();
        if opens_channel(&head) {
            let reason = "MCP's older transport at /sse cannot be recorded; use streamable HTTP";
            return self.bypass(server, Request::from_parts(head, body), reason).await;
        }
        let held = body.held().cloned();
        let content = async {
            let content = Decoder::new(&head.headers)?.whole(&held?, BUDGET.open_account()).await?;
            // Copy it to release the memory budget, because an MCP session keeps its handshake.
            Some(Bytes::copy_from_slice(&content))
        };
        let Some(content) = content.await else {
            let limit = MAX_BODY_BYTES >> 20;
            let reason =
                format!("a request over {limit} MiB or in an unknown encoding cannot be recorded");
            return self.bypass(server, Request::from_parts(head, body), &reason).await;
        };
        let (target, variable) = (server.target().clone(), self.variable.clone());
        let reading = spawn_blocking(move || {
            (Question::read(&head, &content, &target, variable), head, content)
        });
        let (question, head, content) = reading.await.map_err(|error| error.to_string())?;
        if let Some(answer) = answer_to_upkeep(&head, question.rpc()) {
            return Ok(self.keep_up(server, head, body).await.unwrap_or(answer));
        }
        match self.cassette.take(&question) {
            Some(call) => Ok(self.replay(server, call, &question, content)),
            None if self.cassette.is_offline() => {
                Ok(self.refuse(&question.name, &self.cassette.explain(&question), question.rpc()))
            }
            None => self.fetch(server, head, body, question).await,
        }
    }

    fn replay(
        &self,
        server: &Server,
        call: Call,
        question: &Question,
        content: Bytes,
    ) -> Response<Incoming> {
        let mut response = replay::answer(call, question.asked.json(), &server.target().origin());
        server.keep_redirect_here(response.headers_mut());
        if response.headers_mut().remove(SESSION).is_some()
            && question.rpc()["method"] == "initialize"
            && let Some(id) = self.sessions.open(content)
        {
            response.headers_mut().insert(SESSION, id);
        }
        response
    }

    fn refuse(&self, name: &str, miss: &Miss, rpc: &Value) -> Response<Incoming> {
        replay::miss(&format!("faultdeck: {}", self.cassette.note_miss(name, miss)), rpc)
    }

    /// For a request that no cassette can hold.
    async fn bypass(&self, server: &Server, request: Request<Body>, reason: &str) -> Outcome {
        if self.cassette.is_offline() {
            return Ok(self.refuse("the upstream", &Miss::because(reason), &Value::Null));
        }
        notices::warn(reason.to_owned());
        server.forward(request).await
    }

    async fn fetch(
        self: &Arc<Self>,
        server: &Server,
        mut head: Parts,
        body: Body,
        question: Question,
    ) -> Outcome {
        let session = self.sessions.of(&head.headers);
        if let Some(session) = &session {
            session.enter(&mut head, server).await?;
        }
        head.headers.insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));
        let (sent, bookmark) = (Instant::now(), Bookmark::of(&head.headers));
        let begin = move |answer: &_| Draft::begin(question, answer, sent, bookmark);
        let mut response = self.record(server, Request::from_parts(head, body), begin).await?;
        if session.is_some() {
            response.headers_mut().remove(SESSION);
        }
        Ok(response)
    }

    /// The server's answer to a request that keeps a session going, if there is a server to ask.
    async fn keep_up(
        self: &Arc<Self>,
        server: &Server,
        mut head: Parts,
        body: Body,
    ) -> Option<Response<Incoming>> {
        match self.sessions.of(&head.headers) {
            _ if self.cassette.is_offline() => return None,
            Some(session) if session.is_on_server() => {
                session.enter(&mut head, server).await.ok()?;
            }
            Some(_) => return None,
            None => {}
        }
        let Some(draft) = self.suspended.resume(&head) else {
            return server.forward(Request::from_parts(head, body)).await.ok();
        };
        head.headers.insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));
        let go_on =
            |answer: &hyper::http::response::Parts| answer.status.is_success().then_some(draft);
        self.record(server, Request::from_parts(head, body), go_on).await.ok()
    }
}
