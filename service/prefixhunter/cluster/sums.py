"""The whole network's figures, from those of its shards."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from math import hypot
from typing import TypeVar

from prefixhunter.detect.burst_views import BurstsView
from prefixhunter.detect.bursts import BURSTS_KEPT
from prefixhunter.detect.detection import Detection, Point, Rates, VectorRates
from prefixhunter.detect.settings import DIRECTIONS
from prefixhunter.detect.views import EngineView, PrefixReport, PrefixTraffic, Suspect, Tile

T = TypeVar("T")

PRECEDENCE = ("learning", "searching", "quiet", "blind")


def view_of(
    top: EngineView, shards: Sequence[EngineView], last_event: int, open: tuple[Detection, ...]
) -> EngineView:
    engines = [top, *shards]
    if open and open[0].is_alarm:
        suspect = Suspect(state="detected", prefix=open[0].prefix, detection=open[0])
    else:
        suspect = min((v.suspect for v in engines), key=lambda s: PRECEDENCE.index(s.state))
    walks = sorted((walk for view in engines for walk in view.walks), key=lambda walk: walk.at)
    clocks = [view.clock for view in engines if view.clock]
    return EngineView.model_construct(
        clock=min(clocks) if len(clocks) == len(engines) else None,
        suspect=suspect,
        learning_progress=min(view.learning_progress for view in engines),
        learning_seconds_left=max(view.learning_seconds_left for view in engines),
        open_detections=open,
        traffic={d: _rates(v.traffic.get(d, Rates()) for v in shards) for d in DIRECTIONS},
        exporters=top.exporters,
        walks=tuple(walks[-max(len(view.walks) for view in engines) :]),
        last_event=last_event,
        series=sum(view.series for view in shards),
        active_hosts=sum(view.active_hosts for view in shards),
        coarsened_records=sum(view.coarsened_records for view in shards),
        walks_total=sum(view.walks_total for view in engines),
        probes_total=sum(view.probes_total for view in engines),
    )


def report_of(reports: Sequence[PrefixReport]) -> PrefixReport:
    traffic = {d: _traffic([report.traffic[d] for report in reports]) for d in DIRECTIONS}
    return reports[0].model_copy(update={"traffic": traffic})


def tiles_of(tiles: Iterable[Tile]) -> list[Tile]:
    return [
        Tile(
            prefix=same[0].prefix,
            name=same[0].name,
            observed=_rates(tile.observed for tile in same),
            expected=_rates(tile.expected for tile in same),
            unusual=max(tile.unusual for tile in same),
        )
        for same in _grouped(tiles, lambda tile: tile.prefix)
    ]


def bursts_of(views: Sequence[BurstsView]) -> BurstsView:
    """The top, which comes first, has whole exporters and interfaces; the shards have prefixes."""
    sources = [s for n, v in enumerate(views) for s in v.sources if (s.kind == "prefix") == (n > 0)]
    bursts = [
        burst.model_copy(update={"id": burst.id * len(views) + n})
        for n, view in enumerate(views)
        for burst in view.bursts
        if (burst.kind == "prefix") == (n > 0)
    ]
    return BurstsView(
        hunter=views[0].hunter,
        sources=tuple(sorted(sources, key=lambda source: -source.watch_share)),
        bursts=tuple(sorted(bursts, key=lambda burst: burst.at, reverse=True)[:BURSTS_KEPT]),
        bursts_total=sum(source.bursts for source in sources),
        watches_total=sum(source.watches for source in sources),
    )


def _grouped(items: Iterable[T], key: Callable[[T], Hashable]) -> list[list[T]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return list(groups.values())


def _rates(rates: Iterable[Rates]) -> Rates:
    all = list(rates)
    return Rates(**{name: sum(getattr(one, name) for one in all) for name in Rates.model_fields})


def _point(same: list[Point]) -> Point:
    expected = _rates(point.expected for point in same)
    usual = expected.packets_per_second
    spread = hypot(*(p.high_packets_per_second - p.expected.packets_per_second for p in same))
    return Point(
        at=same[0].at,
        observed=_rates(point.observed for point in same),
        expected=expected,
        low_packets_per_second=max(0, usual - spread),
        high_packets_per_second=usual + spread,
    )


def _traffic(parts: list[PrefixTraffic]) -> PrefixTraffic:
    # A sample counts if every shard with traffic there has it.
    busy = [p for p in parts if p.expected.flows_per_second or p.observed.flows_per_second]
    times = set.intersection(*({point.at for point in p.samples} for p in busy or parts))
    points = _grouped((s for p in parts for s in p.samples if s.at in times), lambda s: s.at)
    vectors = _grouped((v for part in parts for v in part.by_vector), lambda v: v.vector)
    children = tiles_of(child for part in parts for child in part.children)
    return PrefixTraffic(
        packets_total=sum(part.packets_total for part in parts),
        bytes_total=sum(part.bytes_total for part in parts),
        flows_total=sum(part.flows_total for part in parts),
        observed=_rates(part.observed for part in parts),
        expected=_rates(part.expected for part in parts),
        by_vector=tuple(
            VectorRates(
                vector=same[0].vector,
                observed=_rates(vector.observed for vector in same),
                expected=_rates(vector.expected for vector in same),
            )
            for same in vectors
        ),
        samples=tuple(sorted(map(_point, points), key=lambda point: point.at)),
        children=tuple(sorted(children, key=lambda t: int(t.prefix.network_address))),
    )
