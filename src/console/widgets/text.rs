//! Styled text: making it, wrapping it and editing a line of it.

use std::borrow::Cow;

use crossterm::event::{KeyCode, KeyEvent, KeyModifiers};
use ratatui::style::{Modifier, Style};
use ratatui::text::{Line, Span};
use unicode_segmentation::UnicodeSegmentation;
use unicode_width::UnicodeWidthStr;

use crate::model::text::{printable, shorten};

/// More than any pane shows of one value, and little enough to lay out in every frame.
const MAX_SPAN_CHARS: usize = 16_000;
const MAX_INPUT_BYTES: usize = 4096;

pub const BOLD: Style = Style::new().add_modifier(Modifier::BOLD);

/// Makes a styled span. All users' text goes through here, which replaces control characters so
/// that the text cannot send commands to the terminal.
pub fn ink(style: Style, text: impl AsRef<str>) -> Span<'static> {
    Span::styled(printable(&shorten(text.as_ref(), MAX_SPAN_CHARS)).into_owned(), style)
}

pub fn plain(text: impl AsRef<str>) -> Span<'static> {
    ink(Style::new(), text)
}

pub fn line<const N: usize>(spans: [Span<'static>; N]) -> Line<'static> {
    Line::from(Vec::from(spans))
}

/// Breaks at spaces where it can. Lines after the first start `indent` cells in.
pub fn wrap(text: impl Into<Line<'static>>, width: u16, indent: usize) -> Vec<Line<'static>> {
    let (text, width) = (text.into(), usize::from(width).max(2));
    if text.width() <= width {
        return vec![text];
    }
    let indent = indent.min(width / 2);
    let (mut lines, mut current, mut used) = (Vec::new(), Line::default(), 0);
    for span in &text.spans {
        for word in span.content.split_inclusive(' ') {
            let pieces = if word.trim_end().width() > width - indent {
                word.graphemes(true).collect()
            } else {
                vec![word]
            };
            for piece in pieces {
                if used + piece.trim_end().width() > width {
                    lines.push(std::mem::replace(&mut current, " ".repeat(indent).into()));
                    used = indent;
                }
                let piece = if used + piece.width() > width { piece.trim_end() } else { piece };
                match current.spans.last_mut().filter(|last| last.style == span.style) {
                    Some(last) => last.content.to_mut().push_str(piece),
                    None => current.push_span(Span::styled(piece.to_owned(), span.style)),
                }
                used += piece.width();
            }
        }
    }
    lines.push(current);
    lines
}

/// A label in a column of its own, and beside it a value that wraps.
pub fn labelled(
    Span { style, content }: Span<'static>,
    value: impl Into<Line<'static>>,
    width: u16,
) -> Vec<Line<'static>> {
    const LABEL_WIDTH: usize = 9;
    let mut text = Line::from(ink(style, format!("{content:<0$} ", LABEL_WIDTH - 1)));
    text.extend(value.into());
    wrap(text, width, LABEL_WIDTH)
}

/// Cuts the middle out of a text that is too wide, because names often differ only in their ends.
pub fn elide(text: &str, width: usize) -> Cow<'_, str> {
    if text.width() <= width || width == 0 {
        return Cow::Borrowed(text);
    }
    let bytes_within = |graphemes: &mut dyn Iterator<Item = &str>, room: usize| {
        let mut used = 0;
        let fitting = graphemes.take_while(|grapheme| {
            used += grapheme.width();
            used <= room
        });
        fitting.map(str::len).sum::<usize>()
    };
    let last = |room| &text[text.len() - bytes_within(&mut text.graphemes(true).rev(), room)..];
    // Keep whole words at the end if they fill half the width. Otherwise the end gets three fifths
    // of the width.
    let words = last(width - 1).split_once(['-', '_', '.', ':', '/']);
    let words = words.map(|(_, words)| words).filter(|words| words.width() >= width / 2);
    let words = words.filter(|words| !words.contains(' '));
    let end = words.unwrap_or_else(|| last((width * 3 / 5).min(width - 1)));
    let room = (width - 1).saturating_sub(end.width());
    let start = &text[..bytes_within(&mut text.graphemes(true), room)];
    Cow::Owned(format!("{start}…{end}"))
}

/// As much of the end of `text` as fits. A text field shows the end, because the user types there.
pub fn tail(text: &str, width: u16) -> &str {
    let mut starts = text.grapheme_indices(true).map(|(start, _)| &text[start..]);
    starts.find(|rest| rest.width() <= usize::from(width)).unwrap_or_default()
}

pub enum Edit<'a> {
    Key(KeyEvent),
    Paste(&'a str),
}

impl Edit<'_> {
    pub fn apply(&self, text: &mut String) {
        match self {
            Self::Paste(pasted) => text.push_str(printable(pasted).trim()),
            Self::Key(key) => match (key.code, key.modifiers.contains(KeyModifiers::CONTROL)) {
                (KeyCode::Char('u'), true) => text.clear(),
                (KeyCode::Char('w'), true) => {
                    text.truncate(text.trim_end().rfind(' ').map_or(0, |space| space + 1));
                }
                (KeyCode::Backspace, _) | (KeyCode::Char('h'), true) => {
                    text.truncate(text.grapheme_indices(true).next_back().map_or(0, |last| last.0));
                }
                (KeyCode::Char(letter), false) => text.push(letter),
                _ => {}
            },
        }
        text.truncate(text.floor_char_boundary(MAX_INPUT_BYTES));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_that_is_too_wide_keeps_both_its_ends() {
        assert_eq!(elide("cefx-invoice-70", 12), "c…invoice-70");
        assert_eq!(elide("claims.submitted", 12), "cl…submitted");
        assert_eq!(elide("→ transfer_to_billing", 16), "→ tra…to_billing");
        assert_eq!(elide("請求書の検証", 8), "請…検証");
        assert_eq!(
            elide("total: 12, note: a long story, told twice", 36),
            "total: 12, not…ong story, told twice"
        );
        assert_eq!(elide("short", 5), "short");
    }

    #[test]
    fn wrapping_keeps_words_whole_and_counts_cells() {
        let wrapped = |text: &str, width| -> Vec<String> {
            wrap(plain(text), width, 2)
                .iter()
                .map(|line| line.to_string().trim_end().to_owned())
                .collect()
        };
        assert_eq!(wrapped("one two three", 7), ["one two", "  three"]);
        assert_eq!(wrapped("日本語の文です", 7), ["日本語", "  の文", "  です"]);
    }
}
