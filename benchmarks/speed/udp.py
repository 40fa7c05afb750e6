"""NetFlow, IPFIX and sFlow: CPU time per record, the highest rate, and the API under load."""

import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from benchmarks.speed.contenders import Detector, FastNetMon, NotMeasured, Prefixhunter
from benchmarks.speed.report import Result
from benchmarks.speed.sender import Sender
from benchmarks.speed.workloads import WORKLOADS, for_protocol, network, realistic
from prefixhunter.flows.batch import FlowBatch
from prefixhunter.simulate.datagrams import Protocol

USUAL_RATE, MEETING_RATE = 200_000, 700_000
FLAT_OUT = 1e9
LEAD_SECONDS, TRIAL_SECONDS = 0.2, 2
TURNS, TURN_LEAD_SECONDS = 3, 1
"""The lead-in is a tick, so that each turn pays for closing one whole tick at its rate."""
CATCH_UP_SECONDS = 0.2
"""A rate is sustained if nothing is lost and no backlog outlasts the sending by more than this."""
SENDER_LAG = 0.97
LEARNING_SECONDS = 310
NAMES = {"netflow5": "NetFlow v5", "netflow9": "NetFlow v9", "ipfix": "IPFIX", "sflow": "sFlow"}


class Case(NamedTuple):
    protocol: Protocol
    length: int
    workload: str
    exporters: int

    @property
    def key(self) -> str:
        return f"{self.protocol}/{self.length}/{self.workload}/{self.exporters}"

    @property
    def senders(self) -> str:
        return "1 exporter" if self.exporters == 1 else f"{self.exporters} exporters"

    def __str__(self) -> str:
        return f"{NAMES[self.protocol]}, /{self.length}, {self.workload}, {self.senders}"

    def batch(self) -> FlowBatch:
        return for_protocol(WORKLOADS[self.workload](self.length, self.exporters), self.protocol)


class Trial(NamedTuple):
    rate: float
    """As sent, in records a second."""
    counted_rate: float
    """Allowing for the time that a backlog took."""
    lost_share: float
    cores: float
    kept_up: bool

    @property
    def per_cpu_second(self) -> float:
        return self.rate * (1 - self.lost_share) / self.cores


class Rig:
    """A running detector, and a sender aimed at it."""

    def __init__(self, detector: Detector, batch: FlowBatch, protocol: Protocol) -> None:
        self.detector = detector
        self.sender = Sender(batch, protocol, detector.udp_port(protocol))
        self.counted = 0

    def trial(
        self, rate: float, seconds: float = TRIAL_SECONDS, lead: float = LEAD_SECONDS
    ) -> Trial:
        """CPU time is taken in the steady state: after a lead-in, and before the sending stops."""
        detector, before = self.detector, self.counted
        early = self.sender.send(rate, lead)
        cpu = detector.cpu_seconds()
        measured = self.sender.send(rate, seconds)
        cpu = detector.cpu_seconds() - cpu
        sent, counts = early + measured, [0]
        while len(counts) == 1 or counts[-2] < counts[-1] < sent or detector.is_behind():
            time.sleep(CATCH_UP_SECONDS)
            counts.append(detector.counted() - before)
        if not counts[-1]:
            raise NotMeasured(f"{detector.name} counted none of {sent:,} records")
        self.counted += counts[-1]
        times = lead + seconds + CATCH_UP_SECONDS * np.arange(len(counts) - 1)
        counted_rate, lost_share = float(max(counts[1:] / times)), 1 - counts[-1] / sent
        return Trial(measured / seconds, counted_rate, lost_share, cpu / seconds, counts[1] >= sent)

    def flat_out(self) -> float:
        """The rate at which it counts when it is sent too much, once it has met the hosts."""
        while True:
            trial = self.trial(FLAT_OUT, 1 - LEAD_SECONDS)
            if self.counted >= self.sender.records:
                return trial.counted_rate

    def highest_rate(self, steps: int) -> tuple[float, bool]:
        """The highest sustained rate found, and whether it is the sender's limit."""
        best, ceiling, rate = 0.0, float("inf"), self.flat_out()
        for step in range(steps + 8):
            if step >= steps and best:
                break
            if not (trial := self.trial(rate)).kept_up:
                trial = self.trial(rate)  # one stall of the machine would end the search low
            if trial.kept_up and trial.rate < SENDER_LAG * rate:
                return max(best, trial.rate), True
            best, ceiling = (trial.rate, ceiling) if trial.kept_up else (best, trial.rate)
            rate = min(1.4 * best, (best + ceiling) / 2) if best else 0.7 * ceiling
        if not best:
            raise NotMeasured(f"{self.detector.name} lost records even at {ceiling:,.0f} a second")
        return best, False


def _efficiency(what: str, ours: Trial, theirs: Trial) -> Result:
    losses = [
        f"{name} fell behind, and lost {trial.lost_share:.1%}"
        for name, trial in ((Prefixhunter.name, ours), (FastNetMon.name, theirs))
        if not trial.kept_up
    ]
    figures = ours.per_cpu_second / 1e6, theirs.per_cpu_second / 1e6
    note = "; ".join([f"at {theirs.rate:,.0f} records/s", *losses])
    return Result(what, "million records per CPU-second", *figures, FastNetMon.name, 2, note=note)


def _in_turns(rigs: list[Rig], rate: float) -> list[Trial]:
    """Each side's mean trial. A shared machine's speed drifts, so the sides take short turns."""
    turns = np.array(
        [[rig.trial(rate, 1, TURN_LEAD_SECONDS) for rig in rigs] for _ in range(TURNS)]
    )
    return [Trial(*mean[:-1], kept_up=mean[-1] == 1) for mean in turns.mean(axis=0).tolist()]


def cpu(case: Case) -> Iterator[Result]:
    networks, batch = [network(case.length)], case.batch()
    with FastNetMon(networks) as theirs, Prefixhunter(networks) as ours:
        rigs = [Rig(detector, batch, case.protocol) for detector in (ours, theirs)]
        for rig in rigs:
            while rig.counted < rig.sender.records:  # to meet the hosts
                rig.trial(MEETING_RATE, rig.sender.records / MEETING_RATE)
        yield _efficiency(f"{case}: 200,000/s", *_in_turns(rigs, USUAL_RATE))
        rate = 0.7 * min(rig.flat_out() for rig in rigs)
        for _ in range(4):
            if all(rig.trial(rate, 1).kept_up for rig in rigs):
                break
            rate *= 0.7
        yield _efficiency(f"{case}: highest common rate", *_in_turns(rigs, rate))


def lossless(case: Case) -> Iterator[Result]:
    rates = []
    for rival in (FastNetMon, Prefixhunter):
        with rival([network(case.length)]) as detector:
            rates.append(Rig(detector, case.batch(), case.protocol).highest_rate(steps=4))
    (theirs, _), (ours, at_limit) = rates
    yield Result(
        f"Highest rate without loss: {case}", "million records/s", ours / 1e6, theirs / 1e6,
        FastNetMon.name, min(2, ours / theirs) if at_limit else 2,
        note="the sender's limit" * at_limit,
    )  # fmt: skip


def after_learning() -> Iterator[Result]:
    """The other rows are over before learning is. This one shows whether that flatters them."""
    case = Case("netflow9", 16, "realistic", 1)
    batch, networks = realistic(case.length, case.exporters), [network(case.length)]

    def past() -> Iterator[FlowBatch]:
        durations, began = batch.rows["end"] - batch.rows["start"], time.time() - LEARNING_SECONDS
        for second in range(LEARNING_SECONDS):
            which = (second * USUAL_RATE + np.arange(USUAL_RATE)) % len(batch)
            part = batch.select(which)
            part.rows["end"] = began + second + np.arange(USUAL_RATE) / USUAL_RATE
            part.rows["start"] = part.rows["end"] - durations[which]
            yield part

    trials = []
    for detector in (FastNetMon(networks), Prefixhunter(networks).learn(past())):
        with detector:
            rig = Rig(detector, batch, case.protocol)
            rig.trial(USUAL_RATE)
            trials.append(rig.trial(USUAL_RATE, 4))
    yield _efficiency(f"{case}: 200,000/s, after learning", *reversed(trials))


def api_latency(exporters: int) -> Iterator[Result]:
    case, seconds = Case("netflow9", 16, "realistic", exporters), 8
    with Prefixhunter([network(case.length)]) as ours, ThreadPoolExecutor(1) as pool:
        rig = Rig(ours, case.batch(), case.protocol)
        highest, _ = rig.highest_rate(steps=2)
        load = pool.submit(rig.sender.send, highest / 2, seconds)
        delays: dict[str, list[float]] = {"/v1/suspect": [], "/metrics": []}
        while not load.done():
            for path, taken in delays.items():
                began = time.perf_counter()
                ours.http.get(path).raise_for_status()
                taken.append(1000 * (time.perf_counter() - began))
                time.sleep(0.01)
    for path, taken in delays.items():
        yield Result(
            f"{path} under half the highest load, {case.senders}", "ms, 99th percentile",
            float(np.percentile(taken, 99)), 50, "limit", less_is_better=True,
            note=f"{len(taken)} requests at {load.result() / seconds:,.0f} records/s",
        )  # fmt: skip
