//! A lane is a thread that serves its connections from start to end.
//!
//! Each lane has its own connections to the upstream, so a call never moves between threads. That
//! saves about a fifth of the time that a call takes on a shared runtime.

use std::convert::Infallible;
use std::sync::Arc;
use std::{io, thread};

use hyper::header::HOST;
use hyper::server::conn::{http1, http2};
use hyper::service::service_fn;
use hyper::{Request, Uri};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::sync::{OwnedSemaphorePermit, mpsc};
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;

use super::exchange::Route;
use super::incoming::Incoming;

/// A caller's connection, and its permit under the limit on open connections.
type Arrival = (std::net::TcpStream, OwnedSemaphorePermit);

/// A handle to a lane. After it is dropped, the thread ends when its last connection closes.
pub struct Lane(mpsc::UnboundedSender<Arrival>);

impl Lane {
    pub fn start(route: Route, tls: Option<TlsAcceptor>) -> io::Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let (sender, arrivals) = mpsc::unbounded_channel();
        thread::Builder::new()
            .name("faultdeck-http".into())
            .spawn(move || runtime.block_on(run(arrivals, Arc::new(route), tls)))?;
        Ok(Self(sender))
    }

    pub fn take(&self, stream: TcpStream, place: OwnedSemaphorePermit) -> io::Result<()> {
        self.0.send((stream.into_std()?, place)).map_err(io::Error::other)
    }
}

async fn run(
    mut arrivals: mpsc::UnboundedReceiver<Arrival>,
    route: Arc<Route>,
    tls: Option<TlsAcceptor>,
) {
    let mut open = JoinSet::new();
    loop {
        tokio::select! {
            Some(arrival) = arrivals.recv() => {
                open.spawn(serve(arrival, Arc::clone(&route), tls.clone()));
            }
            Some(_) = open.join_next() => {}
            else => break,
        }
    }
}

async fn serve((stream, _place): Arrival, route: Arc<Route>, tls: Option<TlsAcceptor>) {
    let Ok(stream) = TcpStream::from_std(stream) else { return };
    let _ = stream.set_nodelay(true);
    if let Some(tls) = tls {
        return Box::pin(serve_tls(stream, route, tls)).await;
    }
    // Detect HTTP/2 by its `PRI` preface. AWS's JavaScript SDK uses only HTTP/2 for Bedrock.
    let mut start = [0; 3];
    if stream.peek(&mut start).await.is_ok() && start == *b"PRI" {
        return Box::pin(serve_http2(stream, route)).await;
    }
    serve_http1(stream, route).await;
}

async fn serve_tls(stream: TcpStream, route: Arc<Route>, tls: TlsAcceptor) {
    let Ok(stream) = tls.accept(stream).await else { return };
    if stream.get_ref().1.alpn_protocol() == Some(b"h2") {
        serve_http2(stream, route).await;
    } else {
        serve_http1(stream, route).await;
    }
}

async fn serve_http1(stream: impl AsyncRead + AsyncWrite + Unpin, route: Arc<Route>) {
    let service = service_fn(|request: Request<_>| async {
        Ok::<_, Infallible>(route.exchange(request.map(Incoming::Peer)).await)
    });
    // When the caller hangs up, this drops the exchange, and with it the upstream call.
    let _ = http1::Builder::new().serve_connection(TokioIo::new(stream), service).await;
}

async fn serve_http2(stream: impl AsyncRead + AsyncWrite + Unpin, route: Arc<Route>) {
    let service = service_fn(move |mut request: Request<_>| {
        // The rest of the sidecar expects the host in a header, as HTTP/1.1 has it.
        let target = std::mem::take(request.uri_mut()).into_parts();
        if let Some(host) = target.authority.and_then(|host| host.as_str().parse().ok()) {
            request.headers_mut().insert(HOST, host);
        }
        *request.uri_mut() = target.path_and_query.map(Uri::from).unwrap_or_default();
        let route = Arc::clone(&route);
        async move { Ok::<_, Infallible>(route.exchange(request.map(Incoming::Peer)).await) }
    });
    let _ = http2::Builder::new(TokioExecutor::new())
        .serve_connection(TokioIo::new(stream), service)
        .await;
}
