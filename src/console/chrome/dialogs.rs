//! What is drawn on top of a view: a progress bar, a prompt, a question or a toast.

use ratatui::layout::{Margin, Rect};
use ratatui::text::Line;

use super::footer::draw_progress;
use crate::console::actions::{Scope, bindings};
use crate::console::state::{Asking, Toast, Tone};
use crate::console::theme::badge;
use crate::console::views;
use crate::console::widgets::text::{BOLD, ink, line, plain, tail, wrap};
use crate::console::widgets::{Canvas, row_of, split_left, split_top};
use crate::model::Preset;

/// The width of the key hints beside a prompt.
const HINTS_WIDTH: u16 = 41;

pub(super) fn draw_indexing(canvas: &mut Canvas, body: Rect, share: f64) {
    let inner = canvas.dialog(body, (60, 4), "Indexing", canvas.theme.border);
    let row = canvas.text_right(inner, plain(format!(" {:3.0}%", share * 100.0)));
    draw_progress(canvas, row, share);
    canvas.text(
        row_of(inner, 1),
        ink(canvas.theme.muted, "After this one pass, you can jump to any moment."),
    );
}

/// Returns the room that is left for hints.
pub(super) fn draw_prompt(canvas: &mut Canvas, row: Rect, asking: Asking, text: &str) -> Rect {
    let (label, example) = match asking {
        Asking::Filter => ("Filter", "text, field=value or !text"),
        Asking::Bookmark => ("Bookmark", "a note"),
        Asking::Record => ("Record to", "a new file"),
        Asking::SaveRecent => ("Save to", "a new file"),
    };
    let (field, hints) = split_left(row, row.width - (row.width * 3 / 5).min(HINTS_WIDTH));
    let field = canvas
        .text(field, line([ink(badge(canvas.theme.accent), format!(" {label} ")), plain(" ")]));
    let example = ink(canvas.theme.muted, if text.is_empty() { example } else { "" });
    let typed = plain(tail(text, field.width.saturating_sub(1)));
    canvas.text(field, line([typed, ink(canvas.theme.accent, "█"), example]));
    hints
}

pub(super) fn draw_question(canvas: &mut Canvas, body: Rect, preset: &Preset) {
    let (theme, width) = (canvas.theme, body.width.min(70));
    let mut lines = vec![Line::default()];
    lines.extend(wrap(
        ink(BOLD, format!("This fault is for {}.", views::EVERY_AGENT)),
        width.saturating_sub(4),
        0,
    ));
    lines.extend(wrap(ink(theme.muted, preset.command()), width.saturating_sub(4), 2));
    lines.push(Line::default());
    let answers = bindings(Scope::Question).take_while(|binding| binding.scope == Scope::Question);
    let answers = answers
        .flat_map(|answer| [ink(theme.key(), format!("   {} ", answer.key())), plain(answer.hint)]);
    lines.push([plain("Arm it?")].into_iter().chain(answers).collect());
    let inner = canvas.dialog(body, (width, lines.len() as u16 + 3), "Are you sure?", theme.fault);
    canvas.lines(inner, lines);
}

/// The toast covers the view's bottom rows, so the layout does not shift when it appears.
pub(super) fn draw_toast(canvas: &mut Canvas, body: Rect, toast: &Toast) {
    let (mark, style) = match toast.tone {
        Tone::Plain => ("", canvas.theme.accent),
        Tone::Finding => ("▲ ", canvas.theme.finding),
        Tone::Error => ("! ", canvas.theme.warning),
    };
    let area = body.inner(Margin::new(1, 0));
    let lines = wrap(plain(format!("{mark}{}", toast.text)), area.width.saturating_sub(2), 2);
    let width = lines.iter().map(Line::width).max().unwrap_or(0);
    let (_, area) = split_top(area, area.height.saturating_sub(lines.len() as u16));
    let (area, _) = split_left(area, width as u16 + 2);
    canvas.clear(area);
    let padded = |text: Line| {
        ink(badge(style), format!(" {text}{} ", " ".repeat(width - text.width()))).into()
    };
    canvas.lines(area, lines.into_iter().map(padded));
}
