"""A node's life in the cluster, on an event loop of its own."""

import asyncio
import logging
import socket
import threading
import time
from collections.abc import Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack
from functools import partial
from typing import Any, TypeVar

from nats.aio.msg import Msg

from prefixhunter.cluster import sums
from prefixhunter.cluster.broker import START_SECONDS, Broker, Charter, heed_cancellation, new_id
from prefixhunter.cluster.faults import Faults
from prefixhunter.cluster.head_duty import HeadDuty
from prefixhunter.cluster.layout import TOP, Layout, named
from prefixhunter.cluster.leases import HEAD, Lease, assign
from prefixhunter.cluster.logs import Deposed
from prefixhunter.cluster.mirror import Mirror
from prefixhunter.cluster.outbox import Outbox
from prefixhunter.cluster.roster import Presence, Progress, Roster
from prefixhunter.cluster.shard import Shard
from prefixhunter.cluster.shard_duty import ShardDuty
from prefixhunter.cluster.views import NodeStatus
from prefixhunter.detect.views import EngineView
from prefixhunter.outputs.dispatch import Outputs
from prefixhunter.outputs.webhook import generated_secret
from prefixhunter.settings import Settings
from prefixhunter.store.incidents import IncidentStore

log = logging.getLogger(__name__)
T = TypeVar("T")

BROADCAST_SECONDS = 0.5
LOOK_SECONDS = 0.2
"""How often a detector looks whether a duty has become its own, or another's."""
RENEWALS = 5
"""In a lease's time to live."""


class Member:
    """The coroutines belong to its loop, which `call` reaches from other threads."""

    def __init__(self, settings: Settings) -> None:
        self.settings, self.id = settings, f"{socket.gethostname()[:40]}-{new_id()}"
        self.layout = Layout(settings.networks, settings.cluster.shards)
        self.accepted: Callable[[], int] = lambda: 0
        self._duties: dict[str, ShardDuty | HeadDuty] = {}
        self._keepers: list[asyncio.Task[None]] = []
        self.faults = Faults("the node")
        self._available = False
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="cluster", daemon=True)
        self._engines = ThreadPoolExecutor(1, "engines")
        self._running = AsyncExitStack()

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        self.call(self._leave())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()
        self._engines.shutdown()

    def call(self, work: Coroutine[Any, Any, T]) -> T:
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()

    async def connect(self) -> Charter:
        """Raises OSError or ValueError."""
        settings = self.settings
        self.broker = Broker(settings.nats, settings.cluster)
        self._running.push_async_callback(self.broker.close)
        await self.broker.open(self.layout.engines)
        own = Charter(
            id=new_id(),
            tick=settings.tick,
            clock=settings.clock,
            shards=settings.cluster.shards,
            webhook_secret=generated_secret(None),
        )
        return await self.broker.agree(own)

    async def join(self, store: IncidentStore) -> None:
        """On return the store is up to date, and it is known who else is there."""
        settings, began = self.settings, time.monotonic()
        self.roster, self.mirror = Roster(self.broker.lease_seconds), Mirror(self.broker, store)
        wall = settings.clock == "wall"
        self.outbox = Outbox(self.broker, self.id, self.layout, settings.tick, wall=wall)
        await self._running.enter_async_context(self.broker.listening("presence", self._hear))
        for work in (self.mirror.run, self.outbox.run, self._broadcast):
            self._running.push_async_callback(_cancel, asyncio.create_task(self._forever(work)))
        await self.mirror.catch_up()
        await asyncio.sleep(began + 1.2 * BROADCAST_SECONDS - time.monotonic())

    async def take_duties(self, new_outputs: Callable[[], Outputs]) -> None:
        self._new_outputs, self._available = new_outputs, True
        await self._announce()
        duties = (HEAD, *self.layout.engines)
        self._keepers = [asyncio.create_task(self._forever(partial(self._keep, d))) for d in duties]

    async def hand_over(self) -> None:
        self._available = False
        await self._drop_duties()
        await self._announce()

    async def prepare(self, settings: Settings) -> None:
        """All of a reload that can fail."""
        engines = Layout(settings.networks, settings.cluster.shards).engines
        try:
            await asyncio.wait_for(self.broker.make_flow_streams(engines), START_SECONDS)
        except TimeoutError:
            raise OSError("the broker does not answer") from None

    async def reconfigure(self, settings: Settings) -> None:
        """The duties start again from their snapshots, which fit any list of networks."""
        layout = Layout(settings.networks, settings.cluster.shards)
        await self._drop_duties()
        self.settings, self.layout, self.outbox.layout = settings, layout, layout
        if self._available:
            await self.take_duties(self._new_outputs)

    def wake_outputs(self) -> None:
        head = self._duties.get(HEAD)
        if isinstance(head, HeadDuty) and (outputs := head.outputs):
            outputs.wake()

    def view(self) -> EngineView:
        progress = self.roster.progress
        top, *shards = (progress.get(name, Progress()).view for name in (TOP, *self.layout.blocks))
        return sums.view_of(top, shards, *self.mirror.latest)

    def refusal(self) -> str | None:
        """Why senders that can try again should."""
        if self.outbox.stuck_seconds > self.broker.lease_seconds:
            return "the broker is taking no records"
        if any(self.roster.progress.get(e, Progress()).crowded for e in self.layout.engines):
            return "the detectors are behind"
        return None

    def problems(self) -> list[str]:
        parts = (self.faults, self.broker.faults, self.mirror.faults, *self._duties.values())
        return [problem for part in parts for problem in part.problems()]

    async def _forever(self, work: Callable[[], Coroutine[Any, Any, None]]) -> None:
        while True:
            with self.faults:
                await work()
            await asyncio.sleep(1)

    async def _hear(self, message: Msg) -> None:
        self.roster.hear(Presence.unpack(message.data))

    async def _broadcast(self) -> None:
        while True:
            await self._announce()
            await asyncio.sleep(BROADCAST_SECONDS)

    async def _announce(self) -> None:
        engines, alerting = {}, None
        for name, duty in self._duties.items():
            if isinstance(duty, HeadDuty):
                alerting = duty.alerting()
            elif duty.progress:
                engines[name] = duty.progress
        status = NodeStatus(
            id=self.id,
            role=self.settings.role or "ingest",
            duties=(*engines, *([HEAD] if alerting else [])),
            records_accepted=self.accepted(),
            problems=tuple(self.problems()),
        )
        presence = Presence(
            status=status,
            networks=self.layout.digest,
            available=self._available,
            engines=engines,
            alerting=alerting,
        )
        self.roster.hear(presence)
        await self.broker.broadcast("presence", presence.pack())

    def _is_mine(self, duty: str) -> bool:
        others = {presence.status.id for presence in self.roster.present() if presence.available}
        return assign(tuple(self.layout.engines), frozenset({*others, self.id}))[duty] == self.id

    async def _keep(self, duty: str) -> None:
        while True:
            heed_cancellation()
            lease = Lease(self.broker, duty, self.id)
            if self._is_mine(duty) and await lease.renew() and lease.is_unbroken:
                log.info("taking over %s", named(duty))
                work = asyncio.create_task(self._perform(duty, lease))
                try:
                    await self._hold(duty, lease, work)
                finally:
                    await _cancel(work)
                    self._duties.pop(duty, None)
                    await lease.release()
                    log.info("gave up %s", named(duty))
            await asyncio.sleep(LOOK_SECONDS)

    async def _hold(self, duty: str, lease: Lease, work: asyncio.Task[None]) -> None:
        """An engine may outlast its lease while the broker elects a leader: its log is fenced.
        Nothing fences a webhook or a router, so the head stops as soon as it is in doubt."""
        renewed_at = time.monotonic()
        while not work.done() and self._is_mine(duty) and (duty != HEAD or lease.is_unbroken):
            heed_cancellation()
            await asyncio.sleep(LOOK_SECONDS)
            if time.monotonic() - renewed_at >= self.broker.lease_seconds / RENEWALS:
                renewed_at = time.monotonic()
                if not await lease.renew():
                    return

    async def _perform(self, name: str, lease: Lease) -> None:
        settings, layout, broker, mirror = self.settings, self.layout, self.broker, self.mirror
        with self.faults:
            try:
                if name == HEAD:
                    head = self._duties[name] = HeadDuty(
                        broker, mirror, self.roster, settings.detection, layout, self._new_outputs
                    )
                    return await head.run(lease)
                patience, wall = settings.cluster.patience_seconds, settings.clock == "wall"
                blank = partial(Shard, name, settings.detection, layout, patience, wall=wall)
                shard = self._duties[name] = ShardDuty(
                    broker, mirror, self._engines, blank, settings.snapshot_seconds
                )
                return await shard.run(name, lease.term)
            except Deposed:
                return log.warning("another detector has taken %s", named(name))
        await asyncio.sleep(1)  # before it fails again
        return None

    async def _drop_duties(self) -> None:
        keepers, self._keepers = self._keepers, []
        await asyncio.gather(*map(_cancel, keepers))

    async def _leave(self) -> None:
        await self._drop_duties()
        await self._running.aclose()
        await asyncio.gather(*map(_cancel, asyncio.all_tasks() - {asyncio.current_task()}))


async def _cancel(task: asyncio.Task[Any]) -> None:
    task.cancel()
    await asyncio.wait([task])
