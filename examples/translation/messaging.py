"""The topics, their formats, and a stage's connection to Kafka."""

import json
import secrets
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from confluent_kafka import Consumer, KafkaError, KafkaException, Message, Producer
from confluent_kafka.admin import AdminClient
from confluent_kafka.cimpl import NewTopic
from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroDeserializer, AvroSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufDeserializer, ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext

from draft_pb2 import Draft

TOPICS = ("orders", "drafts", "proofs", "printed", "escalated", "dlq")
PARTITIONS = 2

Codec = Callable[[Any, SerializationContext], Any]


@dataclass(frozen=True)
class Cluster:
    servers: str
    registry: str
    prefix: str

    def topic(self, name: str) -> str:
        return f"{self.prefix}.{name}"

    def create_topics(self) -> None:
        admin = AdminClient({"bootstrap.servers": self.servers, "client.id": "set-up"})
        topics = [NewTopic(self.topic(name), PARTITIONS) for name in TOPICS]
        for creation in admin.create_topics(topics, request_timeout=30).values():
            try:
                creation.result()
            except KafkaException as error:
                if error.args[0].code() != KafkaError.TOPIC_ALREADY_EXISTS:
                    raise


def traceparent(cause: Message | None) -> str:
    """A new span, in the trace of the record that is being handled."""
    parent = dict(cause.headers() or []).get("traceparent") if cause else None
    trace = parent.decode().split("-")[1] if isinstance(parent, bytes) else secrets.token_hex(16)
    return f"00-{trace}-{secrets.token_hex(8)}-01"


class Connection:
    """Drafts are Protobuf, proofs are Avro, and the other topics are JSON."""

    def __init__(self, cluster: Cluster, name: str) -> None:
        self._cluster, self._name = cluster, name
        self._settings = {"bootstrap.servers": cluster.servers, "client.id": name}
        self._producer = Producer({**self._settings, "enable.idempotence": True})
        registry = SchemaRegistryClient({"url": cluster.registry})
        proof = Path(__file__).with_name("proof.avsc").read_text()
        self._writers: dict[str, Codec] = {
            cluster.topic("drafts"): ProtobufSerializer(Draft, registry),
            cluster.topic("proofs"): AvroSerializer(registry, proof),
        }
        self._readers: dict[str, Codec] = {
            cluster.topic("drafts"): ProtobufDeserializer(Draft),
            cluster.topic("proofs"): AvroDeserializer(registry),
        }

    def subscribe(self, names: list[str]) -> Consumer:
        group = {"group.id": f"{self._cluster.prefix}-{self._name}"}
        offsets = {"auto.offset.reset": "earliest", "enable.auto.commit": False}
        consumer = Consumer({**self._settings, **group, **offsets})
        consumer.subscribe([self._cluster.topic(name) for name in names])
        return consumer

    def read(self, record: Message) -> Any:
        topic = record.topic() or ""
        reader = self._readers.get(topic, lambda value, _: json.loads(value))
        return reader(record.value(), SerializationContext(topic, MessageField.VALUE))

    def send(self, name: str, job: str, value: Any, cause: Message | None) -> None:
        topic = self._cluster.topic(name)
        writer = self._writers.get(topic, lambda value, _: json.dumps(value).encode())
        body = writer(value, SerializationContext(topic, MessageField.VALUE))
        self._producer.produce(topic, body, job, headers={"traceparent": traceparent(cause)})
        self._producer.flush()

    def dead_letter(self, record: Message, error: Exception) -> None:
        headers: dict[str, str | bytes | None] = {
            "traceparent": traceparent(record),
            "original-topic": record.topic(),
            "exception": repr(error),
        }
        topic = self._cluster.topic("dlq")
        self._producer.produce(topic, record.value(), record.key(), headers=headers)
        self._producer.flush()
