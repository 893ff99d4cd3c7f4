//! `faultdeck faults` and `faultdeck disarm`

use std::time::Duration;

use anyhow::{Result, bail};
use tokio::task::spawn_blocking;

use super::config::Config;
use super::connection::ConnectionArgs;
use super::{Exit, output};
use crate::bus::Start;
use crate::model::Text;
use crate::model::text::counted;
use crate::observe::Board;
use crate::observe::board::FaultRecord;
use crate::report::{ListFormat, render_faults};
use crate::session::{Link, LiveOptions, Operator, Session};

/// Faults that ended longer ago are not listed.
const RECENT: Start = Start::Ago(Duration::from_secs(600));

/// A short-lived view of the control plane.
pub struct ControlSession {
    live: Session,
    pub operator: Operator,
}

impl ControlSession {
    /// How long a command waits for interceptors to answer.
    pub const PATIENCE: Duration = Duration::from_secs(5);

    /// Returns once the control topics' history has been read. If `writes` is false, it needs only
    /// read rights.
    pub async fn open(
        connection: &ConnectionArgs,
        config: &Config,
        from: Start,
        writes: bool,
    ) -> Result<Self> {
        let mut control = Self::connect(connection, config, from, writes).await?;
        control.catch_up().await;
        Ok(control)
    }

    /// Like [`Self::open`], but returns before the history is read, as soon as the tap is sure to
    /// see the answers to a new command.
    pub async fn connect(
        connection: &ConnectionArgs,
        config: &Config,
        from: Start,
        writes: bool,
    ) -> Result<Self> {
        let link = Link::connect(connection.control_only(config)?)?;
        let operator = Operator::new(&link);
        let opening = spawn_blocking(move || Session::live(&link, LiveOptions::control_only(from)));
        if writes {
            operator.prepare_to_disarm().await?;
        }
        Ok(Self { live: opening.await??, operator })
    }

    pub async fn catch_up(&mut self) {
        let snapshots = &mut self.live.snapshots;
        let caught_up = snapshots.wait_for(|snapshot| !snapshot.health.behind);
        if tokio::time::timeout(2 * Self::PATIENCE, caught_up).await.is_err() {
            output::warn("the control topics are slow to read, so what follows may be out of date");
        }
        snapshots.borrow().health.problem.as_ref().inspect(|problem| output::warn(problem));
    }

    pub fn board(&self) -> Board {
        Board::clone(&self.live.snapshots.borrow().board)
    }

    /// Waits up to `patience` for `condition`, and returns whether it became true.
    pub async fn wait(&mut self, patience: Duration, condition: impl Fn(&Board) -> bool) -> bool {
        let holds = self.live.snapshots.wait_for(|snapshot| condition(&snapshot.board));
        matches!(tokio::time::timeout(patience, holds).await, Ok(Ok(_)))
    }
}

#[derive(clap::Args)]
pub struct ListArgs {
    /// The form of the list
    #[arg(long, value_enum, default_value_t, ignore_case = true)]
    format: ListFormat,
}

pub async fn list(args: &ListArgs, connection: &ConnectionArgs, config: &Config) -> Result<Exit> {
    let control = ControlSession::open(connection, config, RECENT, false).await?;
    output::result(&render_faults(&control.board(), args.format))?;
    Ok(Exit::Success)
}

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
pub struct DisarmArgs {
    /// The id that `arm` printed
    id: Option<String>,
    /// Every fault in the namespace, whoever armed it
    #[arg(long)]
    all: bool,
}

pub async fn disarm(
    args: &DisarmArgs,
    connection: &ConnectionArgs,
    config: &Config,
) -> Result<Exit> {
    let mut control = ControlSession::open(connection, config, Start::Now, true).await?;
    let board = control.board();
    let targets: Vec<Text> = match &args.id {
        Some(id) if board.faults.get(id).is_none() => {
            bail!("no fault has the id `{id}`; `faultdeck faults` lists them")
        }
        Some(id) => vec![id.into()],
        None => board.faults.live(board.now).map(|record| record.arm.id.clone()).collect(),
    };
    control.operator.disarm(args.id.as_deref().map(Text::from)).await?;

    let running = |board: &Board| -> Vec<FaultRecord> {
        board
            .faults
            .live(board.now)
            .filter(|record| targets.contains(&record.arm.id))
            .cloned()
            .collect()
    };
    let ended = control.wait(ControlSession::PATIENCE, |board| running(board).is_empty()).await;
    if ended {
        output::result(&format!("Disarmed {}\n", counted(targets.len() as u64, "fault")))?;
        return Ok(Exit::Success);
    }
    let board = control.board();
    for record in running(&board) {
        if let Some(status) = record.active_in(board.now).find(|status| status.reason.is_some()) {
            bail!(
                "{} in {}: {}",
                record.arm.id,
                status.agent,
                status.reason.as_deref().unwrap_or_default()
            );
        }
        let left = crate::model::time::brief(record.time_left(board.now));
        output::warn(&format!(
            "an interceptor has not confirmed the end of {}; it ends anyway in {left}",
            record.arm.id
        ));
    }
    Ok(Exit::Inconclusive)
}
