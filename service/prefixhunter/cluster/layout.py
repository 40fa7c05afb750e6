"""Which engine gets which traffic.

The monitored prefixes are cut into blocks, and the blocks are dealt to the shards. One more engine,
the top, gets a coarsened copy of everything and answers for the prefixes wider than a block.
"""

from collections.abc import Iterable
from ipaddress import IPv4Network
from zlib import crc32

import numpy as np
from numpy.typing import NDArray

from prefixhunter.flows.batch import Table, take
from prefixhunter.flows.leaves import Node
from prefixhunter.flows.reduce import disjoint
from prefixhunter.flows.summary import CELL
from prefixhunter.flows.vectors import VECTORS
from prefixhunter.kernel import borrowing
from prefixhunter.model import Network
from prefixhunter.tree.layout import LANES, STRIDE
from prefixhunter.tree.series import PrefixTree, Slots

TOP = "top"
LEAST_BLOCK_HEIGHT = 12
"""A /20 or a /52. Few carpets are wider, so most are a single shard's business."""
MOST_BLOCK_BITS = 8
"""A monitored prefix is cut into no more than 256 blocks."""
TOP_CELLS_PER_STEP = 1024
"""About what one ingest node sends to the top, however much it takes in."""
DURATIONS = 14
"""Records are merged only with those whose length in ticks is of the same power of two."""


def named(duty: str) -> str:
    return f"shard {duty}" if duty.isdigit() else f"the {duty}"


def block_height(root: Node) -> int:
    """A height at which the tree stores series, unless the root is too small to be cut."""
    lowest = max(LEAST_BLOCK_HEIGHT, root.height - MOST_BLOCK_BITS)
    return min(-(-lowest // STRIDE) * STRIDE, root.height)


class Layout:
    """A block's shard follows from its address, so adding a prefix moves no other."""

    def __init__(self, networks: Iterable[Network], shards: int) -> None:
        roots = disjoint(networks)
        self.digest = f"{crc32(repr(roots).encode()):08x}"
        blocks = [
            (Node(first, height), height < root.height)
            for root in roots
            for height in [block_height(root)]
            for first in range(root.first, root.last + 1, 1 << height)
        ]
        numbers = [_dealt(block, shards) for block, _ in blocks]
        self.blocks: dict[str, list[Node]] = {str(n): [] for n in sorted(set(numbers))}
        """By shard. One that was dealt no block does not exist."""
        for (block, _), number in zip(blocks, numbers, strict=True):
            self.blocks[str(number)].append(block)
        self.engines = [TOP, *self.blocks]
        cut = np.array([is_cut for _, is_cut in blocks])
        self._firsts = np.array([block.first for block, _ in blocks], np.uint64)
        self._shards = np.array(numbers, np.uint8)
        self._groups = np.cumsum(cut) * cut  # the top has no need to tell uncut prefixes apart
        self._floors = np.where(cut, [block.height for block, _ in blocks], 255)
        self._roots = [root for root in roots if block_height(root) < root.height]

    def cut_root(self, node: Node) -> Node | None:
        """The monitored prefix around a node, if it has several blocks."""
        return next((root for root in self._roots if root.holds(node)), None)

    def is_wide(self, node: Node) -> bool:
        root = self.cut_root(node)
        return root is not None and node.height > block_height(root)

    def shards_of(self, nodes: Iterable[Node]) -> list[str]:
        """Those that have a part of any of the nodes."""
        found: set[int] = set()
        for node in nodes:
            first, last = self._blocks_of(np.array([node.first, node.last], np.uint64))
            found.update(self._shards[max(first, 0) : last + 1].tolist())
        return [str(number) for number in sorted(found)]

    def exact_at_top(self, tree: PrefixTree, slots: Slots) -> Slots:
        """Those of the top's series that coarsening leaves as they were."""
        floors = self._floors[self._blocks_of(tree.counters["first"][slots])]
        return slots[tree.counters["height"][slots] >= floors]

    def deal(self, cells: Table, tick: float, steps: int) -> dict[str, Table]:
        """Each engine's part of the cells of so many steps."""
        blocks = self._blocks_of(cells["leaf"])
        shards = self._shards[blocks]
        order = np.argsort(shards, kind="stable")
        ends = np.cumsum(np.bincount(shards, minlength=256))
        dealt = np.split(take(cells, order), [ends[int(shard)] for shard in self.blocks])
        coarse = self._coarsened(cells, blocks, tick, len(cells) // (TOP_CELLS_PER_STEP * steps))
        return {TOP: coarse, **dict(zip(self.blocks, dealt, strict=False))}

    def _blocks_of(self, leaves: NDArray[np.uint64]) -> NDArray[np.intp]:
        return self._firsts.searchsorted(leaves, "right") - 1

    def _coarsened(self, cells: Table, blocks: NDArray[np.intp], tick: float, run: int) -> Table:
        """Sums by block stay exact. Hosts, peers and exporters become a sample of the real ones,
        which is what lets a walk at the top tell a carpet from a few targets."""
        if run < 2:
            return cells
        merged = np.empty_like(cells)
        latest = np.zeros((self._groups.max() + 1, LANES, DURATIONS, 2), np.int32)
        count = _merge(cells, self._groups[blocks], run, tick, len(VECTORS), latest, merged)
        return merged[:count]


def warm_up() -> None:
    Layout([IPv4Network("192.0.2.0/24")], 2).deal(np.zeros(2 * TOP_CELLS_PER_STEP, CELL), 1.0, 1)


def _dealt(block: Node, shards: int) -> int:
    """Neighbours go to different shards, from a start that favours no round address."""
    run, place = divmod(block.first >> block.height, shards)
    return (crc32(run.to_bytes(8)) + place) % shards


@borrowing
def _merge(
    cells: Table, groups: NDArray[np.int64], run: int, tick: float, vectors: int,
    latest: NDArray[np.int32], merged: Table,
) -> int:  # fmt: skip
    """Add each run of like cells onto the first of them. `latest` holds (position, room left)."""
    count = 0
    for i in range(len(cells)):
        cell = cells[i]
        duration, bound = 0, 1.5 * tick
        while cell.seconds >= bound and duration < latest.shape[2] - 1:
            duration, bound = duration + 1, 2 * bound
        group, lane = groups[i], np.int64(cell.direction) * vectors + np.int64(cell.vector)
        into = merged[latest[group, lane, duration, 0]]
        if latest[group, lane, duration, 1] > 0 and into.step == cell.step:
            latest[group, lane, duration, 1] -= 1
            into.flows += cell.flows
            into.scaled_flows += cell.scaled_flows
            into.packets += cell.packets
            into.bytes += cell.bytes
        else:
            latest[group, lane, duration, 0], latest[group, lane, duration, 1] = count, run - 1
            merged[count] = cell
            count += 1
    return count
