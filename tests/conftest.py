"""Fixtures for tests that need a real service on a free port of loopback."""

import os
import time
from contextlib import ExitStack
from types import SimpleNamespace

import pytest


@pytest.fixture(autouse=True)
def own_environment(monkeypatch, tmp_path_factory):
    """No test sees the developer's settings, or touches their state folder."""
    for name in [name for name in os.environ if name.startswith("PREFIXHUNTER_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path_factory.getbasetemp() / "state-home"))


@pytest.fixture(scope="session")
def until():
    """`until(condition)` polls until it is true, and returns its value."""

    def poll(condition, seconds=90):
        deadline = time.monotonic() + seconds
        while not (value := condition()):
            assert time.monotonic() < deadline, f"still false after {seconds} s"
            time.sleep(0.02)
        return value

    return poll


@pytest.fixture
def serve(tmp_path):
    """`serve(**settings)` starts a service, which has `url`, `http`, `service` and `stop()`.

    Services of one test share a state folder unless they name one, so a second call is a restart.
    """
    import httpx

    from prefixhunter.cli.service import Service
    from prefixhunter.settings import load

    def start(engine=None, routers=(), **settings):
        usual = {"networks": "198.18.0.0/16", "listen": "127.0.0.1:0", "state": tmp_path / "state"}
        service = Service(load(None, settings, usual), engine=engine)
        service.routers += routers
        running = everything.enter_context(ExitStack())
        running.enter_context(service)
        client = httpx.Client(base_url=service.url, timeout=90, trust_env=False, verify=False)
        http = running.enter_context(client)
        return SimpleNamespace(url=service.url, http=http, service=service, stop=running.close)

    with ExitStack() as everything:
        yield start
