//! `faultdeck demo`, and the code that starts a demo fleet for `run --demo` and `explore --demo`
//! too.

use std::path::PathBuf;

use anyhow::{Result, ensure};

use super::Exit;
use super::config::Config;
use super::connection::ConnectionArgs;
use super::observing::ObservingArgs;
use crate::bus::{EmbeddedBroker, Start, TopicSpec};
use crate::demo::{Fleet, FleetKind, FleetOptions};
use crate::session::{Link, LiveOptions, Operator, Session, StopSignals};

#[derive(clap::Args)]
pub struct Args {
    /// Which agents to run
    #[arg(long, value_enum, default_value = "naive")]
    fleet: FleetKind,
    #[command(flatten)]
    services: FleetArgs,
    #[command(flatten)]
    observing: ObservingArgs,
}

/// The flags of every command that runs a demo fleet.
#[derive(clap::Args)]
pub struct FleetArgs {
    // A string, because clap's error would print a rejected value with its password.
    /// Keep the hardened fleet's idempotency keys in Redis rather than SQLite
    #[arg(long, value_name = "URL")]
    redis: Option<String>,
    /// Have the demo's payment provider write each charge and refund to a new file
    #[arg(long, value_name = "FILE")]
    ledger: Option<PathBuf>,
}

/// A running demo fleet, and the embedded broker if it uses one.
pub struct Demo {
    pub link: Link,
    fleet: Fleet,
    _broker: Option<EmbeddedBroker>,
}

impl Demo {
    pub async fn stop(self) {
        self.fleet.stop().await;
    }
}

/// Starts the embedded broker (unless `--bus` names another), then the topics, a session that
/// watches them, and the fleet. The fleet's topics replace those in `watching`.
pub async fn start(
    kind: FleetKind,
    seed: u64,
    args: &FleetArgs,
    watching: LiveOptions,
    connection: &ConnectionArgs,
    config: &Config,
) -> Result<(Demo, Session)> {
    ensure!(
        args.redis.is_none() || kind == FleetKind::Hardened,
        "the naive fleet remembers no idempotency keys; --redis is for the hardened one"
    );
    let options =
        FleetOptions { kind, seed, redis: args.redis.clone(), ledger: args.ledger.clone() };
    let namespace = connection.namespace(config)?;
    let (own_topics, fleet_topics) = (TopicSpec::own(&namespace), Fleet::topics(&namespace));
    let broker = (!connection.has_bus_flag())
        .then(|| EmbeddedBroker::start([&own_topics[..], &fleet_topics].concat()));
    let broker = broker.transpose()?;
    let link = Link::connect(match &broker {
        Some(broker) => connection.embedded(broker.address(), config)?,
        None => connection.resolve(config)?,
    })?;
    if broker.is_none() {
        link.options.check_may_arm()?;
        link.control.create_topics(&own_topics)?;
        link.watched.create_topics(&fleet_topics)?;
    }

    // On the embedded broker the ids come from the seed, so each fault hits the same messages every
    // run.
    let run = Fleet::run_id(if broker.is_some() { seed } else { fastrand::u64(..) });
    let watching = LiveOptions {
        topics: fleet_topics.into_iter().map(|topic| topic.name).collect(),
        from: Start::Now,
        simulated: true,
        own_interceptors: Some(run.clone()),
        ..watching
    };
    let live = Session::live(&link, watching)?;
    let fleet = Fleet::start(&link, &run, &options).await?;
    Ok((Demo { link, fleet, _broker: broker }, live))
}

pub async fn run(args: Args, connection: &ConnectionArgs, config: &Config) -> Result<Exit> {
    let mut console = args.observing.check(config)?;
    if let Some(console) = &mut console {
        console.presets.splice(0..0, crate::demo::presets());
    }
    let signals = StopSignals::listen()?;
    let watching = args.observing.live_options(Vec::new(), Start::Now, config);
    let (demo, live) =
        start(args.fleet, fastrand::u64(..), &args.services, watching, connection, config).await?;
    let exit =
        args.observing.observe(live, Some(Operator::new(&demo.link)), signals, console).await;
    demo.stop().await;
    exit
}
