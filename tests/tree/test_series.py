"""Every node's counters against a brute-force sum of the records."""

from ipaddress import ip_address, ip_network

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from prefixhunter.detect.settings import DetectionSettings
from prefixhunter.engine import Engine
from prefixhunter.flows.batch import V4_MAPPED, FlowBatch
from prefixhunter.flows.reduce import Reducer

START = 1_767_225_600
NETWORKS = ["10.0.0.0/22", "10.0.1.0/24", "10.0.4.0/23", "10.0.7.7/32", "2001:db8::/55"]
v4 = st.integers(0, 2047).map(lambda n: ip_address("10.0.0.0") + n)
v6 = st.integers(0, 1023).map(lambda n: ip_address("2001:db8::5") + (n << 64))
flows = st.fixed_dictionaries(
    {
        "ends": st.tuples(v4, v4) | st.tuples(v6, v6),
        "at": st.floats(0, 20),
        "seconds": st.sampled_from([0, 0.4, 3, 7.7, 60]),
        "packets": st.integers(1, 10**6),
        "size": st.integers(40, 1500),
        "sampling_rate": st.sampled_from([1, 100, 4096]),
        "flows": st.integers(1, 5),
        "proto": st.sampled_from([0, 1, 6, 17, 47]),
    }
)


def batch_of(records):
    batch = FlowBatch.blank(len(records))
    for row, record in zip(batch.rows, records, strict=True):
        for side, address in zip(("src", "dst"), record["ends"], strict=True):
            number = int(address) + V4_MAPPED * (address.version == 4)
            row[f"{side}_hi"], row[f"{side}_lo"] = divmod(number, 2**64)
        row["end"] = START + record["at"]
        row["start"] = row["end"] - record["seconds"]
        row["bytes"] = record["packets"] * record["size"]
        for column in ("packets", "sampling_rate", "flows", "proto"):
            row[column] = record[column]
    return batch


@settings(derandomize=True, deadline=None, max_examples=25)
@given(st.lists(flows, min_size=1, max_size=30), st.sets(st.sampled_from(NETWORKS), min_size=1))
def test_every_node_sums_its_records(records, networks):
    detection = DetectionSettings(networks=networks, max_series=1000)
    engine = Engine(detection)
    engine.ingest(Reducer(detection).reduce(batch_of(records)))
    engine.finish()
    monitored = {a for r in records for a in r["ends"] if any(a in n for n in detection.networks)}
    nodes = {
        ip_network((address, (32 if address.version == 4 else 64) - height), strict=False)
        for address in monitored
        for height in range(13)
    }
    for node in nodes:
        for end, direction in enumerate(("out", "in")):
            own = [r for r in records if r["ends"][end] in monitored and r["ends"][end] in node]
            packets = [r["packets"] * r["sampling_rate"] for r in own]
            counted = engine.describe(node).traffic[direction]
            assert counted.flows_total == pytest.approx(sum(r["flows"] for r in own), abs=1e-3)
            assert counted.packets_total == pytest.approx(sum(packets), rel=1e-9, abs=1e-2)
            size = sum(count * r["size"] for count, r in zip(packets, own, strict=True))
            assert counted.bytes_total == pytest.approx(size, rel=1e-9, abs=1e-2)


def test_a_long_record_counts_as_a_rate():
    detection = DetectionSettings(networks=NETWORKS)
    inside, outside = ip_address("10.0.7.7"), ip_address("192.0.2.1")
    usual = {"size": 100, "sampling_rate": 1, "flows": 1, "proto": 6, "seconds": 0, "packets": 1}
    long = usual | {"ends": (outside, inside), "at": 2.5, "seconds": 5, "packets": 500}
    others = [usual | {"ends": (outside, outside), "at": at} for at in range(10)]
    engine = Engine(detection)
    engine.ingest(Reducer(detection).reduce(batch_of([long, *others])))
    engine.finish()
    samples = engine.describe(ip_network(inside)).traffic["in"].samples
    assert [s.observed.packets_per_second for s in samples] == [0] * 2 + [100] * 5 + [0] * 3
