"""The records that are sent. All are synthetic, IPv4 and unsampled."""

from functools import cache
from ipaddress import ip_network

import numpy as np

from benchmarks.speed.sender import FIRST_SOURCE
from prefixhunter.flows.batch import V4_MAPPED, FlowBatch
from prefixhunter.flows.vectors import ACK, TCP
from prefixhunter.simulate.settings import TrafficSettings
from prefixhunter.simulate.traffic import Traffic

AVERAGE_HOUR = 1_767_272_400
"""A Thursday at 13:00 UTC, when the generator's load is about its mean."""


def network(length: int) -> str:
    return f"10.0.0.0/{length}"


def _size(length: int) -> int:
    """Enough records that most addresses of a /12 are hit before they repeat."""
    return 1_000_000 if length >= 16 else 2_000_000


def _named(batch: FlowBatch) -> FlowBatch:
    """With the names that the service gives to the sender's addresses."""
    return FlowBatch(batch.rows, tuple(str(FIRST_SOURCE + i) for i in range(len(batch.exporters))))


@cache
def realistic(length: int, exporters: int, hosts: int | None = None) -> FlowBatch:
    """The generator's everyday traffic, by default with a quarter of the addresses in use."""
    settings = TrafficSettings(
        networks=[network(length)],
        hosts=hosts or 2 ** (30 - length),
        records_per_second=_size(length) / 10,
        sampling_rate=1000,
        exporters=exporters,
    )
    batch = Traffic(settings).flows(AVERAGE_HOUR, AVERAGE_HOUR + 10)
    # As 1:1000, this many records would be terabits, and every busy host over FastNetMon's limit.
    batch.rows["sampling_rate"] = 1
    return _named(batch)


@cache
def uniform(length: int, exporters: int) -> FlowBatch:
    """Inbound TCP, from random sources to uniformly random addresses."""
    rng, count = np.random.default_rng(0), _size(length)
    batch = FlowBatch.blank(count, ("",) * exporters)
    rows, first = batch.rows, int(ip_network(network(length)).network_address)
    rows["dst_lo"] = V4_MAPPED + first + rng.integers(0, 2 ** (32 - length), count)
    rows["src_lo"] = V4_MAPPED + rng.integers(11 << 24, 126 << 24, count)
    rows["src_port"], rows["dst_port"] = 443, rng.integers(1024, 65536, count)
    rows["proto"], rows["tcp_flags"], rows["in_if"] = TCP, ACK, 1
    rows["packets"] = rng.integers(1, 10, count)
    rows["bytes"] = rows["packets"] * rng.integers(400, 1500, count).astype(np.uint64)
    rows["exporter"] = rng.integers(0, exporters, count)
    return _named(batch)


def spread(source: FlowBatch, hosts: np.ndarray) -> FlowBatch:
    """Some records dealt out evenly, so that each of these addresses is active."""
    batch = source.select(np.arange(len(source)))
    rows = batch.rows
    inbound = rows["dst_lo"] >> 24 & 0xFF == 10
    local = V4_MAPPED + np.resize(np.random.default_rng(0).permutation(hosts), len(rows))
    rows["dst_lo"][inbound], rows["src_lo"][~inbound] = local[inbound], local[~inbound]
    return batch


def scattered(length: int, count: int) -> np.ndarray:
    """`count` different addresses, anywhere in the network."""
    first = int(ip_network(network(length)).network_address)
    return first + np.random.default_rng(0).choice(2 ** (32 - length), count, replace=False)


def for_protocol(batch: FlowBatch, protocol: str) -> FlowBatch:
    """An sFlow sample is one packet, and counts as one record on both sides."""
    if protocol != "sflow":
        return batch
    rows = batch.rows.copy()
    rows["bytes"] //= rows["packets"]
    rows["packets"] = 1
    return FlowBatch(rows, batch.exporters)


WORKLOADS = {"uniform": uniform, "realistic": realistic}
