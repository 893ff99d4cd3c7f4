//! The responses that a cassette gives.

use std::time::Duration;

use bytes::Bytes;
use futures_util::stream;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::Frame;
use hyper::header::{CONTENT_LENGTH, CONTENT_TYPE, HeaderName, HeaderValue, TRANSFER_ENCODING};
use hyper::{Response, StatusCode};
use serde_json::{Value, json};

use super::format::{Call, Content, parse_exactly};
use super::matching::rpc_messages;
use super::redact::{ORIGIN, replace_origin};
use crate::fault::api::{aws_frame, sse};
use crate::intercept::http::incoming::Incoming;

/// The status for a request that is not in the cassette. No SDK retries 424, or mistakes it for a
/// prompt that is too long or a session that has ended.
const MISS_STATUS: StatusCode = StatusCode::FAILED_DEPENDENCY;
const RPC_SERVER_ERROR: i32 = -32000;

/// How long the upstream originally took to answer. Stored in a replayed response's extensions.
#[derive(Clone, Copy)]
pub struct Took(pub Duration);

pub fn whole(status: StatusCode, body: impl Into<Bytes>) -> Response<Incoming> {
    let body = Full::new(body.into()).map_err(|never| match never {});
    let mut response = Response::new(Incoming::Local(body.boxed_unsync()));
    *response.status_mut() = status;
    response
}

pub fn json(status: StatusCode, body: &Value) -> Response<Incoming> {
    let mut response = whole(status, body.to_string());
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    response
}

/// The response for a miss. Its body is shaped so that every provider's SDK finds the message.
pub fn miss(message: &str, rpc: &Value) -> Response<Incoming> {
    let body = if rpc.is_null() {
        let error =
            json!({"message": message, "type": "cassette_miss", "code": MISS_STATUS.as_u16()});
        json!({"type": "error", "error": error, "message": message})
    } else {
        let error = json!({"code": RPC_SERVER_ERROR, "message": message});
        json!({"jsonrpc": "2.0", "id": rpc["id"], "error": error})
    };
    let mut response = json(MISS_STATUS, &body);
    response.headers_mut().insert("x-should-retry", HeaderValue::from_static("false"));
    response.headers_mut().insert("x-faultdeck-cassette", HeaderValue::from_static("miss"));
    response
}

/// The recorded answer, for a request with the JSON `asked` to an upstream at `origin`.
pub fn answer(call: Call, asked: &Value, origin: &str) -> Response<Incoming> {
    let echo = Echo::new(call.request.json(), asked);
    let restored = |text: &str| Bytes::from(replace_origin(text, ORIGIN, origin).into_owned());
    let status = StatusCode::from_u16(call.response.status).unwrap_or_default();
    let mut response = match call.response.body {
        None | Some(Content::Sha256(_)) => whole(status, ""),
        Some(Content::Json(mut value)) => {
            echo.apply(&mut value);
            whole(status, restored(&value.to_string()))
        }
        Some(Content::Text(text)) => whole(status, restored(&text)),
        Some(Content::Base64(binary)) => whole(status, binary.0),
        Some(Content::Frames(frames)) => {
            let frames = frames.iter().flatten().map(|(kind, payload)| aws_frame(kind, payload));
            streamed(status, frames.map(Bytes::from).collect())
        }
        Some(Content::Events(events)) => {
            streamed(status, events.into_iter().map(|it| restored(&echo.event(it))).collect())
        }
    };
    for (name, value) in &call.response.headers {
        if let (Ok(name), Ok(value)) =
            (name.parse::<HeaderName>(), HeaderValue::from_maybe_shared(restored(value)))
            && name != CONTENT_LENGTH
            && name != TRANSFER_ENCODING
        {
            response.headers_mut().insert(name, value);
        }
    }
    response.extensions_mut().insert(Took(Duration::from_millis(call.response.took_ms)));
    response
}

fn streamed(status: StatusCode, pieces: Vec<Bytes>) -> Response<Incoming> {
    let frames = stream::iter(pieces.into_iter().map(|piece| Ok(Frame::data(piece))));
    let mut response = Response::new(Incoming::Local(StreamBody::new(frames).boxed_unsync()));
    *response.status_mut() = status;
    response
}

/// The values that a JSON-RPC server copies from a request into its answer. A replay must use those
/// of the live request.
struct Echo {
    /// Each recorded id, with the one that takes its place.
    ids: Vec<(Value, Value)>,
    progress_token: Option<Value>,
}

impl Echo {
    fn new(recorded: &Value, asked: &Value) -> Self {
        let ids = |body: &Value| -> Vec<_> {
            let messages = body.as_array().map_or(std::slice::from_ref(body), Vec::as_slice);
            let requests = messages.iter().filter(|it| it.get("jsonrpc").is_some());
            requests.filter_map(|it| it.get("id").cloned()).collect()
        };
        Self {
            ids: ids(recorded).into_iter().zip(ids(asked)).collect(),
            progress_token: asked["params"]["_meta"].get("progressToken").cloned(),
        }
    }

    fn apply(&self, body: &mut Value) {
        for message in rpc_messages(body) {
            // The id of a request from the server is the server's own.
            let (place, value) = if message.contains_key("method") {
                let place = message.get_mut("params").and_then(|it| it.get_mut("progressToken"));
                (place, self.progress_token.as_ref())
            } else {
                let pair = self.ids.iter().find(|(was, _)| Some(was) == message.get("id"));
                (message.get_mut("id"), pair.map(|(_, now)| now))
            };
            if let (Some(place), Some(value)) = (place, value) {
                place.clone_from(value);
            }
        }
    }

    fn event(&self, event: String) -> String {
        let data = sse::data(event.as_bytes()).filter(|_| !self.ids.is_empty());
        let Some(mut message) = data.as_deref().and_then(parse_exactly) else { return event };
        self.apply(&mut message);
        String::from_utf8_lossy(&sse::with_data(event.as_bytes(), &message.to_string()))
            .into_owned()
    }
}
