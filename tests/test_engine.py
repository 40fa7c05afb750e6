"""The engine's seams: it is deterministic, and what it learnt can be carried over."""

from ipaddress import ip_network

import numpy as np
import pytest

from prefixhunter.detect import saved
from prefixhunter.detect.baselines import MEAN, VARIANCE
from prefixhunter.detect.traffic import EVERY_LANE
from prefixhunter.engine import Engine
from prefixhunter.flows.batch import FlowBatch
from prefixhunter.flows.leaves import Node
from tests.detect.timeline import CARPET, HOST, NETWORK, START, Timeline, generator, seconds


def attacked():
    timeline = Timeline()
    timeline.launch("carpet", 320.33, 10, CARPET, strength=0.1)
    timeline.launch("syn_flood", 325.5, 10, HOST)
    return timeline


def test_events_do_not_depend_on_batching():
    whole, pieces = attacked().play(400), attacked()
    for until in [*np.sort(np.random.default_rng(0).uniform(300, 400, 500)), 400]:
        pieces.play(until)
    assert len(whole.alarms) == 2
    assert pieces.events == whole.events


def test_no_later_record_has_a_part_in_an_alarm():
    for alarm in attacked().play(340).alarms:
        cut, at = attacked(), alarm.detected_at.timestamp()
        cut.play(at - START)
        assert (alarm.id, alarm.detected_at) in [(a.id, a.detected_at) for a in cut.alarms]


@pytest.mark.parametrize("networks", ["198.18.0.0/16", "198.18.0.0/15", "198.18.64.0/19"])
def test_what_was_learnt_fits_other_networks(networks):
    before, after = Timeline().play(400), Timeline(networks=[networks])
    after.engine.restore(before.engine.export())
    after.now = 400
    part = ip_network("198.18.64.0/19")
    usual, restored = (t.engine.describe(part).traffic["in"].expected for t in (before, after))
    assert restored.packets_per_second == pytest.approx(usual.packets_per_second, rel=1e-3)
    assert usual.packets_per_second > 0
    after.play(430).still_detects()


def test_a_snapshot_taken_in_parts_learns_no_gap_from_the_ticks_between(monkeypatch):
    monkeypatch.setattr(saved, "PART_POOLED", 8)
    before, after, arrays = Timeline().play(400), Timeline(), {}
    pooled = before.engine.traffic.pool.used
    for part in before.engine.export_parts():
        arrays |= part
        before.play(before.now + 1)
    assert before.now > 410
    after.engine.restore(arrays)
    assert after.engine.traffic.pool.used >= pooled
    assert not after.engine.traffic.baselines.table["held_until"].any()
    after.now = before.now
    usual, restored = (
        t.play(t.now + 20).engine.traffic.baselines.at(Node.of(NETWORK), EVERY_LANE)
        for t in (before, after)
    )
    assert restored[0, MEAN] == pytest.approx(usual[0, MEAN], rel=0.01)
    assert restored[0, VARIANCE] == pytest.approx(usual[0, VARIANCE], rel=0.2)
    after.still_detects()


def test_a_newly_monitored_prefix_is_learnt_first():
    other = ip_network("198.19.0.0/16")
    more = generator(networks=[other], seed=4).flows(START + 400, START + 825)
    timeline = Timeline().play(400)
    timeline.settings = timeline.settings.model_copy(update={"networks": (NETWORK, other)})
    timeline.engine.reconfigure(timeline.settings)
    timeline.play(800, extra=[more.select(seconds(more) < 800)])
    timeline.still_detects(lambda own: FlowBatch.join([own, more.select(seconds(more) >= 800)]))


def test_state_of_another_tick_is_refused():
    with pytest.raises(ValueError, match="tick of 1 s"):
        Engine(Timeline(tick=2).settings).restore(Timeline().play(5).engine.export())
