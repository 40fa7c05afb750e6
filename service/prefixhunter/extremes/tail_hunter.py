"""TailHunter: an extreme bandit that needs no units and hardly any warm-up."""

import math
from collections.abc import Iterable

from prefixhunter.extremes.hunter import Hunter, Source
from prefixhunter.extremes.tails import Tail, Values

# These were chosen on other seeds of the experiments in benchmarks/papers.
OPTIMISM = 2.0
"""Over the fourth root of the number of sources: many cannot each be doubted as long as a few."""
PRIOR_COUNT = 5
"""A source starts as if this many values had shown a heaviness equal to the optimism."""
PATIENCE_SHARE, MAX_PATIENCE = 0.02, 20
"""Silent sources are tried again, with this share of the horizon at most. Most real addresses
are silent most of the time, and 20 pulls of each would use up the horizon."""
MIN_REACH = 100
"""However many sources are measured at once, the hunt is for values at least this rare."""


class TailHunter(Hunter[Source]):
    """Measure the source whose 1-in-`horizon` value may be the largest.

    Of a source's T samples, P are positive. Take the m = P^(2/3) largest, the next one u, and
    Hill's estimate h of 1 / alpha from them, held to 1 and drawn towards the optimism
    c = 2 / sources^(1/4). The score is

        ln u + (h + c / sqrt(m)) ln(H m / T)

    an optimistic form of Weissman's quantile estimate, and never less than the log of the largest
    sample. A change of unit changes no decision.

    H is the horizon. When k sources are measured at once it is horizon / k^2, since a source can
    have one pull in k, and k watches are after k large values. Looking further out, the hunter
    would leave big, bounded sources for small ones whose tails could overtake them only in theory.
    The optimism so lost comes back as ln(horizon / H) / sqrt(T), for sources hardly yet seen.

    >>> import numpy as np
    >>> rng = np.random.default_rng(1)
    >>> measure = {"big": lambda: rng.normal(50, 5), "wild": lambda: rng.pareto(1.2)}
    >>> hunter = TailHunter(measure, horizon=5000, seed=1)
    >>> for _ in range(5000):
    ...     hunter.tell(measure[hunter.ask()]())
    >>> hunter.best
    'wild'
    """

    def __init__(
        self,
        sources: int | Iterable[Source],
        horizon: int,
        *,
        explore: float = 0.02,
        seed: int | None = None,
    ) -> None:
        super().__init__(sources, horizon, explore, seed)

    def score(self, values: Values) -> float:
        rivals = len(self.sources)
        optimism = OPTIMISM / rivals**0.25
        largest, tail = float(values.max()), Tail.fit(values)
        if tail is None:
            if len(values) < min(MAX_PATIENCE, int(PATIENCE_SHARE * self.horizon / rivals)):
                return math.inf
            if largest <= 0:
                return -math.inf
            tail = Tail(largest, optimism, 1, len(values))
        # Above 1 the mean would be infinite. Real sources that seem so mix two bounded levels.
        heaviness = min(tail.heaviness, 1) * tail.count + optimism * PRIOR_COUNT
        doubt = optimism / math.sqrt(tail.count)
        reach = max(self.horizon / self._at_once**2, min(self.horizon, MIN_REACH))
        peak = tail.log_peak(reach, heaviness / (tail.count + PRIOR_COUNT) + doubt)
        # One low sample among the first few sets a threshold that would bury a large source.
        peak = max(peak, math.log(largest))
        return peak + math.log(self.horizon / reach) / math.sqrt(len(values))
