//! Detects token spend that is far above an agent's own baseline, or over a budget.

mod growth;
mod opening;
mod rate;
mod size;

use growth::Growth;
use rate::{LastMinute, Rate};
use size::{Call, Size, WINDOW};

use super::Detector;
use crate::model::text::grouped;
use crate::model::time::brief;
use crate::model::{Event, Finding, FindingKind, Timestamp};
use crate::observe::board::{Baseline, Coverage};
use crate::observe::context::{Context, Episode};
use crate::observe::conversations::{self, ByKey, Conversations, Stake};
use crate::observe::digest::Digest;
use crate::observe::look::Use;
use crate::observe::memory::{Memory, Share};
use crate::observe::name::Name;
use crate::observe::rules::{AtLeast, Between, ConfigDuration, Rules, rule};
use crate::observe::table::Table;

/// A call up to this many times the expected size counts as normal growth of the context.
const GROWTH: f64 = 2.5;
/// An episode ends after this many ordinary calls.
const CALM_CALLS: u64 = 30;
/// The baseline on the board is updated only when it has changed by more than 1/20 (5%).
const SHOWN_PRECISION: u64 = 20;

rule! {
    factor: Between<1, 1000> = Between(3.5),
    min_calls: AtLeast<1> = AtLeast(30),
    /// How long a higher rate must last.
    sustain: ConfigDuration = ConfigDuration::seconds(15),
    budget_per_call: Option<AtLeast<1>> = None,
    budget_per_minute: Option<AtLeast<1>> = None,
    budget_per_conversation: Option<AtLeast<1>> = None,
}

/// The state for one agent.
#[derive(Default)]
struct Spender {
    /// The number of calls. While the baseline is being learned, calls under a fault, in a loop or
    /// with a multiplying prompt are not counted.
    calls: u64,
    size: Size,
    rate: Rate,
    last_minute: LastMinute,
    episode: Option<Episode>,
    calm: u64,
    shown: Option<Baseline>,
    /// Used for calls with no conversation, on the assumption that the agent works on one task at a
    /// time.
    growth: Growth,
}

#[derive(Default)]
struct Total {
    tokens: u64,
    episode: Option<Episode>,
}

#[derive(Default)]
pub struct Part {
    /// How each agent's calls have grown.
    contexts: ByKey<Growth>,
    /// The conversation's total spend. Kept only if `budget_per_conversation` is set.
    total: Option<Box<Total>>,
}

impl conversations::Part for Part {
    fn heap(&self, _: usize) -> usize {
        self.contexts.heap(0) + self.total.as_ref().map_or(0, |_| size_of::<Total>())
    }

    fn stake(&self) -> Stake {
        Stake::history_if(self.total.is_some())
    }

    fn prefetch(&self) {
        self.contexts.prefetch();
    }
}

/// What is wrong, and the tokens that it has wasted so far.
struct Alarm {
    summary: String,
    excess: f64,
}

impl Spender {
    /// Records a call. `growth` tracks the agent's calls in this conversation. A call that
    /// `is_disturbed` (under a fault or in a loop) is judged as usual, but does not update the
    /// baseline.
    fn measure(
        &mut self,
        event: &Event,
        name: &Name,
        at: Timestamp,
        growth: &mut Growth,
        is_disturbed: bool,
        rule: &Rule,
    ) {
        let tokens = event.tokens() as f64;
        growth.add(event.usage.map_or(0, |usage| usage.input_tokens));
        let is_typical = !is_disturbed && !growth.is_multiplying();
        let learning = self.calls < rule.min_calls.0;
        self.calls += u64::from(is_typical || !learning);
        if learning && is_typical {
            self.size.learn(tokens);
        }
        let expected = self.size.mean.max(growth.context.into());
        if learning || tokens < GROWTH * expected {
            growth.context = tokens as f32;
        }
        let cost = event.cost.unwrap_or(0.0);
        let call = Call { name: name.clone(), tokens, expected, cost, is_typical };
        if let Some(left) = self.size.push(call)
            && left.is_typical
            && self.calls > rule.min_calls.0.saturating_add(WINDOW as u64)
            && self.size.reading().ratio < rule.factor.0.min(GROWTH)
        {
            // Cap the value, so that one huge call cannot raise the baseline enough to hide the
            // next.
            self.size.learn(left.tokens.min(left.expected * rule.factor.0 * GROWTH));
        }
        if event.time.is_some() {
            // Scale by the expected size, so that a growing context does not count as a higher
            // rate.
            let spend = tokens * self.size.mean / expected.max(1.0);
            let factor = (!learning).then_some(rule.factor.0);
            self.rate.add(at, spend, is_disturbed, rule.sustain.0, factor);
        }
    }

    /// Detects a prompt that multiplies on every call, and has become far larger than the agent's
    /// usual calls.
    fn runaway(&self, event: &Event, growth: &Growth, rule: &Rule) -> Option<Alarm> {
        let (start, calls) = growth.runaway()?;
        let prompt = event.usage?.input_tokens;
        self.size.is_far_above(prompt as f64, rule.factor.0).then(|| Alarm {
            summary: format!(
                "{}'s prompt multiplies on every call: from {} to {} tokens in {calls} calls",
                event.agent,
                grouped(start),
                grouped(prompt),
            ),
            excess: prompt.saturating_sub(start) as f64,
        })
    }

    fn over_budget(&mut self, event: &Event, at: Timestamp, rule: &Rule) -> Option<Alarm> {
        let counts_minutes = rule.budget_per_minute.is_some() && event.time.is_some();
        let minute = if counts_minutes { self.last_minute.add(at, event.tokens()) } else { 0 };
        let spent = [
            (event.tokens(), rule.budget_per_call, "one call"),
            (minute, rule.budget_per_minute, "a minute"),
        ];
        spent.into_iter().find_map(|(spent, budget, period)| {
            let budget = budget.filter(|budget| spent > budget.0)?.0;
            let summary = format!(
                "{} spent {} tokens in {period} (budget {})",
                event.agent,
                grouped(spent),
                grouped(budget)
            );
            Some(Alarm { summary, excess: (spent - budget).min(event.tokens()) as f64 })
        })
    }

    fn spike(&self, agent: &str, rule: &Rule) -> Option<Alarm> {
        let (size, factor) = (self.size.reading(), rule.factor.0);
        if self.calls > rule.min_calls.0 && size.significant && size.ratio >= factor {
            let summary = format!(
                "{agent} spends {} tokens a call, {:.1}× its usual {} (limit {factor}×)",
                grouped(size.tokens as u64),
                size.ratio,
                grouped((size.tokens / size.ratio) as u64),
            );
            let excess = self.size.latest.iter().map(|call| (call.tokens - call.expected).max(0.0));
            return Some(Alarm { summary, excess: excess.sum() });
        }
        let usual = self.rate.exceeded(rule.sustain.0)?;
        let summary = format!(
            "{agent} has spent {} tokens a minute for {}, {:.1}× its usual {} (limit {factor}×)",
            grouped(self.rate.latest as u64),
            brief(self.rate.hot_for),
            self.rate.latest / usual,
            grouped(usual as u64),
        );
        Some(Alarm { summary, excess: self.rate.excess })
    }

    /// How many tokens of the latest call are due to the ongoing spike.
    fn latest_excess(&self, rule: &Rule) -> f64 {
        let Some(call) = self.size.latest.back() else { return 0.0 };
        let hot = self.rate.exceeded(rule.sustain.0);
        let by_rate = hot.map_or(0.0, |usual| call.tokens * (1.0 - usual / self.rate.latest));
        by_rate.max(call.tokens - call.expected)
    }

    fn judge(&mut self, event: &Event, growth: &Growth, rule: &Rule, context: &mut Context<'_>) {
        let over_budget = self.over_budget(event, context.at(), rule);
        let of_call = over_budget.or_else(|| self.runaway(event, growth, rule));
        let call_excess = of_call.as_ref().map(|alarm| alarm.excess);
        let Some(alarm) = of_call.or_else(|| self.spike(&event.agent, rule)) else {
            self.calm = if self.rate.hot > 0 { 0 } else { self.calm + 1 };
            self.episode.take_if(|_| self.calm >= CALM_CALLS);
            return;
        };
        self.calm = 0;
        let (tokens, cost) = (self.size.latest.iter())
            .fold((0.0, 0.0), |(tokens, cost), call| (tokens + call.tokens, cost + call.cost));
        let waste = |finding: &mut Finding, excess: f64| {
            finding.wasted_tokens = finding.wasted_tokens.saturating_add(excess as u64);
            finding.wasted_cost += excess * cost / tokens;
        };
        if let Some(episode) = self.episode {
            let excess = call_excess.unwrap_or_else(|| self.latest_excess(rule));
            return context.extend(episode, |finding| waste(finding, excess));
        }
        let mut finding = Finding::new(FindingKind::TokenSpike, event, alarm.summary);
        finding.evidence = self.size.latest.iter().map(|call| call.name.text()).collect();
        waste(&mut finding, alarm.excess);
        self.episode = Some(context.raise(finding));
    }

    /// Returns the baseline if it has changed enough to update the board.
    fn news(&mut self, rule: &Rule) -> Option<Baseline> {
        let learnt = self.calls >= rule.min_calls.0;
        let baseline = Baseline {
            per_call: learnt.then_some(self.size.mean as u64),
            per_minute: self.rate.usual().map(|usual| usual as u64),
            budget_per_call: rule.budget_per_call.map(|budget| budget.0),
            budget_per_minute: rule.budget_per_minute.map(|budget| budget.0),
        };
        let near = |old: Option<u64>, new: Option<u64>| match (old, new) {
            (Some(old), Some(new)) => old.abs_diff(new) <= old / SHOWN_PRECISION,
            _ => old == new,
        };
        let known = self.shown.is_some_and(|old| {
            near(old.per_call, baseline.per_call) && near(old.per_minute, baseline.per_minute)
        });
        (!known).then(|| *self.shown.insert(baseline))
    }
}

pub struct TokenSpike {
    rules: Rules<Rule>,
    spenders: Table<Spender>,
    dropped: u64,
}

impl TokenSpike {
    pub fn new(rules: Rules<Rule>, memory: Memory) -> Self {
        let spenders = Table::new(memory.share(Share::Baselines), |_| WINDOW * size_of::<Call>());
        Self { rules, spenders: spenders.keeping_evicted_keys(), dropped: 0 }
    }
}

impl Total {
    fn add(&mut self, event: &Event, name: &str, budget: u64, context: &mut Context<'_>) {
        self.tokens = self.tokens.saturating_add(event.tokens());
        if let Some(episode) = self.episode {
            context.extend(episode, |finding| finding.waste(event));
        } else if self.tokens > budget {
            let (spent, limit) = (grouped(self.tokens), grouped(budget));
            let summary = format!("conversation {name} spent {spent} tokens (budget {limit})");
            let mut finding = Finding::new(FindingKind::TokenSpike, event, summary);
            finding.wasted_tokens = (self.tokens - budget).min(event.tokens());
            finding.wasted_cost =
                event.cost.unwrap_or(0.0) * finding.wasted_tokens as f64 / event.tokens() as f64;
            self.episode = Some(context.raise(finding));
        }
    }
}

impl Detector for TokenSpike {
    fn on_event(
        &mut self,
        event: &Event,
        digest: &mut Digest,
        records: &mut Conversations,
        context: &mut Context<'_>,
    ) -> Use {
        if event.tokens() == 0 || context.link.is_copy {
            return Use::Ignored;
        }
        let (rule, agent) = (self.rules.of(&event.agent), digest.keys.agent);
        let record = digest.keys.conversation.map(|key| records.entry(key));
        let is_disturbed = record.as_ref().is_some_and(|record| record.r#loop.is_stuck())
            || context.faults().any_armed_at(context.at());
        let mut part = record.map(|record| &mut record.token_spike);
        if let (Some(part), Some(name), Some(AtLeast(budget))) =
            (&mut part, &event.conversation, rule.budget_per_conversation)
        {
            part.total.get_or_insert_default().add(event, name, budget, context);
        }
        self.spenders.update(agent, Spender::default, |spender| {
            let mut own = spender.growth;
            let growth =
                part.map(|it| it.contexts.entry(agent, Growth::default, &mut self.dropped));
            let growth = growth.unwrap_or(&mut own);
            spender.measure(event, &digest.name, context.at(), growth, is_disturbed, rule);
            spender.judge(event, growth, rule, context);
            spender.growth = own;
            if let Some(baseline) = spender.news(rule) {
                context.show_baseline(&event.agent, baseline);
            }
            let per_conversation =
                rule.budget_per_conversation.filter(|_| event.conversation.is_some());
            let budget = rule.budget_per_call.or(rule.budget_per_minute).or(per_conversation);
            Use::checked_if(budget.is_some() || spender.calls > rule.min_calls.0)
        })
    }

    fn lacks(&self, seen: &Coverage) -> Option<&'static str> {
        (seen.usage == 0).then_some("token counts in `usage`")
    }

    fn evicted(&self) -> u64 {
        self.spenders.evicted() + self.dropped
    }

    fn missed(&self) -> u64 {
        self.spenders.missed()
    }
}
