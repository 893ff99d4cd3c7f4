"""Confluent's own serializers, on Apache Kafka, with Apicurio as the registry.

That release of Apicurio gives out no GUIDs, which Confluent puts in headers. For those, the
registry is Confluent's own mock behind a small HTTP server.
"""

import json
import socket
import threading
from decimal import Decimal
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import confluent_kafka
import pytest
from confluent_kafka.schema_registry import (
    Schema,
    SchemaReference,
    SchemaRegistryClient,
    header_schema_id_serializer,
)
from confluent_kafka.schema_registry.avro import AvroDeserializer, AvroSerializer
from confluent_kafka.schema_registry.json_schema import JSONDeserializer, JSONSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufDeserializer, ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from google.protobuf import (
    descriptor_pb2,
    descriptor_pool,
    message_factory,
    text_format,
    timestamp_pb2,
)

from support import PATIENCE, eventually, service_variable, unique

SCALARS = {"msg_id": "string", "producer": "string", "email": "string"}


def refer(client, name, text, schema_type):
    subject = unique("shared")
    client.register_schema(subject, Schema(text, schema_type))
    return [SchemaReference(name, subject, 1)]


class Avro:
    def __init__(self, client, conf):
        decimal = {"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2}
        fields = [{"name": "cents", "type": "long"}, {"name": "fee", "type": decimal}]
        money = {"type": "record", "name": "acme.Money", "fields": fields}
        fields = [{"name": name, "type": ["null", kind]} for name, kind in SCALARS.items()]
        fields.append({"name": "amount", "type": "acme.Money"})
        claim = json.dumps({"type": "record", "name": "acme.Claim", "fields": fields})
        schema = Schema(claim, "AVRO", refer(client, "acme.Money", json.dumps(money), "AVRO"))
        self.serializer = AvroSerializer(client, schema, conf=conf)
        self.deserializer = AvroDeserializer(client)

    def record(self, cents, **scalars):
        return {**scalars, "amount": {"cents": cents, "fee": Decimal("-1.28")}}


class Json:
    def __init__(self, client, conf):
        money = json.dumps({"properties": {"cents": {"type": "integer"}}})
        claim = json.dumps({"title": "Claim", "properties": {"amount": {"$ref": "money.json"}}})
        schema = Schema(claim, "JSON", refer(client, "money.json", money, "JSON"))
        self.serializer = JSONSerializer(schema, client, conf=conf)
        self.deserializer = JSONDeserializer(schema, schema_registry_client=client)

    def record(self, cents, **scalars):
        return {**scalars, "amount": {"cents": cents}}


class Protobuf:
    """The record is nested in the second message of its file, so its indexes are not the usual."""

    def __init__(self, client, conf):
        money = f"{unique('money')}.proto"
        scalars = " ".join(
            f'field {{ name: "{name}" number: {number} type: TYPE_STRING }}'
            for number, name in enumerate(SCALARS, 1)
        )
        files = [
            f"""name: "{money}" message_type {{
                name: "Money" field {{ name: "cents" number: 1 type: TYPE_INT64 }} }}""",
            f"""name: "claim.proto" dependency: ["{money}", "google/protobuf/timestamp.proto"]
            message_type {{ name: "Other" }}
            message_type {{ name: "Events" nested_type {{ name: "Claim" {scalars}
                field {{ name: "amount" number: 4 type: TYPE_MESSAGE type_name: ".acme.Money" }}
                field {{ name: "due" number: 5 type: TYPE_MESSAGE
                    type_name: ".google.protobuf.Timestamp" }} }} }}""",
        ]
        pool = descriptor_pool.DescriptorPool()
        pool.AddSerializedFile(timestamp_pb2.DESCRIPTOR.serialized_pb)
        for text in files:
            file = descriptor_pb2.FileDescriptorProto(syntax="proto3", package="acme")
            pool.AddSerializedFile(text_format.Merge(text, file).SerializeToString())
        self.type = message_factory.GetMessageClass(pool.FindMessageTypeByName("acme.Events.Claim"))
        self.serializer = ProtobufSerializer(self.type, client, conf)
        self.deserializer = ProtobufDeserializer(self.type)

    def record(self, cents, **scalars):
        return self.type(**scalars, amount={"cents": cents}, due={"seconds": 1_800_000_000})


def serve(client):
    """Answers the requests of a reader from what `client` holds."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            match self.path.partition("?")[0].split("/")[1:]:
                case ["schemas", "guids", guid]:
                    schema = client.get_schema_by_guid(guid)
                case ["subjects", subject, "versions", version]:
                    schema = client.get_version(subject, int(version)).schema
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps(schema.to_dict()).encode())

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return server


class Topic:
    def __init__(self, kafka, kind, url, client, conf):
        self.kafka, self.name, self.format = kafka, kafka.create(), kind(client, conf)
        self.key_serializer = AvroSerializer(client, '"string"', conf=conf)
        self.offset = 0
        kafka.user.env["FAULTDECK_SCHEMA_REGISTRY"] = url

    def claim(self, number, cents):
        return self.format.record(cents, msg_id=f"m{number}", producer="reviewer", email="ann@x")

    def send(self, claims, through=None):
        producer = confluent_kafka.Producer({"bootstrap.servers": through or self.kafka.user.bus})
        for claim in claims:
            headers = []
            key = SerializationContext(self.name, MessageField.KEY, headers)
            value = SerializationContext(self.name, MessageField.VALUE, headers)
            key, value = self.key_serializer("c1", key), self.format.serializer(claim, value)
            producer.produce(self.name, value, key, headers=headers)
        assert producer.flush(PATIENCE) == 0

    def read(self, count, name=None, through=None):
        """The next records. One that the deserializer refuses is None."""
        config = {"bootstrap.servers": through or self.kafka.user.bus, "group.id": "unused"}
        consumer, records = confluent_kafka.Consumer(config), []
        consumer.assign([confluent_kafka.TopicPartition(name or self.name, 0, self.offset)])
        self.offset += count
        for message in consumer.consume(count, PATIENCE):
            context = SerializationContext(self.name, MessageField.VALUE, message.headers())
            try:
                records.append(self.format.deserializer(message.value(), context))
            except Exception:
                records.append(None)
        consumer.close()
        return records


@pytest.fixture(params=["id in the body", "guid in a header"])
def framing(request):
    if request.param == "id in the body":
        url = service_variable("REGISTRY_URL")
        yield url, SchemaRegistryClient({"url": url}), {}
    else:
        client = SchemaRegistryClient.new_client({"url": "mock://"})
        with serve(client) as server:
            conf = {"schema.id.serializer": header_schema_id_serializer}
            yield f"http://127.0.0.1:{server.server_port}", client, conf
            server.shutdown()


@pytest.fixture(params=[Avro, Protobuf, Json])
def topic(request, kafka, framing):
    return Topic(kafka, request.param, *framing)


def arm_four_faults(user, point):
    """For the claims 1 to 4. Returns the id of the one that no schema allows."""
    faults = [
        "set --field amount.cents --value 7",
        "drift --field amount.cents --mode scale",
        "malformed --mode broken",
        "drift --field amount.cents --mode string",
    ]
    flags = f"--on {point} --for 10m --where msg_id=m"
    return [user.faultdeck(f"arm {it} {flags}{n}") for n, it in enumerate(faults, 1)][-1]


def four_claims_changed(topic, pass_on):
    """Records pass unchanged until the interceptor has their schema, which may be slow to come."""
    claims = [topic.claim(n, 5) for n in range(1, 5)]
    return eventually(lambda: (read := pass_on(claims))[0] != claims[0] and read)


def check_four_faults(topic, read, refused):
    assert read == [topic.claim(1, 7), topic.claim(2, 500), None, topic.claim(4, 5)]
    user, reason = topic.kafka.user, "cannot hold the change: `amount.cents`"
    fault = eventually(lambda: reason in ((it := user.fault(refused))["reason"] or "") and it)
    assert fault["hits"] == 0


def test_records_are_observed_and_their_recording_needs_no_registry(topic):
    kafka = topic.kafka
    topic.send([topic.claim(number, 5) for number in (1, 2, 2, 3)])
    watch = kafka.watch(f"--topic {topic.name} --from start")
    eventually(lambda: kafka.recording().count(f'"topic":"{topic.name}"') == 4)
    assert watch.stop() == 0
    del kafka.user.env["FAULTDECK_SCHEMA_REGISTRY"]
    report = kafka.report()
    assert [(it["name"], it["events"]) for it in report["agents"]] == [("reviewer", 4)]
    assert (report["unreadable"], report["finding_counts"]) == (0, {"duplicate_key": 1})
    assert "c1" in kafka.user.faultdeck("doctor run.jsonl --map conversation=@key")


@pytest.mark.parametrize("point", ["publish", "consume"])
def test_the_sidecar_changes_records_within_their_schema(topic, point):
    user = topic.kafka.user
    sidecar = topic.kafka.start(f"proxy kafka --upstream {user.bus} --agent a", "ready for faults")
    address, refused = sidecar.line_with("127.0.0.1:"), arm_four_faults(user, point)

    def pass_on(claims):
        topic.send(claims, address if point == "publish" else None)
        return topic.read(len(claims), through=address)

    check_four_faults(topic, four_claims_changed(topic, pass_on), refused)


def test_the_relay_changes_records_within_their_schema(topic):
    kafka, target = topic.kafka, topic.kafka.create()
    kafka.start(f"proxy relay --from {topic.name} --to {target}", "ready for faults")
    refused = arm_four_faults(kafka.user, "publish")

    def pass_on(claims):
        topic.send(claims)
        return topic.read(len(claims), target)

    check_four_faults(topic, four_claims_changed(topic, pass_on), refused)


def test_a_silent_registry_lets_records_through_the_sidecar_unchanged(kafka):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url, user = f"http://127.0.0.1:{silent.getsockname()[1]}", kafka.user
        topic = Topic(kafka, Avro, url, SchemaRegistryClient.new_client({"url": "mock://"}), {})
        sidecar = kafka.start(f"proxy kafka --upstream {user.bus} --agent a", "ready for faults")
        fault = user.faultdeck("arm set --field amount.cents --value 7 --on publish --for 10m")
        claims = [topic.claim(number, 5) for number in range(500)]
        topic.send(claims, sidecar.line_with("127.0.0.1:"))
        assert topic.read(len(claims)) == claims
        status = eventually(lambda: (it := user.fault(fault))["undecodable"] >= 500 and it)
        assert status["hits"] == 0
        assert "is unavailable" in status["reason"]
