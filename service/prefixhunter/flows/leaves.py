"""Addresses and prefixes as the tree numbers them.

A leaf is an IPv4 host or an IPv6 /64, and its key is 64 bits: the /64 itself, or the IPv4 address
inside the reserved 0:ffff::/32. A node is its first leaf and its height in bits, so one tree and
one walk serve both families.
"""

from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network
from typing import NamedTuple

from prefixhunter.flows.batch import V4_MAPPED
from prefixhunter.model import Network


def is_v4(leaf: int) -> bool:
    return leaf >> 32 == V4_MAPPED >> 32


def address_of(leaf: int, low_bits: int = 0) -> IPv4Address | IPv6Address:
    """The address at a leaf; `low_bits` picks one inside an IPv6 /64."""
    return IPv4Address(leaf - V4_MAPPED) if is_v4(leaf) else IPv6Address(leaf << 64 | low_bits)


class Node(NamedTuple):
    """The 2**height leaves from `first` on."""

    first: int
    height: int

    @classmethod
    def of(cls, prefix: Network) -> "Node":
        """The node of a prefix. An IPv6 prefix longer than /64 is its /64."""
        if prefix.version == 4:
            return cls(V4_MAPPED | int(prefix.network_address), 32 - prefix.prefixlen)
        return cls(int(prefix.network_address) >> 64, max(0, 64 - prefix.prefixlen))

    @property
    def prefix(self) -> Network:
        if is_v4(self.first):
            return IPv4Network((self.first - V4_MAPPED, 32 - self.height))
        return IPv6Network((self.first << 64, 64 - self.height))

    @property
    def last(self) -> int:
        return self.first + (1 << self.height) - 1

    def widened(self, height: int) -> "Node":
        """The ancestor at `height`."""
        return Node(self.first >> height << height, height)

    def holds(self, other: "Node") -> bool:
        return self.height >= other.height and (self.first ^ other.first) >> self.height == 0

    def overlaps(self, other: "Node") -> bool:
        return (self.first ^ other.first) >> max(self.height, other.height) == 0

    def joined(self, other: "Node") -> "Node":
        """The narrowest node that holds both."""
        return self.widened(max(self.height, other.height, (self.first ^ other.first).bit_length()))
