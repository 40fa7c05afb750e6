"""TailHunter: an extreme bandit that needs no units and no long warm-up."""

import math
from collections.abc import Iterable

from prefixhunter.extremes.hunter import Hunter, Source
from prefixhunter.extremes.tails import Tail, Values


class TailHunter(Hunter[Source]):
    """Measure the source whose 1-in-`horizon` value may be the largest."""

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
        if len(values) < 3:
            return math.inf
        tail = Tail.fit(values)
        if tail is None:
            return math.inf if len(values) < 20 else -math.inf
        m = tail.count
        return tail.log_peak(self.horizon, (0.5 + m * tail.heaviness) / (m + 1) + 1 / math.sqrt(m))
