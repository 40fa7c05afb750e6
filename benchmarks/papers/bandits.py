"""Sources with heavy tails, synthetic and real, and how a policy fares on them."""

import numpy as np
import polars as pl


def exact_pareto(rng):
    """The poster's first experiment. In every problem, the first source is the best."""
    return [lambda n, alpha=alpha: 1 + rng.pareto(alpha, n) for alpha in (1.1, 5, 2)]


def approximate_pareto(rng):
    """Its second: the heaviest tail is zero four times in five, and has not the largest mean."""
    return [
        lambda n: (1 + rng.pareto(1.1, n)) * (rng.random(n) < 0.2),
        lambda n: 1 + rng.pareto(1.5, n),
        lambda n: 1 + rng.pareto(3, n),
    ]


def byte_counts(rng):
    """99 lognormal sources with medians from 1e3 to 1e5, and a Pareto one that looks ordinary."""
    shapes = zip(np.log(10) * rng.uniform(3, 5, 99), rng.uniform(0.5, 1, 99), strict=True)
    ordinary = [lambda n, shape=shape: rng.lognormal(*shape, n) for shape in shapes]
    return [lambda n: 1e4 * (1 + rng.pareto(1.2, n)), *ordinary]


def _stream(draw, unit):
    while True:
        yield from (unit * draw(1000)).tolist()


def best_pulls(policy, problem, horizon, seed, unit=1):
    """For each pull, whether it went to the best source."""
    rng = np.random.default_rng([seed, horizon])
    draws = problem(rng)
    order = rng.permutation(len(draws))
    streams = [_stream(draws[k], unit) for k in order]
    hunter = policy(len(draws), horizon, seed=seed)
    pulled = []
    for _ in range(horizon):
        (source,) = hunter.ask_many(1)
        hunter.tell(next(streams[source]), source)
        pulled.append(source)
    return order[pulled] == 0


def read_cesnet(path, column):
    """CESNET-TimeSeries24 as ten-minute bins by addresses. An absent row is no traffic."""
    rows = pl.read_parquet(path)
    addresses, which = np.unique(rows["id"].to_numpy(), return_inverse=True)
    series = np.zeros((rows["id_time"].max() + 1, len(addresses)))
    series[rows["id_time"].to_numpy(), which] = rows[column].to_numpy()
    return series


def largest_caught(policy, series, seed):
    """The share of the 100 largest values seen by watching 1% of the sources in each bin."""
    bins, sources = series.shape
    at_once = sources // 100
    hunter = policy(sources, bins * at_once, seed=seed)
    seen = np.zeros(series.shape, bool)
    for row, watched in zip(series, seen, strict=True):
        for source in hunter.ask_many(at_once):
            hunter.tell(row[source], source)
            watched[source] = True
    return seen.ravel()[np.argpartition(-series.ravel(), 100)[:100]].mean()
