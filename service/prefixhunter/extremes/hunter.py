"""What every policy for finding extreme values shares: the sources, and the verbs."""

import math
import random
import sys
from abc import ABC, abstractmethod
from array import array
from bisect import bisect_left, insort
from collections import OrderedDict, deque
from collections.abc import Hashable, Iterable, KeysView
from dataclasses import dataclass, field
from itertools import count as counter
from itertools import islice
from typing import Any, Generic, TypeVar

import numpy as np

from prefixhunter.extremes.tails import Values

Source = TypeVar("Source", bound=Hashable)

RESCORE_SHARE = 0.05
"""A source is scored again once this share of its samples is new, so a step costs O(1)."""
KEEP_ONE_IN = 2
"""Of several pulls at once, these stay with the best known sources, however many are new. On the
first three weeks of the real series in benchmarks/papers, 2 caught more than 3 or 4."""
ALWAYS_KEPT = 8
"""Samples that outlive the horizon, so that thousands of sources are not all met anew."""


@dataclass(slots=True)
class _Record:
    rank: tuple[float, int, float, int, Any]
    """Sorts the best score first, then the fewest samples, then by lot. Ends with the source."""
    values: "array[float]" = field(default_factory=lambda: array("d"))
    pulls: "array[int]" = field(default_factory=lambda: array("q"))
    """The number of the pull that gave each value."""
    unscored: int = 0


class Hunter(ABC, Generic[Source]):
    """Ask which source to measure, and tell what it measured.

    `sources` is their number, or their names. A hunter may run for ever: it forgets samples that
    are more than `horizon` pulls old. The share `explore` of the pulls goes to whichever source
    has waited longest, and the rest to the highest score.
    """

    def __init__(
        self, sources: int | Iterable[Source], horizon: int, explore: float, seed: int | None
    ) -> None:
        if horizon < 2:
            raise ValueError(f"horizon is {horizon}; it must be at least 2 pulls")
        if not 0 <= explore <= 1:
            raise ValueError(f"explore is {explore}; it must be a share from 0 to 1")
        self.horizon = horizon
        self.pulls = 0
        self._at_once = 1
        self._explore = explore
        self._owed = 0.0
        self._random = random.Random(seed)
        self._serials = counter()
        self._records: OrderedDict[Source, _Record] = OrderedDict()  # the longest wait first
        self._ranking: list[tuple[float, int, float, int, Source]] = []
        self._asked: deque[Source] = deque()
        names: Iterable[Any] = range(sources) if isinstance(sources, int | np.integer) else sources
        for source in names:
            self.add(source)

    @abstractmethod
    def score(self, values: Values) -> float:
        """How promising a source with these samples is."""

    @property
    def sources(self) -> KeysView[Source]:
        return self._records.keys()

    @property
    def best(self) -> Source | None:
        """The source that has earned the most samples within the horizon."""
        return max(self._records, key=lambda s: len(self._records[s].values), default=None)

    def samples(self, source: Source) -> Values:
        """The values that are remembered of a source, oldest first."""
        return np.array(self._records[source].values)

    def add(self, source: Source, past: Iterable[float] = ()) -> None:
        """Start hunting at a source, unless it is known. `past` is values measured earlier."""
        if source in self._records:
            return
        values = array("d", map(_finite, past))
        record = _Record((-math.inf, 0, self._random.random(), next(self._serials), source))
        self._records[source] = record
        insort(self._ranking, record.rank)
        if values:
            record.values, record.pulls = values, array("q", [self.pulls]) * len(values)
            self._rescore(record)

    def remove(self, source: Source) -> None:
        """Forget a source, and any answer that is due from it."""
        del self._ranking[bisect_left(self._ranking, self._records.pop(source).rank)]
        if source in self._asked:
            self._asked.remove(source)

    def ask(self) -> Source:
        """The source to measure next. It stays the same until `tell`."""
        if not self._records:
            raise RuntimeError("there are no sources: add() one first")
        return self._asked[0] if self._asked else self.ask_many(1)[0]

    def ask_many(self, count: int) -> list[Source]:
        """`count` different sources to measure at once, those still unanswered first."""
        asked = self._asked
        wanted = min(count, len(self._records)) - len(asked)
        if wanted > 0:
            self._at_once = wanted + len(asked)
            self._owed += wanted * self._explore
            taken = set(asked)
            if self._owed >= 1:
                explored = min(int(self._owed), wanted)
                self._owed -= explored
                wanted -= explored
                asked.extend(islice((s for s in self._records if s not in taken), explored))
                taken.update(asked)
            if kept := wanted // KEEP_ONE_IN:
                first = bisect_left(self._ranking, (-sys.float_info.max,))
                known = [r[-1] for r in self._ranking[first : first + kept] if r[-1] not in taken]
                wanted -= len(known)
                asked.extend(known)
                taken.update(known)
            asked.extend(islice((r[-1] for r in self._ranking if r[-1] not in taken), wanted))
        return list(islice(asked, count))

    def tell(self, value: float, source: Source | None = None) -> None:
        """Record a value of `source`, by default the first that is asked and unanswered."""
        value = _finite(value)
        if source is None:
            if not self._asked:
                raise RuntimeError("no source is being measured: call ask() first")
            source = self._asked[0]
        record = self._records[source]
        if source in self._asked:
            self._asked.remove(source)
        self._records.move_to_end(source)
        self.pulls += 1
        record.values.append(value)
        record.pulls.append(self.pulls)
        record.unscored += 1
        stale = record.pulls[0] < self.pulls - self.horizon * (1 + RESCORE_SHARE)
        unknown = record.rank[0] == -math.inf  # an infinite score is not left standing
        if stale or unknown or record.unscored >= RESCORE_SHARE * len(record.values):
            self._rescore(record)

    def _rescore(self, record: _Record) -> None:
        old = bisect_left(record.pulls, self.pulls - self.horizon)
        old = max(0, min(old, len(record.values) - ALWAYS_KEPT))
        del record.values[:old], record.pulls[:old]
        del self._ranking[bisect_left(self._ranking, record.rank)]
        score = self.score(np.array(record.values))
        record.rank = (-score, len(record.values), *record.rank[2:])
        record.unscored = 0
        insort(self._ranking, record.rank)


def _finite(value: float) -> float:
    if not math.isfinite(value):
        raise ValueError(f"a sample is {value}; it must be a finite number")
    return value
