//! Table columns, which are hidden in a set order when the terminal is too narrow.

use ratatui::layout::Rect;
use ratatui::text::Line;

use super::text::{elide, ink};
use super::{Canvas, Sort, split_left, split_top};

/// From this width on, the gap between columns is wider.
const ROOMY: u16 = 110;

#[derive(Clone, Copy)]
pub struct Column {
    title: &'static str,
    width: u16,
    right: bool,
    grows: bool,
    /// The columns with the highest number are hidden first, together. One with 0 is never hidden.
    shed: u8,
}

impl Column {
    pub const fn left(title: &'static str, width: u16) -> Self {
        Self { title, width, right: false, grows: false, shed: 0 }
    }

    pub const fn right(title: &'static str, width: u16) -> Self {
        Self { right: true, ..Self::left(title, width) }
    }

    /// A column that takes the width that the others leave, and at least `width`.
    pub const fn rest(title: &'static str, width: u16) -> Self {
        Self { grows: true, ..Self::left(title, width) }
    }

    /// As wide as the widest of `names`, up to `limit`.
    pub fn fitting<'a>(
        title: &'static str,
        names: impl Iterator<Item = &'a str>,
        limit: u16,
    ) -> Self {
        let widest = names.chain([title]).map(unicode_width::UnicodeWidthStr::width).max();
        Self::left(title, widest.unwrap_or(0).min(limit.into()) as u16)
    }

    pub const fn wider(self, by: u16) -> Self {
        Self { width: self.width + by, ..self }
    }

    pub const fn shed(self, order: u8) -> Self {
        Self { shed: order, ..self }
    }
}

pub struct Grid<const N: usize> {
    columns: [Column; N],
    gap: u16,
    sort: Sort,
}

impl<const N: usize> Grid<N> {
    pub fn new(mut columns: [Column; N], width: u16) -> Self {
        let gap = if width < ROOMY { 1 } else { 2 };
        let needed = |columns: &[Column]| {
            let widths = columns.iter().filter(|column| column.width > 0);
            widths.map(|column| column.width + gap).sum::<u16>().saturating_sub(gap)
        };
        while needed(&columns) > width {
            let shown = columns.iter().filter(|column| column.width > 0);
            let Some(highest @ 1..) = shown.map(|column| column.shed).max() else { break };
            for column in columns.iter_mut().filter(|column| column.shed == highest) {
                column.width = 0;
            }
        }
        let spare = width.saturating_sub(needed(&columns));
        if let Some(column) = columns.iter_mut().find(|column| column.grows && column.width > 0) {
            column.width += spare;
        }
        Self { columns, gap, sort: Sort::default() }
    }

    /// Highlights the heading of the column that the rows are sorted by.
    pub fn sorted(self, sort: Sort) -> Self {
        Self { sort, ..self }
    }

    /// The part of `area` that belongs to a column. It is empty if the column is hidden.
    pub fn cell(&self, area: Rect, index: usize) -> Rect {
        let before = self.columns[..index].iter().filter(|column| column.width > 0);
        let (_, rest) = split_left(area, before.map(|column| column.width + self.gap).sum());
        split_left(rest, self.columns[index].width).0
    }

    /// Returns the room below the headings.
    pub fn heading(&self, canvas: &mut Canvas, area: Rect) -> Rect {
        let theme = canvas.theme;
        let style =
            |title| if self.sort.column() == Some(title) { theme.key() } else { theme.muted };
        self.row(canvas, area, self.columns.map(|column| ink(style(column.title), column.title)));
        split_top(area, 1).1
    }

    pub fn row(&self, canvas: &mut Canvas, row: Rect, cells: [impl Into<Line<'static>>; N]) {
        for (index, text) in cells.into_iter().enumerate() {
            let (cell, column, mut text) =
                (self.cell(row, index), self.columns[index], text.into());
            if let [name] = &mut text.spans[..]
                && !column.grows
            {
                name.content = elide(&name.content, cell.width.into()).into_owned().into();
            }
            if column.right {
                canvas.text_right(cell, text);
            } else {
                canvas.text(cell, text);
            }
        }
    }
}
