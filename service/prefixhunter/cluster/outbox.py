"""Sends a node's summaries to the engines' streams, in rounds, until the broker has stored them."""

import asyncio
import threading
import time
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import count

import numpy as np

from prefixhunter.cluster.broker import Broker, heed_cancellation
from prefixhunter.cluster.layout import Layout
from prefixhunter.cluster.parcels import NOTHING, Parcel
from prefixhunter.flows.reduce import step_microseconds
from prefixhunter.flows.summary import Summary

ROUND_SECONDS = 0.02
"""The least time from one round to the next, so that small posts share their messages."""
IDLE_SECONDS = 10.0
"""With no record for this long, a node tells the engines not to wait for it."""
BEATS = 4
"""How often a sender speaks up within the engines' patience."""


@dataclass
class _Round:
    summaries: list[Summary] = field(default_factory=list)
    relearn: list[str] = field(default_factory=list)
    waiters: list[Future[None]] = field(default_factory=list)


class Outbox:
    """Any thread may fill it. A round starts when the last is stored, which keeps the order."""

    def __init__(
        self, broker: Broker, sender: str, layout: Layout, tick: float, *, wall: bool
    ) -> None:
        self._broker, self._sender, self._tick, self._wall = broker, sender, tick, wall
        self.layout = layout
        self._step_us = step_microseconds(tick)
        self._lock, self._next = threading.Lock(), _Round()
        self._loop, self._wake = asyncio.get_running_loop(), asyncio.Event()
        self._numbers = count(1)
        self._until, self._claimed = 0, False
        self._added_at = -float("inf")
        self._sending_since: float | None = None
        self.waiting = 0
        """Records that the broker does not have yet."""

    @property
    def stuck_seconds(self) -> float:
        since = self._sending_since
        return time.monotonic() - since if since else 0.0

    def add(self, summary: Summary) -> None:
        with self._lock:
            self._next.summaries.append(summary)
            self.waiting += _records(summary)
        self._added_at = time.monotonic()

    def advance(self, now: float) -> None:
        """Everything before `now` has been added."""
        if (step := int(now * 1e6) // self._step_us) > self._until:
            self._until = step
            if self._claimed or self._next.summaries:
                self._loop.call_soon_threadsafe(self._wake.set)

    def stored(self, *relearn: str) -> Future[None]:
        """Done once the broker has all that was added before."""
        future: Future[None] = Future()
        future.set_running_or_notify_cancel()
        with self._lock:
            self._next.waiters.append(future)
            self._next.relearn += relearn
        self._loop.call_soon_threadsafe(self._wake.set)
        return future

    def retire(self) -> Future[None]:
        """Send what is left, and tell the engines not to wait for more."""
        self._added_at = -float("inf")
        return self.stored()

    async def run(self) -> None:
        while True:
            heed_cancellation()
            with suppress(TimeoutError):
                async with asyncio.timeout(self._broker.settings.patience_seconds / BEATS):
                    await self._wake.wait()
            self._wake.clear()
            began = time.monotonic()
            with self._lock:
                sent, self._next, until = self._next, _Round(), self._until
            active = began - self._added_at < IDLE_SECONDS
            # Under the event clock only records move time, so silence is what ends a claim.
            beats = self._wall and (active or self._claimed)
            if sent.summaries or sent.relearn or beats:
                self._claimed, self._sending_since = active, began
                claim = until if active or not self._wall else None
                messages = await asyncio.to_thread(self._pack, sent, claim)
                await asyncio.gather(*(self._send(*each) for each in messages.items()))
                self._sending_since = None
            with self._lock:
                self.waiting -= sum(map(_records, sent.summaries))
            for waiter in sent.waiters:
                waiter.set_result(None)
            await asyncio.sleep(began + ROUND_SECONDS - time.monotonic())

    def _pack(self, sent: _Round, until: int | None) -> dict[str, list[bytes]]:
        """Every engine hears of every exporter, or it would take an empty tick for a silent one."""
        whole = Summary.join(sent.summaries or [NOTHING])
        steps = max(1, len(np.unique(whole.heard["step"])))
        messages = {}
        for engine, cells in self.layout.deal(whole.cells, self._tick, steps).items():
            summary = Summary(cells, whole.heard, whole.exporters)
            parcel = Parcel(self._sender, 0, until, summary, tuple(sent.relearn))
            messages[engine] = [*parcel.messages(self._numbers, self._broker.most_bytes)]
        return messages

    async def _send(self, engine: str, messages: list[bytes]) -> None:
        broker = self._broker
        for message in messages:
            await broker.persist(partial(broker.store, broker.subject("flows", engine), message))


def _records(summary: Summary) -> int:
    return int(summary.heard["records"].sum())
