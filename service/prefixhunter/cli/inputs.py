"""Wires the UDP and Kafka sources of a service to any sink."""

from collections.abc import Callable
from contextlib import ExitStack

from prefixhunter.addresses import split_address
from prefixhunter.flows.batch import FlowBatch
from prefixhunter.flows.wire.decoder import Decoder
from prefixhunter.settings import Settings
from prefixhunter.sources.kafka import KafkaSource
from prefixhunter.sources.udp import UdpListener
from prefixhunter.store.snapshots import Snapshots

Sink = Callable[[FlowBatch], None]


class Inputs:
    def __init__(self, settings: Settings, sink: Sink, sure_sink: Sink | None = None) -> None:
        """Kafka's offsets are committed once `sure_sink` returns."""
        self._settings = settings
        self._started = ExitStack()
        self.templates = Snapshots(settings.state, "templates")
        self.decoder = Decoder(settings.wire, live=settings.clock == "wall")
        addresses = [*map(split_address, settings.udp)]
        self.udp = UdpListener(addresses, self.decoder, sink, settings.tick)
        self.kafka = KafkaSource(settings.kafka, settings.input, sure_sink or sink)

    def start(self) -> None:
        with ExitStack() as started:
            if self._settings.udp:
                if arrays := self.templates.load():
                    self.decoder.restore(arrays)
                self.udp.start()
                started.callback(self.save)
                started.callback(self.udp.stop)
            if self._settings.kafka.topics:
                self.kafka.start()
                started.callback(self.kafka.stop)
            self._started = started.pop_all()

    def stop(self) -> None:
        self._started.close()

    def save(self) -> None:
        if self._settings.udp:
            self.templates.save([self.decoder.export()])
