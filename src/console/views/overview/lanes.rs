//! The swimlanes: a ribbon of states under bars of activity, and marks for faults and findings.

use std::collections::BTreeSet;

use ratatui::layout::Rect;
use ratatui::style::Style;
use ratatui::text::Line;

use crate::console::scene::Scene;
use crate::console::theme::Theme;
use crate::console::widgets::chart::{bars, peak};
use crate::console::widgets::text::{ink, plain};
use crate::console::widgets::{Canvas, TimeAxis, split_left, split_top};
use crate::model::FindingKind;
use crate::observe::board::{Agent, FaultRecord};

/// A state has a texture as well as a colour.
const TEXTURES: [char; 5] = ['━', '═', '╍', '─', '•'];
/// The inferred states. Each has a fixed texture and colour, whatever order they appear in.
const INFERRED: [&str; 4] = ["sending", "thinking", "working", "calling tool"];
const ERROR: &str = "error";

/// The states of the visible agents, each with its own texture and colour.
pub struct States<'a>(Vec<&'a str>, BTreeSet<&'a str>);

impl<'a> States<'a> {
    pub fn of(agents: impl Iterator<Item = &'a Agent>) -> Self {
        let seen: BTreeSet<_> =
            agents.flat_map(|agent| &agent.states).map(|state| state.as_str()).collect();
        let is_inferred = seen.iter().any(|state| INFERRED.contains(state));
        let named =
            seen.iter().copied().filter(|state| *state != ERROR && !INFERRED.contains(state));
        Self(INFERRED.into_iter().filter(|_| is_inferred).chain(named).collect(), seen)
    }

    pub fn look(&self, state: &str, theme: &Theme) -> (char, Style) {
        match self.0.iter().position(|known| *known == state) {
            Some(index) => (TEXTURES[index % TEXTURES.len()], theme.series(index)),
            None => ('×', theme.fault),
        }
    }

    pub fn legend(&self, theme: &Theme) -> Line<'static> {
        let seen = self.0.iter().chain([&ERROR]).filter(|state| self.1.contains(**state));
        let entry = |state: &&str| {
            let (glyph, style) = self.look(state, theme);
            [
                plain("  "),
                ink(style, glyph.to_string().repeat(2)),
                ink(theme.muted, format!(" {state}")),
            ]
        };
        seen.flat_map(entry).skip(1).collect()
    }
}

pub struct Lanes<'a> {
    pub scene: &'a Scene<'a>,
    pub axis: TimeAxis,
}

impl Lanes<'_> {
    pub fn draw_agent(
        &self,
        canvas: &mut Canvas,
        area: Rect,
        name: &str,
        agent: &Agent,
        states: &States,
    ) {
        let theme = canvas.theme;
        let (above, ribbon) = split_top(area, area.height.saturating_sub(1));
        let faulted = self.scene.fault_columns(self.axis, Some(name));
        let events = self.axis.means(&agent.seconds, |second| second.events.into());
        // A tall lane keeps a row free, so that it does not touch the one above.
        let (_, above) = split_top(above, u16::from(above.height > 2));
        let style = |column| if faulted(column) { theme.fault } else { theme.border };
        bars(canvas, above, &events, peak(&events) * 1.15, style);

        let timeline = self.timeline(agent, ribbon.width);
        let mut column = 0;
        for run in timeline.chunk_by(|a, b| a == b) {
            let (glyph, style) =
                run[0].map_or(('·', theme.border), |state| states.look(state, theme));
            let cells = column..column + run.len() as u16;
            for column in cells.clone() {
                let style = if above.is_empty() && faulted(column) { theme.fault } else { style };
                canvas.put(ribbon, column, 0, glyph, style);
            }
            let label = ink(style, format!(" {} ", run[0].unwrap_or_default()));
            if run[0].is_some() && agent.names_states && label.width() + 2 <= run.len() {
                canvas.text(split_left(ribbon, column + 1).1, label);
            }
            column = cells.end;
        }

        // Only the first finding of a burst is marked, so that the marks do not hide the states.
        let findings = &self.scene.board.findings;
        for (kind, _) in findings.counts() {
            let recent = findings
                .of_kind(kind)
                .rev()
                .take_while(|finding| finding.raised >= self.axis.start());
            let own = recent.filter(|finding| finding.agents.iter().any(|agent| agent == name));
            let columns: BTreeSet<_> =
                own.filter_map(|finding| self.axis.column(finding.raised)).collect();
            for column in columns
                .iter()
                .filter(|column| columns.range(column.saturating_sub(8)..**column).count() == 0)
            {
                canvas.put(ribbon, *column, 0, '▲', theme.finding);
            }
        }
    }

    /// The state in each column. An inferred state is shown only where the agent had events.
    fn timeline<'a>(&self, agent: &'a Agent, width: u16) -> Vec<Option<&'a str>> {
        let name = |state: u8| agent.states.get(usize::from(state)).map(|name| name.as_str());
        let state_in = |column| {
            let (first, last) = self.axis.seconds(column).into_inner();
            if agent.seconds.between(first, last).any(|(_, second)| second.errors > 0) {
                return Some(ERROR);
            }
            let first = if agent.names_states { i64::MIN } else { first };
            name(agent.seconds.between(first, last).next_back()?.1.state)
        };
        (0..width).map(state_in).collect()
    }

    pub fn fault_window(&self, record: &FaultRecord, theme: &Theme) -> Vec<(u16, char, Style)> {
        let glyph = if record.was_active() { '━' } else { '╌' };
        let end = record.end().min(self.scene.board.now);
        let window =
            self.axis.columns(record.armed, end).map(|column| (column, glyph, theme.fault));
        window
            .chain(self.axis.column(record.armed).map(|start| (start, '◆', theme.fault)))
            .collect()
    }

    /// Marks where each finding was raised, with a line for as long as it lasted.
    pub fn finding_marks(&self, kind: FindingKind, theme: &Theme) -> Vec<(u16, char, Style)> {
        let mut glyphs: Vec<Option<char>> = Vec::new();
        for finding in self.scene.board.findings.of_kind(kind) {
            if finding.last_seen.max(finding.raised) < self.axis.start() {
                continue;
            }
            let columns = self.axis.columns(finding.raised, finding.last_seen.max(finding.raised));
            glyphs.resize(glyphs.len().max(columns.end.into()), None);
            for column in columns {
                glyphs[usize::from(column)].get_or_insert('─');
            }
            if let Some(column) = self.axis.column(finding.raised) {
                glyphs[usize::from(column)] = Some('▲');
            }
        }
        (0..)
            .zip(glyphs)
            .filter_map(|(column, glyph)| Some((column, glyph?, theme.finding)))
            .collect()
    }
}
