//! The service's HTTP endpoints, which are all read-only.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use bytes::Bytes;
use clap::ValueEnum;
use http_body_util::Full;
use hyper::body::Incoming;
use hyper::header::{
    ACCEPT, ALLOW, CACHE_CONTROL, CONTENT_TYPE, HeaderValue, X_CONTENT_TYPE_OPTIONS,
};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use prometheus_client::encoding::prometheus_text;
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tokio::task::spawn_blocking;

use super::Service;
use super::status::Status;
use crate::report::{Format, Report};

/// Further connections wait until one closes. Each connection serves one request.
const MAX_CONNECTIONS: usize = 256;
const REQUEST_PATIENCE: Duration = Duration::from_secs(5);
const CONNECTION_PATIENCE: Duration = Duration::from_secs(60);
/// A report can be large, so only this many are made or sent at a time.
const MAX_REPORTS: usize = 2;
/// The pause after `accept` fails, as when the process is out of file descriptors.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);
const PLAIN: &str = "text/plain; charset=utf-8";
const PAGES: &str = "faultdeck serves /metrics, /healthz, /readyz and /report";

type Answer = Response<Full<Bytes>>;

/// A socket that is bound, but not yet serving.
pub struct Listener {
    socket: TcpListener,
    pub address: SocketAddr,
}

impl Listener {
    pub async fn bind(address: SocketAddr) -> Result<Self> {
        let socket = TcpListener::bind(address).await;
        let socket = socket.with_context(|| {
            format!("cannot listen on {address} (choose another with --listen)")
        })?;
        Ok(Self { address: socket.local_addr()?, socket })
    }

    /// It never returns.
    pub async fn serve(self, service: Arc<Service>) {
        let places = Arc::new(Semaphore::new(MAX_CONNECTIONS));
        let pages = Arc::new(Pages { service, reports: Semaphore::new(MAX_REPORTS).into() });
        while let Ok(place) = Arc::clone(&places).acquire_owned().await {
            let Ok((stream, _)) = self.socket.accept().await else {
                tokio::time::sleep(ACCEPT_PAUSE).await;
                continue;
            };
            let pages = Arc::clone(&pages);
            tokio::spawn(async move {
                let answer = service_fn(|request| Arc::clone(&pages).answer(request));
                let mut builder = http1::Builder::new();
                builder
                    .timer(TokioTimer::new())
                    .header_read_timeout(REQUEST_PATIENCE)
                    .keep_alive(false);
                let connection = builder.serve_connection(TokioIo::new(stream), answer);
                let _ = tokio::time::timeout(CONNECTION_PATIENCE, connection).await;
                drop(place);
            });
        }
    }
}

struct Pages {
    service: Arc<Service>,
    reports: Arc<Semaphore>,
}

/// A report's text. It holds one of the `MAX_REPORTS` permits until it has been sent.
struct Rendered {
    text: String,
    _turn: Option<tokio::sync::OwnedSemaphorePermit>,
}

impl AsRef<[u8]> for Rendered {
    fn as_ref(&self) -> &[u8] {
        self.text.as_bytes()
    }
}

fn page(status: StatusCode, media_type: &'static str, body: impl Into<Bytes>) -> Answer {
    let mut answer = Response::new(Full::new(body.into()));
    *answer.status_mut() = status;
    let headers = [
        (CONTENT_TYPE, media_type),
        (CACHE_CONTROL, "no-store"),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
    ];
    answer
        .headers_mut()
        .extend(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
    answer
}

fn sentence(status: StatusCode, text: &str) -> Answer {
    page(status, PLAIN, format!("{text}\n"))
}

fn probe(outcome: Result<(), String>) -> Answer {
    match outcome {
        Ok(()) => sentence(StatusCode::OK, "ok"),
        Err(reason) => sentence(StatusCode::SERVICE_UNAVAILABLE, &reason),
    }
}

/// The format from `?format=`, or else from the path's extension, or else from `Accept`.
fn format_of(request: &Request<Incoming>) -> Option<Format> {
    let mut query = request.uri().query().unwrap_or_default().split('&');
    let ending = request.uri().path().rsplit_once('.').map(|(_, ending)| ending);
    if let Some(name) = query.find_map(|pair| pair.strip_prefix("format=")).or(ending) {
        return Format::from_str(name, true).ok();
    }
    let accepted =
        request.headers().get(ACCEPT).and_then(|it| it.to_str().ok()).unwrap_or_default();
    let wants_json = accepted.contains("json") && !accepted.contains("html");
    Some(if wants_json { Format::Json } else { Format::Html })
}

impl Pages {
    async fn answer(self: Arc<Self>, request: Request<Incoming>) -> Result<Answer, Infallible> {
        if !matches!(*request.method(), Method::GET | Method::HEAD) {
            let mut refusal =
                sentence(StatusCode::METHOD_NOT_ALLOWED, "these pages can only be read");
            refusal.headers_mut().insert(ALLOW, HeaderValue::from_static("GET, HEAD"));
            return Ok(refusal);
        }
        let status = self.service.status.lock().clone();
        Ok(match request.uri().path().trim_end_matches('/') {
            "" => sentence(StatusCode::OK, PAGES),
            "/healthz" => probe(status.health()),
            "/readyz" => probe(status.readiness()),
            "/metrics" => {
                let Service { metrics, lines, .. } = &*self.service;
                let text = metrics.render(status.snapshot().as_deref(), lines.dropped());
                page(StatusCode::OK, prometheus_text::CONTENT_TYPE, text)
            }
            "/report" | "/report.html" | "/report.json" => match format_of(&request) {
                Some(format) => self.report(format).await,
                None => sentence(
                    StatusCode::BAD_REQUEST,
                    "`format` takes html, json, text, markdown or junit",
                ),
            },
            _ => sentence(StatusCode::NOT_FOUND, PAGES),
        })
    }

    async fn report(&self, format: Format) -> Answer {
        let turn = Arc::clone(&self.reports).acquire_owned().await.ok();
        let (status, shows_bodies) =
            (self.service.status.lock().clone(), self.service.shows_bodies);
        let rendered = spawn_blocking(move || {
            let mut report = Report::of(&status.board()?);
            report.shows_bodies = shows_bodies;
            Some(Rendered { text: report.render(format), _turn: turn })
        });
        let media_type = match format {
            Format::Html => "text/html; charset=utf-8",
            Format::Json => "application/json",
            Format::Junit => "application/xml",
            Format::Text | Format::Markdown => PLAIN,
        };
        match rendered.await.ok().flatten() {
            Some(rendered) => page(StatusCode::OK, media_type, Bytes::from_owner(rendered)),
            None => probe(Err(Status::NOT_OBSERVING.to_owned())),
        }
    }
}
