"""Plays generated traffic into an engine. Times are seconds from the timeline's start."""

from ipaddress import ip_network

import numpy as np

from prefixhunter.detect.settings import DetectionSettings
from prefixhunter.engine import Engine
from prefixhunter.flows.batch import V4_MAPPED, FlowBatch
from prefixhunter.flows.reduce import Reducer
from prefixhunter.flows.vectors import ACK, TCP
from prefixhunter.simulate.settings import TrafficSettings
from prefixhunter.simulate.traffic import Traffic

START = 1_767_268_800
NETWORK = ip_network("198.18.0.0/16")
HOST = ip_network("198.18.77.7/32")
CARPET = ip_network("198.18.4.0/22")


def generator(**changes):
    usual = {"networks": [NETWORK], "hosts": 300, "records_per_second": 200, "exporters": 2}
    return Traffic(TrafficSettings(**usual | changes))


def records(times, host=HOST, **columns):
    """Inbound full-sized TCP packets from many peers, unless `columns` say otherwise."""
    batch, rng = FlowBatch.blank(len(times), generator().exporters), np.random.default_rng(0)
    usual = {
        "start": START + times,
        "end": START + times,
        "dst_lo": V4_MAPPED + int(host.network_address),
        "src_lo": V4_MAPPED + rng.integers(11 << 24, 99 << 24, len(times)),
        "src_port": rng.integers(1024, 65536, len(times)),
        "dst_port": 443,
        "proto": TCP,
        "tcp_flags": ACK,
        "packets": 1,
        "bytes": 1400,
        "sampling_rate": 100,
    }
    for name, value in (usual | columns).items():
        batch.rows[name] = value
    return batch


def seconds(batch):
    return batch.rows["end"] - START


class Timeline:
    def __init__(self, traffic=None, **settings):
        self.traffic = traffic or generator()
        self.settings = DetectionSettings(**{"networks": [NETWORK], **settings})
        self.engine = Engine(self.settings)
        self.now = 0
        self.events = []

    def launch(self, name, at, seconds=None, prefix=None, strength=1):
        return self.traffic.launch(name, START + at, seconds, prefix, strength)

    def play(self, until, alter=None, extra=()):
        """`alter` may change the generator's records, or return others in their place."""
        batch = self.traffic.flows(START + self.now, START + until)
        batch = batch.select(np.arange(len(batch)))
        if alter and (other := alter(batch)) is not None:
            batch = other
        return self.feed(FlowBatch.join([batch, *extra]), until)

    def feed(self, batch, until):
        self.engine.ingest(Reducer(self.settings).reduce(batch))
        self.events += self.engine.advance(START + until)
        self.now = until
        return self

    @property
    def detections(self):
        return list({event.detection.id: event.detection for event in self.events}.values())

    @property
    def alarms(self):
        return [detection for detection in self.detections if detection.is_alarm]

    @property
    def named(self):
        return sorted((str(d.prefix), d.direction, d.kind) for d in self.alarms)

    def still_detects(self, alter=None):
        """For a case that must raise no alarm: it has not made the detector deaf either."""
        assert self.named == []
        self.launch("syn_flood", self.now + 1, 20, HOST, strength=0.1)
        assert self.play(self.now + 25, alter).named == [(str(HOST), "in", "surge")]
