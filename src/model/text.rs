//! Users' text, made safe and short enough to show.

use std::borrow::Cow;

/// A string that is stored inline when short, as most names and ids are.
pub type Text = compact_str::CompactString;

/// `text` on one line, without control characters that a terminal would act on.
pub fn printable(text: &str) -> Cow<'_, str> {
    if !text.chars().any(is_unprintable) {
        return Cow::Borrowed(text);
    }
    let visible = |c| match c {
        '\n' | '\r' | '\t' => ' ',
        c if is_unprintable(c) => '\u{fffd}',
        c => c,
    };
    Cow::Owned(text.chars().map(visible).collect())
}

fn is_unprintable(c: char) -> bool {
    // Line separators and bidirectional overrides rearrange the text around them.
    let rearranges = matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    // XML cannot represent U+FFFE and U+FFFF.
    c.is_control() || rearranges || matches!(c, '\u{fffe}' | '\u{ffff}')
}

/// At most `limit` characters of `text`, with an ellipsis where it was cut.
pub fn shorten(text: &str, limit: usize) -> Cow<'_, str> {
    match text.char_indices().nth(limit) {
        Some((end, _)) => Cow::Owned(format!("{}…", &text[..end])),
        None => Cow::Borrowed(text),
    }
}

/// Advice for an unknown name: suggests the closest of `known`, or lists them all if none is close.
pub fn suggest<'a>(given: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let known: Vec<&str> = known.into_iter().collect();
    let given = given.to_lowercase();
    // Jaro-Winkler scores a short word with one typo too low, so an edit distance of 1 always
    // counts.
    let likeness = |name: &str| {
        let is_one_slip = strsim::osa_distance(&given, name) == 1;
        strsim::jaro_winkler(&given, name).max(if is_one_slip { 0.9 } else { 0.0 })
    };
    let nearest = known
        .iter()
        .map(|name| (likeness(&name.to_lowercase()), name))
        .max_by(|a, b| a.0.total_cmp(&b.0));
    match nearest {
        Some((likeness, name)) if likeness > 0.82 => format!("did you mean `{name}`?"),
        _ => format!("use one of: {}", known.join(", ")),
    }
}

/// Explains copy-and-paste damage in a line of TOML, which the parser's error would not reveal.
pub fn pasted_flaw(line: &str) -> Option<&'static str> {
    if line.contains(['\u{a0}', '\u{202f}', '\u{200b}']) {
        Some("it holds a no-break or invisible space; type the line anew")
    } else if line.contains(['“', '”', '‘', '’']) {
        Some("it holds curly quotes; use plain ones")
    } else {
        line.trim_start().starts_with("```").then_some("it is a Markdown fence; remove it")
    }
}

/// Adds thousands separators, as in `12,345`.
pub fn grouped(number: u64) -> String {
    let digits = number.to_string();
    let mut out = String::new();
    for (index, digit) in digits.chars().enumerate() {
        if index > 0 && (digits.len() - index).is_multiple_of(3) {
            out.push(',');
        }
        out.push(digit);
    }
    out
}

/// A number and its noun, as in `1 event` or `1,200 events`.
pub fn counted(number: u64, noun: &str) -> String {
    format!("{} {noun}{}", grouped(number), if number == 1 { "" } else { "s" })
}

/// The words of a name in `snake_case`, `kebab-case` or `CamelCase`. `LLMCall` has two, and `JWTs` one.
pub fn words_of(name: &str) -> impl Iterator<Item = &str> {
    name.split(|c: char| !c.is_alphanumeric()).flat_map(|mut rest| {
        std::iter::from_fn(move || {
            let mut pairs = rest.chars().zip(rest.char_indices().skip(1));
            let begins_word = |&(before, (at, letter)): &(char, (usize, char))| {
                let small_letters = rest[at..].chars().skip(1).take_while(|c| c.is_lowercase());
                letter.is_uppercase()
                    && (before.is_lowercase() || small_letters.take(2).count() == 2)
            };
            let word;
            (word, rest) =
                rest.split_at(pairs.find(begins_word).map_or(rest.len(), |(_, (at, _))| at));
            (!word.is_empty()).then_some(word)
        })
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escape_sequences_lose_their_power() {
        assert_eq!(printable("a\x1b[2J\u{9b}b\nc\u{202e}"), "a\u{fffd}[2J\u{fffd}b c\u{fffd}");
    }

    #[test]
    fn shortening_counts_characters() {
        assert_eq!(shorten("日本語です", 3), "日本語…");
        assert_eq!(shorten("abc", 3), "abc");
    }

    #[test]
    fn a_near_miss_gets_one_name_and_a_far_miss_gets_all() {
        assert_eq!(suggest("latancy", ["drop", "latency"]), "did you mean `latency`?");
        assert_eq!(suggest("bsu", ["bus", "theme"]), "did you mean `bus`?");
        assert_eq!(suggest("zzz", ["drop", "latency"]), "use one of: drop, latency");
    }

    #[test]
    fn a_name_has_the_same_words_in_any_casing() {
        for (name, words) in [
            ("LLMCallEvent", "LLM Call Event"),
            ("x-api__key.v2", "x api key v2"),
            ("userJWTs", "user JWTs"),
            ("écritÉté", "écrit Été"),
            ("--", ""),
        ] {
            assert_eq!(words_of(name).collect::<Vec<_>>().join(" "), words);
        }
    }

    #[test]
    fn numbers_are_grouped_in_thousands() {
        assert_eq!(counted(1_234_567, "event"), "1,234,567 events");
        assert_eq!(counted(1, "hit"), "1 hit");
    }
}
