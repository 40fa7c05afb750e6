"""Sets of records that came before their template, held for a while."""

from dataclasses import dataclass

import numpy as np

from prefixhunter.flows.batch import Table
from prefixhunter.flows.wire.arrivals import Arrivals
from prefixhunter.flows.wire.octets import PADDING
from prefixhunter.flows.wire.streams import IPFIX, Streams

HOLD_SECONDS = 60.0
"""Within what the wall clock accepts from any sender."""
HOLD_BYTES = 16 << 20
OVERHEAD_BYTES = 1024
"""What a held set costs beyond its own bytes."""
REMEMBERED_IDS = 16


@dataclass(frozen=True, slots=True, eq=False)
class _Held:
    template: tuple[int, int]
    received: float
    arrival: Table
    datagram: bytes


class Waiting:
    def __init__(self, streams: Streams) -> None:
        self.missing: dict[int, set[int]] = {}
        """For each stream, some of the template ids that it has used but not defined."""
        self._streams = streams
        self._by_age: dict[_Held, None] = {}
        self._by_template: dict[tuple[int, int], dict[_Held, None]] = {}
        self._bytes = 0

    def __len__(self) -> int:
        return len(self._by_age)

    def has_room(self) -> bool:
        return self._bytes < HOLD_BYTES

    def hold(self, arrivals: Arrivals, position: int, set_at: int, set_end: int) -> None:
        """Keep one set, as a datagram of its own."""
        arrival = arrivals.table[position : position + 1].copy()
        row = arrival[0]
        header = bytearray(arrivals.data[row["at"] : row["body"]])
        body = arrivals.data[set_at:set_end].tobytes()
        if row["version"] == IPFIX:
            header[2:4] = (len(header) + len(body)).to_bytes(2)
        row["at"], row["body"], row["size"] = 0, len(header), len(header) + len(body)
        stream, number = int(row["stream"]), int.from_bytes(body[:2])
        held = _Held((stream, number), row["received"], arrival, bytes(header) + body)
        self._by_age[held] = self._by_template.setdefault(held.template, {})[held] = None
        self._charge(held, 1)
        if len(missing := self.missing.setdefault(stream, set())) < REMEMBERED_IDS:
            missing.add(number)

    def release(self, stream: int, number: int) -> list[Arrivals]:
        """What waited for a template that has now come."""
        self.missing.get(stream, set()).discard(number)
        released = []
        for held in list(self._by_template.get((stream, number), ())):
            self._remove(held)
            data = np.frombuffer(bytearray(held.datagram + bytes(PADDING)), np.uint8)
            released.append(Arrivals(data, held.arrival))
        return released

    def expire(self, now: float) -> None:
        while self._by_age and (held := next(iter(self._by_age))).received < now - HOLD_SECONDS:
            self._remove(held)
            self._streams.exporters[self._streams.exporter_of(held.template[0])]["undecodable"] += 1

    def forget(self, streams: set[int]) -> None:
        for held in [held for held in self._by_age if held.template[0] in streams]:
            self._remove(held)
        self.missing = {key: ids for key, ids in self.missing.items() if key not in streams}

    def _remove(self, held: _Held) -> None:
        del self._by_age[held], self._by_template[held.template][held]
        if not self._by_template[held.template]:
            del self._by_template[held.template]
        self._charge(held, -1)

    def _charge(self, held: _Held, sign: int) -> None:
        cost = sign * (len(held.datagram) + OVERHEAD_BYTES)
        self._bytes += cost
        self._streams.table[held.template[0]]["held_bytes"] += cost
