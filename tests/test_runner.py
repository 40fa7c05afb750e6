import threading

import pytest

from prefixhunter.detect.settings import DetectionSettings
from prefixhunter.detect.views import EngineView
from prefixhunter.flows.batch import FlowBatch
from prefixhunter.flows.exporters import ExporterStage
from prefixhunter.flows.wire.settings import WireSettings
from prefixhunter.runner import Overloaded, Runner


class Witness:
    """An engine that notes what it is given."""

    def __init__(self):
        self.heard, self.due, self.published = [], [], 0

    def ingest(self, summary):
        if summary.exporters == ("poison",):
            raise RuntimeError("a bug")
        self.heard += [(int(row["step"]), int(row["records"])) for row in summary.heard]

    def advance(self, now):
        due, self.due = self.due, []
        self.published += len(due)
        return due

    def view(self):
        return EngineView(last_event=self.published)


def runner_of(engine, record=list, announce=list):
    return Runner(
        engine,
        DetectionSettings(networks=["10.0.0.0/8"]),
        stage=ExporterStage(WireSettings()),
        clock="wall",
        max_waiting_records=100,
        record=record,
        announce=announce,
    )


def test_records_that_waited_count_when_they_arrived_and_a_stop_loses_none(monkeypatch):
    runner = runner_of(engine := Witness())
    for arrival, size in ((100.01, 1), (100.02, 2), (100.15, 4), (107.05, 8)):
        with monkeypatch.context() as patch:
            patch.setattr("time.time", lambda arrival=arrival: arrival)
            runner.submit(FlowBatch.blank(size))
    runner.start()
    runner.stop()
    assert engine.heard == [(1000, 3), (1001, 4), (1070, 8)]
    with pytest.raises(Overloaded):
        runner.submit(FlowBatch.blank(1))


def test_an_event_is_recorded_before_it_is_seen_or_announced():
    order, announced = [], threading.Event()
    runner = runner_of(
        engine := Witness(),
        record=lambda _: order.append(("record", runner.view.last_event)),
        announce=lambda _: (order.append(("announce", runner.view.last_event)), announced.set()),
    )
    engine.due = ["event"]
    runner.start()
    assert announced.wait(60)
    runner.stop()
    assert order == [("record", 0), ("announce", 1)]


def test_a_fault_in_the_engine_is_reported_and_survived():
    runner = runner_of(engine := Witness())
    runner.start()
    runner.submit(FlowBatch.blank(1, ("poison",)))
    with pytest.raises(ZeroDivisionError):
        runner.query(lambda _: 1 / 0).result()
    runner.submit(FlowBatch.blank(5))
    runner.stop()
    assert [records for _, records in engine.heard] == [5]
    assert "see the log" in runner.problems()[0]
    assert runner.waiting == 0
