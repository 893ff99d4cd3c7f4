"""The documented rights, under each of RabbitMQ's rules for a passive declaration."""

import re
import socket
import socketserver
import struct
import subprocess
import threading
from contextlib import suppress
from urllib.parse import urlsplit

import pytest

from support import REPOSITORY, eventually, unique

TAP, HISTORY = "^faultdeck-tap-", r"^faultdeck-history\."
#: The rights that let a user declare a name passively, by the versions that ask for them.
RULES = {"4.2.6": ["configure"], "4.2.7": ["configure", "write", "read"]}
#: The first bytes of exchange.declare and queue.declare, and whether a type follows the name.
DECLARATIONS = {struct.pack(">HH", 40, 10): True, struct.pack(">HH", 50, 10): False}
METHOD_FRAME = 1


def ctl(*arguments):
    command = [REPOSITORY / "scripts/rabbitmq", "ctl", "--", *arguments]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)


class NewerBroker(socketserver.BaseRequestHandler):
    """Gives an older broker the newer rule. A passive declaration of a name on which the user lacks
    the right becomes an ordinary one, which the broker refuses with the very same error."""

    def handle(self):
        with socket.create_connection(self.server.broker) as broker, suppress(OSError):
            for side in (broker, self.request):
                side.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            threading.Thread(target=self.answer, args=[broker], daemon=True).start()
            with self.request.makefile("rb") as client:
                broker.sendall(client.read(len(b"AMQP0091")))
                while len(head := client.read(7)) == 7:
                    kind, _, size = struct.unpack(">BHI", head)
                    payload = bytearray(client.read(size + 1))
                    if kind == METHOD_FRAME and bytes(payload[:4]) in DECLARATIONS:
                        self.enforce(payload)
                    broker.sendall(head + payload)
            broker.shutdown(socket.SHUT_RDWR)

    def enforce(self, payload):
        flags = 7 + payload[6]
        name = payload[7:flags].decode()
        if DECLARATIONS[bytes(payload[:4])]:
            flags += 1 + payload[flags]
        if not any(re.search(pattern, name) for pattern in self.server.allowed):
            payload[flags] &= ~1

    def answer(self, broker):
        with suppress(OSError):
            while data := broker.recv(1 << 16):
                self.request.sendall(data)
            self.request.shutdown(socket.SHUT_RDWR)


@pytest.fixture(params=RULES)
def sign_in(request, rabbitmq):
    """Makes a user with the given rights, and returns the URL of the bus for that user."""
    address, servers = urlsplit(rabbitmq.user.bus), []

    def sign_in(configure="^$", write="^$", read="^$"):
        name, rights = unique("user"), {"configure": configure, "write": write, "read": read}
        ctl("add_user", name, "secret")
        ctl("set_permissions", name, configure, write, read)
        server = socketserver.ThreadingTCPServer(("127.0.0.1", 0), NewerBroker)
        server.daemon_threads, server.broker = True, (address.hostname, address.port)
        server.allowed = [rights[right] for right in RULES[request.param]]
        threading.Thread(target=server.serve_forever, daemon=True).start()
        servers.append(server)
        return f"amqp://{name}:secret@127.0.0.1:{server.server_address[1]}"

    yield sign_in
    for server in servers:
        server.shutdown()
        server.server_close()


def test_watching_an_exchange(rabbitmq, sign_in):
    whole, keyed = rabbitmq.exchange(), rabbitmq.exchange()
    url = sign_in(TAP, TAP, f"{TAP}|{HISTORY}|^{whole}$|^{keyed}$")
    watch = rabbitmq.watch(f"--bus {url} --topic {whole} --topic {keyed}/eu.*")
    rabbitmq.send("us.paid", [rabbitmq.event(1)], whole)
    rabbitmq.send("us.paid", [rabbitmq.event(2)], keyed)
    rabbitmq.send("eu.paid", [rabbitmq.event(3)], keyed)
    eventually(lambda: '\\"e3\\"' in rabbitmq.recording())
    assert (watch.stop(), rabbitmq.report()["events"]) == (0, 2)

    outcome = rabbitmq.user.attempt(f"watch --headless --bus {url} --topic misspelt")
    assert outcome.returncode == 2
    assert "misspelt is not an exchange that this user may read" in outcome.stderr


def test_watching_a_queue_through_the_firehose(rabbitmq, sign_in):
    queue = rabbitmq.create()
    url = sign_in(TAP, TAP, f"{TAP}|{HISTORY}|^amq.rabbitmq.trace$")
    ctl("trace_on")
    try:
        rabbitmq.watch(f"--bus {url} --topic {queue}")
        rabbitmq.send(queue, [rabbitmq.event(1)])
        eventually(lambda: '\\"e1\\"' in rabbitmq.recording())
    finally:
        ctl("trace_off")
    assert rabbitmq.take(queue) == [rabbitmq.event(1)]


def test_arming_and_intercepting(rabbitmq, sign_in):
    user = rabbitmq.user
    agent = (
        "import faultdeck, sys, time\nfaultdeck.ChaosInterceptor(agent='python', bus=sys.argv[1])"
    )
    agent += ".wait_ready(60)\nprint('ready'); time.sleep(600)"
    administrator = user.script(agent, user.bus)
    administrator.line_with("ready")
    administrator.stop()

    intercepting = sign_in(write=rf"^{user.namespace}\.(status|events)$", read=HISTORY)
    user.script(agent.replace("'python'", "'limited'"), intercepting).line_with("ready")
    source, target = rabbitmq.create(), rabbitmq.create()
    relay = f"proxy relay --from {source} --to {target} --control-bus {intercepting}"
    rabbitmq.start(relay, "for faults")
    arming = sign_in(TAP, rf"{TAP}|^{user.namespace}\.control$", f"{TAP}|{HISTORY}")
    for name in ("limited", "relay"):
        user.faultdeck(f"arm duplicate --on consume --agent {name} --for 10m --bus {arming}")


def test_the_relay_names_the_right_that_it_lacks(rabbitmq, sign_in):
    source, target = rabbitmq.create(), rabbitmq.create()
    url = sign_in(f"^{source}$", "^amq.default$", f"^{source}$")
    outcome = rabbitmq.user.attempt(f"proxy relay --bus {url} --from {source} --to {target}")
    assert outcome.returncode == 2
    assert f"whether {target} exists" in outcome.stderr
