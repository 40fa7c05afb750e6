from collections import Counter
from functools import partial
from pathlib import Path

import numpy as np
import pytest

from benchmarks.papers import bandit_rivals, bandits
from prefixhunter import ExtremeHunter, TailHunter
from prefixhunter.extremes.tails import Tail

CESNET = Path(__file__).parents[3] / "shared/data/cesnet/ips_weeks_01_06.parquet"
BOTH = pytest.mark.parametrize("policy", [TailHunter, ExtremeHunter])


def share(policy, problem, horizon, runs):
    return np.mean([bandits.best_pulls(policy, problem, horizon, seed) for seed in range(runs)])


@pytest.mark.parametrize(
    ("policy", "first", "second"),
    [
        (TailHunter, 0.95, 0.8),
        (ExtremeHunter, 0.8, 0.7),
        (partial(ExtremeHunter, estimator="poster"), 0.8, 0.7),
    ],
)
def test_the_posters_experiments(policy, first, second):
    assert share(policy, bandits.exact_pareto, 10_000, 3) >= first
    assert share(policy, bandits.approximate_pareto, 10_000, 40) >= second


def test_tail_hunter_among_a_hundred_byte_counts():
    assert share(TailHunter, bandits.byte_counts, 100_000, 2) >= 0.8


@pytest.mark.parametrize("unit", [1e-3, 1e3])
def test_units_change_no_decision_of_tail_hunter(unit):
    run = partial(bandits.best_pulls, TailHunter, bandits.approximate_pareto, 5000, 1)
    assert (run() == run(unit)).all()


@pytest.mark.skipif(not CESNET.exists(), reason="needs CESNET-TimeSeries24 in ../shared")
def test_tail_hunter_catches_the_largest_values_of_real_addresses():
    series = bandits.read_cesnet(CESNET, "n_bytes")
    ours, rival = (
        np.mean([bandits.largest_caught(policy, series, seed) for seed in range(8)])
        for policy in (TailHunter, bandit_rivals.Ucb1)
    )
    assert ours >= max(0.9, rival)


def test_tail_hunter_follows_a_heavy_tail_that_moves():
    rng = np.random.default_rng(1)
    hunter = TailHunter(10, 3000, seed=1)
    for heavy in (3, 8):
        for _ in range(9000):
            hunter.tell(1 + rng.pareto(1.1 if hunter.ask() == heavy else 4))
        assert hunter.best == heavy
    assert sum(len(hunter.samples(source)) for source in hunter.sources) < 3600


@BOTH
def test_sources_come_and_go(policy):
    rng = np.random.default_rng(1)
    hunter = policy(["a", "b"], 4000, seed=1)
    alphas, pulls = {"a": 5, "b": 3, "new": 1.1}, Counter()
    for step in range(4000):
        if step == 1000:
            hunter.add("new")
            hunter.remove(hunter.ask() if hunter.ask() != "new" else "b")
            pulls.clear()
        pulls[hunter.ask()] += 1
        hunter.tell(1 + rng.pareto(alphas[hunter.ask()]))
    assert set(pulls) <= set(hunter.sources)
    assert pulls["new"] > 2400


@BOTH
def test_several_at_once_differ_and_may_be_answered_in_any_order(policy):
    hunter = policy(6, 1000, explore=0.3, seed=1)
    for step in range(100):
        asked = hunter.ask_many(4)
        assert len(set(asked)) == 4
        hunter.tell(step, asked[2])
        assert hunter.ask_many(3) == [asked[0], asked[1], asked[3]]
        for source in reversed(hunter.ask_many(3)):
            hunter.tell(step, source)
    assert sorted(hunter.ask_many(50)) == list(range(6))


@BOTH
def test_mistakes_are_named(policy):
    with pytest.raises(RuntimeError, match="no sources"):
        policy(0, 100).ask()
    with pytest.raises(RuntimeError, match="ask"):
        policy(3, 100).tell(1.0)
    with pytest.raises(ValueError, match="horizon"):
        policy(3, 0)


@pytest.mark.parametrize("alpha", [1.2, 3])
def test_a_fitted_tail_gives_a_paretos_quantile(alpha):
    rng = np.random.default_rng(1)
    tail = Tail.fit(7 * (1 + rng.pareto(alpha, 200_000)) * (rng.random(200_000) < 0.5))
    assert tail.index == pytest.approx(alpha, rel=0.06)
    assert tail.peak(2000) == pytest.approx(7 * 1000 ** (1 / alpha), rel=0.1)


def test_a_crowd_of_new_sources_does_not_displace_the_best():
    hunter = TailHunter(1000, 10_000, seed=1)
    hunter.add("known", past=[1e6, 2e6, 3e6])
    for _ in range(50):
        asked = hunter.ask_many(8)
        assert "known" in asked
        for source in asked:
            hunter.tell(2e6 if source == "known" else 1)


def test_one_low_sample_does_not_bury_a_large_source():
    hunter = TailHunter(700, 40_000, seed=1)
    assert hunter.score(np.array([3e8, 9e3])) > hunter.score(np.array([2e4, 1e4]))
    assert hunter.score(np.array([3e8, 1e-3])) >= np.log(3e8)


def test_several_watches_go_to_the_big_before_tails_that_could_only_overtake_in_theory():
    rng = np.random.default_rng(1)
    big, wild = rng.uniform(900, 1000, 2000), 1 + rng.pareto(1.2, 200)
    hunter = TailHunter(700, 40_000, seed=1)
    assert hunter.score(wild) > hunter.score(big)
    hunter.ask_many(20)
    assert hunter.score(wild) < hunter.score(big)
