//! Finds the sites in sample conversations, and the faults that interceptors can apply at each.

use compact_str::format_compact;
use foldhash::HashSet;
use indexmap::IndexMap;
use wildmatch::WildMatch;

use super::lanes::Lanes;
use super::traffic::{Conversation, selected_by, step_of};
use crate::explore::fields;
use crate::explore::playbook::{Playbook, Traits};
use crate::explore::site::{Injection, Site};
use crate::explore::story::{sender, step_name};
use crate::model::{Event, Fault, FaultKind, Hello, Point, Text, agent_name};

/// The interceptors that an exploration may use, and what it may ask of them.
pub struct Reach {
    /// The glob of `--agent`.
    pub agents: String,
    pub hellos: Vec<Hello>,
    pub playbook: Playbook,
    /// The senders that the baseline's events name.
    pub(super) senders: HashSet<Text>,
}

/// What has been seen of one step.
struct Step<'a> {
    first: &'a Event,
    flows: u64,
    per_second: f64,
    is_traceable: bool,
    traits: Traits,
}

pub fn site_key(step: &str, point: Point, agent: Option<&Text>) -> Text {
    format_compact!("{step} {point} {}", agent.map_or("", Text::as_str))
}

/// Whether the interceptor proxies the agent's connections, as the Kafka sidecar does. It can then
/// redeliver a message only by rewinding the partition.
fn rewinds(hello: &Hello) -> bool {
    let disconnect = Fault::from_flags("crash", [("mode", "disconnect")]).unwrap_or_default();
    hello.points_for(FaultKind::Crash, &disconnect).is_ok()
}

impl Reach {
    /// Keeps those of `hellos` that `agents` selects, and that would obey this operator.
    pub fn new<'a>(
        agents: &str,
        hellos: impl Iterator<Item = &'a Hello>,
        signs: bool,
        playbook: Playbook,
    ) -> Self {
        let glob = WildMatch::new(agents);
        let is_ours = |it: &&Hello| agent_name::selects(&glob, &it.agent) && (signs || !it.signed);
        let hellos = hellos.filter(is_ours).cloned().collect();
        Self { agents: agents.to_owned(), hellos, playbook, senders: HashSet::default() }
    }

    /// The faults to try on `samples`. Each sample comes with its flow's bit and the rate per
    /// second of the conversations that it represents. Only steps that are `wanted` become sites.
    pub fn injections<'a>(
        &self,
        samples: impl Iterator<Item = (&'a Conversation, u64, f64)>,
        wanted: impl Fn(&Text) -> bool,
        lanes: &Lanes,
    ) -> Vec<Injection> {
        let mut steps = IndexMap::<Text, Step<'_>>::new();
        for (conversation, flow, per_second) in samples {
            let messages: Vec<_> = conversation.messages().collect();
            for event in conversation.all() {
                let Some(key) = step_of(event).filter(&wanted) else { continue };
                let step = steps.entry(key).or_insert_with(|| Step {
                    first: event,
                    flows: 0,
                    per_second: 0.0,
                    is_traceable: true,
                    traits: Traits { is_in_fleet: true, ..Traits::default() },
                });
                (step.flows, step.per_second) = (step.flows | flow, step.per_second + per_second);
                step.is_traceable &= !messages.is_empty() && selected_by(event) == conversation.key;
                if event.from_interceptor {
                    note_call(&mut step.traits, event, conversation);
                } else {
                    note_message(&mut step.traits, event, conversation, &messages);
                }
            }
        }
        steps.sort_keys();
        let mut injections = Vec::new();
        for (key, mut step) in steps {
            step.is_traceable &= !lanes.shared_by(step.flows).is_empty();
            for (point, agent) in self.places(step.first) {
                self.add(&key, &mut step, (point, agent), &mut injections);
            }
        }
        injections
    }

    /// The points at which an interceptor sees this event, each with its agent. The agent is `None`
    /// for a publish if the writer is unknown.
    fn places<'a>(&'a self, event: &'a Event) -> Vec<(Point, Option<&'a Text>)> {
        if event.from_interceptor {
            return vec![(
                if event.kind.is_llm() { Point::Llm } else { Point::Tool },
                Some(&event.agent),
            )];
        }
        let agents = || self.hellos.iter().map(|hello| &hello.agent);
        let recipient = event.to.as_ref().filter(|to| agents().any(|agent| agent == *to));
        let reads_it = |hello: &&Hello| hello.reads.contains(&event.message.topic);
        let mut readers: Vec<_> = match recipient {
            Some(agent) => vec![agent],
            None => self.hellos.iter().filter(reads_it).map(|hello| &hello.agent).collect(),
        };
        readers.sort();
        readers.dedup();
        // An agent's name in its events need not be that of its interceptor.
        let writer = sender(event).filter(|name| agents().any(|agent| agent == *name));
        let consumed = readers.into_iter().map(|agent| (Point::Consume, Some(agent)));
        consumed.chain([(Point::Publish, writer)]).collect()
    }

    fn add(
        &self,
        key: &str,
        step: &mut Step<'_>,
        (point, agent): (Point, Option<&Text>),
        injections: &mut Vec<Injection>,
    ) {
        let event = step.first;
        let is_there = |hello: &&Hello| match agent {
            Some(agent) => hello.agent == *agent || hello.agent == agent_name::process_of(agent),
            // An agent that sends events under its own name did not write this one, which has
            // another name.
            None => sender(event).is_none() || !self.senders.contains(&hello.agent),
        };
        let hellos: Vec<_> = self.hellos.iter().filter(is_there).collect();
        let selected = agent.map_or(self.agents.clone(), Text::to_string);
        let mut selectors = vec![("agent", selected), ("on", point.to_string())];
        let (name, label) = match (point, &event.tool) {
            (Point::Llm, _) => ("model".into(), format!("{}'s model", event.agent)),
            (Point::Tool, Some(tool)) => {
                selectors.push(("tool", tool.to_string()));
                (tool.clone(), format!("`{tool}`"))
            }
            _ => {
                selectors.push(("topic", event.message.topic.to_string()));
                selectors.extend(event.type_name.as_ref().map(|name| ("type", name.to_string())));
                (step_name(event).clone(), format!("`{}`", step_name(event)))
            }
        };
        let site = Site {
            key: site_key(key, point, agent),
            agent: agent.unwrap_or(&event.agent).clone(),
            point,
            name,
            label,
            selectors,
            nth: None,
            flows: step.flows,
            per_second: step.per_second,
            is_traceable: step.is_traceable,
        };
        step.traits.rewinds = hellos.iter().copied().any(rewinds);
        let can_apply = |it: &Injection| {
            hellos.iter().any(|hello| hello.points_for(it.kind, &it.plain).is_ok())
        };
        injections
            .extend(self.playbook.injections(site, &step.traits).into_iter().filter(can_apply));
    }
}

fn note_call(traits: &mut Traits, call: &Event, conversation: &Conversation) {
    let child_of = |parent: &Event, event: &Event| event.parent_id == parent.id;
    traits.is_inside_agent |= !call.kind.is_llm() && call.parent_id.is_some();
    if let Some(result) = conversation.all().find(|it| it.kind.is_result() && child_of(call, it)) {
        let asks = conversation.all().any(|it| it.kind.is_call() && child_of(result, it));
        traits.follows_tool |= traits.asks_for_tool;
        traits.asks_for_tool |= asks;
        traits.fields.add(fields::of_answer(result), &[&conversation.name, &conversation.key], "");
    }
}

fn note_message(traits: &mut Traits, event: &Event, conversation: &Conversation, all: &[&Event]) {
    let next = all.iter().skip_while(|other| !std::ptr::eq(**other, event)).nth(1);
    let next_step = next.and_then(|next| step_of(next)).unwrap_or_default();
    traits.is_followed |= next.is_some() || event.to.is_some();
    let is_last = |next: &Event| all.last().is_some_and(|last| std::ptr::eq(*last, next));
    traits.leads_to_effect |=
        next.is_some_and(|it| it.effect.is_some() || (event.to.is_none() && is_last(it)));
    traits.can_be_overtaken |= next.is_some_and(|next| {
        next.message.topic == event.message.topic
            && next.to == event.to
            && (next.parent_id.is_none() || next.parent_id != event.id)
    });
    let key = String::from_utf8_lossy(event.message.key().unwrap_or_default());
    let names = [&*conversation.name, &conversation.key, &key];
    traits.fields.add(fields::of_message(event), &names, &next_step);
}
