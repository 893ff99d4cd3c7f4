"""Sends a short exchange to Kafka as the CloudEvents and OpenTelemetry SDKs write it.

Arguments: the brokers, and a prefix for the topics.
"""

import sys
from collections.abc import Callable, Sequence

from cloudevents.core.bindings.kafka import KafkaMessage, to_binary_event, to_structured_event
from cloudevents.core.v1.event import CloudEvent
from confluent_kafka import Producer
from google.protobuf.json_format import MessageToJson
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan, TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.semconv._incubating.attributes import gen_ai_attributes as gen_ai


def cloud_event(source: str, encode: Callable[[CloudEvent], KafkaMessage]) -> KafkaMessage:
    attributes = {
        "id": "1",
        "source": source,
        "type": "com.example.step.done",
        "correlationid": "run-1",
        "datacontenttype": "application/json",
    }
    data = {"id": "order-17", "usage": {"prompt_tokens": 120, "completion_tokens": 30}}
    return encode(CloudEvent(attributes, data))


def spans(service: str, agent: str) -> Sequence[ReadableSpan]:
    """An agent that calls a model twice and a tool once, and reports its total as well."""
    exporter = InMemorySpanExporter()
    provider = TracerProvider(resource=Resource.create({"service.name": service}))
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    tracer = provider.get_tracer("agents")

    def usage(calls: int) -> dict[str, int]:
        return {
            gen_ai.GEN_AI_USAGE_INPUT_TOKENS: 200 * calls,
            gen_ai.GEN_AI_USAGE_OUTPUT_TOKENS: 50 * calls,
        }

    with tracer.start_as_current_span(f"invoke_agent {agent}") as root:
        root.set_attribute(gen_ai.GEN_AI_OPERATION_NAME, "invoke_agent")
        root.set_attributes({gen_ai.GEN_AI_AGENT_NAME: agent, **usage(2)})
        for operation in ("chat", "execute_tool", "chat"):
            with tracer.start_as_current_span(operation) as span:
                span.set_attribute(gen_ai.GEN_AI_OPERATION_NAME, operation)
                span.set_attributes(
                    usage(1) if operation == "chat" else {gen_ai.GEN_AI_TOOL_NAME: "search"}
                )
    return exporter.get_finished_spans()


def main(brokers: str, prefix: str) -> None:
    producer = Producer({"bootstrap.servers": brokers})
    for topic, message in (
        ("structured", cloud_event("planner", to_structured_event)),
        ("binary", cloud_event("coder", to_binary_event)),
    ):
        headers = list(message.headers.items())
        producer.produce(f"{prefix}.{topic}", message.value, message.key, headers=headers)
    producer.produce(f"{prefix}.otlp", MessageToJson(encode_spans(spans("fleet", "researcher"))))
    for span in spans("reviewer", "reviewer"):
        producer.produce(f"{prefix}.spans", span.to_json(), key="trace")
    if producer.flush(60):
        sys.exit("Kafka did not take every message")


if __name__ == "__main__":
    main(*sys.argv[1:])
