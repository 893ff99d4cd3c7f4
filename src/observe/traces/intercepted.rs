//! Matches spans with the model calls that an interceptor has reported, to avoid counting a call
//! twice.

use std::collections::VecDeque;
use std::time::Duration;

use crate::model::{Event, EventKind, Timestamp};

const MAX_CALLS: usize = 10_000;
/// An interceptor may report a call as ending a little after the caller got the answer.
const REPORT_DELAY: Duration = Duration::from_secs(1);
/// The interceptor runs on the caller's machine, but an SDK times its spans with a monotonic clock,
/// so their times can differ a little.
const CLOCK_DRIFT: Duration = Duration::from_millis(20);

struct Call {
    ended: Timestamp,
    has_failed: bool,
    output_tokens: Option<u64>,
}

/// The latest calls that no span has been matched with.
#[derive(Default)]
pub struct Intercepted(VecDeque<Call>);

/// Only output tokens are compared, because sources disagree on whether input includes cached
/// tokens.
fn output_tokens(event: &Event) -> Option<u64> {
    event.usage.map(|usage| usage.output_tokens)
}

impl Intercepted {
    pub fn add(&mut self, event: &Event) {
        let has_failed = event.kind == EventKind::Error && event.tool.is_none();
        if let Some(ended) = event.ts.filter(|_| has_failed || event.kind == EventKind::LlmResult) {
            self.0.drain(..self.0.len().saturating_sub(MAX_CALLS - 1));
            self.0.push_back(Call { ended, has_failed, output_tokens: output_tokens(event) });
        }
    }

    /// Whether an intercepted call ended during this span with the same outcome. The call is then
    /// removed, so that it matches only once.
    pub fn take_match(&mut self, span: &Event) -> bool {
        let Some((start, took)) = span.ts.zip(span.latency) else { return false };
        let during = start - CLOCK_DRIFT..=start + took + REPORT_DELAY;
        let is_it = |call: &Call| {
            // A failed span can match a successful call, because the caller may have been unable to
            // use the answer.
            during.contains(&call.ended)
                && (!call.has_failed || span.kind.is_failure())
                && call.output_tokens.zip(output_tokens(span)).is_none_or(|(a, b)| a == b)
        };
        self.0.iter().position(is_it).and_then(|index| self.0.remove(index)).is_some()
    }
}
