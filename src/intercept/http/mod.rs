//! The HTTP sidecar: a reverse proxy in front of a model's API, an MCP server or any other tool.

mod body;
mod buffer;
mod cards;
mod cassette;
mod channel;
pub mod cloud;
mod coding;
mod events;
mod exchange;
mod failures;
mod incoming;
mod lane;
mod lost_ack;
mod notices;
mod resumption;
mod server;
mod tamper;
mod target;
mod upstream;
mod watch;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
pub use cassette::Cassette;
use exchange::Route;
use lane::Lane;
pub use notices::show_warnings;
use tokio::net::{TcpListener, TcpSocket};
use tokio::sync::Semaphore;
use tokio::task::JoinHandle;
use tokio_rustls::TlsAcceptor;
pub use upstream::Upstream;

use super::sidecar::Sidecar;

/// Further connections wait in the listen queue.
const MAX_CONNECTIONS: usize = 10_000;
const LANES: usize = 2;
const LISTEN_QUEUE: u32 = 4096;
const ACCEPT_RETRY: Duration = Duration::from_millis(50);

/// One port, which forwards to one upstream. Dropping it closes the port.
pub struct Listener {
    scheme: &'static str,
    address: SocketAddr,
    accepting: JoinHandle<()>,
}

impl Listener {
    /// Port 0 picks a free one. Needs a Tokio runtime.
    pub fn bind(sidecar: &Sidecar, address: SocketAddr, upstream: &Upstream) -> Result<Self> {
        Self::bind_with(sidecar, address, upstream, None)
    }

    /// Like [`Self::bind`], but serves HTTPS if `tls` is given.
    pub fn bind_with(
        sidecar: &Sidecar,
        address: SocketAddr,
        upstream: &Upstream,
        tls: Option<&TlsAcceptor>,
    ) -> Result<Self> {
        let listen = || {
            let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
            socket.set_reuseaddr(true)?;
            socket.bind(address)?;
            socket.listen(LISTEN_QUEUE)
        };
        let listener = listen()
            .with_context(|| format!("cannot listen on {address}; choose another --listen"))?;
        let (channels, cards, suspended) = Default::default();
        let lane = |_| {
            let route = Route {
                sidecar: sidecar.clone(),
                upstream: upstream.with_own_pool(),
                channels: Arc::clone(&channels),
                cards: Arc::clone(&cards),
                suspended: Arc::clone(&suspended),
            };
            Lane::start(route, tls.cloned())
        };
        let lanes = (0..LANES).map(lane).collect::<Result<_, _>>();
        let lanes = lanes.context("cannot start the sidecar's threads")?;
        Ok(Self {
            scheme: if tls.is_some() { "https" } else { "http" },
            address: listener.local_addr()?,
            accepting: tokio::spawn(accept(listener, lanes)),
        })
    }

    /// What to use in place of the upstream's URL.
    pub fn url(&self) -> String {
        format!("{}://{}", self.scheme, self.address)
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        self.accepting.abort();
    }
}

async fn accept(listener: TcpListener, lanes: Vec<Lane>) {
    let places = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    for lane in lanes.iter().cycle() {
        let Ok(place) = Arc::clone(&places).acquire_owned().await else { return };
        if let Err(error) = listener.accept().await.and_then(|(stream, _)| lane.take(stream, place))
        {
            tracing::warn!("the sidecar cannot accept a connection: {error}");
            tokio::time::sleep(ACCEPT_RETRY).await;
        }
    }
}
