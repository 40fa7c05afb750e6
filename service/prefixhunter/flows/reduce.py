"""Turns a FlowBatch into a Summary."""

from collections.abc import Iterable
from ipaddress import IPv4Network, IPv6Network, collapse_addresses
from typing import Any

import numpy as np
from numpy.typing import NDArray

from prefixhunter.detect.settings import DetectionSettings
from prefixhunter.flows import vectors
from prefixhunter.flows.batch import FlowBatch, Table
from prefixhunter.flows.leaves import Node
from prefixhunter.flows.summary import CELL, HEARD, STEPS_PER_TICK, Summary
from prefixhunter.kernel import borrowing, choose, inlined
from prefixhunter.model import Network

RANGE = np.dtype([("first", "u8"), ("last", "u8")])
Ranges = Table


def disjoint(prefixes: Iterable[Network]) -> list[Node]:
    """The fewest nodes that cover the prefixes, in order."""
    whole = [Node.of(prefix).prefix for prefix in prefixes]
    v4 = collapse_addresses(p for p in whole if isinstance(p, IPv4Network))
    v6 = collapse_addresses(p for p in whole if isinstance(p, IPv6Network))
    return sorted([*map(Node.of, v4), *map(Node.of, v6)])


def ranges(nodes: Iterable[Node]) -> Ranges:
    return np.array([(node.first, node.last) for node in nodes], RANGE)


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
            vectors.lookup_table().ravel(),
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
        middle = np.uint32(low + half)
        low = choose(table[middle].first <= leaf, middle, low)
        size -= half
    return size > 0 and bool((table[low].first <= leaf) & (leaf <= table[low].last))


@inlined
def _vector(
    row: Any, port_classes: NDArray[np.uint8], table: NDArray[np.uint8], quic: int, small_bytes: int
) -> Any:
    """`table` is `vectors.lookup_table()`, flattened."""
    # Flags are ORed over a flow: with FIN or PSH it is past its handshake, and counts as ACK.
    flags = np.int64(row.tcp_flags)
    handshake = choose(flags & 9, 2, (flags >> 1 & 1) | (flags >> 3 & 2))
    port = port_classes[row.src_port]
    port = choose((port == 0) & (row.dst_port == quic), port_classes[np.uint16(quic)], port)
    small = (row.bytes > 0) & (float(row.bytes) < small_bytes * float(row.packets))
    proto: Any = np.int64(row.proto)
    # The mean packet size of a mixture says nothing, and its class would flip with the mix.
    bare = row.src_port | row.dst_port | row.tcp_flags == 0
    if bare and row.flows > 1 and proto in (6, 17):
        proto = 0
    return table[np.uint64((((proto * 4 + handshake) * 3 + port) * 2 + small) * 2 + row.fragment)]


@inlined
def _fill(cell: Any, row: Any, out: bool) -> None:
    rate, flows = np.float64(row.sampling_rate), np.float64(row.flows)
    packets, size, seconds = float(row.packets), float(row.bytes), row.end - row.start
    source_port, target_port = row.src_port, row.dst_port
    cell.low_bits = choose(out, row.src_lo, row.dst_lo)
    cell.packets, cell.bytes = packets * rate, size * rate
    cell.flows, cell.scaled_flows = flows, flows * rate
    cell.local_port = choose(out, source_port, target_port)
    cell.remote_port = choose(out, target_port, source_port)
    cell.seconds = seconds if seconds > 0 else 0.0
    cell.interface, cell.proto, cell.tcp_flags = row.in_if, row.proto, row.tcp_flags
    cell.exporter, cell.trusted, cell.direction = row.exporter, row.trusted, out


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
    ignoring = len(ignored_local) + len(ignored_remote) > 0
    for i in range(len(rows)):
        row = rows[np.uint64(i)]
        end_us = int(row.end * 1e6)
        if not step_from <= end_us < step_until:
            step = end_us // step_us
            step_from, step_until = step * step_us, (step + 1) * step_us
        at = latest[row.exporter]
        if at < 0 or heard[np.uint64(at)].step != step:
            at = latest[row.exporter] = listed
            entry, listed = heard[at], listed + 1
            entry.step, entry.exporter, entry.records, entry.outside = step, row.exporter, 0, 0

        source = choose(row.src_hi, row.src_hi, row.src_lo)
        target = choose(row.dst_hi, row.dst_hi, row.dst_lo)
        inbound = (target != 0) & _within(monitored, target)
        outbound = (source != 0) & _within(monitored, source)
        sides = np.int64(inbound) + np.int64(outbound)
        entry = heard[np.uint64(at)]
        entry.records += 1
        if not sides:
            entry.outside += 1
            continue
        vector = _vector(row, port_classes, vector_table, quic, small_bytes)
        out = not inbound
        while sides:
            local, remote = choose(out, source, target), choose(out, target, source)
            skip = ignoring and (_within(ignored_local, local) or _within(ignored_remote, remote))
            if not skip:
                cell = cells[np.uint64(made)]
                cell.step, cell.leaf, cell.remote, cell.vector = step, local, remote, vector
                _fill(cell, row, out)
                made += 1
            sides, out = sides - 1, True
    return made, listed
