"""Metrics for Prometheus. Every label's values are capped, whatever the traffic does."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Iterator
from itertools import chain
from typing import Any, get_args

from prometheus_client import ProcessCollector, generate_latest
from prometheus_client.core import Metric

from prefixhunter.api.backend import Backend
from prefixhunter.api.status import ExporterStatus, Status
from prefixhunter.detect.burst_views import BurstsView
from prefixhunter.detect.detection import Detection
from prefixhunter.detect.settings import Direction
from prefixhunter.detect.views import EngineView, State, Tile

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
MAX_ALARMS, MAX_NETWORKS, MAX_SOURCES, MAX_EXPORTERS = 100, 32, 32, 256

FRESH_SECONDS, USABLE_SECONDS, PATIENCE_SECONDS = 1.0, 4.0, 1.0
"""Prefixes and bursts need the detector's thread. A scrape waits for it only if what is at hand
is no longer usable, and then not for long."""

HELP = {
    "build_info": "The version that is running.",
    "healthy": "1 unless /healthz fails.",
    "state": "1 for the state that /v1/suspect gives.",
    "learning_progress_ratio": "At 1, more than blatant floods can be found.",
    "stream_clock_seconds": "The stream clock, as a Unix time.",
    "records_accepted_total": "Records taken, from every source.",
    "records_rejected_total": "Bad rows in bodies.",
    "records_late_total": "Records not counted, since their times were far from the clock.",
    "records_refused_total": "Records turned away because too many were waiting.",
    "records_coarsened_total": "Records counted at a wider prefix because the tree was full.",
    "intake_records": "Records waiting for the detector.",
    "engine_busy_seconds_total": "Time that the detector's thread has worked.",
    "active_hosts": "Hosts being tracked.",
    "series": "Series in the tree, of max_series.",
    "walks_total": "TASKS walks, patrols included.",
    "probes_total": "Prefixes probed by walks.",
    "detections_total": "Detections that reached a severity.",
    "open_alarms": "Alarms open now.",
    "alarm": "1 for each of the gravest open alarms.",
    "bursts_total": "Bursts caught.",
    "burst_source_tail_index": "The lower, the heavier the tail of the source's peaks.",
    "burst_source_expected_peak_bytes_per_second": "The peak to expect once an hour.",
    "burst_source_watched_total": "Times that the source was watched closely.",
    "burst_source_bursts_total": "Bursts caught at the source.",
    "burst_peak_bytes_per_second": "The latest burst caught at the source.",
    "exporter_up": "0 if the exporter is silent, or none of its records count.",
    "exporter_last_heard_timestamp_seconds": "When the exporter was last heard.",
    "exporter_records_total": "The exporter's records that reached the detector.",
    "exporter_outside_ratio": "Share of its recent records that touch no monitored prefix.",
    "exporter_datagrams_total": "Datagrams from the exporter.",
    "exporter_missing_templates": "Templates for which its data is waiting.",
    "exporter_undecodable_sets_total": "Sets dropped because their template never came.",
    "exporter_malformed_datagrams_total": "Its datagrams that could not be decoded.",
    "exporter_implausible_records_total": "Its records dropped for an impossible rate or size.",
    "exporter_sequence_gaps_total": "Gaps in its sequence numbers.",
    "exporter_sampling_rate": "Its latest sampling rate, and where that came from.",
    "exporter_filtered_records_total": "Its records that the settings leave out.",
    "exporter_duplicate_ratio": "Share of its records that another exporter seems to report too.",
    "exporter_clock_offset_seconds": "How far its clock is behind ours.",
    "exporter_late_records_total": "Its records that came too late to count.",
    "exporter_longest_flow_seconds": "Its longest recent flow: about its active timeout.",
    "udp_datagrams_total": "Datagrams read from the socket.",
    "udp_kernel_drops_total": "Datagrams lost to a full socket buffer.",
    "udp_overload_drops_total": "Records decoded while the detector could take no more.",
    "udp_refused_datagrams_total": "Datagrams that belong to no exporter.",
    "output_up": "0 while deliveries to the output fail.",
    "output_pending": "Notifications waiting for the output.",
    "output_delivered_total": "Notifications delivered.",
    "output_failures_total": "Failed attempts at delivery.",
}
for _unit in ("bytes", "packets", "flows"):
    HELP[f"traffic_{_unit}_per_second"] = "Of all monitored prefixes."
    for _side in ("observed", "expected"):
        HELP[f"alarm_{_side}_{_unit}_per_second"] = "Of an open alarm, at its height."
        HELP[f"prefix_{_side}_{_unit}_per_second"] = "Of a monitored or alarmed prefix, now."

Labels = dict[str, str]
Samples = Iterator[tuple[str, float | None, Labels]]
Tiles = dict[Direction, list[Tile]]


class Metrics:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._process = ProcessCollector(registry=None)
        self._families: dict[str, _Family] = {}
        self._tiles: Tiles = {}
        self._bursts = BurstsView()
        self._asked_at = -float("inf")
        self._asking: asyncio.Task[None] | None = None

    async def render(self) -> bytes:
        age = time.monotonic() - self._asked_at
        if age > FRESH_SECONDS and (self._asking is None or self._asking.done()):
            self._asking = asyncio.create_task(self._ask())
        if age > USABLE_SECONDS and self._asking:
            await asyncio.wait([self._asking], timeout=PATIENCE_SECONDS)
        return await asyncio.to_thread(self._text, await self._backend.status())

    async def _ask(self) -> None:
        prefixes = [own.prefix for own in (await self._backend.monitored())[:MAX_NETWORKS]]
        prefixes += [alarm.prefix for alarm in _alarms(self._backend.view())[:MAX_NETWORKS]]
        self._tiles, self._bursts = await asyncio.gather(
            self._backend.tiles([*dict.fromkeys(prefixes)]), self._backend.bursts()
        )
        self._asked_at = time.monotonic()

    def _text(self, status: Status) -> bytes:
        view = self._backend.view()
        busiest = sorted(status.exporters, key=lambda e: -e.records)[:MAX_EXPORTERS]
        families: defaultdict[str, list[tuple[Labels, float]]] = defaultdict(list)
        for name, value, labels in chain(
            _service(status, view),
            _detections(status, view, self._tiles),
            _bursts(self._bursts),
            *map(_exporter, sorted(busiest, key=lambda e: e.name)),
        ):
            if value is not None:
                families[name].append((labels, value))
        texts = (self._family(name, samples).text for name, samples in families.items())
        return b"".join([*texts, generate_latest(self._process)])

    def _family(self, name: str, samples: list[tuple[Labels, float]]) -> "_Family":
        """Most of the exporters' counters never move, and formatting is most of a scrape's cost."""
        known = self._families.get(name)
        if known is None or known.samples != samples:
            known = self._families[name] = _Family(name, samples)
        return known


class _Family:
    def __init__(self, name: str, samples: list[tuple[Labels, float]]) -> None:
        self._name, self.samples = name, samples
        self.text = generate_latest(self)

    def collect(self) -> list[Metric]:
        full = f"prefixhunter_{self._name}"
        kind = "counter" if full.endswith("_total") else "gauge"
        metric = Metric(full.removesuffix("_total"), HELP[self._name], kind)
        for labels, value in self.samples:
            metric.add_sample(full, labels, value)
        return [metric]


def _alarms(view: EngineView) -> list[Detection]:
    return [detection for detection in view.open_detections if detection.is_alarm]


def _bytes(bits: float | None) -> float | None:
    """Prometheus's base unit, on which `promtool check metrics` insists."""
    return None if bits is None else bits / 8


def _rates(subject: str, of: Detection | Tile, labels: Labels) -> Samples:
    for side, rates in (("observed", of.observed), ("expected", of.expected)):
        yield f"{subject}_{side}_bytes_per_second", _bytes(rates.bits_per_second), labels
        yield f"{subject}_{side}_packets_per_second", rates.packets_per_second, labels


def _service(status: Status, view: EngineView) -> Samples:
    yield "build_info", 1, {"version": status.version}
    for state in get_args(State):
        yield "state", state == status.state, {"state": state}
    plain: dict[str, Any] = {
        "healthy": status.healthy,
        "learning_progress_ratio": status.learning_progress,
        "stream_clock_seconds": status.clock and status.clock.timestamp(),
        "records_accepted_total": status.records_accepted,
        "records_rejected_total": status.records_rejected,
        "records_late_total": status.records_late,
        "records_refused_total": status.records_refused,
        "records_coarsened_total": view.coarsened_records,
        "intake_records": status.records_waiting,
        "engine_busy_seconds_total": status.busy_seconds,
        "active_hosts": status.active_hosts,
        "series": status.series,
        "walks_total": view.walks_total,
        "probes_total": view.probes_total,
    }
    yield from ((name, value, {}) for name, value in plain.items())
    for direction, rates in status.traffic.items():
        labels: Labels = {"direction": direction}
        yield "traffic_bytes_per_second", _bytes(rates.bits_per_second), labels
        yield "traffic_packets_per_second", rates.packets_per_second, labels
        yield "traffic_flows_per_second", rates.flows_per_second, labels
    for socket in status.sockets:
        labels = {"address": socket.address}
        yield "udp_datagrams_total", socket.datagrams, labels
        yield "udp_kernel_drops_total", socket.kernel_drops, labels
        yield "udp_overload_drops_total", socket.overload_drops, labels
    for cause, count in status.refused_datagrams:
        yield "udp_refused_datagrams_total", count, {"cause": cause}
    for output in status.outputs:
        labels = {"output": output.name}
        yield "output_up", not output.problem, labels
        yield "output_pending", output.pending, labels
        yield "output_delivered_total", output.delivered, labels
        yield "output_failures_total", output.failures, labels


def _detections(status: Status, view: EngineView, tiles: Tiles) -> Samples:
    for kind, counts in status.reached.items():
        for severity, count in counts.items():
            yield "detections_total", count, {"kind": kind, "severity": severity}
    alarms = _alarms(view)
    for severity in ("warning", "critical"):
        yield "open_alarms", sum(a.severity == severity for a in alarms), {"severity": severity}
    for alarm in alarms[:MAX_ALARMS]:
        labels = {"id": alarm.id, "prefix": str(alarm.prefix), "direction": alarm.direction}
        nature = {"kind": alarm.kind, "severity": alarm.severity, "vector": ",".join(alarm.vectors)}
        yield "alarm", 1, labels | nature | {"name": alarm.name or ""}
        yield from _rates("alarm", alarm, labels)
    for direction, row in tiles.items():
        for tile in row:
            yield from _rates("prefix", tile, {"prefix": str(tile.prefix), "direction": direction})


def _bursts(view: BurstsView) -> Samples:
    yield "bursts_total", view.bursts_total, {}
    for source in view.sources[:MAX_SOURCES]:
        labels = {"source": source.name, "kind": source.kind, "direction": source.direction}
        peak = _bytes(source.expected_peak_bits_per_second)
        yield "burst_source_tail_index", source.tail_index, labels
        yield "burst_source_expected_peak_bytes_per_second", peak, labels
        yield "burst_source_watched_total", source.watches, labels
        yield "burst_source_bursts_total", source.bursts, labels
    latest = {(b.source, b.kind, b.direction): b for b in reversed(view.bursts[:MAX_SOURCES])}
    for burst in latest.values():
        labels = {"source": burst.source, "kind": burst.kind, "direction": burst.direction}
        yield "burst_peak_bytes_per_second", _bytes(burst.bits_per_second), labels


def _exporter(exporter: ExporterStatus) -> Samples:
    wire, intake, clock = exporter.wire, exporter.intake, exporter.clock
    values: dict[str, float | None] = {
        "up": exporter.state in ("new", "active"),
        "last_heard_timestamp_seconds": heard.timestamp()
        if (heard := exporter.last_heard)
        else None,
        "records_total": exporter.records,
        "outside_ratio": exporter.outside_share,
    }
    if intake:
        values["filtered_records_total"] = intake.filtered_records
        values["duplicate_ratio"] = intake.overlap.share if intake.overlap else 0
    if clock:
        values["clock_offset_seconds"] = clock.offset_seconds
        values["late_records_total"] = clock.late_records
        values["longest_flow_seconds"] = clock.longest_duration_seconds
    if wire:
        values["clock_offset_seconds"] = wire.clock_offset_seconds
        values["datagrams_total"] = wire.datagrams
        values["missing_templates"] = len(wire.missing_templates)
        values["undecodable_sets_total"] = wire.undecodable_sets
        values["malformed_datagrams_total"] = wire.malformed_datagrams
        values["implausible_records_total"] = wire.implausible_records
        values["sequence_gaps_total"] = wire.sequence_gaps
    labels = {"exporter": exporter.name}
    yield from ((f"exporter_{name}", value, labels) for name, value in values.items())
    if sampled := intake or wire:
        origin = wire.sampling_origin if wire else "record"
        yield "exporter_sampling_rate", sampled.sampling_rate, labels | {"origin": origin}
