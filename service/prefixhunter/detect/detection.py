"""A detection and its evidence, as the API, webhooks and `replay` publish them."""

from datetime import datetime
from typing import Literal

from pydantic import Field

from prefixhunter.detect.settings import Direction
from prefixhunter.model import Frozen, Network

Kind = Literal["surge", "drop", "shape", "burst"]
Severity = Literal["info", "warning", "critical"]
SEVERITY_RANK: dict[Severity, int] = {"info": 0, "warning": 1, "critical": 2}


class Rates(Frozen):
    """Bits and packets are scaled by the sampling rate; flows are as reported."""

    bits_per_second: float = 0
    packets_per_second: float = 0
    flows_per_second: float = 0


class Share(Frozen):
    """A prefix, address, port, exporter or interface, and its share of the packets."""

    name: str
    share: float


class VectorRates(Frozen):
    """One vector's traffic at a prefix."""

    vector: str
    observed: Rates
    expected: Rates


class WalkStep(Frozen):
    """One move of a TASKS walk, and the test that led to it."""

    prefix: Network
    move: Literal["start", "down", "up", "stop"]
    distance: float = 0
    """The Kolmogorov-Smirnov distance of this prefix's samples from its baseline."""
    share: float = 0
    """The share of the change that this prefix explains."""
    samples: int = 0


class PrefixChange(Frozen):
    at: datetime
    prefix: Network


class Evidence(Frozen):
    """Why a detection was raised. The lists of shares describe the anomalous vectors alone."""

    origin: Literal["traffic", "session"] = "traffic"
    """`session` is the finding of a collector that does its own probing."""
    trigger: Literal["watch", "patrol", "blatant", "ceiling", "hunter", "session"] = "watch"
    window_seconds: float = 0
    times_alarm_level: float = 0
    """The deviation, as a multiple of the calibrated level."""
    sampled_flows: int = 0
    """How many records the shares below rest on."""
    trusted_share: float = 0
    """The share of the packets that allow-listed exporters or authenticated senders reported."""
    by_vector: tuple[VectorRates, ...] = ()
    """Every vector with traffic at the prefix, anomalous or not."""
    peers: int = 0
    """Distinct remote hosts among the sampled flows."""
    top_remote_prefixes: tuple[Share, ...] = ()
    top_remote_ports: tuple[Share, ...] = ()
    top_local_ports: tuple[Share, ...] = ()
    top_protocols: tuple[Share, ...] = ()
    top_hosts: tuple[Share, ...] = ()
    """Inside addresses; in IPv6 too they are whole addresses."""
    exporters: tuple[Share, ...] = ()
    interfaces: tuple[Share, ...] = ()
    """Ingress interfaces, as `exporter#index`."""
    walk: tuple[WalkStep, ...] = ()
    prefix_changes: tuple[PrefixChange, ...] = ()


class Rule(Frozen):
    """The filter that would stop a surge."""

    type: Literal["blackhole", "flowspec"]
    prefix: Network
    text: str
    """In ExaBGP's syntax, without the verb."""
    attack_share: float
    normal_share: float
    """The share of the prefix's normal traffic that the rule would cut too."""


class Action(Frozen):
    """Something done about a detection."""

    at: datetime
    action: str
    who: str
    why: str = ""


class Detection(Frozen):
    id: str
    prefix: Network
    network: Network | None = None
    """The widest monitored prefix around it."""
    name: str | None = None
    direction: Direction
    kind: Kind
    severity: Severity
    """The highest that it reached. Anything above `info` is an alarm."""
    vectors: tuple[str, ...] = ()
    started_at: datetime
    detected_at: datetime
    ended_at: datetime | None = None
    end_reason: Literal["subsided", "accepted", "merged", "expected", "unmonitored"] | None = None
    merged_into: str | None = None
    observed: Rates = Rates()
    """At its height."""
    expected: Rates = Rates()
    summary: str
    evidence: Evidence = Evidence()
    rule: Rule | None = None
    acknowledged: bool = False
    actions: tuple[Action, ...] = ()

    @property
    def is_alarm(self) -> bool:
        return self.severity != "info"


class Point(Frozen):
    """The traffic of a prefix over one sample, and the range in which packets were expected."""

    at: datetime
    observed: Rates
    expected: Rates
    low_packets_per_second: float
    high_packets_per_second: float


class Flow(Frozen):
    """A sampled flow, seen from the inside. Packets and bytes are scaled."""

    at: datetime
    direction: Direction
    local_addr: str
    remote_addr: str
    """An IPv6 peer is given as its /64."""
    local_port: int
    remote_port: int
    proto: int
    tcp_flags: int
    packets: float
    bytes: float
    exporter: str


class History(Frozen):
    """What a post-mortem needs beside the detection. Both lists are bounded."""

    series: tuple[Point, ...] = ()
    """From the lead-in on, at a resolution that coarsens as the incident lasts."""
    flows: tuple[Flow, ...] = ()


class Event(Frozen):
    """A detection in a new state. `updated` refreshes its figures and is no news to a person."""

    number: int
    type: Literal["opened", "changed", "updated", "ended"]
    at: datetime
    detection: Detection
    history: History | None = Field(None, exclude=True)
