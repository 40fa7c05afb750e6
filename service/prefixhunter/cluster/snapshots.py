"""A duty's latest state, in the broker's object store."""

import asyncio
import time
from collections.abc import Mapping
from contextlib import suppress
from io import BytesIO

from nats.js.errors import NotFoundError

from prefixhunter.cluster.broker import TRANSIENT, Broker
from prefixhunter.cluster.packing import pack_arrays, unpack_arrays
from prefixhunter.flows.batch import Table

SECONDS_PER_MEGABYTE = 10
LOAD_SECONDS = 3.0
"""For the first try. Each further one gets twice as long, in case the snapshot is large."""


class SharedSnapshots:
    """A snapshot names its own place in the streams, so even a deposed owner's is sound."""

    def __init__(self, broker: Broker, duty: str, longest_seconds: float = 60) -> None:
        self._broker, self._duty, self._longest_seconds = broker, duty, longest_seconds
        self._megabytes = 0.0
        self._saving: asyncio.Task[None] | None = None
        self._saved_at = time.monotonic()

    @property
    def is_old(self) -> bool:
        """A small snapshot is cheap to renew, and shortens the next owner's replay."""
        seconds = min(SECONDS_PER_MEGABYTE * max(self._megabytes, 1), self._longest_seconds)
        return time.monotonic() - self._saved_at >= seconds

    @property
    def is_idle(self) -> bool:
        return self._saving is None or self._saving.done()

    async def load(self) -> dict[str, Table] | None:
        patience = LOAD_SECONDS / 2

        async def attempt() -> bytes:
            nonlocal patience
            patience, file = 2 * patience, BytesIO()
            with suppress(NotFoundError):
                await asyncio.wait_for(self._broker.snapshots.get(self._duty, file), patience)
            return file.getvalue()

        packed = await self._broker.persist(attempt)
        return await asyncio.to_thread(unpack_arrays, packed) if packed else None

    def save(self, arrays: Mapping[str, Table]) -> None:
        """In the background. After a failure the one before stands, and the next is due at once."""

        async def upload() -> None:
            try:
                packed = await asyncio.to_thread(pack_arrays, arrays)
                self._megabytes = len(packed) / 1e6
                await self._broker.snapshots.put(self._duty, packed)
            except TRANSIENT as error:
                self._broker.faults.note(f"did not store a snapshot: {error}", LOAD_SECONDS)
                await asyncio.sleep(LOAD_SECONDS)
                self._saved_at = -float("inf")

        self._saving, self._saved_at = asyncio.create_task(upload()), time.monotonic()

    async def settle(self) -> None:
        """Let a save finish, so that it does not pull a snapshot from under the next owner."""
        if self._saving:
            await asyncio.wait([self._saving], timeout=LOAD_SECONDS)
            self._saving.cancel()
