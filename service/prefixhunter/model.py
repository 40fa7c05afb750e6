"""The base of every settings section and every published value."""

from datetime import UTC, datetime
from ipaddress import IPv4Network, IPv6Network

from pydantic import BaseModel, ConfigDict

Network = IPv4Network | IPv6Network


class Frozen(BaseModel):
    """Immutable, so that any thread may read it; strict about names, so that typos are errors."""

    model_config = ConfigDict(frozen=True, extra="forbid", use_attribute_docstrings=True)


def moment(epoch_seconds: float) -> datetime:
    """Stream time as it is published."""
    return datetime.fromtimestamp(epoch_seconds, UTC)
