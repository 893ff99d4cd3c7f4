//! `faultdeck run`

mod pane;

use std::cell::RefCell;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use tokio::sync::{Notify, watch};

use super::config::{Config, analysis_in, read_text};
use super::connection::ConnectionArgs;
use super::console::ConsoleArgs;
use super::demo::{self, FleetArgs};
use super::observing::Narrator as HealthNarrator;
use super::report::{OutputArgs, exit_of};
use super::{Exit, output};
use crate::bus::{Start, TopicSpec};
use crate::console::{self, Options};
use crate::demo::FleetKind;
use crate::experiment::{self, EXAMPLES, Experiment, Narrator};
use crate::model::text::suggest;
use crate::model::{Phase, Step};
use crate::recording::Writer;
use crate::session::{Analysis, Link, LiveOptions, Operator, Request, Session, StopSignals};

/// How long a dry run looks at the traffic.
const SAMPLE: Duration = Duration::from_secs(3);

#[derive(clap::Args)]
#[command(
    after_help = "Exit codes: 0 pass, 1 fail, 2 usage, input or connection error, 3 inconclusive."
)]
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
    output: OutputArgs,
    #[command(flatten)]
    services: FleetArgs,
    #[command(flatten)]
    console: ConsoleArgs,
}

fn load(Args { file: path, seed, demo, .. }: &Args) -> Result<(Experiment, Analysis)> {
    let is_bare = !path.exists() && path.extension().is_none() && path.iter().count() == 1;
    let name = path.to_str().filter(|_| is_bare);
    let text = match (name, name.and_then(experiment::example), demo) {
        (_, Some(text), Some(_)) => text.to_owned(),
        // The examples name the demo's agents, so a slip must not run one on a real system.
        (Some(name), Some(_), None) => bail!(
            "this example is for a demo fleet; add --demo naive, \
             or make it yours with `faultdeck examples {name} > FILE`"
        ),
        (Some(name), None, Some(_)) => {
            bail!("no such file or example; {}", suggest(name, EXAMPLES.map(|(name, _)| name)))
        }
        _ => read_text(path)?,
    };
    let experiment = Experiment::parse(&text, &std::path::absolute(path)?, *seed);
    Ok((
        experiment.map_err(|cause| anyhow!(cause))?,
        analysis_in(&text, path.parent().unwrap_or(path))?,
    ))
}

pub async fn run(args: Args, connection: &ConnectionArgs, config: &Config) -> Result<Exit> {
    let (experiment, analysis) = load(&args).with_context(|| args.file.display().to_string())?;
    args.record.as_deref().map_or(Ok(()), Writer::check_free)?;
    args.output.check(&[Some(&args.file), args.record.as_ref()])?;
    let shows_console = !args.headless && !args.dry_run && console::is_available();
    let options =
        shows_console.then(|| args.console.options(config, "use --headless")).transpose()?;
    if args.dry_run && args.demo.is_none() && !connection.names_a_bus(config) {
        output::note("No bus is given, so only the file is checked");
        return output::result(&experiment::dry_run(&experiment, None, false))
            .map(|()| Exit::Success);
    }

    let topics = [&args.topic, &experiment.topics].into_iter().find(|topics| !topics.is_empty());
    let mut analysis = config.mapped.over(&analysis.over(&config.analysis.0).0);
    analysis.use_catalog(config.analysis.catalog().clone());
    let watching = LiveOptions {
        topics: topics.cloned().unwrap_or(vec!["*".to_owned()]),
        record: args.record.clone(),
        redact: args.redact.clone(),
        look_back: shows_console,
        analysis,
        threads: config.threads,
        experiment: Some(Arc::new(experiment.plan.clone())),
        ..LiveOptions::control_only(Start::Now)
    };
    let signals = StopSignals::listen()?;
    if let Some(kind) = args.demo {
        let seed = experiment.plan.seed;
        let (demo, session) =
            demo::start(kind, seed, &args.services, watching, connection, config).await?;
        let exit = args.conduct(&experiment, session, &demo.link, signals, options).await;
        demo.stop().await;
        return exit;
    }
    let link = Link::connect(connection.resolve(config)?)?;
    if !args.dry_run {
        link.control.ensure_topics(&TopicSpec::own(&link.options.namespace))?;
    }
    args.conduct(&experiment, Session::live(&link, watching)?, &link, signals, options).await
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
        match options {
            Some(options) => in_console(experiment, &session, &operator, signals, options).await,
            None => in_lines(experiment, &session, &operator, signals).await,
        }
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
    output::note(&format!("Looking at {} for a few seconds", session.preamble.bus));
    let mut snapshots = session.snapshots.clone();
    let look = async {
        let caught_up = snapshots.wait_for(|snapshot| !snapshot.health.behind);
        let _ = tokio::time::timeout(3 * SAMPLE, caught_up).await;
        session.send(Request::Experiment(Step::Enter(Phase::Warmup)));
        tokio::time::sleep(SAMPLE).await;
    };
    tokio::select! {
        () = look => {}
        () = signals.next() => {}
    }
    output::result(&experiment::dry_run(experiment, Some(&session.stop()?.board), signs))?;
    Ok(Exit::Success)
}

async fn in_lines(
    experiment: &Experiment,
    session: &Session,
    operator: &Operator,
    mut signals: StopSignals,
) {
    output::note(&format!("Running `{}` on {}", experiment.plan.name, session.preamble.bus));
    let (mut narrator, mut health) = (Narrator::default(), HealthNarrator::new());
    let mut snapshots = session.snapshots.clone();
    let narrate = async {
        while snapshots.changed().await.is_ok() {
            let snapshot = Arc::clone(&snapshots.borrow_and_update());
            narrator.news(&snapshot.present).iter().for_each(|line| output::note(line));
            health.describe(&snapshot);
        }
        std::future::pending::<()>().await;
    };
    tokio::select! {
        () = experiment::run(experiment, session, operator, signals.next(), &output::warn) => {}
        () = narrate => {}
    }
}

/// Leaving the console interrupts the run, and the end of the run closes the console.
async fn in_console(
    experiment: &Experiment,
    session: &Session,
    operator: &Operator,
    signals: StopSignals,
    options: Options,
) {
    let (warnings, left) = (RefCell::new(Vec::new()), Notify::new());
    let warn = |warning: &str| warnings.borrow_mut().push(warning.to_owned());
    let mut snapshots = session.snapshots.clone();
    let (panes, pane) = watch::channel(pane::of(&snapshots.borrow().present, &[]));
    let show = async {
        let options = Options { pane: Some(pane), leaving_disarms: true, ..options };
        if let Err(error) = console::run(session, None, signals, options).await {
            warn(&format!("{error:#}"));
        }
        left.notify_one();
    };
    let update = async {
        while snapshots.changed().await.is_ok() {
            panes.send_replace(pane::of(&snapshots.borrow_and_update().board, &warnings.borrow()));
        }
    };
    let attend = async {
        tokio::join!(show, update);
        std::future::pending::<()>().await;
    };
    tokio::select! {
        () = experiment::run(experiment, session, operator, left.notified(), &warn) => {}
        () = attend => {}
    }
    warnings.take().iter().for_each(|warning| output::warn(warning));
}
