//! What the HTTP and MCP sidecars share: the link to the control plane, and the handling of a call.

mod agents;
mod arrival;
mod budget;
mod histories;
mod inner_tools;
mod journal;
mod message;
mod meter;
mod plan;
mod refusal;
mod stored;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use agents::Roster;
use anyhow::Result;
pub(super) use budget::{Account, BUDGET, FREE_BYTES, Reservation};
use bytes::Bytes;
use compact_str::format_compact;
use histories::Histories;
use inner_tools::Spoiled;
pub(super) use journal::PublishedCall;
pub(super) use meter::WholeUsage;
pub(super) use plan::Plan;
pub(super) use refusal::Refusal;
pub(super) use stored::STORED;

use super::controller::{Handle, Settings};
use super::engine::Engine;
pub use super::outcomes::Outcomes;
use crate::bus::{Address, ClientSettings};
use crate::control::{Capabilities, Secret};
use crate::fault::Traffic;
use crate::fault::api::Request;
use crate::model::{FaultKind, Limitation, MAX_MESSAGE_BYTES, Namespace, Point, Text};
use crate::registry::{Catalog, Patience};

/// A larger request or response passes unread and unchanged.
pub const MAX_BODY_BYTES: usize = MAX_MESSAGE_BYTES;
/// Events go to Kafka in batches, which costs a busy sidecar far less than one request for each.
const LINGER_MS: &str = "20";
const IDLE_POLL: Duration = Duration::from_millis(2);
const LAST_WORDS: Duration = Duration::from_secs(2);

/// Where the control, status and events topics are.
pub struct ControlPlane {
    pub address: Address,
    pub client: ClientSettings,
    pub namespace: Namespace,
    pub secret: Option<Secret>,
}

pub struct Options {
    /// The agent of every call that names none.
    pub agent: Text,
    /// Other agents to announce even before their first call.
    pub guests: Vec<Text>,
    /// The suffix of the interceptor's id.
    pub instance: Text,
    /// If `None`, the sidecar only forwards traffic.
    pub control: Option<ControlPlane>,
    pub points: Vec<Point>,
    pub allowed: Vec<FaultKind>,
    pub publishes_bodies: bool,
    /// Callers may name other agents than its own.
    pub serves_fleet: bool,
    /// Whether to tell apart the agents in one process by their requests' instructions and tools.
    pub tells_agents_apart: bool,
    pub limitations: Vec<Limitation>,
}

impl Options {
    pub fn new(agent: &str, control: Option<ControlPlane>) -> Self {
        Self {
            agent: agent.into(),
            guests: Vec::new(),
            instance: format_compact!("{:08x}", fastrand::u32(..)),
            control,
            points: vec![Point::Llm, Point::Tool],
            allowed: FaultKind::ALL.to_vec(),
            publishes_bodies: false,
            serves_fleet: true,
            tells_agents_apart: true,
            limitations: Vec::new(),
        }
    }
}

/// One interceptor, which can serve any number of listeners. Clones share their state.
#[derive(Clone)]
pub struct Sidecar(Option<Arc<Shared>>);

struct Shared {
    agent: Text,
    instance: Text,
    engine: Arc<Engine>,
    controller: Handle,
    tells_agents_apart: bool,
    roster: Roster,
    histories: Histories,
    spoiled: Spoiled,
    calls_begun: AtomicU64,
    /// How many of the calls that began have had all their events published.
    calls_done: AtomicU64,
}

/// What a caller says of itself.
#[derive(Default)]
pub(super) struct Caller<'a> {
    pub agent: Option<&'a str>,
    pub conversation: Option<&'a str>,
    /// The call's identity, which seeds the dice.
    pub call: Option<&'a str>,
    /// The MCP session id. It grants access to the session, so it is never published.
    pub session: Option<&'a str>,
}

impl Sidecar {
    /// Returns at once, and connects in the background for as long as it takes.
    pub fn start(options: Options) -> Result<Self> {
        let Options {
            agent, guests, instance, control, points, mut allowed, publishes_bodies, ..
        } = options;
        let Some(ControlPlane { address, mut client, namespace, secret }) = control else {
            return Ok(Self(None));
        };
        if address.to_string().starts_with("kafka:") {
            client.values.entry("linger.ms".to_owned()).or_insert_with(|| LINGER_MS.to_owned());
        }
        allowed.retain(|kind| kind.points().iter().any(|point| points.contains(point)));
        let engine = Engine::new(publishes_bodies);
        guests.iter().filter(|guest| **guest != agent).for_each(|guest| engine.admit_guest(guest));
        let settings = Settings {
            instance: instance.clone(),
            address,
            client,
            namespace,
            secret,
            capabilities: Capabilities {
                agent: agent.clone(),
                kinds: allowed,
                points,
                limitations: options.limitations,
            },
            serves_fleet: options.serves_fleet,
        };
        let controller = Handle::start(settings, &engine)?;
        Ok(Self(Some(Arc::new(Shared {
            tells_agents_apart: options.tells_agents_apart,
            roster: Roster::new(&agent, publishes_bodies),
            histories: Histories::new(&instance),
            spoiled: Spoiled::new(),
            agent,
            instance,
            engine,
            controller,
            calls_begun: AtomicU64::new(0),
            calls_done: AtomicU64::new(0),
        }))))
    }

    /// Waits until it knows what is armed. The error says why it still does not after `timeout`.
    pub async fn ready(&self, timeout: Duration) -> Result<(), String> {
        self.0
            .as_ref()
            .ok_or("no bus is given; use --bus or FAULTDECK_BUS")?
            .controller
            .ready(timeout)
            .await
    }

    /// Ends its faults and says goodbye, unless the bus takes too long. Returns how many events
    /// it had to drop.
    pub async fn shutdown(&self) -> u64 {
        let Some(shared) = &self.0 else { return 0 };
        let _ = tokio::time::timeout(LAST_WORDS, shared.controller.shutdown()).await;
        shared.controller.telemetry.unpublished()
    }

    /// How many events it has had, whether or not they reached the bus.
    pub fn published(&self) -> u64 {
        self.0.as_ref().map_or(0, |shared| shared.controller.telemetry.published())
    }

    /// How many of those will never reach it.
    pub fn dropped(&self) -> u64 {
        self.0.as_ref().map_or(0, |shared| shared.controller.telemetry.dropped())
    }

    pub fn calls(&self) -> u64 {
        self.0.as_ref().map_or(0, |shared| shared.calls_begun.load(Ordering::Relaxed))
    }

    /// Waits until no call is under way.
    pub async fn idle(&self) {
        let Some(shared) = &self.0 else { return };
        while shared.calls_done.load(Ordering::Acquire) < self.calls() {
            tokio::time::sleep(IDLE_POLL).await;
        }
    }

    /// What has become of the faults that it has heard of. `None` without a bus.
    pub fn outcomes(&self) -> Option<&Outcomes> {
        self.0.as_ref().map(|shared| &*shared.controller.outcomes)
    }

    /// Lets its faults read and change the records that have these schemas.
    pub fn use_catalog(&self, catalog: &Catalog) {
        if !catalog.is_empty() {
            self.engine().use_schemas(catalog.clone().with_patience(Patience::Traffic));
        }
    }

    /// The fault engine. Without a bus, this is a new engine in which nothing is ever armed.
    pub(super) fn engine(&self) -> Arc<Engine> {
        self.0.as_ref().map_or_else(|| Engine::new(false), |shared| Arc::clone(&shared.engine))
    }

    pub(super) fn has_bus(&self) -> bool {
        self.0.is_some()
    }

    /// Counts a body that was forwarded unread, so the published events may lack a call or its
    /// content.
    pub(super) fn count_unread(&self) {
        self.0.as_ref().inspect(|shared| shared.controller.telemetry.count_dropped());
    }

    /// Publishes a call and rolls its dice. `None` without a bus.
    pub(super) fn begin(
        &self,
        caller: &Caller<'_>,
        request: &Request,
        body: &Bytes,
        account: Account,
    ) -> Option<(PublishedCall, Plan)> {
        let shared = self.0.as_ref()?;
        let (mut entry, changed) = if request.api.is_model() {
            shared.open_model_call(caller, request, body)
        } else {
            (shared.open_tool_call(caller, request), None)
        };
        let changed = changed.map(Bytes::from);
        let body = changed.as_ref().unwrap_or(body);
        let pending_hits = if shared.engine.is_idle() {
            Vec::new()
        } else {
            let agent = shared.roster.full_name(&entry.seat.speaker);
            let traffic = Traffic::call(request.tool.as_deref(), body).by(&agent);
            let traffic = traffic.with_model(request.model.as_deref());
            shared.engine.pending_hits(&traffic.within(Some(&entry.seat.conversation)), caller.call)
        };
        let mut plan = Plan::new(pending_hits, &entry, request, body, account);
        plan.changed_request = changed;
        entry.is_tampered_with = plan.rewrites() || plan.truncates();
        Some((entry, plan))
    }
}
