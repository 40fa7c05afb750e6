"""The flow records in a pcap or pcapng capture of exporters' datagrams."""

from collections.abc import Iterator
from typing import IO

import numpy as np

from prefixhunter.flows.batch import V4_MAPPED, FlowBatch, Parsed, Table, UnreadableInput, take
from prefixhunter.flows.wire.arrivals import ARRIVAL, Arrivals
from prefixhunter.flows.wire.captures import MAGICS, CutShort, read_packets
from prefixhunter.flows.wire.decoder import Decoder
from prefixhunter.flows.wire.frames import UDP, locate_payloads
from prefixhunter.flows.wire.health import DecoderHealth
from prefixhunter.flows.wire.octets import PADDING, Octets, read
from prefixhunter.flows.wire.settings import WireSettings
from prefixhunter.kernel import borrowing

MAX_REASSEMBLIES = 1024
MAX_FRAGMENTS = 128
MAX_ERRORS = 10


def is_pcap(head: bytes) -> bool:
    return head[:4] in MAGICS


def read_pcap(file: IO[bytes], settings: WireSettings) -> Iterator[Parsed]:
    """Records keep their exporters' times; sFlow, which has none, gets the capture's.

    Datagrams on any UDP port are tried. The last item reports what could not be read.
    """
    decoder, fragments = Decoder(settings, live=False), _Fragments()
    errors, records, captured = [], 0, 0
    try:
        for data, packets in read_packets(file):
            captured += len(packets)
            locate_payloads(data, packets)
            udp = take(packets, (packets["proto"] == UDP) & (packets["payload_size"] > 0))
            data, udp = fragments.reassemble(data, udp)
            udp = take(udp, udp["payload_size"] >= 8)
            table = np.zeros(len(udp), ARRIVAL)
            _unwrap(data, udp, table)
            batch = decoder.decode(Arrivals(data, table))
            records += len(batch)
            if len(batch):
                yield Parsed(batch)
    except CutShort as error:
        errors.append(str(error))
    decoder.finish()
    health = decoder.health()
    rejected = len(errors) + _describe_losses(health, errors)
    if not records:
        cause = "; ".join(errors[:MAX_ERRORS]) or (
            "capture what routers send to a collector, or turn plain traffic into flows with "
            "softflowd"
        )
        raise UnreadableInput(
            f"the capture's {captured} packets hold no NetFlow, IPFIX or sFlow records: {cause}"
        )
    if errors:
        yield Parsed(FlowBatch.blank(0), rejected, errors[:MAX_ERRORS])


def _describe_losses(health: DecoderHealth, errors: list[str]) -> int:
    """Other UDP traffic can start like an export, so a lone malformed datagram is no loss."""
    lost = health.denied_datagrams + health.over_limit_datagrams
    if lost:
        errors.append(f"{lost} datagrams are from outside wire.allow or past wire.max_exporters")
    for exporter in health.exporters:
        missing = ", ".join(map(str, exporter.missing_templates))
        losses = {
            "datagrams are malformed or cut short (capture with -s 0)": exporter.malformed_datagrams
            * bool(exporter.records or exporter.templates or exporter.malformed_datagrams > 1),
            "records have impossible counters": exporter.implausible_records,
            f"sets of records came without their template {missing}".strip(): (
                exporter.undecodable_sets
            ),
        }
        errors += [f"{exporter.exporter}: {n} {what}" for what, n in losses.items() if n]
        lost += sum(losses.values())
    return lost


@borrowing
def _unwrap(data: Octets, packets: Table, arrivals: Table) -> None:
    for position in range(len(packets)):
        packet, arrival = packets[position], arrivals[position]
        source, udp = int(packet["addresses"]), int(packet["payload"])
        if packet["version"] == 4:
            arrival["source_lo"] = V4_MAPPED | read(data, source, 4)
        else:
            arrival["source_hi"] = read(data, source, 8)
            arrival["source_lo"] = read(data, source + 8, 8)
        arrival["port"], arrival["received"] = read(data, udp, 2), packet["time"]
        arrival["at"], arrival["size"] = udp + 8, packet["payload_size"] - 8


class _Fragments:
    """IP reassembly, for exporters whose datagrams are larger than the path's MTU."""

    def __init__(self) -> None:
        self._parts: dict[tuple[bytes, int], dict[int, tuple[bytes, bool]]] = {}

    def reassemble(self, data: Octets, packets: Table) -> tuple[Octets, Table]:
        """Each datagram that is now whole takes the place of its last fragment to arrive."""
        partial = np.flatnonzero(packets["fragment_offset"] | packets["more_fragments"])
        if not len(partial):
            return data, packets
        added = bytearray()
        for position in partial:
            packet = packets[position]
            whole = self._add(data, packet)
            packet["payload"], packet["payload_size"] = len(data) + len(added), len(whole)
            added += whole
        return np.concatenate([data, np.frombuffer(added + bytes(PADDING), np.uint8)]), packets

    def _add(self, data: Octets, packet: Table) -> bytes:
        addresses = data[packet["addresses"] :][: 8 if packet["version"] == 4 else 32].tobytes()
        key = addresses, int(packet["fragment_id"])
        parts = self._parts.setdefault(key, {})
        payload = data[packet["payload"] :][: packet["payload_size"]].tobytes()
        parts[int(packet["fragment_offset"])] = payload, bool(packet["more_fragments"])
        whole = b""
        while len(whole) in parts:
            payload, more = parts[len(whole)]
            whole += payload
            if not more:
                del self._parts[key]
                return whole
        if len(parts) > MAX_FRAGMENTS or sum(len(part) for part, _ in parts.values()) > 1 << 16:
            del self._parts[key]
        elif len(self._parts) > MAX_REASSEMBLIES:
            del self._parts[next(iter(self._parts))]
        return b""
