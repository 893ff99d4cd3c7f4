//! What `faultdeck doctor` prints.

use serde::Serialize;

use super::text::{finish, table};
use super::workflow::Workflow;
use crate::decode::{FieldSurvey, Role, SPANS_FORMAT, Survey, TopicSurvey};
use crate::model::text::{counted, grouped, printable};
use crate::model::{FindingKind, Text};
use crate::observe::Board;

#[derive(Serialize)]
pub struct Checkup {
    source: String,
    /// The state of the control topics. `None` for a file.
    pub control: Option<String>,
    pub events: u64,
    unreadable: u64,
    first_unreadable: Option<Unreadable>,
    topics: Survey,
    workflow: Option<Workflow>,
    /// The mapping that was in effect and the workflow that was learned, as TOML.
    pub config: String,
    detectors: Vec<Need>,
    pub warnings: Vec<String>,
}

#[derive(Serialize)]
struct Unreadable {
    place: String,
    reason: String,
}

#[derive(Serialize)]
struct Need {
    kind: FindingKind,
    lacks: Option<Text>,
}

impl Checkup {
    /// No mapping applies to `own_topic`, where interceptors publish.
    pub fn of(source: String, board: &Board, topics: Survey, own_topic: &str) -> Self {
        let needs = board
            .detectors
            .iter()
            .map(|state| Need { kind: state.kind, lacks: state.lacks.as_deref().map(Text::from) });
        let theirs = topics.iter().filter(|(name, _)| *name != own_topic);
        let workflow = Workflow::of(&board.workflow);
        let learned = |topic: &str| {
            workflow.iter().flat_map(|it| it.conversation_on(topic)).collect::<Vec<_>>()
        };
        let tables = theirs.filter_map(|(name, topic)| mapping(name, topic, &learned(name)));
        let tables: Vec<_> = tables.chain(workflow.as_ref().map(Workflow::config)).collect();
        let first_unreadable = board.first_unreadable.clone();
        Self {
            source,
            control: None,
            events: board.events,
            unreadable: board.unreadable,
            first_unreadable: first_unreadable.map(|(place, reason)| Unreadable { place, reason }),
            config: tables.join("\n"),
            topics,
            workflow,
            detectors: needs.collect(),
            warnings: Vec::new(),
        }
    }

    pub fn json(&self) -> String {
        super::json(self)
    }

    pub fn text(&self) -> String {
        let mut lines = vec![self.source.clone()];
        lines.extend(self.control.clone());
        lines.push(format!("Sampled {}", counted(self.events, "event")));
        if let Some(Unreadable { place, reason }) = &self.first_unreadable {
            let count = counted(self.unreadable, "message");
            lines.push(format!("Unreadable: {count}; the first at {place}: {reason}"));
        }
        for (name, topic) in &self.topics {
            lines.push(String::new());
            let learned = self.workflow.as_ref().map(|it| it.conversation_on(name));
            lines.extend(section(name, topic, &learned.unwrap_or_default()));
        }
        if let Some(workflow) = &self.workflow {
            lines.push(String::new());
            lines.extend(workflow.lines());
        }
        if self.events > 0 {
            let rows = self.detectors.iter().map(|Need { kind, lacks }| {
                let state = lacks.as_ref().map_or("ready".into(), |lack| format!("needs {lack}"));
                [kind.to_string(), state]
            });
            lines.push(String::new());
            lines.extend(table(["DETECTOR", "STATE"], rows.collect()));
        }
        if !self.config.is_empty() {
            lines.push(String::new());
            lines.push(
                "# To fix these choices or change one, paste this in the config file:".into(),
            );
            lines.extend(self.config.lines().map(str::to_owned));
        }
        finish(&lines)
    }
}

/// `learned` has the paths that the traffic showed to hold the conversation.
fn section(name: &str, topic: &TopicSurvey, learned: &[&str]) -> Vec<String> {
    let formats: Vec<_> = topic
        .formats
        .iter()
        .map(|(format, count)| format!("{format} ({})", grouped(*count)))
        .collect();
    let title = if name.is_empty() { "Format" } else { &format!("Topic {name}") };
    let rows = topic.fields.iter().map(|field| {
        let path = if field.path.is_empty() { "(a field of the key)" } else { &field.path };
        [field.role.name().into(), path.into(), grouped(field.events), field.example.clone()]
    });
    let mut lines = table(["ROLE", "FIELD", ">EVENTS", "EXAMPLE"], rows.collect());
    let has = |role| topic.fields.iter().any(|field| field.role == role);
    if topic.events > 0 && !has(Role::Agent) && !name.is_empty() {
        lines.push("No field names the sender, so the topic stands for the agent.".into());
    }
    if topic.events > 0 && !has(Role::Payload) && topic.unreadable == 0 && !is_spans(topic) {
        lines.push("The payload is the body without the fields of the envelope.".into());
    }
    let recognised = topic.fields.iter().find(|field| field.role == Role::Conversation);
    for path in learned.iter().filter(|path| recognised.is_none_or(|it| it.path != **path)) {
        lines.push(format!("The conversation is `{path}`, whose values recur on other topics."));
    }
    for FieldSurvey { role, path, tie, .. } in &topic.fields {
        lines.extend(tie.iter().map(|other| {
            format!("`{path}` and `{other}` are equally likely as {}; took `{path}`.", role.name())
        }));
    }
    for FieldSurvey { role, path, example, .. } in &topic.passed_over {
        lines.push(format!(
            "`{path}` ({example}) looks like business data; if it is not, use --map {}={path}",
            role.name()
        ));
    }
    if topic.unreadable > 0 {
        lines.push(format!(
            "{} could not be read as JSON; only the key and headers of such are observed.",
            counted(topic.unreadable, "message")
        ));
    }
    let heading = format!("{title}: {}", formats.join(", "));
    std::iter::once(heading).chain(lines.iter().map(|line| format!("  {line}"))).collect()
}

fn is_spans(topic: &TopicSurvey) -> bool {
    topic.formats.contains_key(SPANS_FORMAT)
}

/// The TOML mapping table that pins the fields found on a topic. It leaves out what a path cannot
/// express, which the decoder then detects again: the roles that spans inherit, and fields that
/// were used in only some events.
fn mapping(name: &str, topic: &TopicSurvey, learned: &[&str]) -> Option<String> {
    let is_plain = |text: &str| printable(text) == text;
    let quoted = |text: &str| serde_json::Value::from(text).to_string();
    let line = |fields: &[FieldSurvey]| {
        if fields[0].role == Role::Conversation && !learned.is_empty() {
            return None;
        }
        let can_be_pinned = |field: &FieldSurvey| {
            !field.path.is_empty()
                && is_plain(&field.path)
                && !field.path.contains(['[', ']'])
                && !topic.passed_over.iter().any(|other| other.path == field.path)
        };
        let paths: Vec<_> = fields.iter().map(|field| quoted(&field.path)).collect();
        let value = match &paths[..] {
            [one] => one.clone(),
            several => format!("[{}]", several.join(", ")),
        };
        fields.iter().all(can_be_pinned).then(|| format!("{} = {value}\n", fields[0].role.name()))
    };
    let conversation = learned
        .first()
        .filter(|path| learned.len() == 1 && is_plain(path) && !path.contains(['[', ']']));
    let conversation = conversation.map(|path| format!("conversation = {}\n", quoted(path)));
    let roles = topic.fields.chunk_by(|a, b| a.role == b.role).filter_map(line);
    let roles: String = roles.chain(conversation).collect();
    let heading =
        if name.is_empty() { "mapping".into() } else { format!("mapping.topics.{}", quoted(name)) };
    (!roles.is_empty() && is_plain(name) && !is_spans(topic))
        .then(|| format!("[{heading}]\n{roles}"))
}
