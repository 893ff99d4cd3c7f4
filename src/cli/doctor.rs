//! `faultdeck doctor`

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail};

use super::config::Config;
use super::connection::ConnectionArgs;
use super::faults::ControlSession;
use super::{Exit, output};
use crate::bus::Start;
use crate::model::text::counted;
use crate::model::time::parse_duration;
use crate::recording::Reader;
use crate::report::Checkup;
use crate::session::{Link, sample_bus, sample_file};

#[derive(clap::Args)]
pub struct Args {
    /// A recording or a file of events to sample in place of the bus; - reads standard input
    file: Option<PathBuf>,
    /// Where the file's objects hold their events, such as session.steps; . if each is an event
    #[arg(long, value_name = "PATH", requires = "file")]
    events: Option<String>,
    /// A topic or a glob; the default is every topic that is not internal
    #[arg(
        long,
        value_name = "NAME|GLOB",
        value_delimiter = ',',
        default_value = "*",
        hide_default_value = true,
        conflicts_with = "file"
    )]
    topic: Vec<String>,
    /// Where the sample starts: now, start, or a while ago such as 10m
    #[arg(long, value_name = "WHEN", default_value = "start", conflicts_with = "file")]
    from: Start,
    /// Sample the bus for no longer than this
    #[arg(long, value_parser = parse_duration, default_value = "10s", conflicts_with = "file")]
    duration: Duration,
    /// The form of the result
    #[arg(long, value_enum, default_value = "text", ignore_case = true)]
    format: Format,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Text,
    Json,
}

pub async fn run(args: &Args, connection: &ConnectionArgs, config: &Config) -> Result<Exit> {
    if let Some(path) = &args.file {
        let mut reader = Reader::open(path, args.events.as_deref())?;
        let checkup = sample_file(&mut reader, &config.analysis)?;
        print(&checkup, args.format)?;
        if checkup.events == 0 && reader.preamble().is_none() {
            bail!("{} holds no readable event", reader.name());
        }
        return Ok(Exit::Success);
    }
    let options = connection.resolve(config).context("give doctor a file or a bus")?;
    let link = Link::connect(options)?;
    let from = if link.options.watched.address.keeps_the_past() { args.from } else { Start::Now };
    let mut checkup = sample_bus(&link, &args.topic, from, args.duration, &config.analysis)?;
    checkup.control = Some(control(&link, connection, config).await);
    checkup
        .warnings
        .extend(link.options.watched.address.cautions().iter().map(|&it| it.to_owned()));
    if checkup.events == 0 {
        let advice = "no event was seen; `--from now --duration 1m` waits for the agents to speak";
        checkup.warnings.push(advice.to_owned());
    }
    print(&checkup, args.format)?;
    Ok(Exit::Success)
}

/// Describes the state of the control topic. Watching works without it, so a problem here is part
/// of the result and not an error.
async fn control(link: &Link, connection: &ConnectionArgs, config: &Config) -> String {
    let topic = link.options.namespace.control();
    let board = match ControlSession::open(connection, config, Start::Now, false).await {
        Ok(session) => session.board(),
        Err(error) => return format!("Faults cannot be armed through {topic}: {error:#}"),
    };
    let mut agents: Vec<_> = board.faults.peers(board.now).map(|p| &*p.hello.agent).collect();
    let interceptors = counted(agents.len() as u64, "interceptor");
    agents.sort_unstable();
    agents.dedup();
    if agents.is_empty() {
        format!("No interceptor is listening on {topic}: faults need one, watching does not")
    } else {
        format!("{interceptors} listening on {topic}, for: {}", agents.join(", "))
    }
}

fn print(checkup: &Checkup, format: Format) -> Result<()> {
    output::result(&match format {
        Format::Text => checkup.text(),
        Format::Json => checkup.json(),
    })?;
    checkup.warnings.iter().for_each(|warning| output::warn(warning));
    Ok(())
}
