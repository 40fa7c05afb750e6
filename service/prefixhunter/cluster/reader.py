"""Reads a stream in order from a position, through any failure of the broker's servers."""

import asyncio
from contextlib import suppress
from typing import NamedTuple, Self

import orjson
from nats.aio.msg import Msg
from nats.aio.subscription import Subscription
from nats.js.api import AckPolicy, ConsumerConfig, DeliverPolicy

from prefixhunter.cluster.broker import (
    REQUEST_SECONDS,
    TRANSIENT,
    Broker,
    heed_cancellation,
    new_id,
)

PULL_MESSAGES, PULL_BYTES, PULL_SECONDS = 512, 4 << 20, 1.0
ABANDONED_SECONDS = 30.0
NO_RESPONDERS = "503"


class Stored(NamedTuple):
    sequence: int
    at: float
    """When the broker took it."""
    subject: str
    headers: dict[str, str]
    data: bytes


class Reader:
    """The position belongs with the reader's own snapshot, so the broker keeps none: a consumer
    lives in one server's memory, and at any doubt is replaced by one that starts at `position`.

    The client's `fetch` is not used because it waits for a whole batch.
    """

    def __init__(self, broker: Broker, stream: str, position: int, subject: str = "") -> None:
        self._broker, self._stream, self._subject = broker, stream, subject
        self.position = position
        self.pending = 0
        """Messages that the broker held beyond the last one read."""
        self._inbox: Subscription | None = None
        self._arrived: list[Msg] = []
        self._news = asyncio.Event()
        self._consumer, self._delivered, self._asked = "", 0, 0

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._drop()

    async def read(self) -> list[Stored]:
        """What has come, as soon as there is any; nothing, after a second or so."""
        heed_cancellation()
        if not self._inbox:
            await self._broker.persist(self._open)
        try:
            if self._inbox and self._asked <= 0:
                wish = {"batch": PULL_MESSAGES, "max_bytes": PULL_BYTES}
                request = orjson.dumps({**wish, "expires": int(PULL_SECONDS * 1e9)})
                subject = f"$JS.API.CONSUMER.MSG.NEXT.{self._stream}.{self._consumer}"
                await self._broker.client.publish(subject, request, self._inbox.subject)
                self._asked = PULL_MESSAGES
            async with asyncio.timeout(PULL_SECONDS + REQUEST_SECONDS):
                await self._news.wait()
        except TRANSIENT:
            await self._drop()
            return []
        arrived, self._arrived = self._arrived, []
        self._news.clear()
        found = []
        for message in arrived:
            headers = message.headers or {}
            if not message.reply and headers.get("Status") != NO_RESPONDERS:
                self._asked = 0  # the request has run out
                continue
            about = message.metadata if message.reply else None
            if not about or about.sequence.consumer != self._delivered + 1:
                await self._drop()
                break
            self._delivered, self._asked = self._delivered + 1, self._asked - 1
            if about.sequence.stream > self.position:
                self.position, self.pending = about.sequence.stream, about.num_pending
                at = about.timestamp.timestamp()
                found.append(Stored(self.position, at, message.subject, headers, message.data))
        return found

    async def _open(self) -> None:
        client, self._consumer = self._broker.client, new_id()
        config = ConsumerConfig(
            name=self._consumer,
            deliver_policy=DeliverPolicy.BY_START_SEQUENCE,
            opt_start_seq=self.position + 1,
            ack_policy=AckPolicy.NONE,
            filter_subject=self._subject or None,
            inactive_threshold=ABANDONED_SECONDS,
            num_replicas=1,
            mem_storage=True,
        )
        await self._broker.jetstream.add_consumer(self._stream, config)
        self._delivered, self._asked, self._arrived = 0, 0, []
        self._news.clear()
        self._inbox = await client.subscribe(client.new_inbox(), cb=self._receive)

    async def _receive(self, message: Msg) -> None:
        self._arrived.append(message)
        self._news.set()

    async def _drop(self) -> None:
        inbox, self._inbox = self._inbox, None
        if inbox:
            with suppress(*TRANSIENT):
                await inbox.unsubscribe()
