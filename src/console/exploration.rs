//! The screen of `faultdeck explore`: a map of agents by kinds of fault, which fills in live.

use std::time::Duration;

use anyhow::Result;
use crossterm::event::{Event, KeyCode, KeyEventKind, KeyModifiers};
use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::style::Style;
use ratatui::text::{Line, Span};
use tokio::sync::watch;
use unicode_width::UnicodeWidthStr;

use super::Look;
use super::terminal::Terminal;
use super::theme::{self, Theme};
use super::widgets::text::{BOLD, ink, line, plain, wrap};
use super::widgets::{Canvas, row_of, split_left, split_top, to_ascii};
use crate::explore::{Exploration, Mark};
use crate::model::Measure;
use crate::model::text::{counted, grouped};
use crate::model::time::brief;

const MAX_NAME_WIDTH: usize = 24;
const MIN_COLUMN_WIDTH: usize = 6;
const MAX_COLUMN_WIDTH: usize = 12;
/// The map leaves at least this many rows to what is below it.
const ROWS_BELOW_MAP: u16 = 6;

#[derive(Default)]
struct Screen {
    row: usize,
    column: usize,
    /// The scroll position of a cell's evidence, while that is open.
    scroll: Option<usize>,
}

/// Returns when the user leaves, or the terminal goes away.
pub async fn run(mut progress: watch::Receiver<Exploration>, look: Look) -> Result<()> {
    let (mut terminal, mut screen) = (Terminal::open()?, Screen::default());
    while terminal.draw(|buffer| screen.draw(buffer, &progress.borrow_and_update(), &look))? {
        tokio::select! {
            event = terminal.next_event() => match event {
                Some(Event::Key(key)) if key.kind != KeyEventKind::Release => {
                    let is_control = key.modifiers.contains(KeyModifiers::CONTROL);
                    if key.code == KeyCode::Char(if is_control { 'c' } else { 'q' }) {
                        break;
                    }
                    screen.press(key.code);
                }
                Some(_) => {}
                None => break,
            },
            changed = progress.changed() => changed?,
        }
    }
    Ok(())
}

fn symbol(mark: Mark, theme: &Theme) -> Span<'static> {
    match mark {
        Mark::Untried => ink(theme.muted, "·"),
        Mark::Held => ink(theme.good, "●"),
        Mark::NotJudged => ink(theme.warning, "?"),
        Mark::Broke => ink(theme.fault.patch(BOLD), "×"),
    }
}

impl Screen {
    /// The position may go past the end here. `draw` clamps it.
    fn press(&mut self, key: KeyCode) {
        let step = match key {
            KeyCode::Up | KeyCode::Char('k') => -1,
            KeyCode::Down | KeyCode::Char('j') => 1,
            KeyCode::PageUp => -10,
            KeyCode::PageDown => 10,
            _ => 0,
        };
        match (key, &mut self.scroll) {
            (KeyCode::Enter | KeyCode::Esc, Some(_)) => self.scroll = None,
            (_, Some(scroll)) => *scroll = scroll.saturating_add_signed(step),
            (KeyCode::Enter, None) => self.scroll = Some(0),
            (KeyCode::Left | KeyCode::Char('h'), None) => {
                self.column = self.column.saturating_sub(1);
            }
            (KeyCode::Right | KeyCode::Char('l'), None) => self.column += 1,
            (_, None) => self.row = self.row.saturating_add_signed(step),
        }
    }

    fn draw(&mut self, buffer: &mut Buffer, exploration: &Exploration, look: &Look) {
        let (area, theme) = (buffer.area, &look.theme);
        let canvas = &mut Canvas::new(buffer, theme);
        let (header, rest) = split_top(area, 2);
        let (body, footer) = split_top(rest, rest.height.saturating_sub(1));
        draw_header(canvas, header, exploration);
        let (agents, kinds) = exploration.axes();
        self.row = self.row.min(agents.len().saturating_sub(1));
        self.column = self.column.min(kinds.len().saturating_sub(1));
        let cell = agents.get(self.row).zip(kinds.get(self.column));
        let mut keys = vec![("arrows", "move"), ("enter", "evidence")];
        keys.retain(|_| cell.is_some());
        match (cell, self.scroll.as_mut()) {
            (None, _) if exploration.verdict.is_some() => {
                canvas.empty(body, &exploration.headline(), &exploration.reasons.join(". "));
            }
            (None, _) => canvas.empty(body, "Watching healthy work", &exploration.baseline),
            (Some((agent, kind)), Some(scroll)) => {
                let inner = canvas.panel(body, agent, kind);
                let lines = evidence(exploration, agent, kind, theme).into_iter();
                let lines: Vec<_> = lines.flat_map(|it| wrap(it, inner.width, 4)).collect();
                *scroll = (*scroll).min(lines.len().saturating_sub(inner.height.into()));
                canvas.scrollbar(inner, *scroll, inner.height.into(), lines.len());
                canvas.lines(inner, lines.into_iter().skip(*scroll));
                keys = vec![("arrows", "scroll"), ("esc", "back")];
            }
            (Some(_), None) => {
                let most = body.height.saturating_sub(ROWS_BELOW_MAP).max(5);
                let (map, below) = split_top(body, most.min(agents.len() as u16 + 4));
                self.draw_map(canvas, map, exploration);
                draw_news(canvas, below, exploration);
            }
        }
        keys.push(("q", if exploration.verdict.is_some() { "leave" } else { "stop, and report" }));
        let hint = |(key, action)| {
            [ink(theme.key(), format!(" {key} ")), ink(theme.muted, format!("{action} "))]
        };
        canvas.text(footer, keys.into_iter().flat_map(hint).collect::<Line<'_>>());
        if look.ascii {
            to_ascii(buffer);
        }
        for cell in buffer.content.iter_mut().filter(|_| !look.true_color) {
            (cell.fg, cell.bg) = (theme::indexed(cell.fg), theme::indexed(cell.bg));
        }
    }

    fn draw_map(&self, canvas: &mut Canvas, area: Rect, exploration: &Exploration) {
        let ((agents, kinds), theme) = (exploration.axes(), canvas.theme);
        let title = format!("{} under {}", agents[self.row], kinds[self.column]);
        let inner = canvas.panel(area, "Map", &title);
        let marks = [Mark::Held, Mark::Broke, Mark::NotJudged, Mark::Untried];
        let legend = marks
            .into_iter()
            .flat_map(|it| [symbol(it, theme), ink(theme.muted, format!(" {it}  "))]);
        let others = [
            (theme.fault, "!"),
            (theme.muted, " suspected  "),
            (theme.accent, "►"),
            (theme.muted, " running"),
        ];
        let others = others.map(|(style, text)| ink(style, text));
        canvas.footnote(area, legend.chain(others).collect());

        let name_width =
            agents.iter().map(|it| it.width()).max().unwrap_or(0).min(MAX_NAME_WIDTH) + 1;
        let room = usize::from(inner.width).saturating_sub(name_width);
        let width = (room / kinds.len()).clamp(MIN_COLUMN_WIDTH, MAX_COLUMN_WIDTH);
        let (columns, rows) =
            ((room / width).max(1), usize::from(inner.height.saturating_sub(2)).max(1));
        let (left, top) =
            ((self.column + 1).saturating_sub(columns), (self.row + 1).saturating_sub(rows));
        let place = |row: usize, column: usize| {
            let rest = split_left(
                row_of(inner, row as u16),
                (name_width + (column - left) * width) as u16,
            )
            .1;
            split_left(rest, width as u16).0
        };
        let shown = || kinds.iter().enumerate().skip(left).take(columns);
        for (column, kind) in shown() {
            // If the names do not fit side by side, they alternate between two lines.
            let is_crowded = kinds.iter().any(|kind| kind.len() >= width);
            let start = place(if is_crowded { column % 2 } else { 1 }, column);
            let room = (width as u16 * 2 - 1).min(inner.right().saturating_sub(start.x));
            let style = if column == self.column { theme.key() } else { theme.muted };
            canvas.text(Rect { width: room, ..start }, ink(style, kind));
        }
        for (column, more) in [(0, left > 0), (inner.width + 1, left + columns < kinds.len())] {
            let edge = Rect { x: inner.x.saturating_sub(1), width: inner.width + 2, ..inner };
            if more {
                canvas.put(edge, column, 1, if column == 0 { '◄' } else { '►' }, theme.accent);
            }
        }
        canvas.scrollbar(inner, top, rows, agents.len());
        for (row, agent) in agents.iter().enumerate().skip(top).take(rows) {
            let (line_number, style) =
                (row - top + 2, if row == self.row { theme.key() } else { Style::new() });
            canvas.text(
                split_left(row_of(inner, line_number as u16), name_width as u16 - 1).0,
                ink(style, agent),
            );
            for (column, kind) in shown() {
                let is_suspected = exploration.cells(agent, kind).any(|cell| cell.is_suspected);
                let mark = match exploration.mark(agent, kind) {
                    Some(Mark::NotJudged) if is_suspected => ink(theme.fault, "!"),
                    mark => mark.map_or(plain(" "), |it| symbol(it, theme)),
                };
                let is_running = exploration.cells(agent, kind).any(|cell| cell.is_running);
                let [open, close] =
                    if (row, column) == (self.row, self.column) { ["[", "]"] } else { [" "; 2] };
                let running = ink(theme.accent, if is_running { "►" } else { " " });
                canvas.text(
                    place(line_number, column),
                    line([ink(theme.key(), open), mark, running, ink(theme.key(), close)]),
                );
            }
        }
    }
}

fn draw_header(canvas: &mut Canvas, area: Rect, exploration: &Exploration) {
    let (theme, Exploration { seconds, budget, tokens, cost, .. }) = (canvas.theme, exploration);
    let time = format!("{} of {} ", brief(Duration::from_secs(*seconds as u64)), brief(*budget));
    let rest = canvas.text_right(area, plain(time));
    let state = if exploration.verdict.is_some() { " DONE " } else { " EXPLORING " };
    canvas.text(
        rest,
        line([ink(theme::badge(theme.accent), state), plain(format!(" {}", exploration.target))]),
    );
    let limit = exploration.spend_limit.as_ref().map_or(String::new(), |it| format!(" of {it}"));
    let cost = if *cost > 0.0 { format!(", {}", Measure::Cost.show(*cost)) } else { String::new() };
    let rest = canvas.text_right(
        row_of(area, 1),
        ink(theme.muted, format!("{} tokens{cost}{limit} ", grouped(*tokens))),
    );
    let style = if exploration.weaknesses.is_empty() { BOLD } else { theme.fault.patch(BOLD) };
    canvas.text(rest, ink(style, format!(" {}", exploration.headline())));
}

/// Draws the running trials, and the weaknesses below them.
fn draw_news(canvas: &mut Canvas, area: Rect, exploration: &Exploration) {
    let (theme, Exploration { in_hand, weaknesses, reasons, .. }) = (canvas.theme, exploration);
    let note = if in_hand.is_empty() {
        String::new()
    } else {
        counted(in_hand.len() as u64, "trial") + " running"
    };
    let inner =
        canvas.panel(area, if exploration.verdict.is_some() { "Result" } else { "Now" }, &note);
    let room = usize::from(inner.height);
    let for_trials = room.saturating_sub(weaknesses.len()).max(room / 3).max(1);
    let trials =
        in_hand.iter().take(for_trials).map(|it| line([ink(theme.accent, "► "), plain(it)]));
    let reasons = reasons.iter().flat_map(|it| wrap(ink(theme.warning, it), inner.width, 0));
    let found = weaknesses
        .iter()
        .map(|it| line([symbol(Mark::Broke, theme), plain(format!(" {}", it.summary))]));
    canvas.lines(inner, trials.chain(reasons).chain(found));
}

/// The cell's weaknesses in full, and then each of its cases.
fn evidence(
    exploration: &Exploration,
    agent: &str,
    kind: &str,
    theme: &Theme,
) -> Vec<Line<'static>> {
    let mut cases: Vec<_> = exploration.cells(agent, kind).flat_map(|cell| &cell.cases).collect();
    cases.sort_by_key(|case| std::cmp::Reverse(case.outcome));
    let places: std::collections::BTreeSet<_> =
        cases.iter().filter_map(|case| case.weakness).collect();
    let mut lines = Vec::new();
    for weakness in places.into_iter().map(|place| &exploration.weaknesses[place]) {
        lines.push(ink(BOLD, &weakness.summary).into());
        let file = weakness.experiment.as_ref().map_or(String::new(), |file| format!("; {file}"));
        lines.push(
            ink(theme.muted, crate::report::exploration::reproduction(weakness) + &file).into(),
        );
        lines.extend(weakness.evidence.iter().map(|it| plain(it).into()));
        lines
            .extend([line([ink(theme.good, "Remedy "), plain(&weakness.remedy)]), Line::default()]);
    }
    for case in &cases {
        let note = case.note.as_ref().map_or(String::new(), |note| format!(": {note}"));
        let told = plain(format!(" {} when {}", case.outcome, case.when));
        lines.push(line([symbol(case.outcome, theme), told, ink(theme.muted, note)]));
    }
    if cases.is_empty() {
        lines.push(
            ink(theme.muted, "Nothing that was seen of this agent can take this kind of fault.")
                .into(),
        );
    }
    lines
}
