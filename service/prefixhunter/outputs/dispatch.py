"""All the outputs as one component."""

import time
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path

from prefixhunter.model import Network
from prefixhunter.outputs.alertmanager import Alertmanager
from prefixhunter.outputs.follower import Follower, forget_all_but
from prefixhunter.outputs.mitigation.link import EngineThread
from prefixhunter.outputs.mitigation.mitigator import Mitigator
from prefixhunter.outputs.options import OutputSettings
from prefixhunter.outputs.webhook import Webhook, generated_secret
from prefixhunter.outputs.worker import OutputHealth, Worker
from prefixhunter.store.incidents import IncidentStore

STOP_SECONDS = 3.0
"""For all the outputs together to send what is pending."""


class Outputs:
    """Each output reads the store's events on a thread of its own, so none holds up another."""

    def __init__(
        self,
        settings: OutputSettings,
        networks: Sequence[Network],
        store: IncidentStore,
        folder: Path | None,
        engine: EngineThread,
    ) -> None:
        self.mitigator = Mitigator(settings.mitigation, networks, store, engine)
        self._settings, self._store, self._folder = settings, store, folder
        self._mitigating: list[Worker] = [self.mitigator, *self.mitigator.reconcilers.values()]
        self._followers: list[Follower] = []
        self.permitted: Callable[[], bool] = lambda: True
        """Asked before each step of each output. Set it before `start`."""

    def start(self) -> None:
        """Call it once the store is open, and before any new event is recorded."""
        self._followers = self._build(self._settings)
        forget_all_but(self._followers, self._store)
        self.mitigator.load()
        for worker in (*self._followers, *self._mitigating):
            worker.permitted = self.permitted
            worker.start()

    def wake(self) -> None:
        """Say that the store has new events."""
        for worker in (*self._followers, self.mitigator):
            worker.wake()

    def prepare(self, settings: OutputSettings, networks: Sequence[Network]) -> Callable[[], None]:
        """Do all of a reload that can fail. What it returns does the rest."""
        return partial(self._swap, self._build(settings), settings, networks)

    def stop(self) -> None:
        """Routes and bans stay in force; the next start releases them when their time is up."""
        _stop([*self._mitigating, *self._followers])

    def health(self) -> tuple[OutputHealth, ...]:
        """Of the outputs that are configured, or that still have something to undo."""
        targets = self.mitigator.guards.targets
        mitigating = [
            r for t, r in self.mitigator.reconcilers.items() if t in targets or r.pending()
        ]
        workers = (*self._followers, *([self.mitigator] if targets else []), *mitigating)
        return tuple(worker.health() for worker in workers)

    def _swap(
        self, built: list[Follower], settings: OutputSettings, networks: Sequence[Network]
    ) -> None:
        """A receiver whose URL stays keeps its pending notifications."""
        built = [
            next(
                (f for f in self._followers if (f.name, f.receiver) == (new.name, new.receiver)),
                new,
            )
            for new in built
        ]
        _stop(old for old in self._followers if old not in built)
        for follower in built:
            if follower not in self._followers:
                follower.permitted = self.permitted
                follower.start()
        self._followers = built
        forget_all_but(built, self._store)
        self.wake()
        self.mitigator.reconfigure(settings.mitigation, networks)

    def _build(self, settings: OutputSettings) -> list[Follower]:
        followers: list[Follower] = []
        for number, hook in enumerate(settings.webhooks, 1):
            secret = (
                hook.secret.get_secret_value() if hook.secret else generated_secret(self._folder)
            )
            followers.append(Webhook(f"webhook {number}", hook, self._store, secret))
        for number, manager in enumerate(settings.alertmanagers, 1):
            followers.append(Alertmanager(f"alertmanager {number}", manager, self._store))
        return list({follower.key: follower for follower in followers}.values())


def _stop(workers: Iterable[Worker]) -> None:
    deadline = time.monotonic() + STOP_SECONDS
    for worker in workers:
        worker.stop(max(deadline - time.monotonic(), 0.1))
