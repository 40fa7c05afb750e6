"""A session that searches a prefix for anomalous addresses."""

from collections import Counter
from datetime import UTC, datetime
from ipaddress import ip_network
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field

from prefixhunter.detect.detection import Evidence, WalkStep
from prefixhunter.detect.sessions import (
    MAX_VALUES,
    Name,
    Opening,
    Refused,
    Sample,
    Samples,
    Session,
    SessionState,
)
from prefixhunter.model import Frozen, Network
from prefixhunter.search.ks import Values
from prefixhunter.search.posterior_search import PosteriorSearch
from prefixhunter.search.search import Search
from prefixhunter.search.tasks import Tasks

Past = Annotated[tuple[Sample, ...], Field(min_length=20, max_length=MAX_VALUES)]


class SearchOpening(Opening):
    prefix: Network = Field(examples=["198.18.4.0/22"])
    leaf_length: int | None = Field(None, examples=[32])
    """The length of the prefixes to name: by default 32, or 64 in IPv6."""
    baseline: dict[Name, Past] | None = Field(examples=[None])
    """Samples of normal traffic, for a prefix, for a length such as `/24`, or for all (`*`). The
    most specific counts. With null, each value posted must be its own quantile, from 0 to 1."""
    algorithm: Literal["posterior", "tasks"] = "posterior"
    error: float = Field(0.01, gt=0, lt=1)
    """The chance of accusing a normal prefix. `tasks` heeds it only with `min_distance`."""
    min_distance: float | None = Field(None, ge=0.1, le=1)
    """For `tasks`: take the sample sizes of Theorem 1 for this Kolmogorov-Smirnov distance."""
    anomalies: int = Field(1, ge=1, le=100)
    """End after finding this many."""
    budget: int = Field(5000, ge=1, le=20_000)
    """End before taking more samples than this."""


class PrefixProbe(Frozen):
    """A request for `count` fresh samples of a prefix."""

    prefix: Network
    count: int


class SearchState(SessionState):
    probe: PrefixProbe | None
    """Null once the search has ended."""
    samples: int
    found: tuple[Network, ...]


class SearchSession(Session[Samples]):
    def __init__(self, opening: SearchOpening) -> None:
        super().__init__(opening)
        self._opening = opening
        self._opened_at = datetime.now(UTC)
        self._taken: Counter[tuple[int, int]] = Counter()
        root = opening.prefix
        usual_length = 32 if root.version == 4 else 64
        self._leaf_length = usual_length if opening.leaf_length is None else opening.leaf_length
        if not root.prefixlen < self._leaf_length <= root.max_prefixlen:
            raise Refused(422, f"{root} has no parts of length {self._leaf_length} to search")
        self._past = {_key(k): np.array(past) for k, past in (opening.baseline or {}).items()}
        options: dict[str, Any] = opening.model_dump(
            include={"error", "anomalies", "budget", "seed"}
        )
        options["depth"] = self._leaf_length - root.prefixlen
        if opening.baseline is None:
            options["normal_cdf"] = lambda level, index, values: np.clip(values, 0, 1)
        else:
            self._check_coverage()
            options["normal_samples"] = self._past_of
        self._search: Search = (
            Tasks(min_distance=opening.min_distance, **options)
            if opening.algorithm == "tasks"
            else PosteriorSearch(**options)
        )

    def state(self) -> SearchState:
        probe = self._search.ask()
        return SearchState(
            **self._progress(),
            probe=PrefixProbe(prefix=self._prefix(*probe[:2]), count=probe.count)
            if probe
            else None,
            samples=self._search.samples,
            found=tuple(self._prefix(0, leaf) for leaf in self._search.findings),
        )

    def _learn(self, answer: Samples) -> None:
        probe, known = self._search.ask(), len(self._search.findings)
        if probe is None:
            raise Refused(409, "the search has ended")
        if self._opening.baseline is None and not all(0 <= v <= 1 for v in answer.values):
            raise Refused(422, "with no baseline, each value must be its own quantile, from 0 to 1")
        try:
            self._search.tell(answer.values)
        except ValueError as error:
            raise Refused(422, str(error)) from None
        self._taken[probe[:2]] += probe.count
        for leaf in self._search.findings[known:]:
            self._accuse(leaf)

    def _accuse(self, leaf: int) -> None:
        opening, prefix = self._opening, self._prefix(0, leaf)
        walk = [WalkStep(prefix=opening.prefix, move="start")] + [
            WalkStep(
                prefix=self._prefix(level, leaf >> level),
                move="down" if level else "stop",
                samples=self._taken[level, leaf >> level],
            )
            for level in reversed(range(self._search.depth))
        ]
        self._detect(
            prefix=prefix,
            direction=opening.direction,
            kind="shape",
            severity="warning",
            started_at=self._opened_at,
            detected_at=datetime.now(UTC),
            summary=f"{prefix} does not follow its baseline, as {opening.collector} found in "
            f"{self._search.samples:,} samples of {opening.prefix}.",
            evidence=Evidence(origin="session", trigger="session", walk=tuple(walk)),
        )

    def _prefix(self, level: int, index: int) -> Network:
        root, length = self._opening.prefix, self._leaf_length - level
        first = int(root.network_address) + (index << (root.max_prefixlen - length))
        return type(root)((first, length))

    def _past_of(self, level: int, index: int) -> Values:
        prefix = self._prefix(level, index)
        return next(self._past[k] for k in (prefix, prefix.prefixlen, "*") if k in self._past)

    def _check_coverage(self) -> None:
        root = self._opening.prefix
        own = [key for key in self._past if isinstance(key, Network)]
        if strays := [p for p in own if p.version != root.version or not root.overlaps(p)]:
            raise Refused(422, f"baseline: {strays[0]} is not in {root}")
        counts = Counter(prefix.prefixlen for prefix in own)
        for length in range(root.prefixlen + 1, self._leaf_length + 1):
            shared = length in self._past or "*" in self._past
            if not shared and counts[length] < 2 ** (length - root.prefixlen):
                raise Refused(422, f'baseline: give "/{length}" or "*", or every /{length} its own')


def _key(text: str) -> Network | int | str:
    try:
        return text if text == "*" else int(text[1:]) if text[0] == "/" else ip_network(text)
    except ValueError:
        raise Refused(
            422, f'baseline: {text!r} is not a prefix, a length like "/24", or "*"'
        ) from None
