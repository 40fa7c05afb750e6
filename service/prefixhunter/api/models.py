"""Bodies and answers that several routes share."""

from datetime import UTC, datetime
from typing import Any

from pydantic import Field

from prefixhunter.api.access import Caller
from prefixhunter.detect.detection import Action
from prefixhunter.model import Frozen

MEANINGS = {
    400: "The body could not be used.",
    401: "A token is needed.",
    403: "The token has another role, or the request came from a foreign web page.",
    404: "There is no such thing.",
    409: "The present state does not allow it.",
    413: "The body is past a limit.",
    422: "A parameter or the body is not valid.",
    429: "Overloaded: nothing was taken. Try again after `Retry-After` seconds.",
    503: "The service cannot do this now.",
    507: "The state could not be written.",
}


class Problem(Frozen):
    detail: str = Field(examples=["there is no detection with this id"])


class Reason(Frozen):
    """Who does something, and why. Both are kept with the action."""

    who: str | None = Field(default=None, max_length=200, examples=["noc"])
    why: str = Field(default="", max_length=2000, examples=["planned load test"])

    def action(self, name: str, caller: Caller) -> Action:
        return Action(at=datetime.now(UTC), action=name, who=caller.name(self.who), why=self.why)


NO_REASON = Reason()


def errors(*statuses: int) -> dict[int | str, dict[str, Any]]:
    """A route's `responses` for the refusals that it can give."""
    return {status: {"model": Problem, "description": MEANINGS[status]} for status in statuses}
