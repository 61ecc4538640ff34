"""The way to a Kafka cluster. Every client is opened here, so all have the same security."""

import asyncio
import ipaddress
import logging
import re
import ssl
import time
from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import asynccontextmanager, contextmanager
from typing import Any

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition
from aiokafka.admin import AIOKafkaAdminClient
from aiokafka.errors import KafkaConnectionError, KafkaError

from ripplekg.errors import RippleError
from ripplekg.settings import Settings
from ripplekg.streams.kafka.aiokafka_adapter import guard_fetches, known_hosts, wait_for_leaders
from ripplekg.streams.kafka.limits import MAX_REJECTION_BYTES, RECORD_OVERHEAD

# Long enough for a broker that is starting beside us, and short enough for a mistyped address.
_CONNECT_SECONDS = 10
_ADDRESS = re.compile(r"(\[[0-9A-Fa-f:.]+\]|[\w.-]+):(\d{1,5})")


class _LastComplaint(logging.Handler):
    """Keeps the cause that the clients log, and leave out of the errors that they raise.

    Their lines are shown only where a log is set up. A short command gives that cause instead.
    """

    text = ""

    def emit(self, record: logging.LogRecord) -> None:
        for argument in record.args or ():
            if record.name == "aiokafka" and isinstance(argument, BaseException):
                self.text = str(argument) or "no answer"


_complaint = _LastComplaint(logging.WARNING)
for _library in ("aiokafka", "faust", "mode"):
    logging.getLogger(_library).addHandler(_complaint)


class Cluster:
    """Opens producers, consumers and admin clients with the settings' address and security."""

    def __init__(self, settings: Settings) -> None:
        if not settings.broker:
            raise RippleError("give Kafka's address with --broker HOST:PORT or RIPPLEKG_BROKER")
        self.settings = settings
        self.addresses = [address.strip() for address in settings.broker.split(",")]
        for address in self.addresses:
            parts = _ADDRESS.fullmatch(address)
            if not parts or not 0 < int(parts[2]) < 2**16:
                shown = address.rpartition("@")[2]  # what stands before it may be a password
                raise RippleError(f"the broker must be given as HOST:PORT, not {shown!r}")
        self.client_options: dict[str, Any] = {
            "bootstrap_servers": self.addresses,
            "client_id": "ripplekg",
            **_security(settings),
        }
        self._guard_password(address.rpartition(":")[0] for address in self.addresses)

    def topic(self, name: str) -> str:
        return f"{self.settings.topic_prefix}.{name}"

    @asynccontextmanager
    async def admin(self) -> AsyncIterator[AIOKafkaAdminClient]:
        admin = AIOKafkaAdminClient(**self.client_options, request_timeout_ms=15_000)
        deadline = time.monotonic() + _CONNECT_SECONDS
        try:
            while True:
                try:
                    await admin.start()
                    break
                except KafkaConnectionError:
                    if "Connect call failed" not in _complaint.text or time.monotonic() > deadline:
                        raise
                    await asyncio.sleep(0.25)
            self._guard_password(known_hosts(admin))  # a broker on loopback may name others
            yield admin
        finally:
            await admin.close()

    @asynccontextmanager
    async def producer(self) -> AsyncIterator[AIOKafkaProducer]:
        """Open an idempotent producer, whose retries neither repeat nor reorder records."""
        producer = AIOKafkaProducer(
            **self.client_options,
            enable_idempotence=True,
            max_batch_size=900_000,
            max_request_size=MAX_REJECTION_BYTES + RECORD_OVERHEAD,
        )
        wait_for_leaders(producer)
        try:
            await producer.start()
            yield producer
        finally:
            await _stop(producer)

    @asynccontextmanager
    async def reader(self, *partitions: TopicPartition) -> AsyncIterator[AIOKafkaConsumer]:
        """A consumer without a group, at offset 0 of each partition. It never skips records."""
        consumer = self.new_consumer()
        try:
            await consumer.start()
            consumer.assign(partitions)
            for partition in partitions:
                consumer.seek(partition, 0)
            yield consumer
        finally:
            await _stop(consumer)

    def new_consumer(self, **options: Any) -> AIOKafkaConsumer:
        consumer = AIOKafkaConsumer(
            **self.client_options,
            enable_auto_commit=False,
            auto_offset_reset="none",
            isolation_level="read_committed",
            **options,
        )
        guard_fetches(consumer)
        return consumer

    def _guard_password(self, hosts: Iterable[str]) -> None:
        is_bare = self.client_options["security_protocol"] == "SASL_PLAINTEXT"
        if self.settings.sasl_mechanism != "PLAIN" or not is_bare:
            return
        for host in hosts:
            if not (is_loopback(host) or self.settings.plaintext_password):
                raise RippleError(
                    f"SASL PLAIN without TLS would send the password to {host} in the clear: add"
                    " --tls or use SCRAM, or allow it with --plaintext-password"
                )

    @contextmanager
    def explaining_errors(self) -> Iterator[None]:
        """Turn the clients' errors into one line for the user."""
        try:
            yield
        except KafkaConnectionError as error:
            cause = _complaint.text or str(error)
            if "Connect call failed" in cause:
                cause = "nothing is listening there"
            elif "closed" in cause or "reset" in cause.lower():
                cause += "; check that the TLS and SASL settings are the ones that it expects"
            raise RippleError(f"cannot reach Kafka at {self.settings.broker}: {cause}") from None
        except (KafkaError, TimeoutError) as error:
            cause = str(error) or "it did not answer in time"
            raise RippleError(f"Kafka at {self.settings.broker} failed: {cause}") from None


def is_loopback(host: str) -> bool:
    """Whether a host is this machine, by spelling alone: what a name resolves to can change."""
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host.lower() == "localhost"


async def _stop(client: AIOKafkaProducer | AIOKafkaConsumer) -> None:
    """Every send has been awaited by now, so only a broker that is gone can make this slow."""
    await asyncio.wait([asyncio.ensure_future(client.stop())], timeout=2)


def _security(settings: Settings) -> dict[str, Any]:
    encrypted = bool(settings.tls or settings.tls_ca or settings.tls_cert or settings.tls_key)
    options: dict[str, Any] = {"security_protocol": "SSL" if encrypted else "PLAINTEXT"}
    if encrypted:
        options["ssl_context"] = _tls_context(settings)
    login = (settings.sasl_mechanism, settings.sasl_username, settings.sasl_password)
    if any(login):
        if not all(login):
            raise RippleError(
                "to log in, set all of --sasl-mechanism, --sasl-username and RIPPLEKG_SASL_PASSWORD"
            )
        options["security_protocol"] = "SASL_" + options["security_protocol"]
        names = ("sasl_mechanism", "sasl_plain_username", "sasl_plain_password")
        options.update(zip(names, login, strict=True))
    return options


def _tls_context(settings: Settings) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=settings.tls_ca)
    except OSError as error:
        raise RippleError(f"cannot use tls_ca {settings.tls_ca}: {error}") from None
    if settings.tls_key and not settings.tls_cert:
        raise RippleError("tls_key needs tls_cert")
    if settings.tls_cert:
        try:
            context.load_cert_chain(settings.tls_cert, settings.tls_key, password="")
        except OSError as error:
            raise RippleError(
                f"cannot use tls_cert {settings.tls_cert} with its unencrypted key: {error}"
            ) from None
    return context
