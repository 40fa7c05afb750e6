"""Scores the detector on the project's own generator, beside static thresholds.

    python -m benchmarks.accuracy --seeds 1 2 3
    python -m benchmarks.accuracy --suite coarse --verbose --set patrol=false

found: an alarm raised during a scenario overlaps its prefix, in its direction, and is at most four
bits wider. exact: such an alarm names the very prefix. delay: the median, over those found.
repeats: further alarms for one scenario in one direction. false: alarms that no scenario explains,
those for a speed test included.
"""

import argparse
import json
import statistics
import time
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from scipy.signal import lfilter

from prefixhunter.detect.settings import DIRECTIONS, DetectionSettings
from prefixhunter.flows.batch import FlowBatch
from prefixhunter.flows.leaves import Node
from prefixhunter.flows.wire.settings import WireSettings
from prefixhunter.model import Network
from prefixhunter.playback import Playback
from prefixhunter.simulate.population import within
from prefixhunter.simulate.scenarios import SCENARIOS, Episode
from prefixhunter.simulate.settings import TrafficSettings
from prefixhunter.simulate.traffic import Traffic

MONDAY = 1_767_571_200
PAST_SECONDS = 1200
SPACING_SECONDS = 50
"""Less than most scenarios last, so that they overlap in time."""
SLACK_BITS = 4
GRACE_SECONDS = 15
"""After a scenario's end and its last records' timeout, an alarm may still be about it."""
HEADING = """\
| Suite | Detector | Found | Exact | Delay (s) | Repeats | False | CPU (s) |
|---|---|--:|--:|--:|--:|--:|--:|"""


class Suite(NamedTuple):
    traffic: dict[str, Any]
    strength: float = 1
    rounds: int = 2
    """Of every scenario."""
    quiet_seconds: float = 600
    """After the last one."""


SUITES = {
    "standard": Suite({}),
    "faint": Suite({}, strength=0.1),
    "coarse": Suite({"sampling_rate": 1000, "active_timeout": 60, "records_per_second": 300}),
    "unsampled": Suite({"sampling_rate": 1, "hosts": 500}, strength=0.1),
    "quiet": Suite({"records_per_second": 300}, rounds=0, quiet_seconds=86_400),
}


class Alarm(NamedTuple):
    at: float
    prefix: Network
    direction: str
    text: str = ""


class StaticThresholds:
    """FastNetMon's stock rule: a host's 5 s moving average passes 20,000 packets/s or 1 Gb/s.

    It is given long records as rates over their duration, which spares it false alarms.
    """

    LIMITS = np.array([20_000, 1e9 / 8])
    AVERAGE_SECONDS, BAN_SECONDS = 5, 1900

    def __init__(self, networks: Iterable[Network]) -> None:
        self._roots = [Node.of(network) for network in networks]
        self._rates: dict[tuple[str, int], list[np.ndarray]] = defaultdict(list)

    def feed(self, batch: FlowBatch) -> None:
        rows = batch.rows
        seconds = np.maximum(1, np.rint(rows["end"] - rows["start"]))
        scale = rows["sampling_rate"] / seconds
        table = np.column_stack(
            [rows["end"], seconds, rows["packets"] * scale, rows["bytes"] * scale]
        )
        for direction, side in zip(DIRECTIONS, ("dst", "src"), strict=True):
            leaves = np.where(rows[f"{side}_hi"] > 0, rows[f"{side}_hi"], rows[f"{side}_lo"])
            inside = np.any([within(leaves, root) for root in self._roots], axis=0)
            hosts, index = np.unique(leaves[inside], return_inverse=True)
            # To save time, hosts with under a twentieth of a limit in this batch are left out.
            own = table[inside]
            totals = [np.bincount(index, column) for column in own[:, 2:].T * own[:, 1]]
            for at in np.flatnonzero((np.transpose(totals) > self.LIMITS / 2).any(axis=1)):
                self._rates[direction, int(hosts[at])].append(own[index == at])

    def alarms(self) -> list[Alarm]:
        found, keep = [], np.exp(-1 / self.AVERAGE_SECONDS)
        for (direction, host), parts in self._rates.items():
            table = np.concatenate(parts)
            first = int(table[0, 0])
            begins = table[:, 0].astype(int) - first
            ends = begins + table[:, 1].astype(int)
            changes = np.zeros((ends.max() + 1, 2))
            np.add.at(changes, begins, table[:, 2:])
            np.subtract.at(changes, ends, table[:, 2:])
            averages = lfilter([1 - keep], [1, -keep], changes.cumsum(axis=0), axis=0)
            free_at = 0
            for second in np.flatnonzero((averages > self.LIMITS).any(axis=1)):
                if second >= free_at:
                    free_at = second + self.BAN_SECONDS
                    found.append(Alarm(first + second + 1.0, Node(host, 0).prefix, direction))
        return sorted(found, key=lambda alarm: alarm.at)


@dataclass
class Score:
    scenarios: int = 0
    exact: int = 0
    repeats: int = 0
    false: int = 0
    delays: list[float] = field(default_factory=list)
    """One for each scenario found."""
    faults: list[str] = field(default_factory=list)


def score(episodes: list[Episode], alarms: list[Alarm], late_seconds: float) -> Score:
    """`alarms` are in order of time. One that fits several scenarios goes to the nearest size."""
    harmful = [episode for episode in episodes if episode.scenario.kind]
    result, raised = Score(len(harmful)), defaultdict(list)

    def fault(what: str, alarm: Alarm) -> None:
        result.faults.append(
            f"{what}: {alarm.prefix} {alarm.direction} at {alarm.at:.1f} {alarm.text}"
        )

    for alarm in alarms:
        node = Node.of(alarm.prefix)
        fitting = [
            episode
            for episode in harmful
            if episode.start <= alarm.at <= episode.end + late_seconds
            and alarm.direction in episode.scenario.directions
            and node.overlaps(Node.of(episode.prefix))
            and node.height <= Node.of(episode.prefix).height + SLACK_BITS
        ]
        if fitting:
            episode = min(fitting, key=lambda e: abs(Node.of(e.prefix).height - node.height))
            if any(earlier.direction == alarm.direction for earlier in raised[episode]):
                result.repeats += 1
                fault(f"repeat of {episode.name} {episode.prefix}", alarm)
            raised[episode].append(alarm)
        else:
            result.false += 1
            near = [
                e.name
                for e in episodes
                if node.overlaps(Node.of(e.prefix)) and e.start <= alarm.at <= e.end + 120
            ]
            fault(f"false (near {', '.join(near)})" if near else "false", alarm)
    for episode in harmful:
        if not raised[episode]:
            result.faults.append(f"missed {episode.name}: {episode.prefix} at {episode.start:.1f}")
            continue
        result.delays.append(raised[episode][0].at - episode.start)
        if any(alarm.prefix == episode.prefix for alarm in raised[episode]):
            result.exact += 1
        else:
            fault(f"inexact for {episode.name} {episode.prefix}", raised[episode][0])
    return result


def trial(suite: Suite, seed: int, changes: dict[str, Any]) -> tuple[dict[str, Score], float]:
    """Each rival's score, and the detector's CPU time."""
    traffic, rng = Traffic(TrafficSettings(**suite.traffic, seed=seed)), np.random.default_rng(seed)
    start = MONDAY + int(rng.integers(7 * 86_400))
    names = [name for _ in range(suite.rounds) for name in rng.permutation(list(SCENARIOS))]
    for index, name in enumerate(names):
        at = start + PAST_SECONDS + (index + rng.random() / 2) * SPACING_SECONDS
        traffic.launch(str(name), at, strength=suite.strength if SCENARIOS[name].kind else 1)
    end = max((e.end for e in traffic.episodes), default=start + PAST_SECONDS) + suite.quiet_seconds

    networks = traffic.settings.networks
    playback = Playback(DetectionSettings(networks=networks, **changes), WireSettings())
    static, cpu_seconds = StaticThresholds(networks), 0.0
    for _, batch in traffic.batches(start, end):
        static.feed(batch)
        began = time.process_time()
        playback.feed(batch)
        cpu_seconds += time.process_time() - began
    ours = [
        Alarm(d.detected_at.timestamp(), d.prefix, d.direction, f"({d.severity}) {d.summary}")
        for d in playback.finish()
        if d.is_alarm
    ]
    late_seconds = GRACE_SECONDS + traffic.settings.active_timeout
    rivals = {"prefixhunter": ours, "static thresholds": static.alarms()}
    return {n: score(traffic.episodes, a, late_seconds) for n, a in rivals.items()}, cpu_seconds


def row(suite: str, rival: str, scores: list[Score], cpu: str) -> str:
    delays = [delay for each in scores for delay in each.delays]
    total, exact, repeats, false = (
        sum(getattr(each, name) for each in scores)
        for name in ("scenarios", "exact", "repeats", "false")
    )
    delay = f"{statistics.median(delays):.1f}" if delays else ""
    cells = [suite, rival, f"{len(delays)} of {total}", exact, delay, repeats, false, cpu]
    return f"| {' | '.join(map(str, cells))} |"


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    add = parser.add_argument
    add("--suite", nargs="+", choices=SUITES, default=list(SUITES))
    add("--seeds", nargs="+", type=int, default=[1, 2, 3], help="the table sums over them")
    add("--set", action="append", default=[], metavar="KEY=JSON", help="such as watch=false")
    add(
        "--verbose",
        action="store_true",
        help="list each miss, wrong prefix, repeat and false alarm",
    )
    args = parser.parse_args()
    changes = {key: json.loads(value) for key, _, value in (s.partition("=") for s in args.set)}

    print(HEADING)
    faults = []
    for name in args.suite:
        trials = {seed: trial(SUITES[name], seed, changes) for seed in args.seeds}
        cpu = f"{sum(seconds for _, seconds in trials.values()):.1f}"
        for rival in ("prefixhunter", "static thresholds"):
            scores = [each[rival] for each, _ in trials.values()]
            print(row(name, rival, scores, cpu * (rival == "prefixhunter")), flush=True)
        for seed, (each, _) in trials.items():
            faults += [f"{name}, seed {seed}: {fault}" for fault in each["prefixhunter"].faults]
    if args.verbose:
        print("", *faults, sep="\n")


if __name__ == "__main__":
    main()
