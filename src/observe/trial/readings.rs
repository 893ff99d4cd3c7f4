//! What the events say about one expectation, or why they cannot say.

use std::time::Duration;

use hdrhistogram::Histogram;
use wildmatch::WildMatch;

use super::Trial;
use super::conversations::Outcomes;
use super::ledger::{Balance, Fate};
use super::meters::{AgentMeters, Meter};
use crate::model::text::{counted, grouped, suggest};
use crate::model::{Expectation, FindingKind, Limit, Measure, Phase, Text};
use crate::observe::{Board, Settings};

/// An agent is silent if the warm-up's pace would have given it this many events.
const EVENTS_THAT_PROVE_SILENCE: f64 = 10.0;
/// These come some time after what they describe.
const RAISED_LATE: [FindingKind; 3] =
    [FindingKind::LostEvent, FindingKind::Stall, FindingKind::SagaIncomplete];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Window {
    Warmup = 0,
    Test = 1,
}

#[derive(Default)]
pub struct Reading {
    pub value: Option<f64>,
    /// The value in words, where its number alone would say too little.
    pub text: Option<String>,
    /// Why a value within its limit proves nothing.
    pub doubt: Option<String>,
}

impl Reading {
    fn of(value: f64) -> Self {
        Self { value: Some(value), ..Self::default() }
    }

    fn unknown(doubt: impl Into<String>) -> Self {
        Self { doubt: Some(doubt.into()), ..Self::default() }
    }
}

pub struct Evidence<'a> {
    pub trial: &'a Trial,
    pub board: &'a Board,
    pub settings: &'a Settings,
    pub balance: Balance<'a>,
    pub outcomes: Outcomes,
}

struct Agents(Option<WildMatch>);

impl Agents {
    fn include(&self, name: &str) -> bool {
        self.0.as_ref().is_none_or(|glob| glob.matches(name))
    }
}

impl Evidence<'_> {
    pub fn read(&self, expectation: &Expectation, window: Window) -> Reading {
        let agents = Agents(expectation.agent.as_deref().map(WildMatch::new));
        let mut reading = match expectation.limit {
            Limit::TimesWarmup(_) if window == Window::Test => {
                self.against_warmup(expectation, &agents)
            }
            _ => self.absolute(expectation, &agents, window),
        };
        let recipients = self.board.agents.values().flat_map(|agent| agent.recipients.keys());
        let mut known = self.board.agents.keys().chain(recipients);
        if let Some(glob) = &expectation.agent
            && !self.board.agents.is_empty()
            && !known.any(|name| agents.include(name))
        {
            let remedy = suggest(glob, self.board.agents.keys().take(50).map(Text::as_str));
            reading.doubt = Some(format!("no agent matches `{glob}`; {remedy}"));
        }
        reading
    }

    fn meters<'b>(
        &'b self,
        agents: &'b Agents,
    ) -> impl Iterator<Item = (&'b Text, &'b AgentMeters)> {
        self.trial.meters.0.iter().filter(|(name, _)| agents.include(name))
    }

    fn meter(&self, agents: &Agents, window: Window) -> Meter {
        let mut sum = Meter::default();
        self.meters(agents).for_each(|(_, meters)| sum.add(&meters.windows[window as usize]));
        sum
    }

    fn absolute(&self, expectation: &Expectation, agents: &Agents, window: Window) -> Reading {
        let measure = expectation.measure;
        let meter = || self.meter(agents, window);
        match measure {
            Measure::Findings(kind) => self.findings(kind, expectation.limit, agents, window),
            Measure::Latency(percentile) => {
                let Meter { replies, calls, .. } = meter();
                let lack = "no answer could be timed; that needs a `parent_id` or a `conversation`";
                percentile_of(if replies.is_empty() { &calls } else { &replies }, percentile, lack)
            }
            Measure::Call(percentile) => {
                percentile_of(&meter().calls, percentile, "no model or tool call was seen to end")
            }
            Measure::Conversation(percentile) => {
                let lengths = &self.outcomes.lengths[window as usize];
                let rank = (lengths.len() * usize::from(percentile)).div_ceil(100);
                let doubt = self.conversation_doubt();
                match lengths.get(rank.saturating_sub(1)) {
                    Some(length) => Reading { doubt, ..Reading::of(millis(*length)) },
                    None => Reading::unknown(doubt.unwrap_or("no conversation completed".into())),
                }
            }
            Measure::Tokens | Measure::Cost => {
                let (meter, is_cost) = (meter(), measure == Measure::Cost);
                let doubt = if self.meters(agents).all(|(_, it)| it.spent_nothing()) {
                    Some("it needs token counts in `usage`".to_owned())
                } else {
                    let unpriced = counted(meter.unpriced_tokens, "token");
                    (is_cost && meter.unpriced_tokens > 0)
                        .then(|| format!("{unpriced} had no price; add the model to [prices]"))
                };
                Reading {
                    doubt,
                    ..Reading::of(if is_cost { meter.cost } else { meter.tokens as f64 })
                }
            }
            Measure::Completed => self.completed(),
            Measure::Recovery => self.recovery(agents),
        }
    }

    fn against_warmup(&self, expectation: &Expectation, agents: &Agents) -> Reading {
        let measure = expectation.measure;
        let [before, after] =
            [Window::Warmup, Window::Test].map(|window| self.absolute(expectation, agents, window));
        let is_rate = matches!(measure, Measure::Tokens | Measure::Cost);
        let level = |reading: &Reading, window| {
            let seconds = self.trial.length_of(window, self.board.now).as_secs_f64();
            reading.value.map(|value| if is_rate { value / seconds.max(0.001) } else { value })
        };
        let show = |value| measure.show(value) + if is_rate { "/s" } else { "" };
        let usual = level(&before, Window::Warmup).filter(|usual| *usual > 0.0);
        match (usual, level(&after, Window::Test)) {
            (Some(usual), Some(value)) => Reading {
                text: Some(format!(
                    "{:.2}x ({} against {})",
                    value / usual,
                    show(value),
                    show(usual)
                )),
                // A part of the warm-up's cost is no base for a comparison.
                value: before.doubt.is_none().then_some(value / usual),
                doubt: after.doubt.or(before.doubt),
            },
            (Some(_), None) => after,
            (None, _) => Reading::unknown(
                after.doubt.unwrap_or("the warm-up had nothing to compare with".to_owned()),
            ),
        }
    }

    fn findings(
        &self,
        kind: Option<FindingKind>,
        limit: Limit,
        agents: &Agents,
        window: Window,
    ) -> Reading {
        let counts = |other: FindingKind| kind.is_none_or(|kind| kind == other);
        let earlier = self.trial.findings_when_steady.as_ref().filter(|_| window == Window::Test);
        let mut count = if agents.0.is_none() {
            let now = self.board.findings.counts().filter(|(kind, _)| counts(*kind));
            let before = earlier.into_iter().flatten().filter(|(kind, _)| counts(**kind));
            now.map(|(_, count)| count).sum::<u64>() - before.map(|(_, count)| count).sum::<u64>()
        } else {
            let last_earlier: u64 = earlier.into_iter().flat_map(|counts| counts.values()).sum();
            let findings = self.board.findings.in_order().into_iter();
            findings
                .filter(|finding| finding.number > last_earlier && counts(finding.kind))
                .filter(|finding| finding.agents.iter().any(|name| agents.include(name)))
                .count() as u64
        };
        let mut doubt = kind.and_then(|kind| self.blindness(kind, agents));
        if counts(FindingKind::LostEvent) && window == Window::Test {
            let muted = |name| self.settings.mutes(FindingKind::LostEvent, name);
            let missing = self.balance.missing.iter().filter(|(it, _)| {
                (agents.include(&it.to) || agents.include(&it.from))
                    && !(muted(&it.to) || muted(&it.from))
            });
            let [lost, lost_anyway, in_flight] = [Fate::Lost, Fate::LostWhenSteady, Fate::InFlight]
                .map(|fate| missing.clone().filter(|(_, other)| *other == fate).count() as u64);
            count = count.max(lost + lost_anyway);
            if lost_anyway > 0 && limit.is_broken_by(lost_anyway as f64) && kind.is_some() {
                let events = counted(lost_anyway, "event");
                return Reading::unknown(format!("the steady state is broken: it lost {events}"));
            } else if kind.is_some() && self.trial.ran_in_full && in_flight > 0 {
                let events = counted(in_flight, "event");
                doubt = Some(format!("{events} still in flight; lengthen the cooldown"));
            } else if kind.is_some() && self.trial.ledger.overflowed > 0 {
                doubt = Some("too many events were waiting to follow them all".to_owned());
            }
        }
        Reading { doubt, ..Reading::of(count as f64) }
    }

    /// Why the detector of `kind` could not have spoken up about these agents.
    fn blindness(&self, kind: FindingKind, agents: &Agents) -> Option<String> {
        let state = self.board.detectors.iter().find(|state| state.kind == kind)?;
        if let Some(lack) = &state.lacks {
            return Some(format!("it needs {lack}"));
        }
        let watched = || self.meters(agents).filter(|(name, _)| !self.settings.mutes(kind, name));
        let has_baseline =
            |name| self.board.baselines.get(name).is_some_and(|it| *it != <_>::default());
        let reason = match kind {
            _ if self.meters(agents).next().is_none() => return None,
            _ if watched().next().is_none() => "these agents are muted in [detect]",
            FindingKind::DuplicateEffect
                if watched().all(|(_, it)| it.windows.iter().all(|meter| meter.effects == 0)) =>
            {
                "it needs an `effect` on these agents' events"
            }
            FindingKind::TokenSpike if !watched().any(|(name, _)| has_baseline(name)) => {
                "too few calls to learn a baseline; lengthen the warm-up, or limit `tokens`"
            }
            _ => return None,
        };
        Some(reason.to_owned())
    }

    fn conversation_doubt(&self) -> Option<String> {
        let (seen, named) = (&self.board.coverage, !self.trial.plan.completed_by.is_empty());
        let doubt = if seen.conversation + seen.parent_id == 0 {
            "it needs a `conversation` or a `parent_id`"
        } else if !named && seen.to == 0 {
            "these events name no recipients, so `completed_by` must say what ends a conversation"
        } else if named && self.outcomes.lengths.iter().all(Vec::is_empty) {
            "no event ever matched `completed_by`"
        } else if self.trial.conversations.overflowed {
            "there were too many conversations to follow them all"
        } else {
            return None;
        };
        Some(doubt.to_owned())
    }

    fn completed(&self) -> Reading {
        let done = self.outcomes.lengths[Window::Test as usize].len() as u64;
        match (self.conversation_doubt(), done + self.outcomes.unfinished) {
            (Some(doubt), _) => Reading::unknown(doubt),
            (None, _) if self.trial.start_of(Phase::Faults).is_none() => Reading::default(),
            (None, 0) => Reading::unknown("no conversation ran during the faults"),
            (None, all) => {
                let share = done as f64 / all as f64;
                let percent = Measure::Completed.show(share);
                let text = format!("{percent} ({} of {})", grouped(done), grouped(all));
                Reading { text: Some(text), ..Reading::of(share) }
            }
        }
    }

    fn recovery(&self, agents: &Agents) -> Reading {
        let Some(start) = self.trial.start_of(Phase::Cooldown) else { return Reading::default() };
        let elapsed = self.trial.closed.unwrap_or(self.board.now).since(start);
        let warmup = self.trial.length_of(Window::Warmup, self.board.now).as_secs_f64();
        let silent = self.meters(agents).find(|(_, it)| {
            let expected = it.windows[0].events as f64 * elapsed.as_secs_f64() / warmup.max(0.001);
            it.events_in_cooldown == 0 && expected >= EVENTS_THAT_PROVE_SILENCE
        });
        let waiting = self
            .balance
            .missing
            .iter()
            .find(|(it, fate)| *fate == Fate::InFlight && agents.include(&it.to));
        let obstacle = match (waiting, silent) {
            (Some((event, _)), _) => Some(format!("work still waits on {}", event.to)),
            _ if self.trial.meters.0.values().all(|it| it.events_in_cooldown == 0) => {
                return Reading::unknown("there was no traffic in the cooldown");
            }
            (None, Some((name, _))) => Some(format!("{name} stays silent")),
            (None, None) => None,
        };
        if let Some(obstacle) = obstacle {
            let text = Some(format!("none: {obstacle}"));
            return Reading { text, ..Reading::of(millis(elapsed)) };
        }
        let was_usual =
            |kind| self.trial.findings_when_steady.iter().any(|it| it.contains_key(&kind));
        let findings = self.board.findings.in_order().into_iter().filter(|finding| {
            !RAISED_LATE.contains(&finding.kind)
                && !was_usual(finding.kind)
                && finding.agents.iter().any(|name| agents.include(name))
        });
        let symptoms = self.meters(agents).filter_map(|(_, it)| it.symptom);
        let last = symptoms.chain(findings.map(|finding| finding.last_seen)).max();
        let doubt = (self.meter(agents, Window::Warmup).events == 0)
            .then(|| "the warm-up had nothing to compare with".to_owned());
        Reading { doubt, ..Reading::of(last.map_or(0.0, |last| millis(last.since(start)))) }
    }
}

impl AgentMeters {
    fn spent_nothing(&self) -> bool {
        self.windows.iter().all(|meter| meter.tokens == 0)
    }
}

fn millis(duration: Duration) -> f64 {
    duration.as_micros() as f64 / 1000.0
}

fn percentile_of(micros: &Histogram<u32>, percentile: u8, lack: &str) -> Reading {
    if micros.is_empty() {
        return Reading::unknown(lack);
    }
    // The low end of its bucket, so that rounding never breaks a limit.
    let value = micros.lowest_equivalent(micros.value_at_percentile(f64::from(percentile)));
    Reading::of(value as f64 / 1000.0)
}
