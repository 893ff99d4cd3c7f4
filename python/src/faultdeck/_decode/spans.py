"""OpenTelemetry spans: batches in OTLP JSON, and single spans as the SDK prints them."""

from .envelope import Event, event_of
from .value import ABSENT, Value

_KEYS = {
    "Id": ("spanId", "span_id"),
    "Type": ("gen_ai.operation.name", "name"),
    "Tool": ("gen_ai.tool.name",),
}


def read(owner: Value) -> list[Event] | None:
    """An event for each span in `owner`, if that is what it holds."""
    groups = owner.get("resourceSpans", "resource_spans")
    if groups.opens_with("["):
        scopes = (
            it for group in groups.items for it in group.get("scopeSpans", "scope_spans").items
        )
        return [_event(span) for scope in scopes for span in scope.get("spans").items]
    if owner.has("start_time", "attributes") and owner.get("context").has("span_id"):
        return [_event(owner)]
    return None


def _event(span: Value) -> Event:
    attributes = span.get("attributes")
    listed = [
        (pair.get("key").written.strip('"'), value)
        for pair in attributes.items
        for _, value in pair.get("value").members[:1]
    ]
    own = [*listed, *attributes.members, *span.get("context").members, *span.members]
    fields = {key: value for key, value in reversed(own) if value.written not in ("null", '""')}
    chosen = {
        role: next((fields[key] for key in keys if key in fields), ABSENT)
        for role, keys in _KEYS.items()
    }
    return event_of(chosen, [])
