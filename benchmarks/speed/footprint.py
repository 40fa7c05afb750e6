"""Memory beside FastNetMon's, and how time and memory grow with the job."""

import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from ipaddress import IPv4Network

import numpy as np

from benchmarks.speed.contenders import FastNetMon, NotMeasured, Prefixhunter
from benchmarks.speed.report import Result
from benchmarks.speed.udp import USUAL_RATE, Rig
from benchmarks.speed.workloads import network, realistic, scattered, spread, uniform
from prefixhunter.detect.calibration import BLOCK
from prefixhunter.flows.batch import FlowBatch

FILL_SECONDS = BLOCK + 4
"""Long enough for the busiest series to get their long rings."""
UNIT = "MiB at the peak"
NOISE = 0.98
"""Two runs of one job differ by this much in peak memory."""


def _our_peak(length: int, batch: FlowBatch) -> tuple[float, str]:
    """Peak resident memory once every record has been sent, and what it then held."""
    with Prefixhunter([network(length)]) as ours:
        rig = Rig(ours, batch, "netflow9")
        if lost := rig.trial(rig.sender.records / FILL_SECONDS, FILL_SECONDS).lost_share:
            raise NotMeasured(f"{lost:.1%} of the records were lost")
        note = f"{ours.status()['series']:,} series; {ours.mebibytes():,.0f} between snapshots"
        return ours.stop(), note


def _peaks(
    length: int, what: str, target: float, *jobs: tuple[int, str, FlowBatch]
) -> Iterator[Result]:
    """The jobs run at once. One on a wider network is held against the first."""
    with FastNetMon([network(length)]) as rival:
        Rig(rival, jobs[0][2], "netflow9").trial(USUAL_RATE, 1)
        theirs = rival.peak_mebibytes()
    with ThreadPoolExecutor(len(jobs)) as pool:
        peaks = list(pool.map(lambda job: _our_peak(job[0], job[2]), jobs))
    for (own, name, _), (ours, note) in zip(jobs, peaks, strict=True):
        wider = peaks[0][0], f"on a /{length}", NOISE
        against = (theirs, FastNetMon.name, target) if own == length else wider
        title = f"Memory, a /{own} with {what}, {name}"
        yield Result(title, UNIT, ours, *against, less_is_better=True, note=note)


def sparse() -> Iterator[Result]:
    count = 65_000
    yield from _peaks(
        10, f"{count:,} hosts active", 8,
        (10, "uniform", spread(uniform(16, 1), scattered(10, count))),
        (10, "realistic", realistic(10, 1, count)),
        (10, "mixed", spread(realistic(12, 1), scattered(10, count))),
        (8, "the same hosts", spread(uniform(16, 1), scattered(10, count))),
        (8, "scattered over all of it", spread(uniform(16, 1), scattered(8, count))),
    )  # fmt: skip


def dense() -> Iterator[Result]:
    hosts = scattered(12, 2**20)
    yield from _peaks(
        12, "every host active", 1,
        (12, "uniform", spread(uniform(12, 1), hosts)),
        (12, "mixed", spread(realistic(12, 1), hosts)),
    )  # fmt: skip


def growth(what: str, usual: np.ndarray, tenfold: np.ndarray) -> Iterator[Result]:
    """Each cost is (cores, MiB), beyond those of a service with no traffic."""
    units = (("CPU time", "cores"), ("Memory", "MiB"))
    for (measure, unit), before, after in zip(units, usual, tenfold, strict=True):
        yield Result(
            f"{measure} at ten times the {what}", f"{unit} above idle", float(after),
            10 * float(before), "linear", less_is_better=True, note=f"from {before:.3g}",
        )  # fmt: skip


@cache
def idle_cost() -> np.ndarray:
    with Prefixhunter([network(16)]) as ours:
        before = ours.cpu_seconds()
        time.sleep(1)
        return np.array([ours.cpu_seconds() - before, ours.mebibytes()])


def _cost(networks: list[str], batch: FlowBatch, rate: float, warm_seconds: float) -> np.ndarray:
    with Prefixhunter(networks) as ours:
        rig = Rig(ours, batch, "netflow9")
        rig.trial(rate, warm_seconds)
        trial = rig.trial(rate)
        if trial.lost_share:
            raise NotMeasured(f"{trial.lost_share:.1%} of the records were lost")
        return np.array([trial.cores, ours.mebibytes()])


def more_records() -> Iterator[Result]:
    idle, batch = idle_cost(), realistic(16, 1)
    costs = [_cost([network(16)], batch, rate, 1) - idle for rate in (50_000, 500_000)]
    yield from growth("records (50,000/s)", *costs)


def more_hosts() -> Iterator[Result]:
    idle = idle_cost()
    batches = (spread(uniform(16, 1), scattered(10, count)) for count in (65_000, 650_000))
    costs = [_cost([network(10)], batch, USUAL_RATE, 3.5) - idle for batch in batches]
    yield from growth("hosts (65,000)", *costs)


def more_prefixes() -> Iterator[Result]:
    idle, costs = idle_cost(), []
    for count in (1000, 10_000):
        firsts = (10 << 24) + 512 * np.arange(count)  # /24s that are no neighbours
        networks = [str(IPv4Network((int(first), 24))) for first in firsts]
        hosts = (firsts[:, None] + np.arange(60_000 // count)).ravel()
        costs.append(_cost(networks, spread(uniform(16, 1), hosts), USUAL_RATE, 1) - idle)
    yield from growth("monitored prefixes (1,000)", *costs)
