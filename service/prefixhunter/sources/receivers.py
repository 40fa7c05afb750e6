"""Two ways to take the datagrams that wait on a socket: Linux's recvmmsg, and a plain loop."""

import ctypes
import errno
import mmap
import os
import socket
import sys
import time
from contextlib import suppress
from typing import Protocol

import numpy as np

from prefixhunter.flows.batch import V4_MAPPED, Table
from prefixhunter.flows.wire.arrivals import ARRIVAL, Arrivals
from prefixhunter.flows.wire.octets import Octets, read
from prefixhunter.kernel import borrowing

BATCH, CALL = 4096, 1024
"""The most datagrams that are decoded together, and that one call of recvmmsg is sure to take."""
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


class Receiver(Protocol):
    """Gathers a batch of datagrams from one non-blocking socket."""

    held: int

    @property
    def is_full(self) -> bool: ...

    def gather(self) -> None:
        """Read what waits, as far as there is room."""

    def take(self) -> Arrivals:
        """All that was gathered. It is valid until the next call of `gather`."""


def make_receiver(sock: socket.socket) -> Receiver:
    return BulkReceiver(sock) if sys.platform == "linux" else PlainReceiver(sock)


class PlainReceiver:
    def __init__(self, sock: socket.socket) -> None:
        self._socket, self.held = sock, 0
        self._datagrams: list[tuple[bytes, str, int, float]] = []

    @property
    def is_full(self) -> bool:
        return self.held == CALL

    def gather(self) -> None:
        now = time.time()
        with suppress(BlockingIOError):
            while not self.is_full:
                payload, source = self._socket.recvfrom(MAX_DATAGRAM_BYTES)
                self._datagrams.append((payload, source[0], source[1], now))
                self.held += 1

    def take(self) -> Arrivals:
        datagrams, self._datagrams, self.held = self._datagrams, [], 0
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
        messages[n]["name_size"] = NAME_BYTES


class BulkReceiver:
    """Few system calls for a batch, without the GIL. Only pages that get written take memory."""

    def __init__(self, sock: socket.socket) -> None:
        self._socket, self.held = sock, 0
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
        self._messages["name_size"] = NAME_BYTES
        self._address = self._messages.ctypes.data

    @property
    def is_full(self) -> bool:
        """Past one call's worth, there is room only while datagrams are of a usual size."""
        if CALL <= self.held < BATCH:
            return bool(self._messages["size"][: self.held].sum() > self.held * FIRST_BYTES)
        return self.held == BATCH

    def gather(self) -> None:
        count = CALL
        while count == CALL and not self.is_full:
            free, room = self._address + self.held * MESSAGE.itemsize, BATCH - self.held
            count = self._call(self._socket.fileno(), free, min(room, CALL), 0, None)
            if count < 0 and (code := ctypes.get_errno()) not in (errno.EAGAIN, errno.EINTR):
                raise OSError(code, os.strerror(code))
            self.held += max(count, 0)

    def take(self) -> Arrivals:
        table, self.held = np.zeros(self.held, ARRIVAL), 0
        _describe(self._data, self._names, self._messages, table, time.time())
        return Arrivals(self._data, table)
