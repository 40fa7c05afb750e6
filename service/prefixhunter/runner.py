"""The one thread that owns the engine. Every other thread queues records and questions for it."""

import logging
import math
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from queue import Empty, SimpleQueue
from typing import TYPE_CHECKING, Literal, TypeVar

from prefixhunter.detect.detection import Event
from prefixhunter.detect.settings import DetectionSettings
from prefixhunter.flows.batch import FlowBatch
from prefixhunter.flows.clocks import EventClock, WallClock
from prefixhunter.flows.exporters import ExporterStage
from prefixhunter.flows.reduce import Reducer
from prefixhunter.flows.summary import STEPS_PER_TICK

if TYPE_CHECKING:
    from prefixhunter.engine import Engine

log = logging.getLogger(__name__)
T = TypeVar("T")

JOIN_RECORDS = 8192
"""Batches are joined up to this size. Past it, the copy costs more than the calls that it saves."""
WAKE_RECORDS = 32_768
"""So many are reduced at once, while a cache still holds them. Fewer wait for the step's end."""
LONGEST_PAUSE_SECONDS = 0.1
VIEW_SECONDS = 0.25
"""How stale the view's figures may get. An event renews it at once."""
FAULT_SECONDS = 60.0
"""How long a fault of the engine counts against health, and the least time between two logs."""
STALL_SECONDS = 60.0
"""Above the first run's compilation on a slow machine."""


def turn_seconds(tick: float) -> float:
    """The engine's thread wakes at each multiple of this on the wall clock: a step, or a part."""
    step = tick / STEPS_PER_TICK
    return step / math.ceil(step / LONGEST_PAUSE_SECONDS)


class Overloaded(Exception):
    """The intake is full, or closed. Nothing was taken."""


class Runner:
    """Drives an engine by the wall clock or by the records' own times."""

    def __init__(
        self,
        engine: "Engine",
        settings: DetectionSettings,
        *,
        stage: ExporterStage,
        clock: Literal["wall", "event"],
        max_waiting_records: int,
        record: Callable[[list[Event]], None],
        announce: Callable[[list[Event]], None],
    ) -> None:
        """Events go to `record`, then into the view, then to `announce`, which must not block."""
        self._engine, self.settings = engine, settings
        self._stage = stage
        self._reducer = Reducer(settings)
        self._step_seconds = settings.tick / STEPS_PER_TICK
        self.view = engine.view()
        resumed = self.view.clock.timestamp() if self.view.clock else -float("inf")
        self.clock = WallClock() if clock == "wall" else EventClock(resumed)
        self._max_waiting = max_waiting_records
        self._record, self._announce = record, announce

        self._lock = threading.Lock()
        self._batches: list[tuple[float, FlowBatch]] = []
        self._jobs: list[Callable[[], None]] = []
        self._closed = False
        self._wake: SimpleQueue[None] = SimpleQueue()  # a timed wait on it runs no Python code
        self._thread = threading.Thread(target=self._run, name="engine", daemon=True)
        self._viewed_at = self._turned_at = time.monotonic()
        self._failed_at = -float("inf")

        self.waiting = self.accepted = self.refused = self.late = 0
        self.busy_seconds = 0.0

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        """Take no more, and finish what was taken. The engine is then the caller's again."""
        with self._lock:
            self._closed = True
        self._wake.put(None)
        self._thread.join()

    def submit(self, batch: FlowBatch) -> None:
        """Take all of a batch, or raise Overloaded. An empty intake takes one of any size."""
        size = len(batch)
        if not size:
            return
        with self._lock:
            if self._closed or (self.waiting and self.waiting + size > self._max_waiting):
                self.refused += size
                raise Overloaded("stopping" if self._closed else "too many records are waiting")
            self._batches.append((time.time(), batch))
            self.waiting += size
            self.accepted += size
        if self.waiting >= min(WAKE_RECORDS, self._max_waiting // 2):
            self._wake.put(None)

    def query(self, question: Callable[["Engine"], T]) -> Future[T]:
        """Ask on the engine's thread, once all records that were submitted before are counted."""
        future: Future[T] = Future()

        def job() -> None:
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(question(self._engine))
                except Exception as error:
                    future.set_exception(error)

        with self._lock:
            if self._closed:
                raise Overloaded("stopping")
            self._jobs.append(job)
        self._wake.put(None)
        return future

    def stream(self, question: Callable[["Engine"], Iterator[T]]) -> Iterator[T]:
        """Wait for each item of a long answer in turn. The engine works on between them."""
        items = self.query(question).result()
        while (item := self.query(lambda _: next(items, None)).result()) is not None:
            yield item

    def command(self, order: Callable[["Engine"], list[Event]]) -> Future[list[Event]]:
        """A query whose events are published, and whose effect is in the view when it returns."""
        return self.query(lambda engine: self._publish(order(engine)))

    def reconfigure(self, settings: DetectionSettings) -> Future[list[Event]]:
        reducer = Reducer(settings)

        def swap(engine: "Engine") -> list[Event]:
            events = engine.reconfigure(settings)
            self._reducer, self.settings = reducer, settings
            return events

        return self.command(swap)

    def problems(self) -> list[str]:
        now = time.monotonic()
        if now - self._turned_at > STALL_SECONDS:
            return [f"the detector has made no progress for {now - self._turned_at:.0f} s"]
        if now - self._failed_at < 2 * FAULT_SECONDS:
            return ["the detector failed on some records or a step: see the log"]
        return []

    def _run(self) -> None:
        closed, turn = False, turn_seconds(self.settings.tick)
        while not closed:
            with suppress(Empty):
                self._wake.get(timeout=turn - time.time() % turn)
                while True:
                    self._wake.get_nowait()
            with self._lock:
                now, closed = time.time(), self._closed
                batches, self._batches = self._batches, []
                jobs, self._jobs = self._jobs, []
            began = time.monotonic()
            for arrival, group in self._groups(batches):
                self._guarded(partial(self._count, group, arrival))
                with self._lock:
                    self.waiting -= sum(map(len, group))
            self._guarded(partial(self._advance, now))
            for job in jobs:
                job()
            self._turned_at = time.monotonic()
            self.busy_seconds += self._turned_at - began

    def _groups(
        self, batches: list[tuple[float, FlowBatch]]
    ) -> Iterator[tuple[float, list[FlowBatch]]]:
        """Neighbours that arrived within one step, so that a stall here is no spike in traffic."""
        group: list[FlowBatch] = []
        size, last = 0, 0.0
        for arrival, batch in batches:
            new_step = arrival // self._step_seconds != last // self._step_seconds
            if group and (new_step or size + len(batch) > JOIN_RECORDS):
                yield last, group
                group, size = [], 0
            group.append(batch)
            size, last = size + len(batch), arrival
        if group:
            yield last, group

    def _count(self, group: list[FlowBatch], arrival: float) -> None:
        batch = self._stage.apply(FlowBatch.join(group), arrival)
        if isinstance(self.clock, WallClock):
            batch, late = self.clock.align(batch, arrival)
        else:
            batch, late = self.clock.align(batch)
        self.late += late
        if len(batch):
            self._engine.ingest(self._reducer.reduce(batch))

    def _advance(self, wall: float) -> None:
        now = wall if isinstance(self.clock, WallClock) else self.clock.now
        events = self._engine.advance(now) if now > 0 else []
        if events or time.monotonic() - self._viewed_at >= VIEW_SECONDS:
            self._publish(events)

    def _publish(self, events: list[Event]) -> list[Event]:
        if events:
            self._record(events)
        self.view, self._viewed_at = self._engine.view(), time.monotonic()
        if events:
            self._announce(events)
        return events

    def _guarded(self, work: Callable[[], None]) -> None:
        """One bad batch or step must not end detection."""
        try:
            work()
        except Exception:
            if time.monotonic() - self._failed_at > FAULT_SECONDS:
                self._failed_at = time.monotonic()
                log.exception("the detector failed, and carries on")
