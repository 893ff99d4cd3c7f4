//! Retries, then 429s, then starved neighbours.

use std::collections::VecDeque;

use super::failure::{Transient, transient};
use super::{Detector, listed};
use crate::model::time::brief;
use crate::model::{Event, Finding, FindingKind, Text, Timestamp};
use crate::observe::Memory;
use crate::observe::board::Coverage;
use crate::observe::context::{Context, Episode};
use crate::observe::look::Use;
use crate::observe::rules::{AtLeast, Rules, Span, rule};
use crate::observe::table::{Table, key_of};

const BUDGET_BYTES: usize = 2 << 20;
const MAX_SIGNS: usize = 256;
const MAX_AGENTS_NAMED: usize = 12;

rule! {
    /// By the origin.
    retries: AtLeast<1> = AtLeast(3),
    /// 429s, among all agents.
    rejections: AtLeast<1> = AtLeast(4),
    window: Span = Span::seconds(60),
}

/// Where an agent stands with its calls in one conversation.
#[derive(Clone, Copy, PartialEq)]
enum Attempt {
    /// The content of a call that has had no answer yet.
    Open(u64),
    Failed,
}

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
    attempts: Table<Option<Attempt>>,
    signs: VecDeque<Sign>,
    cascade: Option<Cascade>,
}

impl RateLimitCascade {
    pub fn new(rules: Rules<Rule>, memory: Memory) -> Self {
        let attempts = Table::new(memory.scale(BUDGET_BYTES), |_| 0).keeping_evicted_keys();
        Self { rules, attempts, signs: VecDeque::new(), cascade: None }
    }

    fn read(&mut self, event: &Event, context: &Context<'_>) -> Option<Sign> {
        let failure = transient(event);
        if failure.is_none() && !event.kind.is_call() && !event.kind.is_result() {
            return None;
        }
        // A gateway may report the outcome in its own name.
        let answers_call = context.link.parent.is_some_and(|parent| parent.kind.is_call());
        let caller = event.answers.as_ref().filter(|_| answers_call && !event.kind.is_call());
        let agent = caller.unwrap_or(&event.agent);
        let key = key_of(&[agent, event.conversation.as_deref().unwrap_or_default()]);
        let is_retry = if event.kind.is_call() {
            let this = Attempt::Open(context.link.content);
            let before = self.attempts.update(key, || None, |last| last.replace(this));
            before == Some(Attempt::Failed) || (before == Some(this) && !event.payload.is_empty())
        } else if failure.is_some() {
            // Where calls are not published, one failure after another shows the retry.
            self.attempts.update(key, || None, |last| last.replace(Attempt::Failed))
                == Some(Attempt::Failed)
        } else {
            self.attempts.remove(key);
            false
        };
        let is_rejection = failure == Some(Transient::Throttled);
        ((is_retry || is_rejection) && !context.mutes(self.kind(), agent)).then(|| Sign {
            at: context.at(),
            agent: agent.clone(),
            name: event.name(),
            is_retry,
            is_rejection,
            tokens: event.tokens(),
            cost: event.cost.unwrap_or(0.0),
        })
    }

    /// The agent that retried most; of equals, the one that began.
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
    fn kind(&self) -> FindingKind {
        FindingKind::RateLimitCascade
    }

    fn on_event(&mut self, event: &Event, context: &mut Context<'_>) -> Use {
        if context.link.is_copy {
            return Use::Ignored;
        }
        match self.read(event, context) {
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
        self.attempts.evicted()
    }

    fn missed(&self) -> u64 {
        self.attempts.missed()
    }
}
