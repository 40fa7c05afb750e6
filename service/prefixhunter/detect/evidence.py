"""The flows behind a detection: a ring of the latest cells, and what a sample of them shows."""

from collections import deque
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from prefixhunter.detect.detection import Flow, Share
from prefixhunter.detect.settings import DIRECTIONS
from prefixhunter.flows.batch import V4_MAPPED, Table, take
from prefixhunter.flows.leaves import Node, address_of
from prefixhunter.flows.summary import CELL
from prefixhunter.flows.vectors import VECTORS
from prefixhunter.kernel import borrowing
from prefixhunter.model import moment

KEPT = 1 << 17
"""Cells in the ring. Remote addresses can be spoofed, so they are kept nowhere else."""
MOST_WAITING = 128
"""Tables that are held before they are copied into the ring."""
SAMPLE = 2000
TOP = 5
_MIX = np.uint64(0x9E3779B97F4A7C15)
FEW_CONNECTIONS = 16
"""As many as a speed test opens."""


class FlowLog:
    def __init__(self) -> None:
        self._cells = np.zeros(KEPT, CELL)
        self._opaque = self._cells.view(f"V{CELL.itemsize}")
        self._written = self._unwritten = 0
        self._waiting: deque[Table] = deque()

    def add(self, cells: Table) -> None:
        """Most cells are never asked for, so large tables are only kept, and must not change."""
        self._waiting.append(cells)
        self._unwritten += len(cells)
        while self._unwritten - len(self._waiting[0]) >= KEPT:
            self._unwritten -= len(self._waiting.popleft())
        if len(self._waiting) > MOST_WAITING:
            self._catch_up()

    def _catch_up(self) -> None:
        while self._waiting:
            self._write(self._waiting.popleft())
        self._unwritten = 0

    def _write(self, cells: Table) -> None:
        rows = cells[-KEPT:].view(self._opaque.dtype)
        at = self._written % KEPT
        head = min(len(rows), KEPT - at)
        self._opaque[at : at + head] = rows[:head]
        if head < len(rows):
            self._opaque[: len(rows) - head] = rows[head:]
        self._written += len(rows)

    def sample(self, node: Node, lanes: Iterable[int], from_step: int) -> Table:
        """The latest cells of a node in some lanes, at most SAMPLE."""
        self._catch_up()
        wanted = sum(1 << lane for lane in set(lanes))
        found = np.empty(SAMPLE, np.int64)
        count = _latest(
            self._cells, self._written, np.uint64(node.first), np.uint64(node.last), wanted,
            len(VECTORS), from_step, found,
        )  # fmt: skip
        return take(self._cells, found[:count][::-1])


@borrowing
def _latest(
    cells: Table, written: int, first: Any, last: Any, lanes: int, vectors: int, from_step: int,
    found: NDArray[np.int64],
) -> int:  # fmt: skip
    count = 0
    for age in range(1, min(written, len(cells)) + 1):
        at = (written - age) & (len(cells) - 1)
        cell = cells[at]
        if cell.step < from_step or count == len(found):
            break
        lane = np.int64(cell.direction) * vectors + np.int64(cell.vector)
        if first <= cell.leaf <= last and lanes >> lane & 1:
            found[count] = at
            count += 1
    return count


def weights(cells: Table) -> NDArray[np.float64]:
    """Each cell's share of the packets, or of the bytes in a feed that counts no packets."""
    amounts = cells["packets"] if cells["packets"].any() else cells["bytes"]
    return amounts / max(amounts.sum(), 1e-30)  # type: ignore[no-any-return]


def is_few_connections(cells: Table) -> bool:
    """Whether a handful of connections carry most packets. With sFlow each has many records."""
    if not len(cells) or weights(cells) @ cells["flows"] > 2:
        return False
    ports = cells["local_port"].astype(np.uint64) << np.uint64(16) | cells["remote_port"]
    keys = cells["remote"] * _MIX + ports
    sums = np.bincount(np.unique(keys, return_inverse=True)[1], weights(cells))
    return bool(np.sort(sums)[-FEW_CONNECTIONS:].sum() > 0.7)


def shares_of(cells: Table, exporters: tuple[str, ...]) -> dict[str, Any]:
    """The fields of Evidence that a sample of cells fills."""
    weight = weights(cells)

    def top(keys: Table, name: Callable[[int], object], among: Any = True) -> tuple[Share, ...]:
        """`name` is given the position of a cell with each key."""
        _, first, inverse = np.unique(keys, return_index=True, return_inverse=True)
        sums = np.bincount(inverse, weight * among, len(first))
        return tuple(
            Share(name=str(name(first[k])), share=round(sums[k], 4))
            for k in np.argsort(-sums, kind="stable")[:TOP]
            if sums[k] > 0
        )

    def column(name: str, among: Any = True) -> tuple[Share, ...]:
        return top(cells[name], lambda at: cells[name][at], among)

    remote, exporter, interface = cells["remote"], cells["exporter"], cells["interface"]
    # Peers are grouped by /24 in IPv4 and by /48 in IPv6.
    heights = np.where(remote >> 32 == V4_MAPPED >> 32, 8, 16).astype(np.uint64)
    has_ports = (cells["remote_port"] | cells["local_port"]) > 0
    return {
        "sampled_flows": int(cells["flows"].sum()),
        "trusted_share": round(float(weight[cells["trusted"]].sum()), 4),
        "peers": int(np.count_nonzero(np.unique(remote))),
        "top_remote_prefixes": top(
            remote >> heights,
            lambda at: Node(int(remote[at]), 0).widened(int(heights[at])).prefix,
            remote > 0,
        ),
        "top_remote_ports": column("remote_port", has_ports),
        "top_local_ports": column("local_port", has_ports),
        "top_protocols": column("proto", cells["proto"] > 0),
        "top_hosts": top(
            cells["leaf"] * _MIX + cells["low_bits"],
            lambda at: address_of(int(cells["leaf"][at]), int(cells["low_bits"][at])),
        ),
        "exporters": top(exporter, lambda at: exporters[exporter[at]]),
        "interfaces": top(
            interface.astype(np.int64) << 16 | exporter,
            lambda at: f"{exporters[exporter[at]]}#{interface[at]}",
            interface > 0,
        ),
    }


def flows_of(cells: Table, exporters: tuple[str, ...], step_seconds: float) -> tuple[Flow, ...]:
    flows = []
    for row in cells.tolist():
        cell = dict(zip(CELL.names or (), row, strict=True))
        flows.append(
            Flow(
                at=moment(cell["step"] * step_seconds),
                direction=DIRECTIONS[cell["direction"]],
                local_addr=str(address_of(cell["leaf"], cell["low_bits"])),
                remote_addr=str(address_of(cell["remote"])) if cell["remote"] else "",
                exporter=exporters[cell["exporter"]],
                **{k: cell[k] for k in ("local_port", "remote_port", "proto", "tcp_flags")},
                packets=cell["packets"],
                bytes=cell["bytes"],
            )
        )
    return tuple(flows)
