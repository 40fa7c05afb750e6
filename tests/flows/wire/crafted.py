"""Datagrams, frames and captures built from the specifications, apart from the product's code."""

import struct
from ipaddress import IPv6Address, ip_address

from prefixhunter.flows.wire.arrivals import Arrivals

NOW = 1_800_000_000
UPTIME = 5_000_000
ROUTER = "192.0.2.1"
VARIABLE = 0xFFFF
REVERSE = 29305 << 16

FLOW = [
    (8, 4, "198.51.100.7"),
    (12, 4, "198.18.0.9"),
    (7, 2, 123),
    (11, 2, 4000),
    (4, 1, 17),
    (2, 4, 3),
    (1, 4, 1500),
]
"""A record is a list of (element, size, value)."""
ENDS = FLOW[:5]


def packed(value, size):
    if isinstance(value, str):
        value = ip_address(value).packed
    if size == VARIABLE:
        return (
            bytes([len(value)]) if len(value) < 255 else b"\xff" + len(value).to_bytes(2)
        ) + value
    return value.to_bytes(size) if isinstance(value, int) else value.ljust(size, b"\0")


def flow_set(number, body, padding=0):
    return struct.pack("!HH", number, len(body) + 4 + padding) + body + bytes(padding)


def specifiers(record):
    return b"".join(
        struct.pack("!HHI", element & 0xFFFF | 0x8000, size, element >> 16)
        if element >> 16
        else struct.pack("!HH", element, size)
        for element, size, _ in record
    )


def template(version, number, record, scopes=None):
    if scopes is None:
        head = struct.pack("!HH", number, len(record))
    elif version == 9:
        head = struct.pack("!HHH", number, 4 * scopes, 4 * (len(record) - scopes))
    else:
        head = struct.pack("!HHH", number, len(record), scopes)
    return flow_set(2 * (version == 10) + (scopes is not None), head + specifiers(record))


def data(number, *records, padding=0):
    body = b"".join(packed(value, size) for record in records for _, size, value in record)
    return flow_set(number, body, padding)


def message(version, *sets, domain=0, sequence=0, exported=NOW, uptime=UPTIME):
    body = b"".join(sets)
    if version == 9:
        return struct.pack("!HHIIII", 9, len(sets), uptime, exported, sequence, domain) + body
    return struct.pack("!HHIII", 10, len(body) + 16, exported, sequence, domain) + body


def described(version, *records, number=256, scopes=None, **header):
    """Records after their template."""
    sets = template(version, number, records[0], scopes), data(number, *records)
    return message(version, *sets, **header)


def netflow5(count=1, sampling=0, sequence=0, exported=NOW, uptime=UPTIME, first=None, last=None):
    head = struct.pack("!HHIIIIHH", 5, count, uptime, exported, 0, sequence, 0, sampling)
    times = uptime - 3000 if first is None else first, uptime - 1000 if last is None else last
    addresses = packed("198.51.100.7", 4) + packed("198.18.0.9", 4) + bytes(4)
    rest = struct.pack("!HHIIIIHHxBB9x", 3, 4, 3, 1500, *times, 123, 4000, 0x12, 6)
    return head + (addresses + rest) * count


def tcp(flags=2):
    return struct.pack("!HHIIBBHI", 1234, 443, 0, 0, 0x50, flags, 0, 0)


def udp(payload=b"", port=1234):
    return struct.pack("!HHHH", port, 2055, len(payload) + 8, 0) + payload


def ipv4(payload, proto=6, length=None, fragment=0, src="198.51.100.7", dst="198.18.0.9"):
    length = len(payload) + 20 if length is None else length
    head = struct.pack("!BBHHHBBH", 0x45, 0, length, 7, fragment, 64, proto, 0)
    return head + packed(src, 4) + packed(dst, 4) + payload


def ipv6(payload, proto=6):
    head = struct.pack("!IHBB", 6 << 28, len(payload), proto, 64)
    return head + packed("2001:db8::1", 16) + packed("fd00::2", 16) + payload


def ethernet(payload, kind=0x0800):
    return bytes(range(12)) + kind.to_bytes(2) + payload


def tagged(kind, body):
    body += bytes(-len(body) % 4)
    return struct.pack("!II", kind, len(body)) + body


def raw_header(frame, protocol=1, length=1518):
    return tagged(1, struct.pack("!IIII", protocol, length, 4, len(frame)) + frame)


def sample(*records, rate=512, expanded=False):
    words = (1, 0, 3, rate, 0, 0, 0, 3, 0, 4) if expanded else (1, 3, rate, 0, 0, 3, 4)
    head = struct.pack(f"!{len(words) + 1}I", *words, len(records))
    return tagged(3 if expanded else 1, head + b"".join(records))


def sflow(*samples, agent="192.0.2.50", sequence=0):
    address = ip_address(agent).packed
    head = struct.pack("!II", 5, 1 if len(address) == 4 else 2) + address
    return head + struct.pack("!IIII", 0, sequence, UPTIME, len(samples)) + b"".join(samples)


def pcap(frames, link=1, order="<", nanoseconds=False, times=None):
    magic, unit = (0xA1B23C4D, 10**9) if nanoseconds else (0xA1B2C3D4, 10**6)
    times = times or [NOW + 0.5] * len(frames)
    return struct.pack(f"{order}IHHIIII", magic, 2, 4, 0, 0, 65535, link) + b"".join(
        struct.pack(f"{order}IIII", int(at), int(at % 1 * unit), len(frame), len(frame)) + frame
        for at, frame in zip(times, frames, strict=True)
    )


def pcapng(frames, link=1, order="<"):
    def block(kind, body):
        body += bytes(-len(body) % 4)
        size = struct.pack(f"{order}I", len(body) + 12)
        return struct.pack(f"{order}I", kind) + size + body + size

    stamp = divmod(NOW * 1000 + 500, 2**32)
    return (
        block(0x0A0D0D0A, struct.pack(f"{order}IHHq", 0x1A2B3C4D, 1, 0, -1))
        + block(1, struct.pack(f"{order}HHIHHB", link, 0, 0, 9, 1, 3))
        + block(4, bytes(4))
        + b"".join(
            block(6, struct.pack(f"{order}5I", 0, *stamp, len(f), len(f)) + f) for f in frames
        )
    )


def as_dicts(batch):
    def address(hi, lo):
        parsed = IPv6Address(hi << 64 | lo)
        return str(parsed.ipv4_mapped or parsed) if hi or lo else None

    rows = [dict(zip(batch.rows.dtype.names, row, strict=True)) for row in batch.rows.tolist()]
    for row in rows:
        row["src"] = address(row["src_hi"], row["src_lo"])
        row["dst"] = address(row["dst_hi"], row["dst_lo"])
        row["exporter"] = batch.exporters[row["exporter"]]
    return rows


def feed(decoder, *payloads, source=ROUTER, port=5000, at=NOW):
    """What a decoder makes of some datagrams, as dictionaries."""
    return as_dicts(decoder.decode(Arrivals.pack((p, source, port, at) for p in payloads)))


def columns(rows, names):
    return [tuple(row[name] for name in names.split()) for row in rows]
