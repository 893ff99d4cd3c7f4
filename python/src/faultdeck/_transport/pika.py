"""The control connection to RabbitMQ. Each topic is a fanout exchange with a stream behind it."""

import ssl
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import datetime, timezone
from typing import Any
from urllib.parse import parse_qs, unquote, urlsplit

import pika
from pika.adapters.utils.connection_workflow import AMQPConnectorException
from pika.exceptions import AMQPError, ChannelClosedByBroker

from . import TIMEOUT, Connector, Topic, known_settings

_CA, _CERTIFICATE, _KEY = "ssl.ca.location", "ssl.certificate.location", "ssl.key.location"
_REFUSED, _NOT_FOUND = 403, 404
_RECONNECT = 2.0
_PREFETCH = 1000
# AMQP cannot ask where a stream ends, so a pause this long is taken for the end.
_QUIET = 0.1
_MALFORMED = (
    "a RabbitMQ URL is amqp://USER:PASSWORD@HOST:5672/VHOST, "
    "with any of / ? # @ in the password percent-encoded"
)


def connector(url: str, settings: dict[str, Any]) -> Connector:
    known_settings(settings, "RabbitMQ", "username", "password", _CA, _CERTIFICATE, _KEY)
    try:
        parts = urlsplit(url)
        host, port = parts.hostname, parts.port
    except ValueError:
        raise ValueError(_MALFORMED) from None
    if not host or "@" in parts.path + parts.query + parts.fragment:
        raise ValueError(_MALFORMED)
    is_secure = parts.scheme == "amqps"
    if not is_secure and settings.keys() & {_CA, _CERTIFICATE}:
        raise ValueError("TLS settings are given, but the URL is amqp://; use amqps://")
    credentials: Any = pika.PlainCredentials(
        settings.get("username", unquote(parts.username or "guest")),
        settings.get("password", unquote(parts.password or "guest")),
    )
    if parse_qs(parts.query.lower()).get("auth_mechanism") == ["external"]:
        credentials = pika.credentials.ExternalCredentials()
    parameters = pika.ConnectionParameters(
        host=host,
        port=port or (5671 if is_secure else 5672),
        virtual_host=unquote(parts.path[1:]) or "/",
        credentials=credentials,
        ssl_options=pika.SSLOptions(_tls(settings), host) if is_secure else None,
        heartbeat=15,
        socket_timeout=TIMEOUT,
        stack_timeout=TIMEOUT,
        blocked_connection_timeout=TIMEOUT,
    )
    return lambda: _Transport(parameters)


def _tls(settings: dict[str, Any]) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=settings.get(_CA))
        if _CERTIFICATE in settings:
            context.load_cert_chain(settings[_CERTIFICATE], settings.get(_KEY))
    except OSError as error:
        raise ValueError(f"the TLS files in the client settings do not work: {error}") from None
    return context


def _history(topic: str) -> str:
    return f"faultdeck-history.{topic}"


class _Transport:
    def __init__(self, parameters: Any) -> None:
        self.failed = 0
        self._parameters = parameters
        self._connection: Any = None
        self._channel: Any = None
        self._next_try, self._problem = 0.0, ""

    def connection(self) -> Any:
        """The open connection, or else a new one."""
        if self._connection is None or not self._connection.is_open:
            if time.monotonic() < self._next_try:
                raise ConnectionError(self._problem)
            try:
                self._connection = pika.BlockingConnection(self._parameters)
            except (AMQPError, AMQPConnectorException, OSError) as error:
                self._next_try = time.monotonic() + _RECONNECT
                self._problem = f"cannot connect to the bus: {error!r}"
                raise ConnectionError(self._problem) from None
        return self._connection

    def ensure_topics(self, topics: Iterable[Topic]) -> None:
        for topic in topics:
            if not self._exists(topic.name):
                self._create(topic)

    def _exists(self, topic: str) -> bool:
        """A passive declaration needs the right to configure the name on RabbitMQ 4.2.6 and 4.3.0,
        and any right on it later. Where that is refused, reading the stream gives the answer."""
        history = _history(topic)

        def read(channel: Any) -> None:
            channel.basic_qos(prefetch_count=1)
            channel.basic_consume(history, lambda *_: None)

        if self._refusal(lambda it: it.exchange_declare(topic, passive=True)) == _NOT_FOUND:
            return False
        refusal = self._refusal(lambda it: it.queue_declare(history, passive=True))
        return (self._refusal(read) if refusal == _REFUSED else refusal) is None

    def _refusal(self, ask: Callable[[Any], object]) -> int | None:
        """Runs `ask` on a new channel, as a refusal closes it. Returns any refusal's code."""
        try:
            with self.connection().channel() as channel:
                ask(channel)
        except ChannelClosedByBroker as error:
            if error.reply_code not in (_REFUSED, _NOT_FOUND):
                raise
            return int(error.reply_code)
        return None

    def _create(self, topic: Topic) -> None:
        history, age = _history(topic.name), f"{topic.days * 86_400}s"
        arguments = {
            "x-queue-type": "stream",
            "x-max-age": age,
            "x-max-length-bytes": 1 << 30,
            "x-stream-max-segment-size-bytes": 8 << 20,
        }
        try:
            with self.connection().channel() as channel:
                # The stream comes first: a tap that finds the exchange alone takes it for a user's.
                channel.queue_declare(history, durable=True, arguments=arguments)
                channel.exchange_declare(topic.name, "fanout", durable=True)
                channel.queue_bind(history, topic.name, "")
        except ChannelClosedByBroker as error:
            raise ConnectionError(
                f"cannot create {topic.name} ({error.reply_text}); have an administrator declare a "
                f"durable fanout exchange {topic.name}, bound to a stream {history} "
                f"with x-max-age={age}"
            ) from None

    @staticmethod
    def _publish(channel: Any, topic: str, key: str, body: bytes) -> None:
        headers = {"faultdeck-key": key, "timestamp_in_ms": int(time.time() * 1000)}
        properties = pika.BasicProperties(delivery_mode=2, headers=headers)
        channel.basic_publish(topic, "", body, properties)

    def send(self, topic: str, key: str, body: bytes) -> None:
        try:
            if self._channel is None or not self._channel.is_open:
                self._channel = self.connection().channel()
            self._publish(self._channel, topic, key, body)
        except (AMQPError, OSError):
            self.failed += 1

    def confirm(self, topic: str, key: str, body: bytes) -> float | None:
        try:
            with self.connection().channel() as channel:
                channel.confirm_delivery()
                self._publish(channel, topic, key, body)
        except AMQPError as error:
            raise ConnectionError(f"cannot write to {topic}: {error!r}") from None
        return None

    def read(self, topic: str, since: float) -> "_Reader":
        return _Reader(self, topic, since)

    def close(self) -> None:
        if self._connection is not None:
            with suppress(AMQPError, OSError):
                self._connection.close()


class _Reader:
    def __init__(self, transport: _Transport, topic: str, since: float) -> None:
        self._transport, self._topic = transport, topic
        self._offset: int | datetime = datetime.fromtimestamp(max(since, 0), timezone.utc)
        self._bodies: list[bytes] = []
        self._last_tag = 0
        self._caught_up = False
        self._resume()

    def _resume(self) -> None:
        self._channel = self._transport.connection().channel()
        self._resumed_ms, self._heard = time.time() * 1000, time.monotonic()
        self._channel.basic_qos(prefetch_count=_PREFETCH)
        arguments = {"x-stream-offset": self._offset}
        try:
            self._channel.basic_consume(_history(self._topic), self._take, arguments=arguments)
        except ChannelClosedByBroker as error:
            raise ConnectionError(f"cannot read {self._topic}: {error.reply_text}") from None

    def _take(self, _channel: Any, delivery: Any, properties: Any, body: bytes) -> None:
        headers = properties.headers or {}
        self._bodies.append(body)
        self._offset = int(headers["x-stream-offset"]) + 1
        self._last_tag, self._heard = delivery.delivery_tag, time.monotonic()
        # A busy stream never pauses, so a message sent since we connected also means caught up.
        sent = headers.get("timestamp_in_ms")
        if isinstance(sent, int) and self._resumed_ms <= sent <= time.time() * 1000:
            self._caught_up = True

    def poll(self, timeout: float) -> list[bytes]:
        if not (self._channel.is_open and self._channel.consumer_tags):
            self.close()
            self._last_tag = 0
            self._resume()
        connection = self._channel.connection
        connection.process_data_events(timeout)
        if not self._caught_up and time.monotonic() - self._heard >= _QUIET:
            # The pause counts only if a round trip to the broker brings no delivery. `basic_qos` is
            # used because it needs no rights.
            self._channel.basic_qos(prefetch_count=_PREFETCH)
            connection.process_data_events(0)
            self._caught_up |= not self._bodies
        if self._last_tag:
            self._channel.basic_ack(self._last_tag, multiple=True)
        bodies, self._bodies, self._last_tag = self._bodies, [], 0
        return bodies

    def caught_up(self) -> bool:
        return self._caught_up

    def close(self) -> None:
        with suppress(AMQPError, OSError):
            self._channel.close()
