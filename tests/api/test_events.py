import json

from websockets.sync.client import connect

from prefixhunter.api import feed


def listen(live, query="", **options):
    url = live.url.replace("http", "ws") + "/v1/events" + query
    return connect(url, proxy=None, close_timeout=0.1, **options)


def numbers(socket, count):
    return [json.loads(socket.recv(60))["number"] for _ in range(count)]


def test_a_reader_resumes_from_memory_from_disk_and_across_a_restart(serve, announce, monkeypatch):
    monkeypatch.setattr(feed, "KEPT_EVENTS", 3)
    live = serve()
    for n in range(8):
        announce(live, id=f"d{n}", severity="info" if n % 2 else "warning")
    with listen(live, "?after=6") as recent, listen(live, "?after=1") as old, listen(live) as new:
        announce(live, id="d8", severity="info")
        assert numbers(recent, 3) == [7, 8, 9]
        assert numbers(old, 8) == [*range(2, 10)]
        assert numbers(new, 1) == [9]
    live.stop()
    live = serve()
    with listen(live, "?after=2&min_severity=warning") as alarms, listen(live, "?after=99") as lost:
        latest = announce(live, id="d9").number
        assert numbers(alarms, 4) == [3, 5, 7, latest]
        assert numbers(lost, 1) == [latest]


def test_a_reader_that_does_not_read_holds_up_no_one_and_loses_nothing(serve, announce):
    live = serve()
    with listen(live, max_queue=1) as slow, listen(live) as quick:
        for n in range(1, 41):  # far more than the sockets' buffers hold
            announce(live, id=f"d{n}", summary="x" * 500_000)
            assert numbers(quick, 1) == [n]
        assert numbers(slow, 40) == [*range(1, 41)]
