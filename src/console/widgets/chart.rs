//! The time axis that lanes and charts share, and bars over it.

use std::ops::RangeInclusive;

use ratatui::layout::Rect;
use ratatui::style::{Modifier, Style};

use super::text::ink;
use super::{Canvas, row_of, split_left, split_top};
use crate::console::format::rate;
use crate::console::scene::Scene;
use crate::model::Timestamp;
use crate::observe::board::Series;

const MILLIS_PER_COLUMN: [i64; 7] = [250, 500, 1000, 2000, 5000, 10_000, 20_000];
const SECONDS_PER_TICK: [i64; 7] = [5, 10, 15, 30, 60, 120, 300];
const COLUMNS_PER_TICK: i64 = 14;
const EIGHTHS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
const SCALE_WIDTH: u16 = 6;

/// The last column holds the moment shown.
#[derive(Clone, Copy)]
pub struct TimeAxis {
    start: i64,
    step: i64,
    width: u16,
}

impl TimeAxis {
    /// Unless the user chose a span, the span grows with the session, up to a minute or to one
    /// second per column, whichever is longer.
    pub fn new(scene: &Scene, width: u16) -> Self {
        let columns = i64::from(width.max(1));
        let span = scene.span.unwrap_or(scene.elapsed().min(columns.max(60))) * 1000;
        let fitting = MILLIS_PER_COLUMN.into_iter().find(|step| step * columns >= span);
        let step = fitting.unwrap_or(MILLIS_PER_COLUMN[6]);
        let last = scene.board.now.millis().div_euclid(step);
        Self { start: (last + 1 - columns) * step, step, width }
    }

    pub fn start(self) -> Timestamp {
        Timestamp::from_millis(self.start)
    }

    pub fn column(self, at: Timestamp) -> Option<u16> {
        let column = (at.millis() - self.start).div_euclid(self.step);
        u16::try_from(column).ok().filter(|column| *column < self.width)
    }

    /// The columns that a stretch of time touches.
    pub fn columns(self, from: Timestamp, to: Timestamp) -> std::ops::Range<u16> {
        let place = |at: Timestamp, extra: i64| {
            ((at.millis() - self.start).div_euclid(self.step) + extra).clamp(0, self.width.into())
                as u16
        };
        place(from, 0)..place(to, 1)
    }

    pub fn seconds(self, column: u16) -> RangeInclusive<i64> {
        let from = self.start + i64::from(column) * self.step;
        from.div_euclid(1000)..=(from + self.step - 1).div_euclid(1000)
    }

    /// The mean per second in each column.
    pub fn means<T: Default>(self, series: &Series<T>, value: impl Fn(&T) -> f64) -> Vec<f64> {
        self.smoothed(series, 1, value)
    }

    /// Like [`Self::means`], but each mean covers at least the last `seconds`.
    pub fn smoothed<T: Default>(
        self,
        series: &Series<T>,
        seconds: i64,
        value: impl Fn(&T) -> f64,
    ) -> Vec<f64> {
        let mean = |column| {
            let (first, last) = self.seconds(column).into_inner();
            let first = first.min(last + 1 - seconds);
            let sum: f64 = series.between(first, last).map(|(_, second)| value(second)).sum();
            sum / (last - first + 1) as f64
        };
        (0..self.width).map(mean).collect()
    }

    pub fn draw_ticks(self, canvas: &mut Canvas, row: Rect, scene: &Scene) {
        let roomy = |seconds: &i64| seconds * 1000 >= self.step * COLUMNS_PER_TICK;
        let every = SECONDS_PER_TICK.into_iter().find(roomy).unwrap_or(600) * 1000;
        let ticks = (self.start.div_euclid(every) + 1..).map(|n| Timestamp::from_millis(n * every));
        for (at, column) in ticks.map_while(|at| Some((at, self.column(at)?))) {
            let label = ink(canvas.theme.muted, format!("╰{}", scene.clock(at)));
            if at.millis() >= 0 && usize::from(self.width - column) >= label.width() {
                canvas.text(split_left(row, column).1, label);
            }
        }
    }
}

pub fn peak(values: &[f64]) -> f64 {
    values.iter().copied().fold(0.0, f64::max)
}

/// Draws a bar in each column. A value of `top` fills the height, and any value above zero is
/// visible.
pub fn bars(
    canvas: &mut Canvas,
    area: Rect,
    values: &[f64],
    top: f64,
    style: impl Fn(u16) -> Style,
) {
    for (column, value) in (0..area.width).zip(values).filter(|(_, value)| **value > 0.0) {
        let eighths =
            ((value / top).min(1.0) * f64::from(area.height) * 8.0).round().max(1.0) as usize;
        for level in 0..area.height {
            if let Some(filled) = eighths.checked_sub(usize::from(level) * 8 + 1) {
                canvas.put(
                    area,
                    column,
                    area.height - 1 - level,
                    EIGHTHS[filled.min(7)],
                    style(column),
                );
            }
        }
    }
}

/// A horizontal reference line, such as a budget.
pub struct Guide {
    pub name: &'static str,
    pub value: f64,
    pub style: Style,
}

/// Draws bars over time with a scale. Bars are highlighted while a fault is on `agent`, or on any
/// agent if that is `None`.
pub fn time_chart(
    canvas: &mut Canvas,
    area: Rect,
    scene: &Scene,
    agent: Option<&str>,
    guides: &[Guide],
    values: impl FnOnce(TimeAxis) -> Vec<f64>,
) {
    let theme = canvas.theme;
    let (upper, ticks) = split_top(area, area.height.saturating_sub(1));
    let (scale, plot) = split_left(upper, SCALE_WIDTH);
    let axis = TimeAxis::new(scene, plot.width);
    let values = values(axis);
    let top = guides.iter().map(|guide| guide.value * 1.1).fold(peak(&values), f64::max);
    axis.draw_ticks(canvas, split_left(ticks, SCALE_WIDTH).1, scene);
    for row in (0..plot.height).filter(|row| row % 4 == 0 && top > 0.0) {
        let level = top * f64::from(plot.height - row) / f64::from(plot.height);
        canvas.text_right(row_of(scale, row), ink(theme.muted, format!("{} ┤", rate(level))));
    }
    let faulted = scene.fault_columns(axis, agent);
    let style = |column| if faulted(column) { theme.fault } else { theme.series(0) };
    bars(canvas, plot, &values, top, style);
    for guide in guides.iter().filter(|_| plot.height > 0) {
        let level = ((guide.value / top * f64::from(plot.height)) as u16).min(plot.height - 1);
        let row = row_of(plot, plot.height - 1 - level);
        let [floor, ceiling] =
            [level, level + 1].map(|n| top * f64::from(n) / f64::from(plot.height));
        for (column, value) in (0..).zip(&values) {
            if *value <= floor {
                canvas.put(row, column, 0, '╌', guide.style);
            } else if *value >= ceiling {
                canvas.put(row, column, 0, '╌', style(column).add_modifier(Modifier::REVERSED));
            }
        }
        let label = format!("{} {} ", guide.name, rate(guide.value));
        canvas.text(row, ink(guide.style.remove_modifier(Modifier::REVERSED), label));
    }
    for column in (1..plot.width).filter(|column| faulted(*column) && !faulted(column - 1)) {
        canvas.put(plot, column - 1, 0, '◆', theme.fault);
    }
}
