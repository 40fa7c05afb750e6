"""The [cluster] section: what the nodes share, and how they reach the broker."""

from pathlib import Path
from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, SecretStr, model_validator

from prefixhunter.model import Frozen

Role = Literal["ingest", "detect"]


def _broker_url(url: SecretStr) -> SecretStr:
    try:
        parts = urlsplit(url.get_secret_value())
        sound = parts.scheme in ("nats", "tls") and parts.hostname and parts.port != 0
    except ValueError:
        sound = False
    if not sound:
        raise ValueError("write it as nats://HOST:PORT or tls://HOST:PORT")
    return url


BrokerUrl = Annotated[SecretStr, AfterValidator(_broker_url)]


class ClusterSettings(Frozen):
    name: str = Field("prefixhunter", pattern=r"^[A-Za-z0-9_-]{1,40}$")
    """Starts every subject and stream name, so that several clusters can share a broker."""
    shards: int = Field(8, ge=2, le=256)
    """Fixed for the life of the cluster. More detectors than shards stand by."""
    replicas: Literal[1, 3, 5] | None = None
    """Copies of each stream. By default 3 on a clustered broker, and 1 on a lone server."""
    stream_megabytes: int = Field(512, ge=4)
    """What the broker keeps of each shard's traffic."""
    patience_seconds: float = Field(2, ge=0.1, le=600)
    """How long detection waits for a stalled ingest node."""
    lease_seconds: float = Field(6, ge=1, le=600)
    """How long a dead detector keeps its shards."""

    user: str | None = None
    password: SecretStr | None = None
    credentials: Path | None = None
    """A `.creds` file, with a user's JWT and seed."""
    tls_ca: Path | None = None
    tls_certificate: Path | None = None
    tls_key: Path | None = None

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if bool(self.user) != bool(self.password):
            raise ValueError("give both user and password")
        if self.tls_key and not self.tls_certificate:
            raise ValueError("tls_key needs tls_certificate")
        return self
