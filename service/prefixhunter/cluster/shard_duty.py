"""Runs one engine: takes it over from its snapshot, feeds it its stream, and reports."""

import asyncio
from collections.abc import Callable
from concurrent.futures import Executor
from contextlib import AsyncExitStack
from functools import partial
from typing import Any, TypeVar

import numpy as np
from nats.aio.msg import Msg

from prefixhunter.cluster import calls
from prefixhunter.cluster.broker import Broker
from prefixhunter.cluster.faults import Faults
from prefixhunter.cluster.layout import TOP
from prefixhunter.cluster.logs import Entries, Log
from prefixhunter.cluster.messages import Report
from prefixhunter.cluster.mirror import Mirror
from prefixhunter.cluster.packing import unpack_arrays
from prefixhunter.cluster.parcels import Parcel
from prefixhunter.cluster.reader import Reader, Stored
from prefixhunter.cluster.roster import Progress
from prefixhunter.cluster.shard import Shard
from prefixhunter.cluster.snapshots import SharedSnapshots
from prefixhunter.detect.detection import Event
from prefixhunter.detect.views import Suspect
from prefixhunter.flows.batch import Table
from prefixhunter.flows.summary import STEPS_PER_TICK
from prefixhunter.outputs.mitigation.record import Mitigation
from prefixhunter.store.documents import Documents

T = TypeVar("T")

VIEW_SECONDS = 0.5
REPLAY_SHARE, REPLAY_TICKS = 1 / 8, 1000
"""A snapshot is also due after this share of the stream's size, or so many ticks: which keeps a
takeover's replay to a second or two."""
CROWDED_SHARE = 1 / 2


class ShardDuty:
    """The engine is touched only on `thread`, which all of a detector's engines share."""

    def __init__(
        self,
        broker: Broker,
        mirror: Mirror,
        thread: Executor,
        blank: Callable[[], Shard],
        snapshot_seconds: float,
    ) -> None:
        self._broker, self._mirror, self._thread = broker, mirror, thread
        self._blank, self._snapshot_seconds = blank, snapshot_seconds
        self._stream_bytes = broker.settings.stream_megabytes << 20
        self.progress: Progress | None = None
        """None until it has caught up with the last owner."""
        self._faults = Faults("a shard")
        self._levels: dict[str, Table] | None = None
        self._levels_came = asyncio.Event()
        self._awaits_levels = True
        self._round_step = self._levels_step = 0
        self._saved_step = self._unsaved_bytes = self._ordered_at = 0
        self._message_bytes = 0.0
        self._orders: Any = ([], [])

    def problems(self) -> list[str]:
        return self._faults.problems()

    async def run(self, name: str, term: int) -> None:
        broker = self._broker
        self._log = Log(broker, broker.stream("reports"), broker.subject("reports", name), term)
        self._snapshots = SharedSnapshots(broker, name, self._snapshot_seconds)
        await self._log.claim()
        position = await self._take_over()
        engine = self._shard.engine
        handlers: dict[calls.Call[Any], Callable[..., Any]] = {
            calls.DESCRIBE: engine.describe,
            calls.TILES: engine.tiles,
            calls.BURSTS: engine.bursts,
            calls.HISTORY: self._shard.history,
        }
        async with AsyncExitStack() as running:
            self._flows = Reader(broker, broker.stream("flows", name), position)
            await running.enter_async_context(self._flows)
            await running.enter_async_context(calls.answering(broker, name, handlers, self._on))
            await running.enter_async_context(broker.listening("levels", self._hear_levels))
            running.push_async_callback(self._snapshots.settle)
            running.callback(asyncio.create_task(self._show_progress()).cancel)
            while True:
                await self._turn()

    async def _take_over(self) -> int:
        """Returns the position in the flows."""
        shard, positions = await self._on(self._blank), [0, 0]
        try:
            if arrays := await self._snapshots.load():
                await self._on(shard.restore, arrays)
                positions = arrays["cluster.positions"].tolist()
        except (ValueError, KeyError, OSError) as error:
            shard = await self._on(self._blank)
            shard.faults.note(f"learns anew, as its snapshot does not fit: {error}")
        events: list[Event] = []
        log, entries = self._log, Entries()
        async with Reader(self._broker, log.stream, positions[1], log.subject) as reports:
            while reports.position < log.sequence:
                for entry in entries.of(await reports.read()):
                    events += Report.unpack(entry.data).events
        with shard.faults:
            await self._on(shard.resume, events, log.mark)
        self._shard, self._faults, self._saved_step = shard, shard.faults, shard.step
        return int(positions[0])

    async def _turn(self) -> None:
        shard, before = self._shard, self._flows.position
        messages = [] if shard.is_behind else await self._flows.read()
        if messages:
            size = sum(len(message.data) for message in messages)
            self._unsaved_bytes += size
            self._message_bytes = size / len(messages)
            if before and messages[0].sequence > before + 1:
                self._faults.note("missed traffic that the broker no longer holds")
        saves = self._snapshots.is_idle and not shard.is_replaying and self._is_save_due()
        step, report = shard.step, await self._on(self._work, messages, saves)
        # The head holds other engines' findings until the top has come as far.
        news = report.told or report.histograms or (shard.name == TOP and shard.step > step)
        if news and not shard.is_replaying:
            await self._log.append(report.pack(), max(shard.step, self._log.mark))
        if shard.round_over and not shard.is_replaying:
            await self._await_levels()
        if saves and shard.step > step and shard.step % STEPS_PER_TICK == 0:
            positions = np.array([self._flows.position, self._log.sequence])
            self._snapshots.save({**await self._on(shard.export), "cluster.positions": positions})
            self._saved_step, self._unsaved_bytes = shard.step, 0

    def _work(self, messages: list[Stored], one_tick: bool) -> Report:
        shard, store = self._shard, self._mirror.store
        if levels := self._levels:
            self._levels = None
            shard.set_levels(levels)
        if self._ordered_at != (position := self._mirror.document_position):
            self._ordered_at = position
            with shard.faults:
                rules = Documents(store.database, "mitigation", Mitigation).all().values()
                hidden = [rule.rule.prefix for rule in rules if rule.state == "active"]
                if (orders := ([*store.expectations.all().values()], hidden)) != self._orders:
                    self._orders = orders
                    shard.set_orders(*orders)
        for message in messages:
            with shard.faults:
                shard.take(Parcel.unpack(message.data), message.at)
        return shard.advance(one_tick=one_tick)

    def _is_save_due(self) -> bool:
        return (
            self._snapshots.is_old
            or self._unsaved_bytes >= REPLAY_SHARE * self._stream_bytes
            or self._shard.step - self._saved_step >= REPLAY_TICKS * STEPS_PER_TICK
        )

    async def _await_levels(self) -> None:
        """This keeps the engines in step through a backlog. For one that is gone they wait once."""
        self._round_step, deadline = self._shard.step, self._broker.settings.patience_seconds
        try:
            async with asyncio.timeout(deadline):
                while self._awaits_levels and self._levels_step < self._round_step:
                    self._levels_came.clear()
                    await self._levels_came.wait()
        except TimeoutError:
            self._awaits_levels = False

    async def _hear_levels(self, message: Msg) -> None:
        levels = unpack_arrays(message.data)
        if (step := int(levels["step"])) > self._levels_step:
            self._levels, self._levels_step = levels, step
            self._awaits_levels |= step >= self._round_step
            self._levels_came.set()

    async def _show_progress(self) -> None:
        while True:
            with self._faults:
                view = await self._on(self._shard.engine.view)
                own: dict[str, Any] = {"open_detections": ()}
                if view.suspect.detection:  # whether that is an alarm is for the head to say
                    own["suspect"] = Suspect(state="searching", prefix=view.suspect.prefix)
                if self._shard.name != TOP:
                    own["exporters"] = ()
                waiting = self._flows.pending
                if not self._shard.is_replaying:
                    self.progress = Progress(
                        view=view.model_copy(update=own),
                        waiting_messages=waiting,
                        crowded=waiting * self._message_bytes > CROWDED_SHARE * self._stream_bytes,
                    )
            await asyncio.sleep(VIEW_SECONDS)

    async def _on(self, work: Callable[..., T], *arguments: Any) -> T:
        loop = asyncio.get_running_loop()
        return await loop.run_in_executor(self._thread, partial(work, *arguments))
