"""Settings of the outputs. None is on unless it is configured."""

import base64
import os
from ipaddress import IPv4Address, IPv6Address
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, HttpUrl, Secret, SecretStr, field_validator, model_validator

from prefixhunter.detect.detection import Severity
from prefixhunter.detect.rules import BLACKHOLE_COMMUNITY, DISCARD_NEXT_HOPS
from prefixhunter.model import Frozen, Network

RuleType = Literal["flowspec", "blackhole"]


class SecretUrl(Secret[HttpUrl]):
    """Shown as its origin alone, since credentials hide in the rest."""

    def _display(self) -> str:
        url = self.get_secret_value()
        return f"{url.scheme}://{url.host}:{url.port}"


class Receiver(Frozen):
    """Somewhere to post to. A bare URL stands for the whole table."""

    url: SecretUrl
    min_severity: Severity = "warning"

    @model_validator(mode="before")
    @classmethod
    def _from_url(cls, value: Any) -> Any:
        return {"url": value} if isinstance(value, str) else value

    @property
    def identity(self) -> str:
        """What must stay the same for a receiver to keep its pending notifications."""
        url = self.url.get_secret_value()
        return f"{self.url}{url.path}?{url.query}"  # not the password, which may need mending


class WebhookSettings(Receiver):
    secret: SecretStr | None = Field(None, min_length=16)
    """Signs each request. By default, the one generated in the state folder."""

    @field_validator("secret")
    @classmethod
    def _usable(cls, secret: SecretStr | None) -> SecretStr | None:
        if secret:
            signing_key(secret.get_secret_value())
        return secret


def signing_key(secret: str) -> bytes:
    """Standard Webhooks writes a key as `whsec_` and base64. Any other text is the key itself."""
    if secret.startswith("whsec_"):
        return base64.b64decode(secret.removeprefix("whsec_"), validate=True)
    return secret.encode()


class AlertmanagerSettings(Receiver):
    labels: dict[Annotated[str, Field(pattern=r"^[a-zA-Z_][a-zA-Z0-9_]*$")], str] = Field({})
    """Added to every alert. Both instances of a redundant pair need the same."""
    link: HttpUrl | None = None
    """Where people reach this service's page."""
    resend_seconds: float = Field(15, ge=0.1, le=60)

    @property
    def identity(self) -> str:
        return f"{super().identity} {sorted(self.labels.items())}"


class ExabgpSettings(Frozen):
    pipe: Path
    """ExaBGP's command pipe, `exabgp.in`. Replies are read from `exabgp.out` beside it."""
    rules: tuple[RuleType, ...] = Field(("flowspec", "blackhole"), min_length=1)
    """What the routers accept, in order of preference."""
    next_hop_v4: IPv4Address = IPv4Address(DISCARD_NEXT_HOPS[4])
    next_hop_v6: IPv6Address = IPv6Address(DISCARD_NEXT_HOPS[6])
    communities: tuple[
        Annotated[str, Field(pattern=r"^([0-9]{1,5}:[0-9]{1,5}|no-export)$")], ...
    ] = (BLACKHOLE_COMMUNITY,)
    """Of blackhole routes."""

    @field_validator("pipe")
    @classmethod
    def _inward(cls, pipe: Path) -> Path:
        if pipe.suffix != ".in":
            raise ValueError("name ExaBGP's command pipe, such as /run/exabgp/exabgp.in")
        return pipe.absolute()


class MitigationSettings(Frozen):
    mode: Literal["dry-run", "manual", "automatic"] = "dry-run"
    """`dry-run` records what `automatic` would do; `manual` waits for approval every time."""
    exabgp: ExabgpSettings | None = None
    script: Path | None = None
    """A program that is called as FastNetMon calls its `notify_script_path`."""
    script_timeout_seconds: float = Field(30, gt=0, le=600)
    min_severity: Literal["warning", "critical"] = "warning"
    """From which a rule is proposed. Only `critical` is ever automatic."""
    protected: tuple[Network, ...] = ()
    """No rule may touch these, even with approval."""
    widest_v4: int = Field(22, ge=8, le=32)
    widest_v6: int = Field(48, ge=16, le=128)
    max_routes: int = Field(20, ge=1, le=1000)
    max_normal_share: float = Field(0.01, ge=0, le=1)
    """A rule that would cut more of its prefix's normal traffic waits for approval."""
    hold_seconds: float = Field(600, gt=0, le=86400)
    """The least time that a rule stays. It doubles whenever the flood comes back."""
    max_hold_seconds: float = Field(86400, gt=0, le=7 * 86400)
    reconcile_seconds: float = Field(10, ge=0.1, le=600)
    """How often routes are announced again, in case ExaBGP has restarted."""

    @field_validator("script")
    @classmethod
    def _runnable(cls, script: Path | None) -> Path | None:
        if script and not (script.is_file() and os.access(script, os.X_OK)):
            raise ValueError(f"{script} is not an executable file")
        return script and script.absolute()

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.mode != "dry-run" and not (self.exabgp or self.script):
            raise ValueError(f"mode {self.mode} needs `exabgp` or `script`")
        if self.max_hold_seconds < self.hold_seconds:
            raise ValueError("max_hold_seconds is less than hold_seconds")
        return self


class OutputSettings(Frozen):
    webhooks: tuple[WebhookSettings, ...] = ()
    alertmanagers: tuple[AlertmanagerSettings, ...] = ()
    mitigation: MitigationSettings = MitigationSettings()
