"""Which of a source's values are worth telling a person about."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from prefixhunter.extremes.tails import Values

KNOWN_AFTER = 10
"""With fewer positive values, a source has no usual one."""
TIMES_USUAL = 3
HALF_LIFE = 900
"""In rounds of measuring. It leaves a Pareto source with alpha = 1.2 a burst in about 1,000."""


@dataclass(slots=True)
class HighWater:
    """A source's highest value, fading with time. A burst tops it, and is far above the usual."""

    height: float = 0
    round: float = 0

    def burst(self, value: float, now: float, earlier: Callable[[], Values]) -> float | None:
        """Take a value of round `now`. If it is a burst, returns the usual of the `earlier`."""
        if value <= self.height * 0.5 ** max((now - self.round) / HALF_LIFE, 0):
            return None
        self.height, self.round = value, now
        usual = usual_value(earlier())
        return usual if usual and value >= TIMES_USUAL * usual else None


def usual_value(values: Values) -> float | None:
    """The median of the positive values, once there are enough."""
    positive = np.sort(values[values > 0])
    return float(positive[len(positive) // 2]) if len(positive) >= KNOWN_AFTER else None
