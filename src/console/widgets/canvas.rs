//! One frame being drawn. Nothing here can draw outside the area that it is given.

use ratatui::buffer::Buffer;
use ratatui::layout::{Margin, Rect};
use ratatui::style::{Modifier, Style};
use ratatui::text::Line;
use ratatui::widgets::{Block, BorderType, Clear, Widget};

use super::text::{BOLD, ink, plain, wrap};
use crate::console::actions::Action;
use crate::console::theme::Theme;

/// From this width on, a detail pane is beside its list instead of below it.
const SIDE_BY_SIDE: u16 = 140;

pub struct Canvas<'a> {
    buffer: &'a mut Buffer,
    pub theme: &'a Theme,
    /// The clickable areas and their actions. Where two overlap, the later one wins.
    pub spots: Vec<(Rect, Action)>,
}

impl<'a> Canvas<'a> {
    pub fn new(buffer: &'a mut Buffer, theme: &'a Theme) -> Self {
        buffer.set_style(buffer.area, theme.page);
        Self { buffer, theme, spots: Vec::new() }
    }

    pub fn put(&mut self, area: Rect, column: u16, row: u16, glyph: char, style: Style) {
        if column < area.width
            && row < area.height
            && let Some(cell) = self.buffer.cell_mut((area.x + column, area.y + row))
        {
            cell.set_char(glyph).set_style(style);
        }
    }

    /// Draws on the first row of `area`, with an ellipsis if the text is cut. Returns the rest of
    /// the row.
    pub fn text(&mut self, area: Rect, text: impl Into<Line<'static>>) -> Rect {
        let (area, text) = (row_of(area, 0).intersection(self.buffer.area), text.into());
        if area.is_empty() {
            return area;
        }
        let cut = text.width() > usize::from(area.width);
        let (end, _) = self.buffer.set_line(area.x, area.y, &text, area.width - u16::from(cut));
        // ratatui resets the second cell of a wide character, so its background is set again here.
        for x in area.x..end {
            let cell = &mut self.buffer[(x, area.y)];
            if cell.bg == ratatui::style::Color::Reset {
                cell.bg = self.theme.page.bg.unwrap_or(cell.bg);
            }
        }
        if cut {
            self.put(area, end - area.x, 0, '…', self.theme.muted);
        }
        split_left(area, end - area.x + u16::from(cut)).1
    }

    /// Draws right-aligned text. Returns the part of the row to its left.
    pub fn text_right(&mut self, area: Rect, text: impl Into<Line<'static>>) -> Rect {
        let text = text.into();
        let (rest, own) =
            split_left(area, usize::from(area.width).saturating_sub(text.width()) as u16);
        self.text(own, text);
        rest
    }

    /// Text that does `action` when clicked.
    pub fn button(&mut self, area: Rect, text: impl Into<Line<'static>>, action: Action) -> Rect {
        let rest = self.text(area, text);
        self.spots.push((
            Rect { width: area.width.saturating_sub(rest.width), ..row_of(area, 0) },
            action,
        ));
        rest
    }

    pub fn lines(&mut self, area: Rect, lines: impl IntoIterator<Item = Line<'static>>) {
        for (row, line) in area.rows().zip(lines) {
            self.text(row, line);
        }
    }

    /// A titled frame. Returns the room inside it.
    pub fn panel(&mut self, area: Rect, title: &str, note: &str) -> Rect {
        self.framed(area, title, note, self.theme.border)
    }

    fn framed(&mut self, area: Rect, title: &str, note: &str, border: Style) -> Rect {
        Block::bordered()
            .border_type(BorderType::Rounded)
            .border_style(border)
            .render(area, self.buffer);
        let mut heading = Line::from(ink(BOLD.patch(self.theme.page), format!(" {title} ")));
        if !note.is_empty() {
            heading.push_span(ink(self.theme.muted, format!("{note} ")));
        }
        self.text(area.inner(Margin::new(1, 0)), heading);
        area.inner(Margin::new(2, 1))
    }

    /// Writes at the right end of the top border of the panel that takes up `area`. A title that
    /// reaches under the text is ended with an ellipsis.
    pub fn headnote(&mut self, area: Rect, text: impl Into<Line<'static>>) {
        let rest = self.text_right(area.inner(Margin::new(1, 0)), text);
        let before = self.buffer.cell((rest.right().saturating_sub(1), rest.y));
        if before.is_some_and(|cell| !matches!(cell.symbol(), "─" | "╭" | "╮")) {
            self.put(rest, rest.width.saturating_sub(1), 0, '…', self.theme.muted);
        }
    }

    /// Writes on the lower edge of the panel that takes up `area`.
    pub fn footnote(&mut self, area: Rect, mut text: Line<'static>) {
        if area.height > 1 && text.width() > 0 {
            text.spans.insert(0, plain(" "));
            text.push_span(plain(" "));
            self.text_right(row_of(area.inner(Margin::new(1, 0)), area.height - 1), text);
        }
    }

    pub fn clear(&mut self, area: Rect) {
        Clear.render(area, self.buffer);
        self.buffer.set_style(area, self.theme.page);
    }

    /// Draws a panel in the middle of `over`, and disables clicks on everything drawn before it.
    pub fn dialog(&mut self, over: Rect, size: (u16, u16), title: &str, border: Style) -> Rect {
        let (width, height) = (size.0.min(over.width), size.1.min(over.height));
        let (x, y) = (over.x + (over.width - width) / 2, over.y + (over.height - height) / 2);
        let area = Rect { x, y, width, height };
        self.spots.clear();
        self.clear(area);
        self.framed(area, title, "", border)
    }

    /// Says why there is nothing here, and what to do next.
    pub fn empty(&mut self, area: Rect, why: &str, next: &str) {
        let width = area.width.min(72);
        let mut lines = wrap(ink(BOLD, why), width, 0);
        lines.extend(wrap(ink(self.theme.muted, next), width, 0));
        let (_, area) = split_top(area, area.height.saturating_sub(lines.len() as u16) / 2);
        for (row, line) in area.rows().zip(lines) {
            self.text(split_left(row, row.width.saturating_sub(line.width() as u16) / 2).1, line);
        }
    }

    /// Highlights a row of a panel as the one under the cursor. Call it after drawing the row.
    pub fn select(&mut self, row: Rect) {
        if row.is_empty() {
            return;
        }
        let style = match self.theme.selection {
            Some(tint) => Style::new().bg(tint),
            None => Style::reset().patch(self.theme.page).add_modifier(Modifier::REVERSED),
        };
        self.buffer.set_style(row, style);
        self.put(Rect { x: row.x.saturating_sub(1), ..row }, 0, 0, '▌', self.theme.accent);
    }

    /// Draws a scrollbar on the right border of the panel around `inner`, if `total` rows do not
    /// fit.
    pub fn scrollbar(&mut self, inner: Rect, first: usize, shown: usize, total: usize) {
        let height = usize::from(inner.height);
        if total > shown && height > 0 {
            let length = (height * shown / total).max(1);
            let start = (height - length) * first.min(total - shown) / (total - shown);
            let edge = Rect { x: inner.right() + 1, width: 1, ..inner };
            for row in start..start + length {
                self.put(edge, 0, row as u16, '┃', self.theme.muted);
            }
        }
    }
}

/// Empty if `area` has no such row.
pub fn row_of(area: Rect, row: u16) -> Rect {
    split_top(split_top(area, row).1, 1).0
}

pub fn split_top(area: Rect, height: u16) -> (Rect, Rect) {
    let height = height.min(area.height);
    (Rect { height, ..area }, Rect { y: area.y + height, height: area.height - height, ..area })
}

pub fn split_left(area: Rect, width: u16) -> (Rect, Rect) {
    let width = width.min(area.width);
    (Rect { width, ..area }, Rect { x: area.x + width, width: area.width - width, ..area })
}

/// Splits `area` into a list and a detail pane. The pane is `rows` high if it goes below the list.
pub fn split_detail(area: Rect, rows: u16) -> (Rect, Rect) {
    if area.width >= SIDE_BY_SIDE {
        split_left(area, area.width / 5 * 3)
    } else {
        split_top(area, area.height.saturating_sub(rows).max(6))
    }
}
