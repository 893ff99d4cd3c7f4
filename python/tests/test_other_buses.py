"""The control connection on RabbitMQ and Kinesis."""

import socket
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import boto3
import pytest
from botocore.stub import Stubber

from faultdeck import ChaosInterceptor
from faultdeck._transport import connector
from faultdeck._transport.boto3 import _Transport
from support import PATIENCE, User, eventually, fails, service_variable
from test_bus import join

rabbitmq, kinesis = pytest.mark.rabbitmq, pytest.mark.kinesis


@pytest.fixture(
    params=[
        pytest.param(User.on_rabbitmq, marks=rabbitmq),
        pytest.param(User.on_kinesis, marks=kinesis),
    ]
)
def user(request: pytest.FixtureRequest, tmp_path: Path) -> Iterator[User]:
    user = request.param(tmp_path)
    yield user
    user.leave()


def test_a_fault_lands_is_counted_and_reaches_a_latecomer(user: User) -> None:
    with join(user, user.settings) as chaos:
        chaos.wait_ready(PATIENCE)
        user.faultdeck("disarm " + user.faultdeck("arm error --for 10m"))
        fault = user.faultdeck("arm error --agent 'bill*' --for 10m")
        assert fails(chaos)
        with join(user, user.settings) as late:
            late.wait_ready(PATIENCE)
            assert fails(late)
        user.faultdeck(f"disarm {fault}")
        assert not fails(chaos)
    assert user.fault(fault)["hits"] == 2
    flags = f"--topic {user.namespace}.events --from start --headless --duration 2s --format json"
    eventually(lambda: '"events": 6,' in user.faultdeck(f"watch {flags}"))


@rabbitmq
def test_it_signs_in_over_tls_and_never_repeats_a_password(tmp_path: Path) -> None:
    user, url = User.on_rabbitmq(tmp_path), service_variable("RABBITMQ_TLS") + "/team"
    settings = {"ssl.ca.location": service_variable("RABBITMQ_CA"), "username": "admin"}
    with join(user, {**settings, "password": "admin-secret"}, bus=url) as chaos:
        chaos.wait_ready(PATIENCE)
    with join(user, {**settings, "password": "hunter2"}, bus=url) as chaos:

        def cause() -> str | None:
            with pytest.raises(ConnectionError) as refusal:
                chaos.wait_ready(0.1)
            return str(refusal.value) if "403" in str(refusal.value) else None

        assert "hunter2" not in eventually(cause)


@pytest.mark.parametrize(
    ("bus", "settings", "cause"),
    [
        ("amqp://me:hunter2/x@127.0.0.1", {}, "percent-encoded"),
        ("amqp://127.0.0.1", {"pasword": "hunter2"}, "no client setting `pasword`"),
        ("amqp://127.0.0.1", {"ssl.ca.location": "ca.pem"}, "use amqps://"),
        ("kinesis://key:hunter2@eu-west-1", {}, "only a region"),
        ("kinesis://eu-west-1", {"poll.interval": "often"}, "such as 500ms"),
        ("nats://me:hunter2@127.0.0.1", {}, "amqp://HOST or kinesis://REGION"),
    ],
)
def test_mistakes_are_refused_at_once(bus: str, settings: dict[str, str], cause: str) -> None:
    with pytest.raises(ValueError, match=cause) as refusal:
        ChaosInterceptor(agent="a", bus=bus, client_settings=settings)
    assert "hunter2" not in str(refusal.value)


@pytest.fixture
def scripted(monkeypatch: pytest.MonkeyPatch) -> Iterator[tuple[_Transport, Any]]:
    """For what the emulator cannot do."""
    monkeypatch.setattr("faultdeck._transport.boto3._BACKLOG_PAUSE", 0)
    client = boto3.client("kinesis", "us-east-1", endpoint_url="http://127.0.0.1:1")
    with Stubber(client) as script:
        yield _Transport(client, 0, creates_streams=False), script
        script.assert_no_pending_responses()


def test_a_refused_record_is_sent_again_before_the_next_of_its_key(scripted: Any) -> None:
    transport, script = scripted

    def expect(bodies: str, *results: dict[str, str]) -> None:
        records = [{"PartitionKey": body[0], "Data": body.encode()} for body in bodies.split()]
        request = {"StreamName": "s", "Records": records}
        script.add_response("put_records", {"Records": list(results)}, request)

    expect("a1 b1", {"ErrorCode": "ProvisionedThroughputExceededException"}, {})
    expect("a1", {})
    expect("a2", {})
    for body in ("a1", "a2", "b1"):
        transport.send("s", body[0], body.encode())
    transport.close()
    assert transport.failed == 0


def test_one_agent_s_events_share_a_batch(scripted: Any) -> None:
    transport, script = scripted
    script.add_response("put_records", {"Records": [{}] * 50})
    for _ in range(50):
        transport.send("faultdeck.events", "billing", b"{}")
    transport.flush(PATIENCE)


def test_a_silent_rabbitmq_only_counts_a_failure(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr("faultdeck._transport.pika.TIMEOUT", 0.1)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        transport = connector(f"amqp://127.0.0.1:{silent.getsockname()[1]}", {})()
        transport.send("topic", "key", b"{}")
    assert transport.failed == 1


def test_reading_outlasts_throttling_expiry_and_a_reshard(scripted: Any) -> None:
    transport, script = scripted
    ranges = {
        "HashKeyRange": {"StartingHashKey": "0", "EndingHashKey": "1"},
        "SequenceNumberRange": {"StartingSequenceNumber": "0"},
    }
    shards = [{"ShardId": "new", "ParentShardId": "old", **ranges}, {"ShardId": "old", **ranges}]

    def iterator(shard: str, after: str | None = None) -> None:
        start: dict[str, Any] = {"ShardIteratorType": "AT_TIMESTAMP", "Timestamp": 0}
        if after:
            start = {"ShardIteratorType": "AFTER_SEQUENCE_NUMBER", "StartingSequenceNumber": after}
        request = {"StreamName": "s", "ShardId": shard, **start}
        script.add_response("get_shard_iterator", {"ShardIterator": "i"}, request)

    def page(number: str, **more: Any) -> None:
        record = {"SequenceNumber": number, "Data": number.encode(), "PartitionKey": "k"}
        script.add_response("get_records", {"Records": [record], **more})

    script.add_response("list_shards", {"Shards": shards})
    iterator("old")
    page("1", NextShardIterator="i", MillisBehindLatest=5)
    for code in ("ProvisionedThroughputExceededException", "ExpiredIteratorException"):
        script.add_client_error("get_records", code)
        iterator("old", after="1")
    page("2")
    script.add_response("list_shards", {"Shards": shards})
    iterator("new")
    page("3", NextShardIterator="i", MillisBehindLatest=0)

    reader, bodies = transport.read("s", 0), []
    while not reader.caught_up():
        bodies += reader.poll(0)
    assert bodies == [b"1", b"2", b"3"]


def test_a_read_asks_for_as_many_records_as_make_a_mebibyte(scripted: Any) -> None:
    transport, script = scripted
    shard = {
        "ShardId": "s",
        "HashKeyRange": {"StartingHashKey": "0", "EndingHashKey": "1"},
        "SequenceNumberRange": {"StartingSequenceNumber": "0"},
    }
    record = {"SequenceNumber": "1", "Data": b"x" * (100 << 10), "PartitionKey": "k"}
    script.add_response("list_shards", {"Shards": [shard]})
    script.add_response("get_shard_iterator", {"ShardIterator": "i"})
    for limit, behind in ((1000, 5), (10, 0)):
        page = {"Records": [record], "NextShardIterator": "i", "MillisBehindLatest": behind}
        script.add_response("get_records", page, {"ShardIterator": "i", "Limit": limit})
    reader = transport.read("s", 0)
    while not reader.caught_up():
        reader.poll(0.01)
