//! Detects a payload field whose type, presence or range differs from earlier events of the same
//! sender and type.

mod contract;
mod field;
mod outline;
mod range;
mod shape;

pub use contract::Contract;
pub use outline::Outline;
use shape::Shape;

use super::Detector;
use crate::model::{Event, Finding, FindingKind};
use crate::observe::board::Coverage;
use crate::observe::context::{Context, Episode};
use crate::observe::conversations::Conversations;
use crate::observe::digest::Digest;
use crate::observe::look::Use;
use crate::observe::memory::{Memory, Share};
use crate::observe::name::Name;
use crate::observe::rules::{AtLeast, ByGlob, Globs, Rules, rule};
use crate::observe::table::Table;

/// An episode ends after this many events in a row without drift.
const CALM_EVENTS: u64 = 100;

/// This detector keeps nothing in a conversation's record.
pub type Part = ();

rule! {
    min_events: AtLeast<1> = AtLeast(20),
    /// Paths, such as `payload.debug.*`, in which changes are not reported.
    ignore_fields: Globs = Globs::default(),
    /// JSON Schemas to validate against, looked up by tool and then by event type.
    schemas: ByGlob<Contract> = ByGlob::default(),
}

/// The events of one sender, type and tool.
#[derive(Default)]
struct Stream {
    shape: Shape,
    last_sound: Option<Name>,
    events: u64,
    calm: u64,
    episode: Option<Episode>,
}

pub struct SchemaDrift {
    rules: Rules<Rule>,
    streams: Table<Stream>,
}

impl SchemaDrift {
    pub fn new(rules: Rules<Rule>, memory: Memory) -> Self {
        Self {
            rules,
            streams: Table::new(memory.share(Share::PayloadShapes), |stream: &Stream| {
                stream.shape.heap()
            })
            .keeping_evicted_keys(),
        }
    }
}

impl Detector for SchemaDrift {
    fn on_event(
        &mut self,
        event: &Event,
        digest: &mut Digest,
        _: &mut Conversations,
        context: &mut Context<'_>,
    ) -> Use {
        // Errors are free-form.
        if event.kind.is_failure() || context.link.is_dead_letter || context.link.is_copy {
            return Use::Ignored;
        }
        let rule = self.rules.of(&event.agent);
        let (tool, key) = (event.tool.as_deref(), digest.keys.stream);
        let type_name = || event.type_name.as_deref().unwrap_or(&event.message.topic);
        let mut knows_shape = false;
        self.streams.update(key, Stream::default, |stream| {
            let contract = tool.filter(|_| event.kind.is_result());
            let contract = contract.and_then(|tool| rule.schemas.get(tool));
            let contract = contract.or_else(|| rule.schemas.get(type_name()));
            knows_shape = contract.is_some() || stream.events >= rule.min_events.0;
            stream.events += 1;
            let drift = match contract {
                Some(contract) => contract.violation(&event.payload),
                // A model's answer may have text or tool calls, so any of its fields may be absent.
                None => (digest.outline.as_ref())
                    .and_then(|outline| stream.shape.check(outline, rule, event.kind.is_llm())),
            };
            let Some(drift) = drift else {
                stream.calm += 1;
                stream.episode.take_if(|_| stream.calm >= CALM_EVENTS);
                return stream.last_sound = Some(digest.name.clone());
            };
            stream.calm = 0;
            if let Some(episode) = stream.episode {
                return context.extend(episode, |finding| {
                    finding.evidence.push(event.name());
                    finding.waste(event);
                });
            }
            let what = tool.or(event.type_name.as_deref()).unwrap_or("events");
            let summary = format!("in {}'s {what}, {drift}", event.agent);
            let mut finding = Finding::new(FindingKind::SchemaDrift, event, summary);
            finding.evidence.splice(..0, stream.last_sound.as_ref().map(Name::text));
            finding.waste(event);
            stream.episode = Some(context.raise(finding));
        });
        Use::checked_if(knows_shape && !event.payload.is_empty())
    }

    fn lacks(&self, seen: &Coverage) -> Option<&'static str> {
        (seen.payload == 0).then_some("a JSON `payload`")
    }

    fn evicted(&self) -> u64 {
        self.streams.evicted()
    }

    fn missed(&self) -> u64 {
        self.streams.missed()
    }
}
