//! The parts that a field can play in an envelope.

use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::model::text::suggest;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(into = "&'static str", try_from = "String")]
pub enum Role {
    Id,
    Time,
    Agent,
    To,
    Type,
    Tool,
    Conversation,
    Parent,
    Seq,
    IdempotencyKey,
    Effect,
    State,
    Model,
    InputTokens,
    OutputTokens,
    TotalTokens,
    Payload,
}

impl Role {
    /// Each role with its name. The order must match the variants, because `name` indexes this.
    pub const ALL: [(Self, &'static str); 17] = [
        (Self::Id, "id"),
        (Self::Time, "ts"),
        (Self::Agent, "agent"),
        (Self::To, "to"),
        (Self::Type, "type"),
        (Self::Tool, "tool"),
        (Self::Conversation, "conversation"),
        (Self::Parent, "parent_id"),
        (Self::Seq, "seq"),
        (Self::IdempotencyKey, "idempotency_key"),
        (Self::Effect, "effect"),
        (Self::State, "state"),
        (Self::Model, "model"),
        (Self::InputTokens, "input_tokens"),
        (Self::OutputTokens, "output_tokens"),
        (Self::TotalTokens, "total_tokens"),
        (Self::Payload, "payload"),
    ];

    pub fn name(self) -> &'static str {
        Self::ALL[self as usize].1
    }

    pub(super) fn is_tokens(self) -> bool {
        matches!(self, Self::InputTokens | Self::OutputTokens | Self::TotalTokens)
    }
}

impl FromStr for Role {
    type Err = String;

    fn from_str(given: &str) -> Result<Self, String> {
        let name = given.trim().to_lowercase().replace('-', "_");
        let name = name.strip_prefix("usage.").unwrap_or(&name);
        if let Some((role, _)) = Self::ALL.iter().find(|(_, known)| *known == name) {
            return Ok(*role);
        }
        let remedy = match super::names::field(&[name]) {
            Some(field) => format!("did you mean `{}`?", field.role.name()),
            None => suggest(name, Self::ALL.map(|(_, name)| name)),
        };
        Err(format!("`{given}` is not a role; {remedy}"))
    }
}

impl TryFrom<String> for Role {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        name.parse()
    }
}

impl From<Role> for &'static str {
    fn from(role: Role) -> Self {
        role.name()
    }
}
