//! Deterministic fallbacks: a plainer answer now, rather than none.
//!
//! A fallback needs nothing that can be down, and its result says that it is one, so that it can
//! be found and done properly later.

use serde_json::Value;

/// An invoice whose vendor could not be looked up goes on, marked.
pub const RISK: &str = "unverified";

/// The model's score if it gave a sound one, else one by rule; and which of the two it is.
pub fn score(answer: Option<&Value>, lead: &Value) -> (u64, &'static str) {
    match answer.and_then(|answer| answer["score"].as_u64()) {
        Some(score @ 0..=100) => (score, "model"),
        _ => (score_by_rule(lead), "rule"),
    }
}

/// Uses only what the lead wrote in the form.
fn score_by_rule(lead: &Value) -> u64 {
    let interest = if lead["asked_for_demo"] == true { 50 } else { 25 };
    interest + lead["seats"].as_u64().unwrap_or(0).min(80) / 2
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_rule_steps_in_unless_the_model_gave_a_score_in_range() {
        let lead = json!({"seats": 40, "asked_for_demo": true});
        assert_eq!(score(Some(&json!({"score": 12})), &lead), (12, "model"));
        for answer in [None, Some(json!({"score": "High"})), Some(json!({"score": 1200}))] {
            assert_eq!(score(answer.as_ref(), &lead), (70, "rule"), "{answer:?}");
        }
    }
}
