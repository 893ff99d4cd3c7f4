//! The learned workflow as `doctor` shows it: as a table, and as configuration.

use std::fmt::Write;

use serde::Serialize;

use super::text::table;
use crate::model::Text;
use crate::model::text::{counted, grouped, printable};
use crate::observe::board::{Chart, Ending, Stage};

#[derive(Serialize)]
pub struct Workflow {
    /// How many healthy conversations it was learned from.
    conversations: u64,
    most_rounds: u16,
    steps: Vec<StepRow>,
}

#[derive(Serialize)]
struct StepRow {
    name: Text,
    topic: Text,
    agent: Text,
    /// The path of the field that links this step's events to their conversations.
    conversation: Option<Text>,
    events: u64,
    conversations: u32,
    endings: u32,
    ending: Ending,
    once: bool,
    next: Vec<Text>,
    slowest_ms: u64,
    #[serde(skip)]
    fate: String,
}

impl StepRow {
    fn of(stage: &Stage) -> Self {
        Self {
            name: stage.name.clone(),
            topic: stage.topic.clone(),
            agent: stage.agent.clone(),
            conversation: stage.conversation.clone(),
            events: stage.events,
            conversations: stage.conversations,
            endings: stage.endings,
            ending: stage.ending,
            once: stage.once,
            next: stage.next.iter().map(|(name, _)| name.clone()).collect(),
            slowest_ms: stage.slowest.as_millis() as u64,
            fate: stage.fate(),
        }
    }
}

/// `name` as a TOML string. An unprintable character becomes `?`, the wildcard for one character.
fn quoted(name: &str) -> String {
    let is_plain = |letter: char| printable(&letter.to_string()) == letter.to_string();
    let name: String = name.chars().map(|it| if is_plain(it) { it } else { '?' }).collect();
    serde_json::Value::from(name).to_string()
}

fn list<'a>(names: impl Iterator<Item = &'a Text>) -> String {
    format!("[{}]", names.map(|name| quoted(name)).collect::<Vec<_>>().join(", "))
}

impl Workflow {
    /// Returns `None` if no workflow is known.
    pub fn of(chart: &Chart) -> Option<Self> {
        (!chart.steps.is_empty()).then(|| Self {
            conversations: chart.conversations,
            most_rounds: chart.most_rounds,
            steps: chart.steps.iter().map(StepRow::of).collect(),
        })
    }

    /// The paths that were found to hold the conversation on `topic`. There can be several, since
    /// each type of event may have its own.
    pub fn conversation_on(&self, topic: &str) -> Vec<&str> {
        let steps = self.steps.iter().filter(|step| step.topic == topic);
        let mut paths: Vec<_> = steps.filter_map(|step| step.conversation.as_deref()).collect();
        paths.sort_unstable();
        paths.dedup();
        paths
    }

    pub fn lines(&self) -> Vec<String> {
        let rows = self.steps.iter().map(|step| {
            let agent = if step.agent == step.topic { "-" } else { &step.agent };
            [
                step.name.to_string(),
                agent.to_owned(),
                step.conversation.as_deref().unwrap_or("-").to_owned(),
                grouped(step.events),
                step.fate.clone(),
            ]
        });
        let rows = table(["STEP", "SENDER", "CONVERSATION", ">EVENTS", "THEN"], rows.collect());
        let heading =
            format!("Workflow, learned from {}", counted(self.conversations, "conversation"));
        std::iter::once(heading).chain(rows.iter().map(|row| format!("  {row}"))).collect()
    }

    /// The TOML tables that declare the learned workflow.
    pub fn config(&self) -> String {
        let names = |is_listed: fn(&StepRow) -> bool| {
            list(self.steps.iter().filter(|step| is_listed(step)).map(|step| &step.name))
        };
        let mut config = "[detect.workflow]\n".to_owned();
        for step in self.steps.iter().filter(|step| step.ending == Ending::Sometimes) {
            let _ = writeln!(
                config,
                "# {} of {} ended at {}. If they were lost, take it out of `endings`.",
                grouped(step.endings.into()),
                counted(step.conversations.into(), "conversation"),
                quoted(&step.name),
            );
        }
        let endings = names(|step| matches!(step.ending, Ending::Always | Ending::Sometimes));
        let _ = writeln!(config, "endings = {endings}");
        // An empty list would say that every step may be repeated, which a small sample does not show.
        if self.steps.iter().any(|step| step.once) {
            let _ = writeln!(config, "once = {}", names(|step| step.once));
        }
        if self.most_rounds > 0 {
            let _ =
                writeln!(config, "# max_rounds = {}  # the most that were seen", self.most_rounds);
        }
        config.push_str("\n[detect.workflow.routes]\n");
        let mut written = Vec::new();
        for step in self.steps.iter().filter(|step| !step.next.is_empty()) {
            let (name, next) = (quoted(&step.name), list(step.next.iter()));
            let _ = match step.ending {
                _ if written.contains(&name) => Ok(()),
                Ending::Never | Ending::Sometimes => writeln!(config, "{name} = {next}"),
                Ending::Unknown => writeln!(config, "# {name} = {next}  # too few were seen"),
                Ending::Always | Ending::Failure => Ok(()),
            };
            written.push(name);
        }
        config
    }
}
