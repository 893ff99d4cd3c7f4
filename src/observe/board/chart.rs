//! The workflow, as far as it has been learned or declared.

use std::time::Duration;

use compact_str::format_compact;
use serde::{Deserialize, Serialize};

use crate::model::{Event, Text};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Chart {
    /// How many healthy conversations it was learned from.
    pub conversations: u64,
    /// The most times that a healthy conversation came back to one step.
    pub most_rounds: u16,
    /// The steps, in the order in which work flows through them.
    pub steps: Vec<Stage>,
}

/// One step of the workflow.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stage {
    pub name: Text,
    pub topic: Text,
    pub agent: Text,
    /// The path of the field that identifies the conversation in its events, if that was learned.
    pub conversation: Option<Text>,
    pub events: u64,
    /// How many healthy conversations reached this step. `endings` is how many of them ended here.
    pub conversations: u32,
    pub endings: u32,
    pub ending: Ending,
    /// The step must happen only once: a second event in one conversation is a duplicate effect.
    pub once: bool,
    /// The names of the steps that follow it, and how often each did. The usual one comes first.
    pub next: Vec<(Text, u32)>,
    pub slowest: Duration,
    /// How many conversations are waiting at this step and have not been overtaken by a later one.
    pub waiting: usize,
    pub stalled: bool,
    /// The agent that handles the work after this step.
    pub awaits: Option<Text>,
    /// While the step is stalled, a description of the lag of its topic's consumer groups.
    pub lag: Option<String>,
}

impl Stage {
    /// The name of the step that `event` belongs to: `topic`, or `topic:type` if it has a type.
    pub fn name_of(event: &Event) -> Text {
        let topic = &event.message.topic;
        event.type_name.as_ref().map_or(topic.clone(), |it| format_compact!("{topic}:{it}"))
    }

    /// A short label for whether conversations end at this step.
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
