"""The real engine, fed only the traffic that the real GoBGP's table would let through."""

from concurrent.futures import Future
from ipaddress import ip_network

import numpy as np

from prefixhunter.detect.settings import DetectionSettings
from prefixhunter.engine import Engine
from prefixhunter.flows.batch import V4_MAPPED
from prefixhunter.flows.reduce import Reducer
from prefixhunter.outputs.mitigation.mitigator import Mitigator
from prefixhunter.outputs.options import MitigationSettings
from prefixhunter.simulate.settings import TrafficSettings
from prefixhunter.simulate.traffic import Traffic
from prefixhunter.store.incidents import DetectionFilter
from tests.outputs.rigs import T0

NETWORKS = [ip_network("198.18.0.0/20")]
FLOOD_AT, FLOOD_SECONDS, HOLD_SECONDS = T0 + 400, 300, 60


class Inline:
    """Answers for the engine at once, on the caller's thread."""

    def __init__(self, engine, store):
        self._engine, self._store = engine, store

    def query(self, question):
        answer = Future()
        answer.set_result(question(self._engine))
        return answer

    def command(self, order):
        answer = self.query(order)
        self._store.record(answer.result())
        return answer


def test_a_blackhole_that_hides_the_flood_does_not_flap(store, gobgp, exabgp, until):
    traffic = Traffic(TrafficSettings(networks=NETWORKS, hosts=200, records_per_second=200))
    before = traffic.flows(T0, T0 + 60).rows["dst_lo"]
    hosts, counts = np.unique(before[before >> 12 == (V4_MAPPED + 0xC6120000) >> 12], False, 0, 1)
    victim = int(hosts[counts.argmax()])  # the busiest host, whose silence would be noticed
    prefix = ip_network(victim - V4_MAPPED)
    traffic.launch("ntp_reflection", FLOOD_AT, FLOOD_SECONDS, prefix)

    detection = DetectionSettings(networks=NETWORKS)
    engine, reducer, now = Engine(detection), Reducer(detection), T0
    settings = MitigationSettings(
        mode="automatic",
        exabgp={"pipe": exabgp.pipe, "rules": ["blackhole"]},
        max_normal_share=1,
        hold_seconds=HOLD_SECONDS,
    )
    mitigator = Mitigator(settings, NETWORKS, store, Inline(engine, store), lambda: now)
    mitigator.load()
    routes, blackholed, changes = mitigator.reconcilers["exabgp"], False, []
    routes.start()
    for now, batch in traffic.batches(T0, FLOOD_AT + 560, 1):
        batch.rows["trusted"] = True
        if blackholed:
            batch = batch.select(
                (batch.rows["dst_lo"] != victim) & (batch.rows["src_lo"] != victim)
            )
        engine.ingest(reducer.reduce(batch))
        store.record(engine.advance(now))
        mitigator.step()
        if any(m.state == "active" for m in mitigator.mitigations()) != blackholed:
            blackholed = not blackholed
            table = [str(prefix)] if blackholed else []
            until(lambda table=table: list(gobgp.routes("ipv4") or ()) == table)
            changes.append(now - FLOOD_AT)
    routes.stop(10)

    announced, withdrawn = np.array(changes).reshape(-1, 2).T
    assert list(withdrawn - announced) == [HOLD_SECONDS, 2 * HOLD_SECONDS, 4 * HOLD_SECONDS]
    assert max(announced - [0, *withdrawn[:-1]]) <= 10  # seconds of flood that came through
    [incident] = store.page(DetectionFilter(min_severity="warning", prefix=prefix)).detections
    assert incident.prefix == prefix and incident.ended_at
    assert [a.action for a in incident.actions] == ["mitigation active", "mitigation released"] * 3
