"""What is normal at each node: either maps a normal node's values to independent uniforms."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from prefixhunter.search.ks import Values, uniforms

NormalCdf = Callable[[int, int, Values], ArrayLike]
"""(level, index, values) -> P(X <= value) for each value."""
NormalSamples = Callable[[int, int], ArrayLike]
"""(level, index) -> values that the node gave while it was normal."""


class KnownNormal:
    """A baseline given as a CDF, which may have jumps."""

    def __init__(self, cdf: NormalCdf, rng: np.random.Generator) -> None:
        self._cdf = cdf
        self._rng = rng

    def uniforms(self, level: int, index: int, values: Values) -> Values:
        # A plain nextafter is not enough: a CDF that adds or scales would round it away.
        just_below = values - np.maximum(np.abs(values) * 1e-14, 1e-14 * (values == 0))
        both = np.concatenate((just_below, values))
        shares = np.asarray(self._cdf(level, index, both), np.float64)
        if shares.shape != both.shape or not (np.abs(shares - 0.5) <= 0.5 + 1e-9).all():
            raise ValueError("normal_cdf must return a share from 0 to 1 for each value")
        return uniforms(shares[: len(values)], shares[len(values) :], self._rng)


class LearntNormal:
    """A baseline given as past samples.

    Each value is ranked among the past ones and the node's own since. Such ranks are exactly
    uniform and independent while the node is normal, however short the past (they are conformal
    p-values). With ranks among the past alone, its sampling error would in the end be found and
    taken for an anomaly.
    """

    def __init__(self, past: NormalSamples, rng: np.random.Generator) -> None:
        self._past = past
        self._rng = rng
        self._since: defaultdict[tuple[int, int], list[float]] = defaultdict(list)

    def uniforms(self, level: int, index: int, values: Values) -> Values:
        past = np.asarray(self._past(level, index), np.float64)
        if past.ndim != 1 or not len(past) or np.isnan(past).any():
            raise ValueError(f"normal_samples({level}, {index}) must return a list of numbers")
        since = self._since[level, index]
        ranks = np.empty((2, len(values)))
        for position, value in enumerate(values.tolist()):
            below = np.count_nonzero(past < value) + bisect_left(since, value)
            since.insert(bisect_right(since, value), value)
            at = np.count_nonzero(past <= value) + bisect_right(since, value)
            size = len(past) + len(since)
            ranks[:, position] = below / size, at / size
        return uniforms(ranks[0], ranks[1], self._rng)
