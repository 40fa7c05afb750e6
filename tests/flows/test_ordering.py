import numpy as np
import pytest

from prefixhunter.flows.batch import FlowBatch, UnreadableInput
from prefixhunter.flows.ordering import in_time_order

SIZE = 150_000
RANDOM = np.random.default_rng(1)


def batch(ends, first=0, exporters=("",)):
    made = FlowBatch.blank(len(ends), exporters)
    made.rows["end"], made.rows["packets"] = ends, first + np.arange(len(ends))
    return made


@pytest.mark.parametrize(
    "ends",
    [
        np.arange(SIZE), np.arange(SIZE)[::-1], np.zeros(SIZE), RANDOM.random(SIZE),
        RANDOM.integers(5, size=SIZE), np.arange(SIZE) // 1000 + RANDOM.integers(30, size=SIZE),
    ],
    ids=["sorted", "reversed", "equal", "random", "ties", "nearly sorted"],
)  # fmt: skip
def test_the_order_is_that_of_a_stable_sort(ends):
    batches = [batch(ends[i : i + 7000], i) for i in range(0, SIZE, 7000)]
    parts = list(in_time_order(batches, run_rows=20_000))
    assert (FlowBatch.join(parts).rows["packets"] == np.argsort(ends, kind="stable")).all()
    assert 0 < min(map(len, parts)) <= max(map(len, parts)) < 0.7 * SIZE


def test_exporters_keep_their_names():
    (merged,) = in_time_order([batch([3], 0, ("a",)), batch([1], 0, ("b",)), batch([2])], 1)
    assert [merged.exporters[i] for i in merged.rows["exporter"]] == ["b", "", "a"]


def test_a_record_without_an_end_takes_its_start_or_its_neighbours_time():
    first = batch([np.nan, 5, np.nan])
    first.rows["start"][2] = 7
    (merged,) = in_time_order([first, batch([np.nan, 6], 3)], 1)
    assert merged.rows[["packets", "end"]].tolist() == [(0, 5), (1, 5), (4, 6), (2, 7), (3, 7)]


def test_no_times_and_no_records():
    assert list(in_time_order([batch([])])) == []
    with pytest.raises(UnreadableInput, match="no times"):
        list(in_time_order([batch([np.nan])]))
