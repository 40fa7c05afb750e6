"""The pcap and pcapng file formats: a stream of bytes becomes tables of packets."""

import struct
from collections.abc import Iterator
from typing import IO

import numpy as np

from prefixhunter.flows.batch import Table, UnreadableInput
from prefixhunter.flows.wire.frames import LINKS, PACKET
from prefixhunter.flows.wire.octets import PADDING, Octets

SECTION = b"\n\r\r\n"
CLASSIC = {
    b"\xa1\xb2\xc3\xd4": (">", 1e-6),
    b"\xd4\xc3\xb2\xa1": ("<", 1e-6),
    b"\xa1\xb2\x3c\x4d": (">", 1e-9),
    b"\x4d\x3c\xb2\xa1": ("<", 1e-9),
}
MAGICS = {SECTION, *CLASSIC}
INTERFACE, SIMPLE_PACKET, ENHANCED_PACKET = 1, 3, 6
RESOLUTION, TIME_OFFSET = 9, 14

CHUNK_BYTES = 2 << 20
MAX_BLOCK_BYTES = 16 << 20
MAX_INTERFACES = 4096
LAST_TIME = 2.0**32

Packet = tuple[int, int, int, float]
"""Where it starts in the buffer, its captured size, its link type and its time."""


class CutShort(ValueError):
    """The rest of a capture cannot be read. What came before it stands."""


def read_packets(file: IO[bytes]) -> Iterator[tuple[Octets, Table]]:
    """Buffers, each with a PACKET table of which the place, link and time are filled in."""
    buffer = file.read(CHUNK_BYTES)
    if len(buffer) < 24 or buffer[:4] not in MAGICS:
        raise UnreadableInput("not a pcap or pcapng capture, or cut short within its header")
    layout = _Blocks() if buffer[:4] == SECTION else _Classic(buffer)
    at, offset = layout.header_bytes, 0
    while True:
        packets: list[Packet] = []
        damaged = False
        try:
            while size := layout.step(buffer, at, packets):
                at += size
        except (CutShort, struct.error, IndexError):
            damaged = True
        table = np.zeros(len(packets), PACKET)
        if packets:
            table["at"], table["size"], table["link"], times = zip(*packets, strict=True)
            table["time"] = np.clip(times, 0, LAST_TIME)
        yield np.frombuffer(bytearray(buffer + bytes(PADDING)), np.uint8), table
        more = b"" if damaged else file.read(CHUNK_BYTES)
        if not more:
            if at < len(buffer):
                state = "is damaged" if damaged else "ends within a packet"
                raise CutShort(f"the capture {state} at byte {offset + at}")
            return
        buffer, at, offset = buffer[at:] + more, 0, offset + at


def _link(number: int) -> int:
    if number not in LINKS:
        raise UnreadableInput(
            f"the capture has link type {number}; use Ethernet, raw IP, loopback or Linux cooked"
        )
    return LINKS[number]


class _Classic:
    header_bytes = 24

    def __init__(self, head: bytes) -> None:
        order, self._unit = CLASSIC[head[:4]]
        self._link = _link(struct.unpack_from(f"{order}I", head, 20)[0] & 0xFFFF)
        self._unpack = struct.Struct(f"{order}III").unpack_from

    def step(self, buffer: bytes, at: int, packets: list[Packet]) -> int:
        """Read one packet. Returns the bytes taken, or 0 if it is not all there."""
        if at + 16 > len(buffer):
            return 0
        seconds, fraction, size = self._unpack(buffer, at)
        if size > MAX_BLOCK_BYTES:
            raise CutShort
        if at + 16 + size > len(buffer):
            return 0
        packets.append((at + 16, size, self._link, seconds + fraction * self._unit))
        return int(16 + size)


class _Blocks:
    header_bytes = 0

    def __init__(self) -> None:
        self._order = "<"
        self._interfaces: list[tuple[int, float, int]] = []
        self._time = 0.0

    def step(self, buffer: bytes, at: int, packets: list[Packet]) -> int:
        """Read one block. Returns the bytes taken, or 0 if it is not all there."""
        if at + 12 > len(buffer):
            return 0
        if buffer[at : at + 4] == SECTION:
            self._order, self._interfaces = ">" if buffer[at + 8] == 0x1A else "<", []
        kind, size = struct.unpack_from(f"{self._order}II", buffer, at)
        if not 12 <= size <= MAX_BLOCK_BYTES or len(self._interfaces) > MAX_INTERFACES:
            raise CutShort
        if at + size > len(buffer):
            return 0
        if kind == INTERFACE:
            self._interfaces.append(self._interface(buffer[at + 8 : at + size - 4]))
        elif kind == ENHANCED_PACKET and size >= 32:
            number, high, low, captured = struct.unpack_from(f"{self._order}IIII", buffer, at + 8)
            link, unit, offset = self._interfaces[number]
            self._time = offset + (high << 32 | low) * unit
            if link in LINKS:
                packets.append((at + 28, min(captured, size - 32), LINKS[link], self._time))
        elif kind == SIMPLE_PACKET and size >= 16 and self._interfaces[0][0] in LINKS:
            packets.append((at + 12, size - 16, LINKS[self._interfaces[0][0]], self._time))
        return int(size)

    def _interface(self, body: bytes) -> tuple[int, float, int]:
        unit, offset, at = 1e-6, 0, 8
        while at + 4 <= len(body):
            code, size = struct.unpack_from(f"{self._order}HH", body, at)
            if code == RESOLUTION:
                unit = (2.0 if body[at + 4] & 0x80 else 10.0) ** -(body[at + 4] & 0x7F)
            elif code == TIME_OFFSET:
                offset = struct.unpack_from(f"{self._order}q", body, at + 4)[0]
            at += 4 + (size + 3) // 4 * 4
        return struct.unpack_from(f"{self._order}H", body)[0], unit, offset
