"""How text and tables are read."""

from typing import Literal
from zoneinfo import ZoneInfo

from pydantic import Field, field_validator

from prefixhunter.flows.batch import InputTooLarge
from prefixhunter.model import Frozen

Mappable = Literal[
    "src_addr", "dst_addr", "packets", "bytes", "start", "end", "src_port", "dst_port", "proto",
    "tcp_flags", "sampling_rate", "flows", "exporter", "in_if", "out_if", "fragment", "duration",
    "reverse_packets", "reverse_bytes",
]  # fmt: skip


class InputSettings(Frozen):
    """Files, HTTP bodies and Kafka messages."""

    time_zone: str = "UTC"
    """The zone of times that name none (nfdump, pmacct, Argus), such as `Europe/Prague`."""
    columns: dict[Mappable, str] = Field(default_factory=dict)
    """Your own field for a native column, such as `dst_addr = "destination.ip"`."""
    max_decompressed_bytes: int = Field(128 << 20, gt=0, lt=1 << 31)
    """The most that one body may hold once it is decompressed. Files have no limit."""
    max_records: int = Field(1_000_000, gt=0)
    """The most rows in one body. Files have no limit."""

    def check(self, rows: int = 0, size: int = 0) -> None:
        """Raise InputTooLarge if one body may not have so many rows or decompressed bytes."""
        if rows > self.max_records:
            raise InputTooLarge(f"over {self.max_records:,} rows: send smaller batches")
        if size > (most := self.max_decompressed_bytes):
            raise InputTooLarge(f"over {most:,} bytes once decompressed: send smaller batches")

    @field_validator("time_zone")
    @classmethod
    def _known_zone(cls, name: str) -> str:
        try:
            ZoneInfo(name)
        except (KeyError, ValueError, OSError):
            raise ValueError(f'"{name}" is not a time zone such as "Europe/Prague"') from None
        return name
