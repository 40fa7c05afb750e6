"""All that the routes may ask of a detector, which may run in this process or behind a broker."""

from collections.abc import Sequence
from typing import Protocol

from prefixhunter.api.status import Status
from prefixhunter.detect.burst_views import BurstsView
from prefixhunter.detect.detection import Action, Detection, Event, History
from prefixhunter.detect.expectations import Expectation
from prefixhunter.detect.settings import Direction
from prefixhunter.detect.views import EngineView, PrefixReport, Tile
from prefixhunter.flows.batch import Parsed
from prefixhunter.model import Frozen, Network
from prefixhunter.store.incidents import DetectionFilter, DetectionPage


class Monitored(Frozen):
    prefix: Network
    name: str | None = None


class Entry(Action):
    """An action on a prefix. One on a detection is kept with that detection."""

    prefix: Network
    expectation: str | None = None


class Backend(Protocol):
    """Any operation may raise Overloaded (503), and one that writes may raise StateError (507)."""

    def view(self) -> EngineView:
        """The latest published view, at once."""

    def problems(self) -> list[str]:
        """Why the service is unhealthy, at once."""

    async def accept(self, parsed: Parsed) -> None:
        """Take every record and count the rejected ones, or raise Overloaded and do neither."""

    async def status(self) -> Status: ...

    async def monitored(self) -> tuple[Monitored, ...]: ...

    async def describe(self, prefix: Network) -> PrefixReport | None: ...

    async def tiles(self, prefixes: Sequence[Network]) -> dict[Direction, list[Tile]]: ...

    async def bursts(self) -> BurstsView: ...

    async def detections(self, wanted: DetectionFilter) -> DetectionPage: ...

    async def detection(self, id: str) -> Detection | None: ...

    async def history(self, id: str) -> History: ...

    async def events_after(self, number: int) -> list[Event]:
        """The next events, oldest first. Waits until there is one."""

    async def act(self, id: str, action: Action) -> None:
        """Record an action on a detection, open or ended."""

    async def report(self, detection: Detection) -> None:
        """Announce a detection that was made elsewhere, or its end."""

    async def relearn(self, prefix: Network, action: Action) -> None: ...

    async def expectations(self) -> tuple[Expectation, ...]: ...

    async def declare(self, expectation: Expectation, action: Action) -> None: ...

    async def revoke(self, id: str, action: Action) -> bool:
        """False if there is no such expectation."""

    async def journal(self) -> tuple[Entry, ...]:
        """Newest first."""
