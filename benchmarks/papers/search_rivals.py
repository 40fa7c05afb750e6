"""The rivals in the TASKS paper, for its own setting. Each takes a Tree and names a leaf."""

import heapq
import math
from itertools import count, cycle

from benchmarks.papers.trees import LEAF_RATE, LOW_JUMP

COST = 0.01
HIGH_JUMPS = (10, 5, 1)
"""The anomalies that the paper lets DS and Chernoff's test consider."""


def cbrw(tree, eta=lambda level: 1, xi=0.05):
    """The same walk on sample means, one child at a time. The defaults are the paper's."""
    leaf_risk = COST / (2 * tree.depth) * (1 - math.exp(-2 * (1 - 2 * 0.8**2) ** 2)) ** 2

    def is_high(level, index):
        total = 0.0
        for n in count(1):
            total += tree.draw(level, index)[0] - eta(level)
            if total > math.sqrt(2 * xi * n * -math.log(0.2 if level else leaf_risk)):
                return True
            if total < -math.sqrt(2 * xi * n * -math.log(0.2)):
                return False
        return None

    level, index = tree.depth, 0
    while level:
        child = next((i for i in (2 * index, 2 * index + 1) if is_high(level - 1, i)), None)
        if child is not None:
            level, index = level - 1, child
        elif level < tree.depth:
            level, index = level + 1, index // 2
    return index


def tuned_cbrw(tree):
    """The printed threshold is below the normal mean of four levels; this one is above each."""
    return cbrw(tree, lambda level: 1 / (LEAF_RATE * 2**level) + 1, xi=64)


def _log_ratios(x):
    """ln f(x | jump) / f(x | normal) for each candidate. A normal leaf is never negative."""
    if x < 0:
        return [math.inf] * len(HIGH_JUMPS)
    low = math.exp(LEAF_RATE * LOW_JUMP)
    return [math.log((low + math.exp(LEAF_RATE * jump) * (x >= jump)) / 2) for jump in HIGH_JUMPS]


def ds(tree):
    """Sweep the leaves, and stay on one for as long as it looks anomalous."""
    for leaf in cycle(range(2**tree.depth)):
        likelihoods, evidence = _log_ratios(tree.draw(0, leaf)[0]), 0.0
        while max(likelihoods) > 0:
            ratios = _log_ratios(tree.draw(0, leaf)[0])
            evidence += ratios[likelihoods.index(max(likelihoods))]
            if evidence >= -math.log(COST):
                return leaf
            likelihoods = [a + b for a, b in zip(likelihoods, ratios, strict=True)]
    return None


def chernoff(tree):
    """Simplified: always probe the likeliest leaf, until it leads the next by -ln c."""
    leaves = [(0.0, leaf, [0.0] * len(HIGH_JUMPS)) for leaf in range(2**tree.depth)]
    while True:
        _, leaf, likelihoods = heapq.heappop(leaves)
        ratios = _log_ratios(tree.draw(0, leaf)[0])
        likelihoods = [a + b for a, b in zip(likelihoods, ratios, strict=True)]
        if max(likelihoods) + leaves[0][0] >= -math.log(COST):
            return leaf
        heapq.heappush(leaves, (-max(likelihoods), leaf, likelihoods))
