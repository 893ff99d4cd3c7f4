//! One request and its response.

use std::sync::Arc;

use bytes::Bytes;
use hyper::header::{self, HeaderMap};
use hyper::http::request::Parts;
use hyper::{Method, Response};
use serde_json::{Value, json};
use tokio::task::spawn_blocking;
use tokio::time::Instant;

use super::body::Body;
use super::cards::{self, Cards};
use super::cassette::{Delivery, Took};
use super::channel::Channels;
use super::coding::{Decoder, accept_only_readable};
use super::failures::{bad_request, refuse, unreachable};
use super::incoming::Incoming;
use super::resumption::{Bookmark, OpenCall, Resumable, Suspended, is_mcp, opens_channel};
use super::watch::Watch;
use super::{Upstream, lost_ack, tamper};
use crate::fault::api::{self, Api, Request};
use crate::fault::json;
use crate::intercept::secrets::masked;
use crate::intercept::sidecar::{
    Account, BUDGET, Caller, FREE_BYTES, Plan, PublishedCall, STORED, Sidecar,
};
use crate::intercept::telemetry::fingerprint;

const MAX_NAME_BYTES: usize = 256;

pub struct Route {
    pub sidecar: Sidecar,
    pub upstream: Upstream,
    pub channels: Arc<Channels>,
    pub cards: Arc<Cards>,
    pub suspended: Arc<Suspended<OpenCall>>,
}

impl Route {
    pub async fn exchange(self: &Arc<Self>, request: hyper::Request<Incoming>) -> Response<Body> {
        let (mut head, body) = request.into_parts();
        let (target, channel) = (self.upstream.target(), self.channels.announced(&head.uri));
        let located = match &channel {
            _ if head.method == Method::CONNECT => Err("faultdeck opens no tunnels"),
            Some(_) => target.at_origin(&head.uri),
            None => self.cards.locate(target, &head.uri),
        };
        head.uri = match caller(&head.headers).and(located) {
            Ok(uri) => uri,
            Err(reason) => return bad_request(reason),
        };
        if opens_channel(&head) {
            return Box::pin(self.channels.open(&self.sidecar, &self.upstream, head, body)).await;
        }
        // An MCP client opens its stream of notifications, or ends its session.
        let is_mcp_session = head.method != Method::POST && is_mcp(&head.headers);
        if is_mcp_session && let Some(call) = self.suspended.resume(&head) {
            return Box::pin(self.resume(head, call)).await;
        }
        let is_unseen = !self.sidecar.has_bus() || is_mcp_session;
        if is_unseen && !self.upstream.has_cassette() {
            return self.pass(head, Body::relay(body)).await;
        }
        let account = BUDGET.open_account();
        let body = Body::hold(body, account, std::future::pending()).await;
        if body.is_broken() {
            return bad_request("the request's body was cut short");
        }
        if is_unseen {
            return self.pass(head, body).await;
        }
        let begun = self.read(&head, body.held().cloned(), account, channel.is_some()).await;
        match (begun, channel) {
            (Some((entry, plan)), Some(channel)) if plan.api.is_rpc() => {
                let request = hyper::Request::from_parts(head, body);
                Box::pin(channel.call(self.upstream.clone(), request, entry, plan)).await
            }
            (Some((entry, plan)), _) => self.call(head, body, entry, plan).await,
            (None, channel) => {
                if let Some(channel) = channel
                    && let Some(id) = api::cancelled_call(&body.start)
                {
                    channel.cancel(&id);
                }
                self.pass(head, body).await
            }
        }
    }

    /// Reads the request and, if it is a call, publishes it and plans its faults. `body` is `None`
    /// if it could not be buffered.
    async fn read(
        self: &Arc<Self>,
        head: &Parts,
        body: Option<Bytes>,
        account: Account,
        on_channel: bool,
    ) -> Option<(PublishedCall, Plan)> {
        let readable = async {
            let content = Decoder::new(&head.headers)?.whole(&body?, account).await?;
            Some((account.workspace(content.len()).await?, content))
        };
        let Some((workspace, content)) = readable.await else {
            self.sidecar.count_unread();
            return self.begin(head, None, account, on_channel);
        };
        if content.len() <= FREE_BYTES {
            return self.begin(head, Some(content), account, on_channel);
        }
        // Parse a long request on another thread, so as not to block this lane's other calls.
        let (route, head) = (Arc::clone(self), head.clone());
        let reading = spawn_blocking(move || {
            let _workspace = workspace;
            route.begin(&head, Some(content), account, on_channel)
        });
        reading.await.ok()?
    }

    fn begin(
        &self,
        head: &Parts,
        content: Option<Bytes>,
        account: Account,
        on_channel: bool,
    ) -> Option<(PublishedCall, Plan)> {
        let mut request = Request::read(head.uri.path(), content.as_deref())?;
        let api = request.api;
        if request.api == Api::Plain {
            request.news = describe(head, content.as_deref());
        } else if request.api == Api::Rpc && !on_channel {
            // The server may not be an MCP server, and may stream many answers.
            request.api = Api::Plain;
        }
        let (mut entry, plan) = self.sidecar.begin(
            &caller(&head.headers).ok()?,
            &request,
            &content.unwrap_or_default(),
            account,
        )?;
        // Faults treat any JSON-RPC call as plain HTTP, but its answer is read as JSON-RPC.
        entry.api = api;
        Some((entry, plan))
    }

    /// Forwards a request that is not a call. No fault applies to it, and no event is published.
    async fn pass(&self, head: Parts, body: Body) -> Response<Body> {
        match self.fetch(head, body).await {
            Ok(response) => response.map(Body::relay),
            Err(cause) => unreachable(&cause, Api::Plain, &Value::Null),
        }
    }

    async fn call(
        &self,
        mut head: Parts,
        mut body: Body,
        mut entry: PublishedCall,
        mut plan: Plan,
    ) -> Response<Body> {
        if let Err(refusal) = plan.admit(&mut entry).await {
            return refuse(&refusal, &mut entry, &plan);
        }
        if let Some(changed) = plan.changed_request.take() {
            head.headers.remove(header::CONTENT_ENCODING);
            head.headers.insert(header::CONTENT_LENGTH, changed.len().into());
            body = Body::whole(changed);
        }
        if let Some(amended) = body.held().and_then(|held| STORED.amended(plan.api, held)) {
            head.headers.insert(header::CONTENT_LENGTH, amended.len().into());
            body = Body::whole(amended);
        }
        entry.meter.start(plan.api, head.uri.path(), &body.start);
        accept_only_readable(&mut head.headers);
        if self.upstream.has_cassette() {
            head.extensions.insert(delivery(&plan));
        }
        let is_in_mcp = plan.api == Api::Mcp || (entry.api == Api::Rpc && is_mcp(&head.headers));
        let bookmark = is_in_mcp.then(|| Bookmark::of(&head.headers));
        let (sent, wants_body) = (Instant::now(), head.method != Method::HEAD);
        let (head, body) = match self.fetch(head, body).await {
            Ok(response) => response.into_parts(),
            Err(cause) => {
                entry.meter.cancel();
                entry.failed(502, &cause, &Value::Null);
                return unreachable(&cause, plan.api, &plan.rpc_id);
            }
        };
        // For a replayed answer, `--factor` multiplies the time that it took when it was recorded.
        let took = head.extensions.get::<Took>();
        let sent = took.and_then(|Took(took)| sent.checked_sub(*took)).unwrap_or(sent);
        let has_content = wants_body && !hyper::body::Body::is_end_stream(&body);
        if bookmark.is_none() && !plan.loses_ack() && !plan.touches_response() {
            let watch = Watch::new(entry, &head, plan.account, None);
            return Response::from_parts(head, Body::relay(body).watched(watch).await);
        }
        let call = OpenCall { entry, plan: Arc::new(plan) };
        Box::pin(self.answer((head, body), call, bookmark, sent, has_content)).await
    }

    /// Applies the faults to the upstream's response and forwards it. `bookmark` is set for MCP
    /// calls.
    async fn answer(
        &self,
        (mut head, body): (hyper::http::response::Parts, Incoming),
        OpenCall { mut entry, plan }: OpenCall,
        bookmark: Option<Bookmark>,
        sent: Instant,
        has_content: bool,
    ) -> Response<Body> {
        let (account, succeeded) = (plan.account, head.status.is_success());
        let resumable = bookmark.map(|it| Resumable::new(&self.suspended, it, &plan));
        if succeeded && plan.loses_ack() {
            return lost_ack::respond(head, body, entry, plan, resumable).await;
        }
        let body = if succeeded && has_content && plan.touches_response() {
            tamper::respond(&mut head, body, plan, sent, entry.meter.whole_usage()).await
        } else {
            plan.stretch(sent, Instant::now()).await;
            Body::relay(body)
        };
        let watch = Watch::new(entry, &head, account, resumable);
        Response::from_parts(head, body.watched(watch).await)
    }

    /// Handles an MCP client's request to resume the stream that will carry the answer to `call`.
    async fn resume(&self, mut head: Parts, mut call: OpenCall) -> Response<Body> {
        accept_only_readable(&mut head.headers);
        let (bookmark, sent) = (Bookmark::of(&head.headers), Instant::now());
        match self.fetch(head, Body::default()).await {
            Ok(response) => {
                self.answer(response.into_parts(), call, Some(bookmark), sent, true).await
            }
            Err(cause) => {
                call.entry.failed(502, &cause, &Value::Null);
                unreachable(&cause, Api::Plain, &Value::Null)
            }
        }
    }

    /// Sends the request upstream. An agent card in the response is rewritten to point at the
    /// sidecar.
    async fn fetch(&self, mut head: Parts, body: Body) -> Result<Response<Incoming>, String> {
        let Some(own_url) = cards::prepare(&mut head, &body.start) else {
            return self.upstream.send(hyper::Request::from_parts(head, body)).await;
        };
        Box::pin(async {
            let response = self.upstream.send(hyper::Request::from_parts(head, body)).await?;
            Ok(self.cards.lead_here(response, self.upstream.target(), &own_url).await)
        })
        .await
    }
}

fn caller(headers: &HeaderMap) -> Result<Caller<'_>, &'static str> {
    let mut caller = Caller::default();
    // One pass costs less than a look-up for each name.
    for (name, value) in headers.iter().filter(|(_, value)| !value.is_empty()) {
        let part = match name.as_str() {
            "x-faultdeck-agent" => &mut caller.agent,
            "x-faultdeck-conversation" => &mut caller.conversation,
            "x-faultdeck-call" => &mut caller.call,
            "mcp-session-id" => {
                caller.session = caller.session.or(value.to_str().ok());
                continue;
            }
            _ => continue,
        };
        let text =
            std::str::from_utf8(value.as_bytes()).ok().filter(|text| text.len() <= MAX_NAME_BYTES);
        part.get_or_insert(text.ok_or("an x-faultdeck header must be UTF-8 of at most 256 bytes")?);
    }
    Ok(caller)
}

fn delivery(plan: &Plan) -> Delivery {
    if plan.loses_ack() || plan.truncates() {
        Delivery::Lost
    } else if plan.touches_response() {
        Delivery::Changed
    } else {
        Delivery::Intact
    }
}

/// Describes a plain HTTP tool call for its event. The path and query are fingerprinted, because
/// they distinguish calls but may hold a key.
fn describe(head: &Parts, body: Option<&[u8]>) -> String {
    let target = head.uri.path_and_query().map_or("", |target| target.as_str());
    let is_form = head
        .headers
        .get(header::CONTENT_TYPE)
        .is_some_and(|kind| kind.as_bytes().starts_with(b"application/x-www-form"));
    let body = match body.map(|body| (body, json::document(body))) {
        Some((_, Some(text))) => text[json::root(text)].to_owned(),
        // A form may hold a key just as a query may, so it is fingerprinted too.
        Some((body, None)) if is_form || std::str::from_utf8(body).is_err() => {
            json!({"fingerprint": fingerprint(body)}).to_string()
        }
        Some((body, None)) => json::quoted(&masked(&String::from_utf8_lossy(body))),
        // Use a random fingerprint, so that two unread bodies do not look like a repeated call.
        None => json!({"fingerprint": fingerprint(&fastrand::u64(..).to_be_bytes())}).to_string(),
    };
    let (method, target) = (json::quoted(head.method.as_str()), fingerprint(target.as_bytes()));
    format!(r#"{{"method":{method},"url_fingerprint":"{target}","body":{body}}}"#)
}
