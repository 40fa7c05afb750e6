"""What the operator may say about exporters. Nothing is needed."""

import json
from contextlib import suppress
from ipaddress import ip_address, ip_network
from typing import Annotated

from pydantic import Field

from prefixhunter.model import Frozen, Network

MAX_SAMPLING_RATE = 1_000_000
"""Above this an announced rate is a fault, such as RouterOS 6's byte-swapped 16,777,216."""

SamplingRate = Annotated[int, Field(ge=1, le=2**32 - 1)]
Interface = Annotated[int, Field(ge=0, le=2**32 - 1)]


def setting_name(exporter: str, key: str) -> str:
    """An exporter's setting as a dotted TOML key."""
    return f"wire.exporters.{json.dumps(exporter, ensure_ascii=False)}.{key}"


class ExporterSettings(Frozen):
    """Corrections for one exporter, however its records arrive."""

    sampling_rate: SamplingRate | None = None
    """Replaces whatever the exporter says."""
    default_sampling_rate: SamplingRate | None = None
    """Used while the exporter names no rate."""
    ignore: bool = False
    """Count nothing from this exporter."""
    only_interfaces: tuple[Interface, ...] = ()
    """Count only what came in on these interfaces, by SNMP index."""
    ignore_interfaces: tuple[Interface, ...] = ()
    """Count nothing that came in on these interfaces."""


UNCORRECTED = ExporterSettings()


class WireSettings(Frozen):
    allow: tuple[Network, ...] = ()
    """If set, datagrams are taken only from these addresses, and may lead to mitigation."""
    exporters: dict[str, ExporterSettings] = Field(default_factory=dict)
    """By the name that /v1/status shows, or by a prefix around exporters' addresses."""
    default_sampling_rate: SamplingRate = 1
    """For NetFlow and IPFIX exporters that name no rate and have no default of their own."""
    max_exporters: int = Field(2048, ge=1, le=30_000)
    max_templates: int = Field(32_768, ge=1, le=1_000_000)
    receive_buffer_bytes: int = Field(32 << 20, ge=1 << 16, le=1 << 30)
    """What each UDP socket asks of the kernel."""

    def of(self, exporter: str) -> ExporterSettings:
        """The entry under an exporter's name, or else under the narrowest prefix around it."""
        if exporter in self.exporters:
            return self.exporters[exporter]
        around = {-1: UNCORRECTED}
        for key, entry in self.exporters.items():
            with suppress(ValueError):
                if ip_address(exporter) in (network := ip_network(key, strict=False)):
                    around[network.prefixlen] = entry
        return around[max(around)]
