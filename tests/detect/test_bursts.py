"""The burst scheduler on hand-made cells. A tick is a second, so a step is 100 ms."""

from ipaddress import ip_network

import numpy as np
import pytest

from prefixhunter.detect.bursts import SOURCES_PER_LANE, BurstScheduler
from prefixhunter.detect.detection import Detection
from prefixhunter.detect.settings import DetectionSettings
from prefixhunter.flows.leaves import Node
from prefixhunter.flows.summary import CELL, IN
from prefixhunter.model import moment

START = 1_800_000_000
FIRST = Node.of(ip_network("10.0.0.0/16")).first


class Rig:
    def __init__(self, exporters=("edge",), busy=(), **settings):
        self.settings = DetectionSettings(**{"networks": ["10.0.0.0/16"], **settings})
        self.scheduler = BurstScheduler(self.settings)
        self.exporters = tuple(exporters)
        self.busy = [(Node(FIRST + host, 0), IN) for host in busy]
        self.now = START
        self.pieces = 1

    def run(self, ticks, traffic):
        """`traffic(step of the tick)` gives the columns of that step's cells, or None."""
        caught = []
        for _ in range(ticks):
            for step in range(10):
                if columns := traffic(step):
                    cells = np.zeros(np.size(columns["bytes"]), CELL)
                    for name, values in {"leaf": FIRST, "packets": 1, **columns}.items():
                        cells[name] = values
                    cells["step"] = 10 * self.now + step
                    tables = np.array_split(cells, self.pieces)
                    self.scheduler.observe(tables, self.exporters, 10 * self.now + step)
            self.now += 1
            caught += self.scheduler.close_tick(self.now, lambda: self.busy)
        return caught

    def source(self, name):
        return next(source for source in self.scheduler.view().sources if source.name == name)


def steady(step):
    return {"bytes": 1000}


def spike(size, **columns):
    return lambda step: (
        {"bytes": [1000, size], "leaf": [FIRST, FIRST + 9], **columns}
        if step == 4
        else steady(step)
    )


@pytest.mark.parametrize("hunter", ["tail", "extreme"])
def test_each_kind_settles_on_the_heavy_tail_and_not_on_the_biggest(hunter):
    rng, ids = np.random.default_rng(1), np.arange(20)
    rig = Rig([f"r{i}" for i in ids], busy=range(20), hunter=hunter)

    def traffic(step):
        sizes = rng.normal(1e4, 500, 20)
        sizes[0] *= 10
        sizes[7] = 1e3 * (1 + rng.pareto(1.2))
        return {"bytes": sizes, "exporter": ids, "interface": 3, "leaf": FIRST + ids}

    caught = rig.run(1500, traffic)
    leaders = rig.scheduler.view().sources[:3]
    assert {source.name for source in leaders} == {"r7", "r7#3", "10.0.0.7/32"}
    assert all(s.watch_share > 0.6 and 0.9 < s.tail_index < 1.6 for s in leaders)
    assert rig.source("r0").tail_index > 10
    assert 3 <= len(caught) <= 24
    assert {burst.flows[0].local_addr for burst in caught} == {"10.0.0.7"}


def test_a_burst_has_its_time_its_rate_and_its_flows():
    rig = Rig()
    assert rig.run(30, steady) == []
    (burst,) = rig.run(1, spike(99_000))
    assert (burst.source, burst.kind, burst.severity) == ("edge", "exporter", "info")
    assert burst.at == moment(START + 30.4)
    assert (burst.bits_per_second, burst.usual_bits_per_second) == (8e6, 8e4)
    assert burst.resolution_seconds == 0.1
    assert [flow.local_addr for flow in burst.flows] == ["10.0.0.9", "10.0.0.0"]


def test_a_growing_burst_is_one_and_a_lesser_one_is_no_news():
    rig = Rig()
    rig.run(30, steady)
    assert len(rig.run(1, spike(1e5)) + rig.run(1, spike(1e6))) == 1
    assert rig.run(60, steady) + rig.run(1, spike(5e5)) == []
    (burst,) = rig.scheduler.view().bursts
    assert burst.bits_per_second == pytest.approx(8e7, rel=0.01)


def test_a_long_record_is_a_rate_and_no_spike():
    rig = Rig()
    rig.run(30, steady)
    assert rig.run(1, spike(600_000, seconds=[0, 60])) + rig.run(90, steady) == []
    assert 2 * 8e4 <= rig.source("edge").largest_bits_per_second < 3 * 8e4


def test_minute_long_records_give_their_true_rate():
    rig = Rig()
    rig.run(200, lambda step: {"bytes": 1000, "seconds": 60})
    source = rig.source("edge")
    assert (source.watches, source.resolution_seconds) == (3, 60)
    assert source.largest_bits_per_second == pytest.approx(8e4)


def test_records_that_come_once_a_second_say_nothing_of_a_tenth():
    rig = Rig()
    rig.run(30, lambda step: step == 5 and {"bytes": 1000})
    source = rig.source("edge")
    assert (source.resolution_seconds, source.largest_bits_per_second) == (1, 8000)
    assert source.watches == 29


def test_an_alarm_confirms_only_its_own_burst():
    rig = Rig()
    rig.run(30, steady)
    rig.run(1, spike(1e6))

    def confirmed(prefix, direction="in", started=START + 30):
        times = {"started_at": moment(started), "detected_at": moment(started + 1)}
        fields = {"id": "a", "kind": "surge", "severity": "critical", "summary": "", **times}
        rig.scheduler.confirm([Detection(prefix=prefix, direction=direction, **fields)])
        return rig.scheduler.view().bursts[0]

    assert confirmed("10.0.1.0/24").severity == "info"
    assert confirmed("10.0.0.8/30", "out").severity == "info"
    assert confirmed("10.0.0.8/30", started=START + 60).severity == "info"
    burst = confirmed("10.0.0.8/30")
    assert (burst.severity, burst.detection) == ("critical", "a")


def test_sources_are_bounded_and_make_way_when_they_go():
    rig = Rig([f"r{i}" for i in range(2000)])
    rig.run(3, lambda step: {"bytes": np.ones(2000), "exporter": np.arange(2000), "interface": 1})
    assert len(rig.scheduler.view().sources) == 2 * SOURCES_PER_LANE
    rig.exporters = ("edge",)
    rig.run(950, lambda step: step == 0 and steady(step))
    assert [source.name for source in rig.scheduler.view().sources] == ["edge"]


def test_what_was_learnt_survives_a_restart_and_a_day_of_downtime():
    rig = Rig(busy=[0])
    rig.run(30, steady)
    rig.run(1, spike(1e6))
    again = Rig(networks=["10.1.0.0/16"])
    again.scheduler.restore(rig.scheduler.export())
    assert again.scheduler.view().bursts == rig.scheduler.view().bursts
    assert [source.name for source in again.scheduler.view().sources] == ["edge"]
    again.now += 86_400
    again.run(2, steady)
    assert [burst.id for burst in again.run(1, spike(1e5))] == [2]


def test_silence_teaches_nothing():
    rig = Rig()
    rig.run(30, steady)
    watches = rig.source("edge").watches
    rig.run(2000, lambda step: None)
    assert rig.source("edge").watches == watches
    rig.run(2, steady)
    assert rig.source("edge").watches == watches + 2


@pytest.mark.parametrize("direction", [0, 1])
def test_each_watch_counts_its_own_cells_alone(direction):
    rig = Rig(["edge", "core"])
    rig.busy = [(Node(FIRST, 4), direction)]
    rows = [  # exporter, interface, host, direction, bytes
        (0, 1, 0, direction, 1),
        (0, 1, 16, direction, 20),
        (0, 2, 15, direction, 300),
        (1, 1, 99, direction, 4000),
        (0, 1, 0, 1 - direction, 50_000),
        (0, 1, 0, direction, 0),
    ]
    names = ("exporter", "interface", "leaf", "direction", "bytes")
    columns = dict(zip(names, np.array(rows, np.uint64).T, strict=True))
    rig.run(40, lambda step: columns | {"leaf": columns["leaf"] + np.uint64(FIRST)})
    sizes = {
        source.name: round(source.largest_bits_per_second / 80)
        for source in rig.scheduler.view().sources
        if source.direction == ("in", "out")[direction]
    }
    exporters = {"edge": 321, "edge#1": 21, "edge#2": 300, "core": 4000, "core#1": 4000}
    assert sizes == exporters | {"10.0.0.0/28": 301}


def test_a_record_longer_than_any_watch_gives_its_rate():
    rig = Rig()
    rig.run(400, lambda step: {"bytes": 9000 * (rig.now == START + 1 and not step), "seconds": 900})
    assert rig.source("edge").largest_bits_per_second == pytest.approx(80)


def test_batching_changes_nothing():
    def view(pieces):
        rig, rng, ids = Rig(["a", "b", "c"], busy=range(6)), np.random.default_rng(1), np.arange(6)
        rig.pieces = pieces
        columns = {"exporter": ids % 3, "interface": ids, "leaf": FIRST + ids}
        rig.run(300, lambda step: columns | {"bytes": rng.pareto(1.2, 6)})
        return rig.scheduler.view()

    assert view(1).bursts
    assert view(1) == view(4)
