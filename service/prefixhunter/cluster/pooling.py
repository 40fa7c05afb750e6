"""Alarm levels from all the shards together, since each alone sees too few hosts.

In the tail, the chance that the network's largest score passes a level is the sum of the shards'
chances. So their histograms add up, and the sum is fitted as one process fits its own.
"""

from collections.abc import Iterable, Mapping

import numpy as np

from prefixhunter.cluster.packing import pack_arrays, unpack_arrays
from prefixhunter.detect.settings import DetectionSettings
from prefixhunter.detect.traffic import LiveTraffic
from prefixhunter.detect.upkeep import tolerated_alarms
from prefixhunter.flows.batch import Table

Levels = Mapping[str, Table]


def contribution(traffic: LiveTraffic) -> bytes:
    """A shard's histograms, without their many empty bins."""
    arrays = {}
    for name, own in traffic.calibrations.items():
        bins = np.flatnonzero(own.histogram.ravel() > 0).astype(np.int32)
        arrays[name] = np.concatenate([own.blocks, own.histogram.ravel()[bins]])
        arrays[f"{name}.bins"] = bins
    return pack_arrays(arrays)


def levels_of(traffic: LiveTraffic) -> Levels:
    return {name: own.levels.copy() for name, own in traffic.calibrations.items()}


def hand_down(levels: Levels, traffic: LiveTraffic) -> None:
    for name, own in traffic.calibrations.items():
        own.levels[:] = levels[name]


class Pooler:
    """Holds each shard's latest contribution, and nothing that the next round does not renew."""

    def __init__(self, settings: DetectionSettings, shards: Iterable[str]) -> None:
        self._pooled = LiveTraffic(settings.model_copy(update={"max_series": 1000})).calibrations
        self._tolerated, self._shards = tolerated_alarms(settings), set(shards)
        self._latest: dict[str, bytes] = {}
        self._step = 0
        self._awaited: set[str] = set()

    def take(self, shard: str, step: int, histograms: bytes) -> bytes | None:
        """The levels of a round, once every shard is in or one has gone on to the next."""
        levels = None
        if step > self._step:
            if self._awaited and self._latest.keys() >= self._shards:
                levels = self._fit()
            self._step, self._awaited = step, set(self._shards)
        self._latest[shard] = histograms
        if step == self._step and shard in self._awaited:
            self._awaited.remove(shard)
            levels = levels if self._awaited else self._fit()
        return levels

    def _fit(self) -> bytes:
        shards = [unpack_arrays(self._latest[shard]) for shard in sorted(self._shards)]
        for name, pooled in self._pooled.items():
            pooled.histogram[:] = pooled.blocks[:] = 0
            for arrays in shards:
                blocks, counts = np.split(arrays[name], [len(pooled.blocks)])
                pooled.histogram.ravel()[arrays[f"{name}.bins"]] += counts
                np.maximum(pooled.blocks, blocks, out=pooled.blocks)
            pooled.fit(self._tolerated)
        return pack_arrays({"step": self._step, **{n: c.levels for n, c in self._pooled.items()}})
