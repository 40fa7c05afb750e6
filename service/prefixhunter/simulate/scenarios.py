"""The named scenarios, and the ground truth of one that has been launched."""

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from prefixhunter.detect.detection import Kind
from prefixhunter.detect.settings import Direction
from prefixhunter.flows.vectors import ACK, ICMP, SYN, TCP, UDP
from prefixhunter.model import Network, moment

GRE = 47
PUSH = 8
ANY_PORT = -1


class Packets(NamedTuple):
    """What the packets of a scenario look like."""

    proto: int
    size_bytes: int
    remote_port: int = ANY_PORT
    local_port: int = ANY_PORT
    tcp_flags: int = 0
    fragment: bool = False
    peers: int = 0
    """How many remote hosts take part; 0 is a new, spoofed one for each packet."""


class Scenario(NamedTuple):
    title: str
    description: str
    packets: Packets | None = None
    packets_per_second: float = 0
    height: int = 0
    """The target spans 2**height hosts, or its whole monitored prefix if that is smaller."""
    pattern: Literal[
        "steady", "streams", "pulses", "ramp", "hopping", "outage", "flapping", "speed_test"
    ] = "steady"
    directions: tuple[Direction, ...] = ("in",)
    kind: Kind | None = "surge"
    """None is harmless: an alarm about it is false."""
    seconds: float = 60
    version: Literal[4, 6] = 4
    """The address family that it prefers."""


_SYN = Packets(TCP, 44, local_port=443, tcp_flags=SYN)
_NTP = Packets(UDP, 468, remote_port=123, peers=3000)
_UDP = Packets(UDP, 1200)

SCENARIOS = {
    "syn_flood": Scenario("SYN flood", "Spoofed TCP SYNs to one host.", _SYN, 80_000),
    "ack_flood": Scenario(
        "ACK flood", "Small TCP packets from a botnet to one host.",
        Packets(TCP, 52, local_port=80, tcp_flags=ACK, peers=5000), 60_000,
    ),
    "udp_flood": Scenario("UDP flood", "Large UDP packets to one host.", _UDP, 100_000),
    "dns_reflection": Scenario(
        "DNS reflection", "Open resolvers answer queries sent in one host's name.",
        Packets(UDP, 1400, remote_port=53, peers=2000), 120_000,
    ),
    "ntp_reflection": Scenario(
        "NTP reflection", "Time servers answer requests sent in one host's name.", _NTP, 150_000
    ),
    "fragment_flood": Scenario(
        "Fragment flood", "IP fragments to one host.",
        Packets(UDP, 1480, 0, 0, fragment=True, peers=800), 50_000,
    ),
    "icmp_flood": Scenario(
        "ICMP flood", "Forty machines ping one host, in long flows.",
        Packets(ICMP, 1028, 0, 0, peers=40), 30_000, pattern="streams",
    ),
    "gre_flood": Scenario(
        "GRE flood", "A botnet sends GRE to one host, in long flows.",
        Packets(GRE, 578, 0, 0, peers=600), 60_000, pattern="streams",
    ),
    "ipv6_flood": Scenario("IPv6 flood", "A UDP flood on one IPv6 /64.", _UDP, 60_000, version=6),
    "carpet": Scenario(
        "Carpet attack", "NTP reflection spread over a /22, with little for any one host.",
        _NTP, 300_000, height=10,
    ),
    "hopping_carpet": Scenario(
        "Hopping carpet", "A carpet attack that moves between the /24s of a /21 every 10 s.",
        Packets(UDP, 1300, remote_port=389, peers=1500), 100_000, 11, "hopping", seconds=120,
    ),
    "pulses": Scenario(
        "Pulse wave", "A UDP flood on one host, on for 4 s in every 20.",
        Packets(UDP, 90), 150_000, pattern="pulses", seconds=120,
    ),
    "ramp": Scenario(
        "Slow ramp", "A SYN flood that grows a thousandfold in four minutes.",
        _SYN, 60_000, pattern="ramp", seconds=240,
    ),
    "outbound_flood": Scenario(
        "Outbound flood", "An inside host floods a remote one.",
        Packets(UDP, 1100, remote_port=80, peers=1), 70_000, directions=("out",),
    ),
    "outbound_scan": Scenario(
        "Outbound scan", "An inside host scans the Internet for Telnet.",
        Packets(TCP, 40, remote_port=23, tcp_flags=SYN), 8000, directions=("out",),
    ),
    "outage": Scenario(
        "Outage", "A busy /24 goes dark.",
        height=8, pattern="outage", directions=("in", "out"), kind="drop", seconds=90,
    ),
    "shape_change": Scenario(
        "Change of shape", "A busy host's traffic comes in fits and starts, its mean unchanged.",
        pattern="flapping", directions=("in", "out"), kind="shape", seconds=180,
    ),
    "speed_test": Scenario(
        "Speed test", "One host downloads, then uploads, at 900 Mb/s. This is harmless.",
        Packets(TCP, 1500, remote_port=8080, tcp_flags=PUSH | ACK, peers=1), 75_000,
        pattern="speed_test", directions=("in", "out"), kind=None, seconds=20,
    ),
}  # fmt: skip


@dataclass(frozen=True, slots=True)
class Episode:
    """One run of a scenario: what a detector should report."""

    name: str
    prefix: Network
    start: float
    end: float
    packets_per_second: float
    """At its height, before sampling."""

    @property
    def scenario(self) -> Scenario:
        return SCENARIOS[self.name]

    def __str__(self) -> str:
        title, seconds = self.scenario.title, self.end - self.start
        return (
            f"{moment(self.start):%H:%M:%S} scenario  {title} at {self.prefix}, for {seconds:g} s"
        )

    def truth(self) -> dict[str, Any]:
        """As JSON, with the names that a detection has."""
        return {
            "scenario": self.name,
            "prefix": str(self.prefix),
            "directions": self.scenario.directions,
            "kind": self.scenario.kind,
            "started_at": moment(self.start).isoformat(),
            "ended_at": moment(self.end).isoformat(),
            "packets_per_second": self.packets_per_second,
        }
