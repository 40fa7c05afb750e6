"""The service's stop rule, and what its node tests share, for the walk in `search.walk`.

A walk climbs while both children share in the change, descends while one child holds it, and stops
at the narrowest prefix that explains it.
"""

import math
from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from prefixhunter.detect import readings
from prefixhunter.detect.baselines import MEAN, Baselines, Reading
from prefixhunter.detect.detection import Kind, WalkStep
from prefixhunter.detect.readings import Values
from prefixhunter.flows.leaves import Node
from prefixhunter.search.ks import ks_distance, uniforms
from prefixhunter.search.walk import Move
from prefixhunter.tree.layout import RECENT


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


def distance_of(reading: Reading, window: int, unit: float, rng: np.random.Generator) -> float:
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
