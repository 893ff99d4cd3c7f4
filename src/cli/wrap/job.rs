//! A command's run behind the sidecar, from its start until all that it did has been observed.

use std::ffi::OsString;
use std::io::{self, IsTerminal};
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::Duration;

use anyhow::Result;
use tokio::process::Command;
use tokio::sync::watch;

use super::harness::{Harness, spared_from_proxies};
use super::names::name_of;
use super::transcript::Transcript;
use super::urls::Route;
use crate::cli::child::{self, Child};
use crate::cli::{cassette, output};
use crate::console::Pane;
use crate::experiment;
use crate::intercept::http::show_warnings;
use crate::model::{CommandEnd, CommandExit, Text};
use crate::session::Request;

/// How long the tap gets to read the command's last messages, which may be on a new topic.
const LAST_LOOK: Duration = Duration::from_millis(1200);

pub struct Job<'a> {
    harness: &'a Harness,
    words: &'a [OsString],
    /// Collects the command's output for the console. Without it, the output goes to standard
    /// error.
    transcript: Option<Transcript>,
    child: Option<Child>,
    /// Present once the command has exited by itself.
    status: Option<ExitStatus>,
    /// The faults' hits before this run began.
    earlier_hits: Vec<(Text, u64)>,
    last_look: Duration,
}

/// The exit code as a shell reports it: 128 plus the signal's number if a signal killed the
/// command.
fn exit_code(status: ExitStatus) -> Option<i32> {
    status.code().or(status.signal().map(|signal| 128 + signal))
}

impl<'a> Job<'a> {
    pub fn new(harness: &'a Harness, words: &'a [OsString]) -> Self {
        let (transcript, child, status, earlier_hits) = Default::default();
        Self { harness, words, transcript, child, status, earlier_hits, last_look: LAST_LOOK }
    }

    /// For a command that is known to write nothing to the bus itself.
    pub fn skip_last_look(&mut self) {
        self.last_look = Duration::ZERO;
    }

    /// Sends the command's output to a console pane. With `can_rerun`, `Enter` there runs it again.
    pub fn show_in_pane(&mut self, can_rerun: bool) -> watch::Receiver<Pane> {
        let (transcript, pane) = Transcript::new(&self.notes(), can_rerun);
        self.transcript = Some(transcript);
        pane
    }

    fn command(&self) -> Command {
        let mut command = child::command(self.words);
        command.envs(self.harness.routes.iter().map(|route| (&route.variable, &route.url)));
        for (name, value) in &self.harness.variables {
            match value {
                Some(value) => command.env(name, value),
                None => command.env_remove(name),
            };
        }
        // Python buffers its output when writing to a pipe.
        if std::env::var_os("PYTHONUNBUFFERED").is_none() {
            command.env("PYTHONUNBUFFERED", "1");
        }
        command.envs(spared_from_proxies());
        command
    }

    fn notes(&self) -> Vec<String> {
        let note = |route: &Route| {
            Some(format!(
                "{} leads through the sidecar to {}",
                route.variable,
                route.origin.as_ref()?
            ))
        };
        self.harness.routes.iter().filter_map(note).collect()
    }

    fn spawn(&mut self) -> Result<()> {
        let mut command = self.command();
        (self.status, self.earlier_hits) = (None, self.harness.outcomes().all_hits());
        self.harness.cassette.as_ref().inspect(|cassette| cassette.rewind());
        self.child = Some(if let Some(transcript) = &mut self.transcript {
            transcript.start(command)?
        } else {
            // Standard output is reserved for the report.
            command.stdout(io::stderr());
            let child = Child::spawn(command, io::stdin().is_terminal())?;
            self.notes().iter().for_each(|note| output::note(note));
            show_warnings(output::warn);
            child
        });
        Ok(())
    }

    pub async fn end(&mut self) {
        if let Some(child) = self.child.take() {
            child.end().await;
        }
    }

    /// Restarts the command whenever the user asks. Never returns.
    pub async fn rerun_on_request(&mut self) -> std::convert::Infallible {
        let rerun = self.transcript.as_ref().and_then(Transcript::rerun).unwrap_or_default();
        loop {
            let follow = async {
                if experiment::Command::wait(self).await.is_ok() {
                    self.announce_exit().await;
                }
                std::future::pending::<()>().await;
            };
            tokio::select! {
                () = follow => {}
                () = rerun.notified() => {}
            }
            self.end().await;
            self.transcript.iter_mut().for_each(Transcript::tell_of_rerun);
            if let (Err(error), Some(transcript)) = (self.spawn(), &mut self.transcript) {
                transcript.tell_of_no_start(&error);
            }
        }
    }

    /// If the command exited by itself, publishes its exit on the bus, after the events that led to
    /// it.
    async fn announce_exit(&self) {
        let Some(exit_code) = self.status.and_then(exit_code) else { return };
        let harness = self.harness;
        // The command may have failed only because the cassette lacked an answer.
        if exit_code != 0 && cassette::spoiled(harness.cassette.as_ref()).is_some() {
            return;
        }
        harness.has_seen_events().await;
        let mut hits = harness.outcomes().all_hits();
        hits.retain(|count| !self.earlier_hits.contains(count));
        let exit = CommandExit {
            interceptor: harness.interceptor.clone(),
            agent: harness.agent.clone(),
            command: name_of(self.words),
            exit_code,
            faults: hits.into_iter().map(|(id, _)| id).collect(),
        };
        if let Err(error) = harness.operator.announce(exit).await {
            harness.send(Request::Alert(format!("the command's end was not published: {error:#}")));
        }
    }

    /// The warnings to print once the command has finished.
    pub fn warnings(&self) -> impl Iterator<Item = String> {
        let is_unused = self.harness.sidecar.published() == 0;
        let unused = "no call came through the sidecar; the agent must take its base URL from one of the variables above";
        let failed = self.status.filter(|status| !status.success());
        let failed = failed.map(|status| format!("the command failed ({status})"));
        is_unused.then(|| unused.to_owned()).into_iter().chain(failed)
    }
}

impl experiment::Command for Job<'_> {
    async fn start(&mut self, armed: &[Text]) -> Result<()> {
        for id in armed {
            // A refusal is ignored, because the fault may be meant for an interceptor inside the
            // command.
            let _refusal = self.harness.in_effect(id).await?;
        }
        self.spawn()
    }

    async fn wait(&mut self) -> Result<()> {
        let Some(child) = &mut self.child else { return std::future::pending().await };
        self.status = Some(match &mut self.transcript {
            Some(transcript) => transcript.follow(child).await?,
            None => child.wait().await?,
        });
        Ok(())
    }

    async fn finish(&mut self, armed: Vec<Text>) {
        self.end().await;
        let harness = self.harness;
        tokio::join!(self.announce_exit(), tokio::time::sleep(self.last_look));
        harness.stop_sidecar().await;
        let (name, exit_code) = (Some(name_of(self.words)), self.status.and_then(exit_code));
        let spoiled = cassette::spoiled(harness.cassette.as_ref());
        harness.send(Request::CommandEnded(CommandEnd { name, exit_code, faults: armed, spoiled }));
        harness.wait_for(|snapshot| snapshot.present.command.is_some()).await;
    }
}
