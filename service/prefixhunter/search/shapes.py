"""A dictionary of the ways in which a node may stray, each as a bet on its uniforms."""

from collections.abc import Iterator
from statistics import NormalDist

import numpy as np

from prefixhunter.search.ks import Values

_TAILS = 2.0 ** -np.arange(5, 21)
EDGES: Values = np.unique([*np.linspace(0, 1, 17), *_TAILS, *(1 - _TAILS)])
"""Sixteenths, with the outer two halved again and again: 48 bins."""
STAKE = 0.98
"""The rest is held back, so that no one sample ruins a shape."""


def _shapes() -> Iterator[tuple[float, Values]]:
    """Each shape's prior weight, and its CDF at the edges."""
    z = [-np.inf, *map(NormalDist().inv_cdf, EDGES[1:-1]), np.inf]
    shifts = [NormalDist(sign * size) for size in (0.25, 0.5, 1, 2) for sign in (-1, 1)]
    for gaussian in shifts + [NormalDist(0, scale) for scale in (0.25, 0.5, 0.7, 1.5, 2, 4)]:
        yield 1, np.array([gaussian.cdf(edge) for edge in z])

    def within(low: float, width: float) -> Values:
        return np.clip((EDGES - low) / width, 0, 1)

    for width in (1 / 64, 1 / 4096):
        low, high = within(0, width), within(1 - width, width)
        for outliers in (low, high, (low + high) / 2):
            for mass in (0.1, 0.5):
                yield 0.5, (1 - mass) * EDGES + mass * outliers
    for octile in range(8):
        yield 0.25, 0.75 * EDGES + 0.25 * within(octile / 8, 1 / 8)


_weights, _cdfs = map(np.array, zip(*_shapes(), strict=True))
PRIOR: Values = _weights / _weights.sum()
_PAYOFFS: Values = (1 - STAKE + STAKE * np.diff(_cdfs) / np.diff(EDGES)).T.copy()


def payoffs(u: float) -> Values:
    """What a unit bet on each shape returns. The mean is 1 for each when `u` is uniform."""
    row: Values = _PAYOFFS[EDGES[1:-1].searchsorted(u, "right")]
    return row
