//! Exploring a command: finds the calls of a run where faults can go, and judges a run under
//! faults.

use std::sync::Arc;

use compact_str::format_compact;
use foldhash::{HashMap, HashSet};
use xxhash_rust::xxh3::xxh3_64;

use super::case::{Breach, Harm, Observation, Outcome};
use super::fields;
use super::judge::{self, Reading, Rule};
use super::playbook::{Playbook, Traits};
use super::site::{Injection, Site, Span};
use super::story;
use crate::model::{Check, Event, EventKind, FaultKind, FindingKind, Point, Text, Verdict};
use crate::observe::Board;

/// A command that has tried this often has shown that it retries.
const TRIES_BEFORE_GIVING_UP: u64 = 3;
/// Faults are tried on at most this many calls to one tool or model, starting from the first.
const CALLS_TRIED_PER_NAME: usize = 24;

/// One call of a run.
#[derive(Clone)]
#[expect(clippy::struct_excessive_bools, reason = "they are independent facts")]
pub struct Call {
    event: Arc<Event>,
    result: Option<Arc<Event>>,
    point: Point,
    /// The tool or the model.
    name: Text,
    /// A hash of what was asked.
    request: u64,
    was_hit: bool,
    /// The call was carried out, even if the caller was told that it failed.
    took_effect: bool,
    asks_for_tool: bool,
    follows_tool: bool,
}

impl Call {
    fn callee(&self) -> (Point, &Text) {
        (self.point, &self.name)
    }

    /// A model asked for this tool, and the agent runs it itself or through MCP.
    fn is_asked_for(&self) -> bool {
        self.point == Point::Tool && self.event.parent_id.is_some()
    }

    fn repeats(&self, other: &Self) -> bool {
        self.callee() == other.callee() && self.request == other.request
    }
}

/// The calls of a run, in their order.
#[derive(Clone, Default)]
pub struct Run {
    calls: Vec<Call>,
}

impl Run {
    /// `hits` are the names of the calls to mark as hit, usually by the run's last fault.
    pub fn of<'a>(events: impl IntoIterator<Item = &'a Arc<Event>>, hits: &[&Text]) -> Self {
        let events: Vec<_> = events.into_iter().filter(|event| event.from_interceptor).collect();
        let child = |parent: &Event, holds: fn(EventKind) -> bool| {
            let is_it = |it: &&&Arc<Event>| holds(it.kind) && it.parent_id == parent.id;
            events.iter().find(is_it).map(|event| Arc::clone(event))
        };
        let mut calls: Vec<Call> = Vec::new();
        for event in events.iter().filter(|event| event.kind.is_call()) {
            let result = child(event, EventKind::is_result);
            let is_model = event.kind.is_llm();
            let previous = calls.iter().rfind(|it| it.event.conversation == event.conversation);
            calls.push(Call {
                point: if is_model { Point::Llm } else { Point::Tool },
                name: if is_model { &event.model } else { &event.tool }.clone().unwrap_or_default(),
                request: xxh3_64(&event.payload),
                was_hit: hits.iter().any(|name| event.is_named(name)),
                asks_for_tool: result
                    .as_ref()
                    .is_some_and(|it| child(it, EventKind::is_call).is_some()),
                follows_tool: previous
                    .is_some_and(|it| it.point == Point::Tool && it.event.agent == event.agent),
                took_effect: result.is_some()
                    || child(event, EventKind::is_failure).is_some_and(|it| took_effect(&it)),
                event: Arc::clone(event),
                result,
            });
        }
        // A tool that the model asks for and that then makes a request appears twice. Keep only the
        // request, since that is where a fault hits it.
        let sent = calls.iter().filter(|call| call.point == Point::Tool && !call.is_asked_for());
        let sent: HashSet<Text> = sent.map(|call| call.name.clone()).collect();
        calls.retain(|call| !(call.is_asked_for() && sent.contains(&call.name)));
        Self { calls }
    }

    fn has_inside(&self, tool: &str) -> bool {
        self.calls.iter().any(|call| call.is_asked_for() && call.name == tool)
    }

    pub fn len(&self) -> usize {
        self.calls.len()
    }

    pub fn is_empty(&self) -> bool {
        self.calls.is_empty()
    }

    pub fn tools(&self) -> impl Iterator<Item = &str> {
        self.calls.iter().filter(|call| call.point == Point::Tool).map(|call| call.name.as_str())
    }

    /// The faults to try on all of the run's calls.
    pub fn injections(&self, playbook: &Playbook) -> Vec<Injection> {
        (0..self.calls.len()).flat_map(|index| self.injections_at(index, playbook)).collect()
    }

    fn injections_at(&self, index: usize, playbook: &Playbook) -> Vec<Injection> {
        let call = &self.calls[index];
        // A fault on a tool that runs inside the agent changes the tool's result in the next
        // prompt. If the result never reached a prompt, no fault can be applied.
        let is_inside_agent = call.is_asked_for();
        let site = self.site(index).filter(|_| !is_inside_agent || call.result.is_some());
        let Some(site) = site else { return Vec::new() };
        let mut traits = Traits {
            asks_for_tool: call.asks_for_tool,
            follows_tool: call.follows_tool,
            is_inside_agent,
            ..Traits::default()
        };
        call.result.iter().for_each(|result| traits.fields.add(fields::of_answer(result), &[], ""));
        playbook.injections(site, &traits)
    }

    /// The site of a call, with the simplest selectors that pick out the same call in every run.
    fn site(&self, index: usize) -> Option<Site> {
        let call = &self.calls[index];
        let alike = || self.calls.iter().enumerate().filter(|it| it.1.callee() == call.callee());
        let is_beside = |other: &Call| other.event.conversation == call.event.conversation;
        let number = alike().take_while(|(other, _)| *other <= index).count();
        let nth = alike().filter(|(other, it)| *other <= index && is_beside(it)).count();
        let mut selectors = vec![("on", call.point.to_string())];
        match call.point {
            _ if call.name.is_empty() => {}
            Point::Llm => selectors.push(("where", format!("model={}", call.name))),
            _ => selectors.push(("tool", call.name.to_string())),
        }
        let is_spread = !alike().all(|(_, other)| is_beside(other));
        let glob = call.event.conversation.as_deref().and_then(numbered).filter(|_| is_spread);
        if number > CALLS_TRIED_PER_NAME || (is_spread && glob.is_none() && number > nth) {
            return None;
        }
        let nth = (number > 1 || glob.is_some()).then_some(nth as u32);
        selectors.extend(glob.map(|glob| ("conversation", glob)));
        let name =
            if call.name.is_empty() { "the model".into() } else { format!("`{}`", call.name) };
        Some(Site {
            key: format_compact!("{} {} {number}", call.point, call.name),
            agent: call.event.agent.clone(),
            point: call.point,
            name: call.name.clone(),
            label: if alike().count() > 1 { format!("call {number} to {name}") } else { name },
            selectors,
            nth,
            flows: 0,
            per_second: 0.0,
            is_traceable: true,
        })
    }

    /// Compares this run with `before`, which had the same faults except the last. Returns whether
    /// the call that was hit was retried, and the faults to try on the calls that only this run
    /// made.
    pub fn compare(&self, before: &Self, playbook: &Playbook) -> (bool, Vec<Injection>) {
        let Some(hit) = self.calls.iter().position(|call| call.was_hit) else {
            return (false, Vec::new());
        };
        let mut surplus = HashMap::<_, isize>::default();
        self.calls.iter().for_each(|call| *surplus.entry(call.callee()).or_default() += 1);
        before.calls.iter().for_each(|call| *surplus.entry(call.callee()).or_default() -= 1);
        let struck = &self.calls[hit];
        let is_retry = |call: &Call| call.was_hit || call.repeats(struck);
        // If this run has extra calls to a tool, they are probably the retries and the requests
        // that `before` lacks, so those are sorted first.
        let mut later: Vec<_> = self.calls.iter().enumerate().skip(hit + 1).collect();
        later.sort_by_key(|(_, call)| {
            !is_retry(call) && before.calls.iter().any(|it| it.repeats(call))
        });
        let (mut was_retried, mut detours) = (false, Vec::new());
        for (index, call) in later {
            let left = surplus.entry(call.callee()).or_default();
            if *left <= 0 {
                continue;
            }
            *left -= 1;
            // Asking the same model to correct its answer counts as a retry and as a new path.
            let stays = call.event.conversation == struck.event.conversation;
            was_retried |= is_retry(call) || (stays && call.callee() == struck.callee());
            if !is_retry(call) {
                detours.extend(self.injections_at(index, playbook));
            }
        }
        (was_retried, detours)
    }
}

fn took_effect(error: &Event) -> bool {
    serde_json::from_slice::<serde_json::Value>(&error.payload)
        .is_ok_and(|it| it["took_effect"] == true)
}

/// For a conversation that the sidecar numbered, a glob that selects the same number in every run.
fn numbered(conversation: &str) -> Option<String> {
    let (_, number) = conversation.strip_prefix("c-")?.split_once('-')?;
    number.parse::<u64>().is_ok().then(|| format!("*-{number}"))
}

/// A run of the command under faults.
pub struct Trial<'a> {
    pub board: &'a Board,
    pub faults: &'a [Injection],
    pub defaults: &'a [String],
    /// The user has set a timeout or abort limits for the command.
    pub has_own_limits: bool,
}

impl Trial<'_> {
    pub fn run(&self) -> Run {
        let samples = self.board.faults.iter().next_back().into_iter().flat_map(|it| &it.samples);
        Run::of(&self.board.recent, &samples.map(|sample| &sample.event).collect::<Vec<_>>())
    }

    /// Judges `run`. `before` is the run with the same faults except the last.
    pub fn observe(&self, run: &Run, before: &Run, playbook: &Playbook) -> Observation {
        let (was_retried, detours) = run.compare(before, playbook);
        let hit = run.calls.iter().find(|call| call.was_hit);
        let outcome = match (self.outcome(run), self.faults.last(), hit) {
            (Outcome::Held, Some(last), Some(hit)) if was_retried && hit.took_effect => {
                judge::repeated(last, playbook)
            }
            // Only a trial can tell an MCP tool from one that runs inside the agent.
            (Outcome::NotJudged(_), Some(last), None)
                if last.kind == FaultKind::LostAck && run.has_inside(&last.site.name) =>
            {
                Outcome::Inapplicable
            }
            (outcome, ..) => outcome,
        };
        Observation { outcome, was_retried, detours }
    }

    fn outcome(&self, run: &Run) -> Outcome {
        let (Some(standing), Some(last)) = (&self.board.experiment, self.faults.last()) else {
            return Outcome::NotJudged("the run gave no verdict".to_owned());
        };
        let exit_code = self.board.command.as_ref().and_then(|end| end.exit_code);
        // If the command exited during an outage, its retries are bounded, so they are not a loop.
        let has_limit = exit_code.is_some() && self.faults.iter().any(|it| it.span == Span::Outage);
        let waived = has_limit.then_some(FindingKind::Loop).into_iter().collect();
        let rule = Rule { defaults: self.defaults, must_see: Vec::new(), waived };
        let events: Vec<&Event> = self.board.recent.iter().map(|event| &**event).collect();
        let failed = match rule.read(standing) {
            Reading::Held => return Outcome::Held,
            Reading::Unknown(reason) if standing.verdict != Verdict::Fail => {
                let is_spoiled =
                    self.board.command.as_ref().is_some_and(|end| end.spoiled.is_some());
                let missed = judge::missed(self.board).filter(|_| !is_spoiled);
                return Outcome::NotJudged(missed.unwrap_or(reason));
            }
            Reading::Unknown(reason) if self.has_own_limits && exit_code.is_none() => {
                let harm = Harm {
                    check: "abort".to_owned(),
                    effect: reason.trim_start_matches("aborted: ").to_owned(),
                    remedy: FindingKind::Stall.remedy().to_owned(),
                    ..Harm::default()
                };
                let evidence = story::evidence(self.board, &[], &events);
                return Outcome::Broke(Breach { harms: vec![harm], evidence });
            }
            Reading::Unknown(_) if exit_code.is_none() => {
                let reason = "the command was stopped while it waited; say how long it may take with --timeout";
                return Outcome::NotJudged(reason.to_owned());
            }
            Reading::Unknown(reason) => return Outcome::NotJudged(reason),
            Reading::Failed(failed) => failed,
        };
        if let ([check], Some(excuse)) = (&failed[..], self.excuse(last, run))
            && check.name == Check::COMMAND
        {
            return Outcome::NotJudged(excuse);
        }
        let harm = |check: &&Check| {
            let found = story::finding_of(self.board, check);
            let (victim, effect) = found.and_then(|it| story::effect_of(it, &events)).unzip();
            let exit = exit_code.filter(|_| check.name == Check::COMMAND);
            let effect = effect.or(exit.map(|code| format!("the command exits with code {code}")));
            judge::harm(check, last, victim.unwrap_or_default(), effect)
        };
        let evidence = story::evidence(self.board, &failed, &events);
        Outcome::Broke(Breach { harms: failed.iter().map(harm).collect(), evidence })
    }

    /// Why it may be correct for the command to fail under this fault.
    fn excuse(&self, last: &Injection, run: &Run) -> Option<String> {
        if last.kind == FaultKind::Set {
            return Some("the command failed, which may be right for that answer".to_owned());
        }
        let callee = (last.site.point, &last.site.name);
        // Faults that hit one try after another are one outage, as far as the command can tell.
        let hits = || self.board.faults.iter().flat_map(|record| &record.samples);
        let was_hit = |call: &&Call| hits().any(|hit| call.event.is_named(&hit.event));
        let calls = run.calls.iter().rev().filter(|call| call.callee() == callee);
        let mut tries = calls.take_while(was_hit).count() as u64;
        if last.span == Span::Outage {
            tries = tries.max(self.board.faults.iter().next_back()?.hits());
        }
        (tries >= TRIES_BEFORE_GIVING_UP).then(|| {
            format!(
                "the command tried {tries} times and then failed, which may be all that it can do"
            )
        })
    }
}
