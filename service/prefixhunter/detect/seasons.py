"""Daily and weekly cycles, and habits such as a nightly backup, from the pool's hourly records."""

import numpy as np
from numpy.typing import NDArray

from prefixhunter.detect.baselines import Baselines
from prefixhunter.tree.layout import FREE
from prefixhunter.tree.pool import HOURS, Pool

SHRINK = 0.25
"""Every hour is taken to have this much of the series' mean besides its own, against noise."""


def _median_known(values: NDArray[np.float32]) -> NDArray[np.float32]:
    """Along the first axis, leaving out zeros; 0 where fewer than two are known."""
    known = np.count_nonzero(values, axis=0)
    ordered = np.sort(values, axis=0)
    middle = [
        np.minimum(len(values) - known + at, len(values) - 1)
        for at in ((known - 1) // 2, known // 2)
    ]
    low, high = (np.take_along_axis(ordered, at[None], axis=0)[0] for at in middle)
    median: NDArray[np.float32] = np.where(known >= 2, (low + high) / 2, 0)
    return median


def set_seasons(pool: Pool, baselines: Baselines, hour: int) -> None:
    """Give every series the season and the habit of an hour that begins."""
    rows = np.flatnonzero(pool.members["slot"][: pool.used] >= 0)
    slots, table = pool.members["slot"][rows], baselines.table

    def days_ago(days: range, shift: int = 0) -> NDArray[np.float32]:
        hours: NDArray[np.int64] = (hour + shift - 24 * np.array(days)) % HOURS
        return pool.hours[hours[:, None], rows]

    # The same hour on the last seven days, and on this weekday, each against the mean of all hours.
    means = pool.hours[:, : pool.used, 0]
    overall = (means.sum(axis=0) / np.maximum(np.count_nonzero(means, axis=0), 1))[rows]
    daily = _median_known(days_ago(range(1, 8))[..., 0])
    weekly = _median_known(days_ago(range(7, 15, 7))[..., 0])
    usual = np.where(weekly > 0, (daily + 2 * weekly) / 3, daily)
    factor = (usual + SHRINK * overall) / np.maximum((1 + SHRINK) * overall, 1)
    table["season"][slots] = np.where(daily > 0, factor, 1)

    # A habit is what came within an hour of now on two of seven days, or in both of two weeks.
    around = np.stack([days_ago(range(1, 15), shift) for shift in (-1, 0, 1)])
    peaks = around[..., 1:].max(axis=0)
    table["habit"][slots] = np.maximum(np.sort(peaks[:7], axis=0)[-2], peaks[6::7].min(axis=0))
    lows = np.where(around[..., 0] > 0, around[..., 0] - 1, np.inf).min(axis=0)
    pool.members["usual_low"][rows] = 1 + np.sort(lows, axis=0)[1]

    # The rest borrow the season of the nearest wider prefix that has one.
    counters = baselines.tree.counters[: baselines.tree.used]
    heights, parents = counters["height"].copy(), counters["parent"]
    borrows = (
        (pool.rows[: len(counters)] == 0) & (parents >= 0) & (table["season"][: len(counters)] > 0)
    )
    for height in np.flatnonzero(np.bincount(heights)[:FREE])[::-1]:
        level = np.flatnonzero(borrows & (heights == height))
        table["season"][level] = table["season"][parents[level]]
