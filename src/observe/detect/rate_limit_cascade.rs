//! Detects a cascade in which one agent's retries use up a shared rate limit, so that other agents
//! get 429s.

use std::collections::VecDeque;

use super::failure::Transient;
use super::{Detector, listed};
use crate::model::time::brief;
use crate::model::{Event, Finding, FindingKind, Text, Timestamp};
use crate::observe::board::Coverage;
use crate::observe::context::{Context, Episode};
use crate::observe::conversations::{self, ByKey, Conversations, Stake};
use crate::observe::digest::Digest;
use crate::observe::look::Use;
use crate::observe::memory::{Memory, Share};
use crate::observe::rules::{AtLeast, ConfigDuration, Rules, rule};
use crate::observe::table::{Table, key_of};

const MAX_SIGNS: usize = 256;
const MAX_AGENTS_NAMED: usize = 12;

rule! {
    /// How many retries by one agent it takes to report a cascade.
    retries: AtLeast<1> = AtLeast(3),
    /// How many 429s it takes, across all agents.
    rejections: AtLeast<1> = AtLeast(4),
    window: ConfigDuration = ConfigDuration::seconds(60),
}

/// The state of an agent's latest call in one conversation.
#[derive(Clone, Copy, PartialEq)]
enum Attempt {
    /// The call has had no answer yet. Holds the hash of its content.
    Open(u64),
    Failed,
}

/// The latest attempt of each agent that has one.
#[derive(Default)]
pub struct Part(ByKey<Option<Attempt>>);

impl conversations::Part for Part {
    fn heap(&self, _: usize) -> usize {
        self.0.heap(0)
    }

    fn stake(&self) -> Stake {
        Stake::history_if(!self.0.is_empty())
    }
}

/// An event that is a retry, a 429, or both.
struct Sign {
    at: Timestamp,
    agent: Text,
    name: Text,
    is_retry: bool,
    is_rejection: bool,
    tokens: u64,
    cost: f64,
}

struct Cascade {
    episode: Episode,
    latest: Timestamp,
}

pub struct RateLimitCascade {
    rules: Rules<Rule>,
    /// By agent, for calls outside any conversation.
    attempts: Table<Option<Attempt>>,
    dropped: u64,
    signs: VecDeque<Sign>,
    cascade: Option<Cascade>,
}

impl RateLimitCascade {
    pub fn new(rules: Rules<Rule>, memory: Memory) -> Self {
        let attempts = Table::new(memory.share(Share::Names), |_| 0).keeping_evicted_keys();
        Self { rules, attempts, dropped: 0, signs: VecDeque::new(), cascade: None }
    }

    /// Stores `this` as the agent's latest attempt, and returns the previous one. `None` is a
    /// success, which clears it.
    fn replace_attempt(
        &mut self,
        agent: u64,
        record: Option<&mut Part>,
        this: Option<Attempt>,
    ) -> Option<Attempt> {
        match (record, this) {
            (Some(Part(attempts)), Some(this)) => {
                attempts.entry(agent, || None, &mut self.dropped).replace(this)
            }
            (Some(Part(attempts)), None) => attempts.remove(agent).flatten(),
            (None, Some(this)) => self.attempts.update(agent, || None, |last| last.replace(this)),
            (None, None) => self.attempts.remove(agent).flatten(),
        }
    }

    fn read(
        &mut self,
        event: &Event,
        digest: &Digest,
        records: &mut Conversations,
        context: &Context<'_>,
    ) -> Option<Sign> {
        let failure = digest.failure;
        if failure.is_none() && !event.kind.is_call() && !event.kind.is_result() {
            return None;
        }
        // A gateway may report the outcome in its own name.
        let answers_call = context.link.parent.is_some_and(|parent| parent.kind.is_call());
        let caller = event.answers.as_ref().filter(|_| answers_call && !event.kind.is_call());
        let agent = caller.unwrap_or(&event.agent);
        let key = caller.map_or(digest.keys.agent, |caller| key_of(&[caller]));
        let record = digest.keys.conversation.map(|it| &mut records.entry(it).rate_limit_cascade);
        let open = event.kind.is_call().then_some(Attempt::Open(context.link.content));
        let this = open.or(failure.map(|_| Attempt::Failed));
        let is_retry = match (self.replace_attempt(key, record, this), this) {
            // If calls are not published, two failures in a row still show that there was a retry.
            (Some(Attempt::Failed), Some(_)) => true,
            (before, Some(Attempt::Open(_))) => before == this && !event.payload.is_empty(),
            _ => false,
        };
        let is_rejection = failure == Some(Transient::Throttled);
        ((is_retry || is_rejection) && !context.mutes(FindingKind::RateLimitCascade, agent)).then(
            || Sign {
                at: context.at(),
                agent: agent.clone(),
                name: event.name(),
                is_retry,
                is_rejection,
                tokens: event.tokens(),
                cost: event.cost.unwrap_or(0.0),
            },
        )
    }

    /// The agent that retried most, and its count. In a tie, the one that retried first.
    fn origin(&self) -> Option<(&Text, u64)> {
        let mut retries: Vec<(&Text, u64)> = Vec::new();
        for sign in self.signs.iter().filter(|sign| sign.is_retry) {
            match retries.iter_mut().find(|(agent, _)| **agent == sign.agent) {
                Some((_, count)) => *count += 1,
                None => retries.push((&sign.agent, 1)),
            }
        }
        retries.into_iter().rev().max_by_key(|(_, count)| *count)
    }

    fn finding(&self, event: &Event) -> Option<Finding> {
        let (origin, retries) = self.origin()?;
        let rule = self.rules.of(origin);
        let rejections = self.signs.iter().filter(|sign| sign.is_rejection).count() as u64;
        let since_retries = self.signs.iter().skip_while(|sign| sign.agent != *origin);
        let mut agents = vec![origin.clone()];
        for sign in since_retries.filter(|sign| sign.is_rejection) {
            if !agents.contains(&sign.agent) && agents.len() < MAX_AGENTS_NAMED {
                agents.push(sign.agent.clone());
            }
        }
        if retries < rule.retries.0 || rejections < rule.rejections.0 || agents.len() < 2 {
            return None;
        }
        let summary = format!(
            "{origin} retried {retries} times (limit {}) and starved {}: {rejections} calls got a 429 in {}",
            rule.retries.0,
            listed(&agents[1..]),
            brief(self.signs.back()?.at.since(self.signs.front()?.at)),
        );
        let mut finding = Finding::new(FindingKind::RateLimitCascade, event, summary);
        finding.agents = agents;
        finding.evidence = self.signs.iter().map(|sign| sign.name.clone()).collect();
        finding.wasted_tokens = self.signs.iter().map(|s| s.tokens).fold(0, u64::saturating_add);
        finding.wasted_cost = self.signs.iter().map(|sign| sign.cost).sum();
        Some(finding)
    }

    fn follow(&mut self, sign: Sign, event: &Event, context: &mut Context<'_>) {
        let window = self.rules.of(&sign.agent).window.0;
        self.cascade.take_if(|cascade| sign.at.since(cascade.latest) > window);
        if let Some(cascade) = &mut self.cascade {
            if sign.is_rejection {
                cascade.latest = cascade.latest.max(sign.at);
            }
            return context.extend(cascade.episode, |finding| {
                let is_new = sign.is_rejection && !finding.agents.contains(&sign.agent);
                if is_new && finding.agents.len() < MAX_AGENTS_NAMED {
                    finding.agents.push(sign.agent);
                }
                finding.waste(event);
            });
        }
        self.signs.retain(|old| sign.at.since(old.at) <= window);
        if self.signs.len() == MAX_SIGNS {
            self.signs.pop_front();
        }
        let (latest, is_rejection) = (sign.at, sign.is_rejection);
        self.signs.push_back(sign);
        if is_rejection && let Some(finding) = self.finding(event) {
            self.cascade = Some(Cascade { episode: context.raise(finding), latest });
            self.signs.clear();
        }
    }
}

impl Detector for RateLimitCascade {
    fn on_event(
        &mut self,
        event: &Event,
        digest: &mut Digest,
        records: &mut Conversations,
        context: &mut Context<'_>,
    ) -> Use {
        if context.link.is_copy {
            return Use::Ignored;
        }
        match self.read(event, digest, records, context) {
            Some(sign) => self.follow(sign, event, context),
            None if event.kind.is_call() || event.kind.is_result() => {}
            None if event.kind.is_failure() => return Use::Noted,
            None => return Use::Ignored,
        }
        Use::Checked
    }

    fn lacks(&self, seen: &Coverage) -> Option<&'static str> {
        (seen.typed == 0).then_some("events for calls and their errors")
    }

    fn evicted(&self) -> u64 {
        self.attempts.evicted() + self.dropped
    }

    fn missed(&self) -> u64 {
        self.attempts.missed() + self.dropped
    }
}
