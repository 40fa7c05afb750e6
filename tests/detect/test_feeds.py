"""Changes in how traffic is reported are not changes in the traffic."""

import numpy as np
import pytest

from prefixhunter.flows.batch import FlowBatch
from tests.detect.timeline import CARPET, HOST, START, Timeline, generator, records, seconds


def without(exporter):
    return lambda batch: batch.select(batch.rows["exporter"] != exporter)


def nothing(batch):
    return batch.select(np.arange(0))


def states(timeline):
    return {exporter.name: exporter.state for exporter in timeline.engine.view().exporters}


def test_a_restarted_exporter():
    timeline = Timeline().play(400).play(440, without(0)).play(520)
    timeline.still_detects()


def test_a_silent_exporter_is_reported_as_that():
    timeline = Timeline().play(400).play(520, without(0))
    first, second = timeline.traffic.exporters
    assert states(timeline) == {first: "silent", second: "active"}
    timeline.still_detects(without(0))


def test_an_exporter_that_never_returns():
    timeline = Timeline(generator(records_per_second=40), tick=10).play(4000)
    timeline.play(9000, without(0)).still_detects(without(0))


def test_silence_from_all_is_blindness():
    timeline = Timeline().play(400).play(4000, nothing)
    assert timeline.engine.view().suspect.state == "blind"
    timeline.play(4100).still_detects()


@pytest.mark.parametrize("exporter", [0, 1])
def test_a_new_exporter(exporter):
    timeline = Timeline().play(400, without(exporter)).play(500)
    assert states(timeline)[timeline.traffic.exporters[exporter]] == "new"
    timeline.play(800).still_detects()


def test_a_new_exporter_that_reports_other_hosts():
    timeline, others = Timeline().play(400), generator(seed=5, records_per_second=600)
    batch = others.flows(START + 400, START + 825)
    batch.rows["exporter"] = 0
    batch = FlowBatch(batch.rows, ("new",))
    timeline.play(800, extra=[batch.select(seconds(batch) < 800)])
    timeline.still_detects(lambda own: FlowBatch.join([own, batch.select(seconds(batch) >= 800)]))


def test_a_flood_that_only_a_new_exporter_reports_is_found():
    flood = records(np.arange(400, 420, 0.02), proto=17, src_port=123, bytes=468)
    timeline = Timeline().play(400).play(420, extra=[FlowBatch(flood.rows, ("new",))])
    assert timeline.named == [(str(HOST), "in", "surge")]


def thinned(batch):
    """A tenth of the packets."""
    rows = batch.rows
    kept = np.random.default_rng(0).binomial(rows["packets"].astype(np.int64), 0.1)
    rows["bytes"] = rows["bytes"] / rows["packets"] * kept
    rows["packets"], rows["sampling_rate"] = kept, 10 * rows["sampling_rate"]
    return batch.select(kept > 0)


@pytest.mark.parametrize(("before", "after"), [(None, thinned), (thinned, None)])
def test_a_changed_sampling_rate(before, after):
    timeline = Timeline(generator(sampling_rate=20, records_per_second=500))
    timeline.play(450, before).play(750, after).still_detects(after)


def test_a_sampling_rate_that_becomes_known():
    timeline = Timeline().play(400, lambda batch: batch.rows["sampling_rate"].fill(1))
    timeline.play(700).still_detects()


def test_a_long_active_timeout():
    ends = np.arange(500, 510, 0.05)
    transfers = records(ends, start=START + ends - 1800, packets=20_000, bytes=28_000_000)
    Timeline().play(600, extra=[transfers]).still_detects()


@pytest.mark.parametrize("exporters", [(0,), (0, 1)])
def test_a_backlog_sent_in_bulk(exporters):
    def delay(batch):
        rows = batch.rows
        late = np.isin(rows["exporter"], exporters) & (seconds(batch) < 460)
        shift = START + 460.5 - rows["end"][late]
        rows["start"][late] += shift
        rows["end"][late] += shift

    Timeline().play(400).play(520, delay).still_detects()


def test_sflow_mixed_with_ipfix_of_a_minute():
    ipfix = generator(active_timeout=60, exporters=1, sampling_rate=1000, records_per_second=60)

    def mix(batch):
        batch.rows["start"] = batch.rows["end"]
        slow = ipfix.flows(batch.rows["end"][0], batch.rows["end"][-1])
        return FlowBatch.join([batch, FlowBatch(slow.rows, ("ipfix",))])

    Timeline(generator(active_timeout=0.1, seed=0)).play(800, mix).still_detects(mix)


@pytest.mark.parametrize("standby", [1, 2])
def test_traffic_failing_over(standby):
    def fail_over(batch):
        batch.rows["exporter"][batch.rows["exporter"] == 0] = standby
        return FlowBatch(batch.rows, (*batch.exporters, "standby"))

    Timeline().play(400).play(750, fail_over).still_detects(fail_over)


def inbound_only(batch):
    return batch.select(batch.rows["dst_lo"] >> 16 & 0xFFFF == 0xC612)


def no_flags(batch):
    batch.rows["tcp_flags"] = 0


def no_ports(batch):
    batch.rows["src_port"] = batch.rows["dst_port"] = 0


def addresses_only(batch):
    no_flags(batch), no_ports(batch), batch.rows["proto"].fill(0)


@pytest.mark.parametrize("strip", [inbound_only, no_flags, no_ports, addresses_only])
def test_a_poor_feed_still_names_the_prefixes(strip):
    timeline = Timeline()
    timeline.launch("syn_flood", 500, 20, HOST, strength=0.1)
    timeline.launch("carpet", 540, 20, CARPET, strength=0.1)
    timeline.launch("speed_test", 450)
    assert timeline.play(600, strip).named == [
        (str(CARPET), "in", "surge"),
        (str(HOST), "in", "surge"),
    ]
