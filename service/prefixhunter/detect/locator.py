"""The TASKS scheduler: asks a walk which prefix to probe, and tells it that prefix's samples."""

from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from prefixhunter.detect.detection import WalkStep
from prefixhunter.detect.drop_walk import DropTest
from prefixhunter.detect.node_tests import Lead, NodeTest
from prefixhunter.detect.patrol import Patrol
from prefixhunter.detect.readings import Values
from prefixhunter.detect.settings import DIRECTIONS
from prefixhunter.detect.shape_walk import ShapeTest
from prefixhunter.detect.surge_walk import SUBNET_HEIGHT, SurgeTest
from prefixhunter.detect.views import Walk as WalkView
from prefixhunter.flows.leaves import Node
from prefixhunter.model import moment
from prefixhunter.search.walk import Walk


class Located(NamedTuple):
    node: Node
    steps: tuple[WalkStep, ...]


class Locator:
    def __init__(self, patrol: Patrol, seed: int) -> None:
        self._patrol, self._baselines = patrol, patrol.baselines
        self._rng = np.random.default_rng(seed)
        self.recent: deque[WalkView] = deque(maxlen=8)
        self.walks = self.probes = 0

    def locate(
        self, lead: Lead, now: float, masked: Sequence[tuple[Node, Sequence[int]]] = ()
    ) -> Located | None:
        """Walk from a lead to the prefix that explains it, if any. `masked` changes are known."""
        root = self._baselines.tree.root_of(lead.node)
        if root is None:
            return None
        test = self._test(lead, root, masked)
        level = min(
            root.height, max(lead.node.height, SUBNET_HEIGHT if lead.kind == "surge" else 1)
        )
        start = (level, (lead.node.first - root.first) >> level)
        walk: Walk[Values] = Walk(root.height, test, start=start)
        samples: dict[Node, Values] = {}
        while (probe := walk.ask()) is not None:
            node = test.node(probe.level, probe.index)
            if node not in samples:
                samples[node] = test.samples(node)
            walk.tell(samples[node])
        self.walks, self.probes = self.walks + 1, self.probes + len(samples)

        found = test.node(*walk.found) if walk.found else None
        found = found if found and test.confirms(found) else None
        steps = test.steps or [WalkStep(prefix=root.prefix, move="start")]
        if found is not None and steps[-1].move != "stop":
            steps.append(steps[-1].model_copy(update={"move": "stop", "samples": 0}))
        self.recent.append(
            WalkView(
                at=moment(now),
                direction=DIRECTIONS[lead.direction],
                trigger=lead.trigger,
                steps=tuple(steps),
                found=found.prefix if found else None,
            )
        )
        return Located(found, tuple(steps)) if found else None

    def _test(
        self, lead: Lead, root: Node, masked: Sequence[tuple[Node, Sequence[int]]]
    ) -> NodeTest:
        if lead.kind == "surge":
            return SurgeTest(lead, root, self._baselines, masked, self._rng)
        if lead.kind == "drop":
            return DropTest(lead, root, self._baselines, self._rng)
        return ShapeTest(lead, root, self._baselines, self._patrol.pool, [n for n, _ in masked])
