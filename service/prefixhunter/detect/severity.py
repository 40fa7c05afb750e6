"""How grave a change is, and the sentence that says so."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from prefixhunter.detect.detection import Detection, Kind, Rates, Severity
from prefixhunter.detect.readings import Values
from prefixhunter.detect.settings import DetectionSettings
from prefixhunter.flows.vectors import VECTOR_INDEX, VECTORS, vector_of
from prefixhunter.tree.layout import BYTES, FLOWS, PACKETS

WARNING_SHARE = 0.1
"""Of the critical size."""
LASTING_SECONDS, LASTING_PER_SECOND, LASTING_FLOWS_PER_TICK = 10, 20, 300
"""A smaller surge is an alarm once it has lasted, unless it is as slight as someone's ping."""
FEW_FLOWS = 3
"""A rise of fewer flows a tick must last too, unless it is of critical size."""
CRITICAL_PACKETS_PER_SECOND, CRITICAL_BITS_PER_SECOND = 10_000, 100e6
ORDINARY_RATIO, ORDINARY_SECONDS = 1.3, 180
"""A surge that looks ordinary is an alarm from this multiple of its level, or once it has lasted
this long."""
CLIENT_RATIO = 6.0
"""And from this, if the hosts are the clients: browsing swings tenfold within a minute."""
SURE_SHAPE_RATIO, SURE_SHAPE_TICKS = 1.6, 32
TRANSFER_FACTOR = 25
"""A few ordinary connections are a transfer, and no alarm, up to this many times those sizes."""
TUNNEL_FACTOR, TUNNEL_SHARE, SWARM_SHARE = 2, 0.005, 0.04
"""Likewise for a tunnel, or a file sharer, that usually carries this share of the rise."""
ORDINARY_FACTOR = 10
"""Traffic that looks ordinary is critical from this many times those sizes."""
OVERWHELMING_FACTOR = 100
"""No one host ordinarily receives this many times those sizes, and answers nothing."""
IDLE_SHARE = 0.02
"""A prefix that used to carry less than this share of what it does now was idle."""

_BULK = np.array([vector.bulk for vector in VECTORS])
_EVERY_VECTOR = np.ones(len(VECTORS), bool)
_TUNNELS = [VECTOR_INDEX["udp_large"], VECTOR_INDEX["other_protocols"]]
_SWARMS = [VECTOR_INDEX["udp_large"], VECTOR_INDEX["udp_small"]]
_TALK = [
    VECTOR_INDEX[name]
    for name in ("tcp_small", "reflection", "udp_small", "udp_large", "other_protocols")
]


class Change(NamedTuple):
    """Counts per tick at a prefix, by [vector, metric]."""

    observed: Values
    expected: Values
    answering_packets: float
    """The rise in the other direction."""
    notable: NDArray[np.bool_] = _EVERY_VECTOR
    """The vectors whose rise is more than noise."""
    partial: bool = False
    """The counts are of a tick that has not ended."""

    @property
    def rise(self) -> Values:
        return np.maximum(self.observed - self.expected, 0) * self.notable[:, None]

    @property
    def is_answered(self) -> bool:
        return bool(self.answering_packets >= 0.2 * self.rise[:, PACKETS].sum())

    def is_more_of(self, vectors: list[int], share: float) -> bool:
        """Whether the rise is in some vectors, of which this share of it is usual."""
        rise = self.rise[:, PACKETS]
        in_use = self.expected[vectors, PACKETS] > share * rise[vectors]
        return bool(rise[vectors] @ in_use > 0.8 * rise.sum())

    @property
    def looks_ordinary(self) -> bool:
        """Whether the rise is made of transfers, of a mix with transfers, or of conversations."""
        rise = self.rise
        total = np.maximum(rise.sum(axis=0), 1e-9)
        bulk = rise[_BULK].sum(axis=0) / total
        return bool(
            bulk[BYTES] >= 0.5
            or (bulk[FLOWS] >= 0.1 and np.count_nonzero(rise[:, FLOWS] >= 0.03 * total[FLOWS]) >= 3)
            or (
                self.is_answered
                and bulk[PACKETS] + rise[_TALK, PACKETS].sum() / total[PACKETS] >= 0.8
            )
        )


class Course(NamedTuple):
    """How a change has gone so far."""

    lasted: float
    """Seconds."""
    ratio: float
    """Its highest score, over the alarm level; infinite if a fixed rule found it."""
    scattered: bool
    """Whether no one inside port, and no one remote prefix, has most of it."""
    few: bool
    """Whether a handful of connections have most of it."""
    one_host: bool
    inbound: bool


def severity_of(
    kind: Kind, change: Change, course: Course, settings: DetectionSettings
) -> Severity:
    """See "Severity" in docs/detection.md."""
    lasted, ratio = course.lasted, course.ratio
    observed, expected = change.observed.sum(axis=0), change.expected.sum(axis=0)
    size = {"surge": change.rise.sum(axis=0), "drop": expected - observed}.get(kind, expected)
    packets, bits = size[PACKETS] / settings.tick, 8 * size[BYTES] / settings.tick
    minimums = [(packets, settings.min_packets_per_second), (bits, settings.min_bits_per_second)]
    if any(least for _, least in minimums) and all(x < least or not least for x, least in minimums):
        return "info"
    times = max(packets / CRITICAL_PACKETS_PER_SECOND, bits / CRITICAL_BITS_PER_SECOND)
    many_flows = size[FLOWS] >= LASTING_FLOWS_PER_TICK
    if kind == "drop":
        return "critical" if times >= 1 and observed[FLOWS] <= 0.1 * expected[FLOWS] else "warning"
    if kind == "shape":
        sure = ratio >= SURE_SHAPE_RATIO or lasted >= SURE_SHAPE_TICKS * settings.tick
        return "warning" if sure and (many_flows or packets >= LASTING_PER_SECOND) else "info"

    ordinary = change.looks_ordinary
    if _is_harmless(change, course, times):
        return "info"
    if times < WARNING_SHARE:
        rate = size[FLOWS] / settings.tick if ordinary else max(packets, bits / 8000)
        matters = many_flows or rate >= LASTING_PER_SECOND
        return "warning" if matters and lasted >= LASTING_SECONDS else "info"
    if times < 1 and size[FLOWS] < FEW_FLOWS and lasted < LASTING_SECONDS:
        return "info"
    overwhelmed = course.one_host and course.inbound and not change.is_answered
    if ordinary and not (overwhelmed and times >= OVERWHELMING_FACTOR):
        was_idle = expected[PACKETS:].sum() < IDLE_SHARE * observed[PACKETS:].sum()
        times = 0 if was_idle else times / ORDINARY_FACTOR
    return "critical" if times >= 1 else "warning"


def _is_harmless(change: Change, course: Course, times: float) -> bool:
    """Whether a surge of `times` the critical size is most likely its hosts' own doing."""
    client = course.scattered and course.ratio < CLIENT_RATIO
    if not change.looks_ordinary:
        tunnel = course.few and change.is_more_of(_TUNNELS, TUNNEL_SHARE)
        swarm = client and course.one_host and change.is_more_of(_SWARMS, SWARM_SHARE)
        return (tunnel or swarm) and times < TUNNEL_FACTOR
    return (
        (course.few and times < TRANSFER_FACTOR)
        or (client and change.is_answered and times < ORDINARY_FACTOR)
        or (course.ratio == np.inf and course.lasted < 3 and times < ORDINARY_FACTOR)
        or (course.ratio < ORDINARY_RATIO and course.lasted < ORDINARY_SECONDS)
    )


def _amount(value: float, unit: str) -> str:
    for size, prefix in ((1e12, "T"), (1e9, "G"), (1e6, "M"), (1e3, "k")):
        if value >= 0.9995 * size:
            return f"{value / size:.3g} {prefix}{unit}"
    return f"{value:.3g} {unit}"


def _traffic(rates: Rates) -> str:
    return f"{_amount(rates.bits_per_second, 'b/s')} and {_amount(rates.packets_per_second, 'pps')}"


def _label(vector: str) -> str:
    service, _, rest = vector.partition("_")
    return f"{service.upper()} reflection" if rest == "reflection" else vector_of(vector).label


def sentence(detection: Detection, partial: bool) -> str:
    """What the person on call reads first."""
    where = f"{detection.prefix}" + (f" ({detection.name})" if detection.name else "")
    inbound = detection.direction == "in"
    now, usual = _traffic(detection.observed), _traffic(detection.expected)
    if detection.kind == "surge":
        what = " and ".join(map(_label, detection.vectors[:3]))
        count = detection.evidence.peers
        peers = (
            f" {'from' if inbound else 'to'} {count:,} {'peer' if count == 1 else 'or more peers'}"
        )
        now = f"at least {now}" if partial else now
        verb = "receiving" if inbound else "sending"
        text = f"{where} is {verb} {what}{peers if count else ''}: {now}, against {usual} expected"
    elif detection.kind == "drop":
        text = f"Traffic {'to' if inbound else 'from'} {where} fell to {now}, from {usual} expected"
    else:
        side = "to" if inbound else "from"
        text = (
            f"Traffic {side} {where} changed its pattern, though its level is still about {usual}"
        )
    if detection.end_reason == "accepted":
        text += "; it has lasted, and is now taken as normal"
    return text + "."
