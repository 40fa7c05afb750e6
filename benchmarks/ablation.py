"""What each part of the detector earns, on the accuracy benchmark's traffic.

python -m benchmarks.ablation --suite standard faint --seeds 1 2 3
"""

import argparse
from contextlib import ExitStack
from unittest.mock import patch

import numpy as np
from scipy.stats import kstwo, norm

from benchmarks.accuracy import HEADING, SUITES, row, trial
from prefixhunter.detect import readings
from prefixhunter.detect.baselines import MEAN
from prefixhunter.detect.locator import Located, Locator
from prefixhunter.detect.watch import FINDING, Findings, Watch
from prefixhunter.search.ks import ks_distance, uniforms
from prefixhunter.tree.layout import FLOWS, RECENT


class ExhaustiveScan(Watch):
    """Tests every series in every tick against its baseline, at the textbook level for one false
    alarm a day."""

    def __init__(self, baselines) -> None:
        super().__init__(baselines)
        self._rng, self._failed = np.random.default_rng(0), []
        self._critical = float(kstwo.isf(1 / 86_400 / 10_000, RECENT))

    def scan(self, slots, unsettled, *, closed):
        if closed:
            read = self.baselines.read_groups(slots, np.arange(len(slots)), len(slots))[:, FLOWS]
            values, mean = read[:, :RECENT], read[:, MEAN, None]
            spread = readings.deviation(read, 1, 1.0)[:, None]
            below = np.where(values > 0, norm.cdf(values - 0.5, mean, spread), 0)
            distance = ks_distance(uniforms(below, norm.cdf(values + 0.5, mean, spread), self._rng))
            failed = (distance > self._critical) & (readings.excess(read, RECENT) > 0)
            # Narrowest first, since nothing walks from a finding to its cause.
            heights = self.tree.counters["height"][slots[failed]]
            self._failed += [
                (slot, 100 - height, FLOWS, RECENT, 0)
                for slot, height in zip(slots[failed], heights, strict=True)
            ]
        return slots[:0]

    def findings(self):
        failed, self._failed = np.array(self._failed, FINDING), []
        return Findings(failed, failed[:0]) if len(failed) else None

    def suspects(self, slots, *, closed):
        return True


def _stay(self, lead, now, masked=()):
    return Located(lead.node, ())


NO_WALK = patch.object(Locator, "locate", _stay)
EXHAUSTIVE = patch("prefixhunter.detect.traffic.Watch", ExhaustiveScan)
VARIANTS = {
    "TASKS from the root alone": ({"watch": False, "patrol": False}, []),
    "The watch alone": ({"patrol": False}, [NO_WALK]),
    "An exhaustive KS scan": ({"patrol": False}, [NO_WALK, EXHAUSTIVE]),
    "The watch and TASKS, no patrol": ({"patrol": False}, []),
    "The whole": ({}, []),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--suite", nargs="+", choices=SUITES, default=["standard", "faint"])
    parser.add_argument("--seeds", nargs="+", type=int, default=[1, 2, 3])
    args = parser.parse_args()
    print(HEADING)
    for suite in args.suite:
        for name, (changes, patches) in VARIANTS.items():
            with ExitStack() as patched:
                for each in patches:
                    patched.enter_context(each)
                trials = [trial(SUITES[suite], seed, changes) for seed in args.seeds]
            cpu = f"{sum(seconds for _, seconds in trials):.1f}"
            print(row(suite, name, [each["prefixhunter"] for each, _ in trials], cpu), flush=True)


if __name__ == "__main__":
    main()
