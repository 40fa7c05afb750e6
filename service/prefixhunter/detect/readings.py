"""Arithmetic on readings: the summed samples and baselines of some series."""

import numpy as np
from numpy.typing import NDArray

from prefixhunter.detect.baselines import (
    DRIFT,
    MEAN,
    OPEN,
    PACKET_BYTES,
    SLOW_MEAN,
    VARIANCE,
    Reading,
)
from prefixhunter.detect.detection import Rates
from prefixhunter.tree.layout import RECENT

Values = NDArray[np.float64]


def observed(reading: Reading, window: int) -> Values:
    """The mean per tick over the last `window` ticks; for 0, the open tick's count so far."""
    if window == 0:
        return reading[..., OPEN]
    if window > RECENT:
        return reading[..., SLOW_MEAN]
    mean: Values = reading[..., RECENT - window : RECENT].sum(axis=-1) / window
    return mean


def excess(reading: Reading, window: int) -> Values:
    return observed(reading, window) - reading[..., MEAN]


def deviation(reading: Reading, window: int, unit: Values | float = 0.0) -> Values:
    """The standard deviation of a window's mean, with the noise of counting in `unit`s."""
    drift, ticks = reading[..., DRIFT], max(window, 1)
    noise = reading[..., VARIANCE] - drift + unit * (reading[..., MEAN] + unit / ticks**0.5)
    variance: Values = drift + noise / ticks + 1e-12
    return np.sqrt(variance)


def score(reading: Reading, window: int, unit: Values | float) -> Values:
    return excess(reading, window) / deviation(reading, window, unit)


def units(sampling_rate: float) -> Values:
    """What one sampled flow adds to each metric."""
    return np.array([1.0, sampling_rate, sampling_rate * PACKET_BYTES])


def counts(rates: Rates, tick_seconds: float) -> Values:
    per_second = rates.flows_per_second, rates.packets_per_second, rates.bits_per_second / 8
    return np.array([rate * tick_seconds for rate in per_second])


def rates(per_tick: Values, tick_seconds: float) -> Rates:
    flows, packets, size = [
        int(x * 1000 / tick_seconds + 0.5) / 1000 if x > 0 else 0.0 for x in per_tick.tolist()
    ]
    return Rates(bits_per_second=8 * size, packets_per_second=packets, flows_per_second=flows)
