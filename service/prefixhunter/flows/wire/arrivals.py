"""Arrivals: a batch of datagrams in one buffer, with who sent each and when."""

from collections.abc import Iterable
from dataclasses import dataclass
from ipaddress import IPv6Address, ip_address

import numpy as np

from prefixhunter.flows.batch import V4_MAPPED, Table
from prefixhunter.flows.wire.octets import PADDING, Octets

ARRIVAL = np.dtype(
    [
        ("at", "i8"),  # where the payload starts in the buffer
        ("size", "i8"),
        ("source_hi", "i8"),  # as in a FlowBatch, but signed
        ("source_lo", "i8"),
        ("port", "i8"),
        ("received", "f8"),
        # The rest starts at zero, and the decoder fills it in.
        ("version", "i8"),  # 0 for a datagram that is not to be decoded
        ("stream", "i8"),
        ("body", "i8"),  # where the header ends
        ("exported", "f8"),  # by the exporter's clock
        ("anchor", "f8"),  # the same moment by ours
        ("sequence", "i8"),
        ("units", "i8"),  # how far this datagram may advance the sequence number
        ("malformed", "i8"),
    ]
)


def halves(address: str) -> tuple[int, int]:
    """An address as `source_hi` and `source_lo`."""
    parsed = ip_address(address)
    packed = (int(parsed) + (V4_MAPPED if parsed.version == 4 else 0)).to_bytes(16)
    return int.from_bytes(packed[:8], signed=True), int.from_bytes(packed[8:], signed=True)


def address_text(hi: int, lo: int) -> str:
    address = IPv6Address(int(hi) % 2**64 << 64 | int(lo) % 2**64)
    return str(address.ipv4_mapped or address)


@dataclass(frozen=True, slots=True)
class Arrivals:
    data: Octets
    """With PADDING bytes to spare after the last payload."""
    table: Table

    @classmethod
    def pack(cls, datagrams: Iterable[tuple[bytes, str, int, float]]) -> "Arrivals":
        """From (payload, source address, source port, time of receipt)."""
        data = bytearray()
        rows = []
        for payload, source, port, received in datagrams:
            rows.append((len(data), len(payload), *halves(source), port, received, *[0] * 8))
            data += payload
        return cls(np.frombuffer(data + bytes(PADDING), np.uint8), np.array(rows, ARRIVAL))
