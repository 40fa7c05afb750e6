"""The templates that each stream has announced, under a cap."""

from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache

import numpy as np

from prefixhunter.flows.batch import Table, stack
from prefixhunter.flows.wire.elements import NETFLOW5, PLAN, UNUSABLE, Template, plan
from prefixhunter.flows.wire.lookup import Key, Lookup
from prefixhunter.flows.wire.streams import Streams

ANY_PORT = -1
TEMPLATES_PER_EXPORTER = 4096
NETFLOW5_PLAN = 0

_plan = lru_cache(maxsize=256)(plan)


class Templates:
    """Keyed by (stream, template id, source port).

    NAT and restarts change an exporter's port, so a template serves any port. Only when two ports
    of one address define an id differently does each keep its own.
    """

    def __init__(self, streams: Streams, limit: int) -> None:
        self.plans: Table = _plan(NETFLOW5).reshape(1).copy()
        self.rows = Lookup()
        """The row of `plans` for each key."""
        self.digests = Lookup()
        """For (stream, hash of a template set, port): the generation at which it was no news."""
        self._streams = streams
        self._limit = limit
        self._owned: defaultdict[int, dict[Key, tuple[Template, int]]] = defaultdict(dict)
        self._free: list[int] = []

    def __iter__(self) -> Iterator[tuple[Key, Template, int]]:
        """Each key, its template and the port that it came from."""
        return ((key, *entry) for owned in self._owned.values() for key, entry in owned.items())

    def count(self, exporter: int) -> int:
        return len(self._owned[exporter])

    def define(self, stream: int, number: int, port: int, template: Template) -> None:
        """Raises ValueError for a template that no record could follow."""
        owned = self._owned[self._streams.exporter_of(stream)]
        shared, own = (stream, number, ANY_PORT), (stream, number, port)
        previous, previous_port = owned.get(shared, (template, port))
        if previous != template and previous_port != port:
            self.store((stream, number, previous_port), previous, previous_port)
            self.store(own, template, port)
        elif own in owned:
            self.store(own, template, port)
        self.store(shared, template, port)

    def store(self, key: Key, template: Template, port: int) -> None:
        if _plan(template)["use"] == UNUSABLE:
            raise ValueError(f"template {key[1]} describes no record")
        owned = self._owned[self._streams.exporter_of(key[0])]
        if key not in owned:
            if len(owned) >= TEMPLATES_PER_EXPORTER:
                self._remove(next(iter(owned)))
            elif len(self.rows.entries) >= self._limit:
                greediest = max(self._owned.values(), key=len)
                self._remove(next(iter(greediest)))
            self.rows.put(key, self._free_row())
        if owned.pop(key, (None,))[0] != template:
            self.plans[self.rows.entries[key]] = _plan(template)
            self._streams.table[key[0]]["generation"] += 1
            self._streams.table[key[0]]["contested"] |= key[2] != ANY_PORT
        owned[key] = template, port

    def note(self, stream: int, digest: int, port: int) -> None:
        """Let the kernel pass over this set until one of the stream's templates changes."""
        if len(self.digests.entries) >= 2 * self._limit:
            self.digests = Lookup()
        state = self._streams.table[stream]
        key = stream, digest, port if state["contested"] else ANY_PORT
        self.digests.put(key, int(state["generation"]))

    def forget(self, streams: set[int]) -> None:
        for key in [key for key in self.rows.entries if key[0] in streams]:
            self._remove(key)
        self.digests = Lookup()

    def _remove(self, key: Key) -> None:
        del self._owned[self._streams.exporter_of(key[0])][key]
        self._free.append(self.rows.entries[key])
        self.rows.remove(key)
        self._streams.table[key[0]]["generation"] += 1

    def _free_row(self) -> int:
        if not self._free:
            size = len(self.plans)
            self.plans = stack([self.plans, np.zeros(size, PLAN)])
            self._free = list(range(size, 2 * size))
        return self._free.pop()
