"""aiokafka, driven as tests/suite/kafka_sidecar/clients.rs describes."""

import asyncio
import sys

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer
from aiokafka.errors import KafkaError

TRANSACTIONAL = ("commit", "abort")


async def consume(brokers: str, group: str, topics: list[str]) -> None:
    consumer = AIOKafkaConsumer(
        *topics,
        bootstrap_servers=brokers,
        client_id="reader",
        group_id=group,
        auto_offset_reset="earliest",
        isolation_level="read_committed",
    )
    await consumer.start()
    while True:
        for records in (await consumer.getmany(timeout_ms=1000)).values():
            for record in records:
                origin = dict(record.headers)["origin"].decode()
                text = f"{record.key.decode()}|{record.value.decode()}"
                print(f"got {record.topic} origin={origin} {text}")
        sys.stdout.flush()


async def start_producer(brokers: str, group: str, mode: str, codec: str) -> AIOKafkaProducer:
    producer = AIOKafkaProducer(
        bootstrap_servers=brokers,
        client_id="writer",
        compression_type=None if codec == "none" else codec,
        linger_ms=20,
        enable_idempotence=mode == "idempotent" or mode in TRANSACTIONAL,
        acks=0 if mode == "unacknowledged" else "all",
        transactional_id=group + mode + codec if mode in TRANSACTIONAL else None,
        # It has no count of retries, and gives up after this long.
        request_timeout_ms=3000 if mode == "impatient" else 40_000,
    )
    await producer.start()
    return producer


async def send(producer: AIOKafkaProducer, topic: str, mode: str, records: list[str]) -> None:
    if mode in TRANSACTIONAL:
        await producer.begin_transaction()
    results = []
    for record in records:
        key, value = record.encode().split(b"|")
        results.append(await producer.send(topic, value, key, headers=[("origin", b"test")]))
    await asyncio.gather(*results)
    if mode == "commit":
        await producer.commit_transaction()
    elif mode == "abort":
        await producer.abort_transaction()


async def produce(brokers: str, group: str) -> None:
    producers: dict[tuple[str, str], AIOKafkaProducer] = {}
    while line := await asyncio.to_thread(sys.stdin.readline):
        topic, mode, codec, *records = line.split()
        if (mode, codec) not in producers:
            producers[mode, codec] = await start_producer(brokers, group, mode, codec)
        try:
            await send(producers[mode, codec], topic, mode, records)
            print("sent ok", flush=True)
        except KafkaError as failure:
            print(f"sent {failure!r}", flush=True)
    sys.exit()


async def main(brokers: str, group: str, *topics: str) -> None:
    await asyncio.gather(consume(brokers, group, list(topics)), produce(brokers, group))


asyncio.run(main(*sys.argv[1:]))
