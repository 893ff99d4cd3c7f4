"""confluent-kafka's `Producer` and `Consumer`, with faults on `publish` and `consume`."""

from ._consumer import Consumer
from ._producer import Producer

__all__ = ["Consumer", "Producer"]
