"""The answers to "why do I see nothing?", as they are published."""

from datetime import datetime
from typing import Literal

from prefixhunter.model import Frozen

SamplingOrigin = Literal[
    "unknown", "default", "exporter", "domain", "sampler", "header", "record", "override"
]


class WireHealth(Frozen):
    """One exporter of NetFlow, IPFIX or sFlow. Counts run from the start of the process."""

    exporter: str
    protocols: tuple[str, ...]
    last_heard: datetime
    trusted: bool
    datagrams: int
    records: int
    sampling_rate: int
    """Of the latest record."""
    sampling_origin: SamplingOrigin
    templates: int
    missing_templates: tuple[int, ...]
    """The ids of templates for which data is waiting."""
    undecodable_sets: int
    """Sets of records that were dropped because their template never came."""
    malformed_datagrams: int
    skipped_records: int
    """Records with no IP address or no counter, such as NAT events and ARP frames."""
    implausible_records: int
    """Records that were dropped for an impossible rate or packet size."""
    sequence_gaps: int
    clock_offset_seconds: float
    """How far the time in its headers is behind our clock."""
    advice: tuple[str, ...]
    """A sentence for each thing that the operator should look at."""


class DecoderHealth(Frozen):
    exporters: tuple[WireHealth, ...]
    unrecognised_datagrams: int
    """Not NetFlow v5 or v9, IPFIX or sFlow v5."""
    denied_datagrams: int
    """From outside the allow-list."""
    over_limit_datagrams: int
    """From exporters past the cap."""
    advice: tuple[str, ...]


class SocketHealth(Frozen):
    address: str
    datagrams: int
    kernel_drops: int | None
    """Datagrams lost to a full socket buffer; null where the system does not tell."""
    overload_drops: int
    """Records that were decoded while the engine could take no more."""
    receive_buffer_bytes: int
    advice: tuple[str, ...]


class Overlap(Frozen):
    """Traffic that another exporter seems to report too, so that it counts twice."""

    other: str
    share: float
    """Of this exporter's records."""
    interfaces: tuple[int, ...]
    """Where that traffic comes into this exporter."""
    fix: str
    """The setting that would count it once, as a line of TOML."""


class IntakeHealth(Frozen):
    """One exporter's records, however they arrived."""

    exporter: str
    records: int
    records_per_second: float
    filtered_records: int
    sampling_rate: int
    """Of the latest record, after the settings were applied."""
    overlap: Overlap | None
    advice: tuple[str, ...]
