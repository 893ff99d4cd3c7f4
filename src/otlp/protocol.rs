//! What a request asks for, and the answers that the OTLP specification prescribes.

use bytes::Bytes;
use futures_util::stream::{Iter, iter};
use http_body_util::{Either, Full, StreamBody};
use hyper::body::Frame;
use hyper::header::{ALLOW, CONTENT_TYPE, HeaderMap, HeaderValue, RETRY_AFTER};
use hyper::http::request::Parts;
use hyper::{Method, Response, StatusCode};
use prost_reflect::prost::encoding;

use crate::model::MAX_MESSAGE_BYTES;

const GRPC_PREFIX: &str = "/opentelemetry.proto.collector.";

type Frames = Iter<std::vec::IntoIter<Result<Frame<Bytes>, std::convert::Infallible>>>;
pub type Answer = Response<Either<Full<Bytes>, StreamBody<Frames>>>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    Protobuf,
    Json,
    Grpc,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Signal {
    Traces,
    /// Logs or metrics. They are accepted and dropped, so that their exporters log no errors.
    Other,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("there is nothing here; send traces to /v1/traces")]
    UnknownPath,
    #[error("send an export with POST")]
    WrongMethod,
    #[error("{0}")]
    Unsupported(&'static str),
    #[error("the export cannot be read: {0}")]
    BadData(String),
    #[error("the export is larger than {} MiB; send smaller batches", MAX_MESSAGE_BYTES >> 20)]
    TooLarge,
    /// The only refusal that an exporter retries.
    #[error("the receiver cannot take the export now; send it again")]
    Unavailable,
}

impl Refusal {
    /// The status in HTTP, and the code in gRPC.
    fn codes(&self) -> (StatusCode, u16) {
        const INVALID_ARGUMENT: u16 = 3;
        const RESOURCE_EXHAUSTED: u16 = 8;
        const UNIMPLEMENTED: u16 = 12;
        const UNAVAILABLE: u16 = 14;
        match self {
            Self::UnknownPath => (StatusCode::NOT_FOUND, UNIMPLEMENTED),
            Self::WrongMethod => (StatusCode::METHOD_NOT_ALLOWED, UNIMPLEMENTED),
            Self::Unsupported(_) => (StatusCode::UNSUPPORTED_MEDIA_TYPE, UNIMPLEMENTED),
            Self::BadData(_) => (StatusCode::BAD_REQUEST, INVALID_ARGUMENT),
            Self::TooLarge => (StatusCode::PAYLOAD_TOO_LARGE, RESOURCE_EXHAUSTED),
            Self::Unavailable => (StatusCode::SERVICE_UNAVAILABLE, UNAVAILABLE),
        }
    }
}

impl Signal {
    pub fn of(head: &Parts) -> Result<Self, Refusal> {
        let path = head.uri.path().trim_end_matches('/');
        let over_grpc = path.strip_prefix(GRPC_PREFIX).filter(|rest| rest.ends_with("/Export"));
        let name = over_grpc.and_then(|rest| rest.split('.').next());
        let signal = match name.or(path.rsplit_once("/v1/").map(|(_, name)| name)) {
            Some("trace" | "traces") => Self::Traces,
            Some("logs" | "metrics") => Self::Other,
            _ => return Err(Refusal::UnknownPath),
        };
        if head.method == Method::POST { Ok(signal) } else { Err(Refusal::WrongMethod) }
    }
}

/// A header's value in lower case, or an empty string if it is absent.
fn header(headers: &HeaderMap, name: &str) -> String {
    let value = headers.get(name).map(|value| String::from_utf8_lossy(value.as_bytes()));
    value.unwrap_or_default().trim().to_ascii_lowercase()
}

impl Protocol {
    pub fn of(headers: &HeaderMap) -> Result<Self, Refusal> {
        match header(headers, "content-type").split(';').next().unwrap_or_default().trim() {
            "application/x-protobuf" | "application/protobuf" => Ok(Self::Protobuf),
            "application/json" => Ok(Self::Json),
            "application/grpc" | "application/grpc+proto" => Ok(Self::Grpc),
            _ => Err(Refusal::Unsupported(
                "the content type must be application/x-protobuf, application/json or application/grpc",
            )),
        }
    }

    /// The name of the compression that a request says it has used.
    pub fn compression(self, headers: &HeaderMap) -> String {
        header(headers, if self == Self::Grpc { "grpc-encoding" } else { "content-encoding" })
    }

    pub fn answer(self, outcome: &Result<(), Refusal>) -> Answer {
        let refusal = outcome.as_ref().err();
        let (status, code) = refusal.map_or((StatusCode::OK, 0), Refusal::codes);
        let message = refusal.map(Refusal::to_string);
        let (content_type, body) = match self {
            Self::Grpc => return grpc_answer(code, message),
            Self::Protobuf => ("application/x-protobuf", protobuf_status(code, message)),
            Self::Json => {
                let status = message.map(|it| serde_json::json!({"code": code, "message": it}));
                ("application/json", status.map_or("{}".to_owned(), |it| it.to_string()).into())
            }
        };
        let mut answer = Response::new(Either::Left(Full::from(body)));
        *answer.status_mut() = status;
        let headers = answer.headers_mut();
        headers.insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
        match refusal {
            Some(Refusal::Unavailable) => drop(headers.insert(RETRY_AFTER, 1.into())),
            Some(Refusal::WrongMethod) => {
                headers.insert(ALLOW, HeaderValue::from_static("POST"));
            }
            _ => {}
        }
        answer
    }
}

/// A `google.rpc.Status`. With no message it is empty, which is also the answer for a success.
fn protobuf_status(code: u16, message: Option<String>) -> Vec<u8> {
    let mut status = Vec::new();
    if let Some(message) = message {
        encoding::int32::encode(1, &code.into(), &mut status);
        encoding::string::encode(2, &message, &mut status);
    }
    status
}

fn grpc_answer(code: u16, message: Option<String>) -> Answer {
    /// Not compressed, and of length zero.
    const EMPTY_MESSAGE: Bytes = Bytes::from_static(&[0; 5]);
    let mut trailers = HeaderMap::new();
    trailers.insert("grpc-status", code.into());
    let data = message.is_none().then(|| Frame::data(EMPTY_MESSAGE));
    if let Some(message) = message.and_then(|message| message.parse().ok()) {
        trailers.insert("grpc-message", message);
    }
    let frames: Vec<_> = data.into_iter().chain([Frame::trailers(trailers)]).map(Ok).collect();
    let mut answer = Response::new(Either::Right(StreamBody::new(iter(frames))));
    let headers = answer.headers_mut();
    headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/grpc"));
    headers.insert("grpc-accept-encoding", HeaderValue::from_static("gzip,deflate,zstd"));
    answer
}
