"""The sampling rates that exporters announce in options records."""

from collections import defaultdict
from collections.abc import Iterator
from typing import get_args

from prefixhunter.flows.wire.health import SamplingOrigin
from prefixhunter.flows.wire.lookup import Lookup
from prefixhunter.flows.wire.streams import Streams

ORIGINS: tuple[SamplingOrigin, ...] = get_args(SamplingOrigin)
UNKNOWN, DEFAULT, OF_EXPORTER, OF_DOMAIN, OF_SAMPLER, IN_HEADER, IN_RECORD, OVERRIDE = range(8)

WHOLE_STREAM, BY_SAMPLER, BY_INTERFACE, BY_EXPORTERS_SAMPLER = range(4)
"""What a rate applies to. The last is keyed by exporter, the others by stream."""

RATES_PER_EXPORTER = 1024
MAX_RATES = 65_536


class Rates:
    """Keyed by (stream, scope, the sampler's or the interface's id)."""

    def __init__(self, streams: Streams) -> None:
        self.known = Lookup()
        self._streams = streams
        self._owned: defaultdict[int, dict[tuple[int, int, int], int]] = defaultdict(dict)

    def __iter__(self) -> Iterator[tuple[int, int, int, int]]:
        return ((*key, rate) for owned in self._owned.values() for key, rate in owned.items())

    def announce(self, stream: int, scope: int, which: int, rate: int) -> None:
        """Call `settle` afterwards."""
        exporter = self._streams.exporter_of(stream)
        owned, key = self._owned[exporter], (stream, scope, which)
        if key in owned or (
            len(owned) < RATES_PER_EXPORTER and len(self.known.entries) < MAX_RATES
        ):
            owned[key] = rate
            self.known.put(key, rate)
            self._streams.table[stream]["by_interface"] |= scope == BY_INTERFACE
            if scope == BY_SAMPLER:  # Catalyst announces it in a domain that carries no flows
                self.known.put((exporter, BY_EXPORTERS_SAMPLER, which), rate)

    def settle(self, stream: int) -> None:
        """Work out the rate for records that name no known sampler."""
        exporter = self._streams.exporter_of(stream)
        owned = self._owned[exporter]
        own = {rate for key, rate in owned.items() if key[0] == stream}
        everywhere = set(owned.values())
        whole = owned.get((stream, WHOLE_STREAM, 0), 0)
        self._streams.table[stream]["rate"] = whole or (own.pop() if len(own) == 1 else 0)
        sole = everywhere.pop() if len(everywhere) == 1 else 0
        self._streams.exporters[exporter]["sole_rate"] = sole

    def forget(self, streams: set[int]) -> None:
        """`streams` are all those of some exporters."""
        exporters = {self._streams.exporter_of(stream) for stream in streams}
        for key in list(self.known.entries):
            if key[0] in (exporters if key[1] == BY_EXPORTERS_SAMPLER else streams):
                self.known.remove(key)
        for exporter in exporters:
            self._owned.pop(exporter, None)
