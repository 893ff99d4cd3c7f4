//! A cursor in a list whose rows change, and a scroll position in a long text.

use ratatui::layout::{Margin, Rect};
use ratatui::text::Line;

use super::text::{ink, line};
use super::{Canvas, Sort, split_top};
use crate::console::actions::{Action, key_for};

/// The cursor tracks its row by key, so it stays on that row when others are added or removed.
pub struct Cursor<K> {
    keys: Vec<K>,
    index: usize,
    first: usize,
    page: usize,
    was_moved: bool,
}

impl<K> Default for Cursor<K> {
    fn default() -> Self {
        Self { keys: Vec::new(), index: 0, first: 0, page: 1, was_moved: false }
    }
}

impl<K: PartialEq> Cursor<K> {
    /// Starts on the row with this key, which the first frame scrolls to the middle.
    pub fn on(key: K) -> Self {
        Self { keys: vec![key], page: 0, ..Self::default() }
    }

    pub fn set_rows(&mut self, keys: impl IntoIterator<Item = K>) {
        let keys: Vec<K> = keys.into_iter().collect();
        let moved = self.key().and_then(|key| keys.iter().position(|other| other == key));
        self.index = moved.unwrap_or(self.index).min(keys.len().saturating_sub(1));
        self.keys = keys;
    }

    /// For a list that grows at both ends: until the user moves the cursor, it stays at the top.
    pub fn set_rows_from_top(&mut self, keys: impl IntoIterator<Item = K>) {
        if !self.was_moved {
            self.keys.clear();
            self.index = 0;
        }
        self.set_rows(keys);
    }

    pub fn key(&self) -> Option<&K> {
        self.keys.get(self.index)
    }

    pub fn move_to(&mut self, key: &K) {
        if let Some(index) = self.keys.iter().position(|other| other == key) {
            self.act(Action::Row(index));
        }
    }

    pub fn index(&self) -> usize {
        self.index
    }

    /// Returns whether `action` was a movement.
    pub fn act(&mut self, action: Action) -> bool {
        let Some(index) = moved(self.index, self.page, action) else { return false };
        self.index = index.min(self.keys.len().saturating_sub(1));
        self.was_moved = true;
        true
    }

    /// Like [`Self::act`], but also handles the sort keys, which move the cursor to the top.
    pub fn act_sorted(&mut self, action: Action, sort: &mut Sort) {
        if sort.act(action) {
            *self = Self::default();
        }
        self.act(action);
    }

    /// Scrolls to the cursor and makes the visible rows clickable. Returns each one's index and
    /// area.
    pub fn rows(&mut self, canvas: &mut Canvas, area: Rect, height: u16) -> Vec<(usize, Rect)> {
        let page = usize::from(area.height / height).max(1);
        if std::mem::replace(&mut self.page, page) == 0 {
            self.first = self.index.saturating_sub(page / 2);
        }
        let last_page = self.keys.len().saturating_sub(self.page);
        self.first =
            self.first.min(last_page).clamp((self.index + 1).saturating_sub(self.page), self.index);
        canvas.scrollbar(area, self.first, self.page, self.keys.len());
        let mut rest = area;
        let place = |index| {
            let row;
            (row, rest) = split_top(rest, height);
            canvas.spots.push((row, self.click_on(index)));
            (index, row)
        };
        (self.first..self.keys.len()).take(self.page).map(place).collect()
    }

    fn click_on(&self, index: usize) -> Action {
        if index == self.index { Action::Open } else { Action::Row(index) }
    }

    /// Draws a list whose rows vary in height. Only the rows near the cursor are laid out.
    pub fn paragraphs(
        &mut self,
        canvas: &mut Canvas,
        area: Rect,
        lines_of: impl Fn(usize) -> Vec<Line<'static>>,
    ) {
        let Some(last) = self.keys.len().checked_sub(1) else { return };
        // The earliest first row that leaves row `end` fully visible.
        let start_for = |end: usize| {
            let mut used = 0;
            let fitting = (0..=end).rev().take_while(|index| {
                used += lines_of(*index).len();
                used <= usize::from(area.height)
            });
            fitting.last().unwrap_or(end)
        };
        if self.page == 0 {
            self.first = start_for(last.min(self.index + 3));
        }
        self.first = self.first.min(start_for(last)).clamp(start_for(self.index), self.index);
        let (mut rest, mut shown) = (area, 0);
        for index in self.first..=last {
            if rest.is_empty() {
                break;
            }
            let lines = lines_of(index);
            shown += usize::from(lines.len() <= usize::from(rest.height));
            let place;
            (place, rest) = split_top(rest, lines.len() as u16);
            canvas.spots.push((place, self.click_on(index)));
            canvas.lines(place, lines);
            if index == self.index {
                canvas.select(split_top(place, 1).0);
            }
        }
        self.page = shown.max(1);
        canvas.scrollbar(area, self.first, self.page, self.keys.len());
    }

    /// Draws each visible row with `draw`, and highlights the selected one.
    pub fn list(
        &mut self,
        canvas: &mut Canvas,
        area: Rect,
        mut draw: impl FnMut(&mut Canvas, usize, Rect),
    ) {
        for (index, row) in self.rows(canvas, area, 1) {
            draw(canvas, index, row);
            if index == self.index {
                canvas.select(row);
            }
        }
    }
}

fn moved(from: usize, page: usize, action: Action) -> Option<usize> {
    match action {
        Action::Move(rows) => Some(from.saturating_add_signed(rows)),
        Action::Page(pages) => Some(from.saturating_add_signed(pages * page as isize)),
        Action::First => Some(0),
        Action::Last => Some(usize::MAX),
        Action::Row(index) => Some(index),
        _ => None,
    }
}

#[derive(Default)]
pub struct Scroll {
    first: usize,
    page: usize,
}

impl Scroll {
    /// Scrolls a text that fills the view. Returns whether `action` was a movement.
    pub fn act(&mut self, action: Action) -> bool {
        let action =
            if let Action::ScrollDetail(rows) = action { Action::Move(rows) } else { action };
        moved(self.first, self.page, action).map(|first| self.first = first).is_some()
    }

    /// Scrolls the detail pane of a list. The pane returns to its top when the list's cursor moves.
    pub fn act_beside_list(&mut self, action: Action) {
        if let Action::ScrollDetail(_) = action {
            self.act(action);
        } else if moved(0, 0, action).is_some() {
            self.first = 0;
        }
    }

    /// Draws the lines. If they do not fit, the panel's border names the keys that scroll.
    pub fn draw_with_hint(
        &mut self,
        canvas: &mut Canvas,
        area: Rect,
        lines: Vec<Line<'static>>,
        keys: [Action; 2],
    ) {
        if lines.len() > usize::from(area.height) && !area.is_empty() {
            let [down, up] = keys.map(key_for);
            let hint = [
                ink(canvas.theme.key(), format!("{down} {up}")),
                ink(canvas.theme.muted, " scroll"),
            ];
            canvas.footnote(area.outer(Margin::new(2, 1)), line(hint));
        }
        self.draw(canvas, area, lines);
    }

    pub fn draw_beside_list(&mut self, canvas: &mut Canvas, area: Rect, lines: Vec<Line<'static>>) {
        self.draw_with_hint(canvas, area, lines, [3, -3].map(Action::ScrollDetail));
    }

    pub fn draw(&mut self, canvas: &mut Canvas, area: Rect, lines: Vec<Line<'static>>) {
        self.page = area.height.into();
        self.first = self.first.min(lines.len().saturating_sub(self.page));
        canvas.scrollbar(area, self.first, self.page, lines.len());
        canvas.spots.push((area, Action::ScrollDetail(0)));
        canvas.lines(area, lines.into_iter().skip(self.first));
    }
}
