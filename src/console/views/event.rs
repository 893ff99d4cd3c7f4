//! One event: as a row and as a detail pane.

use std::sync::Arc;

use ratatui::layout::Rect;
use ratatui::style::Style;
use ratatui::text::{Line, Span};

use crate::console::filter::own_body;
use crate::console::format::{amount, spend};
use crate::console::names::ShortNames;
use crate::console::said::{gist, said};
use crate::console::scene::Scene;
use crate::console::theme::Theme;
use crate::console::widgets::text::{BOLD, ink, labelled, line, plain, wrap};
use crate::console::widgets::{Canvas, Column, Grid, Scroll, json};
use crate::model::text::shorten;
use crate::model::time::brief;
use crate::model::{Event, EventKind, HitSample};
use crate::observe::board::FaultRecord;

const MAX_HEADER_BYTES: usize = 400;
const MAX_HEADERS_SHOWN: usize = 50;
/// The event's text is cut after this many characters. The body below it has the rest.
const MAX_SAID_CHARS: usize = 8000;

/// The columns of a list of events.
pub struct Rows {
    grid: Grid<9>,
    names: ShortNames,
}

impl Rows {
    pub fn new(scene: &Scene, width: u16) -> Self {
        // Widths come from the whole board, so that they do not change while the list scrolls.
        let (board, names) = (scene.board, ShortNames::of(scene.board));
        let agents = || board.agents.keys().map(|name| names.agent(name));
        // A column that no event fills gets no room.
        let column = |title: &'static str, limit: u16, length: &dyn Fn(&Event) -> usize| {
            let longest = board.recent.iter().map(|event| length(event)).max().unwrap_or(0);
            let wanted = if longest == 0 { 0 } else { longest.max(title.len()) };
            Column::left(title, wanted.min(limit.into()) as u16)
        };
        let has_types = board.recent.iter().any(|event| event.type_name.is_some());
        let limit = (width / 7).clamp(10, 24);
        let when = |count: u64, width| if count > 0 { width } else { 0 };
        let columns = [
            Column::left("TIME", 12).shed(2),
            Column::left("", 1),
            Column::fitting("AGENT", agents(), limit),
            Column::fitting("TO", agents(), when(board.coverage.to, limit)).shed(1),
            column("TOPIC", limit.max(18), &|event| topic(&names, event).len())
                .shed(if has_types { 3 } else { 0 }),
            column("TYPE", (width / 6).clamp(16, 30), &|event| match &event.tool {
                Some(tool) => tool.len() + 2,
                None => event.type_name.as_deref().map_or(0, str::len),
            }),
            column("CONVERSATION", (width / 9).clamp(12, 24), &|event| {
                event.conversation.as_deref().map_or(0, str::len)
            })
            .shed(5),
            Column::right("TOKENS", when(board.coverage.usage, 6)).shed(4),
            Column::rest("PAYLOAD", 20),
        ];
        Self { grid: Grid::new(columns, width), names }
    }

    pub fn heading(&self, canvas: &mut Canvas, area: Rect) -> Rect {
        self.grid.heading(canvas, area)
    }

    pub fn draw(&self, canvas: &mut Canvas, row: Rect, scene: &Scene, event: &Event) {
        let (theme, names) = (canvas.theme, &self.names);
        let kind = match &event.tool {
            Some(tool) if event.kind.is_failure() => format!("× {tool}"),
            Some(tool) if event.kind.is_result() => format!("← {tool}"),
            Some(tool) => format!("→ {tool}"),
            None => event.type_name.as_deref().unwrap_or_default().to_owned(),
        };
        let style = style_of(theme, event);
        let cells = [
            ink(theme.muted, scene.fine_clock(event.seen)),
            hit_mark(theme, scene, event),
            plain(names.agent(&event.agent)),
            plain(names.agent(event.to.as_deref().unwrap_or_default())),
            ink(if kind.is_empty() { style } else { theme.muted }, topic(names, event)),
            ink(style, kind),
            ink(theme.muted, event.conversation.as_deref().unwrap_or_default()),
            plain(event.usage.map(|usage| amount(usage.total() as f64)).unwrap_or_default()),
            ink(theme.muted, gist(event)),
        ];
        self.grid.row(canvas, row, cells);
    }
}

/// Empty for an event from an interceptor or a trace, whose topic says nothing about the agents.
fn topic<'a>(names: &ShortNames, event: &'a Event) -> &'a str {
    if event.from_interceptor || event.is_span { "" } else { names.topic(&event.message.topic) }
}

pub fn hit_mark(theme: &Theme, scene: &Scene, event: &Event) -> Span<'static> {
    ink(theme.fault, if scene.hit_on(event).is_some() { "◆" } else { "" })
}

fn style_of(theme: &Theme, event: &Event) -> Style {
    match event.kind {
        kind if kind.is_failure() => theme.fault,
        kind if kind.is_call() => theme.series(1),
        kind if kind.is_result() => theme.series(2),
        _ => theme.series(0),
    }
}

/// The event's type and tool, or else its topic, coloured by the kind of event.
pub fn kind(theme: &Theme, names: &ShortNames, event: &Event) -> Span<'static> {
    let topic = Some(topic(names, event)).filter(|topic| !topic.is_empty());
    let name = event.type_name.as_deref().or(topic).unwrap_or("message");
    match &event.tool {
        Some(tool) => ink(style_of(theme, event), format!("{name} {tool}")),
        None => ink(style_of(theme, event), name),
    }
}

/// The sender and the recipient. Either may be a tool or the model, and the recipient may be a
/// topic.
pub fn parties<'a>(names: &ShortNames, event: &'a Event) -> (&'a str, Option<&'a str>) {
    let agent = names.agent(&event.agent);
    let to = event.to.as_deref().map(|to| names.agent(to));
    let callee = match (event.tool.as_deref(), event.kind) {
        _ if to.is_some() => None,
        (_, EventKind::LlmCall | EventKind::LlmResult) => Some("model"),
        (Some(tool), _) => Some(tool),
        (None, EventKind::Error) if event.from_interceptor && event.model.is_some() => {
            Some("model")
        }
        _ => None,
    };
    match callee {
        Some(callee) if event.kind.is_result() || event.kind.is_failure() => (callee, Some(agent)),
        Some(callee) => (agent, Some(callee)),
        None if to.is_some() || event.type_name.is_some() => (agent, to),
        None => (agent, Some(topic(names, event)).filter(|it| !it.is_empty() && *it != agent)),
    }
}

/// What a fault did to one message.
pub fn change(theme: &Theme, sample: &HitSample, width: u16) -> Vec<Line<'static>> {
    match (&sample.before, &sample.after) {
        (Some(before), Some(after)) => {
            json::difference(before.as_bytes(), after.as_bytes(), theme, width)
        }
        _ => Vec::new(),
    }
}

fn hit_lines(
    theme: &Theme,
    record: &FaultRecord,
    sample: &HitSample,
    width: u16,
) -> Vec<Line<'static>> {
    let arguments = ink(theme.muted, record.arm.fault.arguments());
    let mut lines = wrap(line([ink(theme.fault.patch(BOLD), "◆ Hit by "), arguments]), width, 2);
    lines.extend(change(theme, sample, width));
    lines
}

/// The lines of the detail pane: what a fault did to the event, what the event says, where it came
/// from, and its whole body.
fn detail(theme: &Theme, scene: &Scene, event: &Event, width: u16) -> Vec<Line<'static>> {
    let mut lines = Vec::new();
    if let Some((record, sample)) = scene.hit_on(event) {
        lines = hit_lines(theme, record, sample, width);
        lines.push(Line::default());
    }
    for paragraph in shorten(&said(event, "\n"), MAX_SAID_CHARS).lines() {
        lines.extend(wrap(plain(paragraph), width, 2));
    }
    lines.extend((!lines.is_empty()).then(Line::default));
    lines.extend(facts(theme, scene, event, width));
    lines.extend(json::body(own_body(event), theme, width));
    lines
}

fn facts(theme: &Theme, scene: &Scene, event: &Event, width: u16) -> Vec<Line<'static>> {
    let mut lines = Vec::new();
    let mut fact = |label: &str, value: String| {
        lines.extend(labelled(ink(theme.muted, label), plain(value), width));
    };
    let took = event.latency.map(brief);
    let cost = event.usage.map(|usage| spend(usage.total(), event.cost.unwrap_or(0.0)));
    let took: Vec<_> = took.into_iter().chain(cost).collect();
    if !took.is_empty() {
        fact("Took", took.join(", "));
    }
    let within = event.conversation.as_ref().map(|name| format!(", in conversation {name}"));
    fact("Id", format!("{}{}", event.name(), within.unwrap_or_default()));
    let message = &event.message;
    let text = |bytes: &[u8]| {
        String::from_utf8_lossy(&bytes[..bytes.len().min(MAX_HEADER_BYTES)]).into_owned()
    };
    let key = message.key().map(|key| format!(", key {}", text(key))).unwrap_or_default();
    fact("Seen", format!("{} at {}{key}", scene.fine_clock(event.seen), message.place()));
    for (name, value) in message.headers().take(MAX_HEADERS_SHOWN) {
        fact("Header", format!("{name}: {}", value.map_or_else(|| "null".to_owned(), text)));
    }
    lines
}

pub fn draw_detail(
    canvas: &mut Canvas,
    area: Rect,
    scene: &Scene,
    event: Option<&Arc<Event>>,
    scroll: &mut Scroll,
) {
    let heading = |event: &Arc<Event>| {
        let (from, to) = parties(&ShortNames::of(scene.board), event);
        let to = to.map(|to| format!(" → {to}")).unwrap_or_default();
        format!("{from}{to}  {}", event.type_name.as_deref().unwrap_or_default())
    };
    let inner = canvas.panel(area, "Event", event.map(heading).unwrap_or_default().trim_end());
    if let Some(event) = event.filter(|_| !inner.is_empty()) {
        scroll.draw_beside_list(canvas, inner, detail(canvas.theme, scene, event, inner.width));
    }
}
