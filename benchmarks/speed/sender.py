"""A paced UDP sender that outruns both rivals: datagrams are built once, then only restamped."""

import ctypes
import os
import socket
import time
from ipaddress import IPv4Address

import numpy as np

from benchmarks.speed.contenders import HOST, LIBC
from prefixhunter.flows.batch import FlowBatch, stack, take
from prefixhunter.simulate.datagrams import Encoder, Protocol

FIRST_SOURCE = IPv4Address("127.0.1.1")
PAUSE_SECONDS = 0.001
MOST_AT_ONCE = 256
IP_PKTINFO = 8

# 64-bit Linux's struct mmsghdr, and the iovec and IP_PKTINFO message that it points to.
HEADER = np.dtype(
    [
        ("name", "u8"), ("name_length", "u8"), ("vectors", "u8"), ("vector_count", "u8"),
        ("control", "u8"), ("control_length", "u8"), ("flags", "u8"), ("sent", "u8"),
    ]
)  # fmt: skip
VECTOR = np.dtype([("base", "u8"), ("length", "u8")])
SOURCE = np.dtype(
    [
        ("length", "u8"), ("level", "i4"), ("type", "i4"),
        ("interface", "i4"), ("address", ">u4"), ("unused", "u8"),
    ]
)  # fmt: skip


def _addresses(table: np.ndarray) -> np.ndarray:
    return table.ctypes.data + table.itemsize * np.arange(len(table))


class Sender:
    """Sends the IPv4 records of a batch round and round, each exporter from its own address."""

    def __init__(self, batch: FlowBatch, protocol: Protocol, port: int) -> None:
        self._encoder = Encoder(protocol)
        self._socket = socket.socket(type=socket.SOCK_DGRAM)
        self._socket.connect((HOST, port))
        tables = list(self._encoder.frames(batch, time.time()))
        for exporter, table in tables:
            if not table["records"].dtype.names:  # templates
                source = self._sources(np.array([exporter])).tobytes()[16:28]
                self._socket.sendmsg([table.tobytes()], [(socket.IPPROTO_IP, IP_PKTINFO, source)])
        full = max((table.dtype for _, table in tables), key=lambda dtype: dtype.itemsize)
        tables = [(exporter, table) for exporter, table in tables if table.dtype == full]
        sizes = [len(table) for _, table in tables]
        order = np.argsort(np.concatenate([(np.arange(size) + 0.5) / size for size in sizes]))
        self._frames = take(stack([table for _, table in tables]), order)
        self._per_datagram = self._frames["records"].shape[1]
        numbered = self._per_datagram if protocol in ("netflow5", "ipfix") else 1
        self._sequence_steps = (np.repeat(sizes, sizes)[order] * numbered).astype(np.uint32)

        records = self._frames["records"]
        self._times = {"netflow5": ("first", "last"), "netflow9": ("first", "last")}.get(
            protocol, ("start_ms", "end_ms") if protocol == "ipfix" else None
        )
        if self._times:
            self._durations = records[self._times[1]] - records[self._times[0]]

        self._vectors = np.zeros(len(order), VECTOR)
        self._vectors["base"], self._vectors["length"] = _addresses(self._frames), full.itemsize
        self._control = self._sources(np.repeat([e for e, _ in tables], sizes)[order])
        self._headers = np.zeros(len(order), HEADER)
        self._headers["vectors"], self._headers["vector_count"] = _addresses(self._vectors), 1
        self._headers["control"] = _addresses(self._control)
        self._headers["control_length"] = SOURCE.itemsize
        self._next = 0

    @property
    def records(self) -> int:
        """In one round."""
        return len(self._frames) * self._per_datagram

    @staticmethod
    def _sources(exporters: np.ndarray) -> np.ndarray:
        control = np.zeros(len(exporters), SOURCE)
        control["length"], control["level"], control["type"] = 28, socket.IPPROTO_IP, IP_PKTINFO
        control["address"] = int(FIRST_SOURCE) + exporters
        return control

    def send(self, records_per_second: float, seconds: float) -> int:
        """Keep to a rate as far as this machine can. Returns how many records were sent."""
        began, sent = time.monotonic(), 0
        while True:
            elapsed = time.monotonic() - began
            due = min(elapsed, seconds) * records_per_second / self._per_datagram - sent
            count = int(min(due, MOST_AT_ONCE, len(self._frames) - self._next))
            if count > 0:
                sent += self._send(count)
            if elapsed >= seconds:
                return sent * self._per_datagram
            if due - count < 1:
                time.sleep(PAUSE_SECONDS)

    def _send(self, count: int) -> int:
        first = self._next
        self._restamp(slice(first, first + count))
        headers = ctypes.c_void_p(self._headers[first:].ctypes.data)
        sent = LIBC.sendmmsg(self._socket.fileno(), headers, count, 0)
        if sent < 0:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        done = slice(first, first + sent)
        self._frames["header"]["sequence"][done] += self._sequence_steps[done]
        self._next = done.stop % len(self._frames)
        return sent

    def _restamp(self, part: slice) -> None:
        header, records = self._frames["header"][part], self._frames["records"][part]
        now_ms = int(time.time() * 1000)
        for name, value in self._encoder.clock(now_ms / 1000).items():
            if name in header.dtype.names:
                header[name] = value
        if self._times:
            start, end = self._times
            records[end] = now_ms if end == "end_ms" else self._encoder.uptime(now_ms)
            records[start] = records[end] - self._durations[part]
