//! `faultdeck watch`

use anyhow::Result;

use super::Exit;
use super::config::Config;
use super::connection::ConnectionArgs;
use super::observing::ObservingArgs;
use crate::bus::Start;
use crate::session::{Link, Operator, Session, StopSignals};

#[derive(clap::Args)]
pub struct Args {
    /// A topic or a glob; the default is every topic that is not internal
    #[arg(
        long,
        value_name = "NAME|GLOB",
        value_delimiter = ',',
        default_value = "*",
        hide_default_value = true
    )]
    topic: Vec<String>,
    /// Where to start: now, start, or a while ago such as 10m
    #[arg(long, value_name = "WHEN", default_value = "now")]
    from: Start,
    /// Leave arming out of the console
    #[arg(long)]
    read_only: bool,
    #[command(flatten)]
    observing: ObservingArgs,
}

pub async fn run(args: Args, connection: &ConnectionArgs, config: &Config) -> Result<Exit> {
    let console = args.observing.check(config)?;
    let link = Link::connect(connection.resolve(config)?)?;
    let options = args.observing.live_options(args.topic, args.from, config);
    let live = Session::live(&link, options)?;
    let operator = (!args.read_only).then(|| Operator::new(&link));
    args.observing.observe(live, operator, StopSignals::listen()?, console).await
}
