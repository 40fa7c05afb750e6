"""Two ways to take the datagrams that wait on a socket: Linux's recvmmsg, and a plain loop."""

import ctypes
import errno
import mmap
import os
import socket
import sys
import time
from collections.abc import Callable
from contextlib import suppress

import numpy as np

from prefixhunter.flows.batch import V4_MAPPED, Table
from prefixhunter.flows.wire.arrivals import ARRIVAL, Arrivals
from prefixhunter.flows.wire.octets import Octets, read
from prefixhunter.kernel import borrowing

BATCH = 1024
"""The most datagrams in one read; also the kernel's limit for recvmmsg."""
MAX_DATAGRAM_BYTES = 65_535
NAME_BYTES, SOCKADDR_IN_BYTES = 32, 16
FIRST_BYTES = 2048 + 64
"""Slots for usual datagrams lie close together, and off the cache's stride."""

MESSAGE = np.dtype(
    [
        ("name", np.uintp),
        ("name_size", np.uint32),
        ("vectors", np.uintp),
        ("vector_count", np.uintp),
        ("control", np.uintp),
        ("control_size", np.uintp),
        ("flags", np.uintp),  # an int, padded as the end of struct msghdr
        ("size", np.uint32),
    ],
    align=True,
)
"""struct mmsghdr."""


def make_receiver() -> Callable[[socket.socket], Arrivals]:
    """For non-blocking sockets. What a call returns is valid until the next."""
    return BulkReceiver() if sys.platform == "linux" else receive_one_by_one


def receive_one_by_one(sock: socket.socket) -> Arrivals:
    datagrams: list[tuple[bytes, str, int, float]] = []
    now = time.time()
    with suppress(BlockingIOError):
        while len(datagrams) < BATCH:
            payload, source = sock.recvfrom(MAX_DATAGRAM_BYTES)
            datagrams.append((payload, source[0], source[1], now))
    return Arrivals.pack(datagrams)


@borrowing
def _describe(data: Octets, names: Octets, messages: Table, arrivals: Table, now: float) -> None:
    """Say where each datagram is. A long one's start is copied in front of the rest of it."""
    for n in range(len(arrivals)):
        arrival, name = arrivals[n], n * NAME_BYTES
        arrival["at"], arrival["size"] = n * FIRST_BYTES, messages[n]["size"]
        if arrival["size"] > FIRST_BYTES:
            arrival["at"] = BATCH * FIRST_BYTES + n * (MAX_DATAGRAM_BYTES + 1)
            for offset in range(FIRST_BYTES):
                data[arrival["at"] + offset] = data[n * FIRST_BYTES + offset]
        arrival["port"], arrival["received"] = read(names, name + 2, 2), now
        if messages[n]["name_size"] > SOCKADDR_IN_BYTES:
            arrival["source_hi"] = read(names, name + 8, 8)
            arrival["source_lo"] = read(names, name + 16, 8)
        else:
            arrival["source_lo"] = V4_MAPPED | read(names, name + 4, 4)


class BulkReceiver:
    """One system call for a batch, without the GIL. Only pages that get written take memory."""

    def __init__(self) -> None:
        self._call = ctypes.CDLL(None, use_errno=True).recvmmsg
        pointer, integer = ctypes.c_void_p, ctypes.c_int
        self._call.argtypes = integer, pointer, ctypes.c_uint, integer, pointer
        size = BATCH * (FIRST_BYTES + MAX_DATAGRAM_BYTES + 1) + mmap.PAGESIZE
        self._data = np.frombuffer(mmap.mmap(-1, size, mmap.MAP_PRIVATE), np.uint8)
        self._names = np.zeros(BATCH * NAME_BYTES, np.uint8)
        slots, base = np.arange(BATCH), self._data.ctypes.data
        self._vectors = np.zeros((BATCH, 4), np.uintp)
        self._vectors[:, 0] = base + slots * FIRST_BYTES
        self._vectors[:, 2] = base + (BATCH + 1) * FIRST_BYTES + slots * (MAX_DATAGRAM_BYTES + 1)
        self._vectors[:, 1::2] = FIRST_BYTES, MAX_DATAGRAM_BYTES - FIRST_BYTES
        self._messages = np.zeros(BATCH, MESSAGE)
        self._messages["name"] = self._names.ctypes.data + slots * NAME_BYTES
        self._messages["vectors"] = self._vectors.ctypes.data + slots * self._vectors.strides[0]
        self._messages["vector_count"] = 2
        self._name_sizes = self._messages["name_size"]
        self._address = self._messages.ctypes.data

    def __call__(self, sock: socket.socket) -> Arrivals:
        self._name_sizes.fill(NAME_BYTES)
        count = self._call(sock.fileno(), self._address, BATCH, 0, None)
        if count < 0 and (code := ctypes.get_errno()) not in (errno.EAGAIN, errno.EINTR):
            raise OSError(code, os.strerror(code))
        table = np.zeros(max(count, 0), ARRIVAL)
        _describe(self._data, self._names, self._messages, table, time.time())
        return Arrivals(self._data, table)
