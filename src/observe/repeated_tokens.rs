//! Removes the tokens that an earlier event has already reported from each event's usage.
//!
//! This avoids double counting in two cases: the parts of one streamed answer each repeat its
//! usage, and a running total includes all the calls before it.

use super::Settings;
use super::conversations::Conversations;
use super::digest::Keys;
use super::memory::Share;
use super::rules::Globs;
use super::table::{Table, joined};
use crate::model::{Event, Usage};

/// The sum of the tokens that individual calls reported. A later running total includes them.
#[derive(Clone, Copy, Default)]
pub struct CallTokens {
    input: u64,
    output: u64,
}

impl CallTokens {
    #[inline]
    pub fn add(&mut self, event: &Event) {
        let has_total = || event.token_report().is_some_and(|it| it.total.is_some());
        if let Some(usage) = event.usage.filter(|_| !has_total()) {
            self.input = self.input.saturating_add(usage.input_tokens);
            self.output = self.output.saturating_add(usage.output_tokens);
        }
    }

    fn usage(self) -> Usage {
        Usage::new(self.input, self.output)
    }
}

/// The running total that one agent has reported in one conversation.
#[derive(Default)]
struct Reporter {
    total: Usage,
    /// The tokens of the conversation's individual calls at the time it reported that total.
    calls_at_total: Usage,
}

pub struct RepeatedTokens {
    /// The usage counted so far for each recent answer. Each conversation's latest answer also has
    /// an entry, because a chunk without an answer id continues that answer.
    answers: Table<Usage>,
    reporters: Table<Reporter>,
    calls_without_conversation: CallTokens,
    running_totals: Globs,
}

/// What `usage` adds to `earlier`.
fn beyond(usage: Usage, earlier: Usage) -> Usage {
    let input = usage.input_tokens.saturating_sub(earlier.input_tokens);
    Usage::new(input, usage.output_tokens.saturating_sub(earlier.output_tokens)).with_cache(
        usage.cache_read_tokens.saturating_sub(earlier.cache_read_tokens),
        usage.cache_write_tokens.saturating_sub(earlier.cache_write_tokens),
    )
}

/// Returns the part of `usage` that is new, and adds it to `counted`. An answer has only one
/// prompt, so a different input size means a different call, even with the same id.
fn continue_answer(counted: &mut Usage, usage: Usage) -> Usage {
    let is_same = match usage.input_tokens {
        0 => usage.output_tokens > counted.output_tokens,
        input => input == counted.input_tokens,
    };
    if !is_same {
        *counted = Usage::default();
    }
    let fresh = beyond(usage, *counted);
    *counted += fresh;
    fresh
}

impl Reporter {
    /// Takes a new running total, and returns the usage to count for its event. `own` is the usage
    /// that the event reports for its own call, and `calls` is the sum of individual calls so far.
    fn take_total(&mut self, total: Usage, own: Option<Usage>, calls: Usage) -> Usage {
        let before = std::mem::replace(&mut self.total, total);
        let calls_since = beyond(calls, std::mem::replace(&mut self.calls_at_total, calls));
        if total == before {
            return Usage::default();
        }
        // If the total went down, the counter was reset.
        let rise = if total.total() < before.total() { total } else { beyond(total, before) };
        own.unwrap_or_else(|| beyond(rise, calls_since))
    }
}

impl RepeatedTokens {
    pub fn new(settings: &Settings) -> Self {
        let memory = settings.memory;
        Self {
            running_totals: settings.running_totals.clone(),
            answers: Table::new(memory.share(Share::Names), |_| 0),
            reporters: Table::new(memory.share(Share::Baselines), |_| 0),
            calls_without_conversation: CallTokens::default(),
        }
    }

    #[inline]
    pub fn filter(&mut self, event: &mut Event, keys: &Keys, records: &mut Conversations) {
        if !event.from_interceptor
            && self.running_totals.matches(&event.agent)
            && let Some(total) = event.usage
        {
            let key = joined([keys.conversation.unwrap_or(0), keys.agent]);
            let rise = |it: &mut Reporter| it.take_total(total, None, Usage::default());
            let rise = self.reporters.update(key, Reporter::default, rise);
            event.usage = (rise.total() > 0).then_some(rise);
        } else if event.token_report().is_some() || (event.part.is_some() && event.usage.is_some())
        {
            event.usage = self.fresh(event, keys, records).filter(|usage| usage.total() > 0);
        }
        if keys.conversation.is_none() {
            self.calls_without_conversation.add(event);
        }
    }

    fn fresh(&mut self, event: &Event, keys: &Keys, records: &mut Conversations) -> Option<Usage> {
        let report = event.token_report().cloned().unwrap_or_default();
        let conversation = keys.conversation.unwrap_or(0);
        // The decoder's fast path for native envelopes makes no token report, so fall back to the
        // event's id.
        let answer = report.answer.or(keys.id.filter(|_| event.part.is_some()));
        let own = event.usage.map(|usage| match answer {
            Some(answer) => {
                let add = |counted: &mut Usage| (continue_answer(counted, usage), *counted);
                let key = joined([conversation, answer]);
                let (fresh, counted) = self.answers.update(key, Usage::default, add);
                self.answers.insert(joined([conversation, 0]), counted);
                fresh
            }
            None if event.part.is_some() => {
                let latest = self.answers.remove(joined([conversation, 0]));
                continue_answer(&mut latest.unwrap_or_default(), usage)
            }
            None => usage,
        });
        let Some(total) = report.total else { return own };
        let calls = match keys.conversation {
            Some(key) => records.entry(key).links.call_tokens,
            None => self.calls_without_conversation,
        };
        self.reporters.update(joined([conversation, keys.agent]), Reporter::default, |reporter| {
            if report.is_total_of_turn {
                reporter.total = Usage::default();
            }
            Some(reporter.take_total(total, own, calls.usage()))
        })
    }
}
