//! A wait for an expected event, and the test for whether a later event ends it.

use crate::model::time::brief;
use crate::model::{Event, Text, Timestamp};
use crate::observe::links::Link;
use crate::observe::name::Name;

#[derive(Clone)]
pub enum Missing {
    Answer {
        to: Text,
        route: u64,
    },
    Parent(Text),
    /// Skipped `seq` numbers. Bit `n` is set while `first + n` is missing.
    Numbers {
        first: u64,
        bits: u64,
    },
}

#[derive(Clone)]
pub struct Wait {
    pub missing: Missing,
    /// This field and the next three describe the event that started the wait.
    pub agent: Text,
    pub name: Name,
    pub tokens: u64,
    pub cost: f64,
    pub since: Timestamp,
    /// False for a parent that may have been sent while the tap was not watching, or been evicted.
    pub counts: bool,
}

impl Wait {
    pub fn recipient(&self) -> Option<&Text> {
        if let Missing::Answer { to, .. } = &self.missing { Some(to) } else { None }
    }

    /// Updates the wait with a later event of the same conversation. Returns whether the wait is
    /// over.
    pub fn is_ended_by(&mut self, event: &Event, link: &Link, now: Timestamp) -> bool {
        match &mut self.missing {
            Missing::Parent(id) => event.id.as_ref() == Some(id),
            Missing::Numbers { first, bits } => {
                let offset = event.seq.and_then(|seq| u32::try_from(seq.checked_sub(*first)?).ok());
                if let Some(offset) = offset.filter(|_| event.agent == self.agent) {
                    *bits &= !1_u64.unbounded_shl(offset);
                }
                *bits == 0
            }
            Missing::Answer { to, .. } => {
                if link.is_dead_letter
                    || event.parent_id.as_ref().is_some_and(|id| self.name.is(id))
                {
                    return true;
                }
                if !event.is_by(to) {
                    return false;
                }
                if event.from_interceptor {
                    // The recipient is making calls for this conversation, so restart the timeout.
                    self.since = now;
                    return false;
                }
                // An agent that gathers events from several senders can name only one as the
                // parent, so an answer to another sender also counts.
                event.parent_id.is_none() || event.answers.as_ref() != Some(&self.agent)
            }
        }
    }

    pub fn subject(&self) -> String {
        match &self.missing {
            Missing::Answer { to, .. } => format!("{to}'s answer to {}", self.name),
            Missing::Parent(id) => format!("{}'s parent {id}", self.name),
            Missing::Numbers { first, .. } => format!("{}'s seq {first}", self.agent),
        }
    }

    pub fn summary(&self, now: Timestamp, limit: std::time::Duration) -> String {
        let Self { agent, name, .. } = self;
        let waited = format!("{} (limit {})", brief(now.since(self.since)), brief(limit));
        match &self.missing {
            Missing::Answer { to, .. } => {
                format!("{to} has not answered {name} from {agent} in {waited}")
            }
            Missing::Parent(id) => format!("{agent} answered {id}, which has not come in {waited}"),
            Missing::Numbers { first, bits } => {
                let seq = first + u64::from(bits.trailing_zeros());
                let more = match bits.count_ones() - 1 {
                    0 => String::new(),
                    more => format!(" and {more} more"),
                };
                format!("{agent} skipped seq {seq}{more}, still missing after {waited}")
            }
        }
    }
}
