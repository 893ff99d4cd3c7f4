//! `faultdeck watch`

use anyhow::Result;

use super::Exit;
use super::config::Config;
use super::connection::ConnectionArgs;
use super::observing::ObservingArgs;
use super::otlp::OtlpArgs;
use crate::bus::Start;
use crate::session::{LiveOptions, Operator, Session, StopSignals};

#[derive(clap::Args)]
pub struct TopicArgs {
    /// A topic or a glob; the default is every topic that is not internal
    #[arg(
        long,
        value_name = "NAME|GLOB",
        value_delimiter = ',',
        default_value = "*",
        hide_default_value = true
    )]
    pub topic: Vec<String>,
    /// Where to start: now, start, or a while ago such as 10m
    #[arg(long, value_name = "WHEN", default_value = "now")]
    pub from: Start,
}

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    watched: TopicArgs,
    /// Do not allow arming faults from the console
    #[arg(long)]
    read_only: bool,
    #[command(flatten)]
    otlp: OtlpArgs,
    #[command(flatten)]
    observing: ObservingArgs,
}

pub async fn run(args: Args, connection: &ConnectionArgs, config: &Config) -> Result<Exit> {
    let console = args.observing.check(config)?;
    let otlp = args.otlp.bind().await?;
    let (link, stand_in) = otlp.link(connection, config)?;
    let source = stand_in.as_ref().and(otlp.url());
    let options = args.observing.live_options(args.watched.topic, args.watched.from, config);
    let live = Session::live(&link, LiveOptions { source, ..options })?;
    let _receiver = otlp.serve(&live);
    let may_arm = !(args.read_only || link.options.is_read_only) && stand_in.is_none();
    let operator = may_arm.then(|| Operator::new(&link));
    args.observing.observe(live, operator, StopSignals::listen()?, console).await
}
