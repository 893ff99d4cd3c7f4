//! Decides which faults to try next, from what the earlier trials have shown.
//!
//! Every site is tried once with each fault that suits it. If the system survives by a retry or by
//! an unusual path, the search adds a fault there too, on top of the first. A case that breaks
//! something is reduced to the faults that it needs, repeated, and merged with cases of the same
//! cause.

use std::cmp::Reverse;

use foldhash::{HashMap, HashSet};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::case::{Breach, Case, CaseId, Observation, Outcome, State};
use super::playbook::{ALONE, SECOND};
use super::site::Injection;
use crate::model::Text;

const MAX_FAULTS_AT_ONCE: usize = 4;
/// Far more than any budget gets through.
const MAX_CASES: usize = 20_000;

#[derive(Default)]
pub struct Search {
    seed: u64,
    pub(super) cases: Vec<Case>,
    by_faults: HashMap<String, CaseId>,
    /// Pairs of a site and a detour from it that are already planned, so that each is planned once.
    followed: HashSet<(Text, Text)>,
    /// For each site's key, the agent whose interceptor reported the hits, or `None` if several
    /// did.
    agents: HashMap<Text, Option<Text>>,
    pub trials: u64,
    /// Counts up whenever a case changes.
    pub(super) revision: u64,
    /// Progress lines, one for each trial and each weakness. The caller drains them.
    pub news: Vec<String>,
}

fn id_of(faults: &[Injection]) -> String {
    faults.iter().map(Injection::id).collect::<Vec<_>>().join("\n")
}

impl Search {
    pub fn new(injections: Vec<Injection>, seed: u64) -> Self {
        let mut search = Self { seed, ..Self::default() };
        for injection in injections {
            let rank = injection.rank;
            search.plan(vec![injection], rank);
        }
        search
    }

    fn plan(&mut self, faults: Vec<Injection>, rank: u8) -> Option<CaseId> {
        let id = id_of(&faults);
        if !self.by_faults.contains_key(&id) && self.cases.len() < MAX_CASES {
            self.by_faults.insert(id.clone(), self.cases.len());
            self.cases.push(Case::new(faults, rank, xxh3_64_with_seed(id.as_bytes(), self.seed)));
        }
        self.by_faults.get(&id).copied()
    }

    /// The cases that await a trial, the most urgent first.
    pub fn queue(&self) -> Vec<CaseId> {
        let awaits = |id: &CaseId| {
            let case = &self.cases[*id];
            !case.is_running
                && (matches!(case.state, State::Untried | State::Suspected)
                    || case.needs_second_look())
        };
        let mut queue: Vec<_> = (0..self.cases.len()).filter(awaits).collect();
        queue.sort_by_cached_key(|id| {
            let case = &self.cases[*id];
            let rank = if case.disturbances > 0 { case.rank.max(ALONE) } else { case.rank };
            let urgency = if self.is_follow_up(*id) { 0 } else { rank + 1 };
            (
                case.needs_second_look(),
                urgency,
                !case.is_reduction,
                !case.is_promising(),
                case.faults.len(),
                case.last().rank,
                case.lot,
            )
        });
        queue
    }

    /// Whether its next trial serves to confirm or reduce what has already been found.
    pub fn is_follow_up(&self, id: CaseId) -> bool {
        self.cases[id].state == State::Suspected || self.cases[id].is_reduction
    }

    /// Whether it has broken something once, for a cause that no other case has shown.
    pub fn is_new_suspect(&self, id: CaseId) -> bool {
        self.cases[id].state == State::Suspected && self.cases[id].tries() == 1
    }

    pub fn faults(&self, id: CaseId) -> &[Injection] {
        &self.cases[id].faults
    }

    pub fn runs_alone(&self, id: CaseId) -> bool {
        self.cases[id].runs_alone()
    }

    pub fn start(&mut self, id: CaseId) {
        self.cases[id].is_running = true;
        self.revision += 1;
    }

    pub fn record(&mut self, id: CaseId, observation: Observation) {
        let Observation { outcome, was_retried, detours } = observation;
        self.trials += 1;
        let (number, what) = (self.trials, self.describe(id));
        self.news.push(match &outcome {
            Outcome::Held if self.cases[id].is_reduction => {
                format!("{number:>4}  reduced     {what}: this alone did not break it")
            }
            Outcome::Held => format!("{number:>4}  held        {what}"),
            Outcome::Broke(it) => {
                format!("{number:>4}  broke       {what}: {}", it.harms[0].effect)
            }
            Outcome::Inapplicable => format!("{number:>4}  no hit      {what}"),
            Outcome::NotJudged(reason) | Outcome::Suspicious(reason) => {
                format!("{number:>4}  not judged  {what}: {reason}")
            }
            Outcome::Missed => format!("{number:>4}  no hit      {what}; it will be tried alone"),
            Outcome::Disturbed => {
                format!("{number:>4}  unclear     {what}: other work went wrong too")
            }
        });
        let case = &mut self.cases[id];
        let is_first = case.tries() == 0 && !case.is_reduction;
        let has_broken = matches!(outcome, Outcome::Broke(_));
        case.is_running = false;
        case.add(outcome);
        if has_broken {
            self.reduce(id);
        } else if is_first {
            self.follow(id, was_retried, detours);
        }
        self.settle();
        if has_broken && self.cases[id].state == State::Confirmed {
            self.news.push(format!("Weakness: {}", self.sentence(id)));
        }
    }

    /// Plans faults for whatever the system survived by: an outage for a retry, and a further fault
    /// for each detour.
    fn follow(&mut self, id: CaseId, was_retried: bool, detours: Vec<Injection>) {
        let faults = self.cases[id].faults.clone();
        let Some((last, earlier)) = faults.split_last() else { return };
        if let Some(outage) = last.as_outage().filter(|_| was_retried) {
            let rank = if outage.reaches_neighbours { outage.rank } else { self.cases[id].rank };
            self.plan([earlier, &[outage]].concat(), rank);
        }
        if faults.len() == MAX_FAULTS_AT_ONCE {
            return;
        }
        // Skip the detours that an earlier fault of this case already revealed.
        let of_earlier = earlier.iter().map(|fault| &fault.site.key);
        let sites: Vec<_> = of_earlier.chain([&last.site.key]).cloned().collect();
        let is_news = |detour: &Injection| {
            let is_followed =
                |site: &Text| self.followed.contains(&(site.clone(), detour.site.key.clone()));
            !detour.reaches_neighbours && !sites.iter().any(is_followed)
        };
        let detours: Vec<_> = detours.into_iter().filter(is_news).collect();
        for detour in detours {
            self.followed.insert((last.site.key.clone(), detour.site.key.clone()));
            // Detours are a program's least tested paths, so they are tried before its usual ones.
            // A fleet has so many, though, that they would crowd out the first faults on its other
            // agents.
            let least = if detour.site.is_in_fleet() { detour.rank.max(SECOND) } else { 0 };
            let rank = least.max(self.cases[id].rank);
            self.plan([&faults[..], &[detour]].concat(), rank);
        }
    }

    fn reduce(&mut self, id: CaseId) {
        let faults = self.cases[id].faults.clone();
        if faults.len() == 1 || !self.cases[id].reductions.is_empty() {
            return;
        }
        for left_out in 0..faults.len() {
            let (mut fewer, known) = (faults.clone(), self.cases.len());
            fewer.remove(left_out);
            let Some(reduction) = self.plan(fewer, self.cases[id].rank) else { continue };
            self.cases[reduction].is_reduction |= reduction >= known;
            self.cases[id].reductions.push(reduction);
        }
    }

    /// Brings every case's state up to date, since one trial can change what others are worth.
    fn settle(&mut self) {
        self.revision += 1;
        let own: Vec<_> = self.cases.iter().map(Case::own_state).collect();
        let breaks = |id: CaseId| matches!(own[id], State::Suspected | State::Confirmed);
        let is_superseded = |case: &Case| {
            let Some((harm, _)) = case.harm() else { return false };
            case.reductions
                .iter()
                .any(|id| breaks(*id) && self.cases[*id].breaks_of(&harm.check) > 0)
        };
        let superseded: Vec<_> = self.cases.iter().map(is_superseded).collect();
        let mut examples = HashMap::<&str, CaseId>::default();
        for id in (0..own.len()).filter(|id| breaks(*id) && !superseded[*id]) {
            let example = examples.entry(&self.cases[id].cause).or_insert(id);
            if self.merit(id) < self.merit(*example) {
                *example = id;
            }
        }
        let examples: HashSet<CaseId> = examples.into_values().collect();
        for (id, case) in self.cases.iter_mut().enumerate() {
            case.state = match own[id] {
                _ if superseded[id] => State::Superseded,
                State::Suspected if !examples.contains(&id) => State::Variant,
                state => state,
            };
        }
    }

    /// A sort key for the cases of one cause. The lowest is the best example: it has few faults,
    /// applied at the agent that is harmed.
    pub(super) fn merit(&self, id: CaseId) -> impl Ord + use<> {
        let (case, last) = (&self.cases[id], self.cases[id].last());
        let is_elsewhere = case
            .harm()
            .is_none_or(|(it, _)| *it.publisher.as_ref().unwrap_or(&it.victim) != last.site.agent);
        (case.faults.len(), is_elsewhere, last.rank, last.site.nth, Reverse(case.reproduced()), id)
    }

    /// Discards the case's breaches, because later events showed that its trials were judged too
    /// soon.
    pub fn withdraw(&mut self, id: CaseId) {
        let case = &mut self.cases[id];
        case.breaches.clear();
        case.cause.clear();
        self.settle();
    }

    /// Confirms a case without repeating it, because the system did not recover from it.
    pub fn take_on_trust(&mut self, id: CaseId, breach: Option<Breach>) {
        let case = &mut self.cases[id];
        if let Some(breach) = breach {
            case.add(Outcome::Broke(breach));
        }
        case.is_taken_on_trust = true;
        self.settle();
    }

    /// Marks the untried cases at this case's site as not judged, because no fault can hit there.
    pub fn retire_site(&mut self, id: CaseId, reason: &str) {
        let key = self.cases[id].last().site.key.clone();
        for case in self.cases.iter_mut().filter(|it| it.state == State::Untried && !it.is_running)
        {
            if case.last().site.key == key {
                case.add(Outcome::NotJudged(reason.to_owned()));
            }
        }
        self.settle();
    }

    pub fn name_agent(&mut self, injection: &Injection, agent: &Text) {
        let named = self.agents.entry(injection.site.key.clone()).or_insert(Some(agent.clone()));
        named.take_if(|named| named != agent);
    }

    /// The agent at the injection's site, if a hit has named it.
    pub fn named_agent(&self, injection: &Injection) -> Option<&Text> {
        self.agent_at(&injection.site.key)
    }

    pub fn agent_at(&self, site: &str) -> Option<&Text> {
        self.agents.get(site)?.as_ref()
    }

    pub fn has_been_hit(&self, injection: &Injection) -> bool {
        self.agents.contains_key(&injection.site.key)
    }

    pub fn agent_of<'a>(&'a self, injection: &'a Injection) -> &'a Text {
        self.named_agent(injection).unwrap_or(&injection.site.agent)
    }

    /// The case's faults in words, as a clause that can follow "when".
    pub fn describe(&self, id: CaseId) -> String {
        let clause = |fault: &Injection| {
            let agent =
                self.named_agent(fault).or(fault.names_agent().then_some(&fault.site.agent));
            fault.clause(agent.map_or("the sender", Text::as_str))
        };
        let clauses = self.cases[id].faults.iter().map(clause);
        clauses.collect::<Vec<_>>().join(" and then ")
    }

    pub(super) fn sentence(&self, id: CaseId) -> String {
        let effect = self.cases[id].harm().map_or("", |(harm, _)| &harm.effect);
        format!("When {}, {effect}.", self.describe(id))
    }
}
