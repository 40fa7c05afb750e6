"""The node test of a walk that places a surge."""

import math
from collections.abc import Sequence

import numpy as np

from prefixhunter.detect import readings
from prefixhunter.detect.baselines import Baselines, Reading
from prefixhunter.detect.node_tests import Lead, NodeTest, Verdict, distance_of
from prefixhunter.detect.readings import Values
from prefixhunter.flows.batch import Table
from prefixhunter.flows.leaves import Node
from prefixhunter.flows.reduce import ranges
from prefixhunter.tree.layout import STRIDE

EVEN_PARTS = (0, 1.7, 2.7, 3.5, 4.5)
"""Over how many of its 2, 4, 8 or 16 parts, in effect, a surge must spread to be a carpet."""
CARPET_HOSTS, CARPET_DENSITY = 64, 1 / 64
"""Fewer hosts than this, that are also a smaller share of the prefix, are separate targets."""
SUBNET_HEIGHT = 8
"""A surge's walk starts no lower, since one host of a carpet may be the first to show."""
HIT_SCORE = 4.0
CONFIRMED = 0.6
"""The share of the lead's alarm level that the prefix found must reach."""


def _even_parts(sizes: Values) -> float:
    """The number of equal parts that would be as concentrated as these."""
    return float(sizes.sum() ** 2 / max(sizes @ sizes, 1e-30))


class SurgeTest(NodeTest):
    """A child's strength is its score times the root of its KS distance: size counts, so one
    sample can do, and among equals the rise that lasts wins. Known surges are subtracted."""

    def __init__(
        self,
        lead: Lead,
        root: Node,
        baselines: Baselines,
        masked: Sequence[tuple[Node, Sequence[int]]],
        rng: np.random.Generator,
    ) -> None:
        super().__init__(lead, root, baselines)
        self._rng = rng
        self._masked = masked
        self._ends = ranges(node for node, _ in masked)
        self._read: dict[int, Reading] = {}

    def samples(self, node: Node) -> Values:
        """A reading for each of up to eight equal parts."""
        tree, height = self.baselines.tree, max(node.height - 3, 0)
        slots = tree.cover(node, self.lead.lanes, height - height % STRIDE)
        parts = (tree.counters["first"][slots] - np.uint64(node.first)) >> np.uint64(height)
        count = 1 << (node.height - height)
        read = self.baselines.read_groups(slots, parts.astype(np.int64), count)
        for number in self._masks_at(node):
            mask, lanes = self._masked[number]
            at = max(mask.first - node.first, 0) >> height
            if mask.height >= height:
                read[at : at + (1 << (mask.height - height))] = 0
                continue
            if number not in self._read:
                self._read[number] = self.baselines.at(mask, lanes)
            read[at] = np.maximum(read[at] - self._read[number], 0)
        return read[:, self.lead.metric]

    def judge(self, node: Node, left: Values, right: Values) -> tuple[Verdict, Verdict, bool]:
        window, unit = self.lead.window, self.lead.unit
        parts = np.concatenate([left, right])
        sizes = self._sizes(parts)
        scores = readings.score(parts, window, unit).reshape(2, -1).max(axis=1)
        halves = sizes.reshape(2, -1).sum(axis=1)
        verdicts = []
        for child, size, best_part in zip((left, right), halves, scores, strict=True):
            reading = child.sum(axis=0)
            score = max(float(readings.score(reading, window, unit)), best_part)
            distance = distance_of(reading, window, unit, self._rng) if score > 0 else 0.0
            changed = score > 2 or self.lead.alone or self.lead.trigger == "blatant"
            verdicts.append(Verdict(changed, size, score * math.sqrt(distance), distance))
        shared = not self.lead.alone and (
            self._is_carpet(node, parts, sizes) or self._hits_most(node)
        )
        return verdicts[0], verdicts[1], shared

    def confirms(self, node: Node) -> bool:
        score = readings.score(self.samples(node).sum(axis=0), self.lead.window, self.lead.unit)
        return bool(score >= CONFIRMED * self.lead.level) or self.lead.alone

    def _masks_at(self, node: Node) -> list[int]:
        overlapping = (self._ends["first"] <= node.last) & (self._ends["last"] >= node.first)
        return [int(number) for number in overlapping.nonzero()[0]]

    def _sizes(self, parts: Values) -> Values:
        """Each part's excess, beyond what it strays anyway."""
        window = self.lead.window
        return np.maximum(readings.excess(parts, window) - readings.deviation(parts, window), 0)

    def _is_carpet(self, node: Node, parts: Values, sizes: Values) -> bool:
        total = sizes.sum()
        if _even_parts(sizes) < EVEN_PARTS[min(node.height, 4)]:
            return False
        quarters = np.sort(sizes.reshape(min(4, len(sizes)), -1).sum(axis=1))
        if sizes.reshape(2, -1).sum(axis=1).min() < 0.15 * total or quarters[1] < 0.05 * total:
            return False
        if readings.score(parts.sum(axis=0), self.lead.window, self.lead.unit) < 3:
            return False
        if 2**node.height * CARPET_DENSITY < EVEN_PARTS[-1]:
            return True
        by_host = self._sizes(self._hosts(node)[1])
        hit = _even_parts(by_host)
        # Few hosts with a sample or two each are a carpet that has only begun to show.
        samples = by_host.sum() * max(self.lead.window, 1) / self.lead.unit
        return bool(hit >= min(CARPET_HOSTS, 2**node.height * CARPET_DENSITY) or samples < 4 * hit)

    def _hits_most(self, node: Node) -> bool:
        """Whether many hosts show the rise by themselves, which a noisy neighbour cannot hide."""
        if not 4 <= node.height <= SUBNET_HEIGHT + 2 or self.lead.window == 0:
            return False
        leaves, read = self._hosts(node)
        rise = readings.excess(read, self.lead.window)
        hit = readings.score(read, self.lead.window, self.lead.unit) > HIT_SCORE
        if hit.sum() < 6 or rise[hit].max() > 0.7 * rise[hit].sum():
            return False
        sides = (leaves >> np.uint64(node.height - 1) & np.uint64(1)).astype(np.int64)
        hits, hosts = np.bincount(sides, hit, 2), np.bincount(sides, minlength=2)
        return bool((hits >= np.maximum(hosts / 5, max(2, hit.sum() / 8))).all())

    def _hosts(self, node: Node) -> tuple[Table, Values]:
        """The leaves that are not masked, and their readings."""
        tree = self.baselines.tree
        slots = tree.hosts(node, self.lead.lanes)
        for mask, _ in (self._masked[number] for number in self._masks_at(node)):
            slots = slots[
                (tree.counters["first"][slots] ^ np.uint64(mask.first)) >> mask.height > 0
            ]
        leaves, read = self.baselines.by_host(slots)
        return leaves, read[:, self.lead.metric]
