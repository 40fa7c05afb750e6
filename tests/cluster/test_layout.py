"""Dealing cells to the engines, and carrying them there."""

from collections import Counter
from ipaddress import ip_network
from itertools import count

import numpy as np
import pytest

from prefixhunter.cluster.layout import TOP, TOP_CELLS_PER_STEP, Layout
from prefixhunter.cluster.leases import HEAD, assign
from prefixhunter.cluster.parcels import Parcel
from prefixhunter.cluster.watermark import Watermark
from prefixhunter.detect.settings import DetectionSettings
from prefixhunter.flows.leaves import Node
from prefixhunter.flows.reduce import Reducer
from prefixhunter.flows.summary import Summary
from prefixhunter.simulate.settings import TrafficSettings
from prefixhunter.simulate.traffic import Traffic

NETWORKS = [*map(ip_network, ("10.0.0.0/9", "192.0.2.0/24", "198.18.0.0/16", "2001:db8::/32"))]


@pytest.fixture(scope="module")
def summary():
    traffic = Traffic(TrafficSettings(networks=NETWORKS, hosts=3000, records_per_second=60_000))
    return Reducer(DetectionSettings(networks=NETWORKS)).reduce(traffic.flows(1.8e9, 1.8e9 + 0.5))


def sums(cells, blocks):
    found = Counter()
    for block in blocks:
        inside = cells[(cells["leaf"] >= block.first) & (cells["leaf"] <= block.last)]
        for *key, packets in inside[["step", "direction", "vector", "packets"]].tolist():
            found[block, *key] += packets
    return found


def test_each_cell_goes_to_the_shard_of_its_block_and_the_top_gets_exact_sums_of_fewer(summary):
    layout, cells = Layout(NETWORKS, 5), summary.cells
    dealt = layout.deal(cells, 1.0, steps=5)
    assert sum(len(dealt[shard]) for shard in layout.blocks) == len(cells)
    for shard, blocks in layout.blocks.items():
        assert sums(dealt[shard], blocks) == sums(cells, blocks) != {}
        assert sums(dealt[TOP], blocks) == sums(cells, blocks)
        assert layout.shards_of(blocks) == [shard]
    assert 5 * TOP_CELLS_PER_STEP <= len(dealt[TOP]) < len(cells) / 2


def test_another_prefix_moves_no_block_and_a_small_network_needs_one_shard():
    before, after = Layout(NETWORKS[2:], 8), Layout(NETWORKS, 8)
    assert all(set(own) <= set(after.blocks[shard]) for shard, own in before.blocks.items())
    assert {len(own) for own in Layout(NETWORKS[2:3], 8).blocks.values()} == {2}
    assert [*Layout(NETWORKS[1:2], 8).blocks.values()] == [[Node.of(NETWORKS[1])]]


def test_a_large_parcel_is_cut_to_fit_and_only_its_last_piece_moves_the_clock(summary):
    messages = [*Parcel("a", until=7, summary=summary).messages(count(1), 50_000)]
    pieces = [Parcel.unpack(message) for message in messages]
    assert max(map(len, messages)) <= 50_000 < sum(map(len, messages))
    assert [piece.until for piece in pieces] == [0] * (len(pieces) - 1) + [7]
    assert [p.number for p in pieces] == sorted({p.number for p in pieces})
    whole = Summary.join([piece.summary for piece in pieces])
    assert np.array_equal(whole.cells, summary.cells)
    assert np.array_equal(whole.heard, summary.heard)


def steps(timeline, step_seconds=None):
    """The watermark after each (broker's time, sender, until)."""
    watermark, numbers, found = Watermark(), count(1), []
    for at, sender, until in timeline:
        assert watermark.admits(Parcel(sender, next(numbers), until), at)
        watermark.move(at, 2, step_seconds)
        found.append(watermark.step)
    return found


def test_a_stalled_sender_holds_the_clock_no_longer_than_the_patience():
    both = [(at, sender, at) for at in (100, 101, 102) for sender in "ab"]
    alone = [(at, "a", at) for at in range(103, 107)]
    assert steps(both + alone)[-5:] == [102, 102, 102, 105, 106]


def test_after_a_stall_of_the_broker_no_sender_is_left_behind():
    both = [(at, sender, at) for at in (100, 101, 102) for sender in "ab"]
    assert steps([*both, (110, "a", 110), (111, "b", 111)])[-2:] == [102, 110]


@pytest.mark.parametrize("error", [-3600, 3600])
def test_a_wrong_wall_clock_neither_stops_nor_rushes_the_stream(error):
    timeline = [(at, "a", at + error) for at in range(10_000, 10_010)]
    assert abs(steps(timeline, step_seconds=1)[-1] - 10_009) == 2


@pytest.mark.parametrize("detectors", [1, 2, 4, 9, 12])
def test_engines_are_spread_evenly(detectors):
    engines = (TOP, *"01234567")
    owners = assign(engines, frozenset(f"node{n}" for n in range(detectors)))
    loads = Counter(owners[engine] for engine in engines)
    assert len(loads) == min(detectors, 9)
    assert max(loads.values()) - min(loads.values()) <= 1
    assert HEAD in owners
