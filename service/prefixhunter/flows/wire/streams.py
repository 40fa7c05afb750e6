"""Who sent each datagram: exporters, their streams, their clocks and their sequence numbers.

A stream is one protocol and one observation domain (source id, engine, sub-agent) of an exporter.
"""

from collections import Counter
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from prefixhunter.flows.batch import V4_MAPPED, Table
from prefixhunter.flows.wire.arrivals import Arrivals, address_text, halves
from prefixhunter.flows.wire.lookup import ABSENT, Cells, Key, Lookup, find
from prefixhunter.flows.wire.octets import Octets, read
from prefixhunter.flows.wire.settings import WireSettings
from prefixhunter.kernel import borrowing, inlined, prefetch

V5, V9, IPFIX, SFLOW = 5, 9, 10, 1
PROTOCOLS = {V5: "netflow5", V9: "netflow9", IPFIX: "ipfix", SFLOW: "sflow"}

STREAMS_PER_EXPORTER = 256
"""A chassis has a stream for each line card and address family."""
MEAN_STREAMS = 16
REFUSALS_PER_BATCH = 16
"""After this many, a batch's other new streams are refused without asking Python."""
FORGET_SECONDS = 3600.0
"""At the cap, exporters that are silent for this long make room."""
CLOCK_SLACK_SECONDS = 2.0
"""Headers give whole seconds."""
DOUBT_SECONDS = 5.0
"""Datagrams that turn late are a backlog for this long; after that, the clock is slow."""
RESTART_JUMP = 1 << 24
"""A sequence number that jumps further has been reset."""

UNRECOGNISED, DENIED, OVER_LIMIT = range(3)
REFUSAL = np.dtype([("count", "i8"), ("source_hi", "i8"), ("source_lo", "i8")])

EXPORTER = np.dtype(
    [(name, "f8") for name in ("heard", "offset")]
    + [
        (name, "i8")
        for name in (
            *("datagrams", "records", "malformed", "skipped", "implausible", "undecodable"),
            *("gaps", "rate", "origin", "absurd_rate", "sole_rate", "default_rate"),
        )
    ]
)
STREAM = np.dtype(
    [(name, "f8") for name in ("offset", "exported", "doubted")]
    + [
        (name, "i8")
        for name in (
            *("exporter", "allowed_hi", "allowed_lo", "port", "sequence", "units", "boot_ms"),
            *("rate", "by_interface", "generation", "contested", "held_bytes"),
        )
    ]
)


@inlined
def _read_header(data: Octets, arrival: Table) -> tuple[int, int, int, int]:
    """Returns the version (0 if there is none), the exporter's address and the domain."""
    at, size = int(arrival["at"]), int(arrival["size"])
    hi, lo = int(arrival["source_hi"]), int(arrival["source_lo"])
    version = read(data, at, 2) if size >= 16 else -1
    if version == V5 and size >= 24:
        arrival["exported"] = read(data, at + 8, 4) + read(data, at + 12, 4) % 10**9 / 1e9
        arrival["sequence"], arrival["body"] = read(data, at + 16, 4), at + 24
        return V5, hi, lo, read(data, at + 20, 2)
    if version == V9 and size >= 20:
        arrival["exported"] = read(data, at + 8, 4)
        arrival["sequence"], arrival["body"] = read(data, at + 12, 4), at + 20
        return V9, hi, lo, read(data, at + 16, 4)
    if version == IPFIX:
        arrival["exported"] = read(data, at + 4, 4)
        arrival["sequence"], arrival["body"] = read(data, at + 8, 4), at + 16
        return IPFIX, hi, lo, read(data, at + 12, 4)
    if version == 0 and read(data, at + 2, 2) == 5 and read(data, at + 4, 4) <= 2:
        family = read(data, at + 4, 4)
        after = at + 8 + 4 * family * family  # the agent's address has 0, 4 or 16 bytes
        if after + 16 <= at + size:
            if family == 1 and 0 < read(data, at + 8, 1) != 127:
                hi, lo = 0, V4_MAPPED | read(data, at + 8, 4)
            elif family == 2 and read(data, at + 8, 8) != 0:
                hi, lo = read(data, at + 8, 8), read(data, at + 16, 8)
            arrival["exported"] = arrival["received"]
            arrival["sequence"], arrival["body"] = read(data, after + 4, 4), after + 16
            return SFLOW, hi, lo, read(data, after, 4)
    return 0, hi, lo, 0


@inlined
def _anchor(stream: Table, arrival: Table) -> None:
    """Place the export on our clock: at its receipt, unless the datagram is part of a backlog."""
    exported, received = arrival["exported"], arrival["received"]
    arrival["anchor"] = received
    delayed = received - exported > stream["offset"] + CLOCK_SLACK_SECONDS
    if delayed and exported == stream["exported"]:
        return
    if delayed and 0 < stream["exported"] < exported:
        if stream["doubted"] == 0:
            stream["doubted"] = received
        if received - stream["doubted"] < DOUBT_SECONDS:
            arrival["anchor"] = exported + stream["offset"]
            return
    stream["offset"], stream["exported"], stream["doubted"] = received - exported, exported, 0.0


@borrowing
def _identify(
    data: Octets,
    arrivals: Table,
    first: int,
    known: Cells,
    streams: Table,
    exporters: Table,
    allowed: NDArray[np.int64],
    refusals: Table,
    sizes: NDArray[np.int64],
    full: bool,
) -> tuple[int, int, int, int]:
    """Stops at a datagram of a new stream. Returns its position and its key."""
    for position in range(first, len(arrivals)):
        arrival = arrivals[position]
        prefetch(data, arrivals[min(position + 8, len(arrivals) - 1)]["at"], 0)
        version, hi, lo, domain = _read_header(data, arrival)
        source_hi, source_lo = arrival["source_hi"], arrival["source_lo"]
        number = find(known, hi, lo, version << 32 | domain)
        welcome = len(allowed) == 0 or (
            number >= 0
            and streams[number]["allowed_hi"] == source_hi
            and streams[number]["allowed_lo"] == source_lo != 0
        )
        for n in range(0 if welcome else len(allowed)):
            if (source_hi ^ allowed[n, 0]) & allowed[n, 2] == 0:
                welcome = welcome or (source_lo ^ allowed[n, 1]) & allowed[n, 3] == 0
        if welcome and version and number < 0 and not full:
            return position, hi, lo, version << 32 | domain
        if not welcome or number < 0:
            refusal = refusals[DENIED if not welcome else OVER_LIMIT if version else UNRECOGNISED]
            refusal["count"] += 1
            refusal["source_hi"], refusal["source_lo"] = source_hi, source_lo
            continue
        stream = streams[number]
        stream["allowed_hi"], stream["allowed_lo"] = source_hi, source_lo
        arrival["version"], arrival["stream"], arrival["units"] = (
            version,
            number,
            version in (V9, SFLOW),
        )
        sizes[int(version == SFLOW)] += arrival["size"]
        _anchor(stream, arrival)
        exporter = exporters[stream["exporter"]]
        exporter["datagrams"] += 1
        exporter["heard"], exporter["offset"] = arrival["received"], stream["offset"]
    return len(arrivals), 0, 0, 0


@borrowing
def _account(arrivals: Table, streams: Table, exporters: Table) -> None:
    for arrival in arrivals:
        if arrival["version"]:
            stream = streams[arrival["stream"]]
            exporter = exporters[stream["exporter"]]
            exporter["malformed"] += arrival["malformed"]
            # Exporters differ on whether the number includes this datagram's own records.
            step = (arrival["sequence"] - stream["sequence"]) & 0xFFFFFFFF
            usual = max(stream["units"], arrival["units"])
            exporter["gaps"] += (
                stream["port"] == arrival["port"] + 1 and usual < step < RESTART_JUMP
            )
            stream["sequence"], stream["units"] = arrival["sequence"], arrival["units"]
            stream["port"] = arrival["port"] + 1  # so that 0 is none yet


def _mask(length: int) -> tuple[int, int]:
    return -1 << max(0, 64 - length) if length else 0, -1 << 128 - length if length > 64 else 0


class Streams:
    """The capped tables of exporters and streams. `forgotten` hears of each stream dropped."""

    def __init__(self, settings: WireSettings, forgotten: Callable[[set[int]], None]) -> None:
        self.exporters: Table = np.zeros(settings.max_exporters, EXPORTER)
        self.table: Table = np.zeros(settings.max_exporters * MEAN_STREAMS, STREAM)
        self.refusals: Table = np.zeros(3, REFUSAL)
        self.names: tuple[str, ...] = ()
        """By row of `exporters`. A row that was given up has the empty name."""
        self.known = Lookup()
        self._rows: dict[str, int] = {}
        self._sizes: Counter[int] = Counter()
        self._free: list[int] = []
        self._forgotten = forgotten
        self._swept = -np.inf
        self.configure(settings)

    def configure(self, settings: WireSettings) -> None:
        self._settings = settings
        allowed = [
            (*halves(str(net.network_address)), *_mask(128 - net.max_prefixlen + net.prefixlen))
            for net in settings.allow
        ]
        self._allowed = np.array(allowed, np.int64).reshape(-1, 4)
        live = list(self.known.entries.values())
        self.table["allowed_hi"][live] = self.table["allowed_lo"][live] = 0
        for name, row in self._rows.items():
            self.exporters[row]["default_rate"] = self._default_rate(name)

    def identify(self, arrivals: Arrivals) -> list[int]:
        """Fill in each datagram's header and stream. Returns the bytes of NetFlow and of sFlow."""
        sizes = np.zeros(2, np.int64)
        position, end, refused = 0, len(arrivals.table), 0
        while position < end:
            tables = self.known.cells, self.table, self.exporters, self._allowed, self.refusals
            full = refused >= REFUSALS_PER_BATCH
            position, hi, lo, kind = _identify(
                arrivals.data, arrivals.table, position, *tables, sizes, full
            )
            if position == end:
                break
            if (hi, lo, kind) in self.known.entries:  # else this loop would never end
                raise RuntimeError("the compiled decoders are stale: delete their __pycache__")
            if self.add((hi, lo, kind), arrivals.table[position]["received"]) < 0:
                _identify(
                    arrivals.data, arrivals.table[: position + 1], position, *tables, sizes, True
                )
                position, refused = position + 1, refused + 1
        return [int(size) for size in sizes]

    def account(self, arrivals: Arrivals) -> None:
        """After decoding: count malformed datagrams and sequence gaps."""
        _account(arrivals.table, self.table, self.exporters)

    def _has_room(self) -> bool:
        return len(self._rows) < len(self.exporters) and len(self.known.entries) < len(self.table)

    def add(self, key: Key, now: float) -> int:
        """The number of a stream, which is made if need be. ABSENT at a cap."""
        if key in self.known.entries:
            return self.known.entries[key]
        if not self._has_room() and now - self._swept > 60:
            self._swept = now
            self._forget(now - FORGET_SECONDS)
        name = address_text(key[0], key[1])
        if len(self.known.entries) == len(self.table):
            return ABSENT
        if name not in self._rows:
            if len(self._rows) == len(self.exporters):
                return ABSENT
            row = self._rows[name] = (*self.names, "").index("")
            self.names = (*self.names[:row], name, *self.names[row + 1 :])
            self.exporters[row]["default_rate"] = self._default_rate(name)
            self.exporters[row]["heard"] = now
        row = self._rows[name]
        if self._sizes[row] == STREAMS_PER_EXPORTER:
            return ABSENT
        self._sizes[row] += 1
        number = self._free.pop() if self._free else len(self.known.entries)
        self.table[number]["exporter"] = row
        self.known.put(key, number)
        return number

    def exporter_of(self, stream: int) -> int:
        return int(self.table[stream]["exporter"])

    def _default_rate(self, name: str) -> int:
        own = self._settings.of(name)
        return (
            own.sampling_rate or own.default_sampling_rate or self._settings.default_sampling_rate
        )

    def _forget(self, before: float) -> None:
        silent = {row for row in self._rows.values() if self.exporters[row]["heard"] < before}
        gone = {k: n for k, n in self.known.entries.items() if self.exporter_of(n) in silent}
        self._forgotten(set(gone.values()))
        for key, number in gone.items():
            self.known.remove(key)
            self.table[number] = 0
            self._free.append(number)
        for row in silent:
            del self._rows[self.names[row]], self._sizes[row]
            self.exporters[row] = 0
        self.names = tuple("" if row in silent else name for row, name in enumerate(self.names))
