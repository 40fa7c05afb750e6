"""FlowBatch: flow records in one NumPy table, whatever format they arrived in."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

Table = NDArray[Any]
"""A structured array: `table["packets"]` is a column, and a kernel takes it as one argument."""

V4_MAPPED = 0xFFFF << 32
"""An IPv4 address is held as ::ffff:a.b.c.d: `hi` is 0 and `lo` is this plus the address."""

RECORD = np.dtype(
    [
        ("src_hi", "u8"),  # an absent address is 0 in both halves
        ("src_lo", "u8"),
        ("dst_hi", "u8"),
        ("dst_lo", "u8"),
        ("start", "f8"),  # epoch seconds; NaN when absent
        ("end", "f8"),
        ("packets", "u8"),  # as sampled; 0 when absent
        ("bytes", "u8"),
        ("sampling_rate", "u4"),  # at least 1
        ("flows", "u4"),  # at least 1
        ("in_if", "u4"),
        ("out_if", "u4"),
        ("src_port", "u2"),
        ("dst_port", "u2"),
        ("exporter", "u2"),  # an index into FlowBatch.exporters
        ("proto", "u1"),  # 0 when absent
        ("tcp_flags", "u1"),
        ("fragment", "?"),
        ("trusted", "?"),  # from an allow-listed exporter or an authenticated sender
    ],
    align=True,
)


def _opaque(table: Table) -> Table:
    """NumPy copies structured rows field by field, and opaque ones many times faster."""
    return table.view(f"V{table.dtype.itemsize}")


def take(table: Table, which: NDArray[Any]) -> Table:
    """The rows that a mask or an array of indexes selects."""
    rows: Table = _opaque(table)[which]
    return rows.view(table.dtype)


def stack(tables: Sequence[Table]) -> Table:
    """One or more tables of one dtype, end to end, as a new table."""
    return np.concatenate([_opaque(table) for table in tables]).view(tables[0].dtype)


def stack_by_exporter(
    tables: Sequence[Table], names: Sequence[tuple[str, ...]]
) -> tuple[Table, tuple[str, ...]]:
    """Stack tables whose `exporter` columns index different lists of names."""
    rows = stack(tables)
    if all(own == names[0] for own in names):
        return rows, names[0]
    index: dict[str, int] = {}
    renumber = np.array([index.setdefault(name, len(index)) for own in names for name in own])
    firsts = np.cumsum([0, *map(len, names[:-1])])
    rows["exporter"] = renumber[rows["exporter"] + np.repeat(firsts, [len(t) for t in tables])]
    return rows, tuple(index)


@dataclass(frozen=True, slots=True)
class FlowBatch:
    """Valid records, in order of arrival."""

    rows: Table
    exporters: tuple[str, ...] = ("",)
    """Names for the `exporter` column. The empty name is a record that names no exporter."""

    def __len__(self) -> int:
        return len(self.rows)

    @classmethod
    def blank(cls, size: int, exporters: tuple[str, ...] = ("",)) -> "FlowBatch":
        """`size` records in which every column is absent or at its default."""
        rows = np.zeros(size, RECORD)
        rows["start"] = rows["end"] = np.nan
        rows["sampling_rate"] = rows["flows"] = 1
        return cls(rows, exporters)

    @classmethod
    def join(cls, batches: Sequence["FlowBatch"]) -> "FlowBatch":
        """Several batches as one, in order."""
        if len(batches) <= 1:
            return batches[0] if batches else cls.blank(0)
        return cls(*stack_by_exporter([b.rows for b in batches], [b.exporters for b in batches]))

    def select(self, which: NDArray[Any]) -> "FlowBatch":
        """The records that a mask or an array of indexes selects."""
        return FlowBatch(take(self.rows, which), self.exporters)


@dataclass(frozen=True, slots=True)
class Parsed:
    """What a reader made of some input."""

    batch: FlowBatch
    rejected: int = 0
    errors: list[str] = field(default_factory=list)
    """The first few causes, such as `line 12: dst_addr "10.0.0.300" is not an address`."""


class UnreadableInput(ValueError):
    """Nothing in the input could be used. The message says why, and what to do."""

    def __init__(self, message: str, rejected: int = 1) -> None:
        """An input whose rows could not be told apart counts as one `rejected` row."""
        super().__init__(message)
        self.rejected = rejected


class InputTooLarge(UnreadableInput):
    """The input is past a stated limit of size or nesting."""
