"""What the controller needs of a bus, and which client provides it."""

import re
from collections.abc import Callable, Iterable, Mapping
from importlib import import_module
from typing import Any, NamedTuple, Protocol

#: How long one request to the bus may take, in seconds.
TIMEOUT = 5.0
_BROKER = re.compile(r"(\[[\w:.%]+\]|[\w.-]+)(:\d{1,5})?", re.ASCII)
_CLIENTS = {"amqp": "pika", "amqps": "pika", "kinesis": "boto3"}


class Topic(NamedTuple):
    name: str
    partitions: int
    days: int
    #: The broker stamps messages with its own time.
    broker_time: bool


class Topics(NamedTuple):
    control: Topic
    status: Topic
    events: Topic


def own_topics(namespace: str) -> Topics:
    return Topics(
        Topic(f"{namespace}.control", 1, 7, broker_time=True),
        Topic(f"{namespace}.status", 1, 1, broker_time=True),
        Topic(f"{namespace}.events", 3, 1, broker_time=False),
    )


class Reader(Protocol):
    def poll(self, timeout: float) -> list[bytes]: ...

    def caught_up(self) -> bool:
        """Whether `poll` has returned all that was there at the start."""

    def close(self) -> None: ...


class Transport(Protocol):
    """Used by one thread. Errors are exceptions whose text names the cause and no secret."""

    #: Messages given to `send` that never reached the broker.
    failed: int

    def ensure_topics(self, topics: Iterable[Topic]) -> None: ...

    def send(self, topic: str, key: str, body: bytes) -> None:
        """Queues a message. It never waits or raises."""

    def confirm(self, topic: str, key: str, body: bytes) -> float | None:
        """Sends and waits for confirmation. Returns the broker's timestamp, if it gives one."""

    def read(self, topic: str, since: float) -> Reader:
        """Reads from the Unix time `since` or earlier, with no consumer group and no commits."""

    def close(self) -> None:
        """Waits briefly for unsent messages, then closes."""


Connector = Callable[[], Transport]


def connector(url: str, settings: Mapping[str, Any]) -> Connector:
    """Validates the URL and settings without using the network. No error includes the URL."""
    url = url.strip()
    scheme, address = url.split("://", 1) if "://" in url else ("kafka", url)
    if scheme.lower() == "kafka":
        return _kafka_connector(address, settings)
    client = _CLIENTS.get(scheme.lower())
    if client is None:
        raise ValueError("the bus URL must be kafka://HOST:PORT, amqp://HOST or kinesis://REGION")
    try:
        import_module(client)
    except ImportError:
        raise ImportError(f"faultdeck needs {client} to reach this bus; install it") from None
    connect: Connector = import_module(f"{__name__}.{client}").connector(url, dict(settings))
    return connect


def known_settings(settings: Mapping[str, Any], bus: str, *known: str) -> None:
    for name in settings:
        if name not in known:
            raise ValueError(f"{bus} has no client setting `{name}`; it has {', '.join(known)}")


def _kafka_connector(address: str, settings: Mapping[str, Any]) -> Connector:
    brokers = [broker.strip() for broker in address.rstrip("/").split(",")]
    if "@" in address:
        raise ValueError("a Kafka URL takes no credentials; put them in `client_settings`")
    if not all(map(_BROKER.fullmatch, brokers)):
        raise ValueError("the bus URL must list brokers as HOST:PORT, separated by commas")
    # Only aiokafka spells it with an underscore.
    clients = ["aiokafka"] if "security_protocol" in settings else ["confluent_kafka", "aiokafka"]
    for client in clients:
        try:
            import_module(client)
        except ImportError:
            continue
        module = import_module(f"{__name__}.{client}")
        connect: Connector = module.connector(",".join(brokers), dict(settings))
        return connect
    names = " or ".join(client.replace("_", "-") for client in clients)
    raise ImportError(f"faultdeck needs a Kafka client to reach the bus; install {names}")
