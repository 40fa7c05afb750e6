"""Plays traffic forwards, at once or in real time, and launches scenarios on cue or on demand."""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from itertools import count, cycle
from typing import NamedTuple

from prefixhunter.flows.batch import FlowBatch
from prefixhunter.model import Network
from prefixhunter.simulate.metering import BLOCK_SECONDS
from prefixhunter.simulate.scenarios import Episode
from prefixhunter.simulate.traffic import Traffic

LIVE_SECONDS = 0.1
"""How often live records are handed over."""


class Programme(NamedTuple):
    """Scenarios in turn, round and round. With `every` at 0, each runs once, all together."""

    names: Sequence[str]
    first: float
    every: float
    prefix: Network | None = None
    strength: float = 1

    def cues(self) -> Iterator[tuple[float, str]]:
        names = cycle(self.names) if self.every else self.names
        return zip(count(self.first, self.every), names, strict=False)


class Player:
    """One thread plays. Any thread may launch a scenario, or ask which are running."""

    def __init__(self, traffic: Traffic, start: float, announce: Callable[[Episode], None]) -> None:
        self.clock = start
        self._traffic, self._announce = traffic, announce
        self._lock = threading.Lock()
        self._stopping = threading.Event()

    def launch(self, name: str) -> Episode:
        with self._lock:
            episode = self._traffic.launch(name, self.clock)
        self._announce(episode)
        return episode

    def running(self) -> list[Episode]:
        return [episode for episode in self._traffic.episodes if episode.end > self.clock]

    def stop(self) -> None:
        self._stopping.set()

    def play(
        self, until: float, programme: Programme | None = None, *, live: bool = False
    ) -> Iterator[FlowBatch]:
        """The records from `clock` on. Live, none is handed over before its time."""
        cues = programme.cues() if programme else iter(())
        cue = next(cues, None)
        while self.clock < until:
            end = min(until, self.clock + BLOCK_SECONDS)
            if live:
                end = min(end, max(self.clock + LIVE_SECONDS, time.time()))
            while programme and cue and cue[0] < end:
                with self._lock:
                    episode = self._traffic.launch(
                        cue[1], cue[0], prefix=programme.prefix, strength=programme.strength
                    )
                self._announce(episode)
                cue = next(cues, None)
            with self._lock:
                batch = self._traffic.flows(self.clock, end)
                self.clock = end
            if self._stopping.wait(end - time.time() if live else 0):
                return
            yield batch
