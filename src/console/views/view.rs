//! What every view implements, and what it can ask of the console.

use ratatui::layout::Rect;

use crate::console::actions::{Action, Scope, key_for};
use crate::console::filter::Filter;
use crate::console::scene::Scene;
use crate::console::widgets::Canvas;
use crate::console::widgets::text::Edit;
use crate::model::text::grouped;
use crate::model::{Event, EventKind, Fault, FaultKind, Point, Preset, Text, Timestamp};
use crate::session::Request;

pub const EVERY_AGENT: &str = "every agent";

pub trait View {
    /// Selects the view's own keys in the action table.
    fn scope(&self) -> Scope;

    fn draw(&mut self, canvas: &mut Canvas, area: Rect, scene: &Scene);

    fn act(&mut self, action: Action, scene: &Scene) -> Option<Intent>;

    fn focus(&self, _scene: &Scene) -> Focus {
        Focus::default()
    }

    fn filter(&mut self) -> Option<&mut Filter> {
        None
    }

    /// Receives pasted text, and the keys that have no binding in the view's scope.
    fn edit(&mut self, _edit: &Edit) {}

    /// Returns a request for data from the tape. The console calls this after each frame, so a view
    /// must return each request only once.
    fn take_lookup(&mut self, _scene: &Scene) -> Option<Request> {
        None
    }

    /// Called when the user switches to the view's tab.
    fn handle_shown(&mut self) {}

    /// Called before the moment shown changes. The view should drop what it has cached of the old
    /// one.
    fn handle_time_travel(&mut self) {}
}

/// What a view asks of the console.
pub enum Intent {
    Open(Box<dyn View>),
    Arm(Preset),
    Toggle(Preset),
    Disarm(Text),
    Copy(String),
    /// Save the text to a new file in the working directory.
    Save {
        name: String,
        text: String,
    },
    Say(String),
    /// Pause, and show this moment.
    Revisit(Timestamp),
}

impl Intent {
    pub fn open(view: impl View + 'static) -> Self {
        Self::Open(Box::new(view))
    }
}

/// What is under the cursor. The form for a new fault is prefilled from it.
#[derive(Default)]
pub struct Focus {
    pub kind: Option<FaultKind>,
    pub agent: Option<Text>,
    pub on: Option<Point>,
    pub topic: Option<Text>,
    pub tool: Option<Text>,
}

impl Focus {
    pub(super) fn on_agent(agent: Option<&Text>) -> Self {
        Self { agent: agent.cloned(), ..Self::default() }
    }

    pub(super) fn on_event(event: &Event) -> Self {
        let on = point_of(event);
        let topic =
            Some(&event.message.topic).filter(|topic| on == Point::Publish && !topic.is_empty());
        Self {
            on: Some(on),
            topic: topic.cloned(),
            tool: event.tool.clone(),
            ..Self::on_agent(Some(&event.agent))
        }
    }
}

/// The point at which the sender's interceptor saw the event.
fn point_of(event: &Event) -> Point {
    match event.kind {
        _ if !event.from_interceptor => Point::Publish,
        EventKind::ToolCall | EventKind::ToolResult => Point::Tool,
        _ if event.tool.is_some() => Point::Tool,
        _ => Point::Llm,
    }
}

pub fn target_of(fault: &Fault) -> &str {
    fault.agent.as_deref().unwrap_or(EVERY_AGENT)
}

/// A panel's note: how many rows it has, and the filter that chose them.
pub fn count_note(rows: usize, filter: &Filter) -> String {
    let rows = grouped(rows as u64);
    if filter.text.is_empty() { rows } else { format!("{rows}  /{}", filter.text) }
}

/// Explains an empty list: either there are no events, or nothing matches the filter.
pub fn draw_no_rows(canvas: &mut Canvas, area: Rect, scene: &Scene, filter: &Filter) {
    if filter.text.is_empty() || scene.board.events == 0 {
        let (why, next) = scene.why_no_events();
        canvas.empty(area, &why, &next);
    } else {
        let next = format!("{} clears the filter.", key_for(Action::Back));
        canvas.empty(area, &format!("Nothing matches {}", filter.text), &next);
    }
}
