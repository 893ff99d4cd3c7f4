//! Rewrites A2A agent cards to point at the sidecar, because a client calls the URL in the card.

use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::header::{
    CONTENT_ENCODING, CONTENT_LENGTH, ETAG, HOST, IF_MODIFIED_SINCE, IF_NONE_MATCH,
};
use hyper::http::request::Parts;
use hyper::http::uri::Authority;
use hyper::{Method, Response, Uri};
use indexmap::IndexSet;
use parking_lot::Mutex;
use serde_json::Value;

use super::body::Body;
use super::coding::{Decoder, accept_only_readable};
use super::incoming::Incoming;
use super::notices;
use super::target::{Target, climbs, is_under};
use crate::fault::api;
use crate::intercept::sidecar::BUDGET;
use crate::model::text::shorten;

/// Where the versions of A2A have the public card and the extended one.
const PATH_ENDINGS: [&str; 6] = [
    "agent-card.json",
    "/agent.json",
    "/agent-card",
    "/extendedAgentCard",
    "/authenticatedExtendedCard",
    "/v1/card",
];
const RPC_METHODS: [&str; 2] = ["GetExtendedAgentCard", "getAuthenticatedExtendedCard"];
const MAX_RPC_REQUEST_BYTES: usize = 512;
const MAX_CARD_BYTES: usize = 1 << 20;
const INTERFACE_LISTS: [&str; 4] = [
    "supportedInterfaces",
    "supported_interfaces",
    "additionalInterfaces",
    "additional_interfaces",
];
const TRANSPORTS: [&str; 5] = [
    "protocolBinding",
    "protocol_binding",
    "transport",
    "preferredTransport",
    "preferred_transport",
];
/// Goes before the path of an interface that is outside the upstream's own path.
const AT_ORIGIN: &str = "/.faultdeck/a2a";
const MAX_OUTSIDE_PATHS: usize = 1000;

/// The paths outside the upstream's base path that its agent cards have listed. The sidecar
/// forwards to no other path outside the base path.
#[derive(Default)]
pub struct Cards(Mutex<IndexSet<String>>);

pub fn is_asked_for(head: &Parts, body: &[u8]) -> bool {
    if head.method == Method::GET {
        return PATH_ENDINGS.iter().any(|ending| head.uri.path().ends_with(ending));
    }
    body.len() <= MAX_RPC_REQUEST_BYTES
        && std::str::from_utf8(body)
            .is_ok_and(|text| RPC_METHODS.iter().any(|method| text.contains(method)))
}

/// If this request asks for an agent card, changes its headers so that the card comes in full and
/// in a readable encoding. Returns the URL at which the caller reaches the sidecar.
pub fn prepare(head: &mut Parts, body: &[u8]) -> Option<String> {
    if !is_asked_for(head, body) {
        return None;
    }
    accept_only_readable(&mut head.headers);
    // Bypass the caller's cached copy, which may name another port.
    head.headers.remove(IF_NONE_MATCH);
    head.headers.remove(IF_MODIFIED_SINCE);
    Some(format!("http://{}", Authority::try_from(head.headers.get(HOST)?.as_bytes()).ok()?))
}

impl Cards {
    /// Where a request for `uri` goes.
    pub fn locate(&self, target: &Target, uri: &Uri) -> Result<Uri, &'static str> {
        let marked = uri.path_and_query().filter(|_| uri.authority().is_none());
        let Some(rest) = marked.and_then(|it| it.as_str().strip_prefix(AT_ORIGIN)) else {
            return target.locate(uri);
        };
        let is_named = self.0.lock().iter().any(|path| is_under(rest, path));
        if !is_named || !rest.starts_with('/') || climbs(rest) {
            return Err("no agent card has named this path; fetch the card through the sidecar");
        }
        target.at_origin(&rest.parse().map_err(|_| "the path is not valid")?)
    }

    /// Rewrites the agent card in `response` to point at `own_url`. Other responses pass unchanged.
    pub async fn lead_here(
        &self,
        response: Response<Incoming>,
        target: &Target,
        own_url: &str,
    ) -> Response<Incoming> {
        if !response.status().is_success() || super::watch::is_event_stream(response.headers()) {
            return response;
        }
        let ((mut head, body), account) = (response.into_parts(), BUDGET.open_account());
        let mut body = Body::hold(body, account, std::future::pending()).await;
        let held = body.held().cloned();
        let content = async { Decoder::new(&head.headers)?.whole(&held?, account).await }.await;
        if let Some(card) = content.and_then(|content| self.rewritten(&content, target, own_url)) {
            for name in [CONTENT_ENCODING, CONTENT_LENGTH, ETAG] {
                head.headers.remove(name);
            }
            body = Body::whole(card);
        }
        Response::from_parts(head, Incoming::Local(body.boxed_unsync()))
    }

    /// `None` if `body` holds no card, or one that needs no change.
    fn rewritten(&self, body: &[u8], target: &Target, own_url: &str) -> Option<Bytes> {
        let (_, mut whole) = api::parse(Some(body).filter(|it| it.len() <= MAX_CARD_BYTES)?)?;
        let is_rpc = whole.get("jsonrpc").is_some();
        let card = if is_rpc { whole.get_mut("result")? } else { &mut whole };
        card.get("skills").or(card.get("capabilities"))?;
        let mut is_changed = self.lead_interface(card, target, own_url).is_some();
        for list in INTERFACE_LISTS {
            for interface in card.get_mut(list).and_then(Value::as_array_mut).into_iter().flatten()
            {
                is_changed |= self.lead_interface(interface, target, own_url).is_some();
            }
        }
        if !is_changed {
            return None;
        }
        let signatures = card.as_object_mut()?.shift_remove("signatures");
        if signatures.is_some_and(|it| it.get(0).is_some()) {
            notices::warn(
                "an agent card now names the sidecar, so it has lost its signatures; a client that verifies them will refuse it".to_owned(),
            );
        }
        Some(whole.to_string().into())
    }

    /// Points the URL of one interface at the sidecar. `None` if it is left unchanged.
    fn lead_interface(&self, interface: &mut Value, target: &Target, own_url: &str) -> Option<()> {
        let url = interface.get("url")?.as_str()?;
        let transport = TRANSPORTS.iter().find_map(|name| interface[name].as_str());
        let is_grpc = transport.is_some_and(|it| it.eq_ignore_ascii_case("grpc"));
        let Some(path) = target.path_in(url).filter(|_| !is_grpc) else {
            warn_of_bypass(url, is_grpc);
            return None;
        };
        interface["url"] = if is_under(path, target.base()) {
            format!("{own_url}{path}")
        } else {
            let mut paths = self.0.lock();
            paths.insert(path.split('?').next()?.trim_end_matches('/').to_owned());
            let excess = paths.len().saturating_sub(MAX_OUTSIDE_PATHS);
            paths.drain(..excess);
            format!("{own_url}{AT_ORIGIN}{}{path}", if path.starts_with('/') { "" } else { "/" })
        }
        .into();
        Some(())
    }
}

/// Warns that calls to `url` bypass the sidecar. Only the host is logged, because the rest of a URL
/// may hold a key.
fn warn_of_bypass(url: &str, is_grpc: bool) {
    let address = url.split_once("://").map_or(url, |it| it.1).split(['/', '?']).next();
    let host = shorten(address.and_then(|it| it.rsplit('@').next()).unwrap_or_default(), 80);
    let reason = if is_grpc {
        "the sidecar does not speak gRPC, so have the client choose another transport"
    } else {
        "it is not the upstream, so give that address as the agent's URL"
    };
    notices::warn(format!(
        "an agent card has an interface at {host}, and calls to it go past the sidecar; {reason}"
    ));
}
