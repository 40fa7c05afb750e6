"""The traffic as the detector knows it: live counters, and all that was learnt from them."""

from collections.abc import Callable, Iterable, Sequence

import numpy as np

from prefixhunter.detect.baselines import Baselines
from prefixhunter.detect.calibration import Calibration
from prefixhunter.detect.evidence import FlowLog
from prefixhunter.detect.feeds import Feeds
from prefixhunter.detect.inspector import Inspector
from prefixhunter.detect.patrol import Patrol
from prefixhunter.detect.settings import DetectionSettings
from prefixhunter.detect.watch import Watch
from prefixhunter.flows.batch import Table
from prefixhunter.flows.leaves import Node
from prefixhunter.flows.reduce import disjoint
from prefixhunter.flows.summary import STEPS_PER_TICK
from prefixhunter.tree.layout import LANES, RECENT
from prefixhunter.tree.pool import LONG, Pool
from prefixhunter.tree.series import PrefixTree, Slots

LEARNING_TICKS = 300
"""Until then, and for as long in a new or relearnt prefix, only fixed rules raise alarms."""
HOLD_TICKS = RECENT + 1
"""For how long a hold outlasts its cause: until every window has forgotten that."""
EVERY_LANE = range(LANES)


class LiveTraffic:
    def __init__(self, settings: DetectionSettings) -> None:
        self.settings = settings
        self.step_seconds = settings.tick / STEPS_PER_TICK
        self.tree = PrefixTree(disjoint(settings.networks), settings.max_series, settings.tick)
        self.baselines = Baselines(self.tree)
        self.pool = Pool(self.tree)
        self.watch = Watch(self.baselines)
        self.patrol = Patrol(self.pool, self.baselines)
        self.feeds = Feeds(settings.tick, self.step_seconds)
        self.log = FlowLog()
        self.inspector = Inspector(self.baselines, self.pool, settings)
        self.fresh: dict[Node, int] = {}
        """Prefixes that are being learnt, and until which tick."""
        self.hour = 0
        """Since the epoch: the one that the seasons are set for."""
        self.sampling_rate = 0.0
        """The network's mean, as the alarm levels know it."""

    @property
    def is_learning(self) -> bool:
        return self.tree.tick < LEARNING_TICKS

    @property
    def calibrations(self) -> dict[str, Calibration]:
        patrol = self.patrol
        return {"surges": self.watch.calibration, "drops": patrol.drops, "shapes": patrol.shapes}

    def ticks(self, seconds: float, least: int = 1) -> int:
        return max(least, round(seconds / self.settings.tick))

    def count(self, cells: Sequence[Table], heard: Sequence[Table], step: int) -> Slots:
        """Take a step's records; return the series that the watch should look at now."""
        for table in heard:
            self.feeds.hear(table, step, self.tree.tick)
        for table in cells:
            self.log.add(table)
        return self.tree.add(cells, self.feeds.bits)

    def sample(self, now: float, watched: Callable[[Slots], Slots]) -> Slots:
        """Close the tick, have the watch look at some series, and learn all but blatant floods.

        Returns the series that had traffic.
        """
        feeds = self.feeds
        unsettled = feeds.new | feeds.rushing if self.tree.tick >= 2 * LEARNING_TICKS else 0

        def judge_and_learn(slots: Slots) -> None:
            self.baselines.catch_up(slots, feeds.absent)
            if len(blatant := self.watch.scan(watched(slots), unsettled, closed=True)):
                slots = slots[~np.isin(slots, blatant)]
            self.baselines.learn(slots, feeds.silent, wary=not self.is_learning)

        self.inspector.tick_ends[self.tree.tick % LONG] = now
        sampled = self.tree.close_tick(judge_and_learn)
        self.pool.record(self.baselines.table, feeds.silent | feeds.rushing)
        return sampled

    def around(self, nodes: Iterable[Node], lanes: Sequence[int]) -> tuple[Slots, Slots]:
        """The series at or inside some nodes, and those above them."""
        found = [(self.tree.below(n, lanes), self.tree.above(n, lanes)) for n in nodes]
        inside, above = zip(*found, strict=True)
        return np.concatenate(inside), np.concatenate(above)

    def accept(self, slots: Slots, ticks: int = RECENT) -> None:
        """Take the present level of some series as normal."""
        self.baselines.rebase(slots, ticks)
        self.pool.postpone(slots, "plain_from", self.tree.tick)
        self.pool.postpone(slots, "steady_from", self.tree.tick + self.ticks(86_400))

    def relearn(self, node: Node) -> None:
        inside, above = self.around([node], EVERY_LANE)
        self.pool.release(inside)
        self.baselines.table["habit"][inside] = 0
        self.baselines.rebase(np.concatenate([inside, above]), RECENT)
        self.fresh[node] = self.tree.tick + LEARNING_TICKS

    def expect_dips(self) -> None:
        """For a while, less traffic is no drop: some of it is no longer counted."""
        self.pool.members["whole_from"] = self.tree.tick

    def is_fresh(self, node: Node) -> bool:
        return any(other.holds(node) for other in self.fresh)
