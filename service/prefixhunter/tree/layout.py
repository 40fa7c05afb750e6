"""How the tree's series lie in memory.

A series is one node's traffic in one direction and vector (together, a lane). Nodes are stored at
every fourth height and at the roots; the rest are summed on demand. A series has the same slot in
every table here and in the detector's.
"""

from typing import Any

import numpy as np

from prefixhunter.flows.batch import Table
from prefixhunter.flows.vectors import VECTORS

STRIDE = 4
RECENT = 16
"""Samples that every series keeps. Busy ones keep more, in the pool."""

FLOWS, PACKETS, BYTES, SCALED_FLOWS = range(4)
METRICS = 3
LANES = 2 * len(VECTORS)
FREE = 255
"""The height of an unused slot."""

COUNTER = np.dtype(
    [
        ("first", "u8"),
        ("sums", "f8", 4),  # of the open tick
        ("exporters", "u8"),  # a bit for each exporter that fed it, modulo 64
        ("parent", "i4"),  # -1 at a root
        ("trigger", "f4", 2),  # flows and packets past which the watch looks before the tick ends
        ("height", "u1"),
        ("lane", "u1"),
    ],
    align=True,
)
"""All that a short record touches: one cache line."""

SPREAD = np.dtype(
    [
        ("rate", "f8", 4),  # what long records add to each tick
        ("totals", "f8", METRICS),
        ("running", "i4"),  # how many long records that is
        ("sampled_at", "i4"),  # the last tick with a sample; later ones are zero
    ],
    align=True,
)

RUNNING = np.dtype([("rate", "f4", (64, 4)), ("slot", "i4", 64), ("count", "i4"), ("next", "i4")])
"""A block of long records, linked to the others that run out in the same tick."""

HUGE_PAGE = 2 << 20


def lane_of(direction: int, vector: int) -> int:
    return direction * len(VECTORS) + vector


def lanes_of(direction: int) -> range:
    return range(lane_of(direction, 0), lane_of(direction + 1, 0))


def reserve(rows: int, dtype: np.dtype[Any]) -> Table:
    """Zeroed rows that start on a cache line. The system gives memory only to those written."""
    # A large table starts on a huge page, for its first rows are the busiest.
    boundary = HUGE_PAGE if rows * dtype.itemsize >= HUGE_PAGE // 2 else 64
    raw = np.zeros(rows * dtype.itemsize + 2 * boundary, np.uint8)
    skip = -raw.ctypes.data % boundary
    return raw[skip : skip + rows * dtype.itemsize].view(dtype.base).reshape(rows, *dtype.shape)
