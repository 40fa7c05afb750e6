import numpy as np
import pytest
from scipy import stats

from prefixhunter.search.ks import ks_distance
from prefixhunter.search.normal import KnownNormal, LearntNormal


@pytest.mark.parametrize("size", [1, 2, 5, 100])
def test_the_distance_is_scipys(size):
    rows = np.random.default_rng(size).beta(2, 1, (20, size))
    expected = [stats.kstest(row, "uniform").statistic for row in rows]
    assert ks_distance(rows) == pytest.approx(expected)


@pytest.mark.parametrize("mean", [0.1, 5, 1e6])
def test_counts_become_uniform(mean):
    rng = np.random.default_rng(1)
    normal = KnownNormal(lambda level, index, x: stats.poisson.cdf(x, mean), rng)
    u = normal.uniforms(0, 0, rng.poisson(mean, 5000).astype(float))
    assert stats.kstest(u, "uniform").pvalue > 0.01


@pytest.mark.parametrize("draw", ["normal", "poisson"])
def test_ranks_stay_uniform_long_after_a_short_past(draw):
    rng = np.random.default_rng(1)
    values = getattr(rng, draw)(0.5, size=5020).astype(float)
    u = LearntNormal(lambda level, index: values[:20], rng).uniforms(0, 0, values[20:])
    assert stats.kstest(u, "uniform").pvalue > 0.01
