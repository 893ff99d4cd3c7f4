//! The console without a terminal: keys in, screens and effects out.

mod behaviour;
mod conversations;
mod hardship;
mod screens;
mod spend;
mod story;

use std::sync::Arc;

use crossterm::event::{
    Event, KeyCode, KeyEvent, KeyModifiers, MouseButton, MouseEvent, MouseEventKind,
};
use jiff::tz::TimeZone;
use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use unicode_width::UnicodeWidthStr;

use super::state::{Console, Effect};
use super::{Look, Options};
use crate::bus::Health;
use crate::observe::{Board, Change};
use crate::recording::Preamble;
use crate::session::{ConversationIndex, Lookups, Snapshot};
use story::Story;

/// The keys that lead to each view of [`Story::of_a_loop`].
const VIEWS: [(&str, &str); 16] = [
    ("overview", ""),
    ("agent", "j Enter"),
    ("flow", "w"),
    ("events", "e"),
    ("event", "f Enter Enter"),
    ("findings", "f"),
    ("evidence", "f Enter"),
    ("conversation", "f Enter c j j"),
    ("diagram", "f Enter c j j c"),
    ("conversations", "C O"),
    ("spend", "s"),
    ("deck", "d"),
    ("form", "d Enter Down Down Down t r u e"),
    ("question", "d j a Enter"),
    ("help", "?"),
    ("filter", "e / o k = t r u e"),
];

fn live(board: &Board) -> Snapshot {
    let mut index = ConversationIndex::default();
    let findings = board.findings.in_order().into_iter().cloned().map(Change::Finding);
    for change in board.recent.iter().cloned().map(Change::Event).chain(findings) {
        index.add(&change, 0);
    }
    let lookups = Lookups { conversations: Some(Arc::new(index.list())), ..Lookups::default() };
    let board = Arc::new(board.clone());
    let health = Health { connected: true, topics: 1, ..Health::default() };
    Snapshot { present: Arc::clone(&board), board, health, lookups, ..Snapshot::default() }
}

fn options() -> Options {
    Options {
        look: Look::default(),
        file: None,
        presets: vec![story::reject()],
        pane: None,
        leaving_disarms: false,
    }
}

struct Desk {
    console: Console,
    buffer: Buffer,
}

impl Desk {
    fn new(snapshot: Snapshot, options: Options, arming: bool) -> Self {
        let preamble = Preamble { bus: "kafka://broker:9092".into(), ..Preamble::default() };
        let mut console = Console::new(options, &preamble, arming, TimeZone::UTC);
        console.handle_snapshot(&Arc::new(snapshot));
        console.toast = None;
        let mut desk = Self { console, buffer: Buffer::default() };
        desk.resize(80, 24);
        desk
    }

    fn at(story: &Story) -> Self {
        Self::new(live(&story.board), options(), true)
    }

    fn resize(&mut self, width: u16, height: u16) -> &mut Self {
        self.buffer = Buffer::empty(Rect::new(0, 0, width, height));
        self.console.draw(&mut self.buffer);
        self
    }

    fn draw(&mut self) -> &mut Self {
        self.resize(self.buffer.area.width, self.buffer.area.height)
    }

    fn show(&mut self, snapshot: Snapshot) -> &mut Self {
        self.console.handle_snapshot(&Arc::new(snapshot));
        self.draw()
    }

    fn send(&mut self, event: &Event) -> &mut Self {
        self.console.handle_event(event);
        self.draw()
    }

    /// Names of keys, separated by spaces.
    fn press(&mut self, keys: &str) -> &mut Self {
        for name in keys.split_whitespace() {
            let letter = KeyCode::Char(name.chars().next_back().unwrap());
            let key = match name {
                "Enter" => KeyCode::Enter.into(),
                "Esc" => KeyCode::Esc.into(),
                "Tab" => KeyCode::Tab.into(),
                "Space" => KeyCode::Char(' ').into(),
                "Up" => KeyCode::Up.into(),
                "Down" => KeyCode::Down.into(),
                "Right" => KeyCode::Right.into(),
                _ if name.starts_with("Ctrl-") => KeyEvent::new(letter, KeyModifiers::CONTROL),
                _ => letter.into(),
            };
            self.send(&Event::Key(key));
        }
        self
    }

    fn paste(&mut self, text: &str) -> &mut Self {
        self.send(&Event::Paste(text.to_owned()))
    }

    /// Clicks the first place on screen that shows `text`.
    fn click(&mut self, text: &str) -> &mut Self {
        let screen = self.screen();
        let place = |(row, line): (u16, &str)| Some((row, line[..line.find(text)?].width() as u16));
        let (row, column) = (0..).zip(screen.lines()).find_map(place).expect(&screen);
        let kind = MouseEventKind::Down(MouseButton::Left);
        self.send(&Event::Mouse(MouseEvent { kind, column, row, modifiers: KeyModifiers::NONE }))
    }

    fn effects(&mut self) -> Vec<Effect> {
        std::mem::take(&mut self.console.effects)
    }

    fn screen(&self) -> String {
        let rows = self.buffer.area.rows().map(|row| {
            let (mut text, mut column) = (String::new(), 0);
            while column < row.width {
                let symbol = self.buffer[(column, row.y)].symbol();
                text.push_str(symbol);
                column += symbol.width().max(1) as u16;
            }
            text.trim_end().to_owned()
        });
        rows.collect::<Vec<_>>().join("\n")
    }

    #[track_caller]
    fn shows(&mut self, text: &str) -> &mut Self {
        assert!(self.screen().contains(text), "no `{text}` in\n{}", self.screen());
        self
    }

    #[track_caller]
    fn lacks(&mut self, text: &str) -> &mut Self {
        assert!(!self.screen().contains(text), "`{text}` in\n{}", self.screen());
        self
    }
}
