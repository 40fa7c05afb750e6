"""The node test of a walk that places a drop."""

import numpy as np

from prefixhunter.detect import readings
from prefixhunter.detect.baselines import MEAN, Baselines, Reading
from prefixhunter.detect.node_tests import Lead, NodeTest, Verdict, distance_of
from prefixhunter.detect.readings import Values
from prefixhunter.flows.leaves import Node
from prefixhunter.tree.layout import FLOWS

DROPPED = 0.35
"""A prefix is down at this share of its expected flows."""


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
        return self.baselines.at(node, self.lead.lanes)[FLOWS]  # type: ignore[no-any-return]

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
            distance = distance_of(child, window, 1.0, self._rng)
            strength = lost * distance * (1 + down)
            verdicts.append((Verdict(down or partly, lost, strength, distance, unknown), down))
        return verdicts[0][0], verdicts[1][0], verdicts[0][1] and verdicts[1][1]

    def holds_alone(self, node: Node, left: Values, right: Values) -> bool:
        return is_down(left + right, self.lead.window)
