"""The connection to NATS, and the streams and buckets that a cluster keeps there."""

import asyncio
import secrets
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Any, TypeVar

import nats.errors
from nats.aio.client import Client
from nats.aio.msg import Msg
from nats.js.api import StreamConfig
from nats.js.errors import APIError, NotFoundError
from pydantic import SecretStr

from prefixhunter.cluster.faults import Faults
from prefixhunter.cluster.settings import ClusterSettings
from prefixhunter.model import Frozen

T = TypeVar("T")

TRANSIENT = (nats.errors.Error, TimeoutError)
REFUSALS = (ssl.SSLError, nats.errors.SecureConnWantedError)
"""Errors of a first connection that waiting will not mend."""
REQUEST_SECONDS = 2.0
RETRY_SECONDS = 0.1
START_SECONDS = 30.0
"""For the broker to come up and elect its leaders."""
TRAFFIC_SECONDS = 86_400
"""Traffic older than this is not replayed."""
LOG_BYTES = 256 << 20
"""Of the engines' reports, and of the events from which a new node learns past incidents."""
MOST_MESSAGE_BYTES, HEADER_BYTES = 1 << 20, 1024
NOT_CLUSTERED = 10074


class Charter(Frozen):
    """What the first node wrote down for all."""

    format: int = 1
    id: str
    tick: float
    clock: str
    shards: int
    webhook_secret: str


class Broker:
    def __init__(self, urls: Sequence[SecretStr], settings: ClusterSettings) -> None:
        self._urls, self.settings = urls, settings
        self._replicas: int = settings.replicas or 3
        self.client = Client()
        self.jetstream = self.client.jetstream(timeout=REQUEST_SECONDS)
        self.faults = Faults("the broker")
        self._last_error = "no answer"

    def subject(self, *words: str) -> str:
        return ".".join([self.settings.name, *words])

    def stream(self, *words: str) -> str:
        return "-".join([self.settings.name, *words])

    @property
    def most_bytes(self) -> int:
        """Of one message's payload."""
        return min(self.client.max_payload, MOST_MESSAGE_BYTES) - HEADER_BYTES

    async def open(self, engines: Iterable[str]) -> None:
        """Connect, and make whatever is missing. Raises OSError."""
        js, lease_seconds = self.jetstream, self.settings.lease_seconds
        try:
            async with asyncio.timeout(START_SECONDS) as deadline:
                await self._connect(deadline)
                await self._make_stream("events", "events", max_bytes=LOG_BYTES)
                self.leases, self.documents, self.snapshots, *_ = await asyncio.gather(
                    self._make("leases", js.key_value, js.create_key_value, ttl=lease_seconds),
                    self._make("documents", js.key_value, js.create_key_value),
                    self._make("snapshots", js.object_store, js.create_object_store),
                    self._make_stream("reports", "reports.*", max_bytes=LOG_BYTES),
                    self.make_flow_streams(engines),
                )
                bucket = await self.persist(self.leases.status)
                self.lease_seconds = bucket.ttl or lease_seconds
        except TimeoutError:
            what = "use JetStream on" if self.client.is_connected else "connect to"
            raise OSError(f"cannot {what} the broker at --nats: {self._last_error}") from None

    async def close(self) -> None:
        with suppress(Exception):  # it may never have been open
            await self.client.close()

    async def make_flow_streams(self, engines: Iterable[str]) -> None:
        """One each, so that their leaders spread over the broker's servers."""
        limits = {"max_bytes": self.settings.stream_megabytes << 20, "max_age": TRAFFIC_SECONDS}
        await asyncio.gather(
            *(self._make_stream(f"flows-{name}", f"flows.{name}", **limits) for name in engines)
        )

    async def agree(self, own: Charter) -> Charter:
        """The cluster's charter. Raises ValueError if this node's settings do not fit it."""

        async def first() -> Charter:
            with suppress(NotFoundError):
                entry = await self.documents.get("charter")
                return Charter.model_validate_json(entry.value or b"")
            await self.documents.create("charter", own.model_dump_json().encode())
            return own

        found = await asyncio.wait_for(self.persist(first), START_SECONDS)
        for key in ("format", "tick", "clock", "shards"):
            if (theirs := getattr(found, key)) != getattr(own, key):
                raise ValueError(
                    f"this cluster was made with {key} = {theirs}: use that, "
                    "or start a new cluster under another cluster.name"
                )
        return found

    async def persist(self, attempt: Callable[[], Awaitable[T]]) -> T:
        """Try until it works, as it will once the broker has a leader again."""
        failures = 0
        while True:
            heed_cancellation()
            try:
                return await attempt()
            except TRANSIENT as error:
                self._last_error = str(error) or "no answer"
                if (failures := failures + 1) > 2:
                    self.faults.note(f"fails: {self._last_error}", 2 * REQUEST_SECONDS)
                await asyncio.sleep(RETRY_SECONDS)

    async def store(self, subject: str, data: bytes, headers: dict[str, str] | None = None) -> int:
        """One try. Returns the sequence number, once a majority of the replicas has the message."""
        patience = 1 + len(data) / 250_000  # enough for a link of 2 Mb/s
        return (await self.jetstream.publish(subject, data, patience, headers=headers)).seq

    async def broadcast(self, topic: str, data: bytes) -> None:
        """To whoever listens now. The next one makes up for one that is lost."""
        with suppress(*TRANSIENT):
            await self.client.publish(self.subject(topic), data)

    @asynccontextmanager
    async def listening(
        self, topic: str, hear: Callable[[Msg], Awaitable[None]]
    ) -> AsyncIterator[None]:
        subscription = await self.client.subscribe(self.subject(topic), cb=hear)
        try:
            yield
        finally:
            with suppress(*TRANSIENT):
                await subscription.unsubscribe()

    async def _connect(self, deadline: asyncio.Timeout) -> None:
        settings, tls = self.settings, None
        urls = [url.get_secret_value() for url in self._urls]
        if settings.tls_ca or settings.tls_certificate or any(u.startswith("tls:") for u in urls):
            try:
                tls = ssl.create_default_context(cafile=settings.tls_ca)
                if settings.tls_certificate:
                    tls.load_cert_chain(settings.tls_certificate, settings.tls_key, password="")
            except OSError as error:
                raise ValueError(f"cannot use the TLS files of [cluster]: {error}") from None

        async def failed(error: Exception) -> None:
            self._last_error = str(error) or "no answer"
            self.faults.note(f"connection fails: {self._last_error}", REQUEST_SECONDS)
            refused = isinstance(error, REFUSALS) or "Authorization" in self._last_error
            if refused and starting and not deadline.expired():
                deadline.reschedule(0)

        starting = True
        await self.client.connect(
            urls,
            name="prefixhunter",
            error_cb=failed,
            max_reconnect_attempts=-1,
            reconnect_time_wait=1,
            ping_interval=2,  # a server that hangs is left within seconds
            tls=tls,
            user=settings.user,
            password=settings.password.get_secret_value() if settings.password else None,
            user_credentials=settings.credentials,
        )
        starting = False

    async def _make_stream(self, name: str, subject: str, **limits: Any) -> None:
        async def create(bucket: str, replicas: int) -> None:
            subjects = [self.subject(subject)]
            config = StreamConfig(bucket, subjects=subjects, num_replicas=replicas, **limits)
            await self.jetstream.add_stream(config)

        await self._make(name, self.jetstream.stream_info, create)

    async def _make(self, name: str, find: Any, create: Any, **options: Any) -> Any:
        """What exists is left as it is, with whatever its operator has changed."""
        name = self.stream(name)

        async def attempt() -> Any:
            with suppress(NotFoundError):
                return await find(name)
            try:
                return await create(bucket=name, replicas=self._replicas, **options)
            except APIError as error:
                if error.err_code == NOT_CLUSTERED and not self.settings.replicas:
                    self._replicas = 1
                raise

        return await self.persist(attempt)


def heed_cancellation() -> None:
    """For the top of a loop. Before Python 3.12, the client's `wait_for` swallows a cancellation
    that comes together with its answer."""
    if (task := asyncio.current_task()) and task.cancelling():
        raise asyncio.CancelledError


def new_id() -> str:
    return secrets.token_hex(6)
