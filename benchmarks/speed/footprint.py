"""Memory beside FastNetMon's, and how time and memory grow with the job."""

import time
from collections.abc import Iterator
from ipaddress import IPv4Network

import numpy as np

from benchmarks.speed.contenders import Detector, FastNetMon, NotMeasured, Prefixhunter
from benchmarks.speed.report import Result
from benchmarks.speed.udp import USUAL_RATE, Rig
from benchmarks.speed.workloads import network, realistic, scattered, spread
from prefixhunter.flows.batch import FlowBatch

FILL_RATE = 300_000
"""FastNetMon keeps up with this on a /12, and its memory does not depend on what it is sent."""
NOISE = 0.95
"""Two runs of one job differ by a few percent in peak memory."""


def _peak(detector: Detector, batch: FlowBatch) -> float:
    """Peak resident memory once every record has been sent."""
    with detector:
        rig = Rig(detector, batch, "netflow9")
        is_ours = isinstance(detector, Prefixhunter)
        trial = rig.trial(FILL_RATE, rig.sender.records / FILL_RATE if is_ours else 1)
        if is_ours and trial.lost_share:
            raise NotMeasured(f"{trial.lost_share:.1%} of the records were lost")
        return detector.peak_mebibytes()


def sparse() -> Iterator[Result]:
    batches = {length: spread(scattered(length, 65_000)) for length in (10, 8)}
    ours = {n: _peak(Prefixhunter([network(n)]), batch) for n, batch in batches.items()}
    theirs = _peak(FastNetMon([network(10)]), batches[10])
    what, unit = "Memory, a /{} with 65,000 hosts active", "MiB at the peak"
    yield Result(what.format(10), unit, ours[10], theirs, FastNetMon.name, 8, less_is_better=True)
    yield Result(what.format(8), unit, ours[8], ours[10], "on a /10", NOISE, less_is_better=True)


def dense() -> Iterator[Result]:
    batch = spread(scattered(12, 2**20))
    peaks = [_peak(rival([network(12)]), batch) for rival in (Prefixhunter, FastNetMon)]
    what = "Memory, a /12 with every host active"
    yield Result(what, "MiB at the peak", *peaks, FastNetMon.name, less_is_better=True)


def growth(what: str, usual: np.ndarray, tenfold: np.ndarray) -> Iterator[Result]:
    """Each cost is (cores, MiB), beyond those of a service with no traffic."""
    units = (("CPU time", "cores"), ("Memory", "MiB"))
    for (measure, unit), before, after in zip(units, usual, tenfold, strict=True):
        yield Result(
            f"{measure} at ten times the {what}", f"{unit} above idle", float(after),
            10 * float(before), "linear", less_is_better=True, note=f"from {before:.3g}",
        )  # fmt: skip


def idle_cost() -> np.ndarray:
    with Prefixhunter([network(16)]) as ours:
        before = ours.cpu_seconds()
        time.sleep(1)
        return np.array([ours.cpu_seconds() - before, ours.peak_mebibytes()])


def _cost(networks: list[str], batch: FlowBatch, rate: float, warm_seconds: float) -> np.ndarray:
    with Prefixhunter(networks) as ours:
        rig = Rig(ours, batch, "netflow9")
        rig.trial(rate, warm_seconds)
        trial = rig.trial(rate)
        if trial.lost_share:
            raise NotMeasured(f"{trial.lost_share:.1%} of the records were lost")
        return np.array([trial.cores, ours.peak_mebibytes()])


def more_records() -> Iterator[Result]:
    idle, batch = idle_cost(), realistic(16, 1)
    costs = [_cost([network(16)], batch, rate, 1) - idle for rate in (50_000, 500_000)]
    yield from growth("records (50,000/s)", *costs)


def more_hosts() -> Iterator[Result]:
    idle, batches = idle_cost(), (spread(scattered(10, count)) for count in (65_000, 650_000))
    costs = [_cost([network(10)], batch, USUAL_RATE, 3.5) - idle for batch in batches]
    yield from growth("hosts (65,000)", *costs)


def more_prefixes() -> Iterator[Result]:
    idle, costs = idle_cost(), []
    for count in (1000, 10_000):
        firsts = (10 << 24) + 512 * np.arange(count)  # /24s that are no neighbours
        networks = [str(IPv4Network((int(first), 24))) for first in firsts]
        hosts = (firsts[:, None] + np.arange(60_000 // count)).ravel()
        costs.append(_cost(networks, spread(hosts), USUAL_RATE, 1) - idle)
    yield from growth("monitored prefixes (1,000)", *costs)
