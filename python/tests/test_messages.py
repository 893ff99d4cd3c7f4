"""A framed message with an envelope, through real clients on the embedded broker."""

from collections.abc import Callable
from contextlib import closing

import confluent_kafka as kafka

from faultdeck import ChaosInterceptor
from faultdeck.confluent import Consumer, Producer
from memory_bus import MemoryBus
from support import PATIENCE, User


def framed(event: str, total: str) -> bytes:
    meta = f'{{"eventId":"{event}","emittedAt":"2026-03-01T10:00:00Z"}}'
    return f'\0\0\0\0\7{{"id":"order-1","meta":{meta},"body":{{"total":{total}}}}}'.encode()


def test_drift_keeps_frame_and_envelope_and_reports_go_by_the_event_s_id(
    bus: MemoryBus, join: Callable[..., ChaosInterceptor], user: User
) -> None:
    chaos = join(send_receipts=True)
    config = {"bootstrap.servers": user.bus.removeprefix("kafka://")}
    fault = bus.arm("drift", on="publish", where=[{"path": "@key", "value": "gold"}])
    producer = Producer(chaos, config)
    for event, key in (("e-1", "gold"), ("e-2", "tin")):
        producer.produce("orders", framed(event, "5"), key, partition=0)
    assert producer.flush(PATIENCE) == 0

    with closing(Consumer(chaos, {**config, "group.id": "billing"})) as consumer:
        consumer.assign([kafka.TopicPartition("orders", 0, kafka.OFFSET_BEGINNING)])
        bodies = [consumer.poll(PATIENCE).value() for _ in range(2)]
    assert bodies == [framed("e-1", '"5"'), framed("e-2", "5")]
    assert bus.disarm(fault) == 1
    chaos.close()
    samples = [it for status in bus.statuses(fault=fault) for it in status.get("samples", ())]
    assert samples == [{"event": "e-1"}]
    assert [e for it in bus.statuses(type="receipt") for e in it["events"]] == ["e-1", "e-2"]
