"""What an exporter makes of traffic: sampled packets, and long flows cut into records."""

import numpy as np

from prefixhunter.flows.batch import FlowBatch, Table, take
from prefixhunter.flows.vectors import ICMP, ICMPV6
from prefixhunter.simulate.population import are_v4
from prefixhunter.simulate.settings import TrafficSettings

BLOCK_SECONDS = 10
"""Traffic is drawn a block at a time, each from its own seed, so any span can be asked for."""

FLOW = np.dtype(
    [
        ("local", "u8"),  # leaves' keys
        ("remote", "u8"),
        ("start", "f8"),
        ("end", "f8"),
        ("packets", "f8"),  # in all before `meter`, as sampled after it
        ("size_bytes", "f8"),
        ("local_port", "u2"),
        ("remote_port", "u2"),
        ("exporter", "u2"),
        ("proto", "u1"),
        ("tcp_flags", "u1"),
        ("fragment", "?"),
        ("outbound", "?"),
    ],
    align=True,
)
"""A flow seen from the inside."""


def ephemeral_ports(rng: np.random.Generator, count: int) -> Table:
    return rng.integers(32768, 61000, count)


def acknowledgements(flows: Table) -> Table:
    """The other direction of bulk transfers."""
    back = flows.copy()
    back["outbound"] = ~flows["outbound"]
    back["packets"] /= 3
    back["size_bytes"] = 60
    return back


def meter(rng: np.random.Generator, flows: Table, block: int, settings: TrafficSettings) -> Table:
    """The sampled records of steady flows that end within a block."""
    begin, timeout = block * BLOCK_SECONDS, settings.active_timeout
    flows = take(flows, (flows["start"] < begin + BLOCK_SECONDS) & (flows["end"] >= begin))
    most = int(BLOCK_SECONDS / timeout) + 3
    first = np.maximum(0, (begin - flows["start"]) // timeout - 1)
    starts = flows["start"][:, None] + (first[:, None] + np.arange(most)) * timeout
    ends = np.minimum(starts + timeout, flows["end"][:, None])
    due = (starts < ends) & (ends >= begin) & (ends < begin + BLOCK_SECONDS)
    records = take(flows, np.nonzero(due)[0])
    share = (ends - starts)[due] / (records["end"] - records["start"])
    records["start"], records["end"] = starts[due], ends[due]
    packets = np.rint(records["packets"] * share).astype(np.int64)
    records["packets"] = rng.binomial(packets, 1 / settings.sampling_rate)
    return take(records, records["packets"] > 0)


def to_batch(flows: Table, exporters: tuple[str, ...], sampling_rate: int) -> FlowBatch:
    """Sampled flows as native records, with times in whole milliseconds, as exporters give."""
    batch = FlowBatch.blank(len(flows), exporters)
    rows, out, v4 = batch.rows, flows["outbound"], are_v4(flows["local"])
    for side, is_local in (("src", out), ("dst", ~out)):
        leaf = np.where(is_local, flows["local"], flows["remote"])
        rows[f"{side}_hi"] = np.where(v4, 0, leaf)
        rows[f"{side}_lo"] = np.where(v4, leaf, 0x10)
        rows[f"{side}_port"] = np.where(is_local, flows["local_port"], flows["remote_port"])
    for column in ("start", "end"):
        rows[column] = np.floor(flows[column] * 1000) / 1000
    for column in ("packets", "exporter", "tcp_flags", "fragment"):
        rows[column] = flows[column]
    rows["proto"] = np.where((flows["proto"] == ICMP) & ~v4, ICMPV6, flows["proto"])
    rows["bytes"] = flows["packets"] * np.rint(
        np.maximum(flows["size_bytes"], np.where(v4, 40, 60))
    )
    rows["sampling_rate"] = sampling_rate
    uplink, downlink = 1 + flows["remote"] % np.uint64(2), 10
    rows["in_if"], rows["out_if"] = np.where(out, downlink, uplink), np.where(out, uplink, downlink)
    return batch
