//! One event: as a row, as a detail pane and as a page of its own.

use std::sync::Arc;

use memchr::memmem;
use ratatui::layout::Rect;
use ratatui::text::{Line, Span};

use super::conversation::Conversation;
use super::{Focus, Intent, View};
use crate::console::actions::{Action, Scope};
use crate::console::evidence::body_line;
use crate::console::filter::own_body;
use crate::console::format::{amount, spend};
use crate::console::scene::Scene;
use crate::console::theme::Theme;
use crate::console::widgets::text::{BOLD, ink, labelled, line, plain, wrap};
use crate::console::widgets::{Canvas, Column, Grid, Scroll, json};
use crate::model::time::brief;
use crate::model::{Event, HitSample};
use crate::observe::board::FaultRecord;

const CONTENT: &[u8] = br#""content":""#;
const GIST_BYTES: usize = 400;
const MAX_HEADERS_SHOWN: usize = 50;

/// The columns of a list of events.
pub struct Rows {
    grid: Grid<8>,
    is_narrow: bool,
}

impl Rows {
    pub fn new(scene: &Scene, width: u16) -> Self {
        // Widths come from the whole board, so that they hold still while the list moves.
        let agents = || scene.board.agents.keys().map(|name| name.as_str());
        let is_narrow = width < 140;
        let coverage = &scene.board.coverage;
        let when = |count: u64, width| if count > 0 { width } else { 0 };
        let columns = [
            Column::left("TIME", 12).shed(1),
            Column::left("", 1),
            Column::fitting("AGENT", agents(), (width / 7).clamp(10, 24)),
            Column::fitting("TO", agents(), when(coverage.to, (width / 7).clamp(10, 24))).shed(2),
            Column::left("TYPE", if is_narrow { 12 } else { 24 }),
            Column::left("CONVERSATION", when(coverage.conversation, 12)).shed(4),
            Column::right("TOKENS", when(coverage.usage, 6)).shed(3),
            Column::rest("PAYLOAD", 20),
        ];
        Self { grid: Grid::new(columns, width), is_narrow }
    }

    pub fn heading(&self, canvas: &mut Canvas, area: Rect) -> Rect {
        self.grid.heading(canvas, area)
    }

    pub fn draw(&self, canvas: &mut Canvas, row: Rect, scene: &Scene, event: &Event) {
        let theme = canvas.theme;
        let mut kind = kind(theme, event);
        if let Some(tool) =
            event.tool.as_ref().filter(|_| self.is_narrow && !event.kind.is_failure())
        {
            kind = ink(
                kind.style,
                format!("{} {tool}", if event.kind.is_result() { '←' } else { '→' }),
            );
        }
        let cells = [
            ink(theme.muted, scene.fine_clock(event.seen)),
            hit_mark(theme, scene, event),
            plain(&event.agent),
            plain(event.to.as_deref().unwrap_or_default()),
            kind,
            ink(theme.muted, event.conversation.as_deref().unwrap_or_default()),
            plain(event.usage.map(|usage| amount(usage.total() as f64)).unwrap_or_default()),
            ink(theme.muted, gist(event)),
        ];
        self.grid.row(canvas, row, cells);
    }
}

pub fn hit_mark(theme: &Theme, scene: &Scene, event: &Event) -> Span<'static> {
    ink(theme.fault, if scene.hit_on(event).is_some() { "◆" } else { "" })
}

/// Its type and tool, in a colour for its kind.
pub fn kind(theme: &Theme, event: &Event) -> Span<'static> {
    let name = event.type_name.as_deref().unwrap_or("message");
    let style = match event.kind {
        kind if kind.is_failure() => theme.fault,
        kind if kind.is_call() => theme.series(1),
        kind if kind.is_result() => theme.series(2),
        _ => theme.series(0),
    };
    match &event.tool {
        Some(tool) => ink(style, format!("{name} {tool}")),
        None => ink(style, name),
    }
}

/// The start of the payload, without the punctuation that would take a third of the room.
pub fn gist(event: &Event) -> String {
    let text = if event.payload.is_empty() { own_body(event) } else { &event.payload };
    // Of a model call, what was said last tells most.
    let said = memmem::rfind(text, CONTENT).filter(|_| event.kind.is_llm());
    let text = match said {
        Some(start) => first_string(&text[start + CONTENT.len()..]),
        None => text.strip_prefix(br#"{"text":"#).unwrap_or(text),
    };
    let text = String::from_utf8_lossy(&text[..text.len().min(GIST_BYTES)]);
    let text =
        text.replace("\\n", " ").replace("\\\"", "'").replace("\":", ": ").replace(",\"", ", ");
    text.replace(['"', '{', '}'], "").split_whitespace().collect::<Vec<_>>().join(" ")
}

/// Up to the quote that closes it.
fn first_string(text: &[u8]) -> &[u8] {
    let end = text.windows(2).take(GIST_BYTES).position(|pair| pair[0] != b'\\' && pair[1] == b'"');
    end.map_or(text, |end| &text[..=end])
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

fn detail(theme: &Theme, scene: &Scene, event: &Event, width: u16) -> Vec<Line<'static>> {
    let mut lines = Vec::new();
    if let Some((record, sample)) = scene.hit_on(event) {
        lines = hit_lines(theme, record, sample, width);
    }
    let mut fact = |label: &str, value: String| {
        lines.extend(labelled(ink(theme.muted, label), plain(value), width));
    };
    let message = &event.message;
    let text =
        |bytes: &[u8]| String::from_utf8_lossy(&bytes[..bytes.len().min(GIST_BYTES)]).into_owned();
    let key = message.key().map(|key| format!(", key {}", text(key))).unwrap_or_default();
    fact("Seen", format!("{} at {}{key}", scene.fine_clock(event.seen), message.place()));
    for (name, value) in message.headers().take(MAX_HEADERS_SHOWN) {
        fact("Header", format!("{name}: {}", value.map_or_else(|| "null".to_owned(), text)));
    }
    let took = event.latency.map(brief);
    let cost = event.usage.map(|usage| spend(usage.total(), event.cost.unwrap_or(0.0)));
    let took: Vec<_> = took.into_iter().chain(cost).collect();
    if !took.is_empty() {
        fact("Took", took.join(", "));
    }
    lines.extend(json::body(own_body(event), theme, width));
    lines
}

pub fn draw_detail(
    canvas: &mut Canvas,
    area: Rect,
    scene: &Scene,
    event: Option<&Arc<Event>>,
    scroll: &mut Scroll,
) {
    let inner = canvas.panel(area, "Event", &event.map(|event| event.name()).unwrap_or_default());
    if let Some(event) = event.filter(|_| !inner.is_empty()) {
        scroll.draw_beside_list(canvas, inner, detail(canvas.theme, scene, event, inner.width));
    }
}

/// What the keys of every list of events do with the selected one.
pub fn act_on(event: &Arc<Event>, action: Action) -> Option<Intent> {
    match action {
        Action::Open => {
            Some(Intent::open(Page { event: Arc::clone(event), scroll: Scroll::default() }))
        }
        Action::Conversation => Some(Intent::open(Conversation::around(event, &[]))),
        Action::Copy => Some(Intent::Copy(body_line(event))),
        _ => None,
    }
}

struct Page {
    event: Arc<Event>,
    scroll: Scroll,
}

impl View for Page {
    fn scope(&self) -> Scope {
        Scope::Page
    }

    fn draw(&mut self, canvas: &mut Canvas, area: Rect, scene: &Scene) {
        draw_detail(canvas, area, scene, Some(&self.event), &mut self.scroll);
    }

    fn act(&mut self, action: Action, _scene: &Scene) -> Option<Intent> {
        self.scroll.act(action);
        act_on(&self.event, action)
    }

    fn focus(&self, _scene: &Scene) -> Focus {
        Focus::on_event(&self.event)
    }
}
