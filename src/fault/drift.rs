//! The `drift` fault, which changes the meaning of a value and leaves the JSON valid.

use super::json::{self, Place};
use super::pinned::{NEVER_PICKED, PAYLOADS};
use super::{Dice, observed};
use crate::model::Message;

/// These keep the type of a value, or make it null, so a schema may well allow them.
const TYPED_MODES: [&str; 3] = ["scale", "corrupt", "null"];

/// Applies one drift to `text`, which is the JSON of `message`. If `message` is `None`, `text` is
/// the answer to a call.
pub fn apply(
    field: Option<&str>,
    mode: Option<&str>,
    text: &str,
    message: Option<&Message>,
    dice: &Dice,
) -> Option<String> {
    let place = places(field, mode, text, message, dice).into_iter().next()?;
    change(text, &place, mode.or_else(|| dice.pick_mode(natural_modes(place.value(text))))?)
}

/// Every drifted version of `text` that `field` and `mode` allow, starting with the one that the
/// dice pick. The caller tries them in turn, because a record's schema may reject some.
pub fn choices<'a>(
    field: Option<&str>,
    mode: Option<&'a str>,
    text: &'a str,
    message: &Message,
    dice: &'a Dice,
) -> impl Iterator<Item = String> + use<'a> {
    places(field, mode, text, Some(message), dice).into_iter().flat_map(move |place| {
        let value = place.value(text);
        let first = mode.or_else(|| dice.pick_mode(natural_modes(value)));
        let others = TYPED_MODES.into_iter().filter(move |other| {
            mode.is_none() && Some(*other) != first && can_change(other, value)
        });
        first.into_iter().chain(others).filter_map(move |mode| change(text, &place, mode))
    })
}

/// The fields that may drift, beginning with the one that the dice pick.
fn places(
    field: Option<&str>,
    mode: Option<&str>,
    text: &str,
    message: Option<&Message>,
    dice: &Dice,
) -> Vec<Place> {
    let mut places = match field {
        Some(path) => json::find(text, path).into_iter().collect(),
        None => payload_fields(text, message),
    };
    places.retain(|place| mode.is_none_or(|mode| can_change(mode, place.value(text))));
    let indexes: Vec<_> = (0..places.len()).collect();
    places.rotate_left(dice.pick_field(&indexes).copied().unwrap_or(0));
    places
}

fn change(text: &str, place: &Place, mode: &str) -> Option<String> {
    let value = place.value(text);
    let replacement = match mode {
        "delete" => return Some(place.delete(text)),
        "rename" => return place.rename(text, &renamed(&place.member().name)),
        "string" => json::quoted(value),
        "label" => json::quoted(label(number(value)?)),
        "scale" => scaled(value)?,
        "corrupt" => json::quoted("NULL_OR_CORRUPTED"),
        _ => "null".to_owned(),
    };
    Some(place.replace(text, &replacement))
}

/// The fields among which the dice pick. None is part of a message's envelope.
fn payload_fields(text: &str, message: Option<&Message>) -> Vec<Place> {
    let spans = message.map(|message| observed::payload_spans(message, text));
    let is_payload = |place: &Place| {
        let value = &place.member().value;
        spans.as_ref().is_none_or(|spans| {
            let next = spans.get(spans.partition_point(|span| span.end < value.end));
            next.is_some_and(|span| span.start <= value.start)
        })
    };
    let Some(payload) = PAYLOADS.iter().find_map(|name| json::find(text, name).filter(is_payload))
    else {
        let leaves = json::leaves(text, json::root(text)).into_iter();
        let leaves = leaves.filter(|(path, _)| !NEVER_PICKED.contains(&path.as_str()));
        return leaves.map(|(_, place)| place).filter(is_payload).collect();
    };
    let leaves = json::leaves(text, payload.member().value.clone());
    if leaves.is_empty() {
        return vec![payload];
    }
    leaves.into_iter().map(|(_, place)| place).collect()
}

fn number(value: &str) -> Option<f64> {
    value.parse().ok()
}

fn can_change(mode: &str, value: &str) -> bool {
    match mode {
        "string" => !value.starts_with('"'),
        "label" => number(value).is_some(),
        "scale" => number(value).is_some_and(|number| number != 0.0),
        "null" => value != "null",
        _ => true,
    }
}

/// The modes that imitate the mistakes that models really make with such a value.
fn natural_modes(value: &str) -> &'static [&'static str] {
    match number(value) {
        Some(score) if (0.0..=1.0).contains(&score) && value.contains('.') => &["label", "string"],
        Some(_) => &["string"],
        None if value.starts_with('"') => &["corrupt"],
        None => &["delete"],
    }
}

/// A score above 1 is taken to be out of 10 or 100.
fn label(score: f64) -> &'static str {
    let scale = [1.0, 10.0].into_iter().find(|scale| score <= *scale).unwrap_or(100.0);
    match score / scale {
        share if share >= 0.75 => "High",
        share if share >= 0.4 => "Medium",
        _ => "Low",
    }
}

/// Times 100, as when dollars become cents or a share becomes a percentage. Done on the digits,
/// so that neither a large integer nor 0.07 picks up a rounding error.
fn scaled(value: &str) -> Option<String> {
    if let Some((digits, exponent)) = value.split_once(['e', 'E']) {
        return Some(format!("{digits}e{}", exponent.parse::<i32>().ok()?.checked_add(2)?));
    }
    let (sign, digits) = value.strip_prefix('-').map_or(("", value), |digits| ("-", digits));
    let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
    let fraction = format!("{fraction:0<2}");
    let whole = format!("{whole}{}", &fraction[..2]);
    let whole = whole.trim_start_matches('0');
    let point =
        if digits.contains('.') { format!(".{:0<1}", &fraction[2..]) } else { String::new() };
    Some(format!("{sign}{whole:0>1}{point}"))
}

/// `order_id` becomes `orderId`; a name of one word gains a suffix.
fn renamed(name: &str) -> String {
    let mut words = name.split('_');
    let mut camel = words.next().unwrap_or_default().to_owned();
    for word in words {
        let mut letters = word.chars();
        camel.extend(letters.next().into_iter().flat_map(char::to_uppercase).chain(letters));
    }
    if camel == name { format!("{name}_value") } else { camel }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::Value;

    use crate::fault::rewritten;

    fn body(member: &str) -> String {
        format!(r#"{{"id": 9007199254740993123, "payload": {{"big":1e400, {member}"z" : 1.10}}}}"#)
    }

    #[test]
    fn each_mode_changes_its_field_and_no_other_byte() {
        for (mode, before, after) in [
            ("string", "12345678901234567890123", r#""risk_score":"12345678901234567890123","#),
            ("label", "0.93", r#""risk_score":"High","#),
            ("label", "50", r#""risk_score":"Medium","#),
            ("label", "0.1", r#""risk_score":"Low","#),
            ("corrupt", r#""ok""#, r#""risk_score":"NULL_OR_CORRUPTED","#),
            ("null", "[1]", r#""risk_score":null,"#),
            ("rename", "1", r#""riskScore":1,"#),
            ("scale", "0.07", r#""risk_score":7.0,"#),
            ("scale", "-0.0015", r#""risk_score":-0.15,"#),
            ("scale", "9007199254740993", r#""risk_score":900719925474099300,"#),
            ("scale", "1.5E-3", r#""risk_score":1.5e-1,"#),
            ("delete", "true", ""),
        ] {
            let flags = [("field", "payload.risk_score"), ("mode", mode)];
            let changed = rewritten("drift", &flags, &body(&format!(r#""risk_score":{before},"#)));
            assert_eq!(changed, Some(body(after)), "{mode} on {before}");
        }
    }

    #[test]
    fn a_missing_or_unsuitable_field_is_no_hit() {
        assert_eq!(rewritten("drift", &[("field", "payload.nope")], &body("")), None);
        assert_eq!(rewritten("drift", &[("mode", "scale")], r#"{"payload":{"a":"text"}}"#), None);
    }

    proptest! {
        #![proptest_config(crate::testing::seeded(128))]
        #[test]
        fn by_default_exactly_one_payload_field_changes(
            payload in prop::collection::btree_map("[a-z_\"]{1,6}", prop_oneof![
                any::<u64>().prop_map(Value::from), (0.0..1.0).prop_map(Value::from),
                ".{0,8}".prop_map(Value::from), any::<bool>().prop_map(Value::from),
            ], 1..6),
            seed in any::<u64>(),
        ) {
            let before = serde_json::json!({"id": "e1", "payload": payload});
            let after = rewritten("drift", &[("seed", &seed.to_string())], &before.to_string()).unwrap();
            let after: Value = serde_json::from_str(&after).unwrap();
            prop_assert_eq!(&after["id"], "e1");
            let changed = payload.iter().filter(|(key, value)| after["payload"].get(key) != Some(value));
            prop_assert_eq!(changed.count(), 1);
        }
    }
}
