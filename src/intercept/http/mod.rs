//! The HTTP sidecar: a reverse proxy in front of a model's API, an MCP server or any other tool.

mod body;
mod channel;
mod coding;
mod dial;
mod exchange;
mod tamper;
mod target;
mod upstream;
mod watch;

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use channel::Channels;
use exchange::Route;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use tokio::net::{TcpListener, TcpSocket};
use tokio::sync::Semaphore;
use tokio::task::JoinHandle;
pub use upstream::Upstream;

use super::sidecar::Sidecar;

/// Any more wait in the listen queue.
const MAX_CONNECTIONS: usize = 10_000;
const LISTEN_QUEUE: u32 = 4096;
const ACCEPT_RETRY: Duration = Duration::from_millis(50);

/// One port, which forwards to one upstream. Dropping it closes the port.
pub struct Listener {
    address: SocketAddr,
    accepting: JoinHandle<()>,
}

impl Listener {
    /// Port 0 picks a free one. Needs a Tokio runtime.
    pub fn bind(sidecar: &Sidecar, address: SocketAddr, upstream: Upstream) -> Result<Self> {
        let listen = || {
            let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
            socket.set_reuseaddr(true)?;
            socket.bind(address)?;
            socket.listen(LISTEN_QUEUE)
        };
        let listener = listen()
            .with_context(|| format!("cannot listen on {address}; choose another --listen"))?;
        let route =
            Arc::new(Route { sidecar: sidecar.clone(), upstream, channels: Channels::default() });
        Ok(Self {
            address: listener.local_addr()?,
            accepting: tokio::spawn(accept(listener, route)),
        })
    }

    /// What to use in place of the upstream's URL.
    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        self.accepting.abort();
    }
}

async fn accept(listener: TcpListener, route: Arc<Route>) {
    let places = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    while let Ok(place) = Arc::clone(&places).acquire_owned().await {
        let stream = match listener.accept().await {
            Ok((stream, _)) => stream,
            Err(error) => {
                tracing::warn!("the sidecar cannot accept a connection: {error}");
                tokio::time::sleep(ACCEPT_RETRY).await;
                continue;
            }
        };
        let _ = stream.set_nodelay(true);
        let route = Arc::clone(&route);
        tokio::spawn(async move {
            let service =
                service_fn(|request| async { Ok::<_, Infallible>(route.exchange(request).await) });
            // When the caller hangs up, this drops the exchange, and with it the upstream call.
            let io = hyper_util::rt::TokioIo::new(stream);
            let _ = http1::Builder::new().serve_connection(io, service).await;
            drop(place);
        });
    }
}
