//! The names that each layout and convention uses for the fields of a span, likeliest first.
//!
//! A dotted name also matches a path through nested objects.

pub type Keys = &'static [&'static str];

pub const ID: Keys = &["spanId", "span_id", "spanID", "SpanId", "context.span_id"];
pub const TRACE: Keys = &["traceId", "trace_id", "traceID", "TraceId", "context.trace_id"];
pub const PARENT: Keys =
    &["parentSpanId", "parent_span_id", "parentSpanID", "ParentSpanId", "parent_id", "parentId"];
pub const NAME: Keys = &["traceloop.entity.name", "name", "operationName", "span_name", "SpanName"];
pub const START: Keys = &[
    "startTimeUnixNano",
    "start_time_unix_nano",
    "start_time",
    "startTime",
    "start_timestamp",
    "Timestamp",
];
pub const END: Keys =
    &["endTimeUnixNano", "end_time_unix_nano", "end_time", "endTime", "end_timestamp"];
/// Each name for a duration, with its unit in nanoseconds. Jaeger writes the first, and
/// `ClickHouse` the second.
pub const DURATION: [(&str, f64); 4] =
    [("duration", 1e3), ("Duration", 1.0), ("duration_ns", 1.0), ("duration_ms", 1e6)];
pub const STATUS: Keys = &[
    "status.code",
    "status.status_code",
    "status",
    "status_code",
    "StatusCode",
    "otel.status_code",
    "otel_status_code",
];
pub const DROPPED: Keys =
    &["droppedAttributesCount", "dropped_attributes_count", "otel.dropped_attributes_count"];
pub const FAILURE: Keys = &[
    "error.type",
    "http.response.status_code",
    "exception.type",
    "exception.message",
    "status.message",
    "status.description",
    "status_message",
    "StatusMessage",
    "otel.status_description",
];

/// The members of a span that hold its attributes, and those that hold its resource's.
pub const ATTRIBUTES: Keys = &["attributes", "tags", "span_attributes", "SpanAttributes"];
pub const RESOURCE: Keys = &["resource", "process", "resource_attributes", "ResourceAttributes"];

pub const OBSERVATION_TYPES: &str =
    "SPAN EVENT GENERATION AGENT TOOL CHAIN RETRIEVER EVALUATOR EMBEDDING GUARDRAIL";
/// Langfuse's field names, each with the usual name that it is renamed to. They are too generic to
/// look for in other layouts.
pub const OBSERVATION: [(&str, &str); 13] = [
    ("id", "span_id"),
    ("parentObservationId", "parent_id"),
    ("sessionId", "session_id"),
    ("type", "span_kind"),
    ("level", "status"),
    ("statusMessage", "status_message"),
    ("model", "llm.model_name"),
    ("input", "input.value"),
    ("output", "output.value"),
    ("inputUsage", "llm.token_count.prompt"),
    ("outputUsage", "llm.token_count.completion"),
    ("promptTokens", "input_tokens"),
    ("completionTokens", "output_tokens"),
];

pub const OPERATION: &str = "gen_ai.operation.name";
pub const KIND: Keys =
    &[OPERATION, "openinference.span.kind", "traceloop.span.kind", "gen_ai.span.kind", "span_kind"];
pub const AGENT: Keys = &[
    "gen_ai.agent.name",
    "agent.name",
    "agent_name",
    "metadata.lc_agent_name",
    "metadata.langgraph_node",
    "graph.node.id",
    "gen_ai.agent.id",
    "agent",
];
pub const SERVICE: Keys = &["service.name", "serviceName", "service_name", "ServiceName"];
pub const CONVERSATION: Keys =
    &["gen_ai.conversation.id", "session.id", "conversation_id", "session_id"];
pub const TOOL: Keys = &["gen_ai.tool.name", "tool.name", "ai.toolCall.name"];
pub const MODEL: Keys = &[
    "gen_ai.response.model",
    "gen_ai.request.model",
    "llm.model_name",
    "embedding.model_name",
    "ai.model.id",
];
pub const INPUT_TOKENS: Keys = &[
    "gen_ai.usage.input_tokens",
    "gen_ai.usage.prompt_tokens",
    "llm.token_count.prompt",
    "llm.usage.prompt_tokens",
    "ai.usage.inputTokens",
    "ai.usage.promptTokens",
    "usage.input_tokens",
    "usageDetails.input",
    "usage.input",
    "input_tokens",
];
pub const OUTPUT_TOKENS: Keys = &[
    "gen_ai.usage.output_tokens",
    "gen_ai.usage.completion_tokens",
    "llm.token_count.completion",
    "llm.usage.completion_tokens",
    "ai.usage.outputTokens",
    "ai.usage.completionTokens",
    "usage.output_tokens",
    "usageDetails.output",
    "usage.output",
    "output_tokens",
];
pub const TOTAL_TOKENS: Keys =
    &["gen_ai.usage.total_tokens", "llm.token_count.total", "llm.usage.total_tokens"];
/// `OpenInference`'s names for cached and reasoning tokens, each with the decoder's own name.
pub const BREAKDOWN: [(&str, &str); 3] = [
    ("llm.token_count.prompt_details.cache_read", "cache_read_tokens"),
    ("llm.token_count.prompt_details.cache_write", "cache_write_tokens"),
    ("llm.token_count.completion_details.reasoning", "reasoning_tokens"),
];

pub const ARGUMENTS: Keys = &[
    "gen_ai.tool.call.arguments",
    "tool_arguments",
    "ai.toolCall.args",
    "gcp.vertex.agent.tool_call_args",
    "traceloop.entity.input",
    "input.value",
    "gen_ai.tool.message",
];
pub const RESULT: Keys = &[
    "gen_ai.tool.call.result",
    "tool_response",
    "ai.toolCall.result",
    "gcp.vertex.agent.tool_response",
    "traceloop.entity.output",
    "output.value",
    "gen_ai.choice",
];
/// Each of these is one attribute, or the prefix of attributes that are numbered by message.
pub const PROMPT: Keys = &[
    "gen_ai.input.messages",
    "llm.input_messages",
    "gen_ai.prompt",
    "ai.prompt.messages",
    "gcp.vertex.agent.llm_request",
    "input.value",
    "gen_ai.tool.message",
    "gen_ai.user.message",
];
pub const ANSWER: Keys = &[
    "gen_ai.output.messages",
    "llm.output_messages",
    "gen_ai.completion",
    "ai.response.toolCalls",
    "ai.response.text",
    "gcp.vertex.agent.llm_response",
    "output.value",
    "gen_ai.choice",
];
