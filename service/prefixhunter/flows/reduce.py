"""Turns a FlowBatch into a Summary."""

from collections.abc import Iterable
from ipaddress import IPv4Network, IPv6Network, collapse_addresses

import numpy as np
from numpy.typing import NDArray

from prefixhunter.detect.settings import DetectionSettings
from prefixhunter.flows import vectors
from prefixhunter.flows.batch import FlowBatch, Table
from prefixhunter.flows.leaves import Node
from prefixhunter.flows.summary import CELL, HEARD, STEPS_PER_TICK, Summary
from prefixhunter.kernel import borrowing, inlined
from prefixhunter.model import Network

Ranges = NDArray[np.uint64]


def disjoint(prefixes: Iterable[Network]) -> list[Node]:
    """The fewest nodes that cover the prefixes, in order."""
    whole = [Node.of(prefix).prefix for prefix in prefixes]
    v4 = collapse_addresses(p for p in whole if isinstance(p, IPv4Network))
    v6 = collapse_addresses(p for p in whole if isinstance(p, IPv6Network))
    return sorted([*map(Node.of, v4), *map(Node.of, v6)])


def ranges(nodes: Iterable[Node]) -> Ranges:
    """A row of (first leaf, last leaf) for each node."""
    return np.array([(node.first, node.last) for node in nodes], np.uint64).reshape(-1, 2)


def step_microseconds(tick: float) -> int:
    return round(tick * 1e6 / STEPS_PER_TICK)


class Reducer:
    """Keeps no state between batches, so any thread may call it."""

    def __init__(self, settings: DetectionSettings) -> None:
        self._tables = (
            ranges(disjoint(settings.networks)),
            ranges(disjoint(settings.ignore_local)),
            ranges(disjoint(settings.ignore_remote)),
            vectors.port_classes(),
            vectors.lookup_table(),
            vectors.HTTPS,
            vectors.SMALL_PACKET_BYTES,
            step_microseconds(settings.tick),
        )

    def reduce(self, batch: FlowBatch) -> Summary:
        """The batch's `end` column must be on the stream clock."""
        cells, heard = np.empty(2 * len(batch), CELL), np.empty(len(batch), HEARD)
        latest = np.full(len(batch.exporters), -1, np.int64)
        counts = _reduce(batch.rows, latest, cells, heard, *self._tables)
        # Shrinking in place hands the unused part back without a copy.
        cells.resize(counts[0], refcheck=False)
        heard.resize(counts[1], refcheck=False)
        return Summary(cells, heard, batch.exporters)


@inlined
def _within(table: Ranges, leaf: np.uint64) -> bool:
    """A binary search that does not branch on the leaf, which cannot be predicted."""
    low, size = np.uint32(0), len(table)
    while size > 1:
        half = size >> 1
        low = np.uint32(low + half * (table[np.uint32(low + half), 0] <= leaf))
        size -= half
    return size > 0 and bool((table[low, 0] <= leaf) & (leaf <= table[low, 1]))


@borrowing
def _reduce(
    rows: Table,
    latest: NDArray[np.int64],
    cells: Table,
    heard: Table,
    monitored: Ranges,
    ignored_local: Ranges,
    ignored_remote: Ranges,
    port_classes: NDArray[np.uint8],
    vector_table: NDArray[np.uint8],
    quic: int,
    small_bytes: int,
    step_us: int,
) -> tuple[int, int]:
    made = listed = step = 0
    step_from = step_until = 0
    for i in range(len(rows)):
        row = rows[np.uint64(i)]
        end_us = int(row.end * 1e6)
        if not step_from <= end_us < step_until:
            step = end_us // step_us
            step_from, step_until = step * step_us, (step + 1) * step_us
        if latest[row.exporter] < 0 or heard[np.uint64(latest[row.exporter])].step != step:
            entry, latest[row.exporter] = heard[listed], listed
            listed += 1
            entry.step, entry.exporter, entry.records, entry.outside = step, row.exporter, 0, 0
        entry = heard[np.uint64(latest[row.exporter])]
        entry.records += 1

        # Flags are ORed over a flow: with FIN or PSH it is past its handshake, and counts as ACK.
        flags = 2 if row.tcp_flags & 9 else (row.tcp_flags >> 1 & 1) | (row.tcp_flags >> 3 & 2)
        port = port_classes[row.src_port]
        port += port_classes[quic] * ((port == 0) & (row.dst_port == quic))
        packets, size = float(row.packets), float(row.bytes)
        small = (size > 0) & (size < small_bytes * packets)
        # The mean packet size of a mixture says nothing, and its class would flip with the mix.
        mixed = row.flows > 1 and row.src_port == row.dst_port == row.tcp_flags == 0
        proto = 0 if mixed and (row.proto == 6 or row.proto == 17) else row.proto
        vector = vector_table[
            np.uint8(proto), np.uint8(flags), port, np.uint8(small), np.uint8(row.fragment)
        ]
        source = row.src_hi if row.src_hi else row.src_lo
        target = row.dst_hi if row.dst_hi else row.dst_lo
        inbound = (target != 0) & _within(monitored, target)
        outbound = (source != 0) & _within(monitored, source)
        entry.outside += not (inbound | outbound)
        for side in range(int(inbound) + int(outbound)):
            direction = side + 1 - int(inbound)
            local, remote = (source, target) if direction else (target, source)
            if _within(ignored_local, local) or _within(ignored_remote, remote):
                continue
            cell = cells[np.uint64(made)]
            made += 1
            cell.step, cell.leaf, cell.remote = step, local, remote
            cell.packets, cell.bytes = packets * row.sampling_rate, size * row.sampling_rate
            cell.flows, cell.scaled_flows = row.flows, np.float64(row.flows) * row.sampling_rate
            cell.low_bits = row.src_lo if direction else row.dst_lo
            cell.local_port = row.src_port if direction else row.dst_port
            cell.remote_port = row.dst_port if direction else row.src_port
            cell.seconds = row.end - row.start if row.start < row.end else 0.0
            cell.interface, cell.proto, cell.tcp_flags = row.in_if, row.proto, row.tcp_flags
            cell.exporter, cell.trusted = row.exporter, row.trusted
            cell.direction, cell.vector = direction, vector
    return made, listed
