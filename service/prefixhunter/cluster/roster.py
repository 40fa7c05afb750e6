"""Who is there, and what each is doing, from what every node broadcasts about itself."""

import time
from typing import Literal

from prefixhunter.cluster.layout import named
from prefixhunter.cluster.leases import HEAD
from prefixhunter.cluster.messages import Message
from prefixhunter.cluster.views import ClusterStatus, NodeStatus, ShardStatus
from prefixhunter.detect.views import EngineView
from prefixhunter.model import Frozen
from prefixhunter.outputs.worker import OutputHealth

ABSENT_SHARE = 2 / 3
"""A node that is silent for this share of a lease is gone: just before its leases are free."""


class Progress(Frozen):
    """Of one engine."""

    view: EngineView = EngineView()
    waiting_messages: int = 0
    crowded: bool = False
    """Whether the broker would soon have to discard traffic that it has not read."""


class Alerting(Frozen):
    """Of the head."""

    outputs: tuple[OutputHealth, ...] = ()
    mitigation: Literal["off", "dry-run", "manual", "automatic"] = "off"


class Presence(Message):
    status: NodeStatus
    networks: str
    """A digest of the monitored prefixes."""
    available: bool = False
    """Whether it takes duties."""
    engines: dict[str, Progress]
    alerting: Alerting | None = None


class Roster:
    """The loop's thread writes, and any thread may read."""

    def __init__(self, lease_seconds: float) -> None:
        self._absent_seconds = ABSENT_SHARE * lease_seconds
        self._heard: dict[str, tuple[float, Presence]] = {}
        self.progress: dict[str, Progress] = {}
        """The last word of each engine, which stands while it changes hands."""
        self.alerting = Alerting()

    def hear(self, presence: Presence) -> None:
        now = time.monotonic()
        lately = {id: e for id, e in self._heard.items() if now - e[0] < 10 * self._absent_seconds}
        self._heard = lately | {presence.status.id: (now, presence)}
        self.progress = self.progress | presence.engines
        self.alerting = presence.alerting or self.alerting

    def present(self) -> list[Presence]:
        since = time.monotonic() - self._absent_seconds
        return [presence for _, (at, presence) in sorted(self._heard.items()) if at > since]

    def owners(self) -> dict[str, str]:
        return {duty: p.status.id for p in self.present() for duty in p.status.duties}

    def problems(self, engines: list[str], own: str) -> list[str]:
        """Those of the cluster as a whole, and of the other nodes."""
        present, owners = self.present(), self.owners()
        found = []
        if vacant := [named(duty) for duty in (*engines, HEAD) if duty not in owners]:
            found.append(f"no detector runs {', '.join(vacant)}")
        if len({presence.networks for presence in present}) > 1:
            found.append("the nodes differ in `networks`: give all the same list, and reload them")
        others = [presence.status for presence in present if presence.status.id != own]
        return found + [f"{node.id}: {problem}" for node in others for problem in node.problems]

    def status(self, engines: list[str], own: str) -> ClusterStatus:
        owners, shards = self.owners(), []
        for name in engines:
            progress = self.progress.get(name, Progress())
            shards.append(
                ShardStatus(
                    name=name,
                    node=owners.get(name),
                    clock=progress.view.clock,
                    waiting_messages=progress.waiting_messages,
                )
            )
        nodes = tuple(presence.status for presence in self.present())
        return ClusterStatus(node=own, nodes=nodes, shards=tuple(shards))
