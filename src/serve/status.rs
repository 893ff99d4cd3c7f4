//! The state of the service, for `/healthz`, `/readyz` and `/report`.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::watch;

use super::group::SPANNING;
use crate::model::{Check, FindingKind, Gap};
use crate::observe::{Board, Change};
use crate::session::Snapshot;

/// The observer updates the status every second, even on a quiet bus. After this long without an
/// update, it counts as stuck.
const LONGEST_SILENCE: Duration = Duration::from_secs(60);

/// It is reset for each session.
#[derive(Clone, Default)]
pub struct Status {
    pub snapshots: Option<watch::Receiver<Arc<Snapshot>>>,
    /// When the observer last brought this up to date.
    pub updated: Option<Instant>,
    pub has_caught_up: bool,
    /// Each detector's check, as of the last update.
    pub checks: Arc<Vec<Check>>,
    /// In a group, the number and kind of each finding that was reported. `/report` shows only
    /// these.
    pub told: Option<Arc<Vec<(u64, FindingKind)>>>,
    /// Why this member of a group does not see whole conversations.
    pub split: Option<String>,
}

impl Status {
    pub fn snapshot(&self) -> Option<Arc<Snapshot>> {
        Some(Arc::clone(&self.snapshots.as_ref()?.borrow()))
    }

    /// Fails only for problems that a restart could fix. A broker that is down is not one.
    pub fn health(&self) -> Result<(), String> {
        let is_stuck = self.updated.is_some_and(|at| at.elapsed() > LONGEST_SILENCE);
        if self.snapshots.is_some() && is_stuck {
            Err("the observer is stuck".into())
        } else {
            Ok(())
        }
    }

    pub fn readiness(&self) -> Result<(), String> {
        self.health()?;
        let snapshot = self.snapshot().ok_or(Self::NOT_OBSERVING)?;
        match &snapshot.health {
            health if !health.connected => {
                Err(format!("disconnected: {}", health.problem.as_deref().unwrap_or("no answer")))
            }
            health if !self.has_caught_up => {
                Err(format!("catching up, with a lag of {}", health.lag))
            }
            _ => Ok(()),
        }
    }

    pub const NOT_OBSERVING: &str = "it is starting or stopping, or waiting for its group";

    /// The board as a report should show it.
    pub fn board(&self) -> Option<Board> {
        let snapshot = self.snapshot()?;
        let mut board = Board::clone(&snapshot.present);
        for glob in snapshot.health.matches.iter().flat_map(|it| &it.unmatched) {
            let reason = "no topic matches it; check --topic".to_owned();
            board.apply(&Change::Gap(Gap { topic: glob.into(), reason, missed: None }));
        }
        board.conclusion = Arc::clone(&self.checks);
        if let Some(told) = &self.told {
            let all = std::mem::take(&mut board.findings);
            for finding in told.iter().filter_map(|(number, kind)| all.get(*kind, *number)) {
                board.apply(&Change::Finding(Arc::clone(finding)));
            }
        }
        self.split.iter().for_each(|problem| blind(&mut board, problem));
        Some(board)
    }
}

fn blind(board: &mut Board, problem: &str) {
    for state in board.detectors.iter_mut().filter(|state| SPANNING.contains(&state.kind)) {
        state.lacks = Some(format!("co-partitioned topics, but {problem}").into());
    }
    for check in Arc::make_mut(&mut board.conclusion) {
        if SPANNING.iter().any(|kind| kind.name() == check.name) {
            check.note =
                Some(format!("it is blind, as the topics are not co-partitioned: {problem}"));
        }
    }
}
