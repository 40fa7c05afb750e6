"""What a launched scenario does to the traffic."""

import numpy as np

from prefixhunter.flows.batch import Table, stack, take
from prefixhunter.flows.leaves import Node
from prefixhunter.simulate.metering import (
    BLOCK_SECONDS,
    FLOW,
    acknowledgements,
    ephemeral_ports,
    meter,
)
from prefixhunter.simulate.population import Population, within
from prefixhunter.simulate.scenarios import ANY_PORT, Episode
from prefixhunter.simulate.settings import TrafficSettings

MAX_RECORDS_PER_SECOND = 3000
"""Past this a flood's records grow in packets, not in number, which bounds the generator's work."""
PULSE_SECONDS, PULSE_PERIOD_SECONDS = 4, 20
HOP_SECONDS, HOP_BITS = 10, 3
RAMP_FACTOR = 1000
SPEED_TEST_STREAMS = 4


class Performance:
    """An episode, acted out block by block."""

    def __init__(
        self, episode: Episode, number: int, settings: TrafficSettings, population: Population
    ) -> None:
        self.episode = episode
        self._settings, self._population = settings, population
        self._seed = [settings.seed, 3, number]
        self._target = Node.of(episode.prefix)

    def touches(self, block: int) -> bool:
        return self.episode.start // BLOCK_SECONDS <= block <= self.episode.end // BLOCK_SECONDS

    def alter(self, flows: Table, block: int) -> Table:
        """A block's everyday flows, as the episode leaves them."""
        pattern = self.episode.scenario.pattern
        if pattern not in ("outage", "flapping"):
            return flows
        hit = within(flows["local"], self._target) & self._during(flows["end"])
        if pattern == "outage":
            return take(flows, ~hit)
        # Every record is kept, but crowded into the second half of its block.
        delay = hit * ((block + 1) * BLOCK_SECONDS - flows["end"]) / 2
        flows = flows.copy()
        flows["start"] += delay
        flows["end"] += delay
        return flows

    def add(self, block: int) -> Table:
        """The episode's own sampled flows that end in a block."""
        scenario = self.episode.scenario
        rng = np.random.default_rng([*self._seed, 1, block])
        if scenario.packets is None:
            return np.zeros(0, FLOW)
        if scenario.pattern == "streams":
            return meter(rng, self._streams(scenario.packets.peers), block, self._settings)
        if scenario.pattern == "speed_test":
            return meter(rng, self._speed_test(), block, self._settings)
        return self._flood(rng, block)

    def _during(self, at: Table) -> Table:
        return (at >= self.episode.start) & (at < self.episode.end)

    def _flows(self, rng: np.random.Generator, count: int) -> Table:
        """Flows of the scenario's packets, to random addresses of the target."""
        scenario, target = self.episode.scenario, self._target
        packets = scenario.packets
        assert packets is not None
        flows = np.zeros(count, FLOW)
        flows["local"] = rng.integers(target.first, target.last, count, np.uint64, endpoint=True)
        if packets.peers:
            pool = np.random.default_rng(self._seed).integers(0, 1 << 44, packets.peers, np.uint64)
            keys = rng.choice(pool, count, replace=count > len(pool))
        else:
            keys = rng.integers(0, 1 << 44, count, np.uint64)
        flows["remote"] = self._population.remotes(keys, flows["local"])
        flows["exporter"] = self._population.route(flows["remote"])
        for column in ("local_port", "remote_port"):
            port = getattr(packets, column)
            flows[column] = ephemeral_ports(rng, count) if port == ANY_PORT else port
        for column in ("proto", "size_bytes", "tcp_flags", "fragment"):
            flows[column] = getattr(packets, column)
        flows["outbound"] = scenario.directions == ("out",)
        return flows

    def _streams(self, count: int) -> Table:
        """Long flows, the same in every block, that join within the first second."""
        episode, rng = self.episode, np.random.default_rng([*self._seed, 2])
        flows = self._flows(rng, count)
        flows["start"] = episode.start + rng.random(count) * min(1, episode.end - episode.start)
        flows["end"] = episode.end
        flows["packets"] = episode.packets_per_second / count * (flows["end"] - flows["start"])
        return flows

    def _speed_test(self) -> Table:
        down = self._streams(SPEED_TEST_STREAMS)
        half = (down["end"] - down["start"]) / 2
        down["packets"] /= 2
        up = down.copy()
        down["end"] -= half
        up["start"] += half
        up["outbound"] = True
        data = stack([down, up])
        return stack([data, acknowledgements(data)])

    def _flood(self, rng: np.random.Generator, block: int) -> Table:
        """Flows of a moment each, since ports or sources change with every packet."""
        episode, pattern = self.episode, self.episode.scenario.pattern
        sampled = episode.packets_per_second / self._settings.sampling_rate
        records = min(sampled, MAX_RECORDS_PER_SECOND)
        at = (block + rng.random(rng.poisson(records * BLOCK_SECONDS))) * BLOCK_SECONDS
        at = at[self._during(at)]
        if pattern == "pulses":
            at = at[(at - episode.start) % PULSE_PERIOD_SECONDS < PULSE_SECONDS]
        elif pattern == "ramp":
            left = (episode.end - at) / (episode.end - episode.start)
            at = at[rng.random(len(at)) < RAMP_FACTOR**-left]
        flows = self._flows(rng, len(at))
        flows["start"] = flows["end"] = at
        flows["packets"] = 1 + rng.poisson(sampled / records - 1, len(at))
        if pattern == "hopping":
            bits = min(HOP_BITS, self._target.height)
            height = np.uint64(self._target.height - bits)
            order = np.random.default_rng(self._seed).permutation(1 << bits).astype(np.uint64)
            part = order[((at - episode.start) // HOP_SECONDS).astype(int) % len(order)]
            inside = flows["local"] % (np.uint64(1) << height)
            flows["local"] = self._target.first + (part << height) + inside
        return flows
