"""The contract of every ask/tell algorithm."""

import subprocess
import sys
from functools import partial

import numpy as np
import pytest

import prefixhunter
from prefixhunter import ExtremeHunter, PosteriorSearch, TailHunter, Tasks

PAST = np.random.default_rng(0).poisson(0.3, 500)


def counts_cdf(level, index, values):
    return np.searchsorted(np.sort(PAST), values, "right") / len(PAST)


ALGORITHMS = {
    "Tasks": partial(Tasks, 12, counts_cdf),
    "Tasks, learnt": partial(Tasks, 12, normal_samples=lambda level, index: PAST),
    "PosteriorSearch": partial(PosteriorSearch, 12, counts_cdf),
    "PosteriorSearch, learnt": partial(PosteriorSearch, 12, normal_samples=lambda *node: PAST),
    "ExtremeHunter": partial(ExtremeHunter, 8, 200),
    "ExtremeHunter, poster": partial(ExtremeHunter, 8, 200, estimator="poster"),
    "TailHunter": partial(TailHunter, 8, 200),
}
every = pytest.mark.parametrize("make", ALGORITHMS.values(), ids=ALGORITHMS)


def play(algorithm, meddle=lambda shape: None, draw=None):
    draw = draw or partial(np.random.default_rng(7).poisson, 0.3)
    asked = []
    for _ in range(300):
        if (question := algorithm.ask()) is None:
            break
        shape = getattr(question, "count", None)
        meddle(shape)
        asked.append(question)
        algorithm.tell(draw(size=shape))
    return asked


@every
def test_the_seed_decides(make):
    assert play(make(seed=1)) == play(make(seed=1)) != play(make(seed=2))


@every
def test_asking_again_changes_nothing(make):
    algorithm = make(seed=1)
    assert play(algorithm, lambda shape: algorithm.ask()) == play(make(seed=1))


@every
@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_refused_sample_changes_nothing(make, bad):
    algorithm = make(seed=1)

    def meddle(shape):
        with pytest.raises(ValueError, match="finite"):
            algorithm.tell(np.full(shape, bad) if shape else bad)

    assert play(algorithm, meddle) == play(make(seed=1))


@every
@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("value", [0.0, -3.0, 7.0, 1e300, 1e-300])
def test_any_constant_is_taken_in_stride(make, value):
    assert play(make(seed=1), draw=lambda size: np.full(size, value) if size else value)


@every
def test_global_randomness_is_left_alone(make):
    before = np.random.get_state()[1].copy()  # noqa: NPY002
    play(make())
    assert (np.random.get_state()[1] == before).all()  # noqa: NPY002


def test_the_package_imports_only_what_is_used():
    code = """import sys, prefixhunter
assert "numpy" not in sys.modules
from prefixhunter import *
assert not {"scipy", "numba", "polars", "pydantic"} & set(sys.modules)"""
    subprocess.run([sys.executable, "-c", code], check=True)
    assert not hasattr(prefixhunter, "Nothing")
