//! Detects an agent that has gone silent while work waits for it.

use std::time::Duration;

use smallvec::SmallVec;

use super::Detector;
use crate::model::agent_name::process_of;
use crate::model::text::counted;
use crate::model::time::brief;
use crate::model::{Event, FindingKind, Text, Timestamp};
use crate::observe::board::Coverage;
use crate::observe::context::{Context, Episode};
use crate::observe::conversations::Conversations;
use crate::observe::digest::Digest;
use crate::observe::look::Use;
use crate::observe::memory::{Memory, Share};
use crate::observe::name::Name;
use crate::observe::rules::{AtLeast, ConfigDuration, Rules, rule};
use crate::observe::table::{Table, key_of};

const NAMES_KEPT: usize = 8;
/// A single open call may just be slow, so it is reported only after this many timeouts.
const LONE_CALL_PATIENCE: u32 = 4;

/// This detector keeps nothing in a conversation's record.
pub type Part = ();

rule! {
    timeout: ConfigDuration = ConfigDuration::seconds(30),
    min_waiting: AtLeast<1> = AtLeast(3),
}

/// The work that has piled up for an agent since it last finished anything.
struct Backlog {
    agent: Text,
    conversation: Option<Name>,
    since: Timestamp,
    messages: u64,
    calls: u64,
    /// When the amount of waiting work first reached `min_waiting`.
    piled_up: Option<Timestamp>,
    names: SmallVec<[Name; 1]>,
    episode: Option<Episode>,
    reported: u64,
}

impl Backlog {
    fn is_overdue(&self, now: Timestamp, timeout: Duration) -> bool {
        let waited = now.since(self.since);
        // The event that completed the pile must itself have waited for half the timeout.
        (waited >= timeout && self.piled_up.is_some_and(|at| now.since(at) >= timeout / 2))
            || (self.calls > 0 && waited >= timeout.saturating_mul(LONE_CALL_PATIENCE))
    }

    fn summary(&self, now: Timestamp, timeout: Duration) -> String {
        let work = match self.messages {
            0 => format!("{} open", counted(self.calls, "call")),
            messages => format!("{} waiting", counted(messages, "event")),
        };
        let (silent, limit) = (brief(now.since(self.since)), brief(timeout));
        format!("{} has finished nothing for {silent} (limit {limit}), with {work}", self.agent)
    }
}

pub struct Stall {
    rules: Rules<Rule>,
    backlogs: Table<Backlog>,
}

impl Stall {
    pub fn new(rules: Rules<Rule>, memory: Memory) -> Self {
        Self { rules, backlogs: Table::new(memory.share(Share::Names), |_| NAMES_KEPT * 64) }
    }

    fn add(&mut self, (agent, key): (&Text, u64), event: &Event, name: &Name, now: Timestamp) {
        let enough = self.rules.of(agent).min_waiting.0;
        let empty = || Backlog {
            agent: agent.clone(),
            conversation: event.conversation.as_deref().map(Name::new),
            since: now,
            messages: 0,
            calls: 0,
            piled_up: None,
            names: SmallVec::new(),
            episode: None,
            reported: 0,
        };
        self.backlogs.update(key, empty, |backlog| {
            *(if *agent == event.agent { &mut backlog.calls } else { &mut backlog.messages }) += 1;
            if backlog.messages.max(backlog.calls) >= enough {
                backlog.piled_up.get_or_insert(now);
            }
            if backlog.names.len() < NAMES_KEPT {
                backlog.names.push(name.clone());
            }
        });
    }
}

impl Detector for Stall {
    fn on_event(
        &mut self,
        event: &Event,
        digest: &mut Digest,
        _: &mut Conversations,
        context: &mut Context<'_>,
    ) -> Use {
        let (link, keys) = (context.link, &digest.keys);
        if link.is_copy {
            return Use::Ignored;
        }
        // Track only calls that an interceptor reports, because only it reliably reports their end.
        let opens_call = event.from_interceptor && event.kind.is_call();
        let ends_a_wait = !opens_call && self.backlogs.remove(keys.agent).is_some();
        // Activity from any agent in a process shows that the process is alive.
        if event.from_interceptor && !opens_call {
            self.backlogs.remove(key_of(&[process_of(&event.agent)]));
        }
        if event.time.is_none() {
            return Use::Ignored;
        }
        if opens_call {
            self.add((&event.agent, keys.agent), event, &digest.name, context.clock());
        } else if let (Some(to), Some(key), Some(route)) = (&event.to, keys.to, link.awaits)
            && context.slowest_answer(route).is_some()
            && !context.is_sink(to)
        {
            self.add((to, key), event, &digest.name, context.clock());
        } else {
            // Any event shows that its sender is alive.
            return Use::checked_if(ends_a_wait);
        }
        Use::Checked
    }

    fn on_tick(&mut self, _: &mut Conversations, context: &mut Context<'_>) {
        let (rules, now) = (&self.rules, context.now);
        self.backlogs.retain(|backlog| {
            let timeout = rules.of(&backlog.agent).timeout.0.min(context.longest_wait);
            let work = backlog.messages + backlog.calls;
            if work == backlog.reported
                || !backlog.is_overdue(now, timeout)
                || context.is_held_up(Some(&backlog.agent))
            {
                return true;
            }
            backlog.reported = work;
            let summary = backlog.summary(now, timeout);
            if let Some(episode) = backlog.episode {
                context.extend(episode, |finding| finding.summary = summary);
            } else {
                let agents = vec![backlog.agent.clone()];
                let names = backlog.names.iter().map(Name::text).collect();
                let mut finding =
                    super::overdue(FindingKind::Stall, backlog.since, agents, names, summary);
                finding.conversation = backlog.conversation.as_ref().map(Name::text);
                backlog.episode = Some(context.raise(finding));
            }
            true
        });
    }

    fn on_exit(&mut self, interceptor: &str) {
        let is_its_own = |name: &Name| name.text().starts_with(interceptor);
        self.backlogs.retain(|backlog| !backlog.names.iter().all(is_its_own));
    }

    fn on_gap(&mut self, _: &mut Conversations) {
        self.backlogs.clear();
    }

    fn lacks(&self, seen: &Coverage) -> Option<&'static str> {
        if seen.time == 0 {
            return Some("times");
        }
        (seen.to.min(seen.conversation + seen.parent_id) + seen.intercepted == 0)
            .then_some("`to` with a `conversation` or a `parent_id`, or an interceptor's calls")
    }

    fn evicted(&self) -> u64 {
        self.backlogs.evicted()
    }

    fn missed(&self) -> u64 {
        self.backlogs.evicted()
    }
}
