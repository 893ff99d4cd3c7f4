//! The fast path for faultdeck's native envelope, whose field names are fixed.

use super::Role;
use super::draft::Draft;
use super::json::{self, Member};
use super::usage::Breakdown;
use super::value::Raw;

fn role_of(key: &str) -> Option<Role> {
    Some(match key {
        "id" => Role::Id,
        "ts" => Role::Time,
        "agent" => Role::Agent,
        "to" => Role::To,
        "type" => Role::Type,
        "tool" => Role::Tool,
        "conversation" => Role::Conversation,
        "parent_id" => Role::Parent,
        "seq" => Role::Seq,
        "idempotency_key" => Role::IdempotencyKey,
        "effect" => Role::Effect,
        "state" => Role::State,
        "model" => Role::Model,
        "payload" => Role::Payload,
        _ => return None,
    })
}

pub fn is_field(key: &str) -> bool {
    key == "usage" || role_of(key).is_some()
}

/// Fills `draft` with the same result as the full search, but faster, and returns the payload.
/// Returns `None` for anything unusual, such as an unknown or repeated field.
pub fn read<'a>(members: &[Member<'a>], draft: &mut Draft<'a>) -> Option<&'a str> {
    let mut filled = [false; Role::ALL.len()];
    let mut fill = |role: Role, value| {
        let is_new = !std::mem::replace(&mut filled[role as usize], true);
        (is_new && (value == "null" || draft.fill(role, Raw::Json(value)))).then_some(())
    };
    let mut breakdown = Breakdown::default();
    for &Member { key, value } in members {
        if key != "usage" {
            fill(role_of(key)?, value)?;
            continue;
        }
        if value.starts_with('[') {
            return None;
        }
        for Member { key, value } in json::members(value) {
            match key {
                "input_tokens" => fill(Role::InputTokens, value)?,
                "output_tokens" => fill(Role::OutputTokens, value)?,
                "cache_read_tokens" | "cache_write_tokens" => breakdown.add(Member { key, value }),
                _ => return None,
            }
        }
    }
    draft.breakdown = breakdown;
    draft.payload.filter(|_| draft.has_agent()).map(Raw::written)
}
