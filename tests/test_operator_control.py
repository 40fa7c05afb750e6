"""What the operator says, in the config or through the API, changes what alarms."""

import numpy as np
import pytest

from prefixhunter.flows.batch import V4_MAPPED, FlowBatch
from prefixhunter.flows.text.packed import to_arrow
from prefixhunter.flows.vectors import SYN, TCP

START = 1_767_225_600
FLOOD = START + 400
VICTIM, OTHER = "198.18.0.7/32", "198.18.0.9/32"


def syns(start, seconds, per_second, hosts, sources):
    """Single SYNs from the /24 at `sources` to some hosts of 198.18.0.0/24."""
    rng, batch = np.random.default_rng(start), FlowBatch.blank(seconds * per_second)
    rows = batch.rows
    rows["start"] = rows["end"] = start + seconds * rng.random(len(rows))
    rows["dst_lo"] = V4_MAPPED + 0xC6120000 + rng.choice(hosts, len(rows))
    rows["src_lo"] = V4_MAPPED + sources + rng.integers(0, 256, len(rows))
    rows["proto"], rows["tcp_flags"], rows["packets"], rows["bytes"] = TCP, SYN, 1, 60
    return batch


def play(live, start, seconds, flooded=(), per_second=1000):
    """2 packets a second to each of 16 hosts, and a flood from 203.0.113.0/24 on some."""
    parts = [syns(start, seconds, 32, range(16), 0xC0000200)]
    parts += [syns(start, seconds, per_second, [host], 0xCB007100) for host in flooded]
    batch = FlowBatch.join(parts)
    live.http.post("/v1/flows", content=to_arrow(batch.select(batch.rows["end"].argsort())))
    live.service.runner.command(lambda _: []).result()


def alarms(live, **wanted):
    listed = live.http.get("/v1/detections", params={"min_severity": "warning", **wanted}).json()
    return {detection["prefix"]: detection for detection in listed["detections"]}


@pytest.fixture
def learnt(serve):
    def start(**settings):
        live = serve(networks="198.18.0.0/24", clock="event", **settings)
        play(live, START, FLOOD - START)
        return live

    return start


@pytest.mark.parametrize(
    ("settings", "alarmed"),
    [
        ({"ignore_local": OTHER}, [VICTIM]),
        ({"ignore_remote": "203.0.113.0/24"}, []),
        ({"min_packets_per_second": 5000}, []),
        ({"min_packets_per_second": 500}, [VICTIM, OTHER]),
    ],
)
def test_what_is_ignored_or_too_small_raises_no_alarm(learnt, settings, alarmed):
    live = learnt(**settings)
    play(live, FLOOD, 10, [7, 9])
    assert sorted(alarms(live)) == alarmed


def test_a_ceiling_alarms_for_traffic_that_was_always_there(serve):
    ceilings = [{"prefix": "198.18.0.0/29", "packets_per_second": 50}]
    names = {"198.18.0.0/24": "All", "198.18.0.4/30": "Mail"}
    live = serve(networks="198.18.0.0/24", clock="event", ceilings=ceilings, names=names)
    play(live, START, 30, [7, 9], per_second=100)
    [(prefix, alarm)] = alarms(live).items()
    assert (prefix, alarm["name"], alarm["evidence"]["trigger"]) == (VICTIM, "Mail", "ceiling")


def test_an_expectation_holds_up_to_its_ceiling_and_until_it_is_revoked(learnt):
    live = learnt()
    terms = {"vector": "syn", "max_packets_per_second": 2000, "expires_at": "2999-01-01T00:00:00Z"}
    ids = [
        live.http.post("/v1/expectations", json=terms | {"prefix": prefix}).json()["id"]
        for prefix in (VICTIM, OTHER)
    ]
    play(live, FLOOD, 10, [7, 9])
    assert not alarms(live)
    live.http.delete(f"/v1/expectations/{ids[0]}")
    play(live, FLOOD + 10, 5, [7, 9])
    assert list(alarms(live)) == [VICTIM]
    play(live, FLOOD + 15, 5, [7, 9], per_second=4000)
    assert sorted(alarms(live)) == [VICTIM, OTHER]


@pytest.mark.parametrize("reason", ["accepted", "expected"])
def test_relearning_or_marking_a_false_alarm_ends_it_for_good(learnt, reason):
    live = learnt()
    play(live, FLOOD, 20, [7, 9])
    if reason == "accepted":
        live.http.post("/v1/relearn", json={"prefix": VICTIM})
    else:
        live.http.post(f"/v1/detections/{alarms(live)[VICTIM]['id']}/expect")
    play(live, FLOOD + 20, 60, [7, 9])
    assert list(alarms(live, state="open")) == [OTHER]
    listed = live.http.get(f"/v1/detections?min_severity=warning&prefix={VICTIM}").json()
    assert [detection["end_reason"] for detection in listed["detections"]] == [reason]
