//! The command's run, from when the sidecar is ready until all that it published has been read.

use std::io::{self, IsTerminal};
use std::os::unix::process::ExitStatusExt;
use std::time::Duration;

use anyhow::{Result, anyhow};
use tokio::process::Command;

use super::Args;
use super::transcript::Transcript;
use super::urls::Route;
use crate::cli::child::{self, Child};
use crate::cli::{Exit, console, output, sidecar};
use crate::console::Options;
use crate::intercept::sidecar::Sidecar;
use crate::model::{CommandEnd, Text};
use crate::observe::Board;
use crate::session::{Operator, Request, Session, Snapshot, StopSignals};

const READY_PATIENCE: Duration = Duration::from_secs(30);
const READING_PATIENCE: Duration = Duration::from_secs(10);
/// For the tap to find what the command itself wrote last, perhaps to a new topic.
const LAST_LOOK: Duration = Duration::from_millis(1200);

pub struct Run<'a> {
    pub args: &'a Args,
    /// The one that `armed` the command line's faults.
    pub operator: &'a Operator,
    pub armed: Vec<Text>,
    pub sidecar: Sidecar,
    /// Ends the sidecar's ids.
    pub instance: Text,
    pub routes: Vec<Route>,
    /// One without a value is removed.
    pub variables: Vec<(String, Option<String>)>,
}

async fn wait_for(live: &Session, holds: impl Fn(&Snapshot) -> bool) -> bool {
    let mut snapshots = live.snapshots.clone();
    let seen = tokio::time::timeout(READING_PATIENCE, snapshots.wait_for(|it| holds(it))).await;
    matches!(seen, Ok(Ok(_)))
}

impl Run<'_> {
    pub async fn wait_until_ready(&self, live: &Session) -> Result<()> {
        let ready = self.sidecar.ready(READY_PATIENCE).await;
        ready.map_err(|cause| anyhow!("the sidecar cannot use the bus: {cause}"))?;
        wait_for(live, |snapshot| self.is_listed(&snapshot.present)).await;
        Ok(())
    }

    fn is_listed(&self, board: &Board) -> bool {
        board.faults.peers(board.now).any(|peer| peer.hello.interceptor.ends_with(&*self.instance))
    }

    fn command(&self) -> Command {
        let mut command = child::command(&self.args.command);
        command.envs(self.routes.iter().map(|route| (&route.variable, &route.url)));
        for (name, value) in &self.variables {
            match value {
                Some(value) => command.env(name, value),
                None => command.env_remove(name),
            };
        }
        // Python holds back what it prints to a pipe.
        if std::env::var_os("PYTHONUNBUFFERED").is_none() {
            command.env("PYTHONUNBUFFERED", "1");
        }
        // A company's proxy cannot reach our loopback.
        let names = ["no_proxy", "NO_PROXY"];
        let spared =
            names.iter().find_map(|name| std::env::var(name).ok().filter(|v| !v.is_empty()));
        if spared.as_deref() != Some("*") {
            let spared = spared.map_or_else(String::new, |hosts| hosts + ",") + "127.0.0.1";
            command.envs(names.map(|name| (name, &spared)));
        }
        command
    }

    fn notes(&self) -> Vec<String> {
        let note = |route: &Route| {
            format!("{} leads through the sidecar to {}", route.variable, route.origin)
        };
        self.routes.iter().map(note).collect()
    }

    pub async fn under_console(
        self,
        live: Session,
        operator: Operator,
        signals: StopSignals,
        mut options: Options,
    ) -> Result<Exit> {
        let (mut transcript, pane) = Transcript::new(&self.notes());
        options.pane = Some(pane);
        transcript.start(self.command())?;
        let exit = tokio::select! {
            exit = console::show(live, Some(operator), signals, options) => exit,
            never = transcript.follow(|| self.command()) => match never {},
        };
        transcript.end().await;
        sidecar::stop(&self.sidecar).await;
        exit
    }

    /// Standard output is the report's, so the command's goes to standard error.
    pub async fn headless(self, live: Session, signals: StopSignals) -> Result<Exit> {
        let mut command = self.command();
        command.stdout(io::stderr());
        let mut child = Child::spawn(command, io::stdin().is_terminal())?;
        self.notes().iter().for_each(|note| output::note(note));
        let status = tokio::select! {
            biased;
            () = self.args.observing.narrate(&live, signals) => None,
            status = child.wait() => Some(status?),
        };
        child.end().await;
        let published = self.finish(&live).await;
        if published == 0 {
            output::warn(
                "no call came through the sidecar; the agent must take its base URL from one of the variables above",
            );
        }
        if let Some(status) = status.filter(|status| !status.success()) {
            output::warn(&format!("the command failed ({status})"));
        }
        let exit_code = status.and_then(|it| it.code().or(it.signal().map(|signal| 128 + signal)));
        live.send(Request::CommandEnded(CommandEnd { exit_code, faults: self.armed.clone() }));
        wait_for(&live, |snapshot| snapshot.present.command.is_some()).await;
        self.args.observing.conclude(live)
    }

    /// Ends the faults and the sidecar, and returns how many events that published.
    async fn finish(&self, live: &Session) -> u64 {
        let last_look = tokio::time::sleep(LAST_LOOK);
        let _ = self.operator.disarm_own().await;
        let lost = sidecar::stop(&self.sidecar).await;
        let published = self.sidecar.published();
        last_look.await;
        let has_all = |Snapshot { present, health, .. }: &Snapshot| {
            let is_accounted_for = present.gap_count > 0 || present.events + lost >= published;
            is_accounted_for
                && !health.behind
                && health.unread.is_empty()
                && !self.is_listed(present)
        };
        if !wait_for(live, has_all).await {
            output::warn("the last events were slow to come, so the report may lack some");
        }
        published
    }
}
