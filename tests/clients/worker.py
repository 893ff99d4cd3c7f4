"""Consumers on librdkafka or aiokafka, driven as tests/suite/kafka_sidecar/workers.rs describes."""

import asyncio
import os
import sys
import threading
import time
import traceback

import aiokafka
import confluent_kafka

REVOKING_SECONDS = 1


def say(topic: str, news: str) -> None:
    os.write(sys.stdout.fileno(), f"{topic} {news}\n".encode())


def on_librdkafka(brokers: str, topic: str, style: str, settings: dict[str, str]) -> None:
    consumer = confluent_kafka.Consumer(
        {
            "bootstrap.servers": brokers,
            "group.id": topic,
            "enable.auto.commit": style == "auto",
            "enable.partition.eof": True,
            **settings,
        }
    )
    producer = None
    if style == "transaction":
        producer = confluent_kafka.Producer(
            {"bootstrap.servers": brokers, "client.id": "writer", "transactional.id": topic}
        )
        producer.init_transactions()

    def on_revoke(_: object, partitions: list[confluent_kafka.TopicPartition]) -> None:
        if partitions:
            say(topic, "revoked")
            time.sleep(REVOKING_SECONDS)

    if style == "assigned":
        consumer.assign([confluent_kafka.TopicPartition(topic, number) for number in (0, 1)])
    else:
        consumer.subscribe([topic], on_revoke=on_revoke)
    while True:
        record = consumer.poll(0.1)
        if record is None:
            continue
        if error := record.error():
            if error.code() != confluent_kafka.KafkaError._PARTITION_EOF:
                raise confluent_kafka.KafkaException(error)
            say(topic, f"reads {record.partition()} {settings['client.id']}")
            continue
        say(topic, f"got {record.partition()} {record.offset()}")
        if producer is not None:
            producer.begin_transaction()
            producer.produce(f"{topic}.out", f"{record.partition()} {record.offset()}")
            after = confluent_kafka.TopicPartition(topic, record.partition(), record.offset() + 1)
            try:
                producer.send_offsets_to_transaction([after], consumer.consumer_group_metadata())
                producer.commit_transaction()
            except confluent_kafka.KafkaException as failure:
                if not failure.args[0].txn_requires_abort():
                    raise
                producer.abort_transaction()
        elif style != "auto":
            consumer.commit(record, asynchronous=False)


async def on_aiokafka(brokers: str, topic: str, style: str, settings: dict[str, str]) -> None:
    named = {
        key.replace(".", "_"): int(value) if value.isdigit() else value
        for key, value in settings.items()
    }
    consumer = aiokafka.AIOKafkaConsumer(
        bootstrap_servers=brokers, group_id=topic, enable_auto_commit=style == "auto", **named
    )
    producer = None
    if style == "transaction":
        producer = aiokafka.AIOKafkaProducer(
            bootstrap_servers=brokers, client_id="writer", transactional_id=topic
        )
        await producer.start()

    class Listener(aiokafka.ConsumerRebalanceListener):
        async def on_partitions_revoked(self, revoked: set[aiokafka.TopicPartition]) -> None:
            if revoked:
                say(topic, "revoked")
                await asyncio.sleep(REVOKING_SECONDS)

        async def on_partitions_assigned(self, assigned: set[aiokafka.TopicPartition]) -> None:
            for partition in assigned:
                await consumer.position(partition)
                say(topic, f"reads {partition.partition} {settings['client.id']}")

    consumer.subscribe([topic], listener=Listener())
    await consumer.start()
    async for record in consumer:
        say(topic, f"got {record.partition} {record.offset}")
        after = {aiokafka.TopicPartition(topic, record.partition): record.offset + 1}
        if producer is not None:
            async with producer.transaction():
                await producer.send(f"{topic}.out", f"{record.partition} {record.offset}".encode())
                await producer.send_offsets_to_transaction(after, topic)
        elif style != "auto":
            await consumer.commit(after)


def work(library: str, brokers: str, topic: str, style: str, *pairs: str) -> None:
    settings = dict(pair.split("=") for pair in pairs)
    try:
        if library == "librdkafka":
            on_librdkafka(brokers, topic, style, settings)
        else:
            asyncio.run(on_aiokafka(brokers, topic, style, settings))
    except Exception as failure:
        traceback.print_exc()
        say(topic, f"failed {failure!r}")


for line in sys.stdin:
    threading.Thread(target=work, args=[*sys.argv[1:], *line.split()], daemon=True).start()
os._exit(0)
