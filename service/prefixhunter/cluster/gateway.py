"""A node's Runner and Backend: the single process's, with the cluster in the engine's place."""

import asyncio
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar, cast

from prefixhunter.api.local import LocalBackend
from prefixhunter.cluster.member import Member
from prefixhunter.cluster.remote import RemoteEngine
from prefixhunter.detect.detection import Event
from prefixhunter.detect.views import EngineView
from prefixhunter.engine import Engine
from prefixhunter.flows.batch import FlowBatch, Parsed
from prefixhunter.flows.exporters import ExporterStage
from prefixhunter.runner import Overloaded, Runner

T = TypeVar("T")

CALLERS = 8
"""Questions to other nodes that may be under way at once."""


class Gateway(Runner):
    """Its thread only reduces records. Questions wait for the network, so they have their own."""

    def __init__(self, member: Member, stage: ExporterStage) -> None:
        self._member, settings = member, member.settings
        self._callers = ThreadPoolExecutor(CALLERS, "callers")
        super().__init__(
            cast(Engine, RemoteEngine(member)),
            settings.detection,
            stage=stage,
            clock=settings.clock,
            max_waiting_records=settings.max_waiting_records,
            record=lambda _: None,
            announce=lambda _: None,
        )

    @property
    def view(self) -> EngineView:
        return self._member.view()

    @view.setter
    def view(self, _: EngineView) -> None:
        """It changes with what other nodes do, so it is put together when it is read."""

    def submit(self, batch: FlowBatch) -> None:
        if self._member.outbox.waiting > self._max_waiting:
            self.refused += len(batch)
            raise Overloaded("too many records are waiting for the broker")
        super().submit(batch)

    def submit_surely(self, batch: FlowBatch) -> Future[Future[None]]:
        """For a sender that can try again. The inner future is done when the broker has it all."""
        if len(batch) and (refusal := self._member.refusal()):
            self.refused += len(batch)
            raise Overloaded(refusal)
        self.submit(batch)
        return super().query(lambda _: self._member.outbox.stored())

    def query(self, question: Callable[[Engine], T]) -> Future[T]:
        return self._callers.submit(question, self._engine)

    def _publish(self, events: list[Event]) -> list[Event]:
        return events


class NodeBackend(LocalBackend):
    def __init__(self, gateway: Gateway, *others: Any, **options: Any) -> None:
        super().__init__(gateway, *others, **options)
        self._gateway = gateway

    async def accept(self, parsed: Parsed) -> None:
        """The sender is answered only once the broker has stored its records."""
        queued = self._gateway.submit_surely(parsed.batch)
        self.rejected += parsed.rejected
        if len(parsed.batch):
            await asyncio.wrap_future(await asyncio.wrap_future(queued))
