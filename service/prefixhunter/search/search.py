"""What every search of a tree shares: the baseline, the budget, and the verbs."""

from abc import ABC, abstractmethod

import numpy as np
from numpy.typing import ArrayLike

from prefixhunter.search.ks import Values
from prefixhunter.search.normal import KnownNormal, LearntNormal, NormalCdf, NormalSamples
from prefixhunter.search.walk import Probe

MAX_DEPTH = 128


class Search(ABC):
    """Ask which node to probe, and tell its samples, until `ask` returns None.

    The tree has 2**`depth` leaves at level 0, and every node above an anomalous leaf looks
    anomalous too. The search ends when it has found `anomalies` leaves, or before it would take
    more than `budget` samples.
    """

    def __init__(
        self,
        depth: int,
        normal_cdf: NormalCdf | None,
        normal_samples: NormalSamples | None,
        anomalies: int,
        budget: int,
        seed: int | None,
    ) -> None:
        if not 1 <= depth <= MAX_DEPTH:
            raise ValueError(f"depth is {depth}; it must be from 1 to {MAX_DEPTH}")
        if anomalies < 1 or budget < 0:
            raise ValueError("anomalies must be at least 1, and budget at least 0")
        # Spawned, in case the caller simulates its samples from the same seed.
        self._rng = np.random.default_rng(seed).spawn(1)[0]
        self._normal: KnownNormal | LearntNormal
        if normal_cdf is not None and normal_samples is None:
            self._normal = KnownNormal(normal_cdf, self._rng)
        elif normal_samples is not None and normal_cdf is None:
            self._normal = LearntNormal(normal_samples, self._rng)
        else:
            raise ValueError("give one baseline: either normal_cdf or normal_samples")
        self.depth = int(depth)
        self.findings: list[int] = []
        """The index of every leaf found, in order."""
        self.samples = 0
        self._wanted = min(anomalies, 2**self.depth)
        self._budget = budget
        self._probe: Probe | None = None

    @property
    def found(self) -> int | None:
        """The index of the first leaf found."""
        return self.findings[0] if self.findings else None

    def ask(self) -> Probe | None:
        """The probe that is due, which stays the same until `tell`; None once the search ends."""
        if len(self.findings) == self._wanted:
            return None
        self._probe = self._probe or self._choose()
        return self._probe if self.samples + self._probe.count <= self._budget else None

    def tell(self, samples: ArrayLike) -> None:
        """Answer the probe that is due. Samples that are refused change nothing."""
        probe = self.ask()
        if probe is None:
            raise RuntimeError("the search has ended: ask() returns None")
        values = np.asarray(samples, np.float64).ravel()
        if len(values) != probe.count:
            raise ValueError(f"the probe asks for {probe.count} samples, not {len(values)}")
        if not np.isfinite(values).all():
            raise ValueError("every sample must be a finite number")
        self._learn(self._normal.uniforms(probe.level, probe.index, values))
        self.samples += probe.count
        self._probe = None

    def _found_under(self, level: int, index: int) -> int:
        """A node above a finding is anomalous already, so its samples say nothing of others."""
        return sum(leaf >> level == index for leaf in self.findings) if self.findings else 0

    @abstractmethod
    def _choose(self) -> Probe: ...

    @abstractmethod
    def _learn(self, u: Values) -> None:
        """Take the probe's samples, mapped so that a normal node's are uniform."""
