import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from prefixhunter.flows.batch import FlowBatch
from prefixhunter.flows.clocks import EventClock, WallClock
from prefixhunter.flows.slots import MAX_NAMES, OVERFLOW

T = 1_800_000_000.0


def records(ends, duration=0.0, exporter=""):
    batch = FlowBatch.blank(len(ends), (exporter,))
    batch.rows["end"] = ends
    batch.rows["start"] = batch.rows["end"] - duration
    return batch


def follow(ends, size=1000):
    clock = EventClock()
    results = [clock.align(records(ends[at : at + size])) for at in range(0, len(ends), size)]
    results.append(clock.flush())
    booked = [end for batch, _ in results for end in batch.rows["end"].tolist()]
    return booked, sum(late for _, late in results), clock.now


@pytest.mark.parametrize(
    "offsets",
    [
        [0],
        [0, 600],
        [0, 0, 1, 2, 86_400 * 90, 86_400 * 90 + 1],
        [day * 86_400 for day in range(6)],
        [0, 1, 2, 900],
    ],
)
def test_ordered_input_is_untouched(offsets):
    ends = [T + offset for offset in offsets]
    assert follow(ends, 1) == (ends, 0, ends[-1])


@pytest.mark.parametrize("wild", [1.0, T - 86_400, T + 86_400, 4e9])
@pytest.mark.parametrize("position", range(7))
def test_one_wild_time_moves_no_clock(wild, position):
    ends = [T + second for second in range(6)]
    booked, late, now = follow([*ends[:position], wild, *ends[position:]], 1)
    assert (sorted(set(booked)), len(booked) + late, now) == (ends, 7, T + 5)


def test_disorder_is_booked_at_present_and_old_records_are_late():
    batch, late = EventClock().align(records([T, T + 1, T - 30, T - 1000], duration=4))
    assert (batch.rows["end"].tolist(), late) == ([T, T + 1, T + 1], 1)
    assert batch.rows["start"][2] == T - 3


def test_absent_end_is_start_or_the_present():
    batch = records([T, T, np.nan, np.nan])
    batch.rows["start"][2] = T + 2
    assert EventClock().align(batch)[0].rows["end"].tolist() == [T, T, T + 2, T + 2]


def test_a_waiting_record_keeps_its_exporter():
    clock = EventClock()
    clock.align(records([T], exporter="a"))
    batch, _ = clock.align(records([T], exporter="b"))
    assert [batch.exporters[at] for at in batch.rows["exporter"]] == ["a", "b"]


@settings(derandomize=True, deadline=None, max_examples=100)
@given(st.lists(st.sampled_from([0, 1, 3, 20, 200, 1e5, -1e5, 1e8, np.nan]), min_size=1))
def test_batching_changes_nothing(offsets):
    ends = [T + offset for offset in offsets]
    booked, late, _ = whole = follow(ends)
    assert follow(ends, 1) == follow(ends, 3) == whole
    assert booked == sorted(booked)
    assert len(booked) + late == len(ends)


def durations(batch):
    return batch.rows["end"] - batch.rows["start"]


def live(clock, seconds, lags=(0.0,), since=T):
    return [
        clock.align(records(since + second - np.array(lags)), since + second)
        for second in range(seconds)
    ]


def test_fresh_and_untimed_records_are_booked_now():
    batch, late = WallClock().align(records([T - 1, np.nan], duration=10), T)
    assert (batch.rows["end"].tolist(), durations(batch).tolist(), late) == ([T, T], [10, 0], 0)


@pytest.mark.parametrize("offset", [7200, -7200])
def test_a_steady_lag_is_learnt_as_an_offset(offset):
    clock = WallClock()
    results = live(clock, 10, [offset])
    assert [late for _, late in results] == [1] * 5 + [0] * 5
    assert durations(results[-1][0]) == 0
    assert (clock.health()[0].offset_seconds, clock.health()[0].late_records) == (offset, 5)


def test_long_flows_and_late_records_bring_advice():
    clock = WallClock()
    clock.align(records([T], duration=60), T)
    assert clock.health()[0].advice == ()
    clock.align(records([T, T - 3600, T], duration=1800), T)
    long, late = clock.health()[0].advice
    assert "up to 1800 s" in long
    assert late.startswith("25% of its records were not counted")


def test_a_backlog_teaches_nothing():
    clock = WallClock()
    live(clock, 20)
    for second in range(20, 60):
        ends = T - 9000 + second * 100 + np.arange(100)
        assert clock.align(records(ends), T + second)[1] == 100
    assert abs(clock.health()[0].offset_seconds) <= 1


def test_one_wild_time_changes_no_offset():
    clock = WallClock()
    live(clock, 11)
    assert clock.align(records([T + 1e6]), T + 11)[1] == 1
    assert not any(late for _, late in live(clock, 20, since=T + 12))
    assert clock.health()[0].offset_seconds == 0


def test_usual_lateness_is_learnt_and_not_stretched():
    batch, late = live(WallClock(), 30, [0, 15] + [300] * 50)[-1]
    assert (late, durations(batch).max()) == (0, 0)


@pytest.mark.parametrize(("period", "delay"), [(60, 0), (600, 400)])
@pytest.mark.parametrize("parts", [1, 10])
def test_deliveries_in_rounds_become_a_rate(period, delay, parts):
    clock = WallClock()
    for now in T + period * np.arange(4):
        ends = np.array_split(now - delay - np.arange(period)[::-1], parts)
        results = [clock.align(records(part), now + at / 100) for at, part in enumerate(ends)]
    spread = np.concatenate([durations(batch) for batch, _ in results])
    assert len(spread) == period
    assert spread[:-2] == pytest.approx(period, rel=0.05)
    assert (spread[-1] == 0) == (delay == 0)


def test_a_backlog_beside_live_records_is_no_spike():
    clock = WallClock()
    live(clock, 20)
    batch, late = clock.align(records(T + 20 - np.arange(120.0)), T + 20)
    assert late == 29
    assert durations(batch).tolist() == [0, 0] + [90] * 89


def test_a_return_from_silence_is_not_delayed():
    clock = WallClock()
    live(clock, 20, [15])
    assert durations(live(clock, 1, [15] * 100, since=T + 600)[0][0]).max() == 0


def test_senders_are_capped_and_silent_ones_make_room():
    clock = WallClock()
    batch = FlowBatch.blank(MAX_NAMES + 10, tuple(map(str, range(MAX_NAMES + 10))))
    batch.rows["exporter"] = np.arange(len(batch))
    assert len(clock.align(batch, T)[0]) == len(batch)
    assert (clock.health()[-1].exporter, clock.health()[-1].records) == (OVERFLOW, 10)
    for name in ("0", "new"):
        clock.align(records([T + 7200], exporter=name), T + 7200)
    assert [sender.exporter for sender in clock.health()] == ["0", "new", OVERFLOW]
