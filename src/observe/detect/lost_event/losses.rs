//! Reports losses, and retracts them if the missing event turns up later.

use std::time::Duration;

use super::MAX_WAITS;
use super::wait::Wait;
use crate::model::{Event, FindingKind};
use crate::observe::context::{Context, Episode};
use crate::observe::detect::overdue;
use crate::observe::name::Name;
use crate::observe::table::Table;

/// The losses reported in one conversation.
#[derive(Default)]
pub struct Losses {
    episode: Option<Episode>,
    reported: Vec<(Wait, Episode)>,
}

/// A wait that has timed out.
pub struct Loss {
    pub limit: Duration,
    /// If the recipient has gone silent, a key that identifies this period of silence.
    pub silence: Option<u64>,
}

impl Losses {
    pub fn heap(&self, per_name: usize) -> usize {
        size_of::<Self>() + self.reported.capacity() * (size_of::<(Wait, Episode)>() + per_name)
    }

    /// Adds the loss to its conversation's finding, or else to the finding for its recipient's
    /// silence. If there is neither, it raises a new one.
    pub fn report(
        &mut self,
        wait: &Wait,
        loss: &Loss,
        conversation: Option<&Name>,
        silences: &mut Table<Episode>,
        context: &mut Context<'_>,
    ) {
        let wider = loss.silence.and_then(|key| silences.get(key)).copied();
        let mut known = self.episode.into_iter().chain(wider);
        let episode = if let Some(episode) = known.find(|episode| context.stands(*episode)) {
            context.extend(episode, |finding| {
                finding.evidence.push(wait.name.text());
                finding.wasted_tokens = finding.wasted_tokens.saturating_add(wait.tokens);
                finding.wasted_cost += wait.cost;
            });
            episode
        } else {
            let agents = [&wait.agent].into_iter().chain(wait.recipient()).cloned().collect();
            let (names, summary) = (vec![wait.name.text()], wait.summary(context.now, loss.limit));
            let mut finding = overdue(FindingKind::LostEvent, wait.since, agents, names, summary);
            finding.conversation = conversation.map(Name::text);
            (finding.wasted_tokens, finding.wasted_cost) = (wait.tokens, wait.cost);
            let episode = *self.episode.insert(context.raise(finding));
            if let Some(key) = loss.silence {
                silences.insert(key, episode);
            }
            episode
        };
        if self.reported.len() < MAX_WAITS {
            self.reported.reserve_exact(1);
            self.reported.push((wait.clone(), episode));
        }
    }

    /// Retracts the losses that `event` shows to be false.
    pub fn reconsider(&mut self, event: &Event, context: &mut Context<'_>) {
        self.reported.retain_mut(|(wait, episode)| {
            if !wait.is_ended_by(event, &context.link, context.clock()) {
                return true;
            }
            context.retract(*episode, |finding| {
                finding.evidence.retain(|name| !wait.name.is(name));
                finding.wasted_tokens = finding.wasted_tokens.saturating_sub(wait.tokens);
                finding.wasted_cost = (finding.wasted_cost - wait.cost).max(0.0);
                if wait.name.is(&finding.event) {
                    finding.summary =
                        format!("{} came late; others are still missing", wait.subject());
                }
            });
            false
        });
    }
}
