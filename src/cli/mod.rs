//! The command line: parses the arguments, runs a command, and returns its exit code.

mod arm;
mod broker;
mod builtin;
mod cassette;
mod child;
mod config;
mod connection;
mod console;
mod contexts;
mod demo;
mod doctor;
mod explore;
mod faults;
mod fixture;
mod guard;
mod logging;
mod narrator;
mod observing;
mod otlp;
mod output;
mod prices;
mod proxy;
mod proxy_kafka;
mod proxy_relay;
mod replay;
mod report;
mod run;
mod schemas;
mod serve;
mod sidecar;
mod watch;
mod wrap;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::{Parser, Subcommand};
use config::Config;
use connection::ConnectionArgs;
use schemas::SchemaArgs;

use crate::session::Threads;

/// Chaos engineering for event-driven multi-agent LLM systems.
#[derive(Parser)]
#[command(name = "faultdeck", version, after_help = AFTER_HELP)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    connection: ConnectionArgs,
    /// The config file [default: ~/.config/faultdeck/config.toml]
    #[arg(
        long,
        global = true,
        env = "FAULTDECK_CONFIG",
        value_name = "FILE",
        help_heading = "Connection"
    )]
    config: Option<PathBuf>,
    /// Which field of the events plays a role: agent=meta.by, or for one topic orders:id=header:uid
    #[arg(long, global = true, value_name = "ROLE=PATH", help_heading = "Events")]
    map: Vec<String>,
    /// This tool has side effects, so two equal calls in one conversation are a duplicate_effect
    #[arg(long, global = true, value_name = "TOOL_GLOB", help_heading = "Events")]
    #[arg(value_parser = clap::builder::NonEmptyStringValueParser::new())]
    #[expect(clippy::doc_markdown, reason = "it is the text of --help")]
    effect: Vec<String>,
    /// A newer price list: our TOML, or the JSON of genai-prices or LiteLLM
    #[arg(long, global = true, value_name = "FILE", help_heading = "Events")]
    prices: Option<PathBuf>,
    /// How much the observer may remember, such as 1GiB [default: 256MiB]
    #[arg(long, global = true, value_name = "SIZE", value_parser = memory_size, help_heading = "Events")]
    memory: Option<String>,
    /// How many threads read and check events; the result is the same [default: the cores, up to 4]
    #[arg(long, global = true, value_name = "COUNT", help_heading = "Events")]
    threads: Option<Threads>,
    #[command(flatten)]
    schemas: SchemaArgs,
}

const AFTER_HELP: &str = "Start with `faultdeck demo`, then `faultdeck watch --bus HOST:9092`.
Exit codes: 0 success, 1 failed verdict, 2 usage, input or connection error, 3 inconclusive.";

#[derive(Subcommand)]
enum Command {
    /// Run a fleet of demo agents under the console
    Demo(demo::Args),
    /// Open the console on a live bus
    Watch(watch::Args),
    /// Watch a live bus as a service, with findings as JSON lines, metrics and alerts
    Serve(Box<serve::Args>),
    /// Open the console on a recording or a file of events
    Replay(replay::Args),
    /// Print the findings of a recording or a file of events
    Report(report::Args),
    /// Run an experiment and give its verdict
    Run(Box<run::Args>),
    /// Find the faults that break a system, and write an experiment for each
    Explore(Box<explore::Args>),
    /// Arm a fault and print its id
    Arm(Box<arm::Args>),
    /// Stop a fault, or all of them
    Disarm(faults::DisarmArgs),
    /// List faults with their state, hits and time left
    Faults(faults::ListArgs),
    /// Run your own agent behind the sidecar and under the console
    Wrap(Box<wrap::Args>),
    /// Run a sidecar that applies faults to an agent's calls or messages
    #[command(subcommand)]
    Proxy(proxy::Command),
    /// Serve the pytest plugin
    #[command(subcommand, hide = true)]
    Fixture(fixture::Command),
    /// Check a bus or a file: what is reachable, and how its events are understood
    Doctor(doctor::Args),
    /// Run the embedded broker alone and print its URL
    Broker,
    /// List the example experiments, or print one to start your own from
    Examples {
        /// The one to print
        name: Option<String>,
    },
    /// Print a script that completes commands and flags in a shell
    Completions {
        #[arg(ignore_case = true)]
        shell: clap_complete::Shell,
    },
    /// Print a price list in the format of the built-in one, for scripts/update-prices
    #[command(hide = true)]
    ConvertPrices { file: PathBuf },
    /// Print the man page
    Man {
        /// Write a page for each command into this folder instead
        #[arg(long, value_name = "FOLDER")]
        out: Option<PathBuf>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Exit {
    Success = 0,
    Failed = 1,
    Error = 2,
    Inconclusive = 3,
}

/// Runs the `faultdeck` command with this process's arguments.
pub fn run() -> ExitCode {
    let cli = Cli::parse();
    let _log = logging::start();
    let exit = dispatch(cli).unwrap_or_else(|error| {
        output::note(&format!("error: {error:#}"));
        Exit::Error
    });
    ExitCode::from(exit as u8)
}

fn memory_size(text: &str) -> Result<String, String> {
    text.parse::<crate::observe::Memory>().map(|_| text.to_owned())
}

fn dispatch(
    Cli { command, connection, config, map, effect, prices, memory, threads, schemas }: Cli,
) -> Result<Exit> {
    let mut config = Config::load(config.as_deref())?;
    connection.choose_context(&mut config)?;
    config.threads = threads.unwrap_or_default();
    map.iter().try_for_each(|flag| config.analysis.map(flag).and(config.mapped.map(flag)))?;
    config.analysis.add_effects(&effect);
    config.mapped.add_effects(&effect);
    if let Some(size) = &memory {
        config.analysis.limit_memory(size);
        config.mapped.limit_memory(size);
    }
    // `disarm` skips these files, so that a missing one cannot prevent stopping a fault.
    if !matches!(command, Command::Disarm(_)) {
        schemas.apply(&mut config)?;
        prices::apply(prices.as_deref(), &mut config)?;
    }
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build()?;
    let exit = runtime.block_on(async {
        match command {
            Command::Demo(args) => demo::run(args, &connection, &config).await,
            Command::Watch(args) => watch::run(args, &connection, &config).await,
            Command::Serve(args) => serve::run(*args, &connection, &config).await,
            Command::Replay(args) => replay::run(args, &config).await,
            Command::Report(args) => report::run(&args, &config),
            Command::Run(args) => Box::pin(run::run(*args, &connection, &config)).await,
            Command::Explore(args) => Box::pin(explore::run(*args, &connection, &config)).await,
            Command::Arm(args) => arm::run(&args, &connection, &config).await,
            Command::Disarm(args) => faults::disarm(&args, &connection, &config).await,
            Command::Faults(args) => faults::list(&args, &connection, &config).await,
            Command::Proxy(command) => proxy::run(&command, &connection, &config).await,
            Command::Fixture(command) => fixture::run(&command, &connection, &config).await,
            Command::Doctor(args) => doctor::run(&args, &connection, &config).await,
            Command::Wrap(args) => wrap::run(*args, &connection, &config).await,
            Command::Broker => broker::run(&connection, &config).await,
            Command::Examples { name } => builtin::examples(name.as_deref()),
            Command::Completions { shell } => builtin::completions(shell),
            Command::ConvertPrices { file } => prices::convert(&file),
            Command::Man { out } => builtin::man(out.as_deref()),
        }
    });
    // Do not wait for the tasks: one may be blocked on a broker that will never answer.
    runtime.shutdown_background();
    exit
}
