"""Faults in an agent's tools, model calls and messages.

The Kafka clients are in `faultdeck.confluent` and `faultdeck.aiokafka`.
"""

from ._calls import InjectedError
from ._interceptor import ChaosInterceptor

__all__ = ["ChaosInterceptor", "InjectedError"]
