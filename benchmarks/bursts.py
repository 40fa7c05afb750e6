"""CPU time of the burst scheduler alone, with all six of its watches in use.

python -m benchmarks.bursts
"""

import time
from ipaddress import ip_network

import numpy as np

from prefixhunter.detect.bursts import BurstScheduler
from prefixhunter.detect.settings import DetectionSettings
from prefixhunter.flows.leaves import Node
from prefixhunter.flows.summary import CELL, IN, OUT, STEPS_PER_TICK

NETWORK = ip_network("10.0.0.0/19")
EXPORTERS = ("a", "b", "c", "d")
START = 1_800_000_000


def seconds_a_tick(cells_a_step, ticks):
    """4 exporters of 8 interfaces, and 32 busy prefixes. The first quarter is not timed."""
    rng, first = np.random.default_rng(1), Node.of(NETWORK).first
    scheduler = BurstScheduler(DetectionSettings(networks=[NETWORK]))
    busy = [(Node.of(net), way) for net in NETWORK.subnets(new_prefix=24) for way in (IN, OUT)]
    cells = np.zeros(cells_a_step, CELL)
    cells["leaf"] = first + rng.integers(NETWORK.num_addresses, size=cells_a_step)
    cells["exporter"], cells["direction"] = rng.integers([[4], [2]], size=(2, cells_a_step))
    cells["interface"] = rng.integers(1, 9, cells_a_step)
    cells["seconds"] = rng.exponential(0.1, cells_a_step)
    spent = []
    for now in range(START, START + ticks):
        cells["bytes"] = 1000 * (1 + rng.pareto(1.5, cells_a_step))
        began = time.thread_time()
        for step in range(now * STEPS_PER_TICK, (now + 1) * STEPS_PER_TICK):
            scheduler.observe([cells], EXPORTERS, step)
        scheduler.close_tick(now + 1, lambda: busy)
        spent.append(time.thread_time() - began)
    return np.mean(spent[ticks // 4 :])


if __name__ == "__main__":
    few, many = 100, 10_000
    light, heavy = seconds_a_tick(few, 8000), seconds_a_tick(many, 2000)
    each = (heavy - light) / (many - few) / STEPS_PER_TICK
    print(
        f"{1e3 * (light - each * few * STEPS_PER_TICK):.2f} ms a tick, {1e9 * each:.1f} ns a cell"
    )
