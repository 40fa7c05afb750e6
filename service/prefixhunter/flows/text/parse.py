"""One whole body, in any format that is read."""

from io import BytesIO

from prefixhunter.flows.batch import InputTooLarge, Parsed, UnreadableInput
from prefixhunter.flows.text.compression import COMPRESSED, damage_reported, decompressed
from prefixhunter.flows.text.reader import TextReader, join
from prefixhunter.flows.text.settings import InputSettings

TABLES = (b"PAR1", b"ARROW1", b"\xff\xff\xff\xff")
"""How Parquet, an Arrow file and an Arrow stream start."""


def parse_body(data: bytes, settings: InputSettings) -> Parsed:
    """The good records of a body, and the causes of the first bad ones.

    Raises UnreadableInput if it had rows and all were bad, and InputTooLarge past a limit.
    """
    if data.startswith(COMPRESSED):
        data = _inflate(data, settings)
    parts, too_deep = [], False
    if data.startswith(TABLES):
        from prefixhunter.flows.text.tables import parse_table

        parts = parse_table(data, settings)
    else:
        reader = TextReader(settings)
        for part in reader.read(data, final=True):
            settings.check(rows=reader.rows)
            parts.append(part)
        too_deep = reader.too_deep
        if not parts and (data.isspace() or not data):
            raise UnreadableInput("the body is empty")
    parsed = join(parts)
    if parsed.rejected and not len(parsed.batch):
        others = f" (and {parsed.rejected - 1} more)" if parsed.rejected > 1 else ""
        refusal = InputTooLarge if too_deep else UnreadableInput
        raise refusal(parsed.errors[0] + others, parsed.rejected)
    return parsed


def warm_up() -> None:
    """Compile or load the kernels, so that the first body does not wait for them."""
    for body in (b'{"dst_addr": "192.0.2.1", "packets": 1}', b"dst_addr,packets\n192.0.2.1,1"):
        parse_body(body, InputSettings())


def _inflate(data: bytes, settings: InputSettings) -> bytes:
    plain = BytesIO()
    with damage_reported():
        file = decompressed(BytesIO(data), data)
        while piece := file.read(1 << 20):
            settings.check(size=plain.tell() + len(piece))
            plain.write(piece)
    return plain.getvalue()
