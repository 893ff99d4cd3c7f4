"""Headers and offsets as confluent-kafka spells them."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from confluent_kafka import TopicPartition

from .._inbox import Partition


def header_pairs(headers: Any) -> list[tuple[str, str | bytes | None]]:
    return list(headers.items() if isinstance(headers, Mapping) else headers or ())


def limited_offsets(
    offsets: Iterable[TopicPartition], limit: Callable[[Partition, int], int]
) -> list[TopicPartition]:
    def limited(one: TopicPartition) -> TopicPartition:
        offset = limit((one.topic, one.partition), one.offset)
        if offset == one.offset:
            return one
        return TopicPartition(one.topic, one.partition, offset, one.metadata or "")

    return list(map(limited, offsets))
