//! Watches the conversations that no fault touched. These are the controls: if they fail too, a
//! trial proves nothing.

use std::time::Duration;

use super::Fleet;
use super::baseline::LEAST_SAMPLE;
use super::slice::Slice;
use super::traffic::{Conversation, step_of};
use super::trial::Trial;
use crate::explore::case::{Breach, CaseId};
use crate::explore::story::step_name;
use crate::model::{FindingKind, Text, Timestamp};
use crate::observe::Board;

/// A flow is healthy if none of its latest untouched conversations is stuck. This many are checked.
const CONTROLS_WATCHED: usize = 8;
const LEAST_TIME_TO_RECOVER: Duration = Duration::from_secs(30);

/// A trial that broke something while untouched conversations got stuck too.
pub struct Suspect {
    case: CaseId,
    breach: Breach,
    /// The step at which its own conversation stopped, and when.
    stop: (Text, Timestamp),
}

fn stop_of(conversation: &Conversation) -> (Text, Timestamp) {
    let step = conversation.messages().next_back().and_then(step_of);
    (step.unwrap_or_default(), conversation.last)
}

impl Fleet {
    /// Why the baseline cannot be used to judge trials, if there is a reason. `live` is the
    /// session's board.
    pub fn flaw(&self, live: &Board) -> Option<String> {
        if self.baseline.flows.is_empty() {
            let advice = if live.events == 0 {
                "there was no traffic; check --topic, and send work while it runs"
            } else {
                "send more work, or give a longer --warmup; `faultdeck doctor` shows what ties events together"
            };
            return Some(format!(
                "the baseline is too thin: no kind of conversation was seen {LEAST_SAMPLE} times from start to end: {advice}"
            ));
        }
        let is_expected =
            |kind: &FindingKind| self.judge.defaults.iter().any(|it| it == kind.name());
        let kinds = FindingKind::ALL.into_iter().filter(is_expected);
        let found = kinds.flat_map(|kind| live.findings.of_kind(kind)).next();
        let found = found.map(|finding| format!("{}: {}", finding.kind, finding.summary));
        let end = self.baseline.end;
        let slice = Slice {
            plan: self.judge.plan.clone(),
            baseline: &self.baseline,
            conversations: self.baseline.samples().collect(),
            notices: Vec::new(),
            ids: &[],
            armed: end,
            cooldown: end,
            end: end + self.baseline.quiet,
            probes: &[],
        };
        let standing = slice.judge((self.judge.observer)()).experiment?;
        let broken =
            standing.checks.iter().find(|it| it.remedy.is_some() && it.name != "completed");
        let broken = broken.map(|check| format!("{}: {}", check.name, check.breach()));
        let lost = standing.ledger.missing.iter().find(|missing| missing.lost);
        let lost = lost.map(|it| format!("{} never answered {}", it.to, it.example()));
        let cause = found.or(broken).or(lost)?;
        Some(format!("the system is broken with no fault: {cause}; fix that first"))
    }

    /// The latest untouched conversation of these flows that is stuck, if it is a recent one.
    fn stuck_control(&self, flows: u64, now: Timestamp) -> Option<&Conversation> {
        let settled = self.controls(flows).filter(|it| it.is_silent(now, self.baseline.quiet * 2));
        settled.take(CONTROLS_WATCHED).find(|it| self.is_stuck(it, now))
    }

    /// Whether untouched conversations have got stuck since the trial began.
    pub(super) fn is_disturbed(&self, trial: &Trial, now: Timestamp) -> bool {
        self.controls(trial.flows).any(|it| it.last >= trial.armed && self.is_stuck(it, now))
    }

    pub(super) fn suspect(&mut self, trial: &Trial, breach: Breach, now: Timestamp) {
        let stuck = self.conversations_of(trial).find(|it| self.is_stuck(it, now)).map(stop_of);
        self.suspects.extend(stuck.map(|stop| Suspect { case: trial.case, breach, stop }));
    }

    /// Records which flows are unhealthy. If one stays so, returns why the exploration must end.
    pub(super) fn check_health(&mut self, now: Timestamp) -> Option<String> {
        for index in 0..self.baseline.flows.len() {
            let stuck = self.stuck_control(1 << index, now).cloned();
            let since = &mut self.ailing_since[index];
            *since = stuck.as_ref().map(|_| since.unwrap_or(now));
            let turnover = 3.0 * CONTROLS_WATCHED as f64 / self.baseline.flows[index].per_second;
            let patience = LEAST_TIME_TO_RECOVER.max(Duration::from_secs_f64(turnover));
            if let Some(stuck) = stuck.filter(|_| since.is_some_and(|at| now.since(at) > patience))
            {
                return Some(self.blame(&stuck));
            }
        }
        if self.ailing_since.iter().all(Option::is_none) {
            self.suspects.clear();
        }
        None
    }

    /// Explains why the fleet did not recover. It blames the first trial whose conversation stopped
    /// at the step where untouched conversations now stop.
    fn blame(&mut self, stuck: &Conversation) -> String {
        let (step, _) = stop_of(stuck);
        let name = stuck.messages().next_back().map_or("their start", |event| step_name(event));
        let problem =
            format!("the system did not recover: untouched conversations stop at `{name}`");
        let suspects = std::mem::take(&mut self.suspects).into_iter();
        let first = suspects.filter(|it| it.stop.0 == step).min_by_key(|it| it.stop.1);
        let Some(Suspect { case, mut breach, .. }) = first else { return problem };
        breach.harms[0].effect += ", and later work stops there too";
        self.search.take_on_trust(case, Some(breach));
        format!("{problem}, since {}; it may need a restart", self.search.describe(case))
    }

    /// The bits of the flows in which no trial may begin.
    pub(super) fn ailing_flows(&self) -> u64 {
        let ailing = self.ailing_since.iter().enumerate().filter(|(_, since)| since.is_some());
        ailing.fold(0, |flows, (index, _)| flows | 1 << index)
    }
}
