//! `faultdeck explore`

mod command;
mod files;
mod fleet;
mod progress;

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use progress::Progress;
use tokio::task::JoinSet;

use super::config::{Config, analysis_in, from_toml, read_text};
use super::connection::ConnectionArgs;
use super::console::ConsoleArgs;
use super::demo::FleetArgs;
use super::report::{OutputArgs, exit_of};
use super::wrap::HarnessArgs;
use super::{Exit, output};
use crate::console::{self, Look};
use crate::demo::FleetKind;
use crate::experiment::{self, Experiment, amount};
use crate::explore::{Oracle, Playbook};
use crate::model::{FaultKind, Measure};
use crate::report::exploration::render;
use crate::session::{Analysis, StopSignals};

const AFTER_HELP: &str = "Examples:
  faultdeck explore --demo naive
  faultdeck explore --cassette answers.json --effect refund -- python agent.py
  faultdeck explore --bus staging:9092 --agent 'claims-*' --budget 10m

It watches healthy work, tries faults by itself, and writes an experiment file for each weakness.
Exit codes: 0 none found, 1 a weakness, 2 usage, input or connection error, 3 could not judge.";

#[derive(clap::Args)]
#[command(after_help = AFTER_HELP)]
#[command(mut_arg("agent", |arg| arg.value_name("GLOB").help("On a bus, the agents that faults may hit; around a command, its name")))]
#[command(mut_arg("redis", |arg| arg.requires("demo")), mut_arg("ledger", |arg| arg.requires("demo")))]
#[command(mut_args(|arg| match arg.get_id().as_str() {
    "url_var" | "ca_file" | "no_bodies" | "single_agent" | "cassette" => arg.requires("command"),
    _ => arg,
}))]
pub struct Args {
    /// Explore a demo fleet, on the embedded broker unless --bus is given
    #[arg(long, value_enum, value_name = "FLEET", ignore_case = true)]
    demo: Option<FleetKind>,
    /// How long it may take in all
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = experiment::timeout)]
    budget: Duration,
    /// Try only these kinds of fault [default: all that a sound system must survive]
    #[arg(long, value_name = "KIND", value_delimiter = ',')]
    allow: Vec<FaultKind>,
    /// Decides the order of the trials, and a demo's work
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,
    /// The folder for the weaknesses' experiment files
    #[arg(long, value_name = "DIR", default_value = "weaknesses")]
    out: PathBuf,
    /// An experiment file whose expectations, probes, abort limits and settings hold in every trial
    #[arg(long, value_name = "FILE")]
    with: Option<PathBuf>,
    /// The largest share of conversations that faults may hit [default: 30%; on a demo, all]
    #[arg(long, value_name = "PERCENT", value_parser = share, conflicts_with = "command")]
    share: Option<f64>,
    /// Watch healthy work for this long [default: until it has seen enough, up to a quarter of the budget]
    #[arg(long, value_name = "DURATION", value_parser = experiment::timeout, conflicts_with = "command")]
    warmup: Option<Duration>,
    /// A topic or a glob to watch [default: all]
    #[arg(long, value_name = "NAME|GLOB", value_delimiter = ',', conflicts_with_all = ["demo", "command"])]
    topic: Vec<String>,
    /// Stop once the trials have spent this many tokens [default: 2,000,000, unless they are free]
    #[arg(long, value_name = "N", value_parser = |text: &str| amount(Measure::Tokens, text))]
    abort_tokens: Option<f64>,
    /// Stop once the trials have spent this many dollars [default: 5]
    #[arg(long, value_name = "DOLLARS", value_parser = |text: &str| amount(Measure::Cost, text))]
    abort_cost: Option<f64>,
    /// Watch healthy work, list the plan and estimate its time, and arm nothing
    #[arg(long)]
    dry_run: bool,
    /// Show progress lines rather than the map, even in a terminal
    #[arg(long)]
    headless: bool,
    #[command(flatten)]
    output: OutputArgs,
    #[command(flatten)]
    services: FleetArgs,
    #[command(flatten)]
    console: ConsoleArgs,
    /// A run of the command that takes longer than this is a weakness
    #[arg(long, value_name = "DURATION", value_parser = experiment::timeout, requires = "command")]
    timeout: Option<Duration>,
    #[command(flatten)]
    harness: HarnessArgs,
    /// Explore around this command and its arguments
    #[arg(last = true, conflicts_with = "demo")]
    command: Vec<OsString>,
}

fn share(text: &str) -> Result<f64, String> {
    let percent = text.trim().trim_end_matches('%').parse::<f64>().ok();
    let share = percent.filter(|percent| (1.0..=100.0).contains(percent)).map(|it| it / 100.0);
    share.ok_or("give from 1% to 100%".to_owned())
}

/// What both kinds of exploration start from.
struct Brief<'a> {
    args: &'a Args,
    connection: &'a ConnectionArgs,
    config: &'a Config,
    oracle: Oracle,
    /// The flags' settings, over those of the user's file, over the config file's.
    analysis: Analysis,
    playbook: Playbook,
    /// The user's file, or an empty one.
    given: Experiment,
}

impl<'a> Brief<'a> {
    fn new(args: &'a Args, connection: &'a ConnectionArgs, config: &'a Config) -> Result<Self> {
        let (mut oracle, own, given) = match &args.with {
            Some(path) => load(path).with_context(|| path.display().to_string())?,
            None => Default::default(),
        };
        let flagged = config.mapped.over(&own.0);
        let mut analysis = flagged.over(&config.analysis.0);
        analysis.use_catalog(config.analysis.catalog().clone());
        if let Some(Ok(mapping)) = config.mapped.0.get("mapping").map(toml::Value::try_from) {
            oracle.set(&["mapping"], mapping);
        }
        let effects = analysis.effects();
        if !effects.is_empty() {
            oracle.set(&["effect"], effects.clone().into());
        }
        let playbook = Playbook { allowed: args.allow.clone(), effects };
        Ok(Self { args, connection, config, oracle, analysis, playbook, given })
    }
}

fn load(path: &Path) -> Result<(Oracle, Analysis, Experiment)> {
    let (text, path) = (read_text(path)?, std::path::absolute(path)?);
    let folder = path.parent().unwrap_or(&path);
    let experiment = Experiment::parse_with_any_faults(&text, &path, None, None);
    let experiment = experiment.map_err(|cause| anyhow!(cause))?;
    let oracle = Oracle::with(from_toml(&text)?, &folder.to_string_lossy());
    Ok((oracle, analysis_in(&text, folder)?, experiment))
}

pub async fn run(args: Args, connection: &ConnectionArgs, config: &Config) -> Result<Exit> {
    let has_command = !args.command.is_empty();
    ensure!(
        !(has_command && connection.has_bus_flag()),
        "each run of the command has a bus of its own; leave out --bus"
    );
    ensure!(
        has_command || args.demo.is_some() || args.harness.agent.is_some(),
        "say what to explore: `--demo naive`, `-- COMMAND`, or on your bus the agents that faults may hit, with `--agent GLOB`"
    );
    let brief = Brief::new(&args, connection, config)?;
    args.output.check(&[args.with.as_ref(), args.harness.cassette.cassette.as_ref()])?;
    if !args.dry_run {
        files::check(&args.out)?;
    }
    let shows_map = !args.headless && !args.dry_run && console::is_available();
    let options = shows_map.then(|| args.console.options(config, "use --headless")).transpose()?;
    let mut progress = Progress::new(&args, !shows_map);
    let explored = attend(brief, &mut progress, options.map(|options| options.look)).await;
    progress.held_back.iter().for_each(|line| output::note(line));
    let exploration = progress.exploration();
    // Report what was found, even if an error followed.
    if exploration.verdict.is_some() || explored.is_ok() {
        args.output.write(|format| render(&exploration, format))?;
    }
    explored?;
    if exploration.verdict.is_some() {
        output::note(&exploration.headline());
    }
    Ok(exit_of(&[exploration.verdict]))
}

/// Runs the exploration, and shows the map if `look` is given. Leaving the map stops the
/// exploration.
async fn attend(brief: Brief<'_>, progress: &mut Progress, look: Option<Look>) -> Result<()> {
    let (mut signals, mut screen) = (StopSignals::listen()?, JoinSet::new());
    // The map has its own task, so that it responds to keys while a trial is being judged.
    look.map(|look| screen.spawn(console::exploration::run(progress.subscribe(), look)));
    let mut shown = None;
    let stop = async { shown = Some(until_left(&mut screen, &mut signals).await) };
    let explored = if brief.args.command.is_empty() {
        Box::pin(fleet::explore(brief, progress, stop)).await
    } else {
        Box::pin(command::explore(brief, progress, stop)).await
    };
    // The finished map stays on screen until the user leaves it.
    if explored.is_ok() && shown.is_none() && !screen.is_empty() {
        shown = Some(until_left(&mut screen, &mut signals).await);
    }
    screen.shutdown().await;
    explored.and(shown.unwrap_or(Ok(())))
}

async fn until_left(screen: &mut JoinSet<Result<()>>, signals: &mut StopSignals) -> Result<()> {
    tokio::select! {
        Some(shown) = screen.join_next() => shown?,
        () = signals.next() => Ok(()),
    }
}
