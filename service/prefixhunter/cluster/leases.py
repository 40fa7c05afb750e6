"""Who should do each duty, and the lease that says who does."""

import time
from collections import Counter
from contextlib import suppress
from functools import lru_cache
from hashlib import blake2b

from nats.js.errors import KeyNotFoundError

from prefixhunter.cluster.broker import TRANSIENT, Broker

HEAD = "head"
"""The duty of merging the engines' reports, pooling their calibration, and alerting."""
TRUSTED_SHARE = 0.8
"""Of its time to live, a lease is relied on for this much, in case clocks run unevenly."""


@lru_cache(4)
def assign(engines: tuple[str, ...], detectors: frozenset[str]) -> dict[str, str]:
    """Rendezvous hashing with even loads: each node works out the same, and few duties move."""
    owners, load = {}, Counter[str]()
    least, spare = divmod(len(engines), len(detectors))
    for duty in (HEAD, *engines):
        free = [node for node in detectors if duty == HEAD or load[node] < least + bool(spare)]
        owner = owners[duty] = max(free, key=lambda n: blake2b(f"{n} {duty}".encode()).digest())
        load[owner] += duty != HEAD
        spare -= load[owner] > least and duty != HEAD
    return owners


class Lease:
    """A key in a bucket with a time to live, taken and renewed by compare-and-swap."""

    def __init__(self, broker: Broker, duty: str, node: str) -> None:
        self._broker, self._duty, self._node = broker, duty, node.encode()
        self.term = 0
        """The revision at which it was won."""
        self._revision = 0
        self._good_until = 0.0
        self._lapsed = False

    @property
    def is_unbroken(self) -> bool:
        """Whether nobody else can have held it since it was won. Any thread may ask."""
        return not self._lapsed and time.monotonic() < self._good_until

    async def renew(self) -> bool:
        """Take or keep it. False if another node has it; a broker in trouble gives no verdict."""
        bucket, asked_at = self._broker.leases, time.monotonic()
        with suppress(*TRANSIENT):
            try:
                entry = await bucket.get(self._duty)
            except KeyNotFoundError:
                self._revision = await bucket.create(self._duty, self._node)
            else:
                if entry.value != self._node:
                    self._lapsed = True
                    return False
                self._revision = await bucket.update(self._duty, self._node, entry.revision)
            self._lapsed = bool(self.term) and not self.is_unbroken
            self.term = self.term or self._revision
            self._good_until = asked_at + TRUSTED_SHARE * self._broker.lease_seconds
        return True

    async def release(self) -> None:
        if self.is_unbroken:
            self._lapsed = True
            with suppress(*TRANSIENT):
                await self._broker.leases.delete(self._duty, self._revision)
