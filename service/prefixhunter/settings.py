"""All settings in one model, and how flags, variables and a TOML file are laid over each other."""

import json
import logging
import os
import re
import tomllib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_origin

from pydantic import AfterValidator, Field, HttpUrl, SecretStr, ValidationError, model_validator

from prefixhunter.addresses import join_address, split_address
from prefixhunter.cluster.settings import BrokerUrl, ClusterSettings, Role
from prefixhunter.detect.settings import DetectionSettings
from prefixhunter.flows.text.settings import InputSettings
from prefixhunter.flows.wire.settings import WireSettings
from prefixhunter.networks import networks_in
from prefixhunter.outputs.options import OutputSettings
from prefixhunter.sources.kafka_settings import KafkaSettings
from prefixhunter.store.retention import RetentionSettings

log = logging.getLogger(__name__)

VARIABLE_PREFIX = "PREFIXHUNTER_"
FLAG_NAMES = {"alertmanager": "alertmanagers", "webhook": "webhooks"}
TOKEN = re.compile(r"[A-Za-z0-9._~+/=-]{16,512}")  # the characters of RFC 6750
PREFIX_LISTS = ("networks", "ignore_local", "ignore_remote")
PATHS = (
    *("state", "tls_certificate", "tls_key", "mitigation.script", "mitigation.exabgp.pipe"),
    *(f"cluster.{key}" for key in ("credentials", "tls_ca", "tls_certificate", "tls_key")),
)


def _token(token: SecretStr) -> SecretStr:
    if not TOKEN.fullmatch(token.get_secret_value()):
        raise ValueError("a token needs 16 to 512 letters, digits or characters of ._~+/=-")
    return token


Token = Annotated[SecretStr, AfterValidator(_token)]
Address = Annotated[str, AfterValidator(lambda text: join_address(*split_address(text)))]


def _default_state(settings: dict[str, Any]) -> Path:
    """Recorded traffic must not be mixed into what was learnt live, so each clock has its own."""
    home = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state")
    return home / ("prefixhunter" if settings["clock"] == "wall" else "prefixhunter-event-clock")


class Settings(OutputSettings, DetectionSettings):
    listen: Address = "127.0.0.1:8080"
    udp: tuple[Address, ...] = ()
    """Each takes NetFlow v5, v9, IPFIX and sFlow alike."""
    clock: Literal["wall", "event"] = "wall"
    state: Path = Field(default_factory=_default_state)
    snapshot_seconds: float = Field(60, ge=0.1, le=86400)
    """How much learning a crash can cost."""

    ingest_token: Token | None = None
    read_token: Token | None = None
    admin_token: Token | None = None
    tls_certificate: Path | None = None
    tls_key: Path | None = None
    public_url: HttpUrl | None = None
    """Where people reach the page, if a proxy stands in front."""

    max_body_bytes: int = Field(64 << 20, ge=1 << 12, lt=1 << 31)
    max_connections: int = Field(512, ge=4)
    max_waiting_records: int = Field(1_000_000, ge=1)
    """Past this many records waiting for the detector, senders are told to try again."""

    nats: tuple[BrokerUrl, ...] = ()
    """The servers of a broker. With them, the service is one node of a cluster."""
    role: Role | None = None

    cluster: ClusterSettings = ClusterSettings()
    input: InputSettings = InputSettings()
    wire: WireSettings = WireSettings()
    kafka: KafkaSettings = KafkaSettings()
    retention: RetentionSettings = RetentionSettings()

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.tls_key and not self.tls_certificate:
            raise ValueError("tls_key needs tls_certificate")
        if bool(self.nats) != bool(self.role):
            raise ValueError("a node of a cluster needs both --nats URL and --role ingest|detect")
        if self.admin_token and self.admin_token in (self.ingest_token, self.read_token):
            raise ValueError("admin_token must differ from the other tokens")
        return self

    @property
    def detection(self) -> DetectionSettings:
        """The engine's part alone, which holds no secret."""
        return DetectionSettings(**{k: getattr(self, k) for k in DetectionSettings.model_fields})

    @property
    def outputs(self) -> OutputSettings:
        """The outputs' part, in which alerts link to `public_url` unless they have a link."""
        linked = (
            own.model_copy(update={"link": own.link or self.public_url})
            for own in self.alertmanagers
        )
        return self.model_copy(update={"alertmanagers": tuple(linked)})


def load(
    config: Path | None = None,
    flags: Mapping[str, Any] | None = None,
    defaults: Mapping[str, Any] | None = None,
) -> Settings:
    """Flags win over variables, and those over the file. Raises ValueError, with every cause."""
    variables = dict(_variables())
    named = variables.pop("config", None)
    config = config or (Path(named) if named else None)
    layers: list[tuple[str, Path, Mapping[str, Any]]] = [("", Path(), defaults or {})]
    if config:
        layers.append((f" (in {config})", config.parent, _read_toml(config)))
    for key, value in variables.items():
        layers.append((f" (in {VARIABLE_PREFIX}{key.upper()})", Path(), _nested(key, value)))
    layers.append(("", Path(), flags or {}))

    values: dict[str, Any] = {}
    origins: dict[str, tuple[str, Path]] = {}
    for origin, folder, layer in layers:
        named_alike = {FLAG_NAMES.get(key, key): value for key, value in layer.items()}
        values = _merged(values, _anchored(named_alike, folder))
        origins |= dict.fromkeys(named_alike, (origin, folder))
    if not values.get("networks"):
        raise ValueError(
            "no prefixes to monitor: give --networks 192.0.2.0/24,2001:db8::/32, "
            "or --networks FILE with one a line"
        )
    for key, value in values.items():
        try:
            values[key] = _listed(key, value, origins[key][1])
        except ValueError as error:
            raise ValueError(f"{key}{origins[key][0]}: {error}") from None
    try:
        return Settings.model_validate(values)
    except ValidationError as error:
        raise ValueError(_explained(error, origins)) from None


def _read_toml(path: Path) -> dict[str, Any]:
    try:
        text = path.read_text(encoding="utf-8-sig")
        return tomllib.loads(text.replace("\xa0", " "))  # as pasted from a web page
    except UnicodeError:
        raise ValueError(f"{path} is not UTF-8 text: save it as that") from None
    except tomllib.TOMLDecodeError as error:
        raise ValueError(f"{path} is not valid TOML: {error}") from None
    except OSError as error:
        raise ValueError(f"cannot read {path}: {error.strerror}") from None


def _variables() -> Iterator[tuple[str, str]]:
    """Other names are let be: Kubernetes sets PREFIXHUNTER_PORT, and `send` has its own."""
    known = [*Settings.model_fields, *FLAG_NAMES, "config"]
    for name, value in sorted(os.environ.items()):
        if name.startswith(VARIABLE_PREFIX) and value:
            key = name.removeprefix(VARIABLE_PREFIX).lower()
            if key.partition("__")[0] in known:
                yield key, value
            elif alike := get_close_matches(key, known, 1, 0.85):
                log.warning("%s is no setting: %s%s is", name, VARIABLE_PREFIX, alike[0].upper())


def _nested(key: str, value: Any) -> Mapping[str, Any]:
    """`mitigation__mode` is `mode` in [mitigation]. Lists and tables are written as JSON."""
    if value.startswith(("[", "{")):
        with suppress(ValueError):
            value = json.loads(value)
    for part in reversed(key.split("__")):
        value = {part: value}
    return dict(value)


def _merged(below: Any, above: Any) -> Any:
    if isinstance(below, dict) and isinstance(above, dict):
        return below | {key: _merged(below.get(key), value) for key, value in above.items()}
    return above


def _anchored(value: Any, folder: Path, key: str = "") -> Any:
    """A relative path in a file is relative to that file."""
    if isinstance(value, dict):
        return {k: _anchored(v, folder, f"{key}.{k}".lstrip(".")) for k, v in value.items()}
    if key in PATHS and isinstance(value, str):
        return (folder / Path(value).expanduser()).absolute()
    return value


def _listed(key: str, value: Any, folder: Path) -> Any:
    """A list may be given as one comma-separated string, and a list of prefixes as a file."""
    if key in PREFIX_LISTS:
        entries = value if isinstance(value, list | tuple) else [value]
        lists = (networks_in(str(e), folder, may_be_empty=key != "networks") for e in entries)
        return [*dict.fromkeys(prefix for found in lists for prefix in found)]
    field = Settings.model_fields.get(key)
    if field and get_origin(field.annotation) is tuple and isinstance(value, str):
        return [part.strip() for part in value.split(",") if part.strip()]
    return value


def _explained(error: ValidationError, origins: Mapping[str, tuple[str, Path]]) -> str:
    """One line a setting. Values are not repeated, since one may be a secret."""
    lines: dict[str, str] = {}
    for fault in error.errors():
        if fault["type"] == "default_factory_not_called":
            continue
        parts = [str(part) for part in fault["loc"] if "[" not in str(part)]
        message = fault["msg"].removeprefix("Value error, ")
        if fault["type"] == "extra_forbidden":
            known = list(Settings.model_fields)
            alike = get_close_matches(parts[-1], known, 1, 0.75)
            message = "no such setting"
            if alike:
                where = ", above the first [section]" if len(parts) > 1 else ""
                message += f"; did you mean {alike[0]}{where}?"
        elif fault["type"].startswith("ip_v"):
            message = "not an address, or a prefix with its host bits 0"
        origin = origins[parts[0]][0] if parts and parts[0] in origins else ""
        lines.setdefault(f"{'.'.join(parts) or 'settings'}{origin}", message)
    return "\n".join(f"{name}: {message}" for name, message in lines.items())
