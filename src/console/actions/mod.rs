//! The table of key bindings. The hint bar, the help and the key list in `docs/console.md` all come
//! from it.

mod action;

pub use action::{Action, Powers, Scope, Tab};
use crossterm::event::{KeyCode, KeyEvent, KeyModifiers};

use crate::session::Landmark;

pub struct Binding {
    pub scope: Scope,
    /// Separated by spaces; the hint bar shows the first.
    keys: &'static str,
    pub action: Action,
    /// Empty if the hint bar leaves it out.
    pub hint: &'static str,
    pub help: &'static str,
}

const fn bind(
    scope: Scope,
    keys: &'static str,
    action: Action,
    hint: &'static str,
    help: &'static str,
) -> Binding {
    Binding { scope, keys, action, hint, help }
}

const SORT: &str = "sort by the next column";
const REVERSE: &str = "reverse the order";

#[rustfmt::skip]
pub const TABLE: &[Binding] = {
    use {Action as A, Scope as S};
    &[
        bind(S::Arming, "1-9", A::Preset(0), "", "switch a preset fault on or off"),
        bind(S::Arming, "a", A::NewFault, "arm", "arm a fault on what is under the cursor"),
        bind(S::Arming, "x Ctrl-X", A::DisarmAll, "", "stop every fault, whoever armed it"),

        bind(S::General, "o", A::Show(Tab::Overview), "", "Overview: agents, faults and findings in time"),
        bind(S::General, "w", A::Show(Tab::Flow), "", "Flow: who talks to whom"),
        bind(S::General, "C", A::Show(Tab::Conversations), "", "Conversations: who said what to whom"),
        bind(S::General, "e", A::Show(Tab::Events), "", "Events: the live tail"),
        bind(S::General, "f", A::Show(Tab::Findings), "", "Findings: what broke, and why"),
        bind(S::General, "s", A::Show(Tab::Spend), "", "Spend: tokens and money"),
        bind(S::General, "d", A::Show(Tab::Deck), "", "Deck: faults and interceptors"),
        bind(S::General, "v", A::Show(Tab::Pane), "", "the experiment, or the command's output"),
        bind(S::General, "Tab → l", A::NextTab(1), "", "next view"),
        bind(S::General, "Shift-Tab ← h", A::NextTab(-1), "", "previous view"),
        bind(S::General, "z", A::Zoom, "", "change the span of the time axis"),
        bind(S::General, "t", A::NextTheme, "", "try the next theme"),
        bind(S::General, "Esc", A::Back, "back", "clear the filter, or go back"),
        bind(S::General, "?", A::Help, "", "help"),
        bind(S::General, "q Ctrl-C", A::Quit, "", "quit, and stop this console's faults"),

        bind(S::Moving, "↓ j", A::Move(1), "", "down"),
        bind(S::Moving, "↑ k", A::Move(-1), "", "up"),
        bind(S::Moving, "PgDn Ctrl-F Ctrl-D", A::Page(1), "", "a page down"),
        bind(S::Moving, "PgUp Ctrl-B Ctrl-U", A::Page(-1), "", "a page up"),
        bind(S::Moving, "Home g", A::First, "", "to the top"),
        bind(S::Moving, "End G", A::Last, "", "to the bottom, and follow the tail"),
        bind(S::Moving, "J", A::ScrollDetail(3), "", "scroll the detail pane down"),
        bind(S::Moving, "K", A::ScrollDetail(-3), "", "scroll the detail pane up"),

        bind(S::Time, "p Space", A::Pause, "pause", "pause or resume the screen"),
        bind(S::Time, ".", A::Step(1), "step", "one event forward"),
        bind(S::Time, ",", A::Step(-1), "", "one event back"),
        bind(S::Time, "> Shift-→", A::Skip(10), "", "ten seconds forward"),
        bind(S::Time, "< Shift-←", A::Skip(-10), "10s back", "ten seconds back"),
        bind(S::Time, "+ =", A::Faster(true), "faster", "faster, up to unlimited"),
        bind(S::Time, "-", A::Faster(false), "", "slower, down to 0.1×"),
        bind(S::Time, "n", A::Jump(Landmark::Finding, true), "next finding", "to the next finding"),
        bind(S::Time, "N", A::Jump(Landmark::Finding, false), "earlier finding", "to the previous finding"),
        bind(S::Time, "]", A::Jump(Landmark::Fault, true), "next fault", "to the next fault"),
        bind(S::Time, "[", A::Jump(Landmark::Fault, false), "", "to the previous fault"),
        bind(S::Time, "}", A::Jump(Landmark::Bookmark, true), "", "to the next bookmark"),
        bind(S::Time, "{", A::Jump(Landmark::Bookmark, false), "", "to the previous bookmark"),
        bind(S::Time, "^", A::ToStart, "", "to the start"),
        bind(S::Time, "$ L", A::ToEnd, "", "to the end, or back to live"),

        bind(S::Recording, "r", A::Record, "record", "start or stop recording"),
        bind(S::Recording, "R", A::SaveRecent, "", "save the last minutes as a recording"),
        bind(S::Recording, "b", A::Bookmark, "bookmark", "add a bookmark with a note"),

        bind(S::Agents, "Enter", A::Open, "agent", "open the agent"),
        bind(S::Agents, "/", A::Filter, "filter", "filter by name"),
        bind(S::Agents, "O", A::Sort, "sort", SORT),
        bind(S::Agents, "I", A::Reverse, "", REVERSE),
        bind(S::Flow, "Enter", A::Open, "events", "show the events on this edge, or of this step"),
        bind(S::Flow, "c", A::Toggle, "", "switch between the workflow's steps and the agents"),
        bind(S::Flow, "/", A::Filter, "filter", "filter by name"),
        bind(S::Flow, "O", A::Sort, "sort", SORT),
        bind(S::Flow, "I", A::Reverse, "", REVERSE),
        bind(S::Conversations, "Enter c", A::Open, "read", "read the conversation"),
        bind(S::Conversations, "O", A::Sort, "sort", SORT),
        bind(S::Conversations, "I", A::Reverse, "", REVERSE),
        bind(S::Conversations, "/", A::Filter, "filter", "filter by name, agent or outcome"),
        bind(S::Events, "Enter", A::Open, "open", "open the event"),
        bind(S::Events, "c", A::Conversation, "conversation", "show its conversation"),
        bind(S::Events, "/", A::Filter, "filter", "filter by text or field=value; ! negates"),
        bind(S::Events, "y", A::Copy, "copy", "copy the message"),
        bind(S::Page, "c", A::Conversation, "conversation", "show its conversation"),
        bind(S::Page, "y", A::Copy, "copy", "copy the message"),
        bind(S::Conversation, "Enter", A::Open, "open", "open the event"),
        bind(S::Conversation, "c", A::Toggle, "", "switch between transcript and sequence diagram"),
        bind(S::Conversation, "y", A::Copy, "copy", "copy every message"),
        bind(S::Conversation, "m", A::Revisit, "go to time", "go back to its time"),
        bind(S::Findings, "Enter", A::Open, "evidence", "show the evidence"),
        bind(S::Findings, "Space", A::Toggle, "unfold", "list all of a group, or fold it"),
        bind(S::Findings, "y", A::Copy, "copy", "copy the finding with its events"),
        bind(S::Findings, "S", A::Save, "save", "save them as a Markdown file"),
        bind(S::Findings, "/", A::Filter, "filter", "filter by text"),
        bind(S::Findings, "m", A::Revisit, "go to time", "go back to the moment it was raised"),
        bind(S::Findings, "c", A::Conversation, "conversation", "show its conversation"),
        bind(S::Findings, "O", A::Sort, "sort", SORT),
        bind(S::Findings, "I", A::Reverse, "", REVERSE),
        bind(S::Evidence, "Enter", A::Open, "open", "open the event"),
        bind(S::Evidence, "c", A::Conversation, "conversation", "show its conversation"),
        bind(S::Evidence, "y", A::Copy, "copy", "copy the finding with its events"),
        bind(S::Evidence, "S", A::Save, "save", "save them as a Markdown file"),
        bind(S::Evidence, "m", A::Revisit, "go to time", "go back to the moment it was raised"),
        bind(S::Deck, "Space", A::Toggle, "on/off", "switch the fault on or off"),
        bind(S::Deck, "Enter", A::Open, "edit", "open it in the form"),
        bind(S::Deck, "y", A::Copy, "copy command", "copy it as a faultdeck arm command"),
        bind(S::Deck, "S", A::Save, "save experiment", "save the faults armed so far as an experiment"),
        bind(S::Pane, "Enter", A::Open, "", "run a wrapped command again"),
        bind(S::Pane, "/", A::Filter, "filter", "filter by text"),
        bind(S::Pane, "y", A::Copy, "copy", "copy the lines"),
        bind(S::Form, "Enter", A::Open, "arm", "arm the fault"),
        bind(S::Form, "↓ Tab", A::Move(1), "next", "next field"),
        bind(S::Form, "↑ Shift-Tab", A::Move(-1), "", "previous field"),
        bind(S::Form, "→", A::Complete(1), "complete", "take the next suggestion"),
        bind(S::Form, "←", A::Complete(-1), "", "take the previous suggestion"),
        bind(S::Form, "Ctrl-Y", A::Copy, "copy", "copy it as a faultdeck arm command"),
        bind(S::Form, "Esc", A::Back, "cancel", "cancel"),
        bind(S::Prompt, "Enter", A::Open, "done", "accept"),
        bind(S::Prompt, "Esc", A::Back, "cancel", "cancel"),
        bind(S::Question, "y", A::Open, "yes", "yes"),
        bind(S::Question, "n Esc", A::Back, "no", "no"),
    ]
};

impl Binding {
    pub fn keys(&self) -> impl Iterator<Item = &'static str> {
        self.keys.split(' ')
    }

    pub fn key(&self) -> &'static str {
        self.keys().next().unwrap_or_default()
    }

    pub fn is_allowed(&self, powers: Powers) -> bool {
        match (self.scope, self.action) {
            (_, Action::DisarmAll) => powers.stopping,
            (Scope::Arming | Scope::Form | Scope::Question, _)
            | (Scope::Deck, Action::Toggle | Action::Open) => powers.arming,
            (Scope::Recording, _) => powers.live,
            (_, Action::Show(Tab::Pane)) => powers.pane,
            _ => true,
        }
    }

    fn action_for(&self, key: &str) -> Option<Action> {
        match self.action {
            Action::Preset(_) => key.parse::<usize>().ok()?.checked_sub(1).map(Action::Preset),
            action => self.keys().any(|own| own == key).then_some(action),
        }
    }
}

/// The bindings that apply in `scope`, in order of precedence.
pub fn bindings(scope: Scope) -> impl Iterator<Item = &'static Binding> {
    let own = TABLE.iter().filter(move |binding| binding.scope == scope && !scope.is_general());
    own.chain(TABLE.iter().filter(|binding| binding.scope.is_general()))
}

pub fn lookup(scope: Scope, key: KeyEvent) -> Option<(&'static Binding, Action)> {
    let name = name_of(key)?;
    bindings(scope).find_map(|binding| {
        let action = binding.action_for(&name)?;
        let urgent = matches!(action, Action::Quit | Action::DisarmAll)
            && (name.starts_with("Ctrl-") || scope == Scope::Question);
        (binding.scope == scope || !scope.is_modal() || urgent).then_some((binding, action))
    })
}

/// The key that a sentence on screen should name for `action`.
pub fn key_for(action: Action) -> &'static str {
    TABLE.iter().find(|binding| binding.action == action).map_or("", Binding::key)
}

/// Like [`key_for`], but in a text field it returns the Ctrl key, because letters are typed there.
pub fn key_in(scope: Scope, action: Action) -> &'static str {
    let mut keys = TABLE.iter().filter(|binding| binding.action == action).flat_map(Binding::keys);
    let is_typing = matches!(scope, Scope::Form | Scope::Prompt);
    keys.find(|key| !is_typing || key.starts_with("Ctrl-")).unwrap_or_default()
}

fn name_of(key: KeyEvent) -> Option<String> {
    let shift = key.modifiers.contains(KeyModifiers::SHIFT);
    let name = match key.code {
        _ if key.modifiers.contains(KeyModifiers::ALT) => return None,
        KeyCode::Char(letter) if key.modifiers.contains(KeyModifiers::CONTROL) => {
            return Some(format!("Ctrl-{}", letter.to_ascii_uppercase()));
        }
        KeyCode::Char(' ') => "Space",
        KeyCode::Char(letter) => return Some(letter.to_string()),
        KeyCode::Enter => "Enter",
        KeyCode::Esc => "Esc",
        KeyCode::Tab => "Tab",
        KeyCode::BackTab => "Shift-Tab",
        KeyCode::Up => "↑",
        KeyCode::Down => "↓",
        KeyCode::Left if shift => "Shift-←",
        KeyCode::Right if shift => "Shift-→",
        KeyCode::Left => "←",
        KeyCode::Right => "→",
        KeyCode::PageUp => "PgUp",
        KeyCode::PageDown => "PgDn",
        KeyCode::Home => "Home",
        KeyCode::End => "End",
        _ => return None,
    };
    Some(name.to_owned())
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn the_documented_key_list_is_this_table() {
        let rows = TABLE.iter().map(|binding| {
            let keys: Vec<_> = binding.keys().map(|key| format!("`{key}`")).collect();
            format!("| {} | {} | {} |", binding.scope.title(), keys.join(" "), binding.help)
        });
        let expected = rows.collect::<Vec<_>>().join("\n");
        let manual = include_str!("../../../docs/console.md");
        let listed = manual.lines().skip_while(|line| !line.starts_with("| Where |")).skip(2);
        let listed: Vec<_> = listed.take_while(|line| line.starts_with('|')).collect();
        assert!(listed.join("\n") == expected, "docs/console.md should list:\n{expected}\n");
    }

    #[test]
    fn no_key_has_two_meanings_in_one_place() {
        let mut taken = HashSet::new();
        for binding in TABLE {
            let place = if binding.scope.is_general() { "" } else { binding.scope.title() };
            for key in binding.keys() {
                assert!(taken.insert((place, key)), "{key} twice in {:?}", binding.scope);
            }
        }
    }
}
