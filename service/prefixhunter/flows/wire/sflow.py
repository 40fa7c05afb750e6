"""The kernel that decodes sFlow v5 flow samples. Counter and drop samples are passed over."""

from prefixhunter.flows.batch import V4_MAPPED, Table
from prefixhunter.flows.wire.frames import ETHERNET, RAW_IP, defer
from prefixhunter.flows.wire.octets import Octets, read, read_half
from prefixhunter.flows.wire.sampling import IN_RECORD, UNKNOWN
from prefixhunter.flows.wire.settings import MAX_SAMPLING_RATE
from prefixhunter.flows.wire.streams import SFLOW
from prefixhunter.kernel import borrowing, inlined, prefetch

FLOW_SAMPLE, EXPANDED_FLOW_SAMPLE = 1, 3
RAW_HEADER, SAMPLED_IPV4, SAMPLED_IPV6 = 1, 3, 4
HEADER_ETHERNET, HEADER_IPV4, HEADER_IPV6 = 1, 11, 12
INTERNAL = 0x3FFFFFFF
SMALLEST_SAMPLE = 64
"""No sample that gives a row is shorter, so a batch's bytes bound its rows."""


@inlined
def _fill_decoded(data: Octets, at: int, six: bool, row: Table) -> None:
    """From a record in which the agent has taken the header apart itself."""
    row["bytes"], row["proto"] = read(data, at, 4), read(data, at + 7, 1)
    if six:
        row["src_hi"], row["src_lo"] = read_half(data, at + 8), read_half(data, at + 16)
        row["dst_hi"], row["dst_lo"] = read_half(data, at + 24), read_half(data, at + 32)
    else:
        row["src_hi"] = row["dst_hi"] = 0
        row["src_lo"] = V4_MAPPED | read(data, at + 8, 4)
        row["dst_lo"] = V4_MAPPED | read(data, at + 12, 4)
    at += 40 if six else 16
    row["src_port"], row["dst_port"] = read(data, at + 2, 2), read(data, at + 6, 2)
    row["tcp_flags"], row["fragment"] = read(data, at + 11, 1), False
    row["packets"] = row["flows"] = 1


@borrowing
def decode_sflow(
    data: Octets, arrivals: Table, streams: Table, exporters: Table, rows: Table, trusted: bool
) -> int:
    """Returns the number of rows. Those with a raw header are deferred to `fill_rows`."""
    count = 0
    for position in range(len(arrivals)):
        arrival, coming = arrivals[position], arrivals[min(position + 1, len(arrivals) - 1)]
        if arrival["version"] != SFLOW:
            continue
        for byte in range(0, coming["size"], 64):  # each sample says where the next one is
            prefetch(data, coming["at"], byte)
        owner = streams[arrival["stream"]]["exporter"]
        exporter = exporters[owner]
        following, end = int(arrival["body"]), int(arrival["at"] + arrival["size"])
        for _ in range(read(data, following - 4, 4)):
            sample = following + 8
            if sample > end or sample + read(data, sample - 4, 4) > end:
                arrival["malformed"] = 1
                break
            kind, following = read(data, sample - 8, 4), sample + read(data, sample - 4, 4)
            if kind not in (FLOW_SAMPLE, EXPANDED_FLOW_SAMPLE):
                continue
            at = sample + (32 if kind == FLOW_SAMPLE else 44)
            if at > following:
                arrival["malformed"] = 1
                continue
            if kind == FLOW_SAMPLE:
                rate, in_if = read(data, sample + 8, 4), read(data, sample + 20, 4)
                out_if = read(data, sample + 24, 4)
                in_if, out_if = in_if * (in_if < INTERNAL), out_if * (out_if < INTERNAL)
            else:
                rate = read(data, sample + 12, 4)
                in_if = read(data, sample + 28, 4) * (read(data, sample + 24, 4) == 0)
                out_if = read(data, sample + 36, 4) * (read(data, sample + 32, 4) == 0)

            found = False
            while at + 8 <= following:
                form, size = read(data, at, 4), read(data, at + 4, 4)
                record, at = at + 8, at + 8 + size
                if at > following:
                    arrival["malformed"] = 1
                elif form == RAW_HEADER and size >= 16:
                    protocol = read(data, record, 4)
                    if protocol in (HEADER_ETHERNET, HEADER_IPV4, HEADER_IPV6):
                        link = ETHERNET if protocol == HEADER_ETHERNET else RAW_IP
                        whole = max(0, read(data, record + 4, 4) - read(data, record + 8, 4))
                        captured = min(read(data, record + 12, 4), size - 16)
                        defer(rows[count], record + 16, captured, link, whole)
                        found = True
                        break
                elif (form == SAMPLED_IPV4 and size >= 32) or (form == SAMPLED_IPV6 and size >= 56):
                    _fill_decoded(data, record, form == SAMPLED_IPV6, rows[count])
                    found = True
            if not found:
                exporter["skipped"] += 1
                continue
            exporter["origin"] = IN_RECORD
            if not 0 < rate <= MAX_SAMPLING_RATE:
                exporter["absurd_rate"], exporter["origin"] = rate, UNKNOWN
                rate = int(exporter["default_rate"])
            row = rows[count]
            row["start"] = row["end"] = arrival["received"]
            row["sampling_rate"], row["in_if"], row["out_if"] = rate, in_if, out_if
            row["exporter"], row["trusted"] = owner, trusted
            exporter["rate"] = rate
            exporter["records"] += 1
            count += 1
    return count
