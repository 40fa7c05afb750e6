"""ExporterStage: the operator's corrections for each exporter, however its records arrived."""

import math
import time

import numpy as np
from numpy.typing import NDArray

from prefixhunter.flows.batch import FlowBatch, Table
from prefixhunter.flows.overlaps import Overlaps
from prefixhunter.flows.slots import MAX_NAMES, Slots, run_end
from prefixhunter.flows.wire.health import IntakeHealth, Overlap
from prefixhunter.flows.wire.settings import WireSettings, setting_name
from prefixhunter.kernel import borrowing

RATE_SECONDS = 10.0
"""The time constant of the published rate."""

INTAKE = np.dtype(
    [(name, "f8") for name in ("heard", "recent")]
    + [(name, "i8") for name in ("records", "filtered", "rate", "configured")]
    + [(name, "i8") for name in ("override", "default", "ignore", "only", "first", "last")]
)


@borrowing
def _correct(
    rows: Table,
    slots: NDArray[np.int32],
    intakes: Table,
    interfaces: NDArray[np.int64],
    keep: NDArray[np.bool_],
    now: float,
) -> int:
    """Returns how many records were filtered out."""
    filtered = stop = 0
    while stop < len(rows):
        first, stop = stop, run_end(rows, stop)
        intake = intakes[slots[rows[first]["exporter"]]]
        if intake["heard"] != now:
            intake["recent"] *= math.exp(-abs(now - intake["heard"]) / RATE_SECONDS)
            intake["heard"] = now
        intake["recent"] += stop - first
        intake["records"] += stop - first
        for at in range(first, stop if intake["configured"] else first):
            row = rows[at]
            if intake["override"]:
                row["sampling_rate"] = intake["override"]
            elif intake["default"] and row["sampling_rate"] == 1:
                row["sampling_rate"] = intake["default"]
            listed = False
            for n in range(intake["first"], intake["last"]):
                listed |= interfaces[n] == row["in_if"]
            if intake["ignore"] or listed != intake["only"]:
                keep[at] = False
                intake["filtered"] += 1
                filtered += 1
        intake["rate"] = rows[stop - 1]["sampling_rate"]
    return filtered


class ExporterStage:
    """Sampling overrides and filters, and a watch for traffic that is reported twice.

    `apply` rewrites the batch that it is given, and belongs to one thread.
    """

    def __init__(self, settings: WireSettings) -> None:
        self._intakes = Slots(np.zeros((), INTAKE))
        self._overlaps = Overlaps()
        self._settings = self._applied = settings
        self._slots = np.zeros(0, np.int32)
        self._named: dict[int, str] = {}
        self._lists: dict[tuple[int, ...], int] = {}
        self._interfaces = np.zeros(0, np.int64)

    def reconfigure(self, settings: WireSettings) -> None:
        """From the next batch on. Any thread may call it."""
        self._settings = settings

    def apply(self, batch: FlowBatch, now: float) -> FlowBatch:
        """`now` is the wall clock. It serves the health alone, so a replay may pass 0."""
        slots = self._intakes.of(batch.exporters)
        if self._applied is not self._settings:
            self._applied, self._named, self._slots = self._settings, {}, slots[:0]
            self._overlaps = Overlaps()
        if slots is not self._slots:
            self._slots = slots
            self._configure(batch.exporters, slots)
        keep = np.ones(len(batch), np.bool_)
        if _correct(batch.rows, slots, self._intakes.table, self._interfaces, keep, float(now)):
            batch = batch.select(keep)
        if now and len(self._named) > 1:
            self._overlaps.observe(batch.rows, slots, now)
        return batch

    def health(self) -> list[IntakeHealth]:
        """One entry for each exporter heard. Any thread may ask."""
        named, now = dict(self._named), time.time()
        overlaps = {
            named[slot]: self._overlap(named[slot], named[other], share, interfaces)
            for slot, other, share, interfaces in self._overlaps.found(now)
            if slot in named and other in named
        }
        result = []
        for name, intake in self._intakes.heard():
            overlap, advice = overlaps.get(name), []
            if intake["filtered"] == intake["records"]:
                advice.append("All of its records are filtered out by wire.exporters.")
            if overlap:
                advice.append(
                    f"{overlap.other} seems to report {overlap.share:.0%} of its traffic too, "
                    f"which then counts twice. To count it once, set {overlap.fix}"
                )
            fading = math.exp(min(0.0, intake["heard"] - now) / RATE_SECONDS)
            result.append(
                IntakeHealth(
                    exporter=name,
                    records=intake["records"],
                    records_per_second=round(intake["recent"] * fading / RATE_SECONDS, 1),
                    filtered_records=intake["filtered"],
                    sampling_rate=intake["rate"],
                    overlap=overlap,
                    advice=tuple(advice),
                )
            )
        return result

    def _overlap(self, name: str, other: str, share: float, interfaces: list[int]) -> Overlap:
        ignored = sorted({*interfaces, *self._settings.of(name).ignore_interfaces})
        key, value = ("ignore_interfaces", ignored) if any(interfaces) else ("ignore", "true")
        fix = f"{setting_name(name, key)} = {value}"
        return Overlap(other=other, share=round(share, 2), interfaces=tuple(interfaces), fix=fix)

    def _configure(self, names: tuple[str, ...], slots: NDArray[np.int32]) -> None:
        records = self._intakes.table["records"]  # 0 also in a row that was given up and reset
        for name, slot in zip(names, slots.tolist(), strict=True):
            if slot == MAX_NAMES or (self._named.get(slot) == name and records[slot]):
                continue
            self._named[slot] = name
            own, intake = self._applied.of(name), self._intakes.table[slot]
            only, ignored = set(own.only_interfaces), set(own.ignore_interfaces)
            listed = tuple(sorted(only - ignored if only else ignored))
            if listed not in self._lists:
                self._lists[listed] = len(self._interfaces)
                self._interfaces = np.append(self._interfaces, np.array(listed, np.int64))
            intake["first"], intake["last"] = self._lists[listed], self._lists[listed] + len(listed)
            intake["override"] = own.sampling_rate or 0
            intake["default"] = own.default_sampling_rate or 0
            intake["ignore"], intake["only"] = own.ignore, bool(only)
            intake["configured"] = bool(own.model_fields_set)
