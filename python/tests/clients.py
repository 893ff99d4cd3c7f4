"""The two Kafka clients behind one face, so that each test runs on both."""

import asyncio
import json
import threading
from collections.abc import Awaitable, Callable
from typing import Any

import aiokafka
import confluent_kafka as kafka
from confluent_kafka.admin import AdminClient, NewTopic

import faultdeck.aiokafka
import faultdeck.confluent
from faultdeck import ChaosInterceptor
from support import PATIENCE, eventually, service_variable, unique


def _body(number: int) -> bytes:
    return json.dumps({"id": f"e-{number}", "n": number}).encode()


def only(number: int) -> dict[str, Any]:
    """The selector for one message."""
    return {"where": [{"path": "n", "value": str(number)}]}


class Topic:
    """A new topic and group, seen through clients that have no interceptor."""

    def __init__(self, partitions: int = 1) -> None:
        self.name, self.brokers = unique("orders"), service_variable("KAFKA_PLAIN")
        self.config: dict[str, Any] = {"bootstrap.servers": self.brokers}
        admin = AdminClient(self.config)
        admin.create_topics([NewTopic(self.name, partitions)])[self.name].result(PATIENCE)
        eventually(lambda: admin.list_topics(timeout=PATIENCE).topics.get(self.name))
        self.config["fetch.wait.max.ms"] = 20
        self._auditor = kafka.Consumer({**self.config, "group.id": self.name})

    def write(self, numbers: range, partition: int = 0) -> None:
        producer = kafka.Producer({"bootstrap.servers": self.brokers})
        for number in numbers:
            producer.produce(self.name, _body(number), partition=partition)
        assert producer.flush(PATIENCE) == 0

    def committed(self, partition: int = 0) -> int:
        (found,) = self._auditor.committed([kafka.TopicPartition(self.name, partition)], PATIENCE)
        return int(found.offset)

    def messages(self) -> list[kafka.Message]:
        config = {**self.config, "group.id": unique("reader"), "enable.partition.eof": True}
        with kafka.Consumer(config) as reader:
            reader.assign([kafka.TopicPartition(self.name, 0, kafka.OFFSET_BEGINNING)])
            messages: list[kafka.Message] = []
            while not (message := reader.poll(PATIENCE)).error():
                messages.append(message)
            return messages

    def numbers(self) -> list[Any]:
        return [json.loads(message.value())["n"] for message in self.messages()]


class Client:
    """Messages are numbers. `manner` is how it commits: `auto`, `each` message, or `position`."""

    def poll(self) -> list[int]:
        raise NotImplementedError

    def take(self, count: int) -> list[int]:
        numbers: list[int] = []
        eventually(lambda: numbers.extend(self.poll()) or len(numbers) >= count)
        return numbers


class Confluent(Client):
    def __init__(self, chaos: ChaosInterceptor, topic: Topic) -> None:
        self._chaos, self._topic = chaos, topic
        self.consumer: Any = None
        self.producer: Any = None

    def start_producer(self, transactional: bool = False) -> None:
        more = {"transactional.id": self._topic.name} if transactional else {}
        config = {"bootstrap.servers": self._topic.brokers}
        self.producer = faultdeck.confluent.Producer(self._chaos, config, **more)
        if transactional:
            self.producer.init_transactions(PATIENCE)
            self.producer.begin_transaction()

    def send(self, number: int) -> bool:
        """Whether the agent is told that it went. A held message stays held."""
        errors: list[Any] = []
        self.producer.produce(
            self._topic.name,
            _body(number),
            b"key",
            headers={"trace": b"t"},
            on_delivery=lambda error, _: errors.append(error),
        )
        is_held = self.producer._hold.item is not None
        eventually(lambda: self.producer.poll(0.01) or is_held)
        return not any(errors)

    def flush(self) -> None:
        assert self.producer.flush(PATIENCE) == 0

    def commit_transaction(self) -> None:
        position = self.consumer.position(self.consumer.assignment())
        position[0].offset = max(position[0].offset, self._last.offset() + 1)
        self.producer.send_offsets_to_transaction(position, self.consumer.consumer_group_metadata())
        self.producer.commit_transaction()

    def start_consumer(self, manner: str, batch: int = 1, **more: Any) -> None:
        self._manner, self._batch = manner, batch
        config = {
            **self._topic.config,
            "group.id": self._topic.name,
            "auto.offset.reset": "earliest",
            "enable.auto.commit": manner == "auto",
            "auto.commit.interval.ms": 20,
            "heartbeat.interval.ms": 100,
        }
        self.consumer = faultdeck.confluent.Consumer(self._chaos, config | more)
        self.consumer.subscribe([self._topic.name])

    def poll(self) -> list[int]:
        if self._batch == 1:
            messages = [message] if (message := self.consumer.poll(0.05)) else []
        else:
            messages = self.consumer.consume(self._batch, 0.05)
        for self._last in messages:
            if self._manner == "each":
                self.consumer.commit(self._last, asynchronous=False)
        if messages and self._manner == "position":
            self.consumer.commit(asynchronous=False)
        return [json.loads(message.value())["n"] for message in messages]

    def partitions(self) -> int:
        return len(self.consumer.assignment())

    def seek(self, offset: int) -> None:
        self.consumer.seek(kafka.TopicPartition(self._topic.name, 0, offset))

    def close(self) -> None:
        clients, self.consumer, self.producer = (self.consumer, self.producer), None, None
        for client in clients:
            if client is not None:
                client.close()


class Aiokafka(Client):
    """Its loop has a thread, so that heartbeats and commits go on between the test's steps."""

    def __init__(self, chaos: ChaosInterceptor, topic: Topic) -> None:
        self._chaos, self._topic = chaos, topic
        self._partition = aiokafka.TopicPartition(topic.name, 0)
        self.consumer: Any = None
        self.producer: Any = None
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, daemon=True).start()

    def run(self, action: Callable[[], Any]) -> Any:
        async def act() -> Any:
            outcome = action()
            return await outcome if isinstance(outcome, Awaitable) else outcome

        return asyncio.run_coroutine_threadsafe(act(), self._loop).result(PATIENCE)

    def start_producer(self, transactional: bool = False) -> None:
        self.producer = self.run(
            lambda: faultdeck.aiokafka.Producer(
                self._chaos,
                bootstrap_servers=self._topic.brokers,
                value_serializer=_body,
                transactional_id=self._topic.name if transactional else None,
            )
        )
        self.run(self.producer.start)
        if transactional:
            self.run(self.producer.begin_transaction)

    def send(self, number: int) -> bool:
        send, headers = self.producer.send_and_wait, [("trace", b"t")]
        try:
            self.run(lambda: send(self._topic.name, number, b"key", headers=headers))
        except aiokafka.errors.KafkaError:
            return False
        return True

    def flush(self) -> None:
        self.run(self.producer.flush)

    def commit_transaction(self) -> None:
        offsets = {self._partition: self._last.offset + 1}
        self.run(lambda: self.producer.send_offsets_to_transaction(offsets, self._topic.name))
        self.run(self.producer.commit_transaction)

    def start_consumer(self, manner: str, batch: int = 1) -> None:
        self._manner, self._batch = manner, batch
        self.consumer = self.run(
            lambda: faultdeck.aiokafka.Consumer(
                self._chaos,
                self._topic.name,
                bootstrap_servers=self._topic.brokers,
                group_id=self._topic.name,
                auto_offset_reset="earliest",
                enable_auto_commit=manner == "auto",
                auto_commit_interval_ms=20,
                heartbeat_interval_ms=100,
                fetch_max_wait_ms=20,
                value_deserializer=json.loads,
            )
        )
        self.run(self.consumer.start)

    async def _poll(self) -> list[Any]:
        if self._batch > 1:
            batches = await self.consumer.getmany(timeout_ms=50, max_records=self._batch)
            records = [record for batch in batches.values() for record in batch]
        else:
            try:
                records = [await asyncio.wait_for(self.consumer.getone(), 0.05)]
            except asyncio.TimeoutError:
                records = []
        for self._last in records:
            if self._manner == "each":
                partition = aiokafka.TopicPartition(self._last.topic, self._last.partition)
                await self.consumer.commit({partition: self._last.offset + 1})
        if records and self._manner == "position":
            await self.consumer.commit()
        return [record.value["n"] for record in records]

    def poll(self) -> list[int]:
        return list(self.run(self._poll))

    def partitions(self) -> int:
        return len(self.run(self.consumer.assignment))

    def seek(self, offset: int) -> None:
        self.run(lambda: self.consumer.seek(self._partition, offset))

    def close(self) -> None:
        clients, self.consumer, self.producer = (self.consumer, self.producer), None, None
        for client in clients:
            if client is not None:
                self.run(client.stop)
