//! Escapes text from users and events, so that it cannot act as markup in a report.

use crate::model::text::{printable, shorten};

const MAX_CHARS: usize = 2000;

/// Escapes text for the content or a quoted attribute of HTML, SVG or XML.
pub fn xml(text: impl AsRef<str>) -> String {
    let mut escaped = String::new();
    for letter in printable(&shorten(text.as_ref(), MAX_CHARS)).chars() {
        match letter {
            '&' => escaped.push_str("&amp;"),
            '<' => escaped.push_str("&lt;"),
            '>' => escaped.push_str("&gt;"),
            '"' => escaped.push_str("&quot;"),
            '\'' => escaped.push_str("&#39;"),
            other => escaped.push(other),
        }
    }
    escaped
}

/// Escapes text for a Markdown table cell or for use within a line.
pub fn markdown(text: impl AsRef<str>) -> String {
    let letters: Vec<char> = printable(&shorten(text.as_ref(), MAX_CHARS)).chars().collect();
    let mut escaped = String::new();
    for (index, &letter) in letters.iter().enumerate() {
        let (before, after) = (&letters[..index], &letters[index + 1..]);
        let is_word = |letter: Option<&char>| letter.is_some_and(char::is_ascii_alphanumeric);
        let has_power = match letter {
            '_' => !(is_word(before.last()) && is_word(after.first())),
            // Escape `:/` and `w.`, or a bare `http://` or `www.` address would become a link.
            ':' => after.first() == Some(&'/'),
            '.' => before.last().is_some_and(|last| last.eq_ignore_ascii_case(&'w')),
            _ => "\\`*[]|~#$".contains(letter),
        };
        match letter {
            '&' => escaped.push_str("&amp;"),
            '<' => escaped.push_str("&lt;"),
            '>' => escaped.push_str("&gt;"),
            // Sites such as GitHub turn even an escaped `@name` into a mention or a link. A word
            // joiner (U+2060) prevents that.
            '@' if is_word(after.first()) && !after[0].is_ascii_digit() => {
                escaped.push_str("@&#8288;");
            }
            _ if has_power => escaped.extend(['\\', letter]),
            _ => escaped.push(letter),
        }
    }
    escaped
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tags_quotes_and_forbidden_characters_lose_their_power() {
        assert_eq!(
            xml("<a b=\"'\">&\0\u{ffff}"),
            "&lt;a b=&quot;&#39;&quot;&gt;&amp;\u{fffd}\u{fffd}"
        );
    }

    #[test]
    fn markdown_makes_no_link_image_cell_or_line() {
        assert_eq!(
            markdown("![x](http://a) www.b|<i>\n# _c_ `d` @e lost_event"),
            r"!\[x\](http\://a) www\.b\|&lt;i&gt; \# \_c\_ \`d\` @&#8288;e lost_event"
        );
    }
}
