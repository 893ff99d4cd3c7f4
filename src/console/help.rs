//! `?`: what the marks mean, and the keys that work here.

use ratatui::layout::Rect;
use ratatui::text::Line;

use super::actions::{Action, Powers, Scope, bindings};
use super::theme::Theme;
use super::widgets::text::{BOLD, ink, line, plain, wrap};
use super::widgets::{Canvas, Scroll};

const COLUMN_WIDTH: u16 = 68;
const KEYS_WIDTH: usize = 19;
const ABOUT: &str = "faultdeck watches the events that agents exchange. Arm a fault, see what \
                     breaks, and open the finding for its evidence.";

pub fn draw(canvas: &mut Canvas, over: Rect, scope: Scope, powers: Powers, scroll: &mut Scroll) {
    let sections = sections(canvas.theme, scope, powers);
    let total: usize = sections.iter().map(Vec::len).sum();
    let mut columns = [Vec::new(), Vec::new()];
    let has_two = over.width >= 2 * COLUMN_WIDTH + 4;
    for section in sections {
        let second =
            has_two && (!columns[1].is_empty() || columns[0].len() + section.len() / 2 > total / 2);
        columns[usize::from(second)].extend(section);
    }
    let width = if has_two { 2 * COLUMN_WIDTH + 4 } else { COLUMN_WIDTH + 12 };
    let height = columns[0].len().max(columns[1].len());
    let inner = canvas.dialog(over, (width, height as u16 + 1), "Help", canvas.theme.accent);
    let [left, right] = columns;
    let rows = (0..height - 1).map(|row| {
        let mut text = left.get(row).cloned().unwrap_or_default();
        if let Some(more) = right.get(row) {
            text.push_span(plain(
                " ".repeat(usize::from(COLUMN_WIDTH).saturating_sub(text.width())),
            ));
            text.extend(more.clone());
        }
        text
    });
    scroll.draw_with_hint(canvas, inner, rows.collect(), [1, -1].map(Action::Move));
}

fn sections(theme: &Theme, scope: Scope, powers: Powers) -> Vec<Vec<Line<'static>>> {
    let mut about = wrap(plain(ABOUT), COLUMN_WIDTH - 2, 0);
    let marks = [
        ("◆", theme.fault, "fault"),
        ("▲", theme.finding, "finding"),
        ("↻", theme.finding, "loop"),
        ("×", theme.fault, "error"),
        ("⚑", theme.good, "bookmark"),
    ];
    about.push(
        marks
            .into_iter()
            .flat_map(|(mark, style, name)| [ink(style, mark), plain(format!(" {name}   "))])
            .collect(),
    );
    let (mut sections, mut current) = (vec![about], None);
    for binding in bindings(scope).filter(|binding| binding.is_allowed(powers)) {
        if current.replace(binding.scope) != Some(binding.scope) {
            let title = if binding.scope == scope { "This view" } else { binding.scope.title() };
            sections.push(vec![ink(BOLD, title).into()]);
        }
        let keys = binding.keys().take(2).collect::<Vec<_>>().join("  ");
        let keys = ink(theme.key(), format!("  {keys:<0$}", KEYS_WIDTH - 2));
        if let Some(section) = sections.last_mut() {
            section.push(line([keys, plain(binding.help)]));
        }
    }
    for section in &mut sections {
        section.push(Line::default());
    }
    sections
}
