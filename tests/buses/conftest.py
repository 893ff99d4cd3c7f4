"""Other people's clients on each real bus. `.ci/run` starts the services."""

import json
import os
import resource
import subprocess
from contextlib import closing

import boto3
import confluent_kafka
import pika
import pytest
from confluent_kafka.admin import AdminClient, NewTopic

from support import DUMMY_AWS, PATIENCE, User, service_variable, unique

os.environ.update(DUMMY_AWS)
#: Of address space, most of which is stacks and reserves that are never touched.
MEMORY_CAP = 2 << 30


class Bus:
    def event(self, number, **more):
        return json.dumps({"id": f"e{number}", "agent": "writer", **more}).encode()

    def start(self, line, ready):
        """Returns once standard error has said `ready`."""
        child = self.user.start(f"faultdeck {line}", stderr=subprocess.STDOUT)
        resource.prlimit(child.process.pid, resource.RLIMIT_DATA, (MEMORY_CAP, MEMORY_CAP))
        child.line_with(ready)
        return child

    def watch(self, flags):
        return self.start(f"watch {flags} --headless --record run.jsonl", "Watching")

    def recording(self):
        return (self.user.home / "run.jsonl").read_text()

    def report(self):
        return json.loads(self.user.faultdeck("report run.jsonl --format json"))


class Kafka(Bus):
    def __init__(self, home):
        self.user = User(home, service_variable("KAFKA_PLAIN"))
        self.config = {"bootstrap.servers": self.user.bus}
        self.readers = {}

    def create(self):
        name, admin = unique("topic"), AdminClient(self.config)
        admin.create_topics([NewTopic(name, 1)])[name].result(PATIENCE)
        self.readers[name] = confluent_kafka.Consumer({**self.config, "group.id": "unused"})
        self.readers[name].assign([confluent_kafka.TopicPartition(name, 0, 0)])
        return name

    def send(self, name, bodies):
        producer = confluent_kafka.Producer({**self.config, "enable.idempotence": True})
        for body in bodies:
            producer.produce(name, body)
        assert producer.flush(PATIENCE) == 0

    def take(self, name):
        return [it.value() for it in self.readers[name].consume(1000, 0.1) if not it.error()]

    def close(self):
        for reader in self.readers.values():
            reader.close()


class RabbitMq(Bus):
    def __init__(self, home):
        self.user = User.on_rabbitmq(home)
        self.connect()

    def connect(self, vhost=""):
        self.connection = pika.BlockingConnection(pika.URLParameters(f"{self.user.bus}/{vhost}"))
        self.channel = self.connection.channel()
        self.channel.confirm_delivery()

    def create(self):
        return self.channel.queue_declare(unique("queue"), durable=True).method.queue

    def exchange(self):
        """A topic exchange, and a consumer's queue of the same name that gets all of it."""
        name = self.create()
        self.channel.exchange_declare(name, "topic", durable=True)
        self.channel.queue_bind(name, name, "#")
        return name

    def send(self, name, bodies, exchange=""):
        for body in bodies:
            self.channel.basic_publish(exchange, name, body)

    def take(self, name):
        def get():
            return self.channel.basic_get(name, auto_ack=True)[2]

        return list(iter(get, None))

    def close(self):
        if self.connection.is_open:
            self.connection.close()


class Kinesis(Bus):
    def __init__(self, home):
        self.user = User.on_kinesis(home)
        endpoint = service_variable("KINESIS_ENDPOINT")
        self.client = boto3.client("kinesis", "us-east-1", endpoint_url=endpoint)
        self.iterators = {}

    def create(self, shards=1):
        name = unique("stream")
        self.client.create_stream(StreamName=name, ShardCount=shards)
        self.iterators[name] = self.client.get_shard_iterator(
            StreamName=name, ShardId="shardId-000000000000", ShardIteratorType="TRIM_HORIZON"
        )["ShardIterator"]
        return name

    def send(self, name, bodies):
        records = [{"Data": body, "PartitionKey": unique("key")} for body in bodies]
        assert self.client.put_records(StreamName=name, Records=records)["FailedRecordCount"] == 0

    def take(self, name):
        page = self.client.get_records(ShardIterator=self.iterators[name])
        self.iterators[name] = page["NextShardIterator"]
        return [record["Data"] for record in page["Records"]]

    def close(self):
        self.client.close()


def using(kind, home):
    with closing(kind(home)) as bus:
        yield bus
        bus.user.leave()


@pytest.fixture(params=[Kafka, RabbitMq, Kinesis])
def bus(request, tmp_path):
    yield from using(request.param, tmp_path)


@pytest.fixture
def kafka(tmp_path):
    yield from using(Kafka, tmp_path)


@pytest.fixture
def rabbitmq(tmp_path):
    yield from using(RabbitMq, tmp_path)


@pytest.fixture
def kinesis(tmp_path):
    yield from using(Kinesis, tmp_path)
