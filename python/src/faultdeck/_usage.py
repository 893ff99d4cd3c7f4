"""The tokens that a response reports. Input includes the cache, and output includes reasoning.

This is a port of `src/decode/usage.rs`. `tests/vectors.json` checks that the two agree.
"""

import json
from collections import Counter
from itertools import product
from typing import Any

from ._decode import roles

#: Names of the counts that break down the input or the output. Those under a key that ends in
#: `Apart` are usually not included in the main count. A test checks this table against
#: `src/decode/names.rs`.
PARTS = {
    "CacheRead": """cache_read_tokens cached_tokens cached_input_tokens
        cached_prompt_tokens cache_read cached_content_token_count
        prompt_cache_hit_tokens gen_ai.usage.cache_read.input_tokens""",
    "CacheWrite": """cache_write_tokens cache_creation_tokens cache_creation
        gen_ai.usage.cache_creation.input_tokens
        gen_ai.usage.cache_write.input_tokens""",
    "CacheReadApart": """cache_read_input_tokens cache_read_input_token_count""",
    "CacheWriteApart": """cache_creation_input_tokens cache_write_input_tokens
        cache_write_input_token_count""",
    "Reasoning": """reasoning_tokens reasoning_output_tokens thinking_tokens reasoning
        gen_ai.usage.reasoning.output_tokens gen_ai.usage.reasoning_tokens""",
    "ReasoningApart": """thoughts_token_count""",
    "ToolPrompt": """tool_use_prompt_token_count""",
    "Details": """prompt_tokens_details input_tokens_details input_token_details
        completion_tokens_details output_tokens_details output_token_details""",
}
_PART_BY_NAME = {roles.folded(name): part for part, row in PARTS.items() for name in row.split()}


def model_and_usage(response: bytes) -> dict[str, object]:
    """Reads them from a response of OpenAI, Anthropic, Gemini, Bedrock or LangChain."""
    try:
        body = json.loads(response) if b'"usage' in response else {}
        counts = body.get("usage") or body.get("usage_metadata") or body["usageMetadata"]
        model = body.get("model") or body.get("model_version") or body.get("modelVersion")
        model = model or (body.get("response_metadata") or {}).get("model_name")
        usage = _usage(counts)
    except (ValueError, LookupError, AttributeError, RecursionError):
        return {}
    return {"model": model if isinstance(model, str) else None, "usage": usage}


def _numbers(counts: dict[str, Any]) -> dict[str, int]:
    return {name: count for name, count in counts.items() if type(count) is int and count >= 0}


def _parts(counts: dict[str, Any]) -> Counter[str]:
    """The count for each part. One may appear under two names, so take the larger, not the sum."""
    parts: Counter[str] = Counter()
    for name, count in _numbers(counts).items():
        if part := _PART_BY_NAME.get(roles.folded(name)):
            parts[part] = max(parts[part], count)
    return parts


def _readings(whole: int, part: int, is_apart: bool) -> tuple[int, int]:
    """The two possible totals, with `part` added or already included, the likelier first.

    A part that is larger than its whole cannot have been included.
    """
    within = whole + part if part > whole else whole
    return (whole + part, within) if is_apart else (within, whole + part)


def _usage(counts: dict[str, Any]) -> dict[str, int]:
    fields = ((roles.field(name), count) for name, count in _numbers(counts).items())
    given = {field.role: count for field, count in fields if field}
    details: Counter[str] = Counter()
    for name, inner in counts.items():
        if _PART_BY_NAME.get(roles.folded(name)) == "Details" and isinstance(inner, dict):
            details |= _parts(inner)
    beside = _parts(counts)
    parts = beside | details
    read, written, reasoning = (
        max(parts[part], parts[f"{part}Apart"]) for part in ("CacheRead", "CacheWrite", "Reasoning")
    )
    # Gateways repeat Anthropic's names beside OpenAI's, whose count includes the cache.
    includes_cache = "prompt_tokens" in counts or any("Cache" in part for part in details)
    is_cache_apart = not includes_cache and beside["CacheReadApart"] + beside["CacheWriteApart"] > 0
    inputs = _readings(
        given.get("InputTokens", 0) + parts["ToolPrompt"], read + written, is_cache_apart
    )
    outputs = _readings(given.get("OutputTokens", 0), reasoning, beside["ReasoningApart"] > 0)
    # Trust the names to say what is included, unless only another reading matches the total.
    readings = list(product(inputs, outputs))
    used = next((it for it in readings if sum(it) == given.get("TotalTokens")), readings[0])
    cache = {"cache_read_tokens": read, "cache_write_tokens": written}
    return {"input_tokens": used[0], "output_tokens": used[1]} | {
        name: count for name, count in cache.items() if count
    }
