"""The control connection on real brokers, through either client, with the `faultdeck` command."""

import base64
import json
import socket
import ssl
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest
from aiokafka.abc import AbstractTokenProvider
from confluent_kafka.admin import AclBinding, AclBindingFilter, AdminClient

from faultdeck import ChaosInterceptor
from support import PATIENCE, User, eventually, fails, service_variable

#: Settings in aiokafka's spelling choose that client.
CLIENTS = {"confluent": {}, "aiokafka": {"security_protocol": "PLAINTEXT"}}
either_client = pytest.mark.parametrize("client", CLIENTS)


def join(user: User, settings: Any, **more: Any) -> ChaosInterceptor:
    more = {"bus": user.bus, "namespace": user.namespace, **more}
    return ChaosInterceptor(agent="billing", client_settings=settings, **more)


@pytest.fixture(params=["user", pytest.param("kafka_user", marks=pytest.mark.kafka)])
def any_user(request: pytest.FixtureRequest) -> Any:
    return request.getfixturevalue(request.param)


@either_client
def test_signed_faults_land_are_counted_and_reach_a_latecomer(any_user: User, client: str) -> None:
    user = any_user
    with join(user, CLIENTS[client], secret="sesame") as chaos:
        chaos.wait_ready(PATIENCE)
        refusal = user.attempt("arm error")
        assert (refusal.returncode, "signed messages only" in refusal.stderr) == (2, True)
        assert not fails(chaos)
        user.env["FAULTDECK_SECRET"] = "sesame"
        fault = user.faultdeck("arm error --agent 'bill*' --for 10m")
        assert fails(chaos)
        with join(user, CLIENTS[client], secret="sesame") as late:
            late.wait_ready(PATIENCE)
            assert fails(late)
        user.faultdeck(f"disarm {fault}")
        assert not fails(chaos)
    assert user.fault(fault)["hits"] == 2
    eventually(lambda: user.report()["events"] == 8)


@either_client
def test_a_fault_ends_after_its_broker_has(user: User, client: str) -> None:
    with join(user, CLIENTS[client]) as chaos:
        chaos.wait_ready(PATIENCE)
        user.faultdeck("arm error --for 5s")
        eventually(lambda: fails(chaos))
        user.children[0].stop()
        eventually(lambda: not fails(chaos))


@pytest.fixture
def dead_port() -> Iterator[int]:
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield reserved.getsockname()[1]


@either_client
def test_an_agent_runs_and_exits_with_no_broker(
    tmp_path: Path, dead_port: int, client: str
) -> None:
    agent = User(tmp_path, f"127.0.0.1:{dead_port}").script(f"""
import faultdeck
chaos = faultdeck.ChaosInterceptor(agent="billing", client_settings={CLIENTS[client]})
print(chaos.tool(str)("answered"))
try:
    chaos.wait_ready(1)
except ConnectionError:
    print("not ready")
""")
    assert (agent.wait(), agent.lines) == (0, ["answered", "not ready"])


@either_client
def test_forked_workers_take_faults_and_report_as_they_exit(user: User, client: str) -> None:
    agent = user.script(f"""
import multiprocessing, time, faultdeck
chaos = faultdeck.ChaosInterceptor(agent="billing", client_settings={CLIENTS[client]})
lookup = chaos.tool(dict)

def work():
    chaos.wait_ready(60)
    print(lookup())

chaos.wait_ready(60)
print("ready")
while not lookup():
    time.sleep(0.1)
worker = multiprocessing.get_context("fork").Process(target=work)
worker.start()
worker.join()
print(worker.exitcode, lookup())
""")
    agent.line_with("ready")
    fault = user.faultdeck("arm set --field n --value 1")
    assert (agent.wait(), agent.lines[1:]) == (0, ["{'n': 1}", "0 {'n': 1}"])
    assert user.fault(fault)["hits"] == 3


@pytest.mark.kafka
@either_client
def test_a_restarted_agent_rolls_anew_for_the_message_that_killed_it(
    kafka_user: User, topic: Any, client: str
) -> None:
    topic.write(range(1))
    source = f"""
import time, confluent_kafka, faultdeck.confluent
chaos = faultdeck.ChaosInterceptor(agent="billing", client_settings={CLIENTS[client]},
                                   allow=["*", "crash"])
chaos.wait_ready(60)
print("ready")
consumer = faultdeck.confluent.Consumer(chaos, {topic.config | {"group.id": topic.name}})
while not chaos.tool(dict)():
    time.sleep(0.1)
consumer.assign([confluent_kafka.TopicPartition({topic.name!r}, 0, 0)])
consumer.commit(consumer.poll(60), asynchronous=False)
consumer.close()
"""
    first = kafka_user.script(source)
    first.line_with("ready")
    # With this seed the first two attempts at `e-0` are hit, and the third is not.
    fault = kafka_user.faultdeck("arm crash --rate 50% --seed 1 --for 10m")
    kafka_user.faultdeck("arm set --on tool --field go --value true --for 10m")
    assert (first.wait(), kafka_user.script(source).wait()) == (137, 137)
    assert topic.committed() < 0
    assert (kafka_user.script(source).wait(), topic.committed()) == (0, 1)
    assert kafka_user.fault(fault)["hits"] == 2


def sasl(mechanism: str, password: str = "admin-secret", name: str = "admin") -> dict[str, Any]:
    return {
        "security.protocol": "SASL_SSL",
        "ssl.ca.location": service_variable("KAFKA_CA"),
        "sasl.mechanism": mechanism,
        **(
            {} if mechanism == "OAUTHBEARER" else {"sasl.username": name, "sasl.password": password}
        ),
    }


class Tokens(AbstractTokenProvider):
    async def token(self) -> str:
        return unsigned_token()


def unsigned_token() -> str:
    claims = {"sub": "operator", "iat": int(time.time()), "exp": int(time.time()) + 600}
    parts = (json.dumps(part).encode() for part in ({"alg": "none"}, claims))
    return ".".join(base64.urlsafe_b64encode(part).decode().rstrip("=") for part in parts) + "."


def way_in(way: str, client: str) -> tuple[str, dict[str, Any]]:
    if way == "mutual TLS":
        return service_variable("KAFKA_MTLS"), {
            "security.protocol": "SSL",
            "ssl.ca.location": service_variable("KAFKA_CA"),
            "ssl.certificate.location": service_variable("KAFKA_CLIENT_CERT"),
            "ssl.key.location": service_variable("KAFKA_CLIENT_KEY"),
        }
    settings = sasl(way, "operator-secret", "operator")
    if way == "OAUTHBEARER" and client == "confluent":
        settings["oauth_cb"] = lambda _: (unsigned_token(), time.time() + 600)
    elif way == "OAUTHBEARER":
        settings["sasl_oauth_token_provider"] = Tokens()
        settings["ssl_context"] = ssl.create_default_context(cafile=settings.pop("ssl.ca.location"))
    return service_variable("KAFKA_SASL"), settings


def spelt_for(client: str, settings: dict[str, Any]) -> dict[str, Any]:
    if client == "aiokafka":
        settings["security_protocol"] = settings.pop("security.protocol")
    return settings


@pytest.mark.kafka
@either_client
def test_it_gets_into_a_secured_broker_by_every_mechanism(kafka_user: User, client: str) -> None:
    with join(kafka_user, CLIENTS[client]) as creator:
        creator.wait_ready(PATIENCE)
        kafka_user.faultdeck("arm error --for 10m")
    for way in ("PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER"):
        bus, settings = way_in(way, client)
        with join(kafka_user, spelt_for(client, settings), bus=bus) as chaos:
            chaos.wait_ready(PATIENCE)
            assert fails(chaos), way
    groups = AdminClient({"bootstrap.servers": kafka_user.bus}).list_consumer_groups()
    assert "faultdeck-interceptor" not in {g.group_id for g in groups.result(PATIENCE).valid}


@pytest.mark.kafka
@either_client
def test_being_kept_out_names_the_cause_and_no_password(
    kafka_user: User, client: str, caplog: pytest.LogCaptureFixture
) -> None:
    def says(cause: str, bus: str, settings: dict[str, Any]) -> None:
        with join(kafka_user, spelt_for(client, settings), bus=bus) as chaos:

            def is_told() -> bool:
                with pytest.raises(ConnectionError) as problem:
                    chaos.wait_ready(0.05)
                return cause in str(problem.value).lower()

            eventually(is_told)
            assert not fails(chaos)

    secure = service_variable("KAFKA_SASL")
    says("authentication", secure, sasl("PLAIN", "hunter2"))
    says("kafka-topics.sh --create", *way_in("PLAIN", client))
    with join(kafka_user, {}) as creator:
        creator.wait_ready(PATIENCE)
    # The certificate is that of a principal who may only read, so it got in if it is told so.
    says("authoriz", *way_in("mutual TLS", client))
    admin = AdminClient({"bootstrap.servers": kafka_user.bus})
    control = f"{kafka_user.namespace}.control"
    denial = AclBinding("TOPIC", control, "LITERAL", "User:operator", "*", "READ", "DENY")
    admin.create_acls([denial])[denial].result(PATIENCE)
    wanted = AclBindingFilter("TOPIC", control, "LITERAL", None, None, "ANY", "DENY")
    eventually(lambda: admin.describe_acls(wanted).result(PATIENCE))
    says(f"{control}: this principal needs read", *way_in("PLAIN", client))
    admin.delete_acls([wanted])[wanted].result(PATIENCE)
    assert {record.name for record in caplog.records} == {"faultdeck"}
    assert "passes all traffic unchanged" in caplog.text
    assert "hunter2" not in caplog.text
