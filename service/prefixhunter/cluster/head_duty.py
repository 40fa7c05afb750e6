"""The head: merges the engines' reports into the cluster's events, and runs the outputs."""

import asyncio
import time
from collections.abc import Callable
from contextlib import AsyncExitStack, suppress
from itertools import count
from typing import Any

import numpy as np

from prefixhunter.cluster import calls
from prefixhunter.cluster.broker import TRANSIENT, Broker, new_id
from prefixhunter.cluster.faults import Faults
from prefixhunter.cluster.layout import Layout
from prefixhunter.cluster.leases import HEAD, Lease
from prefixhunter.cluster.logs import Entries, Log
from prefixhunter.cluster.merger import Merger, MergerState
from prefixhunter.cluster.messages import News, Report
from prefixhunter.cluster.mirror import Mirror
from prefixhunter.cluster.outbox import BEATS
from prefixhunter.cluster.packing import as_array
from prefixhunter.cluster.parcels import Parcel
from prefixhunter.cluster.pooling import Pooler
from prefixhunter.cluster.reader import Reader, Stored
from prefixhunter.cluster.roster import Alerting, Roster
from prefixhunter.cluster.snapshots import SharedSnapshots
from prefixhunter.detect.detection import Event
from prefixhunter.detect.settings import DetectionSettings
from prefixhunter.outputs.dispatch import Outputs

CALLERS = "callers"
"""The subject for reports that any node may make."""


class HeadDuty:
    def __init__(
        self,
        broker: Broker,
        mirror: Mirror,
        roster: Roster,
        settings: DetectionSettings,
        layout: Layout,
        new_outputs: Callable[[], Outputs],
    ) -> None:
        self._broker, self._mirror, self._roster = broker, mirror, roster
        self._settings, self._layout, self._new_outputs = settings, layout, new_outputs
        self._faults = Faults("the head")
        self._entries, self._snapshots = Entries(), SharedSnapshots(broker, HEAD)
        self.outputs: Outputs | None = None

    def problems(self) -> list[str]:
        return self._faults.problems()

    def alerting(self) -> Alerting | None:
        if outputs := self.outputs:
            return Alerting(outputs=outputs.health(), mitigation=outputs.mitigator.mode)
        return None

    async def run(self, lease: Lease) -> None:
        broker, mirror = self._broker, self._mirror
        self._log = Log(broker, broker.stream("events"), broker.subject("events"), lease.term)
        await self._log.claim()
        await mirror.catch_up()
        state, position = MergerState(), 0
        with self._faults:
            if arrays := await self._snapshots.load():
                state = MergerState.model_validate_json(arrays["merger"].tobytes())
                position = int(arrays["position"])
        self._merger = Merger(self._settings, self._layout, state)
        self._pooler = Pooler(self._settings, self._layout.blocks)
        self._last_event = mirror.store.last_event
        async with AsyncExitStack() as running:
            running.push_async_callback(self._snapshots.settle)
            await self._start_outputs(lease, running)
            running.callback(asyncio.create_task(self._beat()).cancel)
            reports = Reader(broker, broker.stream("reports"), position)
            await running.enter_async_context(reports)
            while True:
                await self._turn(await reports.read())
                due = self._snapshots.is_old and self._snapshots.is_idle
                if due and self._entries.are_whole and reports.position > position:
                    position, merger = reports.position, as_array(state.model_dump_json())
                    self._snapshots.save({"merger": merger, "position": np.array(position)})

    async def _start_outputs(self, lease: Lease, running: AsyncExitStack) -> None:
        mirror, outputs = self._mirror, await asyncio.to_thread(self._new_outputs)
        outputs.permitted = lambda: lease.is_unbroken
        starting = asyncio.create_task(asyncio.to_thread(outputs.start))

        async def stop() -> None:
            await asyncio.wait([starting])
            await asyncio.to_thread(outputs.stop)
            self.outputs, mirror.may_record = None, lambda: True

        running.push_async_callback(stop)
        mirror.may_record = outputs.permitted
        await asyncio.shield(starting)
        self.outputs, mitigator = outputs, outputs.mitigator
        handlers: dict[calls.Call[Any], Callable[..., Any]] = {
            calls.MITIGATIONS: mitigator.mitigations,
            calls.APPROVE: mitigator.approve,
            calls.WITHDRAW: mitigator.withdraw,
        }
        await running.enter_async_context(calls.answering(self._broker, HEAD, handlers))

    async def _turn(self, messages: list[Stored]) -> None:
        events: list[Event] = []
        for entry in self._entries.of(messages):
            with self._faults:
                report = Report.unpack(entry.data)
                merged = self._merger.take(report, entry.at)
                events += merged if entry.sequence > self._log.mark else ()  # or it is a replay
                if report.histograms and (
                    levels := self._pooler.take(report.source, report.step, report.histograms)
                ):
                    await self._broker.broadcast("levels", levels)
        if events:
            numbers = range(self._last_event + 1, self._last_event + 1 + len(events))
            events = [
                e.model_copy(update={"number": n}) for n, e in zip(numbers, events, strict=True)
            ]
            await self._log.append(News(told=News.of(events)).pack(), messages[-1].sequence)
            self._last_event = numbers[-1]

    async def _beat(self) -> None:
        """Let the engines see time pass when no node sends, and end what no one will report on."""
        broker, sender, began = self._broker, new_id(), time.monotonic()
        for number in count(1):
            beat = Parcel(sender, number).pack()
            sends = [(broker.subject("flows", engine), beat) for engine in self._layout.engines]
            if time.monotonic() - began > broker.lease_seconds:
                nodes = [presence.status.id for presence in self._roster.present()]
                orphans = self._merger.orphans([*self._layout.engines, *nodes])
                sends += [(broker.subject("reports", CALLERS), end.pack()) for end in orphans]
            for subject, data in sends:
                with suppress(*TRANSIENT):
                    await broker.client.publish(subject, data)
            await asyncio.sleep(broker.settings.patience_seconds / BEATS)
