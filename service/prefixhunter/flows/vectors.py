"""The vectors: the classes into which traffic is counted. The first row that matches wins."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

ICMP, TCP, UDP, ICMPV6 = 1, 6, 17, 58
SYN, ACK = 2, 16
HTTPS = 443

SMALL_PACKET_BYTES = 200
"""Below this mean size packets carry next to no payload: acknowledgements, or a packet flood."""

REFLECTORS = {
    17: "qotd", 19: "chargen", 53: "dns", 69: "tftp", 111: "portmap", 123: "ntp", 137: "netbios",
    161: "snmp", 389: "cldap", 520: "rip", 1194: "openvpn", 1434: "mssql", 1900: "ssdp",
    3283: "ard", 3702: "wsd", 5353: "mdns", 5683: "coap", 10001: "ubiquiti", 11211: "memcached",
    37810: "dhdiscover",
}  # fmt: skip
"""UDP services that answer a small spoofed request with a large reply, by source port."""

ANY_PORT, REFLECTOR_PORT, QUIC_PORT = range(3)


class Vector(NamedTuple):
    """One row of the table. None matches anything."""

    name: str
    label: str
    protos: tuple[int, ...] | None = None
    handshake: int | None = None
    """The SYN and ACK bits, where the record has no other flag but ECN's."""
    port: int | None = None
    small: bool | None = None
    fragment: bool | None = None
    bulk: bool = False
    """Whether this is what downloads, backups and other ordinary transfers look like."""


VECTORS = (
    Vector("fragments", "IP fragments", fragment=True),
    Vector("syn", "TCP SYN", (TCP,), handshake=SYN),
    Vector("syn_ack", "TCP SYN-ACK", (TCP,), handshake=SYN | ACK, small=True),
    Vector("tcp_small", "small TCP packets", (TCP,), small=True),
    Vector("tcp_large", "large TCP packets", (TCP,), bulk=True),
    Vector("reflection", "UDP reflection", (UDP,), port=REFLECTOR_PORT),
    Vector("quic", "QUIC", (UDP,), port=QUIC_PORT, bulk=True),
    Vector("udp_small", "small UDP packets", (UDP,), small=True),
    Vector("udp_large", "large UDP packets", (UDP,)),
    Vector("icmp", "ICMP", (ICMP, ICMPV6)),
    Vector("unspecified", "unclassified traffic", (0,), bulk=True),
    Vector("other_protocols", "other IP protocols"),
)
VECTOR_INDEX = {vector.name: index for index, vector in enumerate(VECTORS)}


def vector_of(name: str) -> Vector:
    """The row for a published name, in which reflection is named by service: `ntp_reflection`."""
    return VECTORS[VECTOR_INDEX["reflection" if name.endswith("_reflection") else name]]


def port_classes() -> NDArray[np.uint8]:
    """The class of each source port."""
    classes = np.full(1 << 16, ANY_PORT, np.uint8)
    classes[list(REFLECTORS)] = REFLECTOR_PORT
    classes[HTTPS] = QUIC_PORT
    return classes


def lookup_table() -> NDArray[np.uint8]:
    """The vector's index by [protocol, SYN + 2 * ACK, port class, small, fragment]."""
    proto, flags, port, small, fragment = np.indices((256, 4, 3, 2, 2))
    handshake = (flags & 1) * SYN + (flags >> 1) * ACK
    table = np.zeros(proto.shape, np.uint8)
    for index, vector in reversed(list(enumerate(VECTORS))):
        matches = np.ones(proto.shape, bool)
        for column, wanted in (
            (proto, vector.protos),
            (handshake, vector.handshake),
            (port, vector.port),
            (small, vector.small),
            (fragment, vector.fragment),
        ):
            if wanted is not None:
                matches &= np.isin(column, wanted)
        table[matches] = index
    return table
