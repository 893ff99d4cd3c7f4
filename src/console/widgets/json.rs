//! Indents and colours message bodies. It works on the text without parsing it, so no number is
//! rounded, and an invalid or truncated body is still shown.

use ratatui::style::Style;
use ratatui::text::Line;

use super::text::{ink, plain, wrap};
use crate::console::theme::Theme;
use crate::model::text::grouped;

const MAX_SHOWN_BYTES: usize = 32 << 10;
const MAX_INDENT: usize = 12;
const CONTEXT_LINES: usize = 2;

pub fn body(bytes: &[u8], theme: &Theme, width: u16) -> Vec<Line<'static>> {
    let fit = |line: Line<'static>| {
        let indent = line
            .spans
            .first()
            .map_or(0, |first| first.content.len() - first.content.trim_start().len());
        wrap(line, width, indent + 2)
    };
    laid_out(bytes, theme).into_iter().flat_map(fit).collect()
}

/// The lines that differ, marked `-` and `+`, with a little of what is around them.
pub fn difference(before: &[u8], after: &[u8], theme: &Theme, width: u16) -> Vec<Line<'static>> {
    let [before, after] = [before, after]
        .map(|bytes| laid_out(bytes, theme).iter().map(Line::to_string).collect::<Vec<_>>());
    let mut lines = Vec::new();
    if before == after {
        return lines;
    }
    let mut add = |sign: char, style: Style, texts: &[String]| {
        for text in texts {
            lines.extend(wrap(ink(style, format!("{sign} {text}")), width, 4).into_iter().take(3));
        }
    };
    let head = before.iter().zip(&after).take_while(|(old, new)| old == new).count();
    let (old, new) = (&before[head..], &after[head..]);
    let foot = old.iter().rev().zip(new.iter().rev()).take_while(|(old, new)| old == new).count();
    add(' ', theme.muted, &before[head.saturating_sub(1)..head]);
    if old.len() == new.len() {
        for index in (0..old.len()).filter(|index| old[*index] != new[*index]) {
            add('-', theme.fault, &old[index..=index]);
            add('+', theme.good, &new[index..=index]);
        }
    } else {
        // Only the first removed lines are shown, so that the added lines stay on screen.
        let gone = &old[..old.len() - foot];
        add('-', theme.fault, &gone[..gone.len().min(4)]);
        if gone.len() > 4 {
            add('-', theme.fault, &[format!("… {} more lines", gone.len() - 4)]);
        }
        add('+', theme.good, &new[..new.len() - foot]);
    }
    add(' ', theme.muted, &old[old.len() - foot..][..foot.min(CONTEXT_LINES)]);
    lines
}

fn laid_out(bytes: &[u8], theme: &Theme) -> Vec<Line<'static>> {
    let shown = &bytes[..bytes.len().min(MAX_SHOWN_BYTES)];
    let text = String::from_utf8_lossy(shown);
    let mut lines = match text.trim_start().chars().next() {
        None => vec![ink(theme.muted, "(empty)").into()],
        Some('{' | '[') => indented(&text, theme),
        Some(_) => text.lines().map(|line| plain(line).into()).collect(),
    };
    if bytes.len() > shown.len() {
        let rest = grouped((bytes.len() - shown.len()) as u64);
        lines.push(ink(theme.muted, format!("… and {rest} more bytes")).into());
    }
    lines
}

fn indented(mut text: &str, theme: &Theme) -> Vec<Line<'static>> {
    let (mut lines, mut depth, mut fresh) = (Vec::<Line>::new(), 0_usize, true);
    while let Some((token, rest)) = next_token(text) {
        text = rest;
        if matches!(token, "}" | "]") {
            (depth, fresh) = (depth.saturating_sub(1), true);
        }
        if fresh {
            lines.push("  ".repeat(depth.min(MAX_INDENT)).into());
        }
        let span = match token.as_bytes()[0] {
            b':' => ink(theme.muted, ": "),
            b'{' | b'}' | b'[' | b']' | b',' => ink(theme.muted, token),
            b'"' if rest.trim_start().starts_with(':') => ink(theme.accent, token),
            b'"' => plain(token),
            _ => ink(theme.good, token),
        };
        // Prompts and code read far better with their own line breaks.
        for (index, piece) in span.content.split_inclusive(r"\n").enumerate() {
            if index > 0 && piece != "\"" {
                lines.push("  ".repeat(depth.min(MAX_INDENT) + 1).into());
            }
            if let Some(line) = lines.last_mut() {
                line.push_span(ink(span.style, piece));
            }
        }
        depth += usize::from(matches!(token, "{" | "["));
        fresh = matches!(token, "{" | "[" | ",");
    }
    lines
}

fn next_token(text: &str) -> Option<(&str, &str)> {
    let text = text.trim_start();
    let is_mark = |c: char| "{}[],:\"".contains(c);
    let length = match text.chars().next()? {
        '"' => {
            let mut escaped = true;
            let closes = |byte: u8| {
                let literal = escaped;
                escaped = byte == b'\\' && !literal;
                byte == b'"' && !literal
            };
            text.bytes().position(closes).map_or(text.len(), |end| end + 1)
        }
        _ if text.starts_with("{}") || text.starts_with("[]") => 2,
        first if is_mark(first) => 1,
        _ => text.find(is_mark).unwrap_or(text.len()),
    };
    Some(text.split_at(length))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn texts(lines: &[Line]) -> Vec<String> {
        lines.iter().map(Line::to_string).collect()
    }

    #[test]
    fn large_numbers_escapes_and_a_cut_end_show_as_written() {
        let shown = body(
            br#"{"n":12345678901234567890123,"e":[],"s":"a\",\\","cut":"ab"#,
            &Theme::default(),
            80,
        );
        let expected = [
            "{",
            r#"  "n": 12345678901234567890123,"#,
            r#"  "e": [],"#,
            r#"  "s": "a\",\\","#,
            r#"  "cut": "ab"#,
        ];
        assert_eq!(texts(&shown), expected);
    }

    #[test]
    fn a_difference_marks_only_what_changed() {
        let shown = difference(
            br#"{"a":1,"b":2,"c":3}"#,
            br#"{"a":1,"b":"x","c":3}"#,
            &Theme::default(),
            80,
        );
        assert_eq!(texts(&shown)[..3], [r#"    "a": 1,"#, r#"-   "b": 2,"#, r#"+   "b": "x","#]);
    }
}
