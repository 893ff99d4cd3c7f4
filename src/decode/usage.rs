//! Cached and reasoning tokens. Some sources include them in the input and output counts, and
//! others report them separately. A [`Usage`] always includes them exactly once.

use super::json::{self, Member};
use super::names::{self, Part};
use super::value;
use crate::model::Usage;

/// The extra token counts that a source reports next to its input and output counts.
#[derive(Clone, Copy, Debug, Default)]
pub struct Breakdown {
    cache_read: u64,
    cache_write: u64,
    reasoning: u64,
    tool_prompt: u64,
    /// The field names suggest that the input count excludes cached tokens. The next field says the
    /// same of the output count and reasoning tokens.
    is_cache_apart: bool,
    is_reasoning_apart: bool,
}

impl Breakdown {
    /// Reads the extra counts from `members`, those of the object that holds the input count.
    pub fn of(members: &[Member<'_>]) -> Self {
        let mut breakdown = Self::default();
        let is_details = |it: &&Member<'_>| names::info(&[it.key]).part == Some(Part::Details);
        let details = members.iter().filter(is_details).flat_map(|it| json::members(it.value));
        details.for_each(|member| breakdown.add(member));
        // Counts in a details object are always included in the main count, whatever their names.
        (breakdown.is_cache_apart, breakdown.is_reasoning_apart) = (false, false);
        let has_cache_details = breakdown.cache_read > 0 || breakdown.cache_write > 0;
        for member in members {
            breakdown.add(*member);
        }
        // Gateways send Anthropic's names along with OpenAI's, and OpenAI's input count already
        // includes cached tokens.
        let is_openai = members.iter().any(|member| names::is_prompt_tokens(member.key));
        breakdown.is_cache_apart &= !(is_openai || has_cache_details);
        breakdown
    }

    /// Records one count. The same count may appear under two names, so the larger value is kept
    /// instead of the sum.
    pub fn add(&mut self, Member { key, value }: Member<'_>) {
        let Some(part) = names::info(&[key]).part else { return };
        let Some(count) = json::scalar(value).and_then(|text| value::count(&text)) else { return };
        self.is_cache_apart |= matches!(part, Part::CacheReadApart | Part::CacheWriteApart);
        self.is_reasoning_apart |= part == Part::ReasoningApart;
        let slot = match part {
            Part::CacheRead | Part::CacheReadApart => &mut self.cache_read,
            Part::CacheWrite | Part::CacheWriteApart => &mut self.cache_write,
            Part::Reasoning | Part::ReasoningApart => &mut self.reasoning,
            Part::ToolPrompt => &mut self.tool_prompt,
            Part::Details => return,
        };
        *slot = count.max(*slot);
    }

    /// Returns `None` if there is no count at all. A missing input or output count is derived from
    /// the total.
    pub fn usage(
        self,
        input: Option<u64>,
        output: Option<u64>,
        total: Option<u64>,
    ) -> Option<Usage> {
        let input = input.map(|input| input.saturating_add(self.tool_prompt));
        let usage = match (input, output, total) {
            (None, None, None) => return None,
            (None, _, Some(total)) => {
                let output = self.sums(0, output.unwrap_or(0), None).output_tokens;
                Usage::new(total.saturating_sub(output), output)
            }
            (Some(input), None, Some(total)) => {
                let input = self.sums(input, 0, None).input_tokens;
                Usage::new(input, total.saturating_sub(input))
            }
            _ => self.sums(input.unwrap_or(0), output.unwrap_or(0), total),
        };
        Some(usage.with_cache(self.cache_read, self.cache_write))
    }

    /// Adds cached and reasoning tokens to the input and output where the field names say that they
    /// are counted separately. If only another interpretation adds up to `total`, that one is used.
    fn sums(self, input: u64, output: u64, total: Option<u64>) -> Usage {
        // Both interpretations of one count, the likelier first. A part that is larger than its
        // whole must have been counted separately.
        let readings = |whole: u64, part: u64, is_apart: bool| {
            let sum = whole.saturating_add(part);
            let within = if part > whole { sum } else { whole };
            if is_apart { [sum, within] } else { [within, sum] }
        };
        let cache = self.cache_read.saturating_add(self.cache_write);
        let inputs = readings(input, cache, self.is_cache_apart);
        let outputs = readings(output, self.reasoning, self.is_reasoning_apart);
        let mut all = inputs.into_iter().flat_map(|it| outputs.map(|out| Usage::new(it, out)));
        let adds_up = total.and_then(|total| all.find(|usage| usage.total() == total));
        adds_up.unwrap_or(Usage::new(inputs[0], outputs[0]))
    }
}
