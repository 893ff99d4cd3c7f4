//! Tracks how commands under `wrap` and `run` ended. A non-zero exit code raises a finding.

use super::Observer;
use super::board::Board;
use super::proof::Proof;
use crate::model::text::{counted, shorten};
use crate::model::{CommandExit, Event, Finding, FindingKind, Subject, Timestamp};

const EVENTS_SHOWN: usize = 6;
const FAULTS_NAMED: usize = 3;

/// How many commands were seen to end.
#[derive(Default)]
pub struct Exits {
    seen: u64,
    under_fault: u64,
}

impl Exits {
    pub fn count(&mut self, was_hit: bool) {
        self.seen += 1;
        self.under_fault += u64::from(was_hit);
    }

    /// The proof for a check that no command crashed. `fault_hit` is whether any fault had a hit.
    pub fn proof(&self, fault_hit: bool) -> Proof {
        let under_fault = fault_hit.then_some(self.under_fault);
        Proof::new(Subject::Finding(FindingKind::Crash), self.seen, under_fault, [])
    }
}

impl Observer {
    pub(super) fn handle_exit(&mut self, exit: &CommandExit, at: Timestamp) {
        // The status topic is read from a little before the session began, so skip older exits.
        if self.is_closed() || self.since.is_some_and(|since| at < since) {
            return;
        }
        self.release_all();
        self.apply_now(None);
        self.exits.count(!exit.faults.is_empty());
        self.detectors.iter_mut().for_each(|(_, detector)| detector.on_exit(&exit.interceptor));
        if let Some(trial) = &mut self.trial {
            trial.on_exit(exit);
        }
        if exit.exit_code != 0 {
            let finding = crash(exit, &self.board);
            let (.., mut context) = self.detecting(self.board.now);
            context.raise(finding);
        }
        self.show_trial(true);
    }
}

/// Builds the finding for a failed command. Its evidence is the command's last events.
fn crash(exit: &CommandExit, board: &Board) -> Finding {
    let is_its_own = |event: &&std::sync::Arc<Event>| {
        event.from_interceptor
            && event.id.as_ref().is_some_and(|id| id.starts_with(&*exit.interceptor))
    };
    let last: Vec<_> = board.recent.iter().rev().filter(is_its_own).take(EVENTS_SHOWN).collect();
    let stand_in =
        Event { id: Some(exit.interceptor.clone()), agent: exit.agent.clone(), ..Event::default() };
    let event = last.first().map_or(&stand_in, |event| event);
    Finding {
        evidence: last.iter().rev().map(|event| event.name()).collect(),
        fault: exit.faults.last().cloned(),
        ..Finding::new(FindingKind::Crash, event, summary(exit, board))
    }
}

fn summary(exit: &CommandExit, board: &Board) -> String {
    let records = exit.faults.iter().filter_map(|id| board.faults.get(id));
    let mut kinds: Vec<_> = records.map(|record| record.arm.fault.kind.as_str()).collect();
    kinds.sort_unstable();
    kinds.dedup();
    let hit_by = match kinds.len() {
        0 if exit.faults.is_empty() => "though no fault had hit it".to_owned(),
        1..=FAULTS_NAMED => format!("after {} hit it", kinds.join(" and ")),
        _ => format!("after {} hit it", counted(exit.faults.len() as u64, "fault")),
    };
    format!("{} failed with exit code {} {hit_by}", shorten(&exit.command, 60), exit.exit_code)
}
