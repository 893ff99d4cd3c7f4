//! The `[expect]` and `[abort]` tables.

use super::entry::{Entry, Parsed, distinct};
use crate::model::text::shorten;
use crate::model::{Expectation, FindingKind, Limit, Measure, Plan};

const MAX_EXPECTATIONS: usize = 1000;
const SPEND_AND_FINDINGS: [&str; 3] = ["findings", "tokens", "cost"];
const OTHER_MEASURES: [&str; 10] = [
    "dead_letter_occurrences",
    "latency_p50",
    "latency_p95",
    "latency_p99",
    "call_p95",
    "call_p99",
    "conversation_p95",
    "conversation_p99",
    "completed",
    "recovery",
];

fn measure(key: &str) -> Option<Measure> {
    let percentile = |prefix| {
        let number: u8 = key.strip_prefix(prefix)?.parse().ok()?;
        (1..=100).contains(&number).then_some(number)
    };
    let occurrences = key.strip_suffix("_occurrences");
    match key {
        "findings" => Some(Measure::Findings(None)),
        "tokens" => Some(Measure::Tokens),
        "cost" => Some(Measure::Cost),
        "completed" => Some(Measure::Completed),
        "recovery" => Some(Measure::Recovery),
        _ => (key.parse().ok().map(|kind| Measure::Findings(Some(kind))))
            .or(occurrences.and_then(|kind| kind.parse().ok()).map(Measure::Occurrences))
            .or(percentile("latency_p").map(Measure::Latency))
            .or(percentile("call_p").map(Measure::Call))
            .or(percentile("conversation_p").map(Measure::Conversation)),
    }
}

fn guardable() -> impl Iterator<Item = &'static str> {
    FindingKind::ALL.map(FindingKind::name).into_iter().chain(SPEND_AND_FINDINGS)
}

/// Adds the table's expectations to `plan`, whose warm-up and cooldown must already be set.
pub fn expectations(table: &Entry<'_>, agent: Option<&str>, plan: &mut Plan) -> Parsed<()> {
    for entry in distinct(table.members()?)? {
        if entry.key == "agents" && agent.is_none() {
            for of_agent in entry.members()? {
                if !of_agent.is_table() {
                    return Err(of_agent.error("name the agent first: [expect.agents.NAME]"));
                }
                expectations(&of_agent, Some(of_agent.name), plan)?;
            }
            continue;
        }
        let Some(measure) = measure(&entry.key) else {
            return Err(if entry.is_table() && agent.is_none() {
                entry
                    .at_line(format!("unknown table; did you mean [expect.agents.{}]?", entry.name))
            } else {
                entry.unknown(guardable().chain(OTHER_MEASURES))
            });
        };
        if entry.is_table() || entry.is_list() {
            return Err(entry.error("give one limit; an agent's go under [expect.agents.NAME]"));
        }
        let limit = limit(measure, &entry)?;
        let problem = match (measure, limit) {
            (Measure::Completed | Measure::Conversation(_), _) if agent.is_some() => {
                "it is for the whole system; move it to [expect]"
            }
            (Measure::Recovery, _) if plan.command.is_some() => {
                "a command has no cooldown in which to recover; limit its time with `timeout`"
            }
            (_, Limit::TimesWarmup(_)) if plan.command.is_some() => {
                "a command has no warm-up to compare with; give an absolute limit"
            }
            (Measure::Recovery, _) | (_, Limit::TimesWarmup(_)) if plan.warmup.is_zero() => {
                "it is measured against the warm-up, and `warmup` is 0s"
            }
            (Measure::Recovery, Limit::AtMost(ms)) if ms >= plan.cooldown.as_millis() as f64 => {
                "it must be less than `cooldown`, after which nothing is watched"
            }
            _ if plan.expectations.len() == MAX_EXPECTATIONS => "there are over 1,000 expectations",
            _ => {
                plan.expectations.push(Expectation {
                    measure,
                    agent: agent.map(Into::into),
                    limit,
                });
                continue;
            }
        };
        return Err(entry.error(problem));
    }
    Ok(())
}

pub fn abort_limits(table: &Entry<'_>) -> Parsed<Vec<(Measure, f64)>> {
    let read = |entry: &Entry<'_>| match measure(&entry.key) {
        Some(measure @ (Measure::Findings(_) | Measure::Tokens | Measure::Cost)) => {
            let amount = amount(measure, &entry.text()?).map_err(|cause| entry.error(cause))?;
            Ok((measure, amount))
        }
        _ => Err(entry.unknown(guardable())),
    };
    distinct(table.members()?)?.iter().map(read).collect()
}

fn limit(measure: Measure, entry: &Entry<'_>) -> Parsed<Limit> {
    let text = entry.text()?;
    let text = text.trim();
    let refusal = |form| entry.error(format!("`{}` is not {form}", shorten(text, 60)));
    match (measure, text.strip_suffix(['x', 'X', '×'])) {
        (Measure::Completed, _) => {
            let percent = text.strip_suffix('%').and_then(number).map(|percent| percent / 100.0);
            let share = percent.or(number(text)).filter(|share| *share <= 1.0);
            share.map(Limit::AtLeast).ok_or_else(|| refusal("a share; write it like \"99%\""))
        }
        (Measure::Findings(_) | Measure::Occurrences(_), _)
        | (Measure::Tokens | Measure::Cost, None) => {
            amount(measure, text).map(Limit::AtMost).map_err(|cause| entry.error(cause))
        }
        (Measure::Recovery, _) | (_, None) => {
            Ok(Limit::AtMost(entry.duration()?.as_micros() as f64 / 1000.0))
        }
        (_, Some(factor)) => {
            (number(factor).filter(|factor| *factor > 0.0).map(Limit::TimesWarmup))
                .ok_or_else(|| refusal("a factor; write it like \"1.5x\""))
        }
    }
}

fn number(text: &str) -> Option<f64> {
    text.trim().replace('_', "").parse().ok().filter(|it: &f64| it.is_finite() && *it >= 0.0)
}

/// Parses a count, or a sum in dollars if `measure` is a cost.
pub fn amount(measure: Measure, text: &str) -> Result<f64, String> {
    let text = text.trim();
    let (amount, form) = if measure == Measure::Cost {
        (number(text.trim_start_matches('$')), "a sum in dollars; write it like 2.50")
    } else {
        let scaled =
            |suffixes: [char; 2], scale: f64| Some(number(text.strip_suffix(suffixes)?)? * scale);
        let rounded = scaled(['k', 'K'], 1e3).or(scaled(['m', 'M'], 1e6)).map(f64::round);
        let count = number(text).filter(|count| count.fract() == 0.0).or(rounded);
        (count.filter(|it| it.is_finite()), "a count; write it like 0, 2_000_000 or \"2M\"")
    };
    amount.ok_or_else(|| format!("`{}` is not {form}", shorten(text, 60)))
}
