//! The workflow, as far as it has been learned or declared.

use std::time::Duration;

use compact_str::format_compact;
use serde::{Deserialize, Serialize};

use crate::model::{Event, Text};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Chart {
    /// How many healthy conversations it rests on.
    pub conversations: u64,
    /// The most times that one of them came back to a step.
    pub most_rounds: u16,
    /// In the order of the work.
    pub steps: Vec<Stage>,
}

/// One step of the workflow.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stage {
    pub name: Text,
    pub topic: Text,
    pub agent: Text,
    /// The path of the value that ties its events to their conversations, if that was learned.
    pub conversation: Option<Text>,
    pub events: u64,
    /// The healthy conversations that had it, and those of them that ended at it.
    pub conversations: u32,
    pub endings: u32,
    pub ending: Ending,
    /// A second event of it in one conversation is a repeated effect.
    pub once: bool,
    /// The names of the steps that follow it, and how often each did. The usual one comes first.
    pub next: Vec<(Text, u32)>,
    pub slowest: Duration,
    /// The conversations that have stopped here, and that no later one has passed.
    pub waiting: usize,
    pub stalled: bool,
    /// The agent that takes up the work from here.
    pub awaits: Option<Text>,
    /// While it is stalled, what the broker says of its consumer groups.
    pub lag: Option<String>,
}

impl Stage {
    /// The name of the step that `event` is one of: its topic, with its type if it has one.
    pub fn name_of(event: &Event) -> Text {
        let topic = &event.message.topic;
        event.type_name.as_ref().map_or(topic.clone(), |it| format_compact!("{topic}:{it}"))
    }

    /// What becomes of a conversation here, in a few words.
    pub fn fate(&self) -> String {
        match self.ending {
            Ending::Never => "goes on".to_owned(),
            Ending::Sometimes if self.endings > 0 => {
                let share =
                    (u64::from(self.endings) * 100).div_ceil(self.conversations.max(1).into());
                format!("{share}% end")
            }
            Ending::Sometimes => "may end".to_owned(),
            Ending::Always if self.once => "ends, once".to_owned(),
            Ending::Always => "ends".to_owned(),
            Ending::Failure => "fails".to_owned(),
            Ending::Unknown => "not known yet".to_owned(),
        }
    }
}

/// Whether a conversation may end at a step.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Ending {
    Never,
    Sometimes,
    Always,
    /// It is a dead letter or an error.
    Failure,
    Unknown,
}
