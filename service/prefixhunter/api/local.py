"""The Backend of a single process: its own runner and its own store."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Sequence
from typing import TypeVar

from prefixhunter.api.backend import Entry, Monitored
from prefixhunter.api.feed import Feed
from prefixhunter.api.status import Status
from prefixhunter.detect.burst_views import BurstsView
from prefixhunter.detect.detection import Action, Detection, Event, History
from prefixhunter.detect.expectations import Expectation
from prefixhunter.detect.settings import Direction
from prefixhunter.detect.views import EngineView, PrefixReport, Tile
from prefixhunter.engine import Engine
from prefixhunter.flows.batch import Parsed
from prefixhunter.flows.clocks import EventClock
from prefixhunter.model import Network
from prefixhunter.runner import Runner
from prefixhunter.store.documents import Documents
from prefixhunter.store.incidents import DetectionFilter, DetectionPage, IncidentStore

log = logging.getLogger(__name__)
T = TypeVar("T")

JOURNAL_ENTRIES = 1000
CATCH_UP_SECONDS = 2.0


class LocalBackend:
    """Nothing here blocks the event loop: the engine and the disk are reached through threads."""

    def __init__(
        self,
        runner: Runner,
        store: IncidentStore,
        feed: Feed,
        *,
        status: Callable[[], Status],
        problems: Callable[[], list[str]],
    ) -> None:
        self._runner, self._store, self._feed = runner, store, feed
        self._status, self._problems = status, problems
        self._journal = Documents(store.database, "journal", Entry)
        self.rejected = 0

    def view(self) -> EngineView:
        return self._runner.view

    def problems(self) -> list[str]:
        return self._problems()

    async def accept(self, parsed: Parsed) -> None:
        self._runner.submit(parsed.batch)
        self.rejected += parsed.rejected

    async def status(self) -> Status:
        if isinstance(self._runner.clock, EventClock):
            # The records are the clock, so a sender expects to see those that it has sent.
            caught_up = asyncio.wrap_future(self._runner.command(lambda _: []))
            await asyncio.wait([caught_up], timeout=CATCH_UP_SECONDS)
        return await asyncio.to_thread(self._status)

    async def monitored(self) -> tuple[Monitored, ...]:
        settings = self._runner.settings
        return tuple(Monitored(prefix=p, name=settings.names.get(p)) for p in settings.networks)

    async def describe(self, prefix: Network) -> PrefixReport | None:
        return await self._query(lambda engine: engine.describe(prefix))

    async def tiles(self, prefixes: Sequence[Network]) -> dict[Direction, list[Tile]]:
        return await self._query(lambda engine: engine.tiles(prefixes))

    async def bursts(self) -> BurstsView:
        return await self._query(lambda engine: engine.bursts())

    async def detections(self, wanted: DetectionFilter) -> DetectionPage:
        page = await asyncio.to_thread(self._store.page, wanted)
        fresher = self._open()
        listed = tuple(d if d.ended_at else fresher.get(d.id, d) for d in page.detections)
        return DetectionPage(detections=listed, next=page.next)

    async def detection(self, id: str) -> Detection | None:
        return self._open().get(id) or await asyncio.to_thread(self._store.get, id)

    async def history(self, id: str) -> History:
        live = await self._query(lambda engine: engine.history(id)) if id in self._open() else None
        return live or await asyncio.to_thread(self._store.history, id) or History()

    async def events_after(self, number: int) -> list[Event]:
        await self._feed.wait(number)
        kept = self._feed.after(number)
        if kept and kept[0].number == number + 1:
            return kept
        return await asyncio.to_thread(self._store.events_since, number) or kept

    async def act(self, id: str, action: Action) -> None:
        try:
            await self._command(lambda engine: engine.act(id, action))
        except KeyError:
            await asyncio.to_thread(self._store.act, id, action)

    async def report(self, detection: Detection) -> None:
        await self._command(lambda engine: engine.report(detection))

    async def relearn(self, prefix: Network, action: Action) -> None:
        await asyncio.to_thread(self._note, Entry(**dict(action), prefix=prefix))
        await self._command(lambda engine: engine.relearn(prefix))

    async def expectations(self) -> tuple[Expectation, ...]:
        return tuple((await asyncio.to_thread(self._store.expectations.all)).values())

    async def declare(self, expectation: Expectation, action: Action) -> None:
        await asyncio.to_thread(self._store.expectations.put, expectation.id, expectation)
        await self._apply(expectation, action)

    async def revoke(self, id: str, action: Action) -> bool:
        if expectation := await asyncio.to_thread(self._store.expectations.get, id):
            await asyncio.to_thread(self._store.expectations.remove, id)
            await self._apply(expectation, action)
        return expectation is not None

    async def journal(self) -> tuple[Entry, ...]:
        return tuple(reversed((await asyncio.to_thread(self._journal.all)).values()))

    async def _apply(self, changed: Expectation, action: Action) -> None:
        # Read on the engine's thread, so that of two changes at once the later list wins.
        stored = self._store.expectations.all
        await self._command(lambda engine: engine.set_expectations([*stored().values()]))
        entry = Entry(**dict(action), prefix=changed.prefix, expectation=changed.id)
        await asyncio.to_thread(self._note, entry)

    def _note(self, entry: Entry) -> None:
        log.info("%s %s, by %r: %r", entry.action, entry.prefix, entry.who, entry.why)
        self._journal.put(f"{entry.at.isoformat()} {entry.prefix}", entry)
        for key in list(self._journal.all())[:-JOURNAL_ENTRIES]:
            self._journal.remove(key)

    def _open(self) -> dict[str, Detection]:
        return {detection.id: detection for detection in self.view().open_detections}

    def _query(self, question: Callable[[Engine], T]) -> Awaitable[T]:
        return asyncio.wrap_future(self._runner.query(question))

    def _command(self, order: Callable[[Engine], list[Event]]) -> Awaitable[list[Event]]:
        return asyncio.wrap_future(self._runner.command(order))
