"""The service as one node of a cluster: the same inputs and API, around a Member."""

import logging
from collections.abc import Callable
from concurrent.futures import wait
from contextlib import ExitStack
from pathlib import Path
from typing import Self, cast

from prefixhunter.api import mitigations, sessions
from prefixhunter.api.feed import Feed
from prefixhunter.api.status import Status
from prefixhunter.cli.front import Front
from prefixhunter.cli.inputs import Inputs
from prefixhunter.cli.service import MAINTENANCE_SECONDS, Service
from prefixhunter.cli.warmup import warm_up
from prefixhunter.cluster.gateway import Gateway, NodeBackend
from prefixhunter.cluster.member import Member
from prefixhunter.cluster.remote import RemoteMitigator
from prefixhunter.flows.batch import FlowBatch
from prefixhunter.outputs.dispatch import Outputs
from prefixhunter.outputs.mitigation.mitigator import Mitigator
from prefixhunter.outputs.tally import Tally
from prefixhunter.outputs.worker import OutputHealth
from prefixhunter.runner import Overloaded
from prefixhunter.settings import Settings
from prefixhunter.store.folder import StateFolder, kept_secret
from prefixhunter.store.incidents import IncidentStore

log = logging.getLogger(__name__)

FLUSH_SECONDS = 3.0
"""At a stop, for the broker to store the last records."""


class Node(Service):
    """Every node takes flows and answers for the whole network. A detector also takes duties."""

    runner: Gateway

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._inputs = Inputs(settings, self.submit, self._submit_and_wait)
        self.member = Member(settings)

    def __enter__(self) -> Self:
        settings, member = self.settings, self.member
        with ExitStack() as started:
            folder = StateFolder(settings.state)
            folder.open()
            started.callback(folder.close)
            warm_up("engine", "text", "cluster", *(["udp"] if settings.udp else []))
            member.start()
            leaving = started.enter_context(ExitStack())
            started.callback(member.stop)
            charter = member.call(member.connect())
            # A copy of another cluster's incidents, or of a single process's, must not mix in.
            own = settings.state / f"cluster-{charter.id}"
            own.mkdir(mode=0o700, exist_ok=True)
            kept_secret(own / "webhook-secret", charter.webhook_secret)
            self.store = IncidentStore(own / "incidents.db", settings.retention)
            self.store.open()
            leaving.callback(self.store.close)
            member.call(member.join(self.store))
            self._wire_node()
            self.runner.start()
            started.callback(lambda: wait([member.outbox.retire()], FLUSH_SECONDS))
            started.callback(self.runner.stop)
            if settings.role == "detect":
                member.call(member.take_duties(lambda: self._new_outputs(own)))
                started.callback(lambda: member.call(member.hand_over()))
            self._open_doors(started)
            self._started = started.pop_all()
        udp = "".join(f", UDP {socket.address}" for socket in self._inputs.udp.health())
        log.info("ready at %s%s; %s node %s", self.url, udp, settings.role, member.id)
        return self

    def problems(self) -> list[str]:
        member = self.member
        others = member.roster.problems(member.layout.engines, member.id)
        return [*super().problems(), *member.problems(), *others]

    def status(self) -> Status:
        member = self.member
        update = {
            "cluster": member.roster.status(member.layout.engines, member.id),
            "records_waiting": self.runner.waiting + member.outbox.waiting,
        }
        return super().status().model_copy(update=update)

    def _wire_node(self) -> None:
        member, store = self.member, self.store
        self.runner = Gateway(member, self._stage)
        self._tally, feed = Tally(member.mirror.latest[1]), Feed(store.last_event)
        self.subscribers[:0] = [lambda _: member.wake_outputs(), feed.publish, self._tally.count]
        member.mirror.on_events, member.accepted = self._announce, lambda: self.runner.accepted
        self._backend = NodeBackend(
            self.runner, store, feed, status=self.status, problems=self.problems
        )
        mitigator = cast(Mitigator, RemoteMitigator(member))
        routers = [sessions.router(self._backend), mitigations.router(mitigator)]
        self._front = Front(self.settings, self._backend, [*routers, *self.routers])

    def _new_outputs(self, folder: Path) -> Outputs:
        settings = self.member.settings
        return Outputs(settings.outputs, settings.networks, self.store, folder, self.runner)

    def _prepare_outputs(self, settings: Settings) -> Callable[[], None]:
        """The head builds them anew, like every other duty."""
        self.member.call(self.member.prepare(settings))
        return lambda: self.member.call(self.member.reconfigure(settings))

    def _output_health(self) -> tuple[OutputHealth, ...]:
        return self.member.roster.alerting.outputs

    def _submit_and_wait(self, batch: FlowBatch) -> None:
        stored = self.runner.submit_surely(batch).result()
        while not wait([stored], FLUSH_SECONDS).done:
            if self._stopping.is_set():
                raise Overloaded("stopping")

    def _keep(self) -> None:
        while not self._stopping.wait(MAINTENANCE_SECONDS):
            self._watch_lateness()
            with self.member.faults:
                self._inputs.save()
                self.store.maintain(clock.timestamp() if (clock := self.view().clock) else 0)
