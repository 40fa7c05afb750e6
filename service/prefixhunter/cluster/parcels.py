"""Parcel: what an ingest node sends to one engine, and how it lies in a message."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import orjson

from prefixhunter.cluster.packing import compress, decompress
from prefixhunter.flows.batch import Table
from prefixhunter.flows.summary import CELL, HEARD, Summary

NOTHING = Summary(np.zeros(0, CELL), np.zeros(0, HEARD), ())


@dataclass(frozen=True, slots=True)
class Parcel:
    sender: str
    """New for each run of a node."""
    number: int = 0
    """Rises with each of the sender's parcels, so that one sent twice is known."""
    until: int | None = None
    """The sender has nothing more before this step. None if it is taking no records."""
    summary: Summary = NOTHING
    relearn: tuple[str, ...] = ()
    """Prefixes whose present traffic the operator has declared normal."""

    def pack(self) -> bytes:
        """Column by column, which compresses to half of what rows do and leaves out padding."""
        cells, heard = self.summary.cells, self.summary.heard
        head = [self.sender, self.number, self.until, self.relearn, self.summary.exporters]
        line = orjson.dumps([*head, len(cells), len(heard)], option=orjson.OPT_APPEND_NEWLINE)
        columns = [t[name].tobytes() for t in (cells, heard) if len(t) for name in _names(t)]
        return compress(b"".join([line, *columns]))

    @classmethod
    def unpack(cls, packed: bytes) -> "Parcel":
        raw = decompress(packed)
        at = raw.index(b"\n") + 1
        sender, number, until, relearn, exporters, *sizes = orjson.loads(raw[:at])
        cells, heard = np.empty(sizes[0], CELL), np.empty(sizes[1], HEARD)
        for table in (cells, heard):
            for name in _names(table) if len(table) else ():
                table[name] = column = np.frombuffer(raw, table.dtype[name], len(table), at)
                at += column.nbytes
        return cls(sender, number, until, Summary(cells, heard, tuple(exporters)), tuple(relearn))

    def messages(self, numbers: Iterator[int], most_bytes: int) -> Iterator[bytes]:
        """As numbered parcels that each fit a message. Only the last one moves the clock."""
        summary = self.summary
        rows = len(summary.cells) + len(summary.heard)
        # Rows compress to well under half their size, so a first try mostly fits.
        if rows * CELL.itemsize < 2 * most_bytes or rows <= 2:
            packed = replace(self, number=next(numbers)).pack()
            if len(packed) <= most_bytes or rows <= 2:
                yield packed
                return
        cells, heard = (np.array_split(table, 2) for table in (summary.cells, summary.heard))
        first, second = (Summary(cells[n], heard[n], summary.exporters) for n in (0, 1))
        waiting = Parcel(self.sender, until=None if self.until is None else 0, summary=first)
        yield from waiting.messages(numbers, most_bytes)
        yield from replace(self, summary=second).messages(numbers, most_bytes)


def _names(table: Table) -> tuple[str, ...]:
    return table.dtype.names or ()
