"""The scheduler that picks which sources to watch closely, and reports the bursts caught."""

from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from ipaddress import ip_address
from typing import Any, get_args

import numpy as np
from numpy.typing import NDArray
from pydantic import TypeAdapter

from prefixhunter.detect.burst_meter import BurstMeter, Peak, Source
from prefixhunter.detect.burst_views import Burst, BurstSource, BurstsView, SourceKind
from prefixhunter.detect.detection import Detection
from prefixhunter.detect.evidence import flows_of
from prefixhunter.detect.settings import DIRECTIONS, DetectionSettings
from prefixhunter.extremes.extreme_hunter import ExtremeHunter
from prefixhunter.extremes.high_water import HighWater, usual_value
from prefixhunter.extremes.hunter import Hunter
from prefixhunter.extremes.tail_hunter import TailHunter
from prefixhunter.extremes.tails import Tail
from prefixhunter.flows.batch import Table
from prefixhunter.flows.leaves import Node
from prefixhunter.flows.summary import IN, OUT, STEPS_PER_TICK
from prefixhunter.model import moment

__all__ = ["Burst", "BurstScheduler", "BurstSource", "BurstsView"]

Lane = tuple[SourceKind, int]
LANES: list[Lane] = [(kind, direction) for kind in get_args(SourceKind) for direction in (IN, OUT)]
"""Each has its own hunter and one watch, or an exporter would always outbid its own parts."""
SOURCES_PER_LANE = 128
HORIZON_WATCHES = 3600
EXPLORE_SHARE = 0.05
EXTREME_HUNTER_INITIAL = 20
"""Its own default would spend a quarter of the horizon on forced watches."""
CENSUS_TICKS = 10
FORGET_TICKS = 900
"""A source unseen for this long is dropped: three of the longest active timeouts."""

SAME_BURST_TICKS = 10
CONFIRM_TICKS = 120
BURSTS_KEPT = 100
FLOWS_PER_BURST = 10


@dataclass(slots=True)
class _Notes:
    """What is known of a source beside its peaks. Times are in steps."""

    seen: int
    watches: int = 0
    bursts: int = 0
    resolution: float = 0
    mark: HighWater = field(default_factory=HighWater)


_SAVED = TypeAdapter(tuple[list[tuple[Source, _Notes, int]], list[Burst], int])


class BurstScheduler:
    """Asks a hunter what to watch, and tells it each watch's peak in bits a second.

    A watch lasts a tick, or as long as the source's records if that is longer.
    """

    def __init__(self, settings: DetectionSettings) -> None:
        self._settings = settings
        self._step_seconds = settings.tick / STEPS_PER_TICK
        self._hunters = {lane: _hunter(settings) for lane in LANES}
        self._meter = BurstMeter(self._step_seconds)
        self._watched: dict[Source, int] = {}  # and their slots in the meter
        self._notes: dict[Source, _Notes] = {}
        self._figures: dict[Source, tuple[int, dict[str, Any]]] = {}  # until its next watch
        self._bursts: deque[Burst] = deque(maxlen=BURSTS_KEPT)  # newest first
        self._watches_total = 0
        self._step = self._next_census = 0
        self._heard = self._measuring = False
        self._view: BurstsView | None = None

    def observe(self, tables: Sequence[Table], exporters: tuple[str, ...], step: int) -> None:
        """Take all the cells of a step. They may be kept for a while, and must not be changed."""
        if any(map(len, tables)):
            self._meter.observe(tables, exporters, step)
            self._heard = self._measuring = True

    def close_tick(self, now: float, busy: Callable[[], Sequence[tuple[Node, int]]]) -> list[Burst]:
        """End the watches that are complete and start others. Returns the new bursts."""
        self._step = step = round(now / self._step_seconds)
        if not self._measuring:
            return []
        self._view = None
        self._measuring = False
        caught = []
        for source, slot in list(self._watched.items()):
            peak = self._meter.peak(slot, step, self._notes[source].resolution)
            if peak is None:
                self._measuring |= self._meter.has_begun(slot)
            else:
                caught += self._learn(source, peak)
                del self._watched[source]
        if self._heard and step >= self._next_census:
            self._take_census(Source(direction, node=node) for node, direction in busy())
        for slot, hunter in enumerate(self._hunters.values()):
            if hunter.sources and (source := hunter.ask()) not in self._watched:
                self._watched[source] = slot
                self._meter.watch(slot, source)
        return caught

    def confirm(self, detections: Iterable[Detection]) -> None:
        """Link each recent burst to an alarm, under way by then, on its fastest flow's address."""
        alarms = [d for d in detections if d.is_alarm and d.kind != "drop"]
        since = self._step * self._step_seconds - CONFIRM_TICKS * self._settings.tick
        for position, burst in enumerate(list(self._bursts) if alarms else ()):
            at = burst.at.timestamp()
            if at < since:
                break
            for alarm in alarms:
                if (
                    (alarm.id, alarm.severity) != (burst.detection, burst.severity)
                    and burst.detection in (None, alarm.id)
                    and alarm.direction == burst.direction
                    and alarm.started_at.timestamp() <= at + self._settings.tick
                    and ip_address(burst.flows[0].local_addr) in alarm.prefix
                ):
                    link = {"detection": alarm.id, "severity": alarm.severity}
                    self._bursts[position] = burst.model_copy(update=link)
                    self._view = None
                    break

    def view(self) -> BurstsView:
        """Cached for a tick. Only the sources watched since the last view are fitted again."""
        if self._view is None:
            sources = []
            for hunter in self._hunters.values():
                lane = {source: self._describe(source) for source in hunter.sources}
                total = max(1, sum(count for count, _ in lane.values()))
                sources += [
                    BurstSource(watched=source in self._watched, watch_share=count / total, **rest)
                    for source, (count, rest) in lane.items()
                ]
            self._view = BurstsView(
                hunter=self._settings.hunter,
                sources=tuple(sorted(sources, key=lambda s: (-s.watch_share, s.name, s.direction))),
                bursts=tuple(self._bursts),
                bursts_total=self._bursts[0].id if self._bursts else 0,
                watches_total=self._watches_total,
            )
        return self._view

    def export(self) -> dict[str, NDArray[Any]]:
        peaks = {source: self._hunter_of(source).samples(source) for source in self._notes}
        sources = [(source, notes, len(peaks[source])) for source, notes in self._notes.items()]
        saved = _SAVED.dump_json((sources, list(self._bursts), self._watches_total))
        return {
            "bursts.sources": np.frombuffer(saved, np.uint8).copy(),
            "bursts.peaks": np.concatenate([np.zeros(0), *peaks.values()]),
        }

    def restore(self, arrays: Mapping[str, NDArray[Any]]) -> None:
        """On a new scheduler with the same tick. Prefixes no longer monitored are dropped."""
        saved = _SAVED.validate_json(arrays["bursts.sources"].tobytes())
        sources, bursts, self._watches_total = saved
        self._bursts.extend(bursts)
        roots = [Node.of(network) for network in self._settings.networks]
        peaks = arrays["bursts.peaks"]
        for source, notes, count in sources:
            if source.node is None or any(root.overlaps(source.node) for root in roots):
                self._notes[source] = notes
                self._hunter_of(source).add(source, peaks[:count].tolist())
            peaks = peaks[count:]
        self._view = None

    def _hunter_of(self, source: Source) -> Hunter[Source]:
        return self._hunters[_kind(source), source.direction]

    def _take_census(self, prefixes: Iterable[Source]) -> None:
        step = self._step
        stale = step - FORGET_TICKS * STEPS_PER_TICK
        # A gap in the data says nothing about the sources.
        gap = self._next_census < stale
        for source in (*self._meter.census(stale), *prefixes):
            hunter = self._hunter_of(source)
            if source in self._notes:
                self._notes[source].seen = step
            elif len(hunter.sources) < SOURCES_PER_LANE:
                self._notes[source] = _Notes(step)
                hunter.add(source)
        for source, notes in list(self._notes.items()):
            if gap:
                notes.seen = step
            elif notes.seen < stale:
                del self._notes[source]
                self._hunter_of(source).remove(source)
                self._watched.pop(source, None)
                self._figures.pop(source, None)
        self._heard = False
        self._next_census = step + CENSUS_TICKS * STEPS_PER_TICK

    def _learn(self, source: Source, peak: Peak) -> list[Burst]:
        notes, hunter = self._notes[source], self._hunter_of(source)
        rate = 8 * peak.bytes_per_step / self._step_seconds
        self._figures.pop(source, None)
        notes.watches += 1
        notes.resolution = peak.resolution_steps
        self._watches_total += 1
        usual = notes.mark.burst(rate, self._step / STEPS_PER_TICK, lambda: hunter.samples(source))
        hunter.tell(rate, source)
        return self._report(source, rate, usual) if usual else []

    def _report(self, source: Source, rate: float, usual: float) -> list[Burst]:
        notes = self._notes[source]
        cells, exporters, step = self._meter.fastest(self._watched[source], FLOWS_PER_BURST)
        burst = Burst(
            id=self._bursts[0].id + 1 if self._bursts else 1,
            at=moment(step * self._step_seconds),
            source=_name(source),
            kind=_kind(source),
            direction=DIRECTIONS[source.direction],
            bits_per_second=rate,
            usual_bits_per_second=usual,
            resolution_seconds=round(notes.resolution * self._step_seconds, 3),
            flows=flows_of(cells, exporters, self._step_seconds),
        )
        for position, old in enumerate(self._bursts):
            if (burst.at - old.at).total_seconds() > SAME_BURST_TICKS * self._settings.tick:
                break
            if (old.source, old.kind, old.direction) == (burst.source, burst.kind, burst.direction):
                self._bursts[position] = burst.model_copy(update={"id": old.id})  # it has grown
                return []
        notes.bursts += 1
        self._bursts.appendleft(burst)
        return [burst]

    def _describe(self, source: Source) -> tuple[int, dict[str, Any]]:
        """How many of its peaks are remembered, and the fields that only its own watches change."""
        if source in self._figures:
            return self._figures[source]
        notes, peaks = self._notes[source], self._hunter_of(source).samples(source)
        usual = usual_value(peaks)
        tail = Tail.fit(peaks) if usual else None
        resolution = round(notes.resolution * self._step_seconds, 3)
        hourly = max(3600 / max(resolution, self._settings.tick), 2)
        fields = {
            "name": _name(source),
            "kind": _kind(source),
            "direction": DIRECTIONS[source.direction],
            "watches": notes.watches,
            "resolution_seconds": resolution or None,
            "tail_index": tail.index if tail else None,
            "usual_bits_per_second": usual,
            "expected_peak_bits_per_second": tail.peak(hourly) if tail else None,
            "largest_bits_per_second": float(peaks.max(initial=0)),
            "bursts": notes.bursts,
        }
        return self._figures.setdefault(source, (len(peaks), fields))


def _hunter(settings: DetectionSettings) -> Hunter[Source]:
    if settings.hunter == "tail":
        return TailHunter((), HORIZON_WATCHES, explore=EXPLORE_SHARE, seed=settings.seed)
    return ExtremeHunter(
        (),
        HORIZON_WATCHES,
        initial=EXTREME_HUNTER_INITIAL,
        explore=EXPLORE_SHARE,
        seed=settings.seed,
    )


def _kind(source: Source) -> SourceKind:
    return "prefix" if source.node else "interface" if source.interface else "exporter"


def _name(source: Source) -> str:
    if source.node:
        return str(source.node.prefix)
    exporter = source.exporter or "unnamed"
    return f"{exporter}#{source.interface}" if source.interface else exporter
