"""A Kafka agent that bills orders. The lines that faultdeck adds or changes are marked `# +`.

pip install './python[confluent-kafka]'
export FAULTDECK_BUS=localhost:9092   # or the URL that `faultdeck broker` prints
python examples/kafka_agent.py
faultdeck watch
faultdeck arm duplicate --agent billing --on consume   # it charges every order twice
faultdeck arm lost-ack --tool charge --rate 50%        # its retries charge some orders twice
faultdeck arm crash --agent billing --for 5s           # after a restart, it charges one order again
"""

import itertools
import json
import os
import sys
import threading
import time
from typing import Any

import confluent_kafka

from faultdeck import ChaosInterceptor  # +
from faultdeck.confluent import Consumer, Producer  # +

BUS = os.environ.get("FAULTDECK_BUS") or sys.exit("set FAULTDECK_BUS to HOST:PORT")
KAFKA = {"bootstrap.servers": BUS.removeprefix("kafka://")}
PREFIX = os.environ.get("FAULTDECK_NAMESPACE", "faultdeck") + "-example"
ORDERS, CHARGES = f"{PREFIX}.orders", f"{PREFIX}.charges"
TRIES = 3

chaos = ChaosInterceptor(agent="billing", allow=["*", "crash"])  # +


@chaos.tool(error=ConnectionError)  # +
def charge(order: str, cents: int) -> dict[str, Any]:
    """Stands in for a payment provider."""
    print(f"charged {order}", flush=True)
    return {"status": "charged", "cents": cents}


def bill(order: dict[str, Any], producer: Producer) -> None:
    for _ in range(TRIES):
        try:
            receipt = charge(order["id"], order["payload"]["cents"])
        except ConnectionError as error:
            print(f"could not charge {order['id']}: {error}", flush=True)
            continue
        event = chaos.event("charge", receipt, parent=order, effect=f"charge:{order['id']}")  # +
        producer.produce(CHARGES, json.dumps(event), order["id"])
        producer.flush()
        return


def main() -> None:
    group = {
        "group.id": f"{PREFIX}.billing",
        "auto.offset.reset": "earliest",
        "enable.auto.commit": False,
        # After a crash, the next run waits this long for the partitions.
        "session.timeout.ms": 6000,
    }
    producer = Producer(chaos, KAFKA)  # +
    with Consumer(chaos, KAFKA | group) as consumer:  # +
        consumer.subscribe([ORDERS])
        while True:
            message = consumer.poll(0.5)
            if message is None or message.error():
                continue
            try:
                order = json.loads(message.value() or b"")
                with chaos.context(conversation=order["conversation"], id=order["id"]):  # +
                    bill(order, producer)
            except (ValueError, LookupError, TypeError) as error:
                print(f"skipped a message that is no order: {error!r}", flush=True)
            consumer.commit(message, asynchronous=False)


def start_shop() -> None:
    """Stands in for the rest of the system."""
    producer = confluent_kafka.Producer(KAFKA)

    def place(number: int) -> None:
        name = f"order-{os.getpid()}-{number}"
        order = {"id": name, "agent": "shop", "to": "billing", "conversation": name}
        producer.produce(ORDERS, json.dumps(order | {"payload": {"cents": 1999}}), name)
        producer.flush()

    def keep_placing() -> None:
        for number in itertools.count(1):
            time.sleep(0.3)
            place(number)

    # The topic has to exist before the agent subscribes.
    place(0)
    threading.Thread(target=keep_placing, daemon=True).start()


if __name__ == "__main__":
    start_shop()
    try:
        main()
    except KeyboardInterrupt:
        print("stopped")
