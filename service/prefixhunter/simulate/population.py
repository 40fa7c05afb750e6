"""Who is on the network: the inside hosts, their peers, and the exporters between them."""

from ipaddress import IPv4Address

import numpy as np
from numpy.typing import NDArray

from prefixhunter.flows.batch import V4_MAPPED
from prefixhunter.flows.leaves import Node, is_v4
from prefixhunter.simulate.settings import TrafficSettings

Leaves = NDArray[np.uint64]

ROLE_SHARES = {"subscriber": 0.72, "web": 0.17, "resolver": 0.03, "games": 0.05, "vpn": 0.03}
HOSTS_PER_SUBNET = 40
HOST_SPREAD = 1.8
"""The deviation of the logarithm of hosts' traffic: four orders of magnitude among 200 hosts."""
IPV6_SHARE = 0.2
PEERS = 50_000
REMOTE_IPV6 = 0x3FFF << 48
"""The documentation prefix of RFC 9637."""


def are_v4(leaves: Leaves) -> NDArray[np.bool_]:
    return within(leaves, Node(V4_MAPPED, 32))


def within(leaves: Leaves, node: Node) -> NDArray[np.bool_]:
    return (leaves >= node.first) & (leaves <= node.last)


def draw(rng: np.random.Generator, weights: NDArray[np.float64], count: int) -> NDArray[np.intp]:
    """`count` indexes, each as likely as its weight."""
    totals = np.cumsum(weights)
    return np.asarray(totals.searchsorted(rng.random(count) * totals[-1]))


class Population:
    def __init__(self, settings: TrafficSettings) -> None:
        rng = np.random.default_rng([settings.seed, 0])
        self.roots: list[Node] = []
        for node in sorted(map(Node.of, settings.networks), key=lambda n: (n.first, -n.height)):
            if not self.roots or not self.roots[-1].holds(node):
                self.roots.append(node)
        self._firsts = np.array([root.first for root in self.roots], np.uint64)
        self._lasts = np.array([root.last for root in self.roots], np.uint64)
        self.has_v4 = any(is_v4(root.first) for root in self.roots)

        subnets = self.addresses(rng, max(len(self.roots), settings.hosts // HOSTS_PER_SUBNET))
        near = subnets[draw(rng, rng.gamma(2, size=len(subnets)), settings.hosts)]
        root = self._root_index(near)
        hosts = near ^ rng.integers(0, 256, len(near), np.uint64)
        self.hosts: Leaves = np.unique(np.clip(hosts, self._firsts[root], self._lasts[root]))
        self.weights: NDArray[np.float64] = np.exp(
            HOST_SPREAD * rng.normal(size=len(self.hosts)).clip(-3, 3)
        )
        self.roles = draw(rng, np.array(list(ROLE_SHARES.values())), len(self.hosts))

        self._peer_keys = rng.integers(0, 1 << 44, PEERS, np.uint64)
        self.exporters = tuple(str(IPv4Address("192.0.2.1") + i) for i in range(settings.exporters))
        shares = 1 / np.arange(1, settings.exporters + 1) ** 0.7
        self._routes = np.searchsorted(np.cumsum(shares) / shares.sum(), rng.random(65521))

    def _root_index(self, leaves: Leaves) -> NDArray[np.intp]:
        return np.searchsorted(self._firsts, leaves, side="right") - 1

    def root_of(self, leaf: int) -> Node:
        return self.roots[int(self._root_index(np.array([leaf], np.uint64))[0])]

    def addresses(self, rng: np.random.Generator, count: int, ipv6: float = IPV6_SHARE) -> Leaves:
        """Inside addresses, used or not; a share `ipv6` of them IPv6 if there are both kinds."""
        v4 = are_v4(self._firsts)
        sizes = (self._lasts - self._firsts).astype(float) + 1
        weights = np.where(v4, sizes / max(1, sizes[v4].sum()), ipv6 / max(1, (~v4).sum()))
        root = draw(rng, weights, count)
        return rng.integers(self._firsts[root], self._lasts[root], dtype=np.uint64, endpoint=True)

    def remotes(self, keys: Leaves, local: Leaves) -> Leaves:
        """The outside address that each random key stands for, in the family of `local`."""
        v4 = V4_MAPPED + (11 << 24) + keys % np.uint64(115 << 24)  # 11.0.0.0 to 125.255.255.255
        leaves = np.where(are_v4(local), v4, REMOTE_IPV6 + keys % np.uint64(1 << 44))
        root = self._root_index(leaves)
        inside = (root >= 0) & (leaves <= self._lasts[root])
        return np.where(
            inside, leaves ^ np.where(are_v4(local), 1 << 31, 1 << 44).astype("u8"), leaves
        )

    def peers(self, rng: np.random.Generator, local: Leaves) -> Leaves:
        """Everyday peers, of which a few are very popular (Zipf's law)."""
        ranks = (PEERS ** rng.random(len(local))).astype(int) - 1
        return self.remotes(self._peer_keys[ranks], local)

    def route(self, remote: Leaves) -> NDArray[np.intp]:
        """The exporter through which each remote address is reached."""
        return np.asarray(self._routes[remote % np.uint64(len(self._routes))])
