"""Keeps a node's own store equal to the cluster's: the head's events, and everyone's documents."""

import asyncio
from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections.abc import Callable
from functools import partial

from prefixhunter.cluster.broker import REQUEST_SECONDS, TRANSIENT, Broker
from prefixhunter.cluster.faults import Faults
from prefixhunter.cluster.logs import Entries
from prefixhunter.cluster.messages import News
from prefixhunter.cluster.reader import Reader, Stored
from prefixhunter.detect.announcer import Announcer
from prefixhunter.detect.detection import Detection, Event
from prefixhunter.store.errors import StateError
from prefixhunter.store.incidents import IncidentStore

POSITION = "mirror"
"""The kind of the one document that is the node's own: how far it has read the events."""


class Mirror:
    """The store is a cache: a node that starts without one fills it from the broker."""

    def __init__(self, broker: Broker, store: IncidentStore) -> None:
        """The store must be open."""
        self._broker, self.store, self._loop = broker, store, asyncio.get_running_loop()
        self.on_events: Callable[[list[Event]], None] = lambda _: None
        self.may_record: Callable[[], bool] = lambda: True
        self.faults = Faults("the copy of the incidents")
        self.document_position = 0
        rows = store.database.rows("SELECT body FROM documents WHERE kind = ?", [POSITION])
        self.event_position = int(rows[0][0]) if rows else 0
        with store.database.writing():
            store.database.rows("DELETE FROM documents WHERE kind != ?", [POSITION])
        store.database.share = self._share
        self._announcer = Announcer()
        self._announcer.open = {detection.id: detection for detection in store.open_detections()}
        self.latest: tuple[int, tuple[Detection, ...]] = self._latest()
        """The last event's number and the open detections, gravest first."""
        self._progress = asyncio.Condition()

    async def run(self) -> None:
        await asyncio.gather(self._follow_events(), self._follow_documents())

    async def catch_up(self) -> None:
        """Until the store has all that the broker has now."""
        broker = self._broker
        revision = await broker.persist(partial(broker.documents.put, "roll-call", b""))
        events = await broker.persist(
            partial(broker.jetstream.stream_info, broker.stream("events"))
        )
        last = events.state.last_seq if events.state.messages else 0
        await self.wait_for(
            lambda: self.document_position >= revision and self.event_position >= last
        )

    async def wait_for(self, condition: Callable[[], bool]) -> None:
        async with self._progress:
            await self._progress.wait_for(condition)

    def _share(self, kind: str, key: str, body: str | None) -> None:
        """From any thread but the loop's, before the document is written here."""
        name = ".".join(urlsafe_b64encode(f"={part}".encode()).decode() for part in (kind, key))
        bucket = self._broker.documents
        write = bucket.delete(name) if body is None else bucket.put(name, body.encode())
        try:
            asyncio.run_coroutine_threadsafe(write, self._loop).result(2 * REQUEST_SECONDS)
        except TRANSIENT:
            raise StateError("the broker did not confirm the change: try again") from None

    async def _follow_events(self) -> None:
        entries = Entries()
        async with Reader(self._broker, self._broker.stream("events"), self.event_position) as log:
            while True:
                if not (messages := await log.read()):
                    continue
                # A deposed head's outputs must not see what its successor has announced.
                while not self.may_record():
                    await asyncio.sleep(0.05)
                for entry in entries.of(messages):
                    with self.faults:
                        await asyncio.to_thread(self._record, entry)
                self.event_position = log.position
                await self._notify()

    async def _follow_documents(self) -> None:
        async with Reader(self._broker, f"KV_{self._broker.stream('documents')}", 0) as bucket:
            while True:
                if messages := await bucket.read():
                    with self.faults:
                        await asyncio.to_thread(self._write, messages)
                    self.document_position = bucket.position
                    await self._notify()

    async def _notify(self) -> None:
        async with self._progress:
            self._progress.notify_all()

    def _record(self, entry: Stored) -> None:
        store = self.store
        if events := [e for e in News.unpack(entry.data).events if e.number > store.last_event]:
            store.record(events)
            for event in events:
                self._announcer.announce(event.detection, 0)
            self._announcer.drain()
            self.latest = self._latest()
            self.on_events(events)
        store.database.put_document(POSITION, "", str(entry.sequence))

    def _write(self, messages: list[Stored]) -> None:
        for message in messages:
            parts = message.subject.split(".")[2:]
            if len(parts) == 2:
                kind, key = (urlsafe_b64decode(part).decode()[1:] for part in parts)
                self.store.database.put_document(kind, key, message.data.decode() or None)
                if kind == "actions":
                    self.store.refresh(key)

    def _latest(self) -> tuple[int, tuple[Detection, ...]]:
        return self.store.last_event, self._announcer.gravest_first()
