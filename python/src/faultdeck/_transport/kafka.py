"""What the two Kafka clients share."""

from collections.abc import Iterable

from . import Topic

BROKER_DEFAULT_REPLICATION = -1
LAST_FLUSH = 1.0
#: These are dropped, so an agent can pass its own settings without sharing its identity.
NOT_BORROWED = ("group.id", "group.instance.id", "transactional.id", "on_delivery", "on_commit")


def is_embedded(cluster_id: str | None) -> bool:
    """Whether this is the embedded broker, which creates topics on lookup and has no timestamps."""
    return (cluster_id or "").startswith("mockCluster")


def fetch_wait_ms(embedded: bool) -> int:
    """The embedded broker has no long poll: it sleeps this long whenever it has nothing."""
    return 20 if embedded else 250


def topic_settings(topic: Topic) -> dict[str, str]:
    stamps = {"message.timestamp.type": "LogAppendTime"} if topic.broker_time else {}
    return {"retention.ms": str(topic.days * 86_400_000), **stamps}


def cannot_create(topics: Iterable[Topic], cause: object) -> ConnectionError:
    commands = (
        f"kafka-topics.sh --create --topic {topic.name} --partitions {topic.partitions}"
        + "".join(f" --config {key}={value}" for key, value in topic_settings(topic).items())
        for topic in topics
    )
    return ConnectionError(
        f"cannot create topics ({cause}); have an administrator run: {'; '.join(commands)}"
    )


def cannot_read(topic: str) -> ConnectionError:
    return ConnectionError(f"cannot read {topic}: this principal needs Read on it")
