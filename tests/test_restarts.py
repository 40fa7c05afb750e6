"""A short run of the crash benchmark, against the real command."""

import resource

from benchmarks.crashes import Trial, kill_rounds
from benchmarks.served import wait_for

FAULTS = (
    "floods_with_several_alarms",
    "announced_but_not_stored",
    "stored_but_not_announced",
    "ids_with_two_bodies",
)


def test_kills_lose_and_double_nothing(tmp_path):
    with Trial(tmp_path / "state", records_per_second=200, seed=1) as trial:
        result = kill_rounds(trial, rounds=2)
    assert result["alarms"] >= 3
    assert {name: result[name] for name in FAULTS} == dict.fromkeys(FAULTS, 0)


def test_it_detects_and_says_it_is_unhealthy_while_nothing_can_be_written(tmp_path):
    with Trial(tmp_path / "state", records_per_second=200, seed=2) as trial:
        trial.restart()
        limits = resource.prlimit(trial.process.pid, resource.RLIMIT_FSIZE)
        resource.prlimit(trial.process.pid, resource.RLIMIT_FSIZE, (0, limits[1]))
        wait_for(trial.flood())
        health = trial.get("/healthz")
        assert health.status_code == 503 and "cannot write incidents" in health.text
        resource.prlimit(trial.process.pid, resource.RLIMIT_FSIZE, limits)
        wait_for(lambda: trial.get("/healthz").status_code == 200)
        assert trial.audit()["announced_but_not_stored"] == 0
