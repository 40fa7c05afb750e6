import pytest

from prefixhunter.store.incidents import IncidentStore
from tests.outputs.rigs import ExaBgp, GoBgp, Inbox


@pytest.fixture
def store(tmp_path):
    store = IncidentStore(tmp_path / "incidents.db")
    store.open()
    yield store
    store.close()


@pytest.fixture
def inbox():
    with Inbox() as inbox:
        yield inbox


@pytest.fixture
def running():
    """Starts a worker, and stops it after the test."""
    workers = []

    def start(worker):
        workers.append(worker)
        worker.start()
        return worker

    yield start
    for worker in workers:
        worker.stop(10)


@pytest.fixture
def gobgp(tmp_path):
    with GoBgp(tmp_path) as gobgp:
        yield gobgp


@pytest.fixture
def exabgp(tmp_path, gobgp):
    with ExaBgp(tmp_path, gobgp) as exabgp:
        yield exabgp
