//! One client connection, and the matching connection to a broker.
//!
//! Requests are read, then queued, then sent, so the delays of requests in flight overlap as they
//! would on a slow network. Responses come in the order of the requests.

mod listening;
mod requests;
mod responses;

use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use anyhow::{Context, Result};
use parking_lot::Mutex;
use tokio::net::TcpStream;
use tokio::sync::broadcast::error::RecvError;
use tokio::sync::mpsc;
use tokio::time::Instant;

use super::Shared;
use super::fetch::{Asked, Stashes};
use super::frames::Frames;
use super::ports::Route;
use super::produce::Plan;
use super::redelivery::FollowUp;
use super::wire::Call;
use crate::model::Text;

/// With this many unanswered requests, the sidecar stops reading from the client.
const MAX_IN_FLIGHT: usize = 10_000;
/// How long to keep the broker connection open, so that it can read a client's last requests.
const LINGER: Duration = Duration::from_secs(5);

/// What the two directions share.
struct Link<'a> {
    shared: &'a Arc<Shared>,
    /// Our address, as the client reached it.
    reached: IpAddr,
    agent: Mutex<Text>,
    stashes: Mutex<Stashes>,
    /// A version 0 SASL handshake has been made, after which tokens have no header.
    has_bare_tokens: AtomicBool,
    /// The client has sent a Produce with `acks=0`. The embedded broker answers those; Kafka does
    /// not.
    has_unacknowledged_produces: AtomicBool,
}

/// A request whose response the client is waiting for.
struct Pending {
    call: Call,
    handling: Handling,
}

enum Handling {
    Pass,
    /// The request was not forwarded, and the sidecar answers with this frame.
    Answer(bytes::Bytes),
    Produce(Box<Plan>),
    Fetch(Box<Asked>),
    Group(FollowUp),
}

/// A pending request, and the time at which it was sent to the broker.
type Sent = (Pending, Instant);

async fn serve(shared: &Arc<Shared>, client: TcpStream, route: Route) {
    if let Err(error) = relay(shared, client, route).await {
        // Either end may go away at any time.
        let is_hang_up = error
            .downcast_ref::<std::io::Error>()
            .is_some_and(|error| error.kind() != std::io::ErrorKind::InvalidData);
        if !is_hang_up {
            shared.notices.warn(&format!("{error:#}"));
        }
    }
}

async fn relay(shared: &Arc<Shared>, client: TcpStream, route: Route) -> Result<()> {
    client.set_nodelay(true)?;
    let link = Link {
        shared,
        reached: client.local_addr()?.ip(),
        agent: Mutex::new(shared.agent.clone()),
        stashes: Mutex::default(),
        has_bare_tokens: AtomicBool::new(false),
        has_unacknowledged_produces: AtomicBool::new(false),
    };
    let (broker, from_broker, to_broker) =
        shared.upstream.connect(&shared.brokers_on(route)).await?;
    let (from_client, to_client) = client.into_split();
    let from_client = Frames::new(
        Box::new(from_client),
        "the sidecar listens in plaintext, so use PLAINTEXT or SASL_PLAINTEXT",
    );
    let from_broker = Frames::new(from_broker, "add --tls");
    let (sent, pending) = mpsc::channel(MAX_IN_FLIGHT);
    let requests = async {
        requests::run(&link, from_client, to_broker, sent)
            .await
            .context("closed a client's connection")?;
        tokio::time::sleep(LINGER).await;
        Ok(())
    };
    let responses = responses::run(&link, from_broker, Box::new(to_client), pending);
    tokio::select! {
        ended = requests => ended,
        ended = responses => ended.with_context(|| format!("closed a connection to the broker {broker}")),
        () = link.disconnect() => Ok(()),
    }
}

impl Link<'_> {
    fn agent(&self) -> Text {
        self.agent.lock().clone()
    }

    /// Resolves when `crash --mode disconnect` hits this connection's agent, on any connection.
    async fn disconnect(&self) {
        let mut disconnects = self.shared.disconnects.subscribe();
        loop {
            match disconnects.recv().await {
                Ok(agent) if agent != self.agent() => {}
                Err(RecvError::Lagged(_)) => {}
                _ => return,
            }
        }
    }
}
