//! Everything that runs around the user's code: a bus, a session that watches it, and the sidecar.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use tokio::sync::watch;

use super::urls::{Route, Upstreams};
use crate::bus::{EmbeddedBroker, TopicSpec};
use crate::cli::cassette::{self, CassetteArgs};
use crate::cli::config::Config;
use crate::cli::connection::{ConnectionArgs, variable};
use crate::cli::{output, sidecar};
use crate::intercept::http::{Cassette, show_warnings};
use crate::intercept::sidecar::{Options, Outcomes, Sidecar};
use crate::model::Text;
use crate::observe::Board;
use crate::session::{
    Endpoint, Link, LinkOptions, LiveOptions, Operator, Request, Session, Snapshot,
};

const READY_PATIENCE: Duration = Duration::from_secs(30);
const READING_PATIENCE: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
// The members are listed because clap leaves a struct's group empty if the struct flattens another.
#[group(args = ["agent", "url_var", "ca_file", "no_bodies", "single_agent", "cassette"])]
pub struct HarnessArgs {
    /// The agent's name [default: that of the script or program]
    #[arg(long, value_name = "NAME", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    pub agent: Option<String>,
    /// Also stand in front of the URL in this variable, such as a tool's or an MCP server's
    #[arg(long, value_name = "NAME")]
    url_var: Vec<String>,
    /// Also trust the certificate authorities in this PEM file
    #[arg(long, value_name = "FILE")]
    ca_file: Option<PathBuf>,
    /// Publish only fingerprints of prompts, answers and arguments
    #[arg(long)]
    no_bodies: bool,
    /// Count all calls as one agent's, whatever their instructions and tools
    #[arg(long)]
    single_agent: bool,
    #[command(flatten)]
    pub cassette: CassetteArgs,
}

/// A sidecar that has yet to start.
pub struct Setup {
    options: Options,
    upstreams: Upstreams,
    cassette: Option<Cassette>,
}

impl HarnessArgs {
    pub fn upstreams(&self) -> Result<Upstreams> {
        Upstreams::from_environment(&self.url_var, self.ca_file.as_deref())
    }

    /// Validates the flags before anything connects. `agent` is the name to use without `--agent`.
    pub fn check(&self, agent: &str) -> Result<Setup> {
        let upstreams = self.upstreams()?;
        Ok(self.setup(agent, upstreams, self.cassette.open()?))
    }

    /// Builds the setup for one run. Several runs can share one `cassette`.
    pub fn setup(&self, agent: &str, upstreams: Upstreams, cassette: Option<Cassette>) -> Setup {
        let mut options = Options::new(self.agent.as_deref().unwrap_or(agent), None);
        options.publishes_bodies = !self.no_bodies;
        options.tells_agents_apart = !self.single_agent;
        let upstreams = upstreams.behind(cassette.as_ref(), &self.url_var);
        Setup { options, upstreams, cassette }
    }
}

impl Setup {
    /// The id that the sidecar will have.
    pub fn interceptor(&self) -> Text {
        format!("{}-{}", self.options.agent, self.options.instance).into()
    }

    /// The agent for a fault that names none. On the user's own bus that is the wrapped agent,
    /// since other people's agents may be listening there.
    pub fn default_target(&self, connection: &ConnectionArgs) -> Option<String> {
        connection.has_bus_flag().then(|| self.options.agent.to_string())
    }
}

pub struct Harness {
    pub agent: Text,
    pub interceptor: Text,
    pub operator: Operator,
    pub sidecar: Sidecar,
    pub routes: Vec<Route>,
    pub cassette: Option<Cassette>,
    /// Environment variables that tell an interceptor inside the agent where the bus is. A variable
    /// whose value is `None` is removed.
    pub variables: Vec<(String, Option<String>)>,
    /// The suffix of every interceptor id of this sidecar.
    instance: Text,
    snapshots: watch::Receiver<Arc<Snapshot>>,
    send: Box<dyn Fn(Request) + Send>,
    /// The last field, so that it outlives its clients.
    _broker: Option<EmbeddedBroker>,
}

fn bus_variables(bus: &LinkOptions) -> Vec<(String, Option<String>)> {
    let url = |endpoint: &Endpoint| endpoint.address.url_with_password();
    let variables = [
        ("FAULTDECK_BUS", Some(url(&bus.watched))),
        ("FAULTDECK_CONTROL_BUS", bus.control.as_ref().map(url)),
        ("FAULTDECK_NAMESPACE", Some(bus.namespace.to_string())),
    ];
    variables.map(|(name, value)| (name.to_owned(), value)).into()
}

/// `no_proxy` and `NO_PROXY` with 127.0.0.1 added, since a corporate proxy cannot reach the
/// sidecar.
pub fn spared_from_proxies() -> Vec<(&'static str, String)> {
    let names = ["no_proxy", "NO_PROXY"];
    let spared = match names.into_iter().find_map(variable) {
        Some(hosts) if hosts == "*" || hosts.split(',').any(|host| host == "127.0.0.1") => hosts,
        Some(hosts) => hosts + ",127.0.0.1",
        None => "127.0.0.1".to_owned(),
    };
    names.map(|name| (name, spared.clone())).into()
}

impl Harness {
    /// If `watching` names no topics, the session watches every topic on the embedded broker, and
    /// only the sidecar's events on the user's own bus.
    pub async fn start(
        setup: Setup,
        mut watching: LiveOptions,
        connection: &ConnectionArgs,
        config: &Config,
    ) -> Result<(Self, Session)> {
        let namespace = connection.namespace(config)?;
        let broker = (!connection.has_bus_flag())
            .then(|| EmbeddedBroker::start(TopicSpec::own(&namespace).into()))
            .transpose()?;
        let mut bus = match &broker {
            Some(broker) => connection.embedded(broker.address(), config)?,
            None => connection.resolve(config)?,
        };
        let variables = bus_variables(&bus);
        if watching.topics.is_empty() && broker.is_some() {
            watching.topics = vec!["*".to_owned()];
        } else if watching.topics.is_empty() {
            bus = connection.control_only(config)?;
            watching.topics = vec![namespace.events()];
        }
        let link = Link::connect(bus)?;
        let operator = Operator::new(&link);
        operator.prepare().await?;
        let live = Session::live(&link, watching)?;

        let interceptor = setup.interceptor();
        let Setup { mut options, upstreams, cassette } = setup;
        options.control = Some(sidecar::control_plane(&link.options));
        let (agent, instance) = (options.agent.clone(), options.instance.clone());
        let sidecar = Sidecar::start(options)?;
        let harness = Self {
            agent,
            interceptor,
            operator,
            routes: upstreams.listen(&sidecar)?,
            sidecar,
            cassette,
            variables,
            instance,
            snapshots: live.snapshots.clone(),
            send: Box::new(live.sender()),
            _broker: broker,
        };
        let ready = harness.sidecar.ready(READY_PATIENCE).await;
        ready.map_err(|cause| anyhow!("the sidecar cannot use the bus: {cause}"))?;
        harness.wait_for(|snapshot| harness.is_listed(&snapshot.present)).await;
        Ok((harness, live))
    }

    pub fn outcomes(&self) -> &Outcomes {
        self.sidecar.outcomes().expect("the sidecar was given a bus")
    }

    pub fn send(&self, request: Request) {
        (self.send)(request);
    }

    /// Waits until a snapshot satisfies `holds`. Returns false on a timeout.
    pub async fn wait_for(&self, holds: impl Fn(&Snapshot) -> bool) -> bool {
        let mut snapshots = self.snapshots.clone();
        let seen = tokio::time::timeout(READING_PATIENCE, snapshots.wait_for(|it| holds(it))).await;
        matches!(seen, Ok(Ok(_)))
    }

    fn is_listed(&self, board: &Board) -> bool {
        board.faults.peers(board.now).any(|peer| peer.hello.interceptor.ends_with(&*self.instance))
    }

    /// Waits until the fault is in effect in the sidecar. The inner error is why it was refused.
    pub async fn in_effect(&self, id: &str) -> Result<Result<(), String>> {
        let answer = tokio::time::timeout(READY_PATIENCE, self.outcomes().armed(id)).await;
        answer.context("the sidecar has not heard of its fault; check the bus")
    }

    /// Waits until the session has seen the sidecar's events so far. Returns whether it has.
    pub async fn has_seen_events(&self) -> bool {
        let published = self.sidecar.published();
        self.wait_for(|Snapshot { present, health, .. }| {
            let is_accounted_for =
                present.gap_count > 0 || present.events + self.sidecar.dropped() >= published;
            is_accounted_for && !health.behind && health.unread.is_empty()
        })
        .await
    }

    /// Stops the sidecar, and waits until the session has seen its last events and its goodbye.
    pub async fn stop_sidecar(&self) {
        sidecar::stop(&self.sidecar).await;
        let is_gone = self.wait_for(|snapshot| !self.is_listed(&snapshot.present));
        if tokio::join!(is_gone, self.has_seen_events()) != (true, true) {
            output::warn("the last events were slow to come, so the report may lack some");
        }
    }

    /// Disarms this run's faults and stops the sidecar. The faults show as active until the sidecar
    /// has said goodbye.
    pub async fn close(self) {
        if let Err(error) = self.operator.disarm_own().await {
            output::warn(&format!("the faults run until their own end: {error:#}"));
        }
        self.sidecar.shutdown().await;
        show_warnings(output::warn);
        cassette::close(self.cassette.as_ref()).await;
    }
}
