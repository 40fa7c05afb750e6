"""Alarm levels, from how far the network's own ordinary traffic strays.

Scores fall into classes of like series. Each class keeps a histogram of its largest score in each
block of ticks. The top of that histogram is fitted with a tail, and the level is where that tail
leaves the class its share of the tolerated false alarms.
"""

from collections import deque
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from prefixhunter.kernel import borrowing
from prefixhunter.tree.series import Slots

BLOCK = 16
"""Ticks: about as long as an ordinary excursion lasts."""
PROBATION = 6
"""Blocks that a maximum waits before it counts, in case it was the start of an incident."""
MEMORY_BLOCKS = 40_000
"""A week at 1 s."""
BINS, BIN_WIDTH = 240, 0.05
"""Of log(1 + score / scale), from 0."""
EXCURSION = 0.3
"""The share of the level from which a series is off its usual course."""
CENSORED = 1.5
"""An incident that may be ordinary traffic counts, but as no more than this many alarm levels."""


class Tail(NamedTuple):
    """How one kind of score is extrapolated. The values were chosen on the accuracy suites."""

    floor: float
    """The level of a class that has seen nothing."""
    least: float
    """Scorers do not report a score below this."""
    scale: float
    """Below about this, scores have a light tail, which their logs would stretch."""
    slope: float
    """The prior for the mean excess of the log score over a high threshold."""
    bend: float
    """Links and senders have limits, so log scores thin out faster than exponentially: the tail
    is Weibull-like, and its slope has fallen by 30% after this many e-folds of rarity."""
    shares: float
    """Into how many parts the tolerated false alarms are divided, for each lane in use."""


class Calibration:
    """`levels`, `peaks` and `peak_slots` have a cell for each class. Scorers write the last two."""

    def __init__(self, shape: tuple[int, ...], tail: Tail) -> None:
        self.tail = tail
        self.levels = np.full(shape, np.inf, np.float32)
        self.peaks = np.zeros(shape, np.float32)
        self.peak_slots = np.zeros(shape, np.int32)
        self.histogram = np.zeros((self.levels.size, BINS), np.float32)
        self.blocks = np.zeros(self.levels.size, np.float32)
        self._waiting: deque[tuple[NDArray[np.float32], Slots]] = deque()

    def strike(self, guilty: NDArray[np.bool_], *, surely: bool) -> None:
        """Drop, or cut down, the waiting maxima of series that turned out to be in an incident."""
        for peaks, slots in (*self._waiting, (self.peaks, self.peak_slots)):
            struck = guilty.take(slots, mode="clip").nonzero()
            peaks[struck] = (
                0 if surely else np.minimum(peaks[struck], CENSORED * self.levels[struck])
            )

    def close_block(self, probation: int) -> None:
        if self._waiting:
            # One long excursion counts once, by its peak.
            before, slots = self._waiting[-1]
            goes_on = (slots == self.peak_slots) & (
                np.minimum(before, self.peaks) > EXCURSION * self.levels
            )
            self.peaks[goes_on] = np.maximum(before, self.peaks)[goes_on]
            before[goes_on] = 0
        self._waiting.append((self.peaks.copy(), self.peak_slots.copy()))
        self.peaks[:] = 0
        while len(self._waiting) > probation:
            peaks = self._waiting.popleft()[0].ravel()
            seen = np.flatnonzero(peaks)
            logs = np.log1p(peaks[seen] / self.tail.scale)
            bins = np.minimum(logs / BIN_WIDTH, BINS - 1).astype(np.int64)
            self.histogram[seen, bins] += 1
            # A lane counts its blocks from its first score.
            by_lane = self.blocks.reshape(len(self.levels), -1)
            by_lane += (by_lane + peaks.reshape(by_lane.shape)).any(axis=1, keepdims=True)
        self.fade_to(MEMORY_BLOCKS)

    def fade_to(self, blocks: float) -> None:
        """Give the past no more weight than so many blocks."""
        if self.blocks.max() > 1.1 * blocks:
            keep = np.minimum(1, blocks / np.maximum(self.blocks, 1))
            self.histogram *= keep[:, None]
            self.blocks *= keep

    def fit(self, alarms_per_block: float) -> None:
        """Set the levels. The first axis of the classes is the lane."""
        lanes = int(self.blocks.reshape(len(self.levels), -1).any(axis=1).sum())
        chance = alarms_per_block / (self.tail.shares * max(lanes, 1))
        floor, least, scale, slope, bend, _ = self.tail
        lowest = int(np.log1p(least / scale) / BIN_WIDTH)
        levels = self.levels.reshape(-1)
        _fit(
            self.histogram,
            self.blocks,
            levels,
            chance,
            lowest,
            floor,
            scale,
            slope,
            bend,
            BIN_WIDTH,
        )


@borrowing
def _fit(
    histogram: NDArray[np.float32], blocks: NDArray[np.float32], levels: NDArray[np.float32],
    chance: float, lowest: int, floor: float, scale: float, slope: float, bend: float, width: float,
) -> None:  # fmt: skip
    for kind in range(len(levels)):
        levels[kind] = floor
        if blocks[kind] == 0:
            continue
        wanted = min(max(blocks[kind] / 3, 5.0), 32.0)
        count = total = 0.0
        low = histogram.shape[1]
        while low > lowest and count < wanted:
            low -= 1
            count += histogram[kind, low]
            total += histogram[kind, low] * (low + 0.5) * width
        if count > 0:
            # The prior slope weighs as much as 16 maxima.
            excess = (total - count * low * width + 16 * slope) / (count + 16)
            rarity = max(np.log(count / (blocks[kind] * chance)), 0.0)
            reach = 2 * bend * (np.sqrt(1 + rarity / bend) - 1)
            levels[kind] = max(floor, scale * np.expm1(low * width + excess * reach))
