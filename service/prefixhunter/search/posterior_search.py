"""PosteriorSearch: bisect the belief about where the anomaly is, then prove the accusation."""

import numpy as np

from prefixhunter.search.ks import Values
from prefixhunter.search.normal import NormalCdf, NormalSamples
from prefixhunter.search.search import Search
from prefixhunter.search.shapes import PRIOR, payoffs
from prefixhunter.search.walk import Probe

FREE_SHAPE = 0.2
"""The prior chance that the anomaly has another shape at each level."""
HEDGE = 0.2
"""The share of a certificate's bets that follows the prior and not the belief."""
FLOOR = 1e-200
"""Added to every belief, so that none underflows to a zero from which it cannot return."""


class PosteriorSearch(Search):
    """Probe, one sample at a time, the node whose chance of holding the anomaly is nearest 1/2.

    The belief is a Bayesian posterior over the leaf and over 34 shapes of anomaly. A leaf is not
    accused on belief. The k-th to pass 1/2 gets a certificate: a bet on its later samples that is
    fair if it is normal, and must multiply its stake by k (k + 1) / `error`. By Ville's
    inequality, the chance of ever accusing a normal leaf is then at most `error`, with any
    anomaly or none, provided that the baseline is right and samples are independent.

    >>> rng = np.random.default_rng(1)
    >>> past = rng.normal(size=2000)
    >>> search = PosteriorSearch(depth=10, normal_samples=lambda level, index: past, seed=1)
    >>> while (probe := search.ask()) is not None:
    ...     anomalous = probe.index == 700 >> probe.level
    ...     search.tell(rng.normal(0, 2 if anomalous else 1, probe.count))
    >>> search.found
    700
    """

    def __init__(
        self,
        depth: int,
        normal_cdf: NormalCdf | None = None,
        *,
        normal_samples: NormalSamples | None = None,
        error: float = 0.01,
        anomalies: int = 1,
        budget: int = 10_000,
        seed: int | None = None,
    ) -> None:
        super().__init__(depth, normal_cdf, normal_samples, anomalies, budget, seed)
        if not 0 < error < 1:
            raise ValueError(f"error is {error}; it must be between 0 and 1")
        self._error = error
        self._certificates: dict[int, Values] = {}  # each bet's wealth, where 1 in all is proof
        self._believe_afresh()

    def _believe_afresh(self) -> None:
        # Nodes are numbered as in a heap. A column is a shape; the last is the free one.
        self._columns = np.append((1 - FREE_SHAPE) * PRIOR, FREE_SHAPE)
        self._splits: dict[int, Values] = {}  # for each column, the chance of left and of right
        self._own_shapes: dict[int, Values] = {}  # what the free column believes of a node
        self._node = 1

    def _choose(self) -> Probe:
        node, level, belief = 1, self.depth, self._columns
        best = 2.0, node, level, belief
        while level:
            children = self._split(node, level) * belief
            left, right = children.sum(axis=1).tolist()
            side = int(right > left if left != right else self._rng.random() < 0.5)
            node, level, belief = 2 * node + side, level - 1, children[side]
            if self._found_under(level, self._index(node, level)):
                continue
            chance = max(left, right)
            if abs(chance - 0.5) < best[0] or chance >= 0.5:
                best = abs(chance - 0.5), node, level, belief
            if chance < 0.5:
                break
        _, self._node, level, belief = best
        index = self._index(self._node, level)
        if level == 0 and index not in self._certificates and (chance := belief.sum()) >= 0.5:
            shapes = belief[:-1] + belief[-1] * self._own_shapes.get(self._node, PRIOR)
            k = len(self._certificates) + 1
            bets = (1 - HEDGE) * shapes / chance + HEDGE * PRIOR
            self._certificates[index] = bets * self._error / (k * (k + 1))
        return Probe(level, index, 1)

    def _learn(self, u: Values) -> None:
        node, payoff = self._node, payoffs(u[0])
        leaf = node - (1 << self.depth)
        if leaf in self._certificates:
            self._certificates[leaf] *= payoff
            if self._certificates[leaf].sum() >= 1:
                self.findings.append(leaf)
                self._believe_afresh()
                return
        own = self._own_shapes.get(node, PRIOR) * payoff + FLOOR
        gain = np.append(payoff, own.sum())
        self._own_shapes[node] = own / gain[-1]
        while node > 1:
            node, side = divmod(node, 2)
            split = self._splits[node]
            split[side] = split[side] * gain + FLOOR
            gain = split[0] + split[1]
            split /= gain
        self._columns = self._columns * gain + FLOOR
        self._columns /= self._columns.sum()

    def _split(self, node: int, level: int) -> Values:
        if node not in self._splits:
            first = 2 * self._index(node, level)
            leaves = [2 ** (level - 1) - self._found_under(level - 1, first + i) for i in (0, 1)]
            self._splits[node] = split = np.empty((2, len(self._columns)))
            split[0], split[1] = leaves[0] / sum(leaves), leaves[1] / sum(leaves)
        return self._splits[node]

    def _index(self, node: int, level: int) -> int:
        return node - (1 << (self.depth - level))
