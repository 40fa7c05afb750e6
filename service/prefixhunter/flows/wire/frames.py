"""Packet headers: in sFlow samples, in IPFIX records, and around the datagrams of a capture.

Other decoders' kernels expand `defer` in place: after editing it, delete their cache.
"""

import numpy as np

from prefixhunter.flows.batch import V4_MAPPED, Table
from prefixhunter.flows.plausible import is_implausible
from prefixhunter.flows.wire.octets import Octets, read, read_half
from prefixhunter.kernel import borrowing, inlined, prefetch

# Link types, as captures number them.
BSD_LOOPBACK, ETHERNET, RAW_IP, LINUX_COOKED, LINUX_COOKED_2 = 0, 1, 101, 113, 276
LINKS = {
    **dict.fromkeys((0, 108), BSD_LOOPBACK),
    **dict.fromkeys((12, 14, 101, 228, 229), RAW_IP),
    **{link: link for link in (ETHERNET, LINUX_COOKED, LINUX_COOKED_2)},
}

IPV4, IPV6, PPPOE = 0x0800, 0x86DD, 0x8864
VLAN_TAGS = (0x8100, 0x88A8, 0x9100)
MPLS = (0x8847, 0x8848)
TCP, UDP, SCTP, FRAGMENT_HEADER, AUTHENTICATION_HEADER = 6, 17, 132, 44, 51
EXTENSION_HEADERS = (0, 43, FRAGMENT_HEADER, AUTHENTICATION_HEADER, 60, 135)

PACKET = np.dtype(
    [(name, "i8") for name in ("at", "size", "link")]
    + [(name, "i8") for name in ("version", "addresses", "proto", "payload", "payload_size")]
    + [(name, "i8") for name in ("fragment_id", "fragment_offset", "more_fragments")]
    + [("time", "f8")]
)


@inlined
def _find_ip(data: Octets, at: int, end: int, link: int) -> int:
    """Where the IP header starts, or `end` if there is none."""
    if link in (RAW_IP, BSD_LOOPBACK):
        return at + (4 if link == BSD_LOOPBACK else 0)
    type_at = at + (12 if link == ETHERNET else 14 if link == LINUX_COOKED else 0)
    at = at + 20 if link == LINUX_COOKED_2 else type_at + 2
    while at <= end:
        kind = read(data, type_at, 2)
        if kind == IPV4 or kind == IPV6:  # noqa: SIM109 (`in` compiles to a loop)
            return at
        if kind in VLAN_TAGS:
            type_at, at = at + 2, at + 4
        elif kind in MPLS:
            while at + 4 <= end and not read(data, at + 2, 1) & 1:
                at += 4
            return at + 4
        elif kind == PPPOE and at + 8 <= end and read(data, at + 6, 2) in (0x21, 0x57):
            return at + 8
        else:
            break
    return end


@inlined
def _parse(data: Octets, at: int, end: int, link: int) -> tuple[int, int, int, int, int, int]:
    """The IP version (or 0), header, length, protocol, payload, and fragment's id and field.

    The last is the id above 16 bits that are laid out as IPv4's flags and offset.
    """
    at = _find_ip(data, at, end, link)
    first = read(data, at, 1) if at + 20 <= end else 0
    if 0x45 <= first <= 0x4F:
        length, proto = read(data, at + 2, 2), read(data, at + 9, 1)
        return 4, at, length, proto, at + 4 * (first & 15), read(data, at + 4, 4)
    if first >> 4 != 6 or at + 40 > end:
        return 0, 0, 0, 0, 0, 0
    length, proto, payload, fragment = read(data, at + 4, 2), read(data, at + 6, 1), at + 40, 0
    while proto in EXTENSION_HEADERS and payload + 8 <= end and not fragment & 0x1FFF:
        size = 8 + 8 * read(data, payload + 1, 1)
        if proto == FRAGMENT_HEADER:
            field = read(data, payload + 2, 2)
            size, fragment = 8, read(data, payload + 4, 4) << 16 | (field & 1) << 13 | field >> 3
        elif proto == AUTHENTICATION_HEADER:
            size = 4 + size // 2
        proto, payload = read(data, payload, 1), payload + size
    return 6, at, length + 40 if length else 0, proto, payload, fragment


@inlined
def defer(row: Table, at: int, size: int, link: int, whole_size: int) -> None:
    """Leave a row for `fill_rows`: no flows, and the frame's place where the addresses will be."""
    row["flows"] = 0
    row["src_hi"], row["src_lo"], row["dst_hi"], row["dst_lo"] = at, size, link, whole_size


@borrowing
def fill_rows(data: Octets, rows: Table, exporters: Table) -> int:
    """Make each deferred row one packet. Close up over those that are not IP or not possible."""
    kept = 0
    for position in range(len(rows)):
        row, coming = rows[position], rows[min(position + 12, len(rows) - 1)]
        if row["flows"] == 0:
            prefetch(data, np.int64(coming["src_hi"]).item(), 12)
            prefetch(data, np.int64(coming["src_hi"]).item(), 48)
            start, whole_size = np.int64(row["src_hi"]).item(), np.int64(row["dst_lo"]).item()
            end = start + np.int64(row["src_lo"]).item()
            link = np.int64(row["dst_hi"]).item()
            version, at, length, proto, payload, fragment = _parse(data, start, end, link)
            if version == 0:
                exporters[row["exporter"]]["skipped"] += 1
                exporters[row["exporter"]]["records"] -= 1
                continue
            if version == 4:
                row["src_hi"] = row["dst_hi"] = 0
                row["src_lo"] = V4_MAPPED | read(data, at + 12, 4)
                row["dst_lo"] = V4_MAPPED | read(data, at + 16, 4)
            else:
                row["src_hi"], row["src_lo"] = read_half(data, at + 8), read_half(data, at + 16)
                row["dst_hi"], row["dst_lo"] = read_half(data, at + 24), read_half(data, at + 32)
            # Juniper gets the frame's length wrong; segmentation offload leaves IP's at 0.
            row["bytes"] = length if length else max(whole_size, end - start) - (at - start)
            row["packets"] = row["flows"] = 1
            row["proto"], row["fragment"] = proto, fragment & 0x1FFF != 0
            ports = flags = 0
            if not row["fragment"] and payload + 4 <= end and proto in (TCP, UDP, SCTP):
                ports = read(data, payload, 4)
                flags = read(data, payload + 13, 1) if proto == TCP and payload + 14 <= end else 0
            row["src_port"], row["dst_port"], row["tcp_flags"] = ports >> 16, ports & 0xFFFF, flags
        if is_implausible(row):
            exporters[row["exporter"]]["implausible"] += 1
            exporters[row["exporter"]]["records"] -= 1
            continue
        if kept != position:
            rows[kept] = row
        kept += 1
    return kept


@borrowing
def locate_payloads(data: Octets, packets: Table) -> None:
    """Fill in the rest of each PACKET from its place and its link type."""
    for packet in packets:
        start = int(packet["at"])
        end = start + int(packet["size"])
        version, at, length, proto, payload, fragment = _parse(data, start, end, packet["link"])
        packet["version"], packet["addresses"] = version, at + (12 if version == 4 else 8)
        packet["proto"], packet["payload"] = proto, payload
        packet["payload_size"] = (min(end, at + length) if length else end) - payload
        packet["fragment_id"], packet["fragment_offset"] = fragment >> 16, 8 * (fragment & 0x1FFF)
        packet["more_fragments"] = fragment >> 13 & 1
