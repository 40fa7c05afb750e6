"""TASKS, of Gafni, Cohen and Zhao, "Searching for Unknown Anomalies in Hierarchical Data
Streams", IEEE Signal Processing Letters, 2021."""

import math

from prefixhunter.search.ks import Values, ks_distance
from prefixhunter.search.normal import NormalCdf, NormalSamples
from prefixhunter.search.search import Search
from prefixhunter.search.walk import Move, Probe, Walk

DRIFT = 1.38
"""The paper's equation 16: with N gamma^2 above this, the walk drifts towards the target."""


class Tasks(Search):
    """A random walk, which steps to the child farthest from normal, or back up if neither is far.

    It takes N = `samples` from each child, or `leaf_samples` from each leaf, and "far" is a
    Kolmogorov-Smirnov distance above gamma = sqrt(1.38 / N). The defaults are the paper's.

    Given `min_distance`, the least KS distance Delta of an anomaly at any level, the sizes are
    Theorem 1's instead, with gamma = Delta / 2 and the chance of an error of the order of `error`.

    Nothing else bounds its errors: with no anomaly, it accuses a leaf or runs out of budget.

    >>> import numpy as np
    >>> rng = np.random.default_rng(1)
    >>> search = Tasks(depth=10, normal_cdf=lambda level, index, x: np.clip(x, 0, 1), seed=1)
    >>> while (probe := search.ask()) is not None:
    ...     anomalous = probe.index == 700 >> probe.level
    ...     search.tell(rng.random(probe.count) + 0.7 * anomalous)
    >>> search.found
    700
    """

    def __init__(
        self,
        depth: int,
        normal_cdf: NormalCdf | None = None,
        *,
        normal_samples: NormalSamples | None = None,
        samples: int = 5,
        leaf_samples: int = 10,
        min_distance: float | None = None,
        error: float = 0.01,
        anomalies: int = 1,
        budget: int = 100_000,
        seed: int | None = None,
    ) -> None:
        super().__init__(depth, normal_cdf, normal_samples, anomalies, budget, seed)
        if min_distance is None:
            if min(samples, leaf_samples) < 2:
                raise ValueError("samples and leaf_samples must be at least 2")
            self._inner = samples, math.sqrt(DRIFT / samples)
            self._leaf = leaf_samples, math.sqrt(DRIFT / leaf_samples)
        else:
            if not (0 < min_distance <= 1 and 0 < error < 1):
                raise ValueError("min_distance and error must be between 0 and 1")
            gamma = min_distance / 2
            self._inner = int(DRIFT / gamma**2) + 1, gamma
            # The theorem omits that the leaves' test needs the power of the others, too.
            self._leaf = int(max(DRIFT, math.log(depth / error) / 2) / gamma**2) + 1, gamma
        self._walk: Walk[float | None] = Walk(self.depth, self)

    def count(self, level: int) -> int:
        return (self._leaf if level == 1 else self._inner)[0]

    def decide(self, level: int, index: int, left: float | None, right: float | None) -> Move:
        """The paper's rule, on two KS distances. None stands for a child above a finding."""
        gamma = (self._leaf if level == 1 else self._inner)[1]
        if max(left or 0, right or 0) > gamma:
            lead = (left or 0) - (right or 0)
        elif left is not None and right is not None:
            return "up"
        elif level == 1:
            return "abandon"
        else:  # another anomaly may hide beside the one found
            lead = (left is None) - (right is None)
        return "left" if (lead or self._rng.random() - 0.5) > 0 else "right"

    def _choose(self) -> Probe:
        while (probe := self._walk.ask()) is None or self._found_under(probe.level, probe.index):
            if probe is None:
                self._walk = Walk(self.depth, self)
            else:
                self._walk.tell(None)
        return probe

    def _learn(self, u: Values) -> None:
        self._walk.tell(float(ks_distance(u)))
        # A sibling above a finding needs no samples, and the step may end the walk.
        while (probe := self._walk.ask()) and self._found_under(probe.level, probe.index):
            self._walk.tell(None)
        if self._walk.found:
            self.findings.append(self._walk.found[1])
