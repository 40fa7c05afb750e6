"""Makes what a target holds equal to what is wanted, across failures and restarts."""

import logging
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from prefixhunter.model import Frozen
from prefixhunter.outputs.mitigation.exabgp import tell_exabgp
from prefixhunter.outputs.mitigation.record import Target
from prefixhunter.outputs.mitigation.script import run_script
from prefixhunter.outputs.options import MitigationSettings
from prefixhunter.outputs.worker import Undelivered, Worker
from prefixhunter.store.database import Database
from prefixhunter.store.documents import Documents
from prefixhunter.store.errors import StateError

log = logging.getLogger(__name__)

MAX_BAN_ATTEMPTS = 3
"""A script that fails may still have sent its mail. An unban is tried until it works."""


class Route(Frozen):
    """A route or a ban. It is written down before it is made, and forgotten after it is undone."""

    endpoint: Path
    """The pipe or script that made it, and so will undo it, whatever the settings say by then."""
    text: str
    arguments: tuple[str, ...] = ()
    report: str = ""
    confirmed: bool = False

    @property
    def key(self) -> str:
        return f"{self.endpoint} {self.text}"


class Reconciler(Worker):
    def __init__(self, target: Target, settings: MitigationSettings, database: Database) -> None:
        super().__init__(target)
        self.settings = settings
        self._saved = Documents(database, f"route {target}", Route)
        self._held: dict[str, Route] = {}
        self._wanted: dict[str, Route] = {}
        self._failed_bans = Counter[str]()

    def load(self) -> None:
        self._held = self._saved.all()

    def want(self, routes: Iterable[Route]) -> None:
        wanted = {route.key: route for route in routes}
        if wanted.keys() != self._wanted.keys():
            self._wanted = wanted
            self.wake()

    def confirmed(self) -> set[str]:
        return {route.text for route in list(self._held.values()) if route.confirmed}

    def pending(self) -> int:
        held = dict(self._held)
        done = {key for key, route in held.items() if route.confirmed}
        return len(self._wanted.keys() - done) + len(held.keys() - self._wanted.keys())

    def step(self) -> float | None:
        wanted, errors = self._wanted, []
        # Withdrawals first: ExaBGP withdraws by prefix, which a wanted route may share.
        work = [(self._undo, route) for key, route in self._held.items() if key not in wanted]
        for change, route in work + [(self._make, route) for route in wanted.values()]:
            try:
                change(route)
            except (Undelivered, StateError) as error:
                errors.append(error)
        if errors:
            raise errors[0]
        return self.settings.reconcile_seconds if wanted and self.name == "exabgp" else None

    def _make(self, route: Route) -> None:
        if route.key not in self._held:
            self._saved.put(route.key, route)
            self._held[route.key] = route
        route = self._held[route.key]
        if self.name == "exabgp":
            try:
                tell_exabgp(route.endpoint, f"announce {route.text}")
            except Undelivered:
                self._confirm(route, False)
                raise
        elif not route.confirmed:
            self._failed_bans[route.key] += 1
            if self._failed_bans[route.key] > MAX_BAN_ATTEMPTS:
                raise Undelivered(f"gave up on the ban of {route.text}: the script keeps failing")
            self._call(route, "ban", route.report)
        self._confirm(route, True)

    def _undo(self, route: Route) -> None:
        self._confirm(route, False)  # so that it is made anew if it is wanted again meanwhile
        if self.name == "exabgp":
            tell_exabgp(route.endpoint, f"withdraw {route.text}")
        else:
            self._call(route, "unban")
        log.info("%s: removed %s", self.name, route.text)
        self.delivered += 1
        del self._held[route.key], self._failed_bans[route.key]
        with suppress(StateError):  # at worst, it is undone again after a restart
            self._saved.remove(route.key)

    def _confirm(self, route: Route, confirmed: bool) -> None:
        if route.confirmed != confirmed:
            route = self._held[route.key] = route.model_copy(update={"confirmed": confirmed})
            with suppress(StateError):
                self._saved.put(route.key, route)
            if confirmed:
                log.info("%s: applied %s", self.name, route.text)
                self.delivered += 1

    def _call(self, route: Route, verb: str, report: str = "") -> None:
        arguments = [route.text, *route.arguments, verb]
        run_script(route.endpoint, arguments, report, self.settings.script_timeout_seconds)
