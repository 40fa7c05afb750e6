"""The service's node tests and stop rule, for the walk in `search.walk`.

A walk climbs while both children share in the change, descends while one child holds it, and stops
at the narrowest prefix that explains it.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from prefixhunter.detect import readings
from prefixhunter.detect.baselines import MEAN, Baselines, Reading
from prefixhunter.detect.detection import Kind, WalkStep
from prefixhunter.detect.patrol import SHAPE_REFERENCE, shape_change, viewed
from prefixhunter.detect.readings import Values
from prefixhunter.flows.batch import Table
from prefixhunter.flows.leaves import Node
from prefixhunter.search.ks import ks_distance, uniforms
from prefixhunter.search.walk import Move
from prefixhunter.tree.layout import FLOWS, RECENT, STRIDE
from prefixhunter.tree.pool import Pool

EVEN_PARTS = (0, 1.7, 2.7, 3.5, 4.5)
"""Over how many of its 2, 4, 8 or 16 parts, in effect, a surge must spread to be a carpet."""
CARPET_HOSTS, CARPET_DENSITY = 64, 1 / 64
"""Fewer hosts than this, that are also a smaller share of the prefix, are separate targets."""
SUBNET_HEIGHT = 8
"""A surge's walk starts no lower, since one host of a carpet may be the first to show."""
HIT_SCORE = 4.0
CONFIRMED = 0.6
"""The share of the lead's alarm level that the prefix found must reach."""
DROPPED = 0.35
"""A prefix is down at this share of its expected flows."""


class Lead(NamedTuple):
    """Where a walk starts, and what it looks for."""

    node: Node
    direction: int
    lanes: tuple[int, ...]
    kind: Kind
    trigger: str
    ratio: float
    metric: int
    window: int
    sampling_rate: float
    level: float = 0
    """The alarm level that its score passed."""
    alone: bool = False
    """The node is a target of its own, whatever its neighbours do."""

    @property
    def unit(self) -> float:
        return float(readings.units(self.sampling_rate)[self.metric])


class Verdict(NamedTuple):
    """A child's part in the change."""

    changed: bool
    size: float
    strength: float
    distance: float
    unknown: bool = False
    """Too little traffic to tell."""


class NodeTest(ABC):
    """A `search.walk.Rule` that also reads the samples that the walk asks for."""

    def __init__(self, lead: Lead, root: Node, baselines: Baselines) -> None:
        self.lead, self.root, self.baselines = lead, root, baselines
        self.steps: list[WalkStep] = []
        self._visited: set[Node] = set()
        self._shared: Node | None = None
        self._descending = False

    @abstractmethod
    def samples(self, node: Node) -> Values:
        """A prefix's recent samples."""

    @abstractmethod
    def judge(self, node: Node, left: Values, right: Values) -> tuple[Verdict, Verdict, bool]:
        """Each child's verdict, and whether they share one change."""

    def node(self, level: int, index: int) -> Node:
        return Node(self.root.first + (index << level), level)

    def count(self, level: int) -> int:
        return max(self.lead.window, 1)

    def decide(self, level: int, index: int, left: Values, right: Values) -> Move:
        node = self.node(level, index)
        *verdicts, shared = self.judge(node, left, right)
        first = not self._visited
        self._visited.add(node)
        parent = node.widened(level + 1)
        may_climb = level < self.root.height and not self._descending
        target = self._shared or self.lead.node
        if target.height < level and not shared and node.holds(target):
            side = target.first >> (level - 1) & 1
        else:
            side = int(verdicts[1].strength > verdicts[0].strength)
        chosen = verdicts[side]

        move: Move
        if shared:
            self._shared = node
            move = "up" if may_climb else "stop"
        elif chosen.changed or self._shared:
            move = "up" if verdicts[1 - side].unknown and may_climb else ("left", "right")[side]
        else:
            move = "stop" if self.holds_alone(node, left, right) else "abandon"
        self._descending |= move in ("left", "right")

        if first:
            self.steps.append(WalkStep(prefix=node.prefix, move="start"))
        if move != "abandon":
            total = verdicts[0].size + verdicts[1].size
            goes_down = move in ("left", "right")
            to = self.node(level - 1, 2 * index + side) if goes_down else node
            self.steps.append(
                WalkStep(
                    prefix=(parent if move == "up" else to).prefix,
                    move="down" if goes_down else "up" if move == "up" else "stop",
                    distance=round(chosen.distance, 3),
                    share=round(chosen.size / total, 3) if goes_down and total > 0 else 1,
                    samples=2 * self.count(level),
                )
            )
        return move

    def confirms(self, node: Node) -> bool:
        """Whether the prefix at which the walk ended shows the change by itself."""
        return True

    def holds_alone(self, node: Node, left: Values, right: Values) -> bool:
        """Whether a node whose children show nothing by themselves is the answer."""
        return self.lead.node.holds(node)


def _distance(reading: Reading, window: int, unit: float, rng: np.random.Generator) -> float:
    """The KS distance of a window's samples from a normal baseline, in the grain of the counts."""
    values = reading[RECENT - min(window, RECENT) : RECENT] if window else reading[RECENT:][:1]
    scale = math.sqrt(2) * float(readings.deviation(reading, 1, unit))
    below, at = (
        np.array(
            [(1 + math.erf(x)) / 2 for x in ((values + edge - reading[MEAN]) / scale).tolist()]
        )
        for edge in (-unit / 2, unit / 2)
    )
    return float(ks_distance(uniforms(np.where(values > 0, below, 0), at, rng)))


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
        self._masked = [
            (node, baselines.read(baselines.tree.cover(node, lanes))) for node, lanes in masked
        ]

    def samples(self, node: Node) -> Values:
        """A reading for each of up to eight equal parts."""
        tree, height = self.baselines.tree, max(node.height - 3, 0)
        slots = tree.cover(node, self.lead.lanes, height - height % STRIDE)
        parts = (tree.counters["first"][slots] - np.uint64(node.first)) >> np.uint64(height)
        count = 1 << (node.height - height)
        read = self.baselines.read_groups(slots, parts.astype(np.int64), count)
        for mask, reading in self._masked:
            if mask.overlaps(node):
                at = max(mask.first - node.first, 0) >> height
                if mask.height >= height:
                    read[at : at + (1 << (mask.height - height))] = 0
                else:
                    read[at] = np.maximum(read[at] - reading, 0)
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
            distance = _distance(reading, window, unit, self._rng) if score > 0 else 0.0
            changed = score > 2 or self.lead.alone or self.lead.trigger == "blatant"
            verdicts.append(Verdict(changed, size, score * math.sqrt(distance), distance))
        shared = not self.lead.alone and (
            self._is_carpet(node, parts, sizes) or self._hits_most(node)
        )
        return verdicts[0], verdicts[1], shared

    def confirms(self, node: Node) -> bool:
        score = readings.score(self.samples(node).sum(axis=0), self.lead.window, self.lead.unit)
        return bool(score >= CONFIRMED * self.lead.level) or self.lead.alone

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
        for mask, _ in self._masked:
            slots = slots[
                (tree.counters["first"][slots] ^ np.uint64(mask.first)) >> mask.height > 0
            ]
        leaves, groups = np.unique(tree.counters["first"][slots], return_inverse=True)
        return leaves, self.baselines.read_groups(slots, groups, len(leaves))[:, self.lead.metric]


def is_down(flows: Reading, window: int) -> bool:
    """Whether a prefix's flows are a fraction of the expected, and not by chance."""
    lost = -float(readings.excess(flows, window))
    return bool(
        lost >= (1 - DROPPED) * flows[MEAN]
        and lost * window >= 4
        and lost >= float(readings.deviation(flows, window))
    )


class DropTest(NodeTest):
    def __init__(
        self, lead: Lead, root: Node, baselines: Baselines, rng: np.random.Generator
    ) -> None:
        super().__init__(lead, root, baselines)
        self._rng = rng

    def samples(self, node: Node) -> Values:
        return self.baselines.read(self.baselines.tree.cover(node, self.lead.lanes))[FLOWS]  # type: ignore[no-any-return]

    def judge(self, node: Node, left: Values, right: Values) -> tuple[Verdict, Verdict, bool]:
        window = self.lead.window
        verdicts = []
        for child in (left, right):
            lost = max(0.0, -float(readings.excess(child, window)))
            sure = lost > 2 * float(readings.deviation(child, window, 1.0))
            down = is_down(child, window) and sure and lost > 0.03 * (left[MEAN] + right[MEAN])
            # A child that is mostly well may still hold a prefix that is down.
            partly = not down and lost > 3 * float(readings.deviation(child, window, 1.0))
            unknown = not down and float(readings.observed(child, window)) * window < 2
            distance = _distance(child, window, 1.0, self._rng)
            strength = lost * distance * (1 + down)
            verdicts.append((Verdict(down or partly, lost, strength, distance, unknown), down))
        return verdicts[0][0], verdicts[1][0], verdicts[0][1] and verdicts[1][1]

    def holds_alone(self, node: Node, left: Values, right: Values) -> bool:
        return is_down(left + right, self.lead.window)


class ShapeTest(NodeTest):
    """Each child's latest samples against its own older ones. A child too small to show the
    change alone shares it if it moves in step with its sibling."""

    def __init__(self, lead: Lead, root: Node, baselines: Baselines, pool: Pool) -> None:
        super().__init__(lead, root, baselines)
        self._pool = pool

    def samples(self, node: Node) -> Values:
        ring = self._pool.recent(self.baselines.tree.cover(node, self.lead.lanes))
        return viewed(ring, self.lead.metric)

    def judge(self, node: Node, left: Values, right: Values) -> tuple[Verdict, Verdict, bool]:
        verdicts, window, reference = [], self.lead.window, SHAPE_REFERENCE
        for child in (left, right):
            latest = child[-window:]
            distance, score = shape_change(
                latest, child[:reference], self.lead.metric, self.lead.sampling_rate
            )
            changed = score > 0.3 * self.lead.level
            verdicts.append(Verdict(changed, score, score, distance, not child.any()))
        a, b = verdicts
        in_step = _together(left[-window:], right[-window:]) - max(
            0.0, _together(left[:reference], right[:reference])
        )
        shared = (a.changed and b.changed and min(a.size, b.size) > 0.3 * max(a.size, b.size)) or (
            (a.changed or b.changed) and in_step * math.sqrt(window) > 3.2
        )
        return a, b, shared


def _together(left: Values, right: Values) -> float:
    """The correlation of two series."""
    left, right = left - left.mean(), right - right.mean()
    return float(left @ right / max(float(np.linalg.norm(left) * np.linalg.norm(right)), 1e-30))
