import time
import tomllib

import numpy as np
import pytest

from prefixhunter.flows.batch import FlowBatch
from prefixhunter.flows.exporters import ExporterStage
from prefixhunter.flows.wire.settings import WireSettings


def records(exporter, interfaces, rate=1, first=0):
    batch = FlowBatch.blank(len(interfaces), (exporter,))
    batch.rows["in_if"], batch.rows["sampling_rate"] = interfaces, rate
    batch.rows["src_lo"] = first + np.arange(len(interfaces))
    batch.rows["dst_lo"], batch.rows["dst_port"] = 1, 443
    return batch


def stage(**exporters):
    return ExporterStage(WireSettings(exporters=exporters))


def test_override_and_default_by_name_and_by_narrowest_prefix():
    rules = {
        "edge": {"sampling_rate": 100},
        "10.0.0.0/8": {"default_sampling_rate": 7},
        "10.1.0.0/16": {"default_sampling_rate": 8},
    }
    names = "edge", "10.0.0.1", "10.1.0.1", "other"
    batch = FlowBatch.join([records(name, [0, 0], rate=[1, 50]) for name in names])
    rates = stage(**rules).apply(batch, 0).rows["sampling_rate"]
    assert rates.tolist() == [100, 100, 7, 50, 8, 50, 1, 50]


@pytest.mark.parametrize(
    ("rule", "kept"),
    [
        ({"ignore": True}, []),
        ({"only_interfaces": [1, 2]}, [1, 2]),
        ({"ignore_interfaces": [2]}, [1, 3]),
        ({"only_interfaces": [1, 2], "ignore_interfaces": [2]}, [1]),
    ],
)
def test_filters(rule, kept):
    filters = stage(a=rule)
    assert filters.apply(records("a", [1, 2, 3]), time.time()).rows["in_if"].tolist() == kept
    assert filters.health()[0].filtered_records == 3 - len(kept)
    filters.reconfigure(WireSettings())
    assert len(filters.apply(records("a", [1, 2, 3]), time.time())) == 3


def test_the_rate_is_recent():
    meter, now = stage(), time.time()
    for tenth in range(-1000, 0):
        meter.apply(records("a", [0] * 10), now + 60 + tenth / 10)
    assert meter.health()[0].records_per_second == pytest.approx(100, rel=0.02)


def overlaps(watch, *batches):
    watch.apply(FlowBatch.join(batches), time.time())
    return {entry.exporter: entry.overlap for entry in watch.health() if entry.overlap}


def test_traffic_reported_twice_gets_the_filter_that_fixes_it():
    def traffic():
        return (
            records("core", [7] * 500 + [8] * 500),
            records("edge", [1] * 1000, first=5000),
            records("edge", [1] * 500),
        )

    watch = stage()
    found = overlaps(watch, *traffic())
    assert list(found) == ["core"]
    assert (found["core"].other, found["core"].interfaces) == ("edge", (7,))
    assert found["core"].share == pytest.approx(0.5, abs=0.05)
    watch.reconfigure(WireSettings(**tomllib.loads(found["core"].fix)["wire"]))
    assert overlaps(watch, *traffic()) == {}


def test_distinct_traffic_is_no_overlap():
    assert overlaps(stage(), records("a", [1] * 5000), records("b", [1] * 5000, first=5000)) == {}
