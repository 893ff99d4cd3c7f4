//! Agents or steps from left to right, in the order in which work flows. Each branch has a row:
//!
//! ```text
//! intake ┬─► extractor ──► validator ◄─► corrector ──► (payment)
//!        ╰─► saga ◄─► payment
//! ```

use std::collections::VecDeque;

use ratatui::layout::Rect;
use ratatui::style::Style;
use ratatui::text::{Line, Span};

use crate::console::theme::{Theme, badge};
use crate::console::tree::{Edge, Tree};
use crate::console::widgets::text::{BOLD, elide, ink};
use crate::console::widgets::{Canvas, row_of, split_left, split_top};
use crate::model::text::counted;

/// The width of an arrow with a space on each side.
const ARROW_WIDTH: usize = 5;
/// With more arrows than this, an arrow that is not part of the tree is drawn only while selected.
const MAX_ARROWS_IN_FULL: usize = 60;

pub struct Node {
    pub name: String,
    /// A symbol before the name, and the style of the whole node.
    pub mark: Option<(char, Style)>,
    pub is_selected: bool,
}

pub struct Arrow {
    pub edge: Edge,
    /// `None` for an ordinary arrow.
    pub style: Option<Style>,
    pub in_loop: bool,
    pub is_selected: bool,
}

struct Piece {
    row: usize,
    column: usize,
    text: Span<'static>,
}

struct Layout<'a> {
    theme: &'a Theme,
    nodes: &'a [Node],
    arrows: &'a [Arrow],
    tree: Tree,
    width: usize,
    pieces: Vec<Piece>,
    /// The column of each line that joins branches, and its first and last row.
    trunks: Vec<(usize, usize, usize)>,
    /// The nodes whose children did not fit to their right. Each is drawn again on a new row.
    continued: VecDeque<usize>,
    selected_row: usize,
    has_references: bool,
}

impl<'a> Layout<'a> {
    /// Returns the number of rows used.
    fn place_all(&mut self) -> usize {
        let mut rows = 0;
        for root in self.tree.order.clone() {
            if self.tree.reached_by[root].is_none() {
                rows = self.place(root, rows, 0);
            }
            while let Some(node) = self.continued.pop_front() {
                self.pieces
                    .push(Piece { row: rows, column: 0, text: ink(self.theme.muted, "…") });
                rows = self.place(node, rows, 2);
            }
        }
        rows
    }

    fn label(&self, node: usize) -> Span<'static> {
        let Node { name, mark, is_selected } = &self.nodes[node];
        let name = elide(name, self.width / 3);
        let style = mark.map_or(BOLD, |(_, style)| style.patch(BOLD));
        let text = mark.map_or(name.to_string(), |(sign, _)| format!("{sign} {name}"));
        ink(if *is_selected { badge(style) } else { style }, text)
    }

    fn is_branch(&self, arrow: usize) -> bool {
        self.tree.reached_by[self.arrows[arrow].edge.to] == Some(arrow)
    }

    /// The arrows that leave `node`, except the one back to its parent.
    fn onward(&self, node: usize) -> Vec<usize> {
        let parent = self.tree.reached_by[node].map(|arrow| self.arrows[arrow].edge.from);
        let is_drawn = |arrow: &usize| {
            let Arrow { edge, is_selected, .. } = self.arrows[*arrow];
            let has_room = is_selected || self.arrows.len() <= MAX_ARROWS_IN_FULL;
            self.is_branch(*arrow) || (has_room && Some(edge.to) != parent)
        };
        let mut onward: Vec<_> =
            self.tree.outgoing[node].iter().copied().filter(is_drawn).collect();
        onward.sort_by_key(|arrow| !self.is_branch(*arrow));
        onward
    }

    /// Places `node` and its descendants. Returns the first row below them.
    fn place(&mut self, node: usize, row: usize, column: usize) -> usize {
        let (label, onward) = (self.label(node), self.onward(node));
        let end = column + label.width();
        self.pieces.push(Piece { row, column, text: label });
        if self.nodes[node].is_selected {
            self.selected_row = row;
        }
        let widths = onward.iter().map(|arrow| self.label(self.arrows[*arrow].edge.to).width());
        let Some(widest) = widths.max() else { return row + 1 };
        // Two more cells are for an ellipsis, or for brackets.
        if column > 2 && end + ARROW_WIDTH + widest + 2 > self.width {
            self.pieces.push(Piece { row, column: end + 1, text: ink(self.theme.muted, "…") });
            self.continued.push_back(node);
            return row + 1;
        }
        let mut next = row;
        for (number, arrow) in onward.iter().enumerate() {
            let joint = match (number == 0, number + 1 == onward.len()) {
                (true, true) => None,
                (true, false) => Some('┬'),
                (false, false) => Some('├'),
                (false, true) => {
                    self.trunks.push((end + 1, row, next));
                    Some('╰')
                }
            };
            next = self.place_arrow(*arrow, joint, next, end);
        }
        next
    }

    /// Places an arrow and what it leads to. Returns the first row below them.
    fn place_arrow(&mut self, number: usize, joint: Option<char>, row: usize, end: usize) -> usize {
        let (theme, arrows): (_, &'a [Arrow]) = (self.theme, self.arrows);
        let Edge { from, to, .. } = arrows[number].edge;
        let returning = self.tree.outgoing[to].iter().map(|arrow| &arrows[*arrow]);
        let back = returning.filter(|_| self.is_branch(number)).find(|it| it.edge.to == from);
        let both = || [&arrows[number]].into_iter().chain(back);
        let (in_loop, is_selected) =
            (both().any(|arrow| arrow.in_loop), both().any(|arrow| arrow.is_selected));
        let line = if is_selected { '━' } else { '─' };
        let shaft = if in_loop { '↻' } else { line };
        let glyphs = match (joint, back) {
            (None, None) => [line, shaft],
            (None, Some(_)) => ['◄', shaft],
            (Some(joint), Some(_)) if !in_loop => [joint, '◄'],
            (Some(joint), _) => [joint, shaft],
        };
        let mut style = both().find_map(|arrow| arrow.style).unwrap_or(theme.muted);
        if is_selected {
            (style, self.selected_row) = (theme.key(), row);
        }
        let text = ink(style, format!("{}{}►", glyphs[0], glyphs[1]));
        self.pieces.push(Piece { row, column: end + 1, text });
        if self.is_branch(number) {
            return self.place(to, row, end + ARROW_WIDTH);
        }
        let text = ink(theme.muted, format!("({})", elide(&self.nodes[to].name, self.width / 3)));
        self.pieces.push(Piece { row, column: end + ARROW_WIDTH, text });
        self.has_references = true;
        row + 1
    }

    /// `area` shows the lines from `top` on, and each row takes `pitch` lines.
    fn draw(self, canvas: &mut Canvas, area: Rect, top: usize, pitch: usize) {
        let in_sight = top..top + usize::from(area.height);
        for (column, first, last) in self.trunks {
            for line in (first * pitch + 1).max(top)..(last * pitch).min(in_sight.end) {
                canvas.put(area, column as u16, (line - top) as u16, '│', self.theme.muted);
            }
        }
        for Piece { row, column, text } in self.pieces {
            if in_sight.contains(&(row * pitch)) {
                let line = row_of(area, (row * pitch - top) as u16);
                canvas.text(split_left(line, column as u16).1, text);
            }
        }
    }
}

pub struct Diagram<'a> {
    pub title: &'a str,
    pub note: &'a str,
    pub nodes: &'a [Node],
    pub arrows: &'a [Arrow],
    /// The node at which work comes in, if that is known.
    pub entry: Option<usize>,
    /// A key hint for the end of the panel's footnote.
    pub hint: Line<'static>,
}

impl Diagram<'_> {
    /// Draws in at most half of `area`, and returns the rest. If the diagram does not fit, it shows
    /// the part around the selection.
    pub fn draw(self, canvas: &mut Canvas, area: Rect) -> Rect {
        let Self { title, note, nodes, arrows, entry, hint } = self;
        let (theme, edges) = (canvas.theme, arrows.iter().map(|it| it.edge).collect::<Vec<_>>());
        let mut layout = Layout {
            theme,
            nodes,
            arrows,
            tree: Tree::span(nodes.len(), &edges, entry),
            width: area.width.saturating_sub(4).into(),
            pieces: Vec::new(),
            trunks: Vec::new(),
            continued: VecDeque::new(),
            selected_row: 0,
            has_references: false,
        };
        let (rows, room) = (layout.place_all(), usize::from(area.height / 2).saturating_sub(2));
        let is_roomy = 2 * rows < room * 4 / 5;
        let shown = if is_roomy { 2 * rows + 1 } else { rows.min(room) };
        let (own, rest) = split_top(area, shown as u16 + 2);
        let inner = canvas.panel(own, title, note);
        let (hidden, mut footnote) = (rows.saturating_sub(shown), Line::default());
        if hidden > 0 {
            let text = format!("move the cursor to see {}", counted(hidden as u64, "more row"));
            footnote.push_span(ink(theme.warning, text));
        } else if layout.has_references {
            footnote.push_span(ink(theme.muted, "(name) is drawn elsewhere"));
        }
        footnote.extend((footnote.width() > 0 && hint.width() > 0).then(|| ink(theme.muted, "  ")));
        footnote.extend(hint);
        canvas.footnote(own, footnote);
        let top = layout.selected_row.saturating_sub(shown / 2).min(hidden);
        canvas.scrollbar(inner, top, shown, rows);
        let pitch = 1 + usize::from(is_roomy);
        layout.draw(canvas, split_top(inner, u16::from(is_roomy)).1, top, pitch);
        rest
    }
}
