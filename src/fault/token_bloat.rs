//! Inflates a response's content and the usage that it reports.

use super::{Rewrite, json};
use crate::model::{Fault, MAX_MESSAGE_BYTES};

const DEFAULT_FACTOR: f64 = 10.0;
/// Where model providers and tools put their text.
const CONTENT_NAMES: [&str; 4] = ["content", "text", "output_text", "result"];

pub fn factor(fault: &Fault) -> f64 {
    fault.factor.unwrap_or(DEFAULT_FACTOR)
}

pub fn apply(factor: f64, body: &[u8]) -> Rewrite {
    let text_factor = text_factor(factor, body.len());
    let Some(text) = json::document(body) else {
        return match std::str::from_utf8(body) {
            Ok(text) => Rewrite::Changed(repeated(text, text_factor).into()),
            Err(_) => Rewrite::Undecodable,
        };
    };
    let leaves = json::leaves(text, json::root(text));
    let strings = || leaves.iter().filter(|(_, place)| place.value(text).starts_with('"'));
    let is_content = |place: &json::Place| CONTENT_NAMES.contains(&place.member().name.as_str());
    let fallback = strings().max_by_key(|(_, place)| place.value(text).len());
    let fallback = fallback.filter(|_| !strings().any(|(_, place)| is_content(place)));

    let mut bloated = text.to_owned();
    // From the end, so that the spans still to come stay valid.
    for (path, place) in leaves.iter().rev() {
        let value = place.value(text);
        let is_count =
            path.to_lowercase().contains("usage") && path.to_lowercase().contains("token");
        let replacement = match value.parse::<u64>() {
            Ok(count) if is_count => ((count as f64 * factor).round() as u64).to_string(),
            _ if value.starts_with('"')
                && (is_content(place) || fallback.is_some_and(|(p, _)| p == path)) =>
            {
                json::quoted(&repeated(&json::plain(value), text_factor))
            }
            _ => continue,
        };
        bloated.replace_range(place.member().value.clone(), &replacement);
    }
    if bloated == text { Rewrite::Untouched } else { Rewrite::Changed(bloated.into()) }
}

/// The factor by which text grows. Token counts grow by the full `factor`, but text is limited so
/// that a body of this `size` stays within `MAX_MESSAGE_BYTES`.
pub fn text_factor(factor: f64, size: usize) -> f64 {
    factor.min(MAX_MESSAGE_BYTES as f64 / size as f64).max(1.0)
}

pub fn repeated(text: &str, factor: f64) -> String {
    let characters = text.chars().count();
    let wanted = (characters as f64 * factor).round() as usize;
    let Some(whole) = wanted.checked_div(characters) else { return String::new() };
    let mut repeated = String::with_capacity(text.len() * (whole + 1));
    repeated.extend(std::iter::repeat_n(text, whole));
    repeated.extend(text.chars().take(wanted % characters));
    repeated
}

#[cfg(test)]
mod tests {
    use crate::fault::rewritten;

    #[test]
    fn a_completion_s_text_and_usage_grow_and_nothing_else() {
        let completion = |text: &str, n: u32| {
            format!(
                r#"{{"id":"a-very-long-identifier","created":7,"choices":[{{"message":{{"content":"{text}"}}}}],"usage":{{"prompt_tokens":{n},"completion_tokens":{n}}}}}"#
            )
        };
        let bloated = rewritten("token-bloat", &[("factor", "3")], &completion("hé", 10));
        assert_eq!(bloated, Some(completion("héhéhé", 30)));
    }

    #[test]
    fn any_other_response_grows_where_it_is_longest() {
        let bloat = |body| rewritten("token-bloat", &[("factor", "2")], body).unwrap();
        assert_eq!(bloat(r#"{"k":"a","page":"abc"}"#), r#"{"k":"a","page":"abcabc"}"#);
        assert_eq!(bloat("plain "), "plain plain ");
    }
}
