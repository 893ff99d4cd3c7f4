//! `faultdeck wrap`

mod faults;
mod run;
mod transcript;
mod urls;

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::Result;
use run::Run;
use urls::Upstreams;

use super::config::Config;
use super::connection::ConnectionArgs;
use super::observing::ObservingArgs;
use super::{Exit, output, sidecar};
use crate::bus::{EmbeddedBroker, Start, TopicSpec};
use crate::intercept::sidecar::{Options, Sidecar};
use crate::model::Preset;
use crate::session::{Endpoint, Link, LinkOptions, Operator, Session, StopSignals};

const SCRIPT_ENDINGS: [&str; 8] = ["py", "js", "mjs", "cjs", "ts", "rb", "sh", "jar"];

const AFTER_HELP: &str = "Examples:
  faultdeck wrap -- python agent.py
  faultdeck wrap --headless --fault 'error --status 429 --rate 50%' -- python agent.py

It points OPENAI_BASE_URL and ANTHROPIC_BASE_URL at the sidecar, which forwards to what they held.
With --headless it exits 1 if the command failed, and 3 if a --fault hit nothing or a
 --fail-on kind could not be checked.";

#[derive(clap::Args)]
#[command(after_help = AFTER_HELP)]
pub struct Args {
    /// Arm this before the command starts, written as for `faultdeck arm`; repeatable
    #[arg(long, value_name = "'KIND [FLAGS]'", value_parser = faults::parse)]
    fault: Vec<Preset>,
    /// The agent's name [default: that of the script or program]
    #[arg(long, value_name = "NAME", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    agent: Option<String>,
    /// Also stand in front of the URL in this variable, such as a tool's or an MCP server's
    #[arg(long, value_name = "NAME")]
    url_var: Vec<String>,
    /// Also trust the certificate authorities in this PEM file
    #[arg(long, value_name = "FILE")]
    ca_file: Option<PathBuf>,
    /// Publish only fingerprints of prompts, answers and arguments
    #[arg(long)]
    no_bodies: bool,
    /// Topics to watch besides the sidecar's [default: all on the embedded broker, else none]
    #[arg(long, value_name = "NAME|GLOB", value_delimiter = ',')]
    topic: Vec<String>,
    #[command(flatten)]
    observing: ObservingArgs,
    /// The agent and its arguments
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

/// The script or module that `command` runs, else its program.
fn agent_of(command: &[OsString]) -> String {
    let is_script = |word: &&OsString| {
        Path::new(word)
            .extension()
            .is_some_and(|ending| SCRIPT_ENDINGS.iter().any(|e| ending == *e))
    };
    let module =
        command.iter().take_while(|word| !is_script(word)).skip_while(|word| *word != "-m");
    let name = module.skip(1).map(OsString::as_os_str).next().or_else(|| {
        let script = command.iter().find(is_script).and_then(|word| Path::new(word).file_stem());
        script.or(Path::new(&command[0]).file_name())
    });
    name.map_or_else(|| "agent".to_owned(), |name| name.display().to_string())
}

/// What tells an interceptor inside the command where the bus is.
fn bus_variables(bus: &LinkOptions) -> Vec<(String, Option<String>)> {
    let url = |endpoint: &Endpoint| endpoint.address.url_with_password();
    let variables = [
        ("FAULTDECK_BUS", Some(url(&bus.watched))),
        ("FAULTDECK_CONTROL_BUS", bus.control.as_ref().map(url)),
        ("FAULTDECK_NAMESPACE", Some(bus.namespace.to_string())),
    ];
    variables.map(|(name, value)| (name.to_owned(), value)).into()
}

pub async fn run(args: Args, connection: &ConnectionArgs, config: &Config) -> Result<Exit> {
    let console = args.observing.check(config)?;
    let upstreams = Upstreams::from_environment(&args.url_var, args.ca_file.as_deref())?;
    let signals = StopSignals::listen()?;
    let namespace = connection.namespace(config)?;
    let broker = (!connection.has_bus_flag())
        .then(|| EmbeddedBroker::start(TopicSpec::own(&namespace).into()))
        .transpose()?;
    let mut bus = match &broker {
        Some(broker) => connection.embedded(broker.address(), config)?,
        None => connection.resolve(config)?,
    };
    let variables = bus_variables(&bus);
    let topics = match (&broker, args.topic.is_empty()) {
        (_, false) => args.topic.clone(),
        (Some(_), true) => vec!["*".to_owned()],
        (None, true) => {
            bus = connection.control_only(config)?;
            vec![namespace.events()]
        }
    };
    let link = Link::connect(bus)?;
    let operator = Operator::new(&link);
    operator.prepare().await?;
    let watching = args.observing.live_options(topics, Start::Now, config);
    let live = Session::live(&link, watching)?;

    let agent = args.agent.clone().unwrap_or_else(|| agent_of(&args.command));
    let mut started = None;
    let outcome = async {
        args.observing.guard.start(&live, Some(&operator), console.is_some()).await?;
        // Armed first, they are in effect as soon as the sidecar has read the control topic.
        let mut armed = Vec::new();
        for Preset { mut fault, duration, .. } in args.fault.clone() {
            // Others' agents may be listening on a bus that is not ours.
            fault.agent = fault.agent.or_else(|| broker.is_none().then(|| agent.clone()));
            armed.push(operator.arm(fault, duration).await?);
        }
        let mut options = Options::new(&agent, Some(sidecar::control_plane(&link.options)));
        options.publishes_bodies = !args.no_bodies;
        let instance = options.instance.clone();
        let sidecar = started.insert(Sidecar::start(options)?).clone();
        let routes = upstreams.listen(&sidecar)?;
        let run =
            Run { args: &args, operator: &operator, armed, sidecar, instance, routes, variables };
        run.wait_until_ready(&live).await?;
        match console {
            Some(mut console) => {
                console.presets.extend(faults::ready_made(&agent));
                run.under_console(live, Operator::new(&link), signals, console).await
            }
            None => run.headless(live, signals).await,
        }
    };
    let outcome = outcome.await;
    if let Err(error) = operator.disarm_own().await {
        output::warn(&format!("the faults run until their own end: {error:#}"));
    }
    // After an error it has yet to say goodbye, and until then its faults would show as active.
    if let Some(sidecar) = started.filter(|_| outcome.is_err()) {
        sidecar.shutdown().await;
    }
    outcome
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_agent_is_named_for_what_the_command_runs() {
        for (command, name) in [
            ("uv run python bots/triage.py -m large", "triage"),
            ("python3.12 -m shop.buyer data.py", "shop.buyer"),
            ("./bin/planner --fast", "planner"),
        ] {
            assert_eq!(agent_of(&command.split(' ').map(OsString::from).collect::<Vec<_>>()), name);
        }
    }
}
