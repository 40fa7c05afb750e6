"""Decoder: batches of NetFlow, IPFIX and sFlow datagrams become FlowBatches."""

import threading
import time
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from prefixhunter.flows.batch import RECORD, FlowBatch, Table, stack
from prefixhunter.flows.wire import netflow
from prefixhunter.flows.wire.arrivals import Arrivals
from prefixhunter.flows.wire.diagnosis import exporter_health, refusal_advice
from prefixhunter.flows.wire.elements import Template, parse_templates
from prefixhunter.flows.wire.frames import fill_rows
from prefixhunter.flows.wire.health import DecoderHealth
from prefixhunter.flows.wire.sampling import RATES_PER_EXPORTER, Rates
from prefixhunter.flows.wire.settings import WireSettings
from prefixhunter.flows.wire.sflow import SMALLEST_SAMPLE, decode_sflow
from prefixhunter.flows.wire.streams import EXPORTER, PROTOCOLS, Streams
from prefixhunter.flows.wire.templates import Templates
from prefixhunter.flows.wire.waiting import Waiting

STATE_VERSION = 1
REMEMBERED_FLOWS = 1 << 18
"""For exporters that send running totals. The table takes no memory until one does."""
USUAL_RECORD_BYTES = 32
"""The first guess at a batch's rows; shorter records make the table grow."""


def warm_up() -> None:
    """Compile or load the kernels, so that the first real datagrams do not wait for them."""
    headers = b"\0\5" + bytes(22), b"\0\0\0\5" + bytes(20)
    Decoder(WireSettings(max_exporters=1)).decode(Arrivals.pack((h, "::1", 0, 0) for h in headers))


class Decoder:
    """Keeps templates, sampling rates and counters. Any thread may call it.

    A `live` decoder puts records on our clock; otherwise they keep their exporters' times.
    """

    def __init__(self, settings: WireSettings, *, live: bool = True) -> None:
        self.settings = settings
        self._live = live
        self._lock = threading.Lock()
        self._streams = Streams(settings, self._forget)
        self._templates = Templates(self._streams, settings.max_templates)
        self._rates = Rates(self._streams)
        self._waiting = Waiting(self._streams)
        self._seen = np.zeros((REMEMBERED_FLOWS, 4), np.int64)
        self._notices = np.empty((RATES_PER_EXPORTER, 3), np.int64)

    def decode(self, arrivals: Arrivals) -> FlowBatch:
        """The records in some datagrams. What cannot be read is counted, and costs no others."""
        with self._lock:
            if self._waiting and len(arrivals.table):
                self._waiting.expire(arrivals.table[0]["received"])
            netflow_bytes, sflow_bytes = self._streams.identify(arrivals)
            tables = self._decode_netflow(arrivals, netflow_bytes) if netflow_bytes else []
            if sflow_bytes:
                tables.append(self._decode_sflow(arrivals, sflow_bytes))
            self._streams.account(arrivals)
            if not tables:
                return FlowBatch.blank(0)
            return FlowBatch(stack(tables) if tables[1:] else tables[0], self._streams.names)

    def finish(self) -> None:
        """At the end of the input: count what still waits for a template as undecodable."""
        with self._lock:
            self._waiting.expire(np.inf)

    def reconfigure(self, settings: WireSettings) -> None:
        """Take a new allow-list and new rates. The caps stay as they were."""
        with self._lock:
            self.settings = settings
            self._streams.configure(settings)

    def health(self) -> DecoderHealth:
        streams = self._streams
        with self._lock:
            names, refusals = streams.names, streams.refusals.copy()
            counts = streams.exporters[: len(names)].tolist()
            templates = [self._templates.count(row) for row in range(len(names))]
            protocols: defaultdict[int, set[str]] = defaultdict(set)
            missing: defaultdict[int, set[int]] = defaultdict(set)
            for key, stream in streams.known.entries.items():
                row = streams.exporter_of(stream)
                protocols[row].add(PROTOCOLS[key[2] >> 32])
                missing[row].update(self._waiting.missing.get(stream, ()))
        named = [dict(zip(EXPORTER.names or (), row, strict=True)) for row in counts]
        unrecognised, denied, over_limit = refusals["count"].tolist()
        return DecoderHealth(
            exporters=tuple(
                exporter_health(
                    name, named[n], protocols[n], templates[n], missing[n], self.settings
                )
                for n, name in enumerate(names)
                if named[n]["datagrams"]
            ),
            unrecognised_datagrams=unrecognised,
            denied_datagrams=denied,
            over_limit_datagrams=over_limit,
            advice=refusal_advice(refusals),
        )

    def export(self) -> dict[str, NDArray[Any]]:
        """Templates and sampling rates. Each row starts with its stream's key."""
        with self._lock:
            keys = {stream: key for key, stream in self._streams.known.entries.items()}
            known, rates = list(self._templates), list(self._rates)
        templates = [
            (*keys[key[0]], key[1], key[2], port, template.options, len(template.fields))
            for key, template, port in known
        ]
        fields = [field for _, template, _ in known for field in template.fields]
        return {
            "version": np.array([STATE_VERSION]),
            "templates": np.array(templates, np.int64).reshape(-1, 8),
            "fields": np.array(fields, np.int64).reshape(-1, 2),
            "rates": np.array([(*keys[r[0]], *r[1:]) for r in rates], np.int64).reshape(-1, 6),
        }

    def restore(self, arrays: Mapping[str, NDArray[Any]]) -> None:
        """Take back what `export` gave. Raises ValueError for another version of it."""
        if "version" not in arrays or arrays["version"].tolist() != [STATE_VERSION]:
            raise ValueError("the stored templates are from another version of prefixhunter")
        now, fields = time.time(), iter(arrays["fields"].tolist())
        with self._lock:
            for hi, lo, kind, number, scope, port, options, size in arrays["templates"].tolist():
                template = Template(bool(options), tuple(tuple(next(fields)) for _ in range(size)))
                if (stream := self._streams.add((hi, lo, kind), now)) >= 0:
                    self._templates.store((stream, number, scope), template, port)
            for hi, lo, kind, *rate in arrays["rates"].tolist():
                if (stream := self._streams.add((hi, lo, kind), now)) >= 0:
                    self._rates.announce(stream, *rate)
            for stream in self._streams.known.entries.values():
                self._rates.settle(stream)

    def _decode_sflow(self, arrivals: Arrivals, size: int) -> Table:
        streams, trusted = self._streams, bool(self.settings.allow)
        rows = np.empty(size // SMALLEST_SAMPLE, RECORD)
        tables = arrivals.table, streams.table, streams.exporters
        count = decode_sflow(arrivals.data, *tables, rows, trusted)
        return rows[: fill_rows(arrivals.data, rows[:count], streams.exporters)]

    def _decode_netflow(self, arrivals: Arrivals, size: int) -> list[Table]:
        streams, templates = self._streams, self._templates
        rows = np.empty(size // USUAL_RECORD_BYTES + 1, RECORD)
        cursors = np.zeros(1, netflow.CURSOR)
        cursor, released = cursors[0], []
        while need := netflow.decode_netflow(
            arrivals.data, arrivals.table, streams.table, streams.exporters,
            templates.rows.cells, templates.digests.cells, templates.plans,
            self._rates.known.cells, self._seen, rows, self._notices, cursors,
            self._waiting.has_room(), self._live, bool(self.settings.allow),
        ):  # fmt: skip
            position, set_at, set_end = cursor[["datagram", "set_at", "set_end"]].item()
            arrival = arrivals.table[position]
            if need == netflow.NO_ROOM:
                rows = stack([rows, np.empty(len(rows), RECORD)])
            elif need == netflow.NO_TEMPLATE:
                self._waiting.hold(arrivals, position, set_at, set_end)
            elif need == netflow.NEW_TEMPLATES:
                whole_set = arrivals.data[set_at:set_end].tobytes()
                released += self._define(arrival, whole_set, int(cursor["digest"]))
            else:
                for notice in self._notices[: cursor["notices"]].tolist():
                    self._rates.announce(int(arrival["stream"]), *notice)
                self._rates.settle(int(arrival["stream"]))
                cursor["notices"] = 0
        rows = rows[: cursor["rows"]]
        if cursor["framed"]:
            rows = rows[: fill_rows(arrivals.data, rows, streams.exporters)]
        # Held sets come last, when the rates that followed their template are known.
        earlier = [
            table for held in released for table in self._decode_netflow(held, len(held.data))
        ]
        return [*earlier, rows]

    def _define(self, arrival: Table, whole_set: bytes, digest: int) -> list[Arrivals]:
        """Learn a set of templates. Returns the held sets that can now be read."""
        stream, port = int(arrival["stream"]), int(arrival["port"])
        released = []
        try:
            for number, template in parse_templates(whole_set[1], whole_set[4:]):
                if template.fields:  # RFC 7011, 8.4: withdrawals over UDP are ignored
                    self._templates.define(stream, number, port, template)
                    released += self._waiting.release(stream, number)
            self._templates.note(stream, digest, port)
        except ValueError:
            arrival["malformed"] = 1
        return released

    def _forget(self, streams: set[int]) -> None:
        for part in (self._templates, self._rates, self._waiting):
            part.forget(streams)
