//! Agents or steps in a column, in the order of flow. An edge to the next one goes straight down; other
//! edges go round, forwards on the right and backwards on the left.

use std::collections::HashMap;

use ratatui::layout::Rect;
use ratatui::style::Style;
use ratatui::text::Line;
use unicode_width::UnicodeWidthStr;

use crate::console::widgets::text::{BOLD, ink};
use crate::console::widgets::{Canvas, row_of, split_left};

const UP: usize = 1;
const DOWN: usize = 2;
const LEFT: usize = 4;
const RIGHT: usize = 8;
/// By the sum of the directions in which a cell's lines leave it.
const JOINTS: [char; 16] =
    [' ', '│', '│', '│', '─', '╯', '╮', '┤', '─', '╰', '╭', '├', '─', '┴', '┬', '┼'];

pub struct Node {
    pub name: String,
    /// A sign before the name, whose style the whole node takes.
    pub mark: Option<(char, Style)>,
}

pub struct Arrow {
    /// The places of the nodes that it leads from and to.
    pub ends: (usize, usize),
    /// Absent if there is nothing special about it.
    pub style: Option<Style>,
    /// Only an arrow that goes straight down has room for it.
    pub label: Line<'static>,
    pub is_selected: bool,
}

/// Coordinates are of the whole diagram, of which `area` shows the part from `top` on.
struct Sheet {
    area: Rect,
    top: i32,
    lines: HashMap<(i32, i32), usize>,
    /// Whether a node is a box of three rows, not a name on one.
    boxed: bool,
    pitch: i32,
    left: i32,
    width: i32,
}

impl Sheet {
    fn middle_of(&self, node: usize) -> i32 {
        node as i32 * self.pitch + i32::from(self.boxed)
    }

    fn put(&self, canvas: &mut Canvas, x: i32, y: i32, glyph: char, style: Style) {
        if let (Ok(x), Ok(y)) = (u16::try_from(x), u16::try_from(y - self.top)) {
            canvas.put(self.area, x, y, glyph, style);
        }
    }

    fn join(&mut self, canvas: &mut Canvas, x: i32, y: i32, directions: usize, style: Style) {
        if (self.top..self.top + i32::from(self.area.height)).contains(&y) {
            let joint = self.lines.entry((x, y)).or_default();
            *joint |= directions;
            let glyph = JOINTS[*joint];
            self.put(canvas, x, y, glyph, style);
        }
    }

    fn row_from(&self, x: i32, y: i32) -> Rect {
        let row = u16::try_from(y - self.top).unwrap_or(u16::MAX);
        split_left(row_of(self.area, row), x.max(0) as u16).1
    }

    fn draw_node(&mut self, canvas: &mut Canvas, node: usize, Node { name, mark }: &Node) {
        let (theme, y) = (canvas.theme, self.middle_of(node));
        if y + 1 < self.top || y > self.top + i32::from(self.area.height) {
            return;
        }
        let (border, ink_style) = mark.map_or((theme.muted, theme.page), |(_, it)| (it, it));
        let (left, right) = (self.left, self.left + self.width - 1);
        if self.boxed {
            for (row, inward) in [(y - 1, DOWN), (y + 1, UP)] {
                (left + 1..right).for_each(|x| self.join(canvas, x, row, LEFT | RIGHT, border));
                self.join(canvas, left, row, inward | RIGHT, border);
                self.join(canvas, right, row, inward | LEFT, border);
            }
        }
        self.put(canvas, left, y, if self.boxed { '│' } else { '[' }, border);
        self.put(canvas, right, y, if self.boxed { '│' } else { ']' }, border);
        let name = mark.map_or(name.clone(), |(sign, _)| format!("{sign} {name}"));
        let name = ink(ink_style.patch(BOLD), name);
        let (inside, _) = split_left(self.row_from(left + 1, y), (self.width - 2).max(0) as u16);
        canvas
            .text(split_left(inside, inside.width.saturating_sub(name.width() as u16) / 2).1, name);
    }

    /// Returns the row for its label.
    fn draw_straight(&mut self, canvas: &mut Canvas, from: usize, style: Style) -> Rect {
        let (x, reach) = (self.left + self.width / 2, 1 + i32::from(self.boxed));
        let (first, last) = (self.middle_of(from) + reach, self.middle_of(from + 1) - reach);
        (first..last).for_each(|y| self.join(canvas, x, y, UP | DOWN, style));
        self.put(canvas, x, last, '▼', style);
        self.row_from(x + 2, i32::midpoint(first, last))
    }

    fn draw_round(
        &mut self,
        canvas: &mut Canvas,
        (from, to): (usize, usize),
        lane: i32,
        style: Style,
    ) {
        let (start, end) = (self.middle_of(from), self.middle_of(to));
        let (port, x, inward, head) = if to > from {
            let port = self.left + self.width;
            (port, port + 2 + 2 * lane, LEFT, '◄')
        } else {
            (self.left - 1, self.left - 3 - 2 * lane, RIGHT, '►')
        };
        let (upper, lower) = (start.min(end), start.max(end));
        for y in (upper + 1).max(self.top)..lower.min(self.top + i32::from(self.area.height)) {
            self.join(canvas, x, y, UP | DOWN, style);
        }
        for (y, onward) in [(upper, DOWN), (lower, UP)] {
            (port.min(x) + 1..port.max(x))
                .for_each(|x| self.join(canvas, x, y, LEFT | RIGHT, style));
            self.join(canvas, x, y, onward | inward, style);
        }
        if !self.lines.contains_key(&(port, start)) {
            self.put(canvas, port, start, '─', style);
        }
        self.lines.insert((port, end), 0);
        self.put(canvas, port, end, head, style);
    }
}

/// A lane for each edge that goes round, nearer for shorter ones. Edges from one node share theirs,
/// and those past `limit` get none.
fn assign_lanes(ends: &[(usize, usize)], limit: usize) -> Vec<Option<i32>> {
    let mut order: Vec<_> =
        (0..ends.len()).filter(|index| ends[*index].1.wrapping_sub(ends[*index].0) > 1).collect();
    order.sort_by_key(|index| ends[*index].0.abs_diff(ends[*index].1));
    let mut taken = [vec![Vec::<(usize, usize)>::new(); limit], vec![Vec::new(); limit]];
    let mut lanes = vec![None; ends.len()];
    for index in order {
        let (from, to) = ends[index];
        let side = &mut taken[usize::from(to > from)];
        let is_clear_of = |&(start, end): &(usize, usize)| {
            start == from || start.max(end) < from.min(to) || from.max(to) < start.min(end)
        };
        if let Some(lane) = side.iter().position(|lane| lane.iter().all(is_clear_of)) {
            side[lane].push((from, to));
            lanes[index] = Some(lane as i32);
        }
    }
    lanes
}

/// If it does not fit, the part around the node `in_sight` is shown.
pub fn draw(canvas: &mut Canvas, area: Rect, nodes: &[Node], arrows: &[Arrow], in_sight: usize) {
    let theme = canvas.theme;
    let ends: Vec<_> = arrows.iter().map(|arrow| arrow.ends).collect();
    let (count, height, room) = (nodes.len() as i32, i32::from(area.height), i32::from(area.width));
    let boxed = count * 4 - 1 <= height;
    let node_height = if boxed { 3 } else { 1 };
    let pitch =
        ((height - node_height) / (count - 1).max(1)).clamp(node_height + 1, node_height + 5);
    let widest = nodes.iter().map(|node| node.name.width()).max().unwrap_or(0).min(200) as i32;
    let width = (widest + 6).max(room / 3).min(room - 10).max(4);
    let total = (count - 1) * pitch + node_height;
    let left = (room - width) / 2;
    let mut sheet = Sheet { area, top: 0, lines: HashMap::new(), boxed, pitch, left, width };
    sheet.top = match total - height {
        spare @ ..=0 => spare / 2,
        hidden => (sheet.middle_of(in_sight) - height / 2).clamp(0, hidden),
    };
    for (place, node) in nodes.iter().enumerate() {
        sheet.draw_node(canvas, place, node);
    }

    let limit = ((left - 1) / 2).max(1);
    let lanes = assign_lanes(&ends, limit as usize);
    // What matters most is drawn last, so that it wins where lines meet.
    let mut order: Vec<_> = (0..arrows.len()).collect();
    order.sort_by_key(|index| (arrows[*index].is_selected, arrows[*index].style.is_some()));
    for index in order {
        let (arrow, (from, to)) = (&arrows[index], ends[index]);
        let style =
            if arrow.is_selected { theme.key() } else { arrow.style.unwrap_or(theme.muted) };
        if to == from + 1 {
            let row = sheet.draw_straight(canvas, from, style);
            canvas.text(row, arrow.label.clone().style(style));
        } else if let Some(lane) =
            lanes[index].or((arrow.is_selected && from != to).then_some(limit - 1))
        {
            sheet.draw_round(canvas, (from, to), lane, style);
        }
    }
}
