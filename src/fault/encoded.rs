//! Edits a record that has a schema: decodes it to JSON, edits that, and encodes it again if the
//! schema allows the result.

use super::{Dice, Edit, Rewrite, drift, malformed, rewrite_message};
use crate::decode::Body;
use crate::decode::schema::Encoding;
use crate::model::Message;

/// The number of tries is limited, because each one encodes the whole record.
const MAX_DRIFTS_TRIED: usize = 64;

/// Makes `edit` in the body of `message`, which is written in `encoding`.
pub fn rewrite_record(edit: &Edit, message: &Message, encoding: &Encoding, dice: &Dice) -> Rewrite {
    let body = message.body();
    let outcome = |written: Result<_, _>| written.map_or_else(Rewrite::Refused, Rewrite::Changed);
    if let Edit::Malformed { mode } = edit {
        // For binary data, every mode except `empty` just makes the record unreadable.
        return if encoding.is_binary() {
            outcome(encoding.damage(body, malformed::mode(mode.as_deref(), dice) == Some("empty")))
        } else {
            rewrite_message(edit, message, dice)
        };
    }
    let decoded = match encoding.json(body) {
        Ok(json) => Message { body: Some(json.into()), ..message.clone() },
        Err(reason) => return Rewrite::Refused(reason),
    };
    let write = |json: &[u8]| encoding.write(body, &String::from_utf8_lossy(json));
    if let Edit::Drift { field, mode } = edit {
        let Some(opened) = Body::open(decoded.body()) else { return Rewrite::Undecodable };
        let text = String::from_utf8_lossy(&opened.json);
        let drifts = drift::choices(field.as_deref(), mode.as_deref(), &text, &decoded, dice);
        let mut tries = drifts.take(MAX_DRIFTS_TRIED).map(|it| write(&opened.close(it.as_bytes())));
        return match tries.next() {
            Some(Err(reason)) => outcome(tries.find_map(Result::ok).ok_or(reason)),
            first => first.map_or(Rewrite::Untouched, outcome),
        };
    }
    match rewrite_message(edit, &decoded, dice) {
        Rewrite::Changed(json) => outcome(write(&json)),
        other => other,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::decode::schema::tests::{CLAIM, claim, framed, seventh};
    use crate::fault::{Selection, Selector, Traffic, edit_from_flags};
    use crate::model::{Fault, FaultKind, Point, SchemaType};

    fn rewritten(kind: &str, flags: &[(&str, &str)]) -> Rewrite {
        let (message, schemas) =
            (Message::new("t", framed(&claim("m1", 5))), seventh(SchemaType::Avro, CLAIM));
        let decoded = crate::decode::schema::decode(&message, "t", &schemas).unwrap().unwrap();
        let (edit, dice) = edit_from_flags(kind, flags);
        rewrite_record(&edit, &message, &decoded.encoding, &dice)
    }

    #[test]
    fn a_change_is_written_under_the_same_schema_or_refused() {
        let set = |value| rewritten("set", &[("field", "cents"), ("value", value)]);
        assert_eq!(set("7"), Rewrite::Changed(framed(&claim("m1", 7))));
        let reason = "schema 7 cannot hold the change: `cents` must be a whole number of 64 bits";
        assert_eq!(set(r#""seven""#), Rewrite::Refused(reason.into()));
        let drift = rewritten("drift", &[("field", "cents"), ("mode", "string")]);
        assert_eq!(drift, Rewrite::Refused(reason.into()));
    }

    #[test]
    fn a_drift_that_is_left_open_finds_a_change_that_fits() {
        for seed in 0..20 {
            let drift = rewritten("drift", &[("seed", &seed.to_string())]);
            let original = framed(&claim("m1", 5));
            assert!(matches!(&drift, Rewrite::Changed(body) if *body != original), "{drift:?}");
        }
    }

    #[test]
    fn a_selector_sees_the_fields_and_the_name_of_a_record() {
        let message = Message::new("t", framed(&claim("m1", 5)));
        let select = |flag, value, is_decoded: bool| {
            let traffic = Traffic::message(Point::Consume, &message);
            if is_decoded {
                traffic.decode_with(&seventh(SchemaType::Avro, CLAIM));
            }
            let fault = Fault::from_flags("drop", [("on", "consume"), (flag, value)]).unwrap();
            Selector::new(FaultKind::Drop, &fault).select(&traffic)
        };
        assert_eq!(select("where", "cents=5", true), Selection::Selected);
        assert_eq!(select("where", "cents=6", true), Selection::Passed);
        assert_eq!(select("type", "Claim", true), Selection::Selected);
        assert_eq!(select("where", "cents=5", false), Selection::Undecodable);
    }
}
