//! From keys and clicks to actions, and what each action does.

use std::time::Duration;

use crossterm::event::{Event, KeyEvent, KeyEventKind, MouseButton, MouseEvent, MouseEventKind};

use super::actions::{Action, Tab, lookup};
use super::filter::Filter;
use super::state::{Asking, Console, Effect, Overlay};
use super::theme::Theme;
use super::views::{Form, Intent};
use super::widgets::Scroll;
use super::widgets::text::Edit;
use crate::model::time::brief;
use crate::session::Request;

const SPEEDS: [f64; 10] = [0.1, 0.25, 0.5, 1.0, 2.0, 4.0, 10.0, 30.0, 100.0, f64::INFINITY];
const SPANS: [Option<i64>; 4] = [None, Some(30), Some(180), Some(600)];

impl Console {
    pub fn handle_event(&mut self, event: &Event) {
        match event {
            Event::Key(key) if key.kind != KeyEventKind::Release => self.handle_key(*key),
            Event::Mouse(mouse) => self.handle_mouse(*mouse),
            // Pasted text is never treated as key presses, because those could arm faults.
            Event::Paste(text) => self.edit(&Edit::Paste(text)),
            _ => {}
        }
    }

    fn handle_key(&mut self, key: KeyEvent) {
        self.toast = None;
        let powers = self.stage.scene().powers;
        match lookup(self.scope(), key) {
            Some((binding, action)) if binding.is_allowed(powers) => self.act(action),
            Some((_, Action::Show(_))) => {}
            Some(_) if powers.live => self.say("This console is read-only"),
            Some(_) => self.say("That works on a live bus, and this is a replay"),
            None => self.edit(&Edit::Key(key)),
        }
    }

    fn handle_mouse(&mut self, mouse: MouseEvent) {
        let under = self
            .spots
            .iter()
            .rev()
            .find(|(area, _)| area.contains((mouse.column, mouse.row).into()));
        let under = under.map(|(_, action)| *action);
        let wheel = |rows: isize| match under {
            Some(Action::ScrollDetail(_)) => Action::ScrollDetail(3 * rows),
            _ => Action::Move(rows),
        };
        match (mouse.kind, under) {
            (MouseEventKind::ScrollDown, _) => self.act(wheel(1)),
            (MouseEventKind::ScrollUp, _) => self.act(wheel(-1)),
            (MouseEventKind::Down(MouseButton::Left), Some(action))
            | (MouseEventKind::Drag(MouseButton::Left), Some(action @ Action::Scrub(_))) => {
                self.act(action);
            }
            _ => {}
        }
    }

    fn edit(&mut self, edit: &Edit) {
        match &mut self.overlay {
            Some(Overlay::Prompt(asking, text)) => {
                edit.apply(text);
                if let (Asking::Filter, Some(filter)) = (asking, self.views.top().filter()) {
                    *filter = Filter::new(text);
                }
            }
            Some(_) => {}
            None => self.views.top().edit(edit),
        }
    }

    fn act(&mut self, action: Action) {
        match action {
            Action::DisarmAll if self.stage.scene().powers.arming => self.disarm_all(),
            Action::Quit | Action::DisarmAll => self.effects.push(Effect::Quit),
            _ => match self.overlay.take() {
                Some(overlay) => self.act_on_overlay(overlay, action),
                None => self.act_on_view(action),
            },
        }
    }

    fn act_on_overlay(&mut self, overlay: Overlay, action: Action) {
        match (overlay, action) {
            (Overlay::Prompt(Asking::Filter, _), Action::Back) => _ = self.clear_filter(),
            (Overlay::Prompt(asking, text), Action::Open) => self.answer(asking, text.trim()),
            (Overlay::Question(preset), Action::Open) => self.arm(*preset),
            (_, Action::Back | Action::Help) => {}
            (Overlay::Help(mut scroll), _) => {
                if scroll.act(action) {
                    self.overlay = Some(Overlay::Help(scroll));
                } else {
                    self.act_on_view(action);
                }
            }
            (overlay, _) => self.overlay = Some(overlay),
        }
    }

    fn answer(&mut self, asking: Asking, text: &str) {
        let path = || match (text.strip_prefix("~/"), std::env::home_dir()) {
            (Some(rest), Some(home)) => home.join(rest),
            _ => text.into(),
        };
        let request = match asking {
            Asking::Filter => return,
            Asking::Bookmark => Request::Bookmark(text.to_owned()),
            Asking::Record | Asking::SaveRecent if text.is_empty() => return,
            Asking::Record => Request::StartRecording(path()),
            Asking::SaveRecent => Request::SaveRecent(path()),
        };
        self.effects.push(Effect::Request(request));
    }

    /// Returns whether there was a filter.
    fn clear_filter(&mut self) -> bool {
        self.views.top().filter().is_some_and(|filter| !std::mem::take(filter).text.is_empty())
    }

    fn act_on_view(&mut self, action: Action) {
        let scene = self.stage.scene();
        let file_name =
            || scene.format_time(scene.snapshot.present.now, "faultdeck-%Y%m%d-%H%M%S.jsonl");
        match action {
            Action::Back => self.go_back(),
            Action::Help => self.overlay = Some(Overlay::Help(Scroll::default())),
            Action::Show(tab) => self.show_tab(tab),
            Action::NextTab(step) => {
                let tabs = self.views.tabs();
                let index = (self.views.tab as isize + step).rem_euclid(tabs.len() as isize);
                self.show_tab(tabs[index as usize]);
            }
            Action::NextTheme => self.next_theme(),
            Action::Zoom => self.zoom(),
            Action::Filter => {
                let text = self.views.top().filter().map(|filter| filter.text.clone());
                self.overlay = text.map(|text| Overlay::Prompt(Asking::Filter, text));
            }
            Action::Preset(index) => {
                if let Some(preset) = scene.presets.get(index) {
                    self.carry_out(Intent::Toggle(preset.clone()));
                }
            }
            Action::NewFault => {
                let form = Form::new(&self.views.top().focus(&scene));
                self.carry_out(Intent::open(form));
            }
            Action::Bookmark => {
                self.overlay = Some(Overlay::Prompt(Asking::Bookmark, String::new()));
            }
            Action::Record if scene.snapshot.recording.is_some() => {
                self.effects.push(Effect::Request(Request::StopRecording));
            }
            Action::Record => self.overlay = Some(Overlay::Prompt(Asking::Record, file_name())),
            Action::SaveRecent => {
                self.overlay = Some(Overlay::Prompt(Asking::SaveRecent, file_name()));
            }
            Action::Faster(_) if scene.powers.live => self.say("Only a replay has a speed"),
            _ => {
                if let Some(request) = self.time_request(action) {
                    self.travel(request);
                } else if let Some(intent) = self.views.top().act(action, &scene) {
                    self.carry_out(intent);
                }
            }
        }
    }

    fn go_back(&mut self) {
        if !self.clear_filter() {
            let closed = self.views.opened.pop();
            if closed.is_none() {
                self.views.tab = Tab::Overview;
            }
        }
    }

    fn show_tab(&mut self, tab: Tab) {
        self.views.opened.clear();
        self.views.tab = tab;
        self.views.top().handle_shown();
    }

    fn next_theme(&mut self) {
        let names = Theme::names();
        let current =
            names.iter().position(|name| Theme::built_in(name).as_ref() == Some(&self.look.theme));
        let name = names[current.map_or(0, |index| (index + 1) % names.len())];
        self.look.theme = Theme::built_in(name).unwrap_or_default();
        self.say(format!("To keep this theme, put theme = \"{name}\" in the config file"));
    }

    fn zoom(&mut self) {
        let current = SPANS.iter().position(|span| *span == self.stage.span).unwrap_or(0);
        self.stage.span = SPANS[(current + 1) % SPANS.len()];
        self.say(match self.stage.span {
            Some(seconds) => format!(
                "The time axis spans at least {}",
                brief(Duration::from_secs(seconds as u64))
            ),
            None => "The time axis fits itself".to_owned(),
        });
    }

    fn time_request(&self, action: Action) -> Option<Request> {
        let transport = &self.stage.snapshot.transport;
        Some(match action {
            Action::Pause if transport.paused => Request::Resume,
            Action::Pause => Request::Pause,
            Action::Step(events) => Request::Step(events),
            Action::Skip(seconds) => Request::Skip(seconds),
            Action::Scrub(fraction) => Request::SeekFraction(fraction),
            Action::ToStart => Request::SeekFraction(0.0),
            Action::ToEnd if transport.is_live => Request::Resume,
            Action::ToEnd => Request::SeekFraction(1.0),
            Action::Jump(target, forward) => Request::Jump { target, forward },
            Action::Faster(true) => {
                Request::Speed(SPEEDS.into_iter().find(|speed| *speed > transport.speed)?)
            }
            Action::Faster(false) => {
                Request::Speed(SPEEDS.into_iter().rfind(|speed| *speed < transport.speed)?)
            }
            _ => return None,
        })
    }
}
