"""Records as NetFlow v5, NetFlow v9, IPFIX and sFlow v5 datagrams."""

import struct
from collections import Counter
from collections.abc import Iterator
from math import ceil
from typing import Any, Literal

import numpy as np

from prefixhunter.flows.batch import FlowBatch, Table, take
from prefixhunter.flows.vectors import TCP

Protocol = Literal["netflow5", "netflow9", "ipfix", "sflow"]
PROTOCOLS: tuple[Protocol, ...] = ("netflow5", "netflow9", "ipfix", "sflow")

MAX_DATAGRAM_BYTES = 1464
"""Thirty NetFlow v5 records, and within an Ethernet MTU."""
UPTIME_MS = 86_400_000
"""The exporters' uptime when they send their first datagram."""
TEMPLATE_SECONDS = 10
TEMPLATE_IDS = {4: 256, 6: 257}
AGENTS = 0xC0000201
"""sFlow agents are numbered from 192.0.2.1."""
ETHERNET_BYTES, CHECKSUM_BYTES = 14, 4

# A layout is a list of (name, type); in a template, also the IANA information element.
Layout = list[tuple[Any, ...]]


def _words(names: str, kind: str = ">u4") -> Layout:
    return [(name, kind) for name in names.split()]


_HEADERS: dict[Protocol, Layout] = {
    "netflow5": _words("version count", ">u2") + _words("uptime seconds nanoseconds sequence")
    + _words("domain sampling", ">u2"),
    "netflow9": _words("version count", ">u2") + _words("uptime seconds sequence domain")
    + _words("set set_length", ">u2"),
    "ipfix": _words("version length", ">u2") + _words("seconds sequence domain")
    + _words("set set_length", ">u2"),
    "sflow": _words("version agent_type agent sub_agent sequence uptime count"),
}  # fmt: skip
_VERSIONS = {"netflow5": 5, "netflow9": 9, "ipfix": 10, "sflow": 5}
_ADDRESSES: dict[int, Layout] = {
    4: [("src_lo", ">u4", 8), ("dst_lo", ">u4", 12)],
    6: [("src", "2>u8", 27), ("dst", "2>u8", 28)],
}
_FIELDS: Layout = [
    ("bytes", ">u8", 1), ("packets", ">u8", 2), ("in_if", ">u4", 10), ("out_if", ">u4", 14),
    ("sampling_rate", ">u4", 34), ("src_port", ">u2", 7), ("dst_port", ">u2", 11),
    ("proto", "u1", 4), ("tcp_flags", "u1", 6), ("fragment_offset", ">u2", 88),
]  # fmt: skip
_TIMES: dict[Protocol, Layout] = {
    "netflow9": [("first", ">u4", 22), ("last", ">u4", 21)],
    "ipfix": [("start_ms", ">u8", 152), ("end_ms", ">u8", 153)],
}
_V5_RECORD: Layout = [
    *_words("src_lo dst_lo next_hop"), *_words("in_if out_if", ">u2"),
    *_words("packets bytes first last"), *_words("src_port dst_port", ">u2"),
    *_words("pad tcp_flags proto tos", "u1"), ("routing", "V8"),
]  # fmt: skip
_SAMPLE = _words(
    "sample_type sample_length sample_number source sampling_rate pool drops in_if out_if records"
    " record_type record_length link_type frame_length stripped header_length"
)
_IP_HEADERS: dict[int, Layout] = {
    4: [*_words("ip_start ip_length ip_id fragment_offset", ">u2"), *_words("ttl proto", "u1"),
        ("ip_checksum", ">u2"), *_ADDRESSES[4]],
    6: [*_words("ip_start flow_label payload_length", ">u2"), *_words("proto ttl", "u1"),
        *_ADDRESSES[6]],
}  # fmt: skip
_TRANSPORT: Layout = [
    *_words("src_port dst_port udp_length", ">u2"), ("numbers", "V6"),
    *_words("tcp_offset tcp_flags", "u1"), ("tcp_rest", "V6"), ("padding", "V2"),
]  # fmt: skip


def _record_layout(protocol: Protocol, version: int) -> Layout:
    if protocol == "netflow5":
        return _V5_RECORD
    if protocol == "sflow":
        return [
            *_SAMPLE,
            ("macs", "V12"),
            ("ether_type", ">u2"),
            *_IP_HEADERS[version],
            *_TRANSPORT,
        ]
    return _ADDRESSES[version] + _TIMES[protocol] + _FIELDS


def _dtype(layout: Layout) -> np.dtype[Any]:
    return np.dtype([field[:2] for field in layout])


def _fill(table: Table, values: dict[str, Any]) -> None:
    """Set the fields that the table has, so that one list of values serves every layout."""
    for name in values.keys() & set(table.dtype.names or ()):
        table[name] = values[name]


class Encoder:
    """The exporters of a batch, told apart by observation domain, engine or agent address.

    Each format keeps what it can. NetFlow v5 has no IPv6, so those records are left out. sFlow has
    no flows and no times: a record becomes one sample for each of its packets.
    """

    def __init__(self, protocol: Protocol) -> None:
        self.protocol = protocol
        self._boot_ms: int | None = None
        self._datagrams: Counter[int] = Counter()
        self._records: Counter[int] = Counter()
        self._templates_sent: dict[int, float] = {}

    def encode(self, batch: FlowBatch, now: float) -> list[bytes]:
        """The datagrams sent at `now`, in epoch seconds, templates first when they are due."""
        return [frame.tobytes() for _, frames in self.frames(batch, now) for frame in frames]

    def frames(self, batch: FlowBatch, now: float) -> Iterator[tuple[int, Table]]:
        """The same as (exporter's index, table): a row is a datagram, of `header` and `records`."""
        if self._boot_ms is None:
            self._boot_ms = int(now) * 1000 - UPTIME_MS
        rows = batch.rows
        v6 = (rows["src_hi"] | rows["dst_hi"]) > 0
        # NetFlow v5 states its sampling rate once, in the header.
        rate = rows["sampling_rate"].astype(np.int64) * (self.protocol == "netflow5")
        keys = rows["exporter"].astype(np.int64) << 33 | rate << 1 | v6
        order = np.argsort(keys, kind="stable")
        for members in (
            np.split(order, np.flatnonzero(np.diff(keys[order])) + 1) if len(rows) else ()
        ):
            exporter, version = int(rows["exporter"][members[0]]), 6 if v6[members[0]] else 4
            if self.protocol == "netflow5" and version == 6:
                continue
            age = now - self._templates_sent.get(exporter, -np.inf)
            if self.protocol in _TIMES and age >= TEMPLATE_SECONDS:
                self._templates_sent[exporter] = now
                yield exporter, self._templates(exporter, now)
            if self.protocol == "sflow":
                members = np.repeat(members, np.maximum(rows["packets"][members], 1).astype(int))
            for frames in self._data(take(rows, members), exporter, version, now):
                yield exporter, frames

    def uptime(self, epoch_ms: Any) -> Any:
        """The exporters' uptime counter at a time, or at an array of times."""
        return (epoch_ms - self._boot_ms) % 2**32

    def clock(self, now: float) -> dict[str, int]:
        """A header's times. It holds whole seconds, so the uptime is that of a whole second too."""
        return {"seconds": ceil(now), "uptime": self.uptime(ceil(now) * 1000)}

    def _data(self, rows: Table, exporter: int, version: int, now: float) -> Iterator[Table]:
        records = np.zeros(len(rows), _dtype(_record_layout(self.protocol, version)))
        values = {name: rows[name] for name in rows.dtype.names or ()}
        for side in ("src", "dst") if version == 6 else ():
            values[side] = np.column_stack([rows[f"{side}_hi"], rows[f"{side}_lo"]])
        values["fragment_offset"] = rows["fragment"] * 185  # in 8 bytes: the second fragment
        if self.protocol == "sflow":
            values |= self._sample_values(rows, exporter, version, records.itemsize)
        else:
            end = np.where(np.isnan(rows["end"]), now, rows["end"])
            start = np.where(np.isnan(rows["start"]), end, rows["start"])
            for absolute, relative, at in (("start_ms", "first", start), ("end_ms", "last", end)):
                values[absolute] = np.rint(at * 1000).astype(np.int64)
                values[relative] = self.uptime(values[absolute])
        _fill(records, values)

        room = (MAX_DATAGRAM_BYTES - _dtype(_HEADERS[self.protocol]).itemsize) // records.itemsize
        whole = len(records) // room * room
        for part in (records[:whole].reshape(-1, room), records[None, whole:]):
            if part.size:
                header = {
                    "set": TEMPLATE_IDS[version],
                    "sampling": 0x4000 | rows["sampling_rate"][0],
                }
                yield self._wrap(part, exporter, now, header)
                self._records[exporter] += part.size

    def _sample_values(self, rows: Table, exporter: int, version: int, size: int) -> dict[str, Any]:
        """A flow sample holding one raw packet header (sflow.org, version 5)."""
        ip_header = _dtype(_IP_HEADERS[version]).itemsize
        length = np.maximum(rows["bytes"] // np.maximum(rows["packets"], 1), ip_header + 20)
        numbers = self._records[exporter] + 1 + np.arange(len(rows))
        return {
            "sample_type": 1, "sample_length": size - 8, "sample_number": numbers, "source": 1,
            "pool": numbers * rows["sampling_rate"], "records": 1,
            "record_type": 1, "record_length": size - 48, "link_type": 1,
            "frame_length": length + ETHERNET_BYTES + CHECKSUM_BYTES, "stripped": CHECKSUM_BYTES,
            "header_length": ETHERNET_BYTES + ip_header + 20,
            "ether_type": 0x0800 if version == 4 else 0x86DD,
            "ip_start": 0x4500 if version == 4 else 0x6000, "ttl": 60,
            "ip_length": length, "payload_length": length - ip_header,
            "udp_length": length - ip_header, "tcp_offset": (rows["proto"] == TCP) * 0x50,
        }  # fmt: skip

    def _templates(self, exporter: int, now: float) -> Table:
        body = b""
        for version, template in TEMPLATE_IDS.items():
            layout = _record_layout(self.protocol, version)
            body += struct.pack(">HH", template, len(layout))
            for _, kind, element in layout:
                body += struct.pack(">HH", element, np.dtype(kind).itemsize)
        header = {"set": 0 if self.protocol == "netflow9" else 2, "count": len(TEMPLATE_IDS)}
        return self._wrap(np.frombuffer(body, "u1")[None], exporter, now, header)

    def _wrap(self, records: Table, exporter: int, now: float, header: dict[str, Any]) -> Table:
        """Each row of `records` as a datagram."""
        datagrams, count = records.shape
        layout = [("header", _dtype(_HEADERS[self.protocol])), ("records", records.dtype, count)]
        frames = np.zeros(datagrams, layout)
        frames["records"] = records
        if self.protocol in ("netflow5", "ipfix"):  # these number records, the others datagrams
            sequence = self._records[exporter] + count * np.arange(datagrams)
        else:
            sequence = self._datagrams[exporter] + np.arange(datagrams)
        self._datagrams[exporter] += datagrams
        values = {
            "version": _VERSIONS[self.protocol], "count": count, "length": frames.itemsize,
            "set_length": 4 + count * records.itemsize, "sequence": sequence, "domain": exporter,
            "agent_type": 1, "agent": AGENTS + exporter,
        }  # fmt: skip
        _fill(frames["header"], values | self.clock(now) | header)
        return frames
