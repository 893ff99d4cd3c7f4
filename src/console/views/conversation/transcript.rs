//! A conversation as text: who said what to whom, with the faults and findings where they happened.

use std::sync::Arc;

use indexmap::IndexSet;
use ratatui::style::Style;
use ratatui::text::{Line, Span};
use unicode_width::UnicodeWidthStr;

use super::gathered::Gathered;
use crate::console::format::spend;
use crate::console::names::ShortNames;
use crate::console::said::said;
use crate::console::scene::Scene;
use crate::console::theme::Theme;
use crate::console::views::event::{kind, parties};
use crate::console::widgets::text::{BOLD, elide, ink, line, plain, wrap};
use crate::model::text::counted;
use crate::model::time::brief;
use crate::model::{Event, EventKind};

const TIME_WIDTH: usize = 8;
/// From this width on, the speakers have a column of their own.
const WIDE: u16 = 100;
const MAX_SPEAKERS_WIDTH: usize = 36;
/// A longer message is cut in the middle. The event's own page shows all of it.
const LINES_PER_MESSAGE: usize = 3;
const FINDINGS_PER_EVENT: usize = 3;

pub struct Transcript<'a> {
    theme: &'a Theme,
    scene: &'a Scene<'a>,
    gathered: &'a Gathered,
    names: ShortNames,
    /// An agent's index in this set selects its colour.
    agents: IndexSet<&'a str>,
    speakers_width: usize,
    width: u16,
}

impl<'a> Transcript<'a> {
    pub fn new(theme: &'a Theme, scene: &'a Scene<'a>, gathered: &'a Gathered, width: u16) -> Self {
        let (names, events) = (ShortNames::of(scene.board), gathered.events.iter());
        let agents = events.clone().flat_map(|event| [&event.agent].into_iter().chain(&event.to));
        let agents = agents.map(|name| names.agent(name)).collect();
        let widths = events.map(|event| {
            let (from, to) = parties(&names, event);
            from.width() + to.map_or(0, |to| to.width() + 3)
        });
        let speakers_width =
            if width < WIDE { 0 } else { widths.max().unwrap_or(0).min(MAX_SPEAKERS_WIDTH) };
        Self { theme, scene, gathered, names, agents, speakers_width, width }
    }

    /// The lines of one event, followed by the faults that hit it and the findings that it raised.
    pub fn entry(&self, index: usize) -> Vec<Line<'static>> {
        let (theme, events) = (self.theme, &self.gathered.events);
        let event = &events[index];
        let since = format!("+{}", brief(event.seen.since(events[0].seen)));
        let mut first = Line::from(ink(theme.muted, format!("{since:<TIME_WIDTH$}")));
        first.extend(self.speakers(event));
        let gap = (TIME_WIDTH + self.speakers_width).saturating_sub(first.width()) + 2;
        first.push_span(plain(" ".repeat(gap)));
        // Where the model or a tool is one of the speakers, the type would add nothing.
        let is_implied = event.kind != EventKind::Message
            && event.to.is_none()
            && parties(&self.names, event).1.is_some();
        if event.kind.is_failure() {
            let name = event.type_name.as_deref().unwrap_or("error");
            first.push_span(ink(theme.fault.patch(BOLD), format!("× {name}  ")));
        } else if event.type_name.is_some() && !is_implied {
            first.extend([kind(theme, &self.names, event), plain("  ")]);
        }

        let mut paragraphs = vec![first];
        for (number, text) in self.message(&events[..index], event).into_iter().enumerate() {
            if number > 0 {
                paragraphs.push(self.margin().into());
            }
            paragraphs[number].push_span(text);
        }
        let wrapped = |text: Line<'static>| wrap(text, self.width, self.indent());
        let mut lines: Vec<_> = paragraphs.into_iter().flat_map(wrapped).collect();
        if let Some(usage) = event.usage {
            // Added after wrapping, so that the tokens and their cost stay on one line.
            let spent = ink(theme.muted, spend(usage.total(), event.cost.unwrap_or(0.0)));
            let room = usize::from(self.width).saturating_sub(spent.width() + 2);
            match lines.last_mut().filter(|last| last.width() <= room) {
                Some(last) => last.extend([plain("  "), spent]),
                None => lines.push(line([self.margin(), spent])),
            }
        }
        let notes = self.notes(index).into_iter().map(|note| line([self.margin(), note]));
        lines.extend(notes.flat_map(wrapped));
        lines
    }

    fn indent(&self) -> usize {
        TIME_WIDTH + self.speakers_width + 2
    }

    fn margin(&self) -> Span<'static> {
        plain(" ".repeat(self.indent()))
    }

    fn speakers(&self, event: &Event) -> Line<'static> {
        let speaker = |name: &str| {
            let agent = self.agents.get_index_of(name);
            let style =
                agent.map_or(self.theme.muted, |place| self.theme.series(place).patch(BOLD));
            ink(style, elide(name, MAX_SPEAKERS_WIDTH))
        };
        match parties(&self.names, event) {
            (from, Some(to)) => line([speaker(from), ink(self.theme.muted, " → "), speaker(to)]),
            (from, None) => speaker(from).into(),
        }
    }

    /// Returns a span for each paragraph of the event's text.
    fn message(&self, earlier: &[Arc<Event>], event: &Event) -> Vec<Span<'static>> {
        let text = said(event, ", ");
        let before = earlier.iter().rfind(|it| it.kind != EventKind::Message);
        let result = before.filter(|it| it.kind == EventKind::ToolResult);
        if event.kind == EventKind::LlmCall && result.is_some_and(|it| said(it, ", ") == text) {
            return vec![ink(self.theme.muted, "(the tool's result)")];
        }
        let room =
            usize::from(self.width).saturating_sub(self.indent()).max(20) * LINES_PER_MESSAGE;
        let text = elide(text.trim(), room);
        let paragraphs: Vec<_> = text.lines().filter(|it| !it.trim().is_empty()).collect();
        let style = if event.kind.is_failure() { self.theme.fault } else { Style::new() };
        if paragraphs.len() > LINES_PER_MESSAGE {
            return vec![ink(style, text.split_whitespace().collect::<Vec<_>>().join(" "))];
        }
        paragraphs.into_iter().map(|paragraph| ink(style, paragraph)).collect()
    }

    fn notes(&self, index: usize) -> Vec<Span<'static>> {
        let (theme, event) = (self.theme, &self.gathered.events[index]);
        let what = if self.scene.hit_on(event).is_some() { "hit" } else { "a call for it was hit" };
        let hits = self.scene.hits_named_after(event).map(|(record, _)| {
            ink(theme.fault, format!("◆ {what} by {}", record.arm.fault.arguments()))
        });
        let findings = self.gathered.findings.get(&index).map_or(&[][..], Vec::as_slice);
        let shown = findings.iter().take(FINDINGS_PER_EVENT).map(|finding| {
            ink(theme.finding.patch(BOLD), format!("▲ {}: {}", finding.kind, finding.summary))
        });
        let more = findings.len().saturating_sub(FINDINGS_PER_EVENT) as u64;
        let more =
            (more > 0).then(|| ink(theme.finding, format!("▲ {}", counted(more, "more finding"))));
        hits.chain(shown).chain(more).collect()
    }
}
