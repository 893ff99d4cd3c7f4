"""The shipped experiments that need a redelivery, on a consumer with its client's own defaults."""

import json
from concurrent.futures import ThreadPoolExecutor

from support import User, eventually, unique

SHOP = """
import itertools, json, sys, threading, time, uuid
from confluent_kafka import Consumer, Producer

servers, orders, payments, protocol, habit = sys.argv[1:]
settings = {"bootstrap.servers": servers, "client.id": "payment"}
consumer = Consumer({**settings, "group.id": orders, "group.protocol": protocol})
consumer.subscribe([orders])


def send(producer, topic, order, **event):
    event = {"id": uuid.uuid4().hex, "conversation": order, **event}
    producer.produce(topic, json.dumps(event), order)
    producer.flush()


def sell():
    producer = Producer({**settings, "client.id": "shop"})
    for number in itertools.count():
        send(producer, orders, f"o-{number}", agent="shop", to="payment")
        time.sleep(0.2)


threading.Thread(target=sell, daemon=True).start()
producer, paid = Producer(settings), set()
while True:
    if (record := consumer.poll(1)) is None or record.error():
        continue
    event = json.loads(record.value())
    order = event["conversation"]
    if habit == "pays-once" and order in paid:
        continue
    paid.add(order)
    print(order)
    send(producer, payments, order, agent="payment", parent_id=event["id"], effect=f"pay:{order}")
"""


def outcome(kafka, experiment, protocol, habit):
    """The verdict, the checks that failed, and whether an order was really paid twice."""
    home = kafka.user.home / unique("user")
    home.mkdir()
    user, orders, payments = User(home, kafka.user.bus), kafka.create(), kafka.create()
    try:
        address = user.start(f"faultdeck proxy kafka --upstream {user.bus}").line_with(":")
        shop = user.script(SHOP, f"{address} {orders} {payments} {protocol} {habit}")
        eventually(lambda: shop.lines)
        (home / "mine.toml").write_text(user.faultdeck(f"examples {experiment}"))
        run = user.attempt(f"run mine.toml --topic {orders} --topic {payments} --format json")
    finally:
        user.leave()
    report = json.loads(run.stdout)
    print(experiment, protocol, habit, report["experiment"]["reasons"])
    failed = [it["name"] for it in report["experiment"]["expectations"] if it["outcome"] == "fail"]
    return report["verdict"], failed, len(set(shop.lines)) < len(shop.lines)


def test_they_fail_a_consumer_that_pays_on_every_delivery_and_pass_one_that_pays_once(kafka):
    fails, passes = ("fail", ["duplicate_effect"], True), ("pass", [], False)
    expected = {
        ("crash", "classic", "pays-always"): fails,
        ("crash", "consumer", "pays-once"): passes,
        ("duplicates", "consumer", "pays-always"): fails,
        ("duplicates", "classic", "pays-once"): passes,
    }
    with ThreadPoolExecutor(len(expected)) as pool:
        runs = {case: pool.submit(outcome, kafka, *case) for case in expected}
    assert {case: run.result() for case, run in runs.items()} == expected
