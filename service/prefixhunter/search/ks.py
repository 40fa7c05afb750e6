"""The Kolmogorov-Smirnov distance, with ties broken at random."""

import numpy as np
from numpy.typing import NDArray

Values = NDArray[np.float64]


def uniforms(below: Values, at: Values, rng: np.random.Generator) -> Values:
    """Draw from between P(X < x) and P(X <= x), which is uniform even where X is discrete.

    Without this, a count that is usually 0 would fail every test.
    """
    return below + rng.random(np.shape(at)) * (at - below)


def ks_distance(u: Values) -> Values:
    """The largest gap between the empirical CDF of `u` and the uniform one, along the last axis.

    >>> float(ks_distance(np.array([0.9, 0.8])))
    0.8
    """
    size = u.shape[-1]
    # The CDF steps by 1/n at each value, so the gap is half a step more than that to its middle.
    gaps = np.abs(np.sort(u) - np.arange(0.5, size) / size)
    distance: Values = gaps.max(axis=-1) + 0.5 / size
    return distance
