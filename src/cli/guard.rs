//! The spend guard of a session that has no experiment.

use std::sync::Arc;

use anyhow::{Context, Result};

use super::output;
use crate::experiment::{Guard, amount, disarm_all};
use crate::model::Measure;
use crate::session::{Operator, Request, Session};

#[derive(clap::Args)]
pub struct GuardArgs {
    /// Disarm every fault each time that this many more tokens have been spent
    #[arg(long, value_name = "N", value_parser = |text: &str| amount(Measure::Tokens, text))]
    abort_tokens: Option<f64>,
    /// Disarm every fault each time that this many more dollars have been spent
    #[arg(long, value_name = "DOLLARS", value_parser = |text: &str| amount(Measure::Cost, text))]
    abort_cost: Option<f64>,
}

impl GuardArgs {
    /// Starts a task that enforces the limits until the session ends. Its alerts go to the console,
    /// or to standard error if there is none.
    pub async fn start(
        &self,
        session: &Session,
        operator: Option<&Operator>,
        in_console: bool,
    ) -> Result<()> {
        let given = [(Measure::Tokens, self.abort_tokens), (Measure::Cost, self.abort_cost)];
        let limits = given.into_iter().filter_map(|(measure, limit)| Some((measure, limit?)));
        let guard = Guard { limits: limits.collect() };
        if guard.limits.is_empty() {
            return Ok(());
        }
        let operator =
            operator.context("a spend limit must be able to disarm; drop --read-only, or use a context that is not read-only")?.twin();
        // Connect now, so that missing rights show at once and a later disarm is quick.
        operator.prepare().await?;
        let (mut snapshots, send) = (session.snapshots.clone(), session.sender());
        let alert = move |text: String| {
            if !in_console {
                output::warn(&text);
            }
            send(Request::Alert(text));
        };
        tokio::spawn(async move {
            let (mut start, mut warned) = (None, None);
            while snapshots.changed().await.is_ok() {
                let snapshot = Arc::clone(&snapshots.borrow_and_update());
                // Start counting only after the backlog that `--from` reads, which was spent before
                // this watch.
                if start.is_none() && snapshot.health.behind {
                    continue;
                }
                let board = &snapshot.present;
                let start = start.get_or_insert_with(|| Arc::clone(board));
                if let Some(reason) = guard.passed(start, board) {
                    *start = Arc::clone(board);
                    alert(match disarm_all(&operator).await {
                        Ok(()) => format!("Disarmed every fault: {reason}"),
                        Err(error) => format!("{reason}; {error:#}"),
                    });
                } else if let Some(warning) = guard.blind_spot(board)
                    && warned.as_ref() != Some(&warning)
                {
                    warned = Some(warning.clone());
                    alert(warning);
                }
            }
        });
        Ok(())
    }
}
