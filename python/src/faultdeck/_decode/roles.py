"""The usual field names for each role. A test checks these tables against `src/decode/names.rs`."""

import re
from functools import lru_cache
from typing import NamedTuple

#: Names before a `|` take priority over those after it. A name marked `?` counts only in the
#: envelope itself, and one marked `*` also counts inside the payload.
FIELDS = {
    "Id": "event_id message_id msg_id event_uuid | ?id ?uuid",
    "Time": """ts timestamp time event_time occurred_at emitted_at sent_at published_at
        timestamp_ms ts_ms | ?created_at ?created ?datetime ?start_time""",
    "Agent": """agent *agent_name *gen_ai.agent.name sender from_agent source_agent sender_name
        agagentsendertype | *agent_id sender_id emitter calf_emitter producer speaker |
        ?source ?from ?actor ?author | ?service_name ?service ?role""",
    "To": """to_agent target_agent recipient_agent next_agent |
        ?to ?recipient ?receiver ?recipient_id ?receiver_id ?recipients | ?target ?destination""",
    "Type": "event_type message_type msg_type | ?type event_name ?event | ?kind",
    "Tool": "tool tool_name tool_call_name gen_ai.tool.name function_name",
    "Conversation": """conversation *conversation_id *gen_ai.conversation.id | *correlation_id
        session_id thread_id context_id chat_id *workflow_instance_id saga_id input_run_id run_id
        workflow_id ?session ?thread | trace_id traceparent""",
    "Parent": """?parent_id causation_id parent_event_id parent_message_id upstream_event_id
        in_reply_to caused_by""",
    "Seq": "?seq ?seq_no ?seq_num ?sequence_number ?sequence",
    "IdempotencyKey": "idempotency_key dedup_key dedupe_key deduplication_id dedup_id",
    "Effect": "side_effect ?effect",
    "State": "agent_state | ?state",
    "Model": "model model_name model_id llm_model gen_ai.response.model gen_ai.request.model",
    "InputTokens": """*input_tokens *prompt_tokens *gen_ai.usage.input_tokens *prompt_token_count
        *input_token_count *prompt_eval_count *tokens_in *tokens_sent""",
    "OutputTokens": """*output_tokens *completion_tokens *gen_ai.usage.output_tokens
        *candidates_token_count *output_token_count eval_count *tokens_out *tokens_received""",
    "TotalTokens": "*total_tokens *total_token_count tokens_used | ?token_count ?tokens",
    "Payload": "payload | ?data ?body",
}
#: The objects in which more fields of the envelope are looked for.
WRAPPERS = {
    "Envelope": "meta metadata header headers envelope",
    "Context": """context ctx trace tracing span attributes properties routing labels event message
        llm response_metadata""",
    "Usage": "usage token_usage models_usage usage_metadata llm_usage usage_details tokens",
}
#: The index of the `|`-separated group in `FIELDS["Conversation"]` that has the trace ids.
TRACE_TIER = 2

_IGNORED = str.maketrans("", "", "_-. @")
_CLOUD_PREFIX = re.compile(r"ce[_-]|cloudevents[_:]", re.IGNORECASE)
_CUSTOM_PREFIX = re.compile(r"x[_-]", re.IGNORECASE)


class Field(NamedTuple):
    role: str
    #: `?`, `*` or nothing, as in the table.
    reach: str
    tier: int
    #: Its place among the role's names.
    order: int


@lru_cache(maxsize=1024)
def folded(name: str) -> str:
    return name.translate(_IGNORED).lower() if name.isascii() else name


def _fields() -> dict[str, Field]:
    fields = {}
    for role, names in FIELDS.items():
        tier = 0
        for order, name in enumerate(names.split()):
            bare = name.lstrip("?*")
            if name == "|":
                tier += 1
            else:
                fields[folded(bare)] = Field(role, name.removesuffix(bare), tier, order)
    return fields


_FIELDS = _fields()
_SCOPES = {folded(name): scope for scope, names in WRAPPERS.items() for name in names.split()}


def field(name: str) -> Field | None:
    return _FIELDS.get(folded(name))


def wrapper(name: str) -> str | None:
    return _SCOPES.get(folded(name))


def cloud_attribute(header: str) -> str | None:
    """The attribute that a header carries in the binary mode of CloudEvents."""
    prefix = _CLOUD_PREFIX.match(header)
    return header[prefix.end() :] if prefix else None


def bare_header(header: str) -> str:
    prefix = _CLOUD_PREFIX.match(header) or _CUSTOM_PREFIX.match(header)
    return header[prefix.end() :] if prefix else header
