"""A mitigation: one rule, for one incident, through one target."""

from datetime import datetime
from typing import Literal

from prefixhunter.detect.detection import Rule
from prefixhunter.detect.settings import Direction
from prefixhunter.model import Frozen

Target = Literal["exabgp", "script"]
State = Literal["refused", "proposed", "dry-run", "active", "released", "withdrawn"]


class Mitigation(Frozen):
    id: str
    """Differs for each rule, so an approval applies the rule that was seen and no other."""
    detection_id: str
    target: Target
    direction: Direction
    rule: Rule
    packets_per_second: int
    state: State
    """`refused` by a guard; `proposed` for approval; `dry-run` would have been automatic;
    `active`; `released` when its time was up; `withdrawn` by an operator."""
    reasons: tuple[str, ...] = ()
    """Why it is in this state."""
    since: datetime
    """When it came into this state, by the wall clock."""
    hold_seconds: float = 0
    """How long it stays active at least, or did. 0 if it never was."""
    confirmed: bool = False
    """Whether ExaBGP or the script has taken all of an active rule."""

    @property
    def routes(self) -> list[str]:
        """What the target is given: ExaBGP's routes, or the address for the script."""
        if self.target == "script":
            return [str(self.rule.prefix.network_address)]
        return self.rule.text.splitlines()
