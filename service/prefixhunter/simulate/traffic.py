"""Traffic: the generator. The same settings and launches give the same records for any span."""

from collections.abc import Iterator
from math import ceil

import numpy as np

from prefixhunter.flows.batch import FlowBatch, stack, take
from prefixhunter.flows.leaves import Node
from prefixhunter.model import Network
from prefixhunter.simulate.episodes import Performance
from prefixhunter.simulate.everyday import Everyday
from prefixhunter.simulate.metering import BLOCK_SECONDS, to_batch
from prefixhunter.simulate.population import Population, are_v4
from prefixhunter.simulate.scenarios import SCENARIOS, Episode, Scenario
from prefixhunter.simulate.settings import TrafficSettings

RECENT_TARGETS = 40
"""A new target avoids this many of the latest, where there is room."""


class Traffic:
    """Synthetic flow records. It has no clock, and is for one thread at a time."""

    def __init__(self, settings: TrafficSettings | None = None) -> None:
        self.settings = settings or TrafficSettings()
        self._population = Population(self.settings)
        self._everyday = Everyday(self.settings, self._population)
        self._performances: list[Performance] = []
        self._latest: tuple[int, FlowBatch] | None = None

    @property
    def exporters(self) -> tuple[str, ...]:
        return self._population.exporters

    @property
    def episodes(self) -> list[Episode]:
        """The ground truth, in order of launch."""
        return [performance.episode for performance in self._performances]

    def launch(
        self,
        name: str,
        start: float,
        seconds: float | None = None,
        prefix: Network | None = None,
        strength: float = 1,
    ) -> Episode:
        """Schedule a scenario. `strength` multiplies its usual rate of packets."""
        scenario = SCENARIOS[name]
        episode = Episode(
            name,
            prefix or self._pick_target(scenario),
            start,
            start + (seconds or scenario.seconds),
            scenario.packets_per_second * strength,
        )
        number = len(self._performances)
        self._performances.append(Performance(episode, number, self.settings, self._population))
        self._latest = None
        return episode

    def flows(self, start: float, end: float) -> FlowBatch:
        """The records with `start` <= their end < `end`, in that order. Times are epoch seconds."""
        parts = [FlowBatch.blank(0, self.exporters)]
        for block in range(int(start // BLOCK_SECONDS), ceil(end / BLOCK_SECONDS)):
            rows = self._block(block).rows
            first, last = np.searchsorted(rows["end"], [start, end])
            parts.append(FlowBatch(rows[first:last], self.exporters))
        return FlowBatch.join(parts)

    def batches(
        self, start: float, end: float, seconds: float = BLOCK_SECONDS
    ) -> Iterator[tuple[float, FlowBatch]]:
        """The same records, `seconds` at a time, each batch with the time that it runs up to."""
        for index in range(ceil((end - start) / seconds)):
            until = min(start + (index + 1) * seconds, end)
            yield until, self.flows(start + index * seconds, until)

    def _block(self, block: int) -> FlowBatch:
        if self._latest is None or self._latest[0] != block:
            flows = self._everyday.block(block)
            running = [p for p in self._performances if p.touches(block)]
            for performance in running:
                flows = performance.alter(flows, block)
            flows = stack([flows, *(performance.add(block) for performance in running)])
            flows = take(flows, np.argsort(flows["end"]))
            self._latest = block, to_batch(flows, self.exporters, self.settings.sampling_rate)
        return self._latest[1]

    def _pick_target(self, scenario: Scenario) -> Network:
        """A prefix in use; for a scenario that alters everyday traffic, the busiest one free."""
        population = self._population
        hosts, weights = population.hosts, population.weights
        if scenario.packets is None:
            _, group = np.unique(hosts >> np.uint64(scenario.height), return_inverse=True)
            merit = np.bincount(group, weights)[group].astype(float)
        else:
            rng = np.random.default_rng([self.settings.seed, 4, len(self._performances)])
            merit = rng.random(len(hosts))
        order = np.lexsort((-merit, are_v4(hosts) != (scenario.version == 4)))
        taken = [Node.of(p.episode.prefix) for p in self._performances[-RECENT_TARGETS:]]

        def around(leaf: int) -> Node:
            return Node(leaf, 0).widened(min(scenario.height, population.root_of(leaf).height))

        nodes = (around(int(leaf)) for leaf in hosts[order])
        free = (node for node in nodes if not any(map(node.overlaps, taken)))
        return next(free, around(int(hosts[order[0]]))).prefix
