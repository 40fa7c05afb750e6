"""The whole service in one process: its parts are started in order, and stopped in reverse."""

import gc
import logging
import signal
import sys
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack
from importlib.metadata import version
from queue import SimpleQueue
from typing import Self

from fastapi import APIRouter

from prefixhunter.api import mitigations, sessions
from prefixhunter.api.feed import Feed
from prefixhunter.api.local import LocalBackend
from prefixhunter.api.status import DatagramRefusals, Status, exporter_statuses
from prefixhunter.cli.front import Front
from prefixhunter.cli.inputs import Inputs
from prefixhunter.cli.warmup import warm_up
from prefixhunter.detect.detection import Event
from prefixhunter.detect.views import EngineView
from prefixhunter.engine import Engine
from prefixhunter.flows.batch import FlowBatch
from prefixhunter.flows.clocks import WallClock
from prefixhunter.flows.exporters import ExporterStage
from prefixhunter.outputs.dispatch import Outputs
from prefixhunter.outputs.tally import Tally
from prefixhunter.outputs.worker import OutputHealth
from prefixhunter.runner import Runner
from prefixhunter.settings import Settings
from prefixhunter.store.folder import StateFolder
from prefixhunter.store.incidents import IncidentStore
from prefixhunter.store.snapshots import Snapshots

log = logging.getLogger(__name__)

VERSION = version("prefixhunter")
MAINTENANCE_SECONDS = 10.0
CLOCK_SLACK_SECONDS = 3600.0
"""Saved state that is further ahead of the wall clock would stop detection until it caught up."""
FIXED = (
    *("listen", "udp", "state", "tick", "clock", "kafka", "nats", "role", "cluster"),
    *("max_body_bytes", "max_connections", "max_waiting_records"),
)
"""The settings that a reload cannot change."""


class Service:
    """`with Service(settings) as service:` runs it. Add `routers` and `subscribers` before."""

    def __init__(
        self, settings: Settings, *, engine: Engine | None = None, demo: bool = False
    ) -> None:
        """An `engine` that has already learnt takes the place of the saved one."""
        self.settings = settings
        self.routers: list[APIRouter] = []
        self.subscribers: list[Callable[[list[Event]], None]] = []
        """Called on the engine's thread once events are stored, so they must not block."""
        self.store = IncidentStore(settings.state / "incidents.db", settings.retention)
        self._engine, self._demo = engine, demo
        self._snapshots = Snapshots(settings.state, "engine")
        self._stage = ExporterStage(settings.wire)
        self._inputs = Inputs(settings, self.submit)
        self._notices: dict[str, str] = {}
        self._signals: SimpleQueue[int] = SimpleQueue()
        self._stopping = threading.Event()

    def __enter__(self) -> Self:
        settings = self.settings
        with ExitStack() as started:
            folder = StateFolder(settings.state)
            folder.open()
            started.callback(folder.close)
            if not self._demo:
                warm_up("engine", "text", *(["udp"] if settings.udp else []))
            engine = self._engine or self._restored()
            self.store.open()
            started.callback(self.store.close)
            self._wire(engine)
            self._outputs.start()
            expectations = [*self.store.expectations.all().values()]
            self.runner.command(lambda own: own.set_expectations(expectations))
            self.runner.start()
            started.callback(lambda: self._snapshots.save(engine.export_parts()))
            started.callback(self.runner.stop)
            started.callback(self._outputs.stop)
            started.callback(lambda: self.runner.query(Engine.view).result())  # drains the intake
            self._open_doors(started)
            self._started = started.pop_all()
        udp = "".join(f", UDP {socket.address}" for socket in self._inputs.udp.health())
        log.info("ready at %s%s; state in %s", self.url, udp, settings.state)
        return self

    def __exit__(self, *_: object) -> None:
        self._started.close()

    def submit(self, batch: FlowBatch) -> None:
        self.runner.submit(batch)

    def view(self) -> EngineView:
        return self.runner.view

    def catch_signals(self) -> None:
        """From now on they are kept for `wait`."""
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, lambda caught, _: self._signals.put(caught))

    def wait(self, reread: Callable[[], Settings] | None = None) -> None:
        """Until SIGINT or SIGTERM, on the main thread. SIGHUP reloads from `reread`."""
        self.catch_signals()
        gc.freeze()  # a full collection over the imported libraries takes 100 ms
        sys.setswitchinterval(0.001)  # a request waits this long whenever it needs the GIL back
        while self._signals.get() == signal.SIGHUP and reread:
            try:
                self.reload(reread())
            except (ValueError, OSError) as error:
                self._notice("reload", f"the reload was refused, and nothing changed: {error}")
        log.info("stopping")
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # for the impatient

    def reload(self, settings: Settings) -> None:
        """Take new settings and keep what was learnt, or raise ValueError and change nothing."""
        if fixed := [key for key in FIXED if getattr(settings, key) != getattr(self.settings, key)]:
            raise ValueError(f"changing {', '.join(fixed)} needs a restart")
        swap_front = self._front.prepare(settings)
        swap_outputs = self._prepare_outputs(settings)
        self.runner.reconfigure(settings.detection).result()
        swap_front()
        self._stage.reconfigure(settings.wire)
        self._inputs.decoder.reconfigure(settings.wire)
        swap_outputs()
        self.store.retention = settings.retention
        self.settings = settings
        self._notices.pop("reload", None)
        log.info("reloaded, with %d monitored prefixes", len(settings.networks))

    def problems(self) -> list[str]:
        parts = (self.store, self._snapshots, self._inputs.templates)
        unwritten = [part.problem for part in parts if part.problem]
        return [*self.runner.problems(), *unwritten, *self._inputs.kafka.problems()]

    def status(self) -> Status:
        runner, view, problems = self.runner, self.view(), self.problems()
        wire, sockets = self._inputs.decoder.health(), self._inputs.udp.health()
        clocks = runner.clock.health() if isinstance(runner.clock, WallClock) else ()
        notices = (self._snapshots.notice, self._inputs.templates.notice, *wire.advice)
        return Status(
            version=VERSION,
            demo=self._demo,
            state=view.suspect.state,
            healthy=not problems,
            problems=tuple(problems),
            notices=tuple(filter(None, (*notices, *self._notices.values()))),
            clock=view.clock,
            clock_source=self.settings.clock,
            tick=self.settings.tick,
            networks=len(self.settings.networks),
            learning_progress=view.learning_progress,
            learning_seconds_left=view.learning_seconds_left,
            records_accepted=runner.accepted,
            records_rejected=self._backend.rejected + self._inputs.kafka.rejected,
            records_late=runner.late,
            records_refused=runner.refused,
            records_waiting=runner.waiting,
            busy_seconds=runner.busy_seconds,
            open_alarms=sum(detection.is_alarm for detection in view.open_detections),
            reached=self._tally.reached,
            last_event=view.last_event,
            traffic=view.traffic,
            active_hosts=view.active_hosts,
            series=view.series,
            udp=tuple(socket.address for socket in sockets),
            sockets=tuple(sockets),
            refused_datagrams=DatagramRefusals(
                unrecognised=wire.unrecognised_datagrams,
                denied=wire.denied_datagrams,
                over_limit=wire.over_limit_datagrams,
            ),
            exporters=exporter_statuses(
                view.exporters, wire.exporters, self._stage.health(), clocks
            ),
            outputs=self._output_health(),
        )

    def _output_health(self) -> tuple[OutputHealth, ...]:
        return self._outputs.health()

    def _prepare_outputs(self, settings: Settings) -> Callable[[], None]:
        return self._outputs.prepare(settings.outputs, settings.networks)

    def _open_doors(self, started: ExitStack) -> None:
        self._inputs.start()
        started.callback(self._inputs.stop)
        keeper = threading.Thread(target=self._keep, name="keeper", daemon=True)
        keeper.start()
        started.callback(keeper.join)
        started.callback(self._stopping.set)
        self.url = self._front.start()
        started.callback(self._front.stop)

    def _restored(self) -> Engine:
        engine = Engine(self.settings.detection)
        if arrays := self._snapshots.load():
            try:
                engine.restore(arrays)
                ahead = (clock := engine.view().clock) and clock.timestamp() - time.time()
                if self.settings.clock == "wall" and ahead and ahead > CLOCK_SLACK_SECONDS:
                    raise ValueError(f"its clock is at {clock:%FT%TZ}, in the future")
            except ValueError as error:
                self._notice("restore", f"learning anew, as the saved state does not fit: {error}")
                return Engine(self.settings.detection)
        return engine

    def _wire(self, engine: Engine) -> None:
        settings, store = self.settings, self.store
        still_open = store.open_detections()
        histories = {d.id: history for d in still_open if (history := store.history(d.id))}
        engine.adopt(still_open, store.last_event, histories)
        self._tally, feed = Tally(still_open), Feed(store.last_event)
        self.runner = Runner(
            engine,
            settings.detection,
            stage=self._stage,
            clock=settings.clock,
            max_waiting_records=settings.max_waiting_records,
            record=store.record,
            announce=self._announce,
        )
        self._outputs = Outputs(
            settings.outputs, settings.networks, store, settings.state, self.runner
        )
        self.subscribers[:0] = [lambda _: self._outputs.wake(), feed.publish, self._tally.count]
        self._backend = LocalBackend(
            self.runner, store, feed, status=self.status, problems=self.problems
        )
        routers = [sessions.router(self._backend), mitigations.router(self._outputs.mitigator)]
        self._front = Front(settings, self._backend, [*routers, *self.routers])

    def _announce(self, events: list[Event]) -> None:
        for subscriber in self.subscribers:
            subscriber(events)

    def _notice(self, topic: str, sentence: str) -> None:
        log.warning("%s", sentence)
        self._notices[topic] = sentence

    def _watch_lateness(self) -> None:
        """Senders are told that such records were accepted, so nothing else would show it."""
        if self.runner.late <= self.runner.accepted / 2:
            self._notices.pop("late", None)
        elif "late" not in self._notices:
            advice = {
                "wall": "for recorded flows use `replay`, or --clock event",
                "event": "to start again from an earlier time use another --state",
            }[self.settings.clock]
            self._notice("late", f"most records are too far from the clock to count: {advice}")

    def _keep(self) -> None:
        """Snapshots and retention, which wait for the disk and so have their own thread."""
        saved_at = maintained_at = time.monotonic()
        saved_records, learnt = 0, self.view().learning_progress >= 1
        while not self._stopping.wait(min(1.0, self.settings.snapshot_seconds)):
            now, view, records = time.monotonic(), self.view(), self.runner.accepted
            unsaved = records != saved_records or self._snapshots.problem
            due = unsaved and now - saved_at >= self.settings.snapshot_seconds
            self._watch_lateness()
            try:
                if due or (view.learning_progress >= 1 and not learnt):
                    saved_at, saved_records, learnt = now, records, view.learning_progress >= 1
                    self._snapshots.save(self.runner.stream(Engine.export_parts))
                    self._inputs.save()
                if now - maintained_at >= MAINTENANCE_SECONDS:
                    maintained_at = now
                    self.store.maintain(view.clock.timestamp() if view.clock else 0)
            except Exception as error:
                log.exception("the state could not be kept")
                self._snapshots.problem = f"the state could not be kept: {type(error).__name__}"
