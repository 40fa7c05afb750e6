"""From the decoder's counters to its published health, with advice."""

from collections.abc import Iterator
from typing import Any

from prefixhunter.flows.batch import Table
from prefixhunter.flows.wire.arrivals import address_text
from prefixhunter.flows.wire.health import WireHealth
from prefixhunter.flows.wire.sampling import DEFAULT, ORIGINS, OVERRIDE, UNKNOWN
from prefixhunter.flows.wire.settings import WireSettings, setting_name
from prefixhunter.flows.wire.streams import DENIED, OVER_LIMIT, UNRECOGNISED
from prefixhunter.model import moment

NOTABLE_SHARE = 0.01
"""Of datagrams or records: rarer faults are counted, but bring no advice."""
NOTABLE_OFFSET_SECONDS = 60

REFUSALS = {
    UNRECOGNISED: "are not NetFlow v5 or v9, IPFIX or sFlow v5",
    DENIED: "came from outside wire.allow",
    OVER_LIMIT: "came from exporters past wire.max_exporters, or with too many domains",
}


def refusal_advice(refusals: Table) -> tuple[str, ...]:
    return tuple(
        f"{count} datagrams {REFUSALS[kind]}; the latest was from {address_text(hi, lo)}."
        for kind, (count, hi, lo) in enumerate(refusals.tolist())
        if count
    )


def exporter_health(
    name: str,
    counts: dict[str, Any],
    protocols: set[str],
    templates: int,
    missing: set[int],
    settings: WireSettings,
) -> WireHealth:
    own = settings.of(name)
    if own.sampling_rate:
        counts |= {"rate": own.sampling_rate, "origin": OVERRIDE}
    elif own.default_sampling_rate and counts["rate"] <= 1:
        counts |= {"rate": own.default_sampling_rate, "origin": DEFAULT}
    elif counts["origin"] == UNKNOWN and counts["default_rate"] > 1:
        counts |= {"rate": counts["default_rate"], "origin": DEFAULT}
    return WireHealth(
        exporter=name,
        protocols=tuple(sorted(protocols)),
        last_heard=moment(counts["heard"]),
        trusted=bool(settings.allow),
        datagrams=counts["datagrams"],
        records=counts["records"],
        sampling_rate=max(1, counts["rate"]),
        sampling_origin=ORIGINS[counts["origin"]],
        templates=templates,
        missing_templates=tuple(sorted(missing)),
        undecodable_sets=counts["undecodable"],
        malformed_datagrams=counts["malformed"],
        skipped_records=counts["skipped"],
        implausible_records=counts["implausible"],
        sequence_gaps=counts["gaps"],
        clock_offset_seconds=round(counts["offset"], 1),
        advice=tuple(_advise(name, counts, missing)),
    )


def _advise(name: str, counts: dict[str, Any], missing: set[int]) -> Iterator[str]:
    if missing:
        yield (
            f"Template {', '.join(map(str, sorted(missing)))} has not arrived, so its records "
            "cannot be read. Have the exporter send its templates every 30 s."
        )
    elif not counts["records"] and counts["skipped"]:
        yield "Its records lack an IP address or a counter. Add those fields to its flow record."
    elif not counts["records"]:
        yield "It has sent no flow records yet. Check that sampling is on for an interface."
    if counts["origin"] == UNKNOWN and counts["records"]:
        absurd = counts["absurd_rate"]
        said = f"an impossible sampling rate of {absurd}" if absurd else "no sampling rate"
        yield (
            f"It names {said}, so its records count as unsampled. If it samples, set "
            f"{setting_name(name, 'default_sampling_rate')}."
        )
    if counts["gaps"] > NOTABLE_SHARE * counts["datagrams"]:
        yield "Its sequence numbers have gaps: datagrams are lost on the way or in the kernel."
    if counts["malformed"] > NOTABLE_SHARE * counts["datagrams"]:
        yield "Some of its datagrams are cut short or malformed. Check the MTU of the path."
    if counts["implausible"] > NOTABLE_SHARE * counts["records"]:
        yield "Records with impossible counters were dropped. Check its firmware and sampling rate."
    if abs(counts["offset"]) > NOTABLE_OFFSET_SECONDS:
        side = "behind" if counts["offset"] > 0 else "ahead of"
        yield f"Its clock is {abs(counts['offset']):.0f} s {side} ours. Check its NTP."
