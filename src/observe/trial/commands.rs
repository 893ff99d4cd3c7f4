//! Checks how commands exited, and finds agents that went silent after a hit and so may have died.

use foldhash::{HashMap, HashSet};

use super::readings::Evidence;
use super::site::{HitRow, Site, Touch};
use super::trace::{Trace, source_key, source_of};
use crate::model::text::shorten;
use crate::model::{
    Check, CommandExit, Event, EventKind, FaultKind, FindingKind, Subject, Subjects, Text, Verdict,
    Wrapped,
};
use crate::observe::exits::Exits;

/// The most clean exits that are remembered. Further ones do not prove that an agent survived.
const MAX_SURVIVORS: usize = 10_000;

pub struct Commands {
    /// The `source_key` of the command that the experiment runs, if it runs one.
    own: Option<u32>,
    pub exits: Exits,
    /// The first command that failed after one of the experiment's faults hit it.
    crashed: Option<CommandExit>,
    /// The sources of the commands that succeeded after such a hit.
    survivors: HashSet<u32>,
}

/// A call that a fault hit, after which its agent did not continue.
pub struct LastWord {
    agent: Text,
    call: Text,
}

impl Commands {
    pub fn new(own: Option<&Wrapped>) -> Self {
        let own = own.map(|command| source_key(&command.interceptor));
        Self { own, exits: Exits::default(), crashed: None, survivors: HashSet::default() }
    }

    pub fn on_exit(&mut self, exit: &CommandExit, armed: &[Option<Text>]) {
        let was_hit = armed.iter().flatten().any(|id| exit.faults.contains(id));
        self.exits.count(was_hit);
        if was_hit && exit.exit_code != 0 {
            self.crashed.get_or_insert_with(|| exit.clone());
        } else if was_hit && self.survivors.len() < MAX_SURVIVORS {
            self.survivors.insert(source_key(&exit.interceptor));
        }
    }

    /// The subjects for which `event` counts as examined because its command is watched from start
    /// to end. For such a command, a single turn is known not to be a loop, and a failed call is
    /// known to have cost nothing.
    pub fn vouches_for(&self, event: &Event) -> Subjects {
        match event.kind {
            _ if self.own.is_none() || source_of(event) != self.own => Subjects::NONE,
            EventKind::LlmCall | EventKind::ToolCall => FindingKind::Loop.into(),
            EventKind::Error => Subjects::from(Subject::Tokens) | Subject::Cost,
            _ => Subjects::NONE,
        }
    }

    /// A command is one piece of work, so a hit on any of its calls touches all of them.
    pub fn spread(&self, trace: &Trace, site: &Site<'_>, touches: &mut [Touch]) {
        let is_own = |row: usize| self.own.is_some() && trace.rows[row].source == self.own;
        if site.has_untraced_hits || site.hit_rows.iter().any(|hit_row| is_own(hit_row.row)) {
            (0..touches.len())
                .filter(|row| is_own(*row))
                .for_each(|row| touches[row] = Touch::Event);
        }
    }

    /// Finds a hit after which the agent may have died. An agent that is seen only through its
    /// calls gives no sign when it dies. So a hit is suspect if the agent makes no further call, or
    /// none in a conversation where a tool's result is due.
    pub fn last_word(&self, trace: &Trace, site: &Site<'_>) -> Option<LastWord> {
        let only_costs =
            matches!(site.kind, FaultKind::Latency | FaultKind::SlowStream | FaultKind::TokenBloat);
        if only_costs || !site.is_in_calls() || site.is_seen_on_bus() {
            return None;
        }
        let (mut last_of_source, mut last_of_thread) = (HashMap::default(), HashMap::default());
        for (index, row) in trace.rows.iter().enumerate().filter(|(_, row)| row.is_call_made) {
            last_of_source.insert(row.source, index);
            last_of_thread.insert(row.thread, index);
        }
        let owes_result = matches!(site.kind, FaultKind::BadToolCall | FaultKind::RepeatToolCall);
        let is_last = |hit_row: &&HitRow<'_>| {
            let row = &trace.rows[hit_row.row];
            let ends_at_it = |last: Option<&usize>| last.is_none_or(|last| *last <= hit_row.row);
            row.source.is_some_and(|it| Some(it) != self.own && !self.survivors.contains(&it))
                && (ends_at_it(last_of_source.get(&row.source))
                    || (owes_result && ends_at_it(last_of_thread.get(&row.thread))))
        };
        let hit_row = site.hit_rows.iter().find(is_last)?;
        Some(LastWord { agent: site.agent.clone(), call: hit_row.name.clone() })
    }
}

impl Evidence<'_> {
    /// The exit-code check for the experiment's own command. If it has none, the check is for
    /// another command that crashed after one of its faults hit it.
    pub fn command_check(&self) -> Option<Check> {
        let trial = self.trial;
        let mut check = if trial.plan.command.is_some() {
            let code = self.board.command.as_ref().and_then(|end| end.exit_code);
            Check::of_exit_code(Check::COMMAND, code, trial.has_hit(self.board))
        } else {
            let exit = trial.commands.crashed.as_ref()?;
            let note = format!("a fault had hit `{}`", shorten(&exit.command, 60));
            let check = Check::of_exit_code(Check::COMMAND, Some(exit.exit_code), true);
            Check { note: Some(note), ..check }
        };
        check.remedy = (check.outcome == Verdict::Fail).then(|| FindingKind::Crash.remedy().into());
        Some(check)
    }

    /// Describes each agent that may have died. There are none if the experiment has a probe, which
    /// is the user's own health check, or if a crash is already reported.
    pub fn unproven_survivals(&self) -> impl Iterator<Item = String> {
        let trial = self.trial;
        let is_open = trial.plan.probes.is_empty() && trial.commands.crashed.is_none();
        let last_words = trial.reach.last_words.iter().filter(move |_| is_open);
        last_words.map(|(fault, LastWord { agent, call })| {
            format!(
                "{agent} did not go on after `{}` hit its call {call}, so it may have died; use `faultdeck run FILE -- COMMAND`, keep it working through the cooldown, or add a [[probe]]",
                trial.plan.faults[*fault].arguments
            )
        })
    }
}
