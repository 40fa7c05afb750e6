"""A prefix with very many series is scanned, which must give what a descent gives."""

from ipaddress import ip_network

import numpy as np
import pytest

from prefixhunter.flows.leaves import Node
from prefixhunter.playback import Playback
from prefixhunter.settings import load
from prefixhunter.simulate.traffic import Traffic
from prefixhunter.tree import series
from prefixhunter.tree.layout import PACKETS, lanes_of

START = 1_767_225_600


@pytest.fixture(scope="module")
def tree():
    traffic = Traffic()
    settings = load(None, {"networks": traffic.settings.networks})
    playback = Playback(settings.detection, settings.wire)
    playback.feed(traffic.flows(START, START + 10))
    return playback.engine.traffic.tree


@pytest.mark.parametrize("prefix", ["198.18.0.0/16", "198.18.128.0/17", "2001:db8:100::/40"])
def test_a_scan_finds_the_same_series_as_a_descent(tree, prefix, monkeypatch):
    node, lanes, found = Node.of(ip_network(prefix)), lanes_of(0), []
    for scanning in (False, True):
        monkeypatch.setattr(tree, "_are_many", lambda _, scanning=scanning: scanning)
        found.append([sorted(tree.below(node, lanes)), sorted(tree.cover(node, lanes, 0))])
    assert found[0] == found[1] and all(found[0])


def test_of_too_many_hosts_the_busiest_is_kept(tree, monkeypatch):
    node, lanes = Node.of(ip_network("198.18.0.0/16")), lanes_of(0)
    every = tree.hosts(node, lanes)
    monkeypatch.setattr(series, "MOST_HOSTS", 256)
    some = tree.hosts(node, lanes)
    assert len(some) <= 260 < len(every) and np.isin(some, every).all()
    assert every[tree.samples[every, :, PACKETS].sum(axis=1).argmax()] in some
