//! The ways in which a model fails to answer in plain JSON.

use super::{Dice, json};

const MODES: [&str; 4] = ["broken", "fence", "prose", "empty"];

pub fn mode<'a>(given: Option<&'a str>, dice: &Dice) -> Option<&'a str> {
    given.or_else(|| dice.pick_mode(&MODES))
}

pub fn apply(given: Option<&str>, body: &[u8], dice: &Dice) -> Vec<u8> {
    match mode(given, dice) {
        Some("fence") => [b"```json\n", body, b"\n```"].concat(),
        Some("prose") => {
            [b"Here is the JSON that you asked for:\n\n", body, b"\n\nAnything else?"].concat()
        }
        Some("empty") => Vec::new(),
        _ => broken(body),
    }
}

/// Cuts `body` off after two thirds, as a token limit would, but never inside a character.
fn broken(body: &[u8]) -> Vec<u8> {
    let middle = body.len() * 2 / 3;
    let end = std::str::from_utf8(body).map_or(middle, |text| text.floor_char_boundary(middle));
    let cut = &body[..end];
    // A truncated number is still valid JSON, so add a comma to break it.
    if json::document(cut).is_some() { [cut, b","].concat() } else { cut.to_vec() }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fault::rewritten;

    #[test]
    fn no_mode_leaves_valid_json() {
        for (mode, body) in
            MODES.iter().flat_map(|mode| [r#"{"a":"日本語"}"#, "123456"].map(|b| (mode, b)))
        {
            let changed = rewritten("malformed", &[("mode", mode)], body).unwrap();
            assert!(json::document(changed.as_bytes()).is_none(), "{mode}: {changed}");
        }
        assert_eq!(rewritten("malformed", &[("mode", "fence")], "{}").unwrap(), "```json\n{}\n```");
    }
}
