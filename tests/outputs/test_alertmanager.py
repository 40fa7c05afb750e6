"""Timelines against a real Alertmanager, whose pages go to an inbox."""

import signal
import time
from contextlib import ExitStack, closing

import pytest

from prefixhunter.outputs import alertmanager
from prefixhunter.outputs.alertmanager import Alertmanager
from prefixhunter.outputs.options import AlertmanagerSettings
from prefixhunter.store.incidents import IncidentStore
from tests.outputs.rigs import RealAlertmanager, emit, ended, surge


class Instance:
    """The store and the output of one service."""

    def __init__(self, store, url, running):
        self.store, self._running = store, running
        self._settings = AlertmanagerSettings(url=url, resend_seconds=0.2, link="http://localhost/")
        self.start()

    def start(self):
        self.output = self._running(Alertmanager("alertmanager", self._settings, self.store))

    def emit(self, type, *detections):
        emit(self.store, type, *detections)
        self.output.wake()


@pytest.fixture
def real(tmp_path, inbox, until):
    with RealAlertmanager(tmp_path, inbox) as real:
        until(lambda: real.firing() is not None)
        yield real


@pytest.fixture
def instance(real, running):
    with ExitStack() as stack:

        def make():
            store = stack.enter_context(closing(IncidentStore(None)))
            store.open()
            made = Instance(store, real.url, running)
            stack.callback(lambda: made.output.stop(10))
            return made

        yield make


def annotated(real, name):
    return sorted(alert["annotations"][name] for alert in real.firing() or ())


def test_an_attack_that_grows_pages_once_even_across_a_restart(real, instance, until):
    one = instance()
    one.emit("opened", surge(severity="warning"), surge("small", "10.0.9.9/32", severity="info"))
    until(real.pages)
    one.output.stop(10)
    one.start()
    wider = surge(prefix="10.0.0.0/22", attack={"ntp_reflection": 1e6, "syn": 1e5})
    one.emit("changed", wider)
    until(lambda: annotated(real, "prefix") == ["10.0.0.0/22"])
    assert annotated(real, "severity") == ["critical"]
    assert real.firing()[0]["generatorURL"] == "http://localhost/#/detections/d1"
    one.emit("ended", ended(wider))
    until(lambda: len(real.pages()) > 1)
    assert real.pages() == [("firing", "10.0.1.5/32"), ("resolved", "10.0.1.5/32")]


def test_two_instances_page_as_one_and_separate_attacks_page_apart(real, instance, until):
    one, two = instance(), instance()
    one.emit("opened", surge("a1", "10.0.4.0/23"))
    until(real.pages)
    two.emit("opened", surge("b1", "10.0.4.0/22", at=time.time()))
    until(lambda: two.output.delivered)
    for each, id in ((one, "a"), (two, "b")):
        each.emit("opened", surge(f"{id}2", "10.0.9.9/32"))
        each.emit("opened", surge(f"{id}3", "10.0.4.7/32", attack={"syn": 1e4}))
    until(lambda: len(real.pages()) >= 3 and not one.output.pending() + two.output.pending())
    prefixes = ["10.0.4.0/23", "10.0.4.7/32", "10.0.9.9/32"]
    assert sorted(real.pages()) == [("firing", prefix) for prefix in prefixes]
    assert sorted(alert["labels"]["prefix"] for alert in real.firing()) == prefixes


def test_twins_sent_at_the_same_moment_become_one(real, instance, until, monkeypatch):
    monkeypatch.setattr(alertmanager, "SETTLE_SECONDS", 600)
    one, two = instance(), instance()
    with monkeypatch.context() as patch:
        patch.setattr(Alertmanager, "_listed", lambda _: [])
        one.emit("opened", surge("a", "10.0.4.0/24"))
        two.emit("opened", surge("b", "10.0.4.0/22"))
        until(lambda: len(real.firing()) == 2)
    until(lambda: [alert["labels"]["prefix"] for alert in real.firing()] == ["10.0.4.0/22"])


def test_an_alarm_that_absorbs_another_does_not_page_again(real, instance, until):
    one = instance()
    one.emit("opened", surge("host"))
    until(real.pages)
    merged = ended(surge("host"), end_reason="merged", merged_into="carpet")
    one.emit("changed", merged, surge("carpet", "10.0.0.0/22"))
    until(lambda: annotated(real, "detection_id") == ["carpet"])
    assert real.firing()[0]["labels"]["prefix"] == "10.0.1.5/32"


def test_the_alert_and_its_resolution_arrive_although_it_was_down(real, instance, until):
    one = instance()
    real.stop()
    one.emit("opened", surge())
    until(lambda: one.output.problem)
    real.start()
    until(real.pages)
    until(lambda: one.output.delivered > 3)
    real.stop(signal.SIGTERM)
    one.emit("ended", ended(surge()))
    until(lambda: one.output.problem)
    one.output.stop(10)
    real.start()
    one.start()
    until(lambda: len(real.pages()) > 1)
    assert real.pages() == [("firing", "10.0.1.5/32"), ("resolved", "10.0.1.5/32")]


def test_an_incident_that_passed_while_it_was_down_is_still_told(
    real, instance, until, monkeypatch
):
    monkeypatch.setattr(alertmanager, "SETTLE_SECONDS", 2)
    one = instance()
    real.stop()
    one.emit("opened", surge())
    one.emit("ended", ended(surge()))
    real.start()
    until(lambda: len(real.pages()) > 1)
    assert real.pages() == [("firing", "10.0.1.5/32"), ("resolved", "10.0.1.5/32")]
