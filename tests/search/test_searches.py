import numpy as np
import pytest
from scipy.special import pdtr

from benchmarks.papers.trees import Tree, gaussian_cdf, measure, policy
from prefixhunter import PosteriorSearch, Tasks
from prefixhunter.search.shapes import EDGES, payoffs

CAREFUL = pytest.mark.parametrize(
    ("search", "options"), [(Tasks, {"min_distance": 0.233}), (PosteriorSearch, {})]
)


def test_tasks_costs_what_a_markov_chain_of_the_papers_walk_gives():
    samples, wrong = measure(policy(Tasks), "paper", 10, range(1500))
    assert samples == pytest.approx(172.7, rel=0.05)
    assert wrong == pytest.approx(0.143, abs=0.03)


def test_the_theorems_sizes_walk_straight_to_the_target():
    samples, wrong = measure(policy(Tasks, min_distance=0.233), "paper", 10, range(50))
    assert samples == pytest.approx(2 * (9 * 102 + 255), rel=0.01)
    assert wrong == 0


@pytest.mark.parametrize(
    ("setting", "most", "runs"), [("paper", 30, 200), ("variance", 120, 100), ("shift", 400, 50)]
)
def test_posterior_search_is_frugal(setting, most, runs):
    samples, wrong = measure(policy(PosteriorSearch), setting, 10, range(runs))
    assert samples <= most
    assert wrong <= 0.01


def test_every_bet_is_fair():
    table = np.array([payoffs(u) for u in EDGES[:-1]])
    assert np.diff(EDGES) @ table == pytest.approx(np.ones(34))


@pytest.mark.parametrize("past", [None, 30])
def test_false_accusations_stay_within_the_bound(past):
    """A loose bound, so that few runs can show it broken."""
    find = policy(PosteriorSearch, past, error=0.3, budget=150)
    assert 0 < measure(find, "shift", 1, range(100), anomalies=0)[1] <= 0.3


@CAREFUL
@pytest.mark.parametrize("depth", [2, 8])
def test_several_anomalies_are_found(search, options, depth):
    for seed in range(10):
        tree = Tree("paper", depth, seed, anomalies=3)
        running = search(depth, tree.setting.cdf, anomalies=3, seed=seed, **options)
        tree.run(running)
        assert sorted(running.findings) == sorted(tree.targets)


@CAREFUL
def test_a_search_for_more_than_there_is_ends_at_its_budget(search, options):
    tree = Tree("paper", 6, seed=1)
    running = search(6, tree.setting.cdf, anomalies=5, budget=4000, seed=1, **options)
    tree.run(running)
    assert set(running.findings) == tree.targets
    assert 3500 < running.samples == tree.samples <= 4000
    with pytest.raises(RuntimeError, match="ended"):
        running.tell([1.0])


@CAREFUL
@pytest.mark.parametrize("busy", [False, True])
def test_counts_that_are_mostly_zero(search, options, busy):
    def cdf(level, index, values):
        return np.where(values < 0, 0, pdtr(np.abs(values), 0.1))

    rng = np.random.default_rng(1)
    running = search(5, cdf, budget=2000, seed=1, **options)
    while (probe := running.ask()) is not None:
        anomalous = busy and probe.index == 9 >> probe.level
        running.tell(rng.poisson(1 if anomalous else 0.1, probe.count))
    assert running.found == (9 if busy else None)


@pytest.mark.parametrize("search", [Tasks, PosteriorSearch])
def test_a_tree_as_deep_as_ipv6(search):
    rng, target = np.random.default_rng(1), 2**127 + 12345
    running = search(128, gaussian_cdf, seed=1)
    while (probe := running.ask()) is not None:
        running.tell(rng.normal(9 * (probe.index == target >> probe.level), 1, probe.count))
    assert running.found == target


@pytest.mark.parametrize("search", [Tasks, PosteriorSearch])
def test_mistakes_are_named(search):
    with pytest.raises(ValueError, match="one baseline"):
        search(3)
    with pytest.raises(ValueError, match="depth is 0"):
        search(0, gaussian_cdf)
    with pytest.raises(ValueError, match="samples, not 7"):
        search(3, gaussian_cdf).tell([0.0] * 7)
    density = search(3, lambda level, index, values: values)
    with pytest.raises(ValueError, match="from 0 to 1"):
        density.tell([5.0] * density.ask().count)
