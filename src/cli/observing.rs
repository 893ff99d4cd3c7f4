//! What `demo`, `watch` and `wrap` share: recording, and the choice between console and report.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, bail, ensure};

use super::config::Config;
use super::console::{self, ConsoleArgs};
use super::guard::GuardArgs;
use super::narrator::{Narrator, finding_lines};
use super::report::ReportArgs;
use super::{Exit, output};
use crate::bus::Start;
use crate::console::Options;
use crate::model::time::parse_duration;
use crate::recording::Writer;
use crate::session::{LiveOptions, Operator, Session, StopSignals};

#[derive(clap::Args)]
pub struct ObservingArgs {
    /// Record the session to a new file; a name that ends in .zst is compressed
    #[arg(long, value_name = "FILE")]
    record: Option<PathBuf>,
    /// Keep a field out of recordings: a dotted path or a glob, such as payload.*.email
    #[arg(long, value_name = "PATH")]
    redact: Vec<String>,
    /// Show no console, and print the report at the end
    #[arg(long)]
    headless: bool,
    /// With --headless, end after this long rather than at Ctrl-C
    #[arg(long, value_parser = parse_duration, requires = "headless")]
    duration: Option<Duration>,
    #[command(flatten)]
    pub guard: GuardArgs,
    #[command(flatten)]
    report: ReportArgs,
    #[command(flatten)]
    console: ConsoleArgs,
}

impl ObservingArgs {
    /// Validates the flags before anything connects. Returns the console's options, unless
    /// headless.
    pub fn check(&self, config: &Config) -> Result<Option<Options>> {
        self.record.as_deref().map_or(Ok(()), Writer::check_free)?;
        self.report.output.check(&[self.record.as_ref()])?;
        ensure!(self.headless || !self.report.output.names_files(), "--output needs --headless");
        (!self.headless).then(|| self.console.options(config, "use --headless")).transpose()
    }

    pub fn live_options(&self, topics: Vec<String>, from: Start, config: &Config) -> LiveOptions {
        LiveOptions {
            topics,
            record: self.record.clone(),
            redact: self.redact.clone(),
            look_back: !self.headless,
            witness: finding_lines(self.headless),
            analysis: config.analysis.clone(),
            threads: config.threads,
            ..LiveOptions::control_only(from)
        }
    }

    /// Without an operator the console is read-only.
    pub async fn observe(
        &self,
        live: Session,
        operator: Option<Operator>,
        signals: StopSignals,
        options: Option<Options>,
    ) -> Result<Exit> {
        self.guard.start(&live, operator.as_ref(), options.is_some()).await?;
        if let Some(options) = options {
            return console::show(live, operator, signals, options).await;
        }
        self.narrate(&live, signals).await;
        self.conclude(live)
    }

    /// Ends the session and prints its report.
    pub fn conclude(&self, live: Session) -> Result<Exit> {
        let last = live.stop()?;
        last.warning.inspect(|warning| output::warn(warning));
        let exit = self.report.print(&last.board, true, self.redact.is_empty())?;
        match last.recording_error {
            Some(error) => bail!("{error}; what was written before that can be read"),
            None => Ok(exit),
        }
    }

    /// Prints the connection's health to standard error, until `--duration` is over or a signal
    /// comes.
    pub async fn narrate(&self, live: &Session, mut signals: StopSignals) {
        output::note(&format!("Watching {}", live.preamble.bus));
        let mut snapshots = live.snapshots.clone();
        let end = tokio::time::sleep(self.duration.unwrap_or(Duration::MAX));
        tokio::pin!(end);
        let mut narrator = Narrator::new();
        loop {
            tokio::select! {
                () = &mut end => return,
                () = signals.next() => return,
                changed = snapshots.changed() => match changed {
                    Ok(()) => narrator.describe(&snapshots.borrow_and_update().clone()),
                    Err(_) => return,
                },
            }
        }
    }
}
