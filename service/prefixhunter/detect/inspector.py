"""Answers questions about a prefix from the tree."""

from collections.abc import Iterable, Sequence

import numpy as np

from prefixhunter.detect import readings
from prefixhunter.detect.baselines import MEAN, Baselines, Reading
from prefixhunter.detect.detection import Point, VectorRates
from prefixhunter.detect.readings import Values
from prefixhunter.detect.settings import DIRECTIONS, DetectionSettings
from prefixhunter.detect.views import PrefixReport, PrefixTraffic, Tile
from prefixhunter.flows.leaves import Node
from prefixhunter.flows.vectors import VECTORS
from prefixhunter.model import Network, moment
from prefixhunter.tree.layout import FLOWS, LANES, METRICS, PACKETS, RECENT, STRIDE, lanes_of
from prefixhunter.tree.pool import LONG, Pool
from prefixhunter.tree.series import Slots

CURRENT_SECONDS = 4
"""A current rate is the mean over about this long."""


class Names:
    """Finds the narrowest, or the widest, of some prefixes around a node."""

    def __init__(self, names: Iterable[tuple[Network, str]]) -> None:
        self._by_node = {Node.of(prefix): name for prefix, name in names}
        self._heights = sorted({node.height for node in self._by_node})

    def around(self, node: Node) -> list[Node]:
        """Narrowest first."""
        wider = (node.widened(height) for height in self._heights if height >= node.height)
        return [other for other in wider if other in self._by_node]

    def of(self, node: Node) -> str | None:
        return next((self._by_node[other] for other in self.around(node)), None)


class Inspector:
    def __init__(self, baselines: Baselines, pool: Pool, settings: DetectionSettings) -> None:
        self._baselines, self._tree, self._pool = baselines, baselines.tree, pool
        self._tick = settings.tick
        self.window = min(max(1, round(CURRENT_SECONDS / settings.tick)), RECENT)
        self.tick_ends = np.zeros(LONG)
        """The stream time at which each of the latest ticks ended, by tick modulo LONG."""
        self.rename(settings)

    def rename(self, settings: DetectionSettings) -> None:
        self.names = Names(settings.names.items())
        self.networks = Names((network, "") for network in settings.networks)

    def network_of(self, node: Node) -> Network | None:
        """The widest monitored prefix around a node."""
        around = self.networks.around(node)
        return around[-1].prefix if around else None

    def by_lane(self, nodes: Sequence[Node]) -> Reading:
        """A reading of some disjoint nodes for each [direction, vector]."""
        slots = np.concatenate([self._tree.cover(node, range(LANES)) for node in nodes])
        return self.lanes_of(slots)

    def lanes_of(self, slots: Slots) -> Reading:
        lanes = self._tree.counters["lane"][slots].astype(np.int64)
        return self._baselines.read_groups(slots, lanes, LANES).reshape(
            2, len(VECTORS), METRICS, -1
        )

    def vector_rates(self, observed: Values, expected: Values) -> tuple[VectorRates, ...]:
        return tuple(
            VectorRates(
                vector=vector.name,
                observed=readings.rates(now, self._tick),
                expected=readings.rates(usual, self._tick),
            )
            for vector, now, usual in zip(VECTORS, observed, expected, strict=True)
            if now[FLOWS] > 0 or usual[FLOWS] > 1e-3
        )

    def past(self, node: Node, direction: int) -> list[Values]:
        """A row for `points` for each recent sample; busy prefixes remember more."""
        slots = self._tree.cover(node, lanes_of(direction))
        reading = self._baselines.read(slots)
        pooled = slots[self._pool.rows[slots] > 0]
        samples = self._pool.recent(pooled).astype(np.float64)
        samples[:, -RECENT:] = reading[:, :RECENT]
        kept = RECENT
        if (
            self._baselines.read(pooled)[PACKETS, :RECENT].sum()
            >= 0.8 * reading[PACKETS, :RECENT].sum()
        ):
            kept = max(kept, LONG - int(samples[FLOWS].astype(bool).argmax()))
        ends = np.roll(self.tick_ends, -(self._tree.tick % LONG))
        columns = [column for column in range(LONG - kept, LONG) if ends[column]]
        first = self.row(0, reading, reading[:, MEAN])
        return [np.concatenate([[ends[c]], samples[:, c], first[1 + METRICS :]]) for c in columns]

    def row(self, at: float, reading: Reading, observed: Values) -> Values:
        """The time, the observed and expected counts, and the deviation of packets."""
        spread = readings.deviation(reading[PACKETS], 1)
        return np.concatenate([[at], observed, reading[:, MEAN], [spread]])

    def row_of(self, point: Point) -> Values:
        spread = (
            (point.high_packets_per_second - point.expected.packets_per_second) * self._tick / 3
        )
        counts = [readings.counts(rates, self._tick) for rates in (point.observed, point.expected)]
        return np.concatenate([[point.at.timestamp()], *counts, [spread]])

    def points(self, rows: Iterable[Values]) -> tuple[Point, ...]:
        points = []
        for row in rows:
            expected, spread = row[1 + METRICS : -1], 3 * row[-1]
            points.append(
                Point(
                    at=moment(row[0]),
                    observed=readings.rates(row[1 : 1 + METRICS], self._tick),
                    expected=readings.rates(expected, self._tick),
                    low_packets_per_second=round(
                        max(0, expected[PACKETS] - spread) / self._tick, 3
                    ),
                    high_packets_per_second=round((expected[PACKETS] + spread) / self._tick, 3),
                )
            )
        return tuple(points)

    def tiles(self, node: Node, direction: int, bits: int) -> list[Tile]:
        """The parts of a node, `bits` narrower, that have or had traffic."""
        tree, height = self._tree, max(node.height - bits, 0)
        slots = tree.cover(node, lanes_of(direction), height - height % STRIDE if bits else None)
        parts = (tree.counters["first"][slots] - np.uint64(node.first)) >> np.uint64(height)
        used, groups = np.unique(parts, return_inverse=True)
        read = self._baselines.read_groups(slots, groups, len(used))
        observed = readings.observed(read, self.window)
        base = self._baselines.table[slots]
        deviation = np.where(base["unusual_at"] >= tree.tick - 2, base["unusual"], 0)
        deviation = np.maximum(deviation, base["held_until"] > tree.tick)
        unusual = np.zeros(len(used))
        np.maximum.at(unusual, groups, deviation)
        tiles = []
        for at, part in enumerate(used.tolist()):
            child = Node(node.first + (part << height), height)
            tiles.append(
                Tile(
                    prefix=child.prefix,
                    name=self.names.of(child),
                    observed=readings.rates(observed[at], self._tick),
                    expected=readings.rates(read[at, :, MEAN], self._tick),
                    unusual=round(unusual[at], 3),
                )
            )
        return tiles

    def report(self, node: Node) -> PrefixReport:
        traffic = {}
        by_lane = self.by_lane([node])
        for direction, name in enumerate(DIRECTIONS):
            slots = self._tree.cover(node, lanes_of(direction))
            spread = self._tree.spread[slots]
            arriving = self._tree.counters["sums"][slots] - spread["rate"]
            flows, packets, size = (spread["totals"] + arriving[:, :METRICS]).sum(axis=0).round(3)
            observed = readings.observed(by_lane[direction], self.window)
            expected = by_lane[direction][..., MEAN]
            traffic[name] = PrefixTraffic(
                flows_total=flows,
                packets_total=packets,
                bytes_total=size,
                observed=readings.rates(observed.sum(axis=0), self._tick),
                expected=readings.rates(expected.sum(axis=0), self._tick),
                by_vector=self.vector_rates(observed, expected),
                samples=self.points(self.past(node, direction)),
                children=tuple(self.tiles(node, direction, 8)) if node.height else (),
            )
        return PrefixReport(prefix=node.prefix, name=self.names.of(node), traffic=traffic)
