"""Trees with one anomalous leaf, or none, and how a search fares on them."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

LEAF_RATE = 0.1
LOW_JUMP, HIGH_JUMP = -6, 10


def exponential_cdf(level, index, values):
    return -np.expm1(-LEAF_RATE * 2**level * np.maximum(values, 0))


def gaussian_cdf(level, index, values):
    return ndtr(values)


def _paper(rng, level, count, anomalous):
    values = rng.exponential(1 / (LEAF_RATE * 2**level), count)
    return values + np.where(rng.random(count) < 0.5, LOW_JUMP, HIGH_JUMP) if anomalous else values


class Setting(NamedTuple):
    cdf: Callable
    draw: Callable
    min_distance: float
    """The anomaly's least KS distance from normal."""


SETTINGS = {
    "paper": Setting(exponential_cdf, _paper, 0.233),
    "variance": Setting(gaussian_cdf, lambda rng, _, n, odd: rng.normal(0, 1 + odd, n), 0.161),
    "shift": Setting(gaussian_cdf, lambda rng, _, n, odd: rng.normal(odd / 2, 1, n), 0.197),
}


class Tree:
    def __init__(self, setting, depth, seed, anomalies=1):
        self.setting = SETTINGS[setting]
        self.depth = depth
        self.seed = seed
        self.rng = np.random.default_rng([seed, depth])
        self.targets = set(self.rng.choice(2**depth, anomalies, replace=False).tolist())
        self.samples = 0

    def draw(self, level, index, count=1):
        self.samples += count
        anomalous = any(target >> level == index for target in self.targets)
        return self.setting.draw(self.rng, level, count, anomalous)

    def run(self, search):
        while (probe := search.ask()) is not None:
            search.tell(self.draw(*probe))
        return search.found


def policy(search, past=None, **options):
    """A search class as a function from a tree to a leaf. `past` samples replace the CDF."""

    def find(tree):
        if past is None:
            baseline = {"normal_cdf": tree.setting.cdf}
        else:
            levels = [tree.setting.draw(tree.rng, k, past, False) for k in range(tree.depth)]
            baseline = {"normal_samples": lambda level, index: levels[level]}
        return tree.run(search(tree.depth, seed=tree.seed, **baseline, **options))

    return find


def measure(find, setting, depth, seeds, anomalies=1):
    """Mean samples, and the share of wrong answers. To miss an anomaly is wrong too."""
    samples = wrong = 0
    for seed in seeds:
        tree = Tree(setting, depth, seed, anomalies)
        wrong += find(tree) not in (tree.targets or {None})
        samples += tree.samples
    return samples / len(seeds), wrong / len(seeds)
