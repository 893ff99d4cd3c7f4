"""A bureau that translates notices and prints them as signs. Ctrl-C ends it, with an audit."""

import argparse
import json
import logging
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

from ledger import Ledger
from messaging import Cluster, Connection
from stages import Printer, Proofreader, Stage, Translator, take_order

#: After the last order, the bureau closes once no stage has had work for this many seconds.
QUIET = 2.0


class Worker:
    """Feeds a stage one record at a time, and commits each after it has been handled."""

    def __init__(self, stage: Stage) -> None:
        self.stage = stage
        self.has_partitions = False
        self.busy_at = time.monotonic()

    def run(self, closed: threading.Event) -> None:
        with closing(self.stage.connection.subscribe(self.stage.reads)) as consumer:
            while not closed.is_set():
                record = consumer.poll(0.2)
                self.has_partitions = bool(consumer.assignment())
                if record is not None and record.error():
                    logging.warning("%s: %s", self.stage.name, record.error())
                elif record is not None:
                    self.stage.take(record)
                    consumer.commit(message=record, asynchronous=True)
                if record is not None or not self.has_partitions:
                    self.busy_at = time.monotonic()


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kafka", default="127.0.0.1:9092", help="the bootstrap servers")
    parser.add_argument("--registry", default="http://127.0.0.1:8081", help="the schema registry")
    parser.add_argument("--prefix", default="bureau", help="of the topics and consumer groups")
    parser.add_argument("--data", type=Path, default="data", help="a folder for its own files")
    parser.add_argument("--rate", type=float, default=6, help="orders a second")
    parser.add_argument("--repaired", action="store_true", help="run without the three bugs")
    return parser.parse_args()


def main() -> None:
    options = arguments()
    cluster = Cluster(options.kafka, options.registry, options.prefix)
    options.data.mkdir(exist_ok=True)
    ledger, repaired = Ledger(options.data / "ledger.jsonl"), options.repaired
    cluster.create_topics()
    stages = [
        Translator(Connection(cluster, Translator.name), ledger, repaired),
        Proofreader(Connection(cluster, Proofreader.name), ledger, repaired),
        Printer(Connection(cluster, Printer.name), ledger, repaired, options.data / "printer.db"),
    ]
    workers = [Worker(stage) for stage in stages]
    counter = Connection(cluster, "counter")
    closing_time, closed = threading.Event(), threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: (closed if closing_time.is_set() else closing_time).set())

    with ThreadPoolExecutor(len(workers)) as pool:
        runs = [pool.submit(worker.run, closed) for worker in workers]
        for run in runs:
            # A stage that fails ends the others too.
            run.add_done_callback(lambda _: closing_time.set())
            run.add_done_callback(lambda _: closed.set())
        try:
            while not all(worker.has_partitions for worker in workers):
                if closing_time.wait(0.1):
                    break
            else:
                print("The bureau is open.", flush=True)
            while not closing_time.wait(1 / options.rate):
                take_order(counter, ledger)
            while not closed.wait(0.1):
                if all(time.monotonic() - worker.busy_at > QUIET for worker in workers):
                    break
        finally:
            closed.set()
        for run in runs:
            run.result()
    print(json.dumps(ledger.audit()))


if __name__ == "__main__":
    main()
