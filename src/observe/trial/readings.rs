//! Measures the value for one expectation, along with the proof of how far it can be trusted.

use std::time::Duration;

use wildmatch::WildMatch;

use super::Trial;
use super::conversations::Outcomes;
use super::ledger::{Balance, Fate};
use super::meters::{AgentMeters, Latencies, Meter};
use super::reach::OF_LOAD;
use crate::model::text::{grouped, suggest};
use crate::model::{
    BlindSpot, Cause, Example, Expectation, FindingKind, Limit, Measure, Phase, Subject, Subjects,
    Text, Timestamp, agent_name,
};
use crate::observe::proof::{Excuses, Proof};
use crate::observe::tally::{Tally, Window};
use crate::observe::{Board, Settings};

/// An agent with no events in the cooldown counts as silent if, at its warm-up rate, it would have
/// had this many.
const EVENTS_THAT_PROVE_SILENCE: f64 = 10.0;
/// These findings are raised by a timeout, well after the problem, so they are not used to time
/// recovery.
const RAISED_LATE: [FindingKind; 3] =
    [FindingKind::LostEvent, FindingKind::Stall, FindingKind::SagaIncomplete];

#[derive(Default)]
pub struct Reading {
    pub value: Option<f64>,
    /// The value as text, where the number alone would say too little.
    pub text: Option<String>,
    /// The best that the value could really be if the blind spots hid good events, and those blind
    /// spots.
    pub at_best: Option<(f64, Vec<BlindSpot>)>,
    pub evidence: Vec<Example>,
    pub proof: Proof,
    /// For a limit on all findings, the most frequent kind.
    pub commonest: Option<FindingKind>,
    /// Describes how the limit was already broken before the faults, if it was.
    pub unsteady: Option<String>,
}

pub struct Evidence<'a> {
    pub trial: &'a Trial,
    pub board: &'a Board,
    pub settings: &'a Settings,
    pub tally: &'a Tally,
    /// The blind spots of the whole run.
    pub blind_spots: Vec<BlindSpot>,
    pub balance: Balance<'a>,
    pub outcomes: Outcomes,
    /// The workflow says where some conversations end.
    pub has_workflow: bool,
}

pub struct Agents(Option<WildMatch>);

impl Agents {
    pub const ALL: Self = Self(None);

    pub fn include(&self, name: &str) -> bool {
        self.0.as_ref().is_none_or(|glob| agent_name::selects(glob, name))
    }

    pub fn include_any(&self, names: &[Text]) -> bool {
        self.0.is_none() || names.iter().any(|name| self.include(name))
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
        if self.trial.meters.overflowed || self.tally.overflowed {
            let evicted =
                BlindSpot::new(Cause::Evicted(Subjects::ALL.only_if(agents.0.is_some())), 1);
            reading.proof.limit(Subjects::ALL, [evicted]);
        } else if let Some(glob) = expectation.agent.clone()
            && !self.board.agents.is_empty()
            && !known.any(|name| agents.include(name))
        {
            let suggestion = suggest(&glob, self.board.agents.keys().take(50).map(Text::as_str));
            reading.proof = Proof::blinded_by(Cause::UnknownAgent { glob, suggestion });
        }
        reading
    }

    pub fn meters<'b>(
        &'b self,
        agents: &'b Agents,
    ) -> impl Iterator<Item = (&'b Text, &'b AgentMeters)> {
        self.trial.meters.agents.iter().filter(|(name, _)| agents.include(name))
    }

    fn meter(&self, agents: &Agents, window: Window) -> Meter {
        let mut sum = Meter::default();
        self.meters(agents).for_each(|(_, meters)| sum.add(&meters.windows[window as usize]));
        sum
    }

    /// The blind spots that could matter to what these agents did in `window`.
    pub fn blind_spots_in<'b>(
        &'b self,
        agents: &'b Agents,
        window: Window,
    ) -> impl Iterator<Item = &'b BlindSpot> {
        let (since, until) = self.trial.extent_of(window);
        let of_sight =
            self.blind_spots.iter().filter(move |it| it.until >= since && it.since <= until);
        let of_faults = self.trial.reach.risks.blind_spots.iter().filter(move |(_, parties)| {
            window == Window::Test && (parties.is_empty() || agents.include_any(parties))
        });
        of_sight.chain(of_faults.map(|(spot, _)| spot))
    }

    pub fn proof(&self, subject: Subject, agents: &Agents, window: Window) -> Proof {
        let reach = &self.trial.reach;
        let meters = self.meters(agents).map(|(_, it)| &it.windows[window as usize]);
        let mut checked: u64 = meters.map(|meter| meter.checked.of(subject)).sum();
        if subject == Subject::Finding(FindingKind::LostEvent) && window == Window::Test {
            let accounted_for = reach.risks.accounted_for.iter();
            checked +=
                accounted_for.filter(|(name, _)| agents.include(name)).map(|it| it.1).sum::<u64>();
        }
        if checked == 0 && window == Window::Test && !self.trial.is_closed() {
            // The first relevant event may still come, so use the warm-up to say what is missing.
            let mut proof = self.proof(subject, agents, Window::Warmup);
            proof.checked = 0;
            return proof;
        }
        let touched = reach.under_fault.iter().filter(|(name, _)| agents.include(name));
        let under_fault = match agents.0 {
            // An expectation that names an agent asks how it performs while faults are armed,
            // whether or not they hit it.
            Some(_) if OF_LOAD.contains(subject) => checked,
            _ => touched.map(|(_, counts)| counts.of(subject)).sum(),
        };
        let under_fault = self.knows_reach(window).then_some(under_fault);
        Proof::new(subject, checked, under_fault, self.blind_spots_in(agents, window))
    }

    /// Whether it is known what the faults touched. If they had no hit, the whole run is
    /// inconclusive, so individual checks need not report that.
    pub fn knows_reach(&self, window: Window) -> bool {
        window == Window::Test && self.trial.is_closed() && self.trial.has_hit(self.board)
    }

    fn absolute(&self, expectation: &Expectation, agents: &Agents, window: Window) -> Reading {
        match expectation.measure {
            Measure::Findings(None) => self.all_findings(agents, window),
            Measure::Findings(Some(kind)) => {
                self.findings(kind, false, Some(expectation.limit), agents, window)
            }
            Measure::Occurrences(kind) => {
                self.findings(kind, true, Some(expectation.limit), agents, window)
            }
            Measure::Latency(percentile) => {
                let Meter { replies, calls, .. } = self.meter(agents, window);
                if replies.micros.is_empty() && !calls.micros.is_empty() {
                    self.latency(Subject::Calls, calls, percentile, agents, window)
                } else {
                    self.latency(Subject::Latency, replies, percentile, agents, window)
                }
            }
            Measure::Call(percentile) => self.latency(
                Subject::Calls,
                self.meter(agents, window).calls,
                percentile,
                agents,
                window,
            ),
            Measure::Conversation(percentile) => self.conversation_length(percentile, window),
            Measure::Tokens => self.spend(Subject::Tokens, agents, window),
            Measure::Cost => self.spend(Subject::Cost, agents, window),
            Measure::Completed => self.completed(),
            Measure::Recovery => self.recovery(agents),
        }
    }

    fn against_warmup(&self, expectation: &Expectation, agents: &Agents) -> Reading {
        let measure = expectation.measure;
        let [before, mut after] =
            [Window::Warmup, Window::Test].map(|window| self.absolute(expectation, agents, window));
        let is_rate = matches!(measure, Measure::Tokens | Measure::Cost);
        let level = |reading: &Reading, window| {
            let seconds = self.trial.length_of(window, self.board.now).as_secs_f64();
            reading.value.map(|value| if is_rate { value / seconds.max(0.001) } else { value })
        };
        let show = |value| measure.show(value) + if is_rate { "/s" } else { "" };
        let usual = level(&before, Window::Warmup).filter(|usual| *usual > 0.0);
        let value = level(&after, Window::Test);
        (after.value, after.text) = (None, None);
        if let Some((usual, value)) = usual.zip(value) {
            let ratio = value / usual;
            after.text = Some(format!("{ratio:.2}x ({} against {})", show(value), show(usual)));
            // If the warm-up has blind spots, it is not a valid baseline.
            after.value = before.proof.blind_spots().is_empty().then_some(ratio);
            after.proof.limit(Subjects::ALL, before.proof.blind_spots().iter().cloned());
        } else if after.proof.blind_spots().is_empty() {
            after.proof.limit(Subjects::ALL, [BlindSpot::new(Cause::NoBaseline, 0)]);
        }
        after
    }

    fn latency(
        &self,
        subject: Subject,
        latencies: Latencies,
        percentile: u8,
        agents: &Agents,
        window: Window,
    ) -> Reading {
        let Latencies { micros, slowest } = latencies;
        let mut proof = self.proof(subject, agents, window);
        let unanswered = if subject == Subject::Calls {
            self.trial.meters.open_calls.values().filter(|agent| agents.include(agent)).count()
        } else {
            let waiting = self.balance.missing.iter().filter(|(_, fate)| *fate == Fate::InFlight);
            waiting.filter(|(event, _)| agents.include(&event.to)).count()
        };
        proof.limit(
            subject.into(),
            self.beyond(percentile, micros.len(), unanswered as u64, subject, window),
        );
        // Use the low end of the histogram's bucket, so that rounding never breaks a limit.
        let value = micros.lowest_equivalent(micros.value_at_percentile(f64::from(percentile)));
        let value = (!micros.is_empty()).then_some(value as f64 / 1000.0);
        Reading { value, proof, evidence: slowest.examples(), ..Reading::default() }
    }

    /// Returns a blind spot if the percentile falls among the `open` items, whose duration is not
    /// known yet.
    fn beyond(
        &self,
        percentile: u8,
        ended: u64,
        open: u64,
        subject: Subject,
        window: Window,
    ) -> Option<BlindSpot> {
        let rank = ((ended + open) * u64::from(percentile)).div_ceil(100);
        (window == Window::Test && self.trial.ran_in_full && rank > ended)
            .then(|| BlindSpot::new(Cause::InFlight(subject), open))
    }

    fn spend(&self, subject: Subject, agents: &Agents, window: Window) -> Reading {
        let mut proof = self.proof(subject, agents, window);
        for (agent, meters) in self.meters(agents) {
            let meter = &meters.windows[window as usize];
            let uncounted = (meter.uncounted_calls > 0 && !meters.counts_own_tokens).then(|| {
                BlindSpot::new(Cause::Uncounted { agent: agent.clone() }, meter.uncounted_calls)
            });
            let unpriced = (meter.unpriced_model.clone())
                .map(|model| BlindSpot::new(Cause::Unpriced { model }, meter.unpriced_tokens));
            proof.limit(subject.into(), uncounted.into_iter().chain(unpriced));
        }
        let Meter { tokens, cost, dearest, .. } = self.meter(agents, window);
        let value = Some(if subject == Subject::Cost { cost } else { tokens as f64 });
        Reading { value, proof, evidence: dearest.examples(), ..Reading::default() }
    }

    /// The reason why it is impossible to tell when conversations end, if it is.
    fn unknown_ending(&self) -> Option<Cause> {
        let (seen, endings_are_named) =
            (&self.board.coverage, self.trial.conversations.endings_are_named());
        let is_unknown = if endings_are_named {
            self.outcomes.complete.iter().all(Vec::is_empty)
        } else {
            seen.to == 0 && !self.has_workflow
        };
        if seen.conversation + seen.parent_id == 0 {
            return Some(Cause::MissingRole(Subject::Conversations));
        }
        is_unknown.then_some(Cause::UnknownEnding { endings_are_named })
    }

    fn proof_of_conversations(&self, threads: &[u64], window: Window) -> Proof {
        if let Some(cause) = self.unknown_ending() {
            return Proof::blinded_by(cause);
        }
        let touched = threads.iter().filter(|thread| self.trial.reach.threads.contains(thread));
        let under_fault = self.knows_reach(window).then(|| touched.count() as u64);
        let blind_spots = self.blind_spots_in(&Agents::ALL, window);
        Proof::new(Subject::Conversations, threads.len() as u64, under_fault, blind_spots)
    }

    fn examples_of(&self, threads: impl Iterator<Item = u64>) -> Vec<Example> {
        let examples = threads.filter_map(|thread| self.trial.conversations.example(thread));
        examples.take(Example::SHOWN).collect()
    }

    fn conversation_length(&self, percentile: u8, window: Window) -> Reading {
        let complete = &self.outcomes.complete[window as usize];
        let threads: Vec<_> = complete.iter().map(|(_, thread)| *thread).collect();
        let mut proof = self.proof_of_conversations(&threads, window);
        let open = self.outcomes.unfinished.iter().filter(|it| !it.has_failed).count() as u64;
        let subject = Subject::Conversations;
        proof.limit(
            subject.into(),
            self.beyond(percentile, threads.len() as u64, open, subject, window),
        );
        let rank = (complete.len() * usize::from(percentile)).div_ceil(100);
        let value = complete.get(rank.saturating_sub(1)).map(|(length, _)| millis(*length));
        Reading {
            value,
            proof,
            evidence: self.examples_of(threads.into_iter().rev()),
            ..Reading::default()
        }
    }

    fn completed(&self) -> Reading {
        let Outcomes { complete: [_, complete], unfinished } = &self.outcomes;
        let threads = complete.iter().map(|(_, thread)| *thread);
        let threads: Vec<_> = threads.chain(unfinished.iter().map(|it| it.thread)).collect();
        let proof = self.proof_of_conversations(&threads, Window::Test);
        if self.trial.start_of(Phase::Faults).is_none() || proof.checked == 0 {
            let proof = if self.unknown_ending().is_some() || self.trial.is_closed() {
                proof
            } else {
                Proof::default()
            };
            return Reading { proof, ..Reading::default() };
        }
        let (done, all) = (complete.len() as u64, threads.len() as u64);
        let share = done as f64 / all as f64;
        let text =
            format!("{} ({} of {})", Measure::Completed.show(share), grouped(done), grouped(all));

        let mut excuses = Excuses::new(Subject::Conversations, &self.blind_spots);
        let end = self.trial.closed.unwrap_or(self.board.now);
        let proven =
            || unfinished.iter().filter(|it| !it.may_have_ended && !excuses.cover(it.started, end));
        let evidence = self.examples_of(proven().map(|it| it.thread));
        let at_best =
            (all - (proven().count() as u64).saturating_sub(excuses.count)) as f64 / all as f64;
        if unfinished.iter().any(|it| it.may_have_ended) {
            let unreadable = self.blind_spots.iter().filter(|it| {
                matches!(
                    it.cause,
                    Cause::Unreadable { .. } | Cause::Opaque { .. } | Cause::UnknownStep
                )
            });
            excuses.blind_spots.extend(unreadable.cloned());
        }
        let at_best = Some((at_best, excuses.blind_spots));
        Reading {
            value: Some(share),
            text: Some(text),
            at_best,
            evidence,
            proof,
            ..Reading::default()
        }
    }

    fn recovery(&self, agents: &Agents) -> Reading {
        let Some(start) = self.trial.start_of(Phase::Cooldown) else { return Reading::default() };
        let elapsed = self.trial.closed.unwrap_or(self.board.now).since(start);
        let warmup = self.trial.length_of(Window::Warmup, self.board.now).as_secs_f64();
        let mut proof = self.proof(Subject::Recovery, agents, Window::Test);
        if self.meter(agents, Window::Warmup).events == 0 {
            proof.limit(Subjects::ALL, [BlindSpot::new(Cause::NoBaseline, 0)]);
        }
        let symptom = self.last_symptom(agents);
        let after_symptoms = symptom.as_ref().map_or(0.0, |(last, _)| millis(last.since(start)));
        let evidence = symptom.into_iter().map(|(_, example)| example).collect();
        let reading =
            Reading { value: Some(after_symptoms), evidence, proof, ..Reading::default() };

        let silent = self.meters(agents).find(|(_, it)| {
            let expected = it.windows[0].events as f64 * elapsed.as_secs_f64() / warmup.max(0.001);
            it.events_in_cooldown == 0 && expected >= EVENTS_THAT_PROVE_SILENCE
        });
        let mut missing = self.balance.missing.iter();
        let waiting = missing.find(|(it, fate)| *fate == Fate::InFlight && agents.include(&it.to));
        let (obstacle, evidence) = match (waiting, silent) {
            (Some((event, _)), _) => {
                (format!("work still waits on {}", event.to), vec![event.example()])
            }
            _ if self.trial.meters.agents.values().all(|it| it.events_in_cooldown == 0) => {
                return Reading { value: None, ..reading };
            }
            (None, Some((name, _))) => (format!("{name} stays silent"), Vec::new()),
            (None, None) => return reading,
        };
        let hidden_by =
            Excuses::new(Subject::Recovery, self.blind_spots_in(agents, Window::Test)).blind_spots;
        let at_best = (!hidden_by.is_empty()).then_some((after_symptoms, hidden_by));
        let text = Some(format!("none: {obstacle}"));
        Reading { value: Some(millis(elapsed)), text, at_best, evidence, ..reading }
    }

    fn last_symptom(&self, agents: &Agents) -> Option<(Timestamp, Example)> {
        let was_usual = |kind| self.tally.of(kind, Window::Warmup).any(|(_, it)| it.findings > 0);
        let kinds =
            FindingKind::ALL.into_iter().filter(|it| !RAISED_LATE.contains(it) && !was_usual(*it));
        let findings = kinds.flat_map(|kind| self.board.findings.of_kind(kind));
        let findings = findings.filter(|finding| agents.include_any(&finding.agents));
        let symptoms = self.meters(agents).filter_map(|(_, it)| it.symptom.clone());
        symptoms.chain(findings.map(|finding| (finding.last_seen, finding.example()))).max()
    }
}

fn millis(duration: Duration) -> f64 {
    duration.as_micros() as f64 / 1000.0
}
