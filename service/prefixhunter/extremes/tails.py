"""What a source's samples say about its largest values."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Values = NDArray[np.float64]


class Tail(NamedTuple):
    """A Pareto tail fitted to the `count` largest of `samples` values."""

    threshold: float
    """The largest value below the fitted ones."""
    heaviness: float
    """Hill's estimate of 1 / alpha: the mean of ln(value / threshold)."""
    count: int  # type: ignore[assignment]
    samples: int

    @classmethod
    def fit(cls, values: Values, count: int | None = None) -> "Tail | None":
        """Fit the `count` largest, by default P^(2/3) of the P positive values. None if P < 2.

        >>> tail = Tail.fit(np.random.default_rng(1).pareto(2, 100_000) + 1)
        >>> round(tail.index, 1)
        2.0
        """
        positive = values[values > 0]
        size = len(positive)
        if size < 2:
            return None
        count = min(size - 1, count or math.ceil(size ** (2 / 3)))
        positive.partition(size - count - 1)
        threshold = float(positive[-count - 1])
        heaviness = float(np.log(positive[-count:]).sum()) / count - math.log(threshold)
        return cls(threshold, max(heaviness, 0.0), count, len(values))

    @property
    def index(self) -> float:  # type: ignore[override]
        """The tail index alpha, at most 100. Below 2 the variance is infinite."""
        return 1 / max(self.heaviness, 0.01)

    def log_peak(self, horizon: float, heaviness: float) -> float:
        """Weissman's estimate of the log of the value exceeded once in `horizon` samples."""
        return math.log(self.threshold) + heaviness * math.log(horizon * self.count / self.samples)

    def peak(self, horizon: float) -> float:
        """The value exceeded once in `horizon` samples, taking alpha to be at least 1."""
        return math.exp(min(self.log_peak(horizon, min(self.heaviness, 1)), 700))
