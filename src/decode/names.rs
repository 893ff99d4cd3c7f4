//! The usual names for each role. Letter case and separators make no difference.

use std::sync::LazyLock;

use foldhash::HashMap;

use super::Role;
use crate::model::Memo;

/// Where in a message a field name can be trusted to have its role.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reach {
    /// Only in the envelope itself, because business data uses the name too. Marked `?` below.
    Envelope,
    /// Also in objects such as `context` and `trace`.
    Context,
    /// Also inside the payload. Marked `*` below.
    Anywhere,
}

/// The field names for each role. `|` separates tiers, from the likeliest to the least likely. Two
/// names in one tier count as a tie, and the earlier one is used. [`Reach`] explains the prefixes
/// `?` and `*`.
pub(super) const FIELDS: [(Role, &str); 17] = [
    (Role::Id, "event_id message_id msg_id event_uuid | ?id ?uuid"),
    (
        Role::Time,
        "ts timestamp time event_time occurred_at emitted_at sent_at published_at \
         timestamp_ms ts_ms | ?created_at ?created ?datetime ?start_time",
    ),
    (
        Role::Agent,
        "agent *agent_name *gen_ai.agent.name sender from_agent source_agent sender_name \
         agagentsendertype | *agent_id sender_id emitter calf_emitter producer speaker | \
         ?source ?from ?actor ?author | ?service_name ?service ?role",
    ),
    (
        Role::To,
        "to_agent target_agent recipient_agent next_agent | \
         ?to ?recipient ?receiver ?recipient_id ?receiver_id ?recipients | ?target ?destination",
    ),
    (Role::Type, "event_type message_type msg_type | ?type event_name ?event | ?kind"),
    (Role::Tool, "tool tool_name tool_call_name gen_ai.tool.name function_name"),
    (
        Role::Conversation,
        "conversation *conversation_id *gen_ai.conversation.id | *correlation_id session_id \
         thread_id context_id chat_id *workflow_instance_id saga_id input_run_id run_id \
         workflow_id ?session ?thread | trace_id traceparent",
    ),
    (
        Role::Parent,
        "?parent_id causation_id parent_event_id parent_message_id upstream_event_id \
         in_reply_to caused_by",
    ),
    (Role::Seq, "?seq ?seq_no ?seq_num ?sequence_number ?sequence"),
    (Role::IdempotencyKey, "idempotency_key dedup_key dedupe_key deduplication_id dedup_id"),
    (Role::Effect, "side_effect ?effect"),
    (Role::State, "agent_state | ?state"),
    (Role::Model, "model model_name model_id llm_model gen_ai.response.model gen_ai.request.model"),
    (
        Role::InputTokens,
        "*input_tokens *prompt_tokens *gen_ai.usage.input_tokens *prompt_token_count \
         *input_token_count *prompt_eval_count *tokens_in *tokens_sent",
    ),
    (
        Role::OutputTokens,
        "*output_tokens *completion_tokens *gen_ai.usage.output_tokens *candidates_token_count \
         *output_token_count eval_count *tokens_out *tokens_received",
    ),
    (Role::TotalTokens, "*total_tokens *total_token_count tokens_used | ?token_count ?tokens"),
    (Role::Payload, "payload | ?data ?body"),
];

/// The tier of `Role::Conversation` in [`FIELDS`] that holds `trace_id` and `traceparent`.
pub const TRACE_TIER: u8 = 2;

/// The kind of object whose fields are being searched.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    Envelope,
    Context,
    Usage,
    Payload,
}

/// The keys of nested objects that are searched, with the scope that applies inside each.
pub(super) const WRAPPERS: [(Scope, &str); 3] = [
    (Scope::Envelope, "meta metadata header headers envelope"),
    (
        Scope::Context,
        "context ctx trace tracing span attributes properties routing labels event message llm \
         response_metadata",
    ),
    (Scope::Usage, "usage token_usage models_usage usage_metadata llm_usage usage_details tokens"),
];

/// A field that hints at how an event relates to the other events of the same answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sign {
    Delta,
    Partial,
    /// The kind of object, as OpenAI's API names it.
    Object,
    Content,
    Index,
    Status,
    /// A field that shows that the event's token counts cover a whole turn.
    TurnSummary,
    /// A running total of tokens.
    Total,
}

const SIGNS: [(Sign, &str); 8] = [
    (Sign::Delta, "delta chunk"),
    (Sign::Partial, "partial is_partial"),
    (Sign::Object, "object"),
    (Sign::Content, "content"),
    (Sign::Index, "block block_index part_index chunk_index content_index"),
    (Sign::Status, "status"),
    (Sign::TurnSummary, "num_turns"),
    (
        Sign::Total,
        "total_usage total_token_usage cumulative_usage cumulative_token_usage accumulated_usage \
         accumulated_token_usage session_usage running_usage usage_total usage_so_far \
         total_input_tokens total_output_tokens total_prompt_tokens total_completion_tokens \
         cumulative_input_tokens cumulative_output_tokens cumulative_prompt_tokens \
         cumulative_completion_tokens cumulative_tokens",
    ),
];

/// A token count that breaks down the input or the output. By convention, the variants that end in
/// `Apart` are not included in the source's own input or output count.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part {
    CacheRead,
    CacheWrite,
    CacheReadApart,
    CacheWriteApart,
    Reasoning,
    ReasoningApart,
    /// Input tokens from a tool that Gemini ran itself. The input count never includes them.
    ToolPrompt,
    /// An object that holds more such counts.
    Details,
}

const PARTS: [(Part, &str); 8] = [
    (
        Part::CacheRead,
        "cache_read_tokens cached_tokens cached_input_tokens cached_prompt_tokens cache_read \
         cached_content_token_count prompt_cache_hit_tokens \
         gen_ai.usage.cache_read.input_tokens",
    ),
    (
        Part::CacheWrite,
        "cache_write_tokens cache_creation_tokens cache_creation \
         gen_ai.usage.cache_creation.input_tokens gen_ai.usage.cache_write.input_tokens",
    ),
    (Part::CacheReadApart, "cache_read_input_tokens cache_read_input_token_count"),
    (
        Part::CacheWriteApart,
        "cache_creation_input_tokens cache_write_input_tokens cache_write_input_token_count",
    ),
    (
        Part::Reasoning,
        "reasoning_tokens reasoning_output_tokens thinking_tokens reasoning \
         gen_ai.usage.reasoning.output_tokens gen_ai.usage.reasoning_tokens",
    ),
    (Part::ReasoningApart, "thoughts_token_count"),
    (Part::ToolPrompt, "tool_use_prompt_token_count"),
    (
        Part::Details,
        "prompt_tokens_details input_tokens_details input_token_details \
         completion_tokens_details output_tokens_details output_token_details",
    ),
];

const MAX_NAME_BYTES: usize = 40;

#[derive(Clone, Copy, Debug)]
pub struct Field {
    pub role: Role,
    pub reach: Reach,
    pub tier: u8,
    /// The name's position in the role's list in [`FIELDS`].
    pub order: u8,
}

/// What the tables above say about one field name.
#[derive(Clone, Copy, Debug, Default)]
pub struct NameInfo {
    pub field: Option<Field>,
    pub wrapper: Option<Scope>,
    pub part: Option<Part>,
    pub sign: Option<Sign>,
}

static NAME_INFO: LazyLock<HashMap<Vec<u8>, NameInfo>> = LazyLock::new(|| {
    let key = |name: &str| name.bytes().filter(u8::is_ascii_alphanumeric).collect::<Vec<_>>();
    let mut table = HashMap::<_, NameInfo>::default();
    for (role, names) in FIELDS {
        let mut tier = 0;
        for (order, name) in (0..).zip(names.split_whitespace()) {
            let reach = match name.as_bytes()[0] {
                b'|' => {
                    tier += 1;
                    continue;
                }
                b'?' => Reach::Envelope,
                b'*' => Reach::Anywhere,
                _ => Reach::Context,
            };
            table.entry(key(name)).or_default().field = Some(Field { role, reach, tier, order });
        }
    }
    for (sign, names) in SIGNS {
        for name in names.split_whitespace() {
            table.entry(key(name)).or_default().sign = Some(sign);
        }
    }
    for (scope, names) in WRAPPERS {
        for name in names.split_whitespace() {
            table.entry(key(name)).or_default().wrapper = Some(scope);
        }
    }
    for (part, names) in PARTS {
        for name in names.split_whitespace() {
            table.entry(key(name)).or_default().part = Some(part);
        }
    }
    table
});

const SEPARATOR: u8 = b'_';
/// Maps each byte to lower case, and every separator to `SEPARATOR`. It is a table because a branch
/// here would often be mispredicted.
static FOLDED: [u8; 256] = {
    let (mut folded, mut byte) = ([0; 256], 0_u8);
    while byte < u8::MAX {
        byte += 1;
        let separates = matches!(byte, b'-' | b'.' | b' ' | b'@');
        folded[byte as usize] = if separates { SEPARATOR } else { byte.to_ascii_lowercase() };
    }
    folded
};

/// Looks up the name that `parts` make when joined. For example, `trace` and `id` make `trace_id`.
#[inline]
pub fn info(parts: &[&str]) -> NameInfo {
    thread_local!(static KNOWN: Memo<NameInfo> = const { Memo::new() });
    match parts {
        [name] => KNOWN.with(|known| known.get(name.as_bytes(), || look_up(parts))),
        _ => look_up(parts),
    }
}

fn look_up(parts: &[&str]) -> NameInfo {
    let (mut name, mut length) = ([0; MAX_NAME_BYTES], 0);
    for part in parts {
        for byte in part.bytes() {
            let Some(slot) = name.get_mut(length) else { return NameInfo::default() };
            *slot = FOLDED[usize::from(byte)];
            length += usize::from(*slot != SEPARATOR);
        }
    }
    NAME_INFO.get(&name[..length]).copied().unwrap_or_default()
}

pub fn field(parts: &[&str]) -> Option<Field> {
    info(parts).field
}

/// Whether this is the name that the Chat Completions API gives the input.
pub fn is_prompt_tokens(name: &str) -> bool {
    ["prompt_tokens", "promptTokens"].iter().any(|known| name.eq_ignore_ascii_case(known))
}

fn without_prefix<'a>(name: &'a str, prefixes: &[&str]) -> Option<&'a str> {
    prefixes.iter().find_map(|prefix| {
        let (start, rest) = name.split_at_checked(prefix.len())?;
        start.eq_ignore_ascii_case(prefix).then_some(rest)
    })
}

/// The attribute that a header carries in the binary mode of `CloudEvents`.
pub fn cloud_attribute(header: &str) -> Option<&str> {
    without_prefix(header, &["ce_", "ce-", "cloudevents_", "cloudevents:"])
}

/// Whether the decoder gives a header of this name a role, such as id or sender.
pub fn is_role_header(header: &str) -> bool {
    field(&[bare_header(header)]).is_some()
}

pub fn bare_header(header: &str) -> &str {
    cloud_attribute(header).or_else(|| without_prefix(header, &["x-", "x_"])).unwrap_or(header)
}
