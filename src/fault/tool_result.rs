//! Faults on a tool's result inside a prompt. There the result is text, which often holds JSON or a
//! Python value.

use super::{Dice, Edit, Effect, Rewrite, content, json};

/// Whether `effect` can be applied by changing a result after the tool has run.
pub fn is_open_to(effect: &Effect) -> bool {
    matches!(
        effect,
        Effect::Error(_)
            | Effect::Edit(Edit::Drift { .. } | Edit::Set { .. } | Edit::Malformed { .. })
    )
}

pub fn rewrite(effect: &Effect, result: &str, dice: &Dice) -> Rewrite {
    match effect {
        Effect::Error(problem) => {
            Rewrite::Changed(format!("Error {}: {}", problem.status, problem.message).into())
        }
        Effect::Edit(edit @ Edit::Malformed { .. }) => {
            super::rewrite(edit, result.as_bytes(), dice)
        }
        Effect::Edit(edit) => {
            let converted = from_python(result);
            let text = converted.as_deref().unwrap_or(result);
            let Some(span) = content::document_in(text) else { return Rewrite::Undecodable };
            match super::rewrite(edit, text[span.clone()].as_bytes(), dice) {
                Rewrite::Changed(part) => Rewrite::Changed(
                    json::splice(text, span, &String::from_utf8_lossy(&part)).into(),
                ),
                other => other,
            }
        }
        _ => Rewrite::Untouched,
    }
}

/// Converts a dict or a list as Python prints it to JSON. Several frameworks send results that way.
fn from_python(text: &str) -> Option<String> {
    if !text.starts_with(['{', '[']) || json::document(text.as_bytes()).is_some() {
        return None;
    }
    let (mut converted, mut rest) = (String::new(), text);
    while let Some(start) = rest.find(['\'', '"']) {
        converted += &between_strings(&rest[..start]);
        let (string, after) = python_string(&rest[start..])?;
        converted += &json::quoted(&string);
        rest = after;
    }
    converted += &between_strings(rest);
    json::document(converted.as_bytes()).is_some().then_some(converted)
}

fn between_strings(text: &str) -> String {
    text.replace("True", "true").replace("False", "false").replace("None", "null")
}

/// The string that `text` begins with, and what follows it.
fn python_string(text: &str) -> Option<(String, &str)> {
    let mut characters = text.chars();
    let (quote, mut string) = (characters.next()?, String::new());
    loop {
        string.push(match characters.next()? {
            end if end == quote => return Some((string, characters.as_str())),
            '\\' => match characters.next()? {
                'n' => '\n',
                'r' => '\r',
                't' => '\t',
                size @ ('x' | 'u') => {
                    let digits: String =
                        characters.by_ref().take(if size == 'x' { 2 } else { 4 }).collect();
                    char::from_u32(u32::from_str_radix(&digits, 16).ok()?)?
                }
                itself => itself,
            },
            plain => plain,
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fault::edit_from_flags;

    fn set_total(result: &str) -> Rewrite {
        let (edit, dice) = edit_from_flags("set", &[("field", "total"), ("value", "0")]);
        rewrite(&Effect::Edit(edit), result, &dice)
    }

    #[test]
    fn a_field_is_found_in_json_in_prose_and_in_a_python_value() {
        for (result, changed) in [
            (r#"{"total": 27}"#, r#"{"total": 0}"#),
            (r#"Found: {"total": 27}."#, r#"Found: {"total": 0}."#),
            (
                r#"{'total': 27, 'paid': True, 'to': "O'Neil\xa0\n", 'note': 'None', 'x': None}"#,
                "{\"total\": 0, \"paid\": true, \"to\": \"O'Neil\u{a0}\\n\", \"note\": \"None\", \"x\": null}",
            ),
        ] {
            assert_eq!(set_total(result), Rewrite::Changed(changed.into()));
        }
        assert_eq!(
            [set_total("27 euros"), set_total("{'total': 'cut")],
            [const { Rewrite::Undecodable }; 2]
        );
    }
}
