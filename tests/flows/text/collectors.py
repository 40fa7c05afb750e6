"""One flow, spelt as each collector spells it, with its usual other fields.

A flow is a dict of native columns with IPv4 or IPv6 addresses, TCP, and flags SYN and ACK.
"""

import json
from datetime import UTC, datetime


def clock(seconds, layout="%Y-%m-%d %H:%M:%S.%f"):
    return datetime.fromtimestamp(seconds, UTC).strftime(layout)


def compact(record):
    return json.dumps(record, separators=(",", ":"))


def goflow2(f):
    return compact({
        "type": "IPFIX", "time_received_ns": int(f["end"] * 1000 + 5000) * 10**6,
        "sequence_num": 7, "sampling_rate": 0, "sampler_address": "192.0.2.1",
        "time_flow_start_ns": int(f["start"] * 1000) * 10**6,
        "time_flow_end_ns": int(f["end"] * 1000) * 10**6, "bytes": f["bytes"],
        "packets": f["packets"], "src_addr": f["src_addr"], "dst_addr": f["dst_addr"],
        "etype": "IPv4", "proto": "TCP", "src_port": f["src_port"], "dst_port": f["dst_port"],
        "in_if": 3, "out_if": 4, "src_mac": "00:00:5e:00:53:01", "ip_tos": 0, "ip_ttl": 0,
        "tcp_flags": 18, "fragment_offset": 0, "src_as": 64496, "dst_as": 64497, "next_hop": "",
        "src_net": "0.0.0.0/0", "dst_net": "0.0.0.0/0", "as_path": [], "bgp_communities": [],
    })  # fmt: skip


def goflow1(f):
    return compact({
        "Type": "NETFLOW_V9", "TimeReceived": int(f["end"]) + 5, "SequenceNum": 7,
        "SamplingRate": 0, "SamplerAddress": "wAACAQ==", "TimeFlowStart": int(f["start"]),
        "TimeFlowEnd": int(f["end"]), "TimeFlowStartMs": int(f["start"] * 1000),
        "TimeFlowEndMs": int(f["end"] * 1000), "Bytes": f["bytes"], "Packets": f["packets"],
        "SrcAddr": f["src_addr"], "DstAddr": f["dst_addr"], "Etype": 2048, "Proto": 6,
        "SrcPort": f["src_port"], "DstPort": f["dst_port"], "InIf": 3, "OutIf": 4,
        "TCPFlags": 18, "FragmentOffset": 0, "SrcAS": 0, "DstAS": 0, "ProtoName": "TCP",
    })  # fmt: skip


def pmacct_json(f):
    return json.dumps({
        "event_type": "purge", "peer_ip_src": "192.0.2.1", "iface_in": 3, "iface_out": 4,
        "ip_src": f["src_addr"], "ip_dst": f["dst_addr"], "port_src": f["src_port"],
        "port_dst": f["dst_port"], "tcp_flags": ["SYN", "ACK"], "ip_proto": "tcp", "tos": 0,
        "timestamp_start": clock(f["start"]), "timestamp_end": clock(f["end"]),
        "packets": f["packets"], "flows": None, "bytes": f["bytes"],
    })  # fmt: skip


def pmacct_csv(f):
    row = "192.0.2.1,{src_addr},{dst_addr},{src_port},{dst_port},18,tcp,{},{},{packets},{bytes}"
    return row.format(clock(f["start"]), clock(f["end"]), **f)


def nfdump_json(f):
    v = 6 if ":" in f["src_addr"] else 4
    first, last = (clock(f[k], "%Y-%m-%dT%H:%M:%S.%f")[:-3] for k in ("start", "end"))
    return compact({
        "type": "FLOW", "sampled": 1, "export_sysid": 1, "first": first, "last": last,
        "received": last, "in_packets": f["packets"], "in_bytes": f["bytes"], "proto": 6,
        "tcp_flags": "...A..S.", "src_port": f["src_port"], "dst_port": f["dst_port"],
        "src_tos": 0, f"src{v}_addr": f["src_addr"], f"dst{v}_addr": f["dst_addr"],
        "input_snmp": 3, "output_snmp": 4, "ip4_router": "192.0.2.1", "label": "<none>",
    })  # fmt: skip


def nfdump_csv(f):
    return "{},{:.3f},6,{src_addr},{src_port},{dst_addr},{dst_port},{packets},{bytes},1".format(
        clock(f["start"])[:-3], f["end"] - f["start"], **f
    )


def zeek_json(f):
    return compact({
        "ts": f["start"], "uid": "CAbcdefghijklmnop1", "id.orig_h": f["src_addr"],
        "id.orig_p": f["src_port"], "id.resp_h": f["dst_addr"], "id.resp_p": f["dst_port"],
        "proto": "tcp", "duration": f["end"] - f["start"], "orig_bytes": 0, "resp_bytes": 0,
        "conn_state": "SH", "missed_bytes": 0, "history": "SA", "orig_pkts": f["packets"],
        "orig_ip_bytes": f["bytes"], "resp_pkts": 0, "resp_ip_bytes": 0,
    })  # fmt: skip


def zeek_tsv(f):
    return (
        "{start:.6f} CAbcdefghijklmnop1 {src_addr} {src_port} {dst_addr} {dst_port} tcp - {:.6f} "
        "0 0 SH - - 0 SA {packets} {bytes} 0 0 (empty)".format(f["end"] - f["start"], **f)
    ).replace(" ", "\t")


def suricata(f):
    start, end = (clock(f[k] + 7200, "%Y-%m-%dT%H:%M:%S.%f+0200") for k in ("start", "end"))
    return compact({
        "timestamp": end, "flow_id": 1234567890123456, "event_type": "flow",
        "src_ip": f["src_addr"], "src_port": f["src_port"], "dest_ip": f["dst_addr"],
        "dest_port": f["dst_port"], "proto": "TCP",
        "flow": {
            "pkts_toserver": f["packets"], "pkts_toclient": 0, "bytes_toserver": f["bytes"],
            "bytes_toclient": 0, "start": start, "end": end, "age": 1, "state": "new",
            "reason": "timeout", "alerted": False,
        },
        "tcp": {"tcp_flags": "12", "tcp_flags_ts": "12", "tcp_flags_tc": "00", "syn": True},
    })  # fmt: skip


def aws_firewall(f):
    return f'{{"firewall_name":"edge","event_timestamp":"1700000000","event":{suricata(f)}}}'


def aws_vpc(f):
    return (
        "2 123456789012 eni-0123456789abcdef0 {src_addr} {dst_addr} {src_port} {dst_port} 6 "
        "{packets} {bytes} {start:.0f} {end:.0f} ACCEPT OK".format(**f)
    )


def argus(f):
    return (
        "{},{:.6f},tcp,{src_addr},{src_port},   ->,{dst_addr},{dst_port},SA_,0,,{packets},{bytes},"
        "{bytes},flow=Background"
    ).format(clock(f["start"], "%Y/%m/%d %H:%M:%S.%f"), f["end"] - f["start"], **f)


def telegraf(f):
    return compact({
        "fields": {
            "dst": f["dst_addr"], "dst_port": f["dst_port"], "flow_end_ms": int(f["end"] * 1000),
            "flow_start_ms": int(f["start"] * 1000), "flows": 8, "in_bytes": f["bytes"],
            "in_packets": f["packets"], "protocol": "tcp", "src": f["src_addr"],
            "src_port": f["src_port"], "src_tos": "0x00", "tcp_flags": "...A..S.",
        },
        "name": "netflow", "tags": {"source": "192.0.2.1", "version": "NetFlowV9"},
        "timestamp": int(f["end"]) + 5,
    })  # fmt: skip


def vector_raw(f):
    return compact({"host": "probe", "message": goflow2(f), "source_type": "stdin"})


ZEEK_FIELDS = (
    "#fields ts uid id.orig_h id.orig_p id.resp_h id.resp_p proto service duration orig_bytes "
    "resp_bytes conn_state local_orig local_resp missed_bytes history orig_pkts orig_ip_bytes "
    "resp_pkts resp_ip_bytes tunnel_parents\n#types time"
).replace(" ", "\t")
PMACCT_FIELDS = (
    "PEER_SRC_IP,SRC_IP,DST_IP,SRC_PORT,DST_PORT,TCP_FLAGS,PROTOCOL,TIMESTAMP_START,TIMESTAMP_END,"
    "PACKETS,BYTES"
)
NFDUMP_FIELDS = "firstSeen,duration,proto,srcAddr,srcPort,dstAddr,dstPort,packets,bytes,flows"
ARGUS_FIELDS = (
    "StartTime,Dur,Proto,SrcAddr,Sport,Dir,DstAddr,Dport,State,sTos,dTos,TotPkts,TotBytes,SrcBytes,"
    "Label"
)

# name: container, what opens the text, a record's spelling, what parts records, what closes it
COLLECTORS = {
    "goflow2": ("JSON Lines", "", goflow2, "\n", "\n"),
    "goflow v1": ("JSON Lines", "", goflow1, "\n", "\n"),
    "pmacct JSON": ("JSON Lines", "", pmacct_json, "\n", "\n"),
    "pmacct CSV": ("CSV", PMACCT_FIELDS + "\n", pmacct_csv, "\n", "\n"),
    "nfdump JSON": ("JSON array", "[\n", nfdump_json, ",\n", "\n]\n"),
    "nfdump CSV": ("CSV", NFDUMP_FIELDS + "\n", nfdump_csv, "\n", "\n"),
    "Zeek JSON": ("JSON Lines", "", zeek_json, "\n", "\n"),
    "Zeek TSV": ("CSV", f"#separator \\x09\n{ZEEK_FIELDS}\n", zeek_tsv, "\n", "\n#close\tnow\n"),
    "Suricata": ("JSON Lines", "", suricata, "\n", "\n"),
    "AWS Network Firewall": ("JSON Lines", "", aws_firewall, "\n", "\n"),
    "AWS VPC": ("CSV", "", aws_vpc, "\n", "\n"),
    "Argus": ("CSV", ARGUS_FIELDS + "\n", argus, "\n", "\n"),
    "Telegraf": ("JSON array", '{"metrics":[', telegraf, ",", "]}"),
    "Vector, parsed": ("JSON array", "[", goflow2, ",", "]"),
    "Vector, raw lines": ("JSON array", "[", vector_raw, ",", "]"),
}


def written_by(name, flows):
    _, opening, spell, between, closing = COLLECTORS[name]
    return (opening + between.join(map(spell, flows)) + closing).encode()
