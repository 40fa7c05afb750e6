"""ExtremeHunter, of Carpentier and Valko, "Extreme bandits", NeurIPS 2014."""

import math
from collections.abc import Iterable
from typing import Literal

import numpy as np

from prefixhunter.extremes.hunter import Hunter, Source
from prefixhunter.extremes.tails import Tail, Values

CONFIDENCE_SCALE = 1e-4
"""The paper's D and E, to which it gives no value. At 1, an index stays infinite for a million
pulls of a source with alpha = 1.1, and the policy is round-robin."""
INITIAL_SHARE = 0.25
"""The forced pulls take at most this much of the horizon. The paper's take all of 10,000 pulls
from 13 sources up."""


class ExtremeHunter(Hunter[Source]):
    """Measure each source `initial` times, then the one with the largest index

        ((C + B2) n)^(h + B1) * Gamma(1 - h - B1)

    an upper bound on the expected maximum of n = `horizon` values whose tail is C x^(-1/h).
    B1 and B2 are the confidence widths of h and C, scaled by `confidence`, and `second_order` is
    the paper's b. The `estimator` of h is Hill's, or the poster's: 1 / ln of the ratio of the
    counts above e^r and e^(r+1). The estimate of C depends on the values' unit.

    >>> rng = np.random.default_rng(1)
    >>> hunter = ExtremeHunter(sources=3, horizon=10_000, seed=1)
    >>> for _ in range(10_000):
    ...     hunter.tell(1 + rng.pareto([5, 1.1, 2][hunter.ask()]))
    >>> hunter.best
    1
    """

    def __init__(
        self,
        sources: int | Iterable[Source],
        horizon: int,
        *,
        estimator: Literal["hill", "poster"] = "hill",
        initial: int | None = None,
        second_order: float = 1.0,
        confidence: float = CONFIDENCE_SCALE,
        explore: float = 0.0,
        seed: int | None = None,
    ) -> None:
        if estimator not in ("hill", "poster"):
            raise ValueError(f'estimator is {estimator!r}; it must be "hill" or "poster"')
        if second_order <= 0 or confidence < 0:
            raise ValueError("second_order must be above 0, and confidence at least 0")
        self._estimator = self._hill if estimator == "hill" else self._poster
        self._initial = initial
        self._b = second_order
        self._confidence = confidence
        super().__init__(sources, horizon, explore, seed)

    @property
    def initial(self) -> int:
        """The paper's N: the pulls that each source gets before its index counts."""
        paper = math.log(self.horizon) ** (2 + 1 / self._b)
        affordable = INITIAL_SHARE * self.horizon / max(len(self.sources), 1)
        return self._initial or max(3, math.ceil(min(paper, affordable)))

    def score(self, values: Values) -> float:
        """The log of the index."""
        size, n, b = len(values), self.horizon, self._b
        if size < self.initial:
            return math.inf
        h = min(self._estimator(values), 1.0)
        root = size ** (1 / (2 * b + 1))
        scale = root * np.count_nonzero(values >= root**h) / size
        log_delta = math.log(n) ** 2 + math.log(2 * n * len(self.sources))
        width = self._confidence * size ** (-b / (2 * b + 1))
        h += width * math.sqrt(log_delta)
        scale += width * math.sqrt(math.log(size) + log_delta) * math.log(size)
        if h >= 1:
            return math.inf
        return h * math.log(scale * n) + math.lgamma(1 - h) if scale else -math.inf

    def _hill(self, values: Values) -> float:
        """On the T^(2b / (2b + 1)) largest of T values, which gives the paper's rate."""
        tail = Tail.fit(values, math.ceil(len(values) ** (2 * self._b / (2 * self._b + 1))))
        return tail.heaviness if tail else 0.0

    @staticmethod
    def _poster(values: Values) -> float:
        """Equation 1, with e^r at the first decile of the positive values."""
        positive = values[values > 0]
        if not len(positive):
            return 0.0
        threshold = float(np.partition(positive, len(positive) // 10)[len(positive) // 10])
        above, far_above = (np.count_nonzero(positive >= threshold * k) for k in (1, math.e))
        return 1 / math.log(above / far_above) if far_above else 0.0
