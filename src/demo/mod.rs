//! Two fleets of agents to try faults on: `naive` and `hardened` do the same work.
//!
//! The agents are real consumers and producers behind the interceptors that users get. Only the
//! `world` around them is simulated.
//!
//! ```text
//! extractor → analyzer → validator ⇄ corrector → payment
//! enricher → scorer
//! saga ⇄ inventory, payment, shipping
//! ```

mod event;
mod hardened;
mod naive;
mod presets;
mod role;
mod runtime;
mod world;

use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow};
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, join_all, try_join_all};
use hardened::{Hardened, Storage};
use naive::Naive;
pub use presets::presets;
use role::{DEAD_LETTERS, RESULTS, Role, topic};
use runtime::{Agent, ModelClient, supervise};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::timeout;
use world::intake::{Intake, Stream};
use world::{ModelServer, Tools};

use crate::bus::TopicSpec;
use crate::intercept::http::{Listener, Upstream};
use crate::intercept::sidecar::{self, ControlPlane, Sidecar};
use crate::model::{Namespace, Point, Text};
use crate::session::Link;

const START_PATIENCE: Duration = Duration::from_secs(30);
const STOP_PATIENCE: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum FleetKind {
    /// Makes the usual mistakes
    Naive,
    /// Does the same work with an outbox, idempotency keys, a saga and limits
    Hardened,
}

pub struct FleetOptions {
    pub kind: FleetKind,
    /// Decides the work that comes in, and the answers of the model and the tools.
    pub seed: u64,
    pub redis: Option<String>,
    pub ledger: Option<PathBuf>,
}

pub struct Fleet {
    agents: Vec<Arc<Agent>>,
    supervisors: JoinSet<()>,
    stop: watch::Sender<bool>,
    /// The intake and the model server.
    world: JoinSet<()>,
    sidecar: Sidecar,
    _listener: Listener,
}

impl Fleet {
    /// Ends the ids of one fleet's interceptors and starts those of its conversations, so that
    /// fleets on one bus keep apart.
    pub fn run_id(seed: u64) -> Text {
        let mut chance = fastrand::Rng::with_seed(seed);
        std::iter::repeat_with(|| chance.lowercase()).take(4).collect()
    }

    pub fn topics(namespace: &Namespace) -> Vec<TopicSpec> {
        let spec = |recipient| TopicSpec {
            name: topic(namespace, recipient),
            partitions: 2,
            retention: Duration::from_secs(3600),
            broker_time: false,
        };
        Role::ALL.map(Role::name).into_iter().chain([RESULTS, DEAD_LETTERS]).map(spec).collect()
    }

    /// Returns once its interceptors listen for faults.
    pub async fn start(link: &Link, run: &str, options: &FleetOptions) -> Result<Self> {
        let storage = match options.kind {
            FleetKind::Naive => None,
            FleetKind::Hardened => Some(Arc::new(Storage::create(options.redis.as_deref()).await?)),
        };
        let tools = Arc::new(Tools::new(options.seed, options.ledger.as_deref())?);
        let (mut world, (address, model_server)) =
            (JoinSet::new(), ModelServer::bind(options.seed).await?);
        world.spawn(model_server);
        let (sidecar, listener) = start_sidecar(link, run, address)?;
        let (model, producer) = (ModelClient::new(&listener.url()), link.watched.producer()?);
        let connect = |role| {
            let (producer, tools) = (Arc::clone(&producer), Arc::clone(&tools));
            Agent::connect(role, link, run, producer, model.clone(), tools).map(Arc::new)
        };
        let agents = Role::ALL.into_iter().map(connect).collect::<Result<Vec<_>>>()?;

        let (stop, stopped) = watch::channel(false);
        let subscribe = |agent| subscribe(agent, storage.clone(), link, run, stopped.clone());
        let supervisors = try_join_all(agents.iter().map(subscribe)).await?.into_iter().collect();
        try_join_all(agents.iter().map(|agent| agent.chaos.ready(START_PATIENCE))).await?;
        sidecar.ready(START_PATIENCE).await.map_err(|cause| anyhow!(cause))?;

        let namespace = link.options.namespace.clone();
        let intake = Intake { producer, namespace, run: run.to_owned(), seed: options.seed };
        for stream in Stream::ALL {
            world.spawn(intake.clone().run(stream));
        }
        Ok(Self { agents, supervisors, stop, world, sidecar, _listener: listener })
    }

    pub async fn stop(mut self) {
        self.world.abort_all();
        self.stop.send_replace(true);
        let goodbyes = join_all(self.agents.iter().map(|agent| agent.chaos.shutdown()));
        let all =
            async { tokio::join!(self.supervisors.join_all(), goodbyes, self.sidecar.shutdown()) };
        let _ = timeout(STOP_PATIENCE, all).await;
    }
}

/// The agent's supervisor: a hardened one if it has `storage`.
async fn subscribe(
    agent: &Arc<Agent>,
    storage: Option<Arc<Storage>>,
    link: &Link,
    run: &str,
    stop: watch::Receiver<bool>,
) -> Result<BoxFuture<'static, ()>> {
    let (own, agent) = (Arc::clone(agent), Arc::clone(agent));
    let (bus, run) = (Arc::clone(&link.watched), run.to_owned());
    Ok(if let Some(storage) = storage {
        let boot = move |_| Hardened::boot(Arc::clone(&own), &storage);
        supervise(agent, bus, run, stop, boot).await?.boxed()
    } else {
        let boot = move |life| Ok(Naive::boot(Arc::clone(&own), life));
        supervise(agent, bus, run, stop, boot).await?.boxed()
    })
}

/// One sidecar serves every agent's model calls, as `proxy http` would.
fn start_sidecar(link: &Link, run: &str, model: SocketAddr) -> Result<(Sidecar, Listener)> {
    let endpoint = link.options.control_endpoint();
    let control = ControlPlane {
        address: endpoint.address.clone(),
        client: endpoint.settings.clone(),
        namespace: link.options.namespace.clone(),
        secret: link.options.secret.clone(),
    };
    let [first, others @ ..] = Role::MODEL_USERS.map(Role::name);
    let sidecar = Sidecar::start(sidecar::Options {
        guests: others.map(Text::from).into(),
        instance: format!("llm-{run}").into(),
        points: vec![Point::Llm],
        publishes_bodies: true,
        ..sidecar::Options::new(first, Some(control))
    })?;
    let upstream = Upstream::new(&format!("http://{model}"), None)?;
    let listener = Listener::bind(&sidecar, (Ipv4Addr::LOCALHOST, 0).into(), &upstream)?;
    Ok((sidecar, listener))
}
