"""Everyday traffic: short conversations, long transfers, scan noise and one exporter's bursts."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from prefixhunter.flows.batch import Table, stack
from prefixhunter.flows.vectors import ACK, ICMP, SYN, TCP, UDP
from prefixhunter.simulate.metering import (
    BLOCK_SECONDS,
    FLOW,
    acknowledgements,
    ephemeral_ports,
    meter,
)
from prefixhunter.simulate.population import ROLE_SHARES, Population, draw
from prefixhunter.simulate.scenarios import PUSH
from prefixhunter.simulate.settings import TrafficSettings

ESP = 50


class Application(NamedTuple):
    role: str
    share: float
    """Of the role's conversations."""
    proto: int
    port: int
    served: bool
    """Whether the inside host is the server."""
    median_packets: float
    spread: float
    """The deviation of the logarithm of the packet count."""
    reply_bytes: int
    request_bytes: int


APPLICATIONS = (
    Application("subscriber", 0.50, TCP, 443, False, 14, 1.7, 1250, 110),
    Application("subscriber", 0.20, UDP, 443, False, 20, 1.7, 1200, 120),
    Application("subscriber", 0.22, UDP, 53, False, 1, 0.1, 150, 72),
    Application("subscriber", 0.02, UDP, 123, False, 1, 0.1, 76, 76),
    Application("subscriber", 0.03, UDP, 3478, False, 90, 1.2, 700, 500),
    Application("subscriber", 0.03, ICMP, 0, False, 3, 0.7, 84, 84),
    Application("web", 0.80, TCP, 443, True, 12, 1.6, 1300, 130),
    Application("web", 0.12, UDP, 443, True, 16, 1.6, 1200, 120),
    Application("web", 0.05, TCP, 25, True, 10, 1.0, 90, 800),
    Application("web", 0.03, TCP, 22, True, 15, 1.2, 180, 110),
    Application("resolver", 0.97, UDP, 53, False, 1, 0.2, 260, 80),
    Application("resolver", 0.03, TCP, 853, False, 6, 0.5, 400, 120),
    Application("games", 0.70, UDP, 27015, True, 120, 1.0, 260, 90),
    Application("games", 0.30, TCP, 443, False, 14, 1.5, 1250, 110),
    Application("vpn", 0.60, UDP, 51820, True, 60, 1.5, 1100, 300),
    Application("vpn", 0.40, ESP, 0, True, 60, 1.5, 1000, 350),
)
_APPS = dict(zip(Application._fields, map(np.array, zip(*APPLICATIONS, strict=True)), strict=True))
_DEVIATES = np.linspace(-3, 4, 57)
"""The grid, in standard deviations, on which conversations' sizes are drawn."""

SCAN_SHARE = 0.03
SCANNED_PORTS = np.array([22, 23, 80, 443, 445, 1433, 3389, 5900, 8080])
MOODS = ((30, 0.2), (600, 0.3))
"""Each host's rate wanders: (seconds between turns, deviation of its logarithm)."""

TRANSFERS_PER_RECORD = 0.001
TRANSFER_TAIL_INDEX = 1.15
TRANSFER_MIN_BYTES = 8e6
TRANSFER_MAX_BLOCKS = 60

BURSTS_PER_SECOND = 3
BURST_TAIL_INDEX = 1.3
BURST_SECONDS = 0.05
BURST_BYTES = (3e5, 2.5e8)
"""The smallest, and what a 40 Gb/s port carries in that time."""


def cycle(at: float) -> float:
    """Load against the weekly mean: highest at 19:00 UTC, and lower at the weekend."""
    days = at / 86400
    daily = 1 + 0.45 * np.cos(2 * np.pi * (days - 19 / 24))
    weekly = 1 - 0.12 * np.cos(2 * np.pi * (days - 3) / 7)  # the epoch began on a Thursday
    return float(daily * weekly)


class Everyday:
    def __init__(self, settings: TrafficSettings, population: Population) -> None:
        self._settings, self._population = settings, population
        self._transfers = lru_cache(2 * TRANSFER_MAX_BLOCKS)(self._draw_transfers)
        self._mood = lru_cache(4 * len(MOODS))(self._draw_mood)
        # Sampling hides most short flows, so only those that it sees are drawn: by
        # [application, is the reply, size], each as likely as it is to occur and be seen.
        packets = _APPS["median_packets"][:, None] * np.exp(_APPS["spread"][:, None] * _DEVIATES)
        self._packets = np.maximum(1, np.rint(packets[:, None, :] * np.array([[0.6], [1]])))
        self._seen = 1 - (1 - 1 / settings.sampling_rate) ** self._packets
        odds = _APPS["share"][:, None, None] * np.exp(-(_DEVIATES**2) / 2) * self._seen
        self._odds = [(odds * (_APPS["role"] == r)[:, None, None]).ravel() for r in ROLE_SHARES]

    def block(self, block: int) -> Table:
        """The sampled flows that end in a block."""
        rng = self._rng(1, block)
        running = stack([self._transfers(block - age) for age in range(TRANSFER_MAX_BLOCKS + 1)])
        parts = [self._conversations(rng, block), meter(rng, running, block, self._settings)]
        if self._population.has_v4:
            parts.append(self._scans(rng, block))
        flows = stack(parts)
        flows["exporter"] = self._population.route(flows["remote"])
        if self._settings.exporters > 1:
            flows = stack([flows, meter(rng, self._bursts(rng, block), block, self._settings)])
        return flows

    def _rng(self, stream: int, index: int) -> np.random.Generator:
        return np.random.default_rng([self._settings.seed, stream, index % 2**63])

    def _records(self, block: int) -> float:
        return self._settings.records_per_second * BLOCK_SECONDS * cycle(block * BLOCK_SECONDS)

    def _draw_mood(self, period: int, turn: int) -> NDArray[np.float64]:
        return self._rng(period, turn).normal(size=len(self._population.hosts))

    def _weights(self, block: int) -> NDArray[np.float64]:
        weights = self._population.weights
        for period, deviation in MOODS:
            turn, past = divmod(block * BLOCK_SECONDS, period)
            before, after = self._mood(period, turn), self._mood(period, turn + 1)
            weights = weights * np.exp(deviation * (before + (after - before) * past / period))
        return weights

    def _blank(self, rng: np.random.Generator, block: int, local: NDArray[np.uint64]) -> Table:
        """Flows between these hosts and everyday peers, at random instants of a block."""
        flows = np.zeros(len(local), FLOW)
        flows["local"], flows["remote"] = local, self._population.peers(rng, local)
        flows["start"] = flows["end"] = (block + rng.random(len(local))) * BLOCK_SECONDS
        flows["local_port"] = flows["remote_port"] = ephemeral_ports(rng, len(local))
        return flows

    def _conversations(self, rng: np.random.Generator, block: int) -> Table:
        population, weights = self._population, self._weights(block)
        mean = self._records(block) * (1 - SCAN_SHARE) * weights / population.weights.sum()
        host = np.repeat(np.arange(len(weights)), rng.poisson(mean))
        choice = np.zeros(len(host), np.intp)
        for role, odds in enumerate(self._odds):
            mine = population.roles[host] == role
            choice[mine] = draw(rng, odds, int(mine.sum()))
        app, reply, _ = np.unravel_index(choice, self._packets.shape)
        packets, seen = self._packets.ravel()[choice], self._seen.ravel()[choice]
        served, proto, port = _APPS["served"][app], _APPS["proto"][app], _APPS["port"][app]

        flows = self._blank(rng, block, population.hosts[host])
        flows["packets"] = packets
        if (rate := self._settings.sampling_rate) > 1:
            # One packet is known to be sampled: find the first, and sample those after it.
            skipped = np.log1p(-rng.random(len(host)) * seen) // np.log1p(-1 / rate)
            later = np.maximum(packets - skipped - 1, 0).astype(np.int64)
            flows["packets"] = 1 + rng.binomial(later, 1 / rate)
        seconds = (flows["packets"] > 1) * rng.lognormal(np.log(packets) / 2 - 2, 0.8)
        flows["start"] -= np.minimum(seconds, self._settings.active_timeout)
        flows["outbound"], flows["proto"] = served == reply.astype(bool), proto
        flows["local_port"] = np.where(served | (port == 0), port, flows["local_port"])
        flows["remote_port"] = np.where(~served | (port == 0), port, flows["remote_port"])
        size = np.where(reply, _APPS["reply_bytes"][app], _APPS["request_bytes"][app])
        flows["size_bytes"] = np.minimum(size * rng.lognormal(0, 0.2, len(host)), 1500)

        opening = (proto == TCP) & (rng.random(len(host)) * packets < flows["packets"])
        bare = opening & (flows["packets"] == 1)
        flags = np.where(bare, SYN | ACK * reply, PUSH | ACK | SYN * opening)
        flows["tcp_flags"] = flags * (proto == TCP)
        flows["size_bytes"][bare] = 60
        return flows

    def _scans(self, rng: np.random.Generator, block: int) -> Table:
        count = rng.poisson(self._records(block) * SCAN_SHARE)
        flows = self._blank(rng, block, self._population.addresses(rng, count, ipv6=0))
        flows["local_port"] = rng.choice(SCANNED_PORTS, count)
        flows["proto"], flows["tcp_flags"], flows["packets"], flows["size_bytes"] = TCP, SYN, 1, 44
        return flows

    def _downloads(self, rng: np.random.Generator, block: int, size_bytes: Table) -> Table:
        # Large transfers depend less on how busy a host is than conversations do.
        host = draw(rng, np.sqrt(self._population.weights), len(size_bytes))
        flows = self._blank(rng, block, self._population.hosts[host])
        flows["proto"], flows["tcp_flags"], flows["remote_port"] = TCP, PUSH | ACK, 443
        flows["packets"], flows["size_bytes"] = size_bytes / 1450, 1450
        return flows

    def _draw_transfers(self, block: int) -> Table:
        """The long transfers that start in a block, whole and unsampled."""
        rng = self._rng(2, block)
        count = rng.poisson(self._records(block) * TRANSFERS_PER_RECORD)
        bytes_per_second = np.minimum(rng.lognormal(np.log(40e6), 1.1, count), 1e9) / 8
        size = TRANSFER_MIN_BYTES * (1 + rng.pareto(TRANSFER_TAIL_INDEX, count))
        seconds = np.minimum(size / bytes_per_second, TRANSFER_MAX_BLOCKS * BLOCK_SECONDS)
        flows = self._downloads(rng, block, seconds * bytes_per_second)
        flows["end"] += seconds
        flows["outbound"] = rng.random(count) < 0.3
        quic = rng.random(count) < 0.25
        flows["proto"][quic], flows["tcp_flags"][quic] = UDP, 0
        return stack([flows, acknowledgements(flows)])

    def _bursts(self, rng: np.random.Generator, block: int) -> Table:
        count = rng.poisson(BURSTS_PER_SECOND * BLOCK_SECONDS)
        size = BURST_BYTES[0] * (1 + rng.pareto(BURST_TAIL_INDEX, count))
        flows = self._downloads(rng, block, np.minimum(size, BURST_BYTES[1]))
        flows["start"] -= BURST_SECONDS
        flows["exporter"] = self._settings.exporters - 1
        return flows
