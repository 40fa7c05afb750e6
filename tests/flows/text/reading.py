"""Short ways to see what a body gives."""

from prefixhunter.flows.text.native import to_frame
from prefixhunter.flows.text.parse import parse_body
from prefixhunter.flows.text.settings import InputSettings

FLOWS = [
    {
        "start": 1700000000.0 + i, "end": 1700000002.0 + i, "src_addr": src, "dst_addr": dst,
        "src_port": 50000 + i, "dst_port": 443, "proto": 6, "tcp_flags": 18, "packets": 3 + i,
        "bytes": 1800 + i,
    }
    for i, (src, dst) in enumerate(
        [("192.0.2.9", "198.18.4.7"), ("2001:db8::1", "3fff:0:1::2"), ("10.0.0.1", "10.255.0.200")]
    )
]  # fmt: skip


def parse(body, **settings):
    return parse_body(body.encode() if isinstance(body, str) else body, InputSettings(**settings))


def dicts(batch, *names):
    frame = to_frame(batch)
    return frame.select(names or frame.columns).to_dicts()


def read(body, *names, **settings):
    """The records of a body that has no bad row."""
    parsed = parse(body, **settings)
    assert (parsed.rejected, parsed.errors) == (0, [])
    return dicts(parsed.batch, *names)
