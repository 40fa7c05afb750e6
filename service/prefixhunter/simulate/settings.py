"""The network that the generator imitates."""

from ipaddress import ip_network

from pydantic import Field

from prefixhunter.model import Frozen, Network

DEFAULT_NETWORKS = (ip_network("198.18.0.0/16"), ip_network("2001:db8:100::/40"))
"""Reserved for benchmarks (RFC 2544) and documentation (RFC 3849)."""


class TrafficSettings(Frozen):
    networks: tuple[Network, ...] = Field(DEFAULT_NETWORKS, min_length=1)
    hosts: int = Field(2000, ge=1, le=10_000_000)
    """About how many hosts are in use; fewer where the networks have no room."""
    records_per_second: float = Field(1000, gt=0, le=500_000)
    """Everyday records, averaged over a week."""
    sampling_rate: int = Field(100, ge=1, le=16383)
    active_timeout: float = Field(5, ge=0.1, le=1800)
    """Seconds after which an exporter reports a flow that is still running."""
    exporters: int = Field(4, ge=1, le=1000)
    """The first carries the most. Of two or more, the last has heavy-tailed bursts."""
    seed: int = Field(0, ge=0)
