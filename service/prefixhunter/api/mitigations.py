"""Routes that list, approve and withdraw mitigations."""

from typing import Literal

from fastapi import APIRouter, HTTPException
from pydantic import Field

from prefixhunter.api.access import READ, Admin
from prefixhunter.api.models import Reason, errors
from prefixhunter.model import Frozen
from prefixhunter.outputs.mitigation.mitigator import Conflict, Mitigator
from prefixhunter.outputs.mitigation.record import Mitigation, State


class Mitigations(Frozen):
    mode: Literal["off", "dry-run", "manual", "automatic"]
    mitigations: tuple[Mitigation, ...]


class MitigationRequest(Reason):
    id: str = Field(max_length=200)
    """A mitigation's id, or a detection's, which stands for all of its mitigations."""
    decision: Literal["approve", "withdraw"] = "approve"
    hold_seconds: float | None = Field(None, gt=0, le=7 * 86400)
    """Instead of the configured hold."""


def router(mitigator: Mitigator) -> APIRouter:
    """The handlers are not `async`, as they may wait for the disk."""
    routes = APIRouter(prefix="/v1/mitigations", tags=["mitigation"])

    def answer(mitigations: list[Mitigation]) -> Mitigations:
        return Mitigations(mode=mitigator.mode, mitigations=tuple(mitigations))

    @routes.get("", dependencies=[READ])
    def list_mitigations(
        state: State | None = None, detection_id: str | None = None
    ) -> Mitigations:
        """Rules that wait, are in force, or were within the last day. Newest first."""
        found = mitigator.mitigations()
        return answer(
            [
                m
                for m in found
                if state in (None, m.state) and detection_id in (None, m.detection_id)
            ]
        )

    @routes.post("", responses=errors(400, 404, 409, 507))
    def change_mitigation(body: MitigationRequest, caller: Admin) -> Mitigations:
        """Approve or withdraw a rule. Approval does not override the guards."""
        found = mitigator.mitigations()
        named = [m for m in found if m.id == body.id]
        if not (own := named or [m for m in found if m.detection_id == body.id]):
            raise HTTPException(404, "there is no mitigation for this id; GET lists them")
        fitting = "proposed" if body.decision == "approve" else "active"
        chosen = [m for m in own if m.state == fitting] or own[:1]
        who = caller.name(body.who)
        try:
            if body.decision == "withdraw":
                return answer([mitigator.withdraw(m.id, who, body.why) for m in chosen])
            return answer(
                [mitigator.approve(m.id, who, body.why, body.hold_seconds) for m in chosen]
            )
        except Conflict as error:
            raise HTTPException(409, str(error)) from error
        except KeyError as error:
            raise HTTPException(409, "the rule has just changed; list them again") from error

    return routes
