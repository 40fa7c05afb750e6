"""Each format that is recognised, as a mapping from its fields to the columns of a sheet.

Case, spaces, `_` and `-` do not count in a name, so `SrcAddr` and `srcaddr` are `src_addr`.
Every format also takes the native columns, so only what differs from them is declared.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Format:
    """`marks` and each value of `columns` are field names, with spaces between them."""

    name: str
    marks: str
    """A record with any of these fields is in this format."""
    columns: Mapping[str, str] = field(default_factory=dict)
    """For each column, the fields that hold it. The first that is neither empty nor 0 counts."""
    collector: bool = True
    """Collectors also write rows that are not IP flows, and 0 for a time that they lack."""

    def under(self, key: str, name: str) -> "Format":
        """The same records, nested in an object under `key`."""

        def nested(fields: str) -> str:
            return " ".join(f"{key}.{one}" for one in fields.split())

        columns = {**NATIVE.columns, **self.columns}
        return Format(name, nested(self.marks), {c: nested(f) for c, f in columns.items()})


NATIVE = Format(
    "native",
    marks="",
    columns={
        name: name
        for name in (
            *("src_addr", "dst_addr", "packets", "bytes", "start", "end", "src_port", "dst_port"),
            *("tcp_flags", "sampling_rate", "flows", "exporter", "in_if", "out_if", "fragment"),
        )
    }
    | {"proto": "proto protocol", "message": "message"},
    collector=False,
)

AWS_VPC_FIELDS = (
    "version account-id interface-id srcaddr dstaddr srcport dstport protocol packets bytes "
    "start end action log-status"
)
AWS_VPC = Format("AWS VPC", marks="log-status interface-id", columns={"exporter": "interface-id"})

GOFLOW2 = Format(
    "goflow2",
    marks="time_received_ns time_flow_end_ns TimeReceived TimeFlowEnd sampler_address",
    columns={
        "start": "time_flow_start_ns TimeFlowStartMs TimeFlowStart",
        "end": "time_flow_end_ns TimeFlowEndMs TimeFlowEnd time_received_ns TimeReceived",
        "exporter": "sampler_address",
        "fragment": "fragment_offset",
    },
)

PMACCT = Format(
    "pmacct",
    marks="ip_src ip_dst src_ip dst_ip net_src net_dst peer_ip_src writer_id",
    columns={
        "src_addr": "ip_src src_ip",
        "dst_addr": "ip_dst dst_ip",
        "src_port": "port_src",
        "dst_port": "port_dst",
        "proto": "ip_proto",
        "start": "timestamp_start timestamp_min stamp_inserted",
        "end": "timestamp_end timestamp_max timestamp_export timestamp_arrival stamp_updated",
        "exporter": "peer_ip_src peer_src_ip",
        "in_if": "iface_in in_iface",
        "out_if": "iface_out out_iface",
    },
)

NFDUMP_JSON = Format(
    "nfdump JSON",
    marks="src4_addr src6_addr dst4_addr dst6_addr export_sysid",
    columns={
        "src_addr": "src4_addr src6_addr",
        "dst_addr": "dst4_addr dst6_addr",
        "packets": "in_packets",
        "bytes": "in_bytes",
        "reverse_packets": "out_packets",
        "reverse_bytes": "out_bytes",
        "start": "first t_first",
        "end": "last t_last",
        "exporter": "ip4_router ip6_router",
        "in_if": "input_snmp",
        "out_if": "output_snmp",
    },
)

NFDUMP_CSV = Format(
    "nfdump CSV",
    marks="ipkt ibyt firstSeen",
    columns={
        "src_addr": "sa",
        "dst_addr": "da",
        "src_port": "sp",
        "dst_port": "dp",
        "proto": "pr",
        "tcp_flags": "flg flags",
        "packets": "ipkt",
        "bytes": "ibyt",
        "reverse_packets": "opkt",
        "reverse_bytes": "obyt",
        "start": "ts firstSeen",
        "end": "te lastSeen",
        "duration": "td duration",
        "exporter": "ra",
        "in_if": "in input",
        "out_if": "out output",
    },
)

ZEEK = Format(
    "Zeek",
    marks="id.orig_h id.resp_h",
    columns={
        "src_addr": "id.orig_h",
        "dst_addr": "id.resp_h",
        "src_port": "id.orig_p",
        "dst_port": "id.resp_p",
        "proto": "ip_proto",
        "history": "history",
        "packets": "orig_pkts",
        "bytes": "orig_ip_bytes",  # orig_bytes is payload, inferred from sequence numbers
        "reverse_packets": "resp_pkts",
        "reverse_bytes": "resp_ip_bytes",
        "start": "ts",
        "duration": "duration",
    },
)

SURICATA = Format(
    "Suricata",
    marks="dest_ip flow_id stats.uptime",
    columns={
        "event": "event_type",  # alerts repeat their flow's counters, and so does `netflow`
        "src_addr": "src_ip",
        "dst_addr": "dest_ip",
        "dst_port": "dest_port",
        "hex_flags": "tcp.tcp_flags_ts",
        "reverse_hex_flags": "tcp.tcp_flags_tc",
        "packets": "flow.pkts_toserver",
        "bytes": "flow.bytes_toserver",
        "reverse_packets": "flow.pkts_toclient",
        "reverse_bytes": "flow.bytes_toclient",
        "start": "flow.start",
        "end": "flow.end",
    },
)

ARGUS = Format(
    "Argus",
    marks="TotPkts TotBytes",
    columns={
        "src_port": "Sport",
        "dst_port": "Dport",
        "state": "State",
        "packets": "SrcPkts",
        "bytes": "SrcBytes",
        "total_packets": "TotPkts",
        "total_bytes": "TotBytes",
        "start": "StartTime",
        "end": "LastTime",
        "duration": "Dur",
    },
)

TELEGRAF = Format(
    "Telegraf",
    marks="fields.src fields.dst fields.in_bytes tags.source tags.host",
    columns={
        "src_addr": "fields.src",
        "dst_addr": "fields.dst",
        "src_port": "fields.src_port",
        "dst_port": "fields.dst_port",
        "proto": "fields.protocol",
        "tcp_flags": "fields.tcp_flags",
        "packets": "fields.in_packets fields.in_total_packets",
        "bytes": "fields.in_bytes fields.in_total_bytes fields.ip_total_len fields.l2_bytes",
        "sampling_rate": "fields.sampling_interval",
        "start": "fields.flow_start_ms fields.flow_start",
        "end": "fields.flow_end_ms fields.flow_end timestamp",
        "exporter": "fields.agent_ip tags.source",
        "in_if": "fields.in_snmp",
        "out_if": "fields.out_snmp",
    },
)

FORMATS = (
    *(NATIVE, AWS_VPC, GOFLOW2, PMACCT, NFDUMP_JSON, NFDUMP_CSV, ZEEK, SURICATA, ARGUS, TELEGRAF),
    SURICATA.under("event", "AWS Network Firewall"),
)
"""A record with the marks of several is in the last of them."""

WRAPPERS = ("metrics", "records", "flows")
"""Keys under which a JSON object may hold an array of records."""
