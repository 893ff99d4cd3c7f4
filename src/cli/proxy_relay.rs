//! `faultdeck proxy relay`

use std::time::Duration;

use anyhow::Result;
use clap::builder::NonEmptyStringValueParser;
use tokio::sync::watch;

use super::config::Config;
use super::connection::ConnectionArgs;
use super::sidecar::{FIRST_CONTACT, PolicyArgs, control_plane, stop, tell_of_bus};
use super::{Exit, output};
use crate::intercept::relay::{Relay, Route};
use crate::intercept::sidecar::Sidecar;
use crate::session::StopSignals;

const LAST_CONFIRMATIONS: Duration = Duration::from_secs(5);

pub const EXAMPLE: &str = "Example:
  faultdeck proxy relay --bus amqp://localhost --from orders --to orders-chaos --agent payment
  faultdeck arm duplicate --bus amqp://localhost --agent payment --rate 10%

Then have the agent read orders-chaos in place of orders.";

#[derive(clap::Args)]
pub struct Args {
    /// The topic, queue or stream to consume
    #[arg(long, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    from: String,
    /// The one to publish to, which must exist
    #[arg(long, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    to: String,
    /// The agent that faults select it by
    #[arg(long, value_name = "NAME", default_value = "relay", value_parser = NonEmptyStringValueParser::new())]
    agent: String,
    #[command(flatten)]
    policy: PolicyArgs,
}

pub async fn run(args: &Args, connection: &ConnectionArgs, config: &Config) -> Result<Exit> {
    let mut signals = StopSignals::listen()?;
    let link = connection.resolve(config)?;
    let Args { from, to, agent, .. } = args;
    let route = Route { from: from.into(), to: to.into(), agent: agent.into() };
    let bus = crate::bus::connect(&link.watched.address, &link.watched.settings)?;
    let relay = Relay::open(bus, route, output::warn)?;

    let options = args.policy.options(agent, Some(control_plane(&link)));
    let sidecar = Sidecar::start(Relay::interceptor(options))?;
    sidecar.use_catalog(config.analysis.catalog());
    let _ = sidecar.ready(FIRST_CONTACT).await;
    output::note(&format!("Relaying {from} to {to}. Ctrl-C stops it."));
    tokio::spawn(tell_of_bus(sidecar.clone()));

    let (stopping, stopped) = watch::channel(false);
    let end = async {
        signals.next().await;
        stopping.send_replace(true);
        // This ends the faults, which releases the messages that they were delaying.
        stop(&sidecar).await;
    };
    let mut relaying = std::pin::pin!(relay.run(&sidecar, stopped));
    let mut end = std::pin::pin!(end);
    tokio::select! {
        () = &mut relaying => end.await,
        () = &mut end => {
            if tokio::time::timeout(LAST_CONFIRMATIONS, relaying).await.is_err() {
                output::warn("some messages are unconfirmed; the next run relays them again");
            }
        }
    }
    Ok(Exit::Success)
}
