"""Rivals of the extreme bandits, with the hunters' `ask_many` and `tell`."""

import heapq
import math
from itertools import islice

import numpy as np


class RoundRobin:
    """And the base of the policies that pull the largest indexes."""

    def __init__(self, sources, horizon, seed):
        self.horizon = horizon
        self.pulls = np.zeros(sources)
        self.total = 0
        self.order = np.random.default_rng(seed).permutation(sources)

    def index(self, pulls):
        return -pulls

    def ask_many(self, count):
        index = np.where(self.pulls > 0, self.index(np.maximum(self.pulls, 1)), np.inf)[self.order]
        best = [index.argmax()] if count == 1 else np.argpartition(-index, count - 1)[:count]
        return self.order[best].tolist()

    def tell(self, value, source):
        self.pulls[source] += 1
        self.total += 1


class Ucb1(RoundRobin):
    """Auer, Cesa-Bianchi and Fischer's policy for the largest mean, on raw values."""

    def __init__(self, sources, horizon, seed):
        super().__init__(sources, horizon, seed)
        self.sums = np.zeros(sources)

    def index(self, pulls):
        return self.sums / pulls + np.sqrt(2 * math.log(self.total + 1) / pulls)

    def tell(self, value, source):
        super().tell(value, source)
        self.sums[source] += value


class ThresholdAscent(RoundRobin):
    """Streeter and Smith: a Chernoff bound on each source's share of the 100 largest values."""

    def __init__(self, sources, horizon, seed):
        super().__init__(sources, horizon, seed)
        self.largest = []
        self.hits = np.zeros(sources)

    def index(self, pulls):
        a = math.log(2 * len(pulls) * self.horizon / 0.1)
        return (self.hits + a + np.sqrt(2 * self.hits * a + a * a)) / pulls

    def tell(self, value, source):
        super().tell(value, source)
        self.hits[source] += 1
        heapq.heappush(self.largest, (value, source))
        if len(self.largest) > 100:
            self.hits[heapq.heappop(self.largest)[1]] -= 1


class QoMaxSda:
    """Baudry, Russac and Kaufmann: challengers duel the leader on a quantile of batch maxima.

    A source queried m times has m^(2/3) batches of m values. The policy pulls one source at a
    time; asked for more than its round needs, it adds the most queried, and ignores their values.
    """

    def __init__(self, sources, horizon, seed, quantile=0.9):
        self.quantile = quantile
        self.order = np.random.default_rng(seed).permutation(sources).tolist()
        self.batches = [[] for _ in range(sources)]
        self.queries = [0] * sources
        self.own = [0.0] * sources
        self.due = {}  # for each source, the batches that its next values go to
        self.round = 0

    def ask_many(self, count):
        if not self.due:
            self._duel()
        due = list(islice(self.due, count))
        return due + list(islice((s for s in self.order if s not in due), count - len(due)))

    def tell(self, value, source):
        if source in self.due:
            self.due[source].pop().append(value)
            if not self.due[source]:
                del self.due[source]
                self.own[source] = self._qomax(self.batches[source], self.queries[source])

    def _qomax(self, batches, length):
        maxima = sorted(max(batch[-length:]) for batch in batches)
        return maxima[math.ceil(self.quantile * len(maxima)) - 1]

    def _duel(self):
        self.round += 1
        self.order.sort(key=lambda s: (-self.queries[s], -self.own[s]))
        leader, *challengers = self.order
        forced = max(5, math.log(self.round) ** 1.5)
        bars = {
            m: self._qomax(self.batches[leader][: math.ceil(m ** (2 / 3))], m)
            for m in {self.queries[source] for source in challengers}
            if m > forced
        }
        winners = [s for s in challengers if self.own[s] >= bars.get(self.queries[s], -math.inf)]
        for source in winners:
            self.queries[source] += 1
            self._grow(source, math.ceil(self.queries[source] ** (2 / 3)))
        if not winners or self.queries[leader] <= forced:
            self.queries[leader] += 1
        self._grow(leader, max(len(self.batches[source]) for source in challengers))

    def _grow(self, source, size):
        batches = self.batches[source]
        batches += [[] for _ in range(size - len(batches))]
        if due := [b for b in batches for _ in range(self.queries[source] - len(b))]:
            self.due[source] = due
