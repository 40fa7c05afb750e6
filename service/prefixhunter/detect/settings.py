"""What the operator may tell the detector. Only `networks` is needed."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from prefixhunter.model import Frozen, Network

Direction = Literal["in", "out"]
DIRECTIONS: tuple[Direction, Direction] = ("in", "out")
Rate = Annotated[float, Field(gt=0, allow_inf_nan=False)]


class Ceiling(Frozen):
    """A fixed limit for every host in a prefix: passing it is an alarm, whatever was learnt."""

    prefix: Network
    direction: Direction = "in"
    bits_per_second: Rate | None = None
    packets_per_second: Rate | None = None

    @model_validator(mode="after")
    def _limits_something(self) -> Self:
        if not (self.bits_per_second or self.packets_per_second):
            raise ValueError("a ceiling needs bits_per_second or packets_per_second")
        return self


class DetectionSettings(Frozen):
    networks: tuple[Network, ...] = Field(min_length=1)
    """The monitored prefixes. They may nest or overlap."""
    tick: float = Field(1.0, ge=0.01, le=3600)
    """Seconds per sample."""
    false_alarms_per_day: float = Field(1.0, ge=0.001, le=1000)
    """The one knob: how often ordinary traffic may raise an alarm."""
    names: dict[Network, str] = Field(default_factory=dict)
    """What people call a prefix. A detection takes the name of the narrowest one around it."""
    ignore_local: tuple[Network, ...] = ()
    """Inside prefixes whose traffic is not counted."""
    ignore_remote: tuple[Network, ...] = ()
    """Remote prefixes whose traffic is not counted."""
    min_bits_per_second: float = Field(0, ge=0)
    """A change below every minimum that is set stays at severity `info`."""
    min_packets_per_second: float = Field(0, ge=0)
    ceilings: tuple[Ceiling, ...] = ()
    max_series: int = Field(1_700_000, ge=1000, le=100_000_000)
    """The cap on tracked prefixes, each counted once for each direction and vector it uses."""
    watch: bool = True
    """Whether the watch starts walks. Without it, TASKS patrols alone."""
    patrol: bool = True
    """Whether TASKS patrols for what the watch cannot see."""
    hunter: Literal["tail", "extreme"] = "tail"
    """Which policy picks the sources that are watched for bursts."""
    seed: int = Field(0, ge=0)
