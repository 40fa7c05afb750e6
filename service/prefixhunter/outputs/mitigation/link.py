"""What mitigation asks of the engine, and tells it, from another thread."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from typing import TYPE_CHECKING, Protocol, TypeVar

from prefixhunter.detect.detection import Action, Detection, Event
from prefixhunter.flows.vectors import vector_of
from prefixhunter.model import Network
from prefixhunter.store.errors import StateError
from prefixhunter.store.incidents import IncidentStore

if TYPE_CHECKING:
    from prefixhunter.engine import Engine

T = TypeVar("T")

ENGINE_SECONDS = 10.0
VISIBLE_SHARE = 0.1
"""A flood is still there while its vectors exceed the baseline by this share of its peak."""


class EngineThread(Protocol):
    def query(self, fn: "Callable[[Engine], T]", /) -> Future[T]: ...

    def command(self, fn: "Callable[[Engine], list[Event]]", /) -> Future[list[Event]]: ...


class EngineLink:
    def __init__(self, thread: EngineThread, store: IncidentStore) -> None:
        self._thread, self._store = thread, store
        self._hidden: list[Network] = []

    def flooded(self, detection: Detection) -> bool:
        """Whether the flood can be seen now. A detection's own rates are those of its peak."""
        asked = self._thread.query(lambda engine: engine.describe(detection.prefix))
        report = asked.result(ENGINE_SECONDS)
        if report is None or not (traffic := report.traffic.get(detection.direction)):
            return False
        vectors = {vector_of(name) for name in detection.vectors}
        excess = sum(
            rates.observed.packets_per_second - rates.expected.packets_per_second
            for rates in traffic.by_vector
            if not vectors or vector_of(rates.vector) in vectors
        )
        peak = detection.observed.packets_per_second - detection.expected.packets_per_second
        return excess > VISIBLE_SHARE * max(peak, 0)

    def hide(self, prefixes: Sequence[Network]) -> None:
        """Tell the engine where silence is our own doing."""
        leaves = [p.supernet(new_prefix=64) if p.prefixlen > 64 else p for p in prefixes]
        if leaves != self._hidden:
            self._thread.query(lambda engine: engine.set_hidden(leaves))
            self._hidden = leaves

    def note(self, id: str, action: Action) -> None:
        """Record an action on an incident, open or not."""
        try:
            self._thread.command(lambda engine: engine.act(id, action)).result(ENGINE_SECONDS)
        except KeyError:
            with suppress(StateError):
                self._store.act(id, action)
