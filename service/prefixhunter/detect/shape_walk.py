"""The node test of a walk that places a change of shape."""

import math
from collections.abc import Sequence

import numpy as np

from prefixhunter.detect.baselines import Baselines
from prefixhunter.detect.node_tests import Lead, NodeTest, Verdict
from prefixhunter.detect.patrol import SHAPE_REFERENCE, shape_change, viewed
from prefixhunter.detect.readings import Values
from prefixhunter.flows.batch import Table
from prefixhunter.flows.leaves import Node
from prefixhunter.tree.layout import FLOWS
from prefixhunter.tree.pool import Pool


class ShapeTest(NodeTest):
    """Each child's latest samples against its own older ones. A child too small to show the
    change alone shares it if it moves in step with its sibling."""

    def __init__(
        self, lead: Lead, root: Node, baselines: Baselines, pool: Pool, masked: Sequence[Node]
    ) -> None:
        """`masked` prefixes have had incidents of their own, which would pass for this one."""
        super().__init__(lead, root, baselines)
        self._pool, self._masked = pool, masked

    def samples(self, node: Node) -> Values:
        ring = self._ring(node) * (not any(mask.holds(node) for mask in self._masked))
        for mask in filter(node.holds, self._masked):
            ring = np.maximum(ring - self._ring(mask), 0)
        return ring

    def _ring(self, node: Node) -> Table:
        return self._pool.recent(self.baselines.tree.cover(node, self.lead.lanes))

    def judge(self, node: Node, left: Table, right: Table) -> tuple[Verdict, Verdict, bool]:
        verdicts, window, reference = [], self.lead.window, SHAPE_REFERENCE
        for ring in (left, right):
            child = viewed(ring, self.lead.metric)
            distance, score = shape_change(
                child[-window:], child[:reference], self.lead.metric, self.lead.sampling_rate
            )
            changed = score > 0.3 * self.lead.level
            verdicts.append(Verdict(changed, score, score, distance, not ring.any()))
        a, b = verdicts
        left, right = np.sqrt(left[FLOWS]), np.sqrt(right[FLOWS])  # which evens out their noise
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
