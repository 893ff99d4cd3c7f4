"""What must hold on Kafka, RabbitMQ and Kinesis alike."""

import json

import pytest
from confluent_kafka import Producer
from confluent_kafka.admin import AdminClient, NewPartitions

from support import PATIENCE, eventually


def relay(bus, source, target):
    return bus.start(f"proxy relay --from {source} --to {target} --agent reader", "for faults")


def collect(bus, name, into, until):
    def done():
        into.extend(bus.take(name))
        return until(into)

    eventually(done)
    return into


def test_a_fault_lands_through_the_relay(bus):
    source, target = bus.create(), bus.create()
    relay(bus, source, target)
    fault = bus.user.faultdeck("arm duplicate --agent reader --where id=e1")
    bus.send(source, [bus.event(1), bus.event(2)])
    got = collect(bus, target, [], lambda got: len(got) >= 3)
    assert sorted(got) == [bus.event(1), bus.event(1), bus.event(2)]
    eventually(lambda: bus.user.fault(fault)["hits"] == 1)


def test_killing_the_relay_loses_nothing_that_it_was_holding(bus):
    source, target = bus.create(), bus.create()
    first, sent = relay(bus, source, target), [bus.event(number) for number in range(400)]
    fault = bus.user.faultdeck("arm latency --delay 9m --for 10m --where id=e100")
    bus.send(source, sent)
    got = collect(bus, target, [], lambda got: len(got) >= 100)
    eventually(lambda: bus.user.fault(fault)["hits"])
    first.process.kill()
    first.wait()
    assert sent[100] not in got + bus.take(target)

    relay(bus, source, target)
    # The dead relay cannot confirm it, which is exit code 3 until it has been given up.
    assert bus.user.attempt(f"disarm {fault}").returncode in (0, 3)
    collect(bus, target, got, lambda got: set(got) == set(sent))


def test_a_backlog_of_large_messages_keeps_its_order(kafka):
    source, target = kafka.create(), kafka.create()
    assert relay(kafka, source, target).stop() == 0
    sent = [kafka.event(number, text="x" * 200_000) for number in range(300)]
    kafka.send(source, sent)
    relay(kafka, source, target)
    is_same = collect(kafka, target, [], lambda got: len(got) >= len(sent)) == sent
    assert is_same


def test_the_relay_reads_a_partition_that_is_added_while_it_runs(kafka):
    source, target, admin = kafka.create(), kafka.create(), AdminClient(kafka.config)
    relay(kafka, source, target)
    admin.create_partitions([NewPartitions(source, 2)])[source].result(PATIENCE)
    eventually(lambda: len(admin.list_topics(source).topics[source].partitions) == 2)
    producer = Producer(kafka.config)
    producer.produce(source, kafka.event(1), partition=1)
    assert producer.flush(PATIENCE) == 0
    assert collect(kafka, target, [], bool) == [kafka.event(1)]


def test_the_relay_names_a_missing_topic(bus):
    outcome = bus.user.attempt(f"proxy relay --from {bus.create()} --to absent")
    assert (outcome.returncode, "`absent` does not exist" in outcome.stderr) == (2, True)


@pytest.mark.parametrize(("fleet", "verdict"), [("naive", "fail"), ("hardened", "pass")])
def test_the_duplicate_experiment(bus, fleet, verdict):
    flags = f"--demo {fleet} --bus {bus.user.bus} --ledger ledger --format json"
    outcome = bus.user.attempt(f"run duplicates {flags}")
    report = json.loads(outcome.stdout)
    assert report["verdict"] == verdict, report["experiment"]
    ledger = (bus.user.home / "ledger").read_text().splitlines()
    charged = [json.loads(line)["reference"] for line in ledger]
    assert (len(set(charged)) < len(charged)) == (verdict == "fail")
    # These come through the HTTP sidecar.
    assert report["input_tokens"] > 0
