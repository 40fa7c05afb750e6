"""The filter that would stop a surge, and what it would cost, from a detection's evidence."""

from collections.abc import Iterable, Sequence
from ipaddress import ip_network

from prefixhunter.detect.detection import Detection, Rule, Share
from prefixhunter.flows.vectors import (
    ICMP,
    ICMPV6,
    REFLECTORS,
    SMALL_PACKET_BYTES,
    TCP,
    UDP,
    VECTORS,
    vector_of,
)

DOMINANT = 0.9
"""One address or port stands for the attack if it takes this share of the packets."""

DISCARD_NEXT_HOPS = {4: "192.0.2.1", 6: "100::1"}  # by convention, and RFC 6666
BLACKHOLE_COMMUNITY = "65535:666"  # RFC 7999

ALL_TCP = ("syn", "syn_ack", "tcp_small", "tcp_large")
SMALL, LARGE = f"packet-length <{SMALL_PACKET_BYTES}", f"packet-length >={SMALL_PACKET_BYTES}"
MATCHES: dict[str, tuple[tuple[str, ...], tuple[str, ...]]] = {
    # The Flowspec terms for a vector, and the vectors whose normal traffic they would cut.
    # No connection survives without its handshake or its acknowledgements, few as those are.
    "fragments": (("fragment is-fragment",), ("fragments",)),
    "syn": (("tcp-flags [ syn&!ack ]",), ALL_TCP),
    "syn_ack": (("tcp-flags [ syn&ack ]",), ALL_TCP),
    "tcp_small": ((SMALL,), ALL_TCP),
    "tcp_large": ((LARGE,), ALL_TCP),
    "reflection": ((), ("reflection",)),
    "quic": (("source-port =443",), ("quic",)),
    "udp_small": ((SMALL,), ("udp_small", "reflection", "quic")),
    "udp_large": ((LARGE,), ("udp_large", "reflection", "quic")),
    "icmp": ((), ("icmp",)),
    "other_protocols": ((), ("other_protocols",)),
}


def suggest(detection: Detection) -> Rule | None:
    """Flowspec, unless it would miss much of an attack on one address."""
    narrow = flowspec(detection)
    blunt = blackhole(detection) if detection.direction == "in" else None
    if narrow and blunt:
        return narrow if narrow.attack_share >= DOMINANT else blunt
    return narrow or blunt


def blackhole(
    detection: Detection,
    next_hop: str | None = None,
    communities: Sequence[str] = (BLACKHOLE_COMMUNITY,),
) -> Rule | None:
    """A route that discards everything sent to the one address concerned. None for a carpet."""
    prefix, share = detection.prefix, 1.0
    if detection.kind != "surge" or prefix.prefixlen < (32 if prefix.version == 4 else 64):
        return None
    if prefix.version == 6:
        hosts = detection.evidence.top_hosts
        if not hosts or hosts[0].share < DOMINANT:
            return None
        prefix, share = ip_network(hosts[0].name), hosts[0].share
    text = f"route {prefix} next-hop {next_hop or DISCARD_NEXT_HOPS[prefix.version]}"
    if communities:
        text += f" community [{' '.join(communities)}]"
    cut = _normal_share(detection, (vector.name for vector in VECTORS))
    return Rule(type="blackhole", prefix=prefix, text=text, attack_share=share, normal_share=cut)


def flowspec(detection: Detection) -> Rule | None:
    """One discarding route, on a line of its own, for each vector that can be matched."""
    if detection.kind != "surge":
        return None
    excess = dict.fromkeys((vector_of(name).name for name in detection.vectors), 0.0)
    for rates in detection.evidence.by_vector:
        if (name := vector_of(rates.vector).name) in excess:
            above = rates.observed.packets_per_second - rates.expected.packets_per_second
            excess[name] += max(above, 0)
    side = "destination" if detection.direction == "in" else "source"
    lines, cut, stopped = [], set[str](), 0.0
    for name, packets in sorted(excess.items()):
        if packets and (match := _match(detection, name, alone=len(excess) == 1)):
            terms = "; ".join([f"{side} {detection.prefix}", *match[0]])
            lines.append(f"flow route {{ match {{ {terms}; }} then {{ discard; }} }}")
            cut.update(MATCHES[name][1])
            stopped += packets * match[1]
    if not lines:
        return None
    return Rule(
        type="flowspec",
        prefix=detection.prefix,
        text="\n".join(lines),
        attack_share=stopped / sum(excess.values()),
        normal_share=_normal_share(detection, cut),
    )


def has_baseline(detection: Detection) -> bool:
    """Whether the evidence says what is normal. If not, any rule might cut all of it."""
    return bool(detection.evidence.by_vector) and detection.evidence.trigger != "blatant"


def normal_packets(detection: Detection) -> dict[str, float]:
    """Packets per second by vector. What is seen outside the attack's vectors is normal too."""
    attacking = {vector_of(name).name for name in detection.vectors}
    normal: dict[str, float] = {}
    for rates in detection.evidence.by_vector:
        name = vector_of(rates.vector).name
        seen = 0 if name in attacking else rates.observed.packets_per_second
        normal[name] = normal.get(name, 0) + max(rates.expected.packets_per_second, seen)
    return normal


def _normal_share(detection: Detection, cut: Iterable[str]) -> float:
    """An upper bound: baselines are kept by vector, so a narrower port earns no credit."""
    if not has_baseline(detection):
        return 1
    normal = normal_packets(detection)
    total = sum(normal.values())
    return min(sum(normal.get(name, 0) for name in cut) / total, 1) if total else 0


def _match(detection: Detection, name: str, alone: bool) -> tuple[list[str], float] | None:
    """The terms that pick out a vector, and the share of its packets that they match."""
    if name not in MATCHES:
        return None
    evidence, inbound = detection.evidence, detection.direction == "in"
    sources, targets = evidence.top_remote_ports, evidence.top_local_ports
    if not inbound:
        sources, targets = targets, sources
    protos, terms, share = vector_of(name).protos or (), list(MATCHES[name][0]), 1.0
    if name == "icmp":
        protos = (ICMP if detection.prefix.version == 4 else ICMPV6,)
    elif name == "other_protocols":
        seen = _numbers(evidence.top_protocols)
        protos = tuple(sorted(seen.keys() - {0, ICMP, TCP, UDP, ICMPV6}))
        if not protos:
            return None
    elif name == "reflection":
        seen = {port: part for port, part in _numbers(sources).items() if port in REFLECTORS}
        named = [p for p, word in REFLECTORS.items() if f"{word}_reflection" in detection.vectors]
        if not (ports := named or sorted(seen)):
            return None
        terms.append(f"source-port {_any_of(ports)}")
        share = sum(seen.get(port, 0) for port in ports) / sum(seen.values()) if seen else 1
    elif alone and protos:
        for port, part in _numbers(targets).items():
            if port and part >= DOMINANT:
                terms.insert(0, f"destination-port ={port}")
                share = part
    if protos:
        keyword = "protocol" if detection.prefix.version == 4 else "next-header"
        terms.insert(0, f"{keyword} {_any_of(protos)}")
    return terms, share


def _numbers(shares: Sequence[Share]) -> dict[int, float]:
    return {int(item.name): item.share for item in shares if item.name.isdecimal() and item.share}


def _any_of(numbers: Sequence[int]) -> str:
    terms = " ".join(f"={number}" for number in numbers)
    return terms if len(numbers) == 1 else f"[ {terms} ]"
