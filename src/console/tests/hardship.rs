//! Any size, any number of agents, any text and any keys.

use proptest::prelude::*;
use ratatui::style::Color;
use serde_json::json;
use unicode_width::UnicodeWidthStr;

use super::story::{Story, at};
use super::{Desk, Options, VIEWS, live, options};
use crate::console::{Look, Theme};
use crate::model::{FindingKind, Preset, Usage};
use crate::observe::Change;
use crate::testing::seeded;

/// Puts each name in every field that can hold users' text.
fn story_of(names: &[String]) -> Story {
    let mut story = Story::default();
    story.board.apply(&Change::Clock(at(0)));
    story.arm("f1", &Preset::from_flags("", "drop", &[("agent", &names[0])]).unwrap());
    for (index, name) in names.iter().enumerate() {
        story.hello(name);
        for to in [index + 1, index * 7] {
            let mut event = story.event(&json!({
                "id": name, "agent": name, "to": names[to % names.len()], "type": name, "state": name,
                "conversation": names[0], "tenant": name, "payload": {name: name},
            }));
            event.usage = Some(Usage::new(u64::MAX, 1));
            (event.model, event.payload) = (Some(name.into()), name.clone().into());
            let event = story.add(event);
            story.hit("f1", name, 1, &event);
            story.raise(story.finding(FindingKind::Loop, name, &[event]));
        }
        story.board.apply(&Change::Bookmark { note: name.clone() });
    }
    story.board.apply(&Change::Clock(at(2000)));
    story
}

fn awkward() -> Story {
    let names = [
        "\x1b[2J\x1b]52;c;aGk=\x07\u{9b}31m\r\n\u{202e}",
        "請求書を検証するエージェント",
        "👩‍👩‍👧 e\u{301}\u{301} ❤️",
        "",
    ];
    let mut names = names.map(str::to_owned).to_vec();
    names.push("long-".repeat(400));
    story_of(&names)
}

#[test]
fn every_view_survives_any_size() {
    let (widths, heights) = ([0, 1, 2, 3, 5, 9, 20, 41, 140], [0, 1, 2, 3, 4, 6, 9, 15]);
    let mut with_workflow = Story::default();
    with_workflow.learn_a_workflow("\x1b[2J請求書");
    let stories = [Story::default(), Story::of_a_loop(), awkward()].map(|it| (it, &VIEWS[..]));
    for (story, views) in stories.into_iter().chain([(with_workflow, &[("flow", "w")][..])]) {
        for (_, keys) in views {
            let mut desk = Desk::at(&story);
            let before = desk.press(keys).screen();
            for (width, height) in
                widths.iter().flat_map(|width| heights.map(|height| (*width, height)))
            {
                desk.resize(width, height);
            }
            assert_eq!(desk.resize(80, 24).screen().lines().next(), before.lines().next());
        }
    }
}

#[test]
fn the_count_of_live_faults_is_the_last_thing_to_go() {
    Desk::at(&Story::of_a_loop()).resize(16, 1).shows("1 FAULT LIVE");
}

#[test]
fn no_text_reaches_the_terminal_as_a_command_or_moves_a_border() {
    let story = awkward();
    for (name, keys) in VIEWS {
        for (width, height) in [(80, 24), (201, 60)] {
            let screen = Desk::at(&story).resize(width, height).press(keys).screen();
            let obeyed = |c: char| (c.is_control() && c != '\n') || c == '\u{202e}';
            assert!(!screen.contains(obeyed), "{name}: {screen:?}");
            for line in screen.lines().filter(|line| line.starts_with('│')) {
                let is_whole =
                    line.width() == usize::from(width) && line.ends_with(['│', '┃', '╮', '╯']);
                assert!(is_whole, "{name}: {line}\n{screen}");
            }
        }
    }
    Desk::at(&story).resize(200, 60).shows("請求書を検証するエージェント").shows("long-long-");
}

#[test]
fn each_of_500_agents_can_be_reached() {
    let story = story_of(&(0..500).map(|number| format!("agent-{number:03}")).collect::<Vec<_>>());
    for (_, keys) in VIEWS {
        Desk::at(&story).press(keys).shows("1 FAULT LIVE");
    }
    let mut desk = Desk::at(&story);
    desk.shows("Agents 500").press("s").lacks("agent-499").press("G").shows("agent-499");
    desk.press("o /").paste("-321").press("Enter Enter").shows("╭ agent-321");
}

#[test]
fn ascii_mode_has_a_stand_in_for_every_glyph_and_no_color_has_no_colour() {
    let story = Story::of_a_loop();
    for (name, keys) in VIEWS {
        let mut desk = Desk::at(&story);
        let questions = desk.resize(200, 60).press(keys).screen().matches('?').count();
        desk.console.look.ascii = true;
        let screen = desk.draw().screen();
        assert!(screen.is_ascii() && screen.matches('?').count() == questions, "{name}:\n{screen}");
        let mut cells = desk.buffer.content.iter();
        assert!(cells.all(|cell| (cell.fg, cell.bg) == (Color::Reset, Color::Reset)), "{name}");
    }
}

#[test]
fn a_theme_with_a_background_paints_every_cell() {
    let look = Look { theme: Theme::built_in("light").unwrap(), ascii: false, true_color: true };
    for (name, keys) in VIEWS {
        let mut desk =
            Desk::new(live(&awkward().board), Options { look: look.clone(), ..options() }, true);
        let cells = &desk.press(keys).buffer.content;
        assert!(cells.iter().all(|cell| cell.bg != Color::Reset), "{name}");
    }
}

const KEYS: &str = "Enter Enter Enter Esc Tab Space Up Down Down Right o w C O I e f s d a c y S z t / ? 1 g G J K Ctrl-f 語";

proptest! {
    #![proptest_config(seeded(40))]

    #[test]
    fn any_keys_while_the_board_changes_leave_a_console_that_quits(
        steps in prop::collection::vec(
            (prop::sample::select(KEYS.split(' ').collect::<Vec<_>>()), 0..12_usize, 0..150_u16, 0..40_u16),
            40,
        ),
    ) {
        let stories = [Story::of_a_loop(), Story::default(), awkward()];
        let mut desk = Desk::at(&stories[0]);
        for (key, story, width, height) in steps {
            if let Some(story) = stories.get(story) {
                desk.show(live(&story.board)).resize(width, height);
            }
            desk.press(key);
        }
        prop_assert_eq!(desk.press("Ctrl-c").effects().pop(), Some(super::Effect::Quit));
    }
}
