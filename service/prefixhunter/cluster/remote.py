"""Stand-ins for the engine and the mitigator, so that the API needs no second version."""

import asyncio
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any, Literal, TypeVar

from prefixhunter.cluster import calls, sums
from prefixhunter.cluster.broker import TRANSIENT
from prefixhunter.cluster.head_duty import CALLERS
from prefixhunter.cluster.layout import TOP
from prefixhunter.cluster.leases import HEAD
from prefixhunter.cluster.member import Member
from prefixhunter.cluster.messages import Report
from prefixhunter.detect.burst_views import BurstsView
from prefixhunter.detect.detection import Action, Detection, Event, History
from prefixhunter.detect.expectations import Expectation
from prefixhunter.detect.settings import DIRECTIONS, DetectionSettings, Direction
from prefixhunter.detect.views import EngineView, PrefixReport, Tile
from prefixhunter.flows.leaves import Node
from prefixhunter.flows.summary import Summary
from prefixhunter.model import Network
from prefixhunter.outputs.mitigation.record import Mitigation
from prefixhunter.runner import Overloaded

R = TypeVar("R")


class RemoteEngine:
    """The whole cluster as one Engine. Its events come through the mirror, so none is returned.

    `ingest`, `advance` and `view` return at once. The rest wait for other nodes, and raise
    Overloaded if one that is needed does not answer.
    """

    def __init__(self, member: Member) -> None:
        self._member = member

    def ingest(self, summary: Summary) -> None:
        self._member.outbox.add(summary)

    def advance(self, now: float) -> list[Event]:
        self._member.outbox.advance(now)
        return []

    def view(self) -> EngineView:
        return self._member.view()

    def describe(self, prefix: Network) -> PrefixReport | None:
        shards = self._member.layout.shards_of([Node.of(prefix)])
        reports = [report for report in self._ask(calls.DESCRIBE, shards, prefix) if report]
        return sums.report_of(reports) if reports else None

    def tiles(self, prefixes: Sequence[Network]) -> dict[Direction, list[Tile]]:
        """None while a shard changes hands, so that the other metrics are still served."""
        answers = []
        with suppress(Overloaded):
            shards = self._member.layout.shards_of(map(Node.of, prefixes))
            answers = self._ask(calls.TILES, shards, list(prefixes))
        return {d: sums.tiles_of(t for answer in answers for t in answer[d]) for d in DIRECTIONS}

    def bursts(self) -> BurstsView:
        with suppress(Overloaded):
            return sums.bursts_of(self._ask(calls.BURSTS, self._member.layout.engines))
        return BurstsView(hunter=self._member.settings.hunter)

    def history(self, id: str) -> History | None:
        if open := self._open(id):
            engines = [*self._member.layout.shards_of([Node.of(open.prefix)]), TOP]
            with suppress(Overloaded):
                found = self._ask(calls.HISTORY, engines, open.prefix, open.direction, open.kind)
                return next(filter(None, found), None)
        return None

    def act(self, id: str, action: Action) -> list[Event]:
        """Returns once this node shows the action. Raises KeyError unless the detection is open."""

        def is_settled() -> bool:
            return not (open := self._open(id)) or action in open.actions

        if self._open(id):
            self._tell(Report(source=self._member.id, actions=((id, action),)))
            shown = self._member.mirror.wait_for(is_settled)
            try:
                self._member.call(asyncio.wait_for(shown, calls.ANSWER_SECONDS))
            except TimeoutError:
                raise Overloaded("it is noted, and will show once a detector is the head") from None
        if not self._open(id):
            raise KeyError(id)
        return []

    def report(self, detection: Detection) -> list[Event]:
        self._tell(Report(source=self._member.id, findings=(detection,)))
        return []

    def relearn(self, prefix: Network) -> list[Event]:
        try:
            self._member.outbox.stored(str(prefix)).result(calls.ANSWER_SECONDS)
        except TimeoutError:
            raise Overloaded("it is noted, and will be done once the broker is back") from None
        return []

    def set_expectations(self, _: Iterable[Expectation]) -> list[Event]:
        """Each engine reads them from its node's copy of the store."""
        return []

    def set_hidden(self, _: Iterable[Network]) -> None:
        """Each engine reads the active mitigations from its node's copy of the store."""

    def reconfigure(self, _: DetectionSettings) -> list[Event]:
        """Each node reloads for itself."""
        return []

    def _open(self, id: str) -> Detection | None:
        return next((d for d in self._member.mirror.latest[1] if d.id == id), None)

    def _ask(self, call: calls.Call[R], duties: Iterable[str], *arguments: Any) -> list[R]:
        async def all_at_once() -> list[R]:
            broker = self._member.broker
            return await asyncio.gather(*(call.ask(broker, duty, *arguments) for duty in duties))

        return self._member.call(all_at_once())

    def _tell(self, report: Report) -> None:
        broker = self._member.broker
        try:
            self._member.call(broker.store(broker.subject("reports", CALLERS), report.pack()))
        except TRANSIENT:
            raise Overloaded("the broker does not answer") from None


class RemoteMitigator:
    """The head's."""

    def __init__(self, member: Member) -> None:
        self._member = member

    @property
    def mode(self) -> Literal["off", "dry-run", "manual", "automatic"]:
        return self._member.roster.alerting.mitigation

    def mitigations(self) -> list[Mitigation]:
        return self._ask(calls.MITIGATIONS)

    def approve(self, id: str, who: str, why: str, hold_seconds: float | None = None) -> Mitigation:
        return self._ask(calls.APPROVE, id, who, why, hold_seconds)

    def withdraw(self, id: str, who: str, why: str) -> Mitigation:
        return self._ask(calls.WITHDRAW, id, who, why)

    def _ask(self, call: calls.Call[R], *arguments: Any) -> R:
        return self._member.call(call.ask(self._member.broker, HEAD, *arguments))
