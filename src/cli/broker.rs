//! `faultdeck broker`

use anyhow::Result;

use super::config::Config;
use super::connection::ConnectionArgs;
use super::{Exit, output};
use crate::bus::{EmbeddedBroker, TopicSpec};
use crate::session::StopSignals;

pub async fn run(connection: &ConnectionArgs, config: &Config) -> Result<Exit> {
    let mut signals = StopSignals::listen()?;
    let broker = EmbeddedBroker::start(TopicSpec::own(&connection.namespace(config)?).into())?;
    output::result(&format!("{}\n", broker.address()))?;
    output::note("The embedded broker keeps about 5 MB a partition, in memory. Ctrl-C stops it.");
    signals.next().await;
    Ok(Exit::Success)
}
