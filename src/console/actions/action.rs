//! What a key or a click can do, and where.

use crate::session::Landmark;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tab {
    Overview,
    Flow,
    Conversations,
    Events,
    Findings,
    Spend,
    Deck,
    /// Exists only under a command that has its own tab, such as `run` or `wrap`.
    Pane,
}

impl Tab {
    pub const BUILT_IN: [Self; 7] = [
        Self::Overview,
        Self::Flow,
        Self::Conversations,
        Self::Events,
        Self::Findings,
        Self::Spend,
        Self::Deck,
    ];
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Action {
    Quit,
    Back,
    Help,
    Show(Tab),
    NextTab(isize),
    NextTheme,
    Zoom,
    Move(isize),
    Page(isize),
    First,
    Last,
    /// A click on this row of the view's list.
    Row(usize),
    ScrollDetail(isize),
    Open,
    Toggle,
    Filter,
    /// Sort by the next column.
    Sort,
    Reverse,
    Conversation,
    Revisit,
    Copy,
    Save,
    Preset(usize),
    NewFault,
    DisarmAll,
    Complete(isize),
    Pause,
    Step(i64),
    /// Move through time by this many seconds.
    Skip(i64),
    /// A click on the scrub bar, at this fraction of its length.
    Scrub(f64),
    Faster(bool),
    Jump(Landmark, bool),
    ToStart,
    ToEnd,
    Bookmark,
    Record,
    SaveRecent,
}

/// Where a key works. A view's own keys take priority over the general ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    General,
    Moving,
    Arming,
    Time,
    Recording,
    Agents,
    Flow,
    Events,
    Conversations,
    Conversation,
    Findings,
    Evidence,
    Deck,
    Pane,
    Form,
    Prompt,
    Question,
    Page,
}

impl Scope {
    pub fn title(self) -> &'static str {
        match self {
            Self::General => "Anywhere",
            Self::Moving => "Moving",
            Self::Arming => "Faults",
            Self::Time => "Time travel",
            Self::Recording => "Recording",
            Self::Agents => "Overview and Spend",
            Self::Flow => "Flow",
            Self::Events => "Events and Agent",
            Self::Conversations => "Conversations",
            Self::Conversation => "Conversation",
            Self::Findings => "Findings",
            Self::Evidence => "Evidence",
            Self::Deck => "Deck",
            Self::Pane => "Experiment and Output",
            Self::Form => "Fault form",
            Self::Prompt => "Typing",
            Self::Question => "Question",
            Self::Page => "Event",
        }
    }

    pub(super) fn is_general(self) -> bool {
        matches!(self, Self::General | Self::Moving | Self::Arming | Self::Time | Self::Recording)
    }

    /// Whether the general keys are off here. The keys that quit and stop every fault still work.
    pub fn is_modal(self) -> bool {
        matches!(self, Self::Form | Self::Prompt | Self::Question)
    }
}

/// What this console is able to do.
#[derive(Clone, Copy, Debug)]
#[expect(clippy::struct_excessive_bools, reason = "they are independent facts")]
pub struct Powers {
    pub arming: bool,
    /// Whether it signs its commands.
    pub signs: bool,
    /// Whether it can stop faults. A console that cannot arm stops them by ending the experiment
    /// that armed them.
    pub stopping: bool,
    pub live: bool,
    pub pane: bool,
}
