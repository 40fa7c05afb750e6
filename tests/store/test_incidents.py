import sqlite3
from contextlib import closing

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from prefixhunter.detect.detection import SEVERITY_RANK, Action, Flow, History
from prefixhunter.detect.expectations import Expectation
from prefixhunter.model import moment
from prefixhunter.store import incidents
from prefixhunter.store.errors import StateError
from prefixhunter.store.incidents import DetectionFilter, IncidentStore
from prefixhunter.store.retention import RetentionSettings
from tests.outputs import conftest
from tests.outputs.rigs import T0, emit, ended, full_disk, surge

store = conftest.store

DAY = 86400
FLOW = Flow(
    at=moment(T0), direction="in", local_addr="10.0.1.5", remote_addr="192.0.2.9", local_port=1,
    remote_port=123, proto=17, tcp_flags=0, packets=1, bytes=468, exporter="edge",
)  # fmt: skip


def reopened(old):
    old.close()
    old.open()
    return old


def listed(store, **filters):
    found, cursor = [], None
    while True:
        page = store.page(DetectionFilter(cursor=cursor, **filters))
        found += [detection.id for detection in page.detections]
        if not (cursor := page.next):
            return found


def test_everything_survives_a_restart(store):
    first, second = surge("a"), surge("b", summary="'; DROP TABLE events; -- é\0")
    emit(store, "opened", first, second, history=History(flows=[FLOW]))
    emit(store, "updated", first)
    emit(store, "updated", first, second)
    emit(store, "ended", ended(first))
    reopened(store)
    assert store.open_detections() == [second] and store.get("a") == ended(first)
    assert store.history("a").flows == (FLOW,) and store.last_event == 6
    events = [(event.number, event.type) for event in store.events_since(1)]
    assert events == [(2, "opened"), (5, "updated"), (6, "ended")]


PREFIXES = st.sampled_from(["10.0.0.0/16", "10.0.1.0/24", "10.0.1.5/32", "10.0.2.0/24", "a00::/8"])
TRAITS = {
    "kind": st.sampled_from(["surge", "drop"]),
    "direction": st.sampled_from(["in", "out"]),
    "acknowledged": st.booleans(),
}
SEVERITIES = st.sampled_from(list(SEVERITY_RANK))
TIMES = st.integers(0, 5).map(lambda n: moment(T0 + n * 1.001))
FILTERS = TRAITS | {
    "min_severity": SEVERITIES,
    "prefix": PREFIXES,
    "state": st.sampled_from(["open", "ended"]),
    "vector": st.sampled_from(["syn", "reflection", "ntp_reflection"]),
    "since": TIMES,
    "until": TIMES,
}
DETECTIONS = TRAITS | {
    "severity": SEVERITIES,
    "prefix": PREFIXES,
    "detected_at": TIMES,
    "ended_at": st.none() | TIMES,
    "vectors": st.lists(st.sampled_from(["syn", "syn_ack", "ntp_reflection"]), max_size=2),
}


@settings(derandomize=True, deadline=None, max_examples=60)
@given(
    st.lists(st.fixed_dictionaries(DETECTIONS), min_size=8, max_size=12),
    st.sets(st.sampled_from(list(FILTERS)), max_size=2).flatmap(
        lambda names: st.fixed_dictionaries({name: FILTERS[name] for name in sorted(names)})
    ),
)
def test_paged_listing_equals_a_plain_filter(made, filters):
    detections = [surge(f"d_{n}", **fields) for n, fields in enumerate(made)]
    with closing(IncidentStore(None)) as kept:
        kept.open()
        emit(kept, "opened", *detections)
        found = listed(kept, limit=2, **filters)
    f = DetectionFilter(**filters)
    assert found == [
        d.id
        for d in sorted(detections, key=lambda d: (d.detected_at, d.id), reverse=True)
        if all(getattr(f, name) in (None, getattr(d, name)) for name in TRAITS)
        and SEVERITY_RANK[d.severity] >= SEVERITY_RANK[f.min_severity]
        and f.state in (None, "ended" if d.ended_at else "open")
        and (not f.prefix or f.prefix.overlaps(d.prefix))
        and (not f.vector or any(f"_{v}".endswith(f"_{f.vector}") for v in d.vectors))
        and not (f.since and d.ended_at and d.ended_at < f.since)
        and not (f.until and d.detected_at > f.until)
    ]


def test_a_full_disk_hides_nothing_and_is_made_good_later(store):
    emit(store, "opened", surge("a"))
    with full_disk():
        emit(store, "ended", ended(surge("a")))
        emit(store, "opened", surge("b", at=T0 + 1), history=History(flows=[FLOW]))
        store.maintain(T0)
        problem, ids, events = store.problem, listed(store), store.events_since(0)
        with pytest.raises(StateError):
            store.act("a", Action(at=moment(T0), action="acknowledge", who="noc"))
    assert "cannot write" in problem and ids == ["b", "a"] and len(events) == 3
    store.maintain(T0)
    assert store.problem is None
    with closing(sqlite3.connect(store.database.path)) as outside:
        assert outside.execute("SELECT id FROM detections WHERE ended").fetchall() == [("a",)]
        assert outside.execute("SELECT id FROM histories").fetchall() == [("b",)]


def test_what_waits_for_the_disk_is_bounded(store, monkeypatch):
    monkeypatch.setattr(incidents, "MAX_UNSAVED_ROWS", 3)
    with full_disk():
        for n in range(10):
            emit(store, "opened", surge(f"d{n}"))
    assert listed(store) == ["d9", "d8", "d7"]


def test_retention_takes_old_ended_incidents_and_numbering_goes_on(store):
    emit(store, "opened", surge("open"))
    emit(store, "ended", ended(surge("recent", at=T0 + 2 * DAY)))
    emit(store, "ended", ended(surge("old")), history=History(flows=[FLOW]))
    past = Expectation(id="e", prefix="10.0.0.0/24", expires_at=moment(T0), who="noc")
    store.expectations.put("e", past)
    store.maintain(T0 + 91 * DAY)
    assert listed(reopened(store)) == ["recent", "open"] and store.history("old") is None
    assert store.last_event == 3 and store.expectations.all() == {}


def test_the_size_limit_takes_info_first_and_shrinks_the_file(store):
    emit(store, "ended", ended(surge("alarm")))
    noise = (ended(surge(f"i{n}", at=T0 + n, severity="info")) for n in range(1, 900))
    emit(store, "ended", *noise)
    assert store.size_bytes() > 1.5e6
    store.retention = RetentionSettings(megabytes=1)
    store.maintain(T0)
    assert reopened(store).database.path.stat().st_size <= 1e6
    assert store.get("alarm") and store.get("i899") and not store.get("i1")


def test_an_action_on_an_ended_incident_outlives_its_reopening(store):
    emit(store, "ended", ended(surge()))
    action = Action(at=moment(T0), action="acknowledge", who="noc", why="seen")
    assert store.act("d1", action).acknowledged and store.act("other", action) is None
    emit(store, "opened", surge())
    assert store.get("d1").actions == (action,)


@pytest.mark.parametrize("fault", ["newer prefixhunter", "restore it from a backup"])
def test_a_newer_or_damaged_file_is_refused_untouched(tmp_path, fault):
    path = tmp_path / "incidents.db"
    with closing(sqlite3.connect(path)) as outside:
        outside.executescript("PRAGMA journal_mode = WAL; PRAGMA user_version = 99")
    if "backup" in fault:
        path.write_bytes(b"rubbish" * 1000)
    before = path.read_bytes()
    with pytest.raises(StateError, match=fault):
        IncidentStore(path).open()
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [before]
