//! `faultdeck run`

mod attend;
mod pane;

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use attend::Attendance;

use super::config::{Config, analysis_in, read_text};
use super::connection::ConnectionArgs;
use super::console::ConsoleArgs;
use super::demo::{self, FleetArgs};
use super::otlp::OtlpArgs;
use super::report::{OutputArgs, exit_of};
use super::wrap::{Harness, HarnessArgs, Job, agent_of, name_of};
use super::{Exit, output};
use crate::bus::{Start, TopicSpec};
use crate::console::{self, Options};
use crate::demo::FleetKind;
use crate::experiment::{self, Around, EXAMPLES, Experiment};
use crate::model::text::suggest;
use crate::model::{Phase, Step, Wrapped};
use crate::recording::Writer;
use crate::session::{Analysis, Link, LiveOptions, Operator, Request, Session, StopSignals};

/// How long a dry run looks at the traffic at least, and at most.
const SAMPLE: Duration = Duration::from_secs(3);
const LONGEST_SAMPLE: Duration = Duration::from_secs(30);

const AFTER_HELP: &str = "Examples:
  faultdeck run duplicates.toml --bus localhost:9092
  faultdeck run one-500.toml -- python agent.py

A command runs behind the sidecar, as under `wrap`. The faults are in effect before it starts, the
run ends when it does, and any exit code of its own but 0 is a fail.

Exit codes: 0 pass, 1 fail, 2 usage, input or connection error, 3 inconclusive.";

#[derive(clap::Args)]
#[command(after_help = AFTER_HELP)]
#[command(mut_group("HarnessArgs", |group| group.requires("command")))]
#[command(mut_arg("redis", |arg| arg.requires("demo")), mut_arg("ledger", |arg| arg.requires("demo")))]
pub struct Args {
    /// The experiment, a TOML file; with --demo, also a name from `faultdeck examples`
    file: PathBuf,
    /// Run it on a demo fleet, on the embedded broker unless --bus is given
    #[arg(long, value_enum, value_name = "FLEET", ignore_case = true)]
    demo: Option<FleetKind>,
    /// Use this seed in place of the file's
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// Show what would match, and arm nothing
    #[arg(long, conflicts_with_all = ["record", "format", "output"])]
    dry_run: bool,
    /// A topic or a glob to watch, in place of the file's `topics`
    #[arg(long, value_name = "NAME|GLOB", value_delimiter = ',', conflicts_with = "demo")]
    topic: Vec<String>,
    /// Record the run to a new file; a name that ends in .zst is compressed
    #[arg(long, value_name = "FILE")]
    record: Option<PathBuf>,
    /// Keep a field out of the recording: a dotted path or a glob, such as payload.*.email
    #[arg(long, value_name = "PATH")]
    redact: Vec<String>,
    /// Show progress lines rather than the console, even in a terminal
    #[arg(long)]
    headless: bool,
    #[command(flatten)]
    otlp: OtlpArgs,
    #[command(flatten)]
    output: OutputArgs,
    #[command(flatten)]
    services: FleetArgs,
    #[command(flatten)]
    console: ConsoleArgs,
    /// Stop the command and fail if it runs for longer, in place of the file's `timeout`
    #[arg(long, value_name = "DURATION", value_parser = experiment::timeout, requires = "command")]
    timeout: Option<Duration>,
    #[command(flatten)]
    harness: HarnessArgs,
    /// Run the experiment around this command and its arguments
    #[arg(last = true, conflicts_with = "demo")]
    command: Vec<OsString>,
}

fn load(args: &Args, around: Option<Around>) -> Result<(Experiment, Analysis)> {
    let Args { file: path, seed, demo, .. } = args;
    let is_bare = !path.exists() && path.extension().is_none() && path.iter().count() == 1;
    let name = path.to_str().filter(|_| is_bare);
    let text = match (name, name.and_then(experiment::example), demo) {
        (_, Some(text), Some(_)) => text.to_owned(),
        // The examples are written for the demo's agents, so never run one on a real system by
        // accident.
        (Some(name), Some(_), None) => bail!(
            "this example is for a demo fleet; add --demo naive, \
             or make it yours with `faultdeck examples {name} > FILE`"
        ),
        (Some(name), None, Some(_)) => {
            bail!("no such file or example; {}", suggest(name, EXAMPLES.map(|(name, _)| name)))
        }
        _ => read_text(path)?,
    };
    let experiment = Experiment::parse(&text, &std::path::absolute(path)?, *seed, around);
    let mut experiment = experiment.map_err(|cause| anyhow!(cause))?;
    experiment.timeout = args.timeout.or(experiment.timeout);
    Ok((experiment, analysis_in(&text, path.parent().unwrap_or(path))?))
}

pub async fn run(args: Args, connection: &ConnectionArgs, config: &Config) -> Result<Exit> {
    let has_command = !args.command.is_empty();
    let setup = has_command.then(|| args.harness.check(&agent_of(&args.command))).transpose()?;
    let around = setup.as_ref().map(|setup| Around {
        command: Wrapped { name: name_of(&args.command), interceptor: setup.interceptor() },
        agent: setup.default_target(connection),
    });
    let (experiment, analysis) =
        load(&args, around).with_context(|| args.file.display().to_string())?;
    args.record.as_deref().map_or(Ok(()), Writer::check_free)?;
    args.output.check(&[Some(&args.file), args.record.as_ref()])?;
    let shows_console = !args.headless && !args.dry_run && console::is_available();
    let options =
        shows_console.then(|| args.console.options(config, "use --headless")).transpose()?;
    if args.dry_run && (has_command || (args.demo.is_none() && !connection.names_a_bus(config))) {
        if let Some(program) = args.command.first().map(|word| word.to_string_lossy()) {
            let found = experiment::locate(&program, Path::new(""));
            found.with_context(|| format!("cannot run `{program}`: there is no such program"))?;
            output::note("The command is not run, so no call can be matched");
        } else {
            output::note("No bus is given, so only the file is checked");
        }
        return output::result(&experiment::dry_run(&experiment, None, false))
            .map(|()| Exit::Success);
    }

    let topics = [&args.topic, &experiment.topics].into_iter().find(|topics| !topics.is_empty());
    let mut analysis = config.mapped.over(&analysis.over(&config.analysis.0).0);
    analysis.use_catalog(config.analysis.catalog().clone());
    let watching = LiveOptions {
        topics: topics.cloned().unwrap_or(if has_command { vec![] } else { vec!["*".to_owned()] }),
        record: args.record.clone(),
        redact: args.redact.clone(),
        look_back: shows_console,
        witness: super::narrator::finding_lines(!shows_console),
        analysis,
        threads: config.threads,
        experiment: Some(Arc::new(experiment.plan.clone())),
        ..LiveOptions::control_only(Start::Now)
    };
    let signals = StopSignals::listen()?;
    let otlp = args.otlp.bind().await?;
    if let Some(setup) = setup {
        let (mut harness, session) = Harness::start(setup, watching, connection, config).await?;
        harness.variables.extend(otlp.variables());
        let _receiver = otlp.serve(&session);
        let exit =
            Box::pin(args.conduct_around(&experiment, session, &harness, signals, options)).await;
        harness.close().await;
        return exit;
    }
    if let Some(kind) = args.demo {
        let seed = experiment.plan.seed;
        let (demo, session) =
            demo::start(kind, seed, &args.services, watching, connection, config).await?;
        let _receiver = otlp.serve(&session);
        let exit = Box::pin(args.conduct(&experiment, session, &demo.link, signals, options)).await;
        demo.stop().await;
        return exit;
    }
    let (link, stand_in) = otlp.link(connection, config)?;
    if !args.dry_run {
        link.options.check_may_arm()?;
        link.control.ensure_topics(&TopicSpec::own(&link.options.namespace))?;
    }
    let source = stand_in.as_ref().and(otlp.url());
    let session = Session::live(&link, LiveOptions { source, ..watching })?;
    let _receiver = otlp.serve(&session);
    Box::pin(args.conduct(&experiment, session, &link, signals, options)).await
}

impl Args {
    async fn conduct(
        &self,
        experiment: &Experiment,
        session: Session,
        link: &Link,
        signals: StopSignals,
        options: Option<Options>,
    ) -> Result<Exit> {
        let operator = Operator::new(link);
        if self.dry_run {
            return dry_run(experiment, session, signals, operator.signs()).await;
        }
        operator.prepare().await?;
        let attendance = Attendance { experiment, session: &session, operator: &operator };
        Box::pin(attendance.run(None, signals, options)).await?;
        self.conclude(session)
    }

    async fn conduct_around(
        &self,
        experiment: &Experiment,
        session: Session,
        harness: &Harness,
        signals: StopSignals,
        options: Option<Options>,
    ) -> Result<Exit> {
        let attendance = Attendance { experiment, session: &session, operator: &harness.operator };
        Box::pin(attendance.run(Some(Job::new(harness, &self.command)), signals, options)).await?;
        self.conclude(session)
    }

    fn conclude(&self, session: Session) -> Result<Exit> {
        let last = session.stop()?;
        last.warning.inspect(|warning| output::warn(warning));
        self.output.publish(&last.board, None, self.redact.is_empty())?;
        match last.recording_error {
            Some(error) => bail!("{error}; what was written before that can be read"),
            None => Ok(exit_of(&[last.board.experiment.as_ref().map(|it| it.verdict)])),
        }
    }
}

async fn dry_run(
    experiment: &Experiment,
    session: Session,
    mut signals: StopSignals,
    signs: bool,
) -> Result<Exit> {
    output::note(&format!("Looking at {} for a short while", session.preamble.bus));
    let mut snapshots = session.snapshots.clone();
    let look = async {
        let caught_up = snapshots.wait_for(|snapshot| !snapshot.health.behind);
        let _ = tokio::time::timeout(3 * SAMPLE, caught_up).await;
        session.send(Request::Experiment(Step::Enter(Phase::Warmup)));
        tokio::time::sleep(SAMPLE).await;
        // Some checks need a workflow, which takes longer to learn.
        let can_judge_all = snapshots.wait_for(|snapshot| {
            let mut checks = snapshot.board.experiment.iter().flat_map(|it| &it.checks);
            checks.all(|check| check.note.is_none())
        });
        let rest = experiment.plan.warmup.min(LONGEST_SAMPLE).saturating_sub(SAMPLE);
        let _ = tokio::time::timeout(rest, can_judge_all).await;
    };
    tokio::select! {
        () = look => {}
        () = signals.next() => {}
    }
    output::result(&experiment::dry_run(experiment, Some(&session.stop()?.board), signs))?;
    Ok(Exit::Success)
}
