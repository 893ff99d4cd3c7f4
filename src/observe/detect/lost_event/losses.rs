//! What has been reported as lost, which is taken back if it turns up after all.

use std::time::Duration;

use super::wait::Wait;
use super::{MAX_WAITS, SMALL_TABLE_BYTES, TABLE_BYTES};
use crate::model::{Event, FindingKind, Text};
use crate::observe::Memory;
use crate::observe::context::{Context, Episode};
use crate::observe::detect::overdue;
use crate::observe::table::Table;

pub struct Losses {
    /// By conversation; for a recipient that has fallen silent, by the time of its last answer.
    episodes: Table<Episode>,
    /// By conversation.
    reported: Table<Vec<(Wait, Episode)>>,
}

impl Losses {
    pub fn new(memory: Memory) -> Self {
        Self {
            episodes: Table::new(memory.scale(SMALL_TABLE_BYTES), |_| 0),
            reported: Table::new(memory.scale(TABLE_BYTES), |list| {
                list.capacity() * (size_of::<Wait>() + 64)
            }),
        }
    }

    /// The loss joins the episode of its `thread`, or else the `wider` one.
    pub fn report(
        &mut self,
        wait: &Wait,
        limit: Duration,
        [thread, wider]: [u64; 2],
        conversation: Option<&Text>,
        context: &mut Context<'_>,
    ) {
        let mut known = [thread, wider].into_iter().filter_map(|key| self.episodes.get(key));
        let episode = if let Some(&episode) = known.find(|episode| context.stands(**episode)) {
            context.extend(episode, |finding| {
                finding.evidence.push(wait.name.clone());
                finding.wasted_tokens = finding.wasted_tokens.saturating_add(wait.tokens);
                finding.wasted_cost += wait.cost;
            });
            episode
        } else {
            let agents = [&wait.agent].into_iter().chain(wait.recipient()).cloned().collect();
            let (names, summary) = (vec![wait.name.clone()], wait.summary(context.now, limit));
            let mut finding = overdue(FindingKind::LostEvent, wait.since, agents, names, summary);
            finding.conversation = conversation.cloned();
            (finding.wasted_tokens, finding.wasted_cost) = (wait.tokens, wait.cost);
            let episode = context.raise(finding);
            self.episodes.insert(wider, episode);
            self.episodes.insert(thread, episode);
            episode
        };
        self.reported.update(thread, Vec::new, |list| {
            if list.len() < MAX_WAITS {
                list.reserve_exact(1);
                list.push((wait.clone(), episode));
            }
        });
    }

    pub fn reconsider(&mut self, thread: u64, event: &Event, context: &mut Context<'_>) {
        self.reported.retain_one(thread, |list| {
            list.retain_mut(|(wait, episode)| {
                if !wait.is_ended_by(event, &context.link, context.clock()) {
                    return true;
                }
                context.retract(*episode, |finding| {
                    finding.evidence.retain(|name| *name != wait.name);
                    finding.wasted_tokens = finding.wasted_tokens.saturating_sub(wait.tokens);
                    finding.wasted_cost = (finding.wasted_cost - wait.cost).max(0.0);
                    if finding.event == wait.name {
                        finding.summary =
                            format!("{} came late; others are still missing", wait.subject());
                    }
                });
                false
            });
            !list.is_empty()
        });
    }
}
