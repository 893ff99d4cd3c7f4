"""Traffic from pika and boto3 in `watch`, and RabbitMQ's security and failures."""

import subprocess

import pytest

from support import REPOSITORY, eventually, service_variable


def script(*arguments):
    command = [REPOSITORY / "scripts/rabbitmq", *arguments]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)


def finish(bus, watch, last):
    eventually(lambda: f'\\"e{last}\\"' in bus.recording())
    assert watch.stop() == 0
    return bus.report()


def test_every_shard_of_a_stream_is_read(kinesis):
    stream = kinesis.create(shards=3)
    watch = kinesis.watch(f"--topic {stream}")
    kinesis.send(stream, [kinesis.event(number) for number in [*range(30), 7]])
    eventually(lambda: kinesis.recording().count(f'"topic":"{stream}"') == 31)
    assert finish(kinesis, watch, 29)["finding_counts"] == {"duplicate_key": 1}


def test_a_tap_on_an_exchange_takes_nothing_from_its_consumer(rabbitmq):
    exchange, sent = rabbitmq.exchange(), [rabbitmq.event(number) for number in (1, 1, 2)]
    watch = rabbitmq.watch(f"--topic {exchange}")
    rabbitmq.send("eu.paid", sent, exchange)
    report = finish(rabbitmq, watch, 2)
    assert (report["events"], report["finding_counts"]) == (3, {"duplicate_key": 1})
    assert rabbitmq.take(exchange) == sent
    logs = [path.read_text() for path in rabbitmq.user.home.glob(".local/state/faultdeck/*")]
    assert "admin-secret" not in "".join([*watch.lines, rabbitmq.recording(), *logs])


def test_the_firehose_shows_the_default_exchange(rabbitmq):
    queue = rabbitmq.create()
    script("ctl", "--", "trace_on")
    try:
        watch = rabbitmq.watch(f"--topic {queue}")
        rabbitmq.send(queue, [rabbitmq.event(1)])
        assert finish(rabbitmq, watch, 1)["events"] == 1
    finally:
        script("ctl", "--", "trace_off")
    assert rabbitmq.take(queue) == [rabbitmq.event(1)]
    assert "trace_on" in rabbitmq.user.attempt(f"doctor --topic {queue} --duration 8s").stderr


@pytest.mark.parametrize("by_certificate", [False, True])
def test_a_read_only_user_watches_a_vhost_over_tls(rabbitmq, by_certificate):
    rabbitmq.close()
    rabbitmq.connect("team")
    exchange, url = rabbitmq.exchange(), service_variable("RABBITMQ_TLS") + "/team"
    login = "-X username=watcher -X password=watcher-secret"
    if by_certificate:
        url += "?auth_mechanism=external"
        login = f"-X ssl.certificate.location={service_variable('RABBITMQ_CLIENT_CERT')}"
        login += f" -X ssl.key.location={service_variable('RABBITMQ_CLIENT_KEY')}"
    authority = f"-X ssl.ca.location={service_variable('RABBITMQ_CA')}"
    watch = rabbitmq.watch(f"--bus {url} {login} {authority} --topic {exchange}")
    rabbitmq.send("key", [rabbitmq.event(1)], exchange)
    assert finish(rabbitmq, watch, 1)["events"] == 1


def test_a_wrong_password_is_one_line_that_does_not_repeat_it(rabbitmq):
    url = rabbitmq.user.bus.replace("admin-secret", "hunter2")
    outcome = rabbitmq.user.attempt(f"watch --headless --bus {url}")
    assert (outcome.returncode, outcome.stderr.count("\n")) == (2, 1)
    assert "password" in outcome.stderr
    assert "hunter2" not in outcome.stderr


def test_doctor_says_what_a_tap_does_to_mandatory_messages(rabbitmq):
    outcome = rabbitmq.user.attempt(f"doctor --topic {rabbitmq.exchange()} --duration 1s")
    assert (outcome.returncode, "mandatory" in outcome.stderr) == (0, True)


def test_after_a_restart_the_tap_reports_a_gap_and_interceptors_obey_again(rabbitmq):
    exchange, source, target = rabbitmq.exchange(), rabbitmq.create(), rabbitmq.create()
    watch = rabbitmq.watch(f"--topic {exchange}")
    rabbitmq.start(f"proxy relay --from {source} --to {target}", "for faults")
    python = rabbitmq.user.script(
        "import faultdeck, time\n"
        "faultdeck.ChaosInterceptor(agent='python').wait_ready(60)\n"
        "print('ready'); time.sleep(600)"
    )
    python.line_with("ready")
    rabbitmq.close()
    script("stop")
    script("start")
    rabbitmq.connect()
    eventually(lambda: '"gap"' in rabbitmq.recording())
    for agent in ("python", "relay"):
        arm = f"arm duplicate --on consume --agent {agent} --for 10m"
        eventually(lambda arm=arm: rabbitmq.user.attempt(arm).returncode == 0)
    rabbitmq.send(source, [rabbitmq.event(1)])
    eventually(lambda: rabbitmq.take(target))
    rabbitmq.send("key", [rabbitmq.event(2)], exchange)
    report = finish(rabbitmq, watch, 2)
    assert (report["events"], report["gap_count"]) == (1, 1)
