//! The Kafka sidecar: a proxy that speaks Kafka's protocol, and applies faults to single records.
//!
//! `batch` and `wire` edit bytes. `produce` and `fetch` decide what faults do to a message, and
//! `redelivery` has a consumer group read one again. Only `connection`, `ports` and `upstream`
//! touch sockets.

mod batch;
mod connection;
mod cursor;
mod faults;
mod fetch;
mod frames;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod moves;
mod notices;
mod ports;
mod produce;
mod redelivery;
mod sightings;
mod soundness;
mod tables;
#[cfg(test)]
mod tests;
mod upstream;
mod wire;

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use anyhow::Result;
use faults::Faults;
pub use notices::Notices;
use ports::{Ports, Route};
use tokio::sync::{Semaphore, broadcast};
pub use upstream::{Tls, Upstream};
pub use wire::addresses::HostPort;

use super::sidecar::{self, ControlPlane, Sidecar};
use crate::model::{FaultKind, Text};

/// Further connections wait in the listen queues.
const MAX_CONNECTIONS: usize = 10_000;
const DISCONNECTS_AT_ONCE: usize = 64;
/// The agent name for clients without a client id, and for the sidecar before any client connects.
const NAMELESS: &str = "kafka-sidecar";

pub struct Options {
    /// The agent name for all clients. If `None`, each client id is its own agent.
    pub agent: Option<Text>,
    pub allowed: Vec<FaultKind>,
    pub publishes_bodies: bool,
    pub control: ControlPlane,
    pub listen: SocketAddr,
    pub advertise: Option<HostPort<Option<u16>>>,
    pub upstream: Upstream,
    pub notices: Notices,
}

/// What all connections share.
struct Shared {
    agent: Text,
    names_agents_by_client_id: bool,
    faults: Faults,
    upstream: Upstream,
    ports: Ports,
    places: Arc<Semaphore>,
    /// The agents whose connections are to be cut.
    disconnects: broadcast::Sender<Text>,
    notices: Arc<Notices>,
}

/// A sidecar whose port is open, but that has accepted no client yet.
pub struct Proxy {
    pub sidecar: Sidecar,
    shared: Arc<Shared>,
    listener: tokio::net::TcpListener,
}

impl Proxy {
    /// Needs a Tokio runtime.
    pub fn bind(options: Options) -> Result<Self> {
        let Options { agent, control, upstream, notices, .. } = options;
        let (ports, listener) = Ports::bind(options.listen, options.advertise)?;
        let names_agents_by_client_id = agent.is_none();
        let (agent, namespace) = (agent.unwrap_or(NAMELESS.into()), control.namespace.clone());
        let sidecar = Sidecar::start(sidecar::Options {
            points: soundness::POINTS.to_vec(),
            allowed: options.allowed,
            publishes_bodies: options.publishes_bodies,
            serves_fleet: names_agents_by_client_id,
            limitations: soundness::LIMITATIONS.to_vec(),
            ..sidecar::Options::new(&agent, Some(control))
        })?;
        let notices = Arc::new(notices);
        let shared = Arc::new(Shared {
            agent,
            names_agents_by_client_id,
            faults: Faults::new(sidecar.engine(), &namespace, Arc::clone(&notices)),
            upstream,
            ports,
            places: Arc::new(Semaphore::new(MAX_CONNECTIONS)),
            disconnects: broadcast::Sender::new(DISCONNECTS_AT_ONCE),
            notices,
        });
        Ok(Self { sidecar, shared, listener })
    }

    /// What to give a client as `bootstrap.servers`.
    pub fn address(&self) -> HostPort {
        let bound = self.shared.ports.bootstrap;
        let ip = Some(bound.ip()).filter(|ip| !ip.is_unspecified());
        self.shared.ports.advertised(ip.unwrap_or(Ipv4Addr::LOCALHOST.into()), bound.port())
    }

    /// Serves clients for as long as the runtime lives.
    pub async fn serve(self) {
        let Self { shared, listener, .. } = self;
        let check = async {
            if let Err(error) = shared.upstream.connect(&shared.upstream.seeds).await {
                shared.notices.warn(&error.to_string());
            }
        };
        tokio::join!(check, Arc::clone(&shared).accept(listener, Route::Bootstrap));
    }
}
