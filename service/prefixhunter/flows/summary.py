"""Summary: all that the engine is told about traffic."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from prefixhunter.flows.batch import Table, stack_by_exporter

STEPS_PER_TICK = 10
"""The engine decides this often within a tick, so that a blatant flood does not wait for it."""

IN, OUT = 0, 1

CELL = np.dtype(
    [
        # What is summed over.
        ("step", "i8"),  # stream time, in steps since the epoch
        ("leaf", "u8"),
        # The sums. Packets and bytes are scaled by the sampling rate.
        ("packets", "f8"),
        ("bytes", "f8"),
        ("flows", "f4"),  # as reported, which is what confidence rests on
        ("scaled_flows", "f4"),
        # One of the flows behind the sums, as evidence.
        ("remote", "u8"),  # a leaf's key
        ("low_bits", "u8"),  # of the inside IPv6 address
        ("interface", "u4"),
        ("seconds", "f4"),  # its duration; the sums count as a rate over this long
        ("local_port", "u2"),
        ("remote_port", "u2"),
        ("proto", "u1"),
        ("tcp_flags", "u1"),
        # Also summed over.
        ("exporter", "u2"),
        ("direction", "u1"),
        ("vector", "u1"),
        ("trusted", "?"),
    ],
    align=True,
)

HEARD = np.dtype(
    [
        ("step", "i8"),
        ("records", "i8"),
        ("outside", "i8"),  # records with neither address in a monitored prefix
        ("exporter", "u2"),
    ],
    align=True,
)


@dataclass(frozen=True, slots=True)
class Summary:
    """Sums by step, leaf, direction, vector and exporter, and who was heard from in each step.

    A key may stand in several cells, which add up: so joining summaries merges them, and the
    engine's decisions do not depend on how records were batched.
    """

    cells: Table
    heard: Table
    exporters: tuple[str, ...]
    """Names for the `exporter` columns."""

    @classmethod
    def join(cls, summaries: Sequence["Summary"]) -> "Summary":
        """One or more summaries as one."""
        if len(summaries) == 1:
            return summaries[0]
        names = [summary.exporters for summary in summaries]
        cells, exporters = stack_by_exporter([summary.cells for summary in summaries], names)
        heard, _ = stack_by_exporter([summary.heard for summary in summaries], names)
        return cls(cells, heard, exporters)
