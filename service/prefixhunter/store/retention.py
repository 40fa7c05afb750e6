"""How much of the past is kept."""

from pydantic import Field

from prefixhunter.model import Frozen


class RetentionSettings(Frozen):
    days: float = Field(90, gt=0, le=36500)
    """How long an incident is kept after it ended, by the stream clock."""
    megabytes: float = Field(2000, ge=1, le=1e6)
    """Past this size the oldest ended incidents go early, those of severity `info` first."""
