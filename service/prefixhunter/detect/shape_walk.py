"""The node test of a walk that places a change of shape."""

import math

import numpy as np

from prefixhunter.detect.baselines import Baselines
from prefixhunter.detect.node_tests import Lead, NodeTest, Verdict
from prefixhunter.detect.patrol import SHAPE_REFERENCE, shape_change, viewed
from prefixhunter.detect.readings import Values
from prefixhunter.flows.leaves import Node
from prefixhunter.tree.pool import Pool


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
