"""A session that hunts among named sources for the largest values."""

import heapq
from collections import defaultdict
from datetime import UTC, datetime
from functools import partial
from ipaddress import IPv4Network, ip_network
from typing import Annotated, Literal

from pydantic import Field

from prefixhunter.detect.detection import Evidence
from prefixhunter.detect.sessions import Name, Opening, Refused, Samples, Session, SessionState
from prefixhunter.extremes.extreme_hunter import ExtremeHunter
from prefixhunter.extremes.high_water import HighWater, usual_value
from prefixhunter.extremes.hunter import Hunter
from prefixhunter.extremes.tail_hunter import TailHunter
from prefixhunter.extremes.tails import Tail
from prefixhunter.model import Frozen, Network

MAX_SOURCES = 10_000
LEADERS = 20
QUIET_STEPS = 10
"""A source that is still climbing this soon after a burst is in the same one."""
Names = Annotated[tuple[Name, ...], Field(max_length=MAX_SOURCES)]


class HuntOpening(Opening):
    sources: Names = Field(min_length=1, examples=[["198.18.4.0/24", "switch1:eth7"]])
    prefix: Network = IPv4Network("0.0.0.0/0")
    """What a detection names when its source's own name is no address or prefix."""
    algorithm: Literal["tail", "extreme"] = "tail"
    at_once: int = Field(1, ge=1, le=1000)
    """How many sources to measure in each step."""
    horizon: int = Field(10_000, ge=100, le=1_000_000)
    """Hunt for the largest of this many values, and forget older ones."""
    unit: str = Field("", max_length=20, examples=["b/s"])
    """For the summaries of detections."""


class HuntSamples(Samples):
    """A value for each source asked, in order. The sources change after the values count."""

    add: Names = ()
    remove: Names = ()


class HuntState(SessionState):
    probe: tuple[str, ...]
    """The sources to measure now."""


class SourceTail(Frozen):
    source: str
    samples: int
    largest: float
    tail_index: float | None
    expected_peak: float | None
    """The value that it is expected to pass once in a horizon."""


class HuntReport(Frozen):
    leaders: tuple[SourceTail, ...]
    """The 20 sources with the most samples, the most first."""


class HuntSession(Session[HuntSamples]):
    def __init__(self, opening: HuntOpening) -> None:
        super().__init__(opening)
        self._opening = opening
        policy = TailHunter if opening.algorithm == "tail" else ExtremeHunter
        self._hunter: Hunter[str] = policy(opening.sources, opening.horizon, seed=opening.seed)
        self._marks: defaultdict[str, HighWater] = defaultdict(HighWater)
        self._quiet_until: dict[str, int] = {}

    def state(self) -> HuntState:
        probe = self._hunter.ask_many(self._opening.at_once)
        return HuntState(**self._progress(), probe=tuple(probe))

    def report(self) -> HuntReport:
        samples = ((source, self._hunter.samples(source)) for source in self._hunter.sources)
        leaders = []
        for source, values in heapq.nlargest(LEADERS, samples, key=lambda pair: len(pair[1])):
            tail = Tail.fit(values) if usual_value(values) else None
            leader = SourceTail(
                source=source,
                samples=len(values),
                largest=values.max(initial=0),
                tail_index=tail.index if tail else None,
                expected_peak=tail.peak(self._hunter.horizon) if tail else None,
            )
            leaders.append(leader)
        return HuntReport(leaders=tuple(leaders))

    def _learn(self, answer: HuntSamples) -> None:
        hunter, leaving = self._hunter, set(answer.remove)
        asked = hunter.ask_many(self._opening.at_once)
        # A source that has gone cannot be measured, so its value may be left out.
        if len(answer.values) != len(asked):
            asked = [source for source in asked if source not in leaving]
        if len(answer.values) != len(asked):
            raise Refused(422, f"the probe asks for {len(asked)} values, not {len(answer.values)}")
        if answer.add and len((hunter.sources - leaving).union(answer.add)) > MAX_SOURCES:
            raise Refused(422, f"a hunt has at most {MAX_SOURCES:,} sources")
        for source, value in zip(asked, answer.values, strict=True):
            usual = self._marks[source].burst(value, self.step, partial(hunter.samples, source))
            if usual and self.step >= self._quiet_until.get(source, 0):
                self._quiet_until[source] = self.step + QUIET_STEPS
                self._announce(source, value, usual)
            hunter.tell(value, source)
        for source in answer.remove:
            if source in hunter.sources:
                hunter.remove(source)
                self._marks.pop(source, None)
                self._quiet_until.pop(source, None)
        for source in answer.add:
            hunter.add(source)

    def _announce(self, source: str, value: float, usual: float) -> None:
        opening, now = self._opening, datetime.now(UTC)
        try:
            prefix = ip_network(source)
        except ValueError:
            prefix = opening.prefix
        size = f"{value:.4g} {opening.unit}".strip()
        self._detect(
            prefix=prefix,
            direction=opening.direction,
            kind="burst",
            severity="info",
            started_at=now,
            detected_at=now,
            ended_at=now,
            end_reason="subsided",
            summary=f"{source} burst to {size}, {value / usual:.3g} times its usual value, as "
            f"measured by {opening.collector}.",
            evidence=Evidence(origin="session", trigger="hunter"),
        )
