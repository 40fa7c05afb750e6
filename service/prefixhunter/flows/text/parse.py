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
        data = _inflate(data, settings.max_decompressed_bytes)
    parts, too_deep = [], False
    if data.startswith(TABLES):
        import pyarrow

        from prefixhunter.flows.text.tables import read_table

        parts = list(read_table(pyarrow.BufferReader(data), data[:8], settings))
    else:
        reader = TextReader(settings)
        for part in reader.read(data, final=True):
            if reader.rows > settings.max_records:
                raise InputTooLarge(f"over {settings.max_records} rows: send smaller batches")
            parts.append(part)
        too_deep = reader.too_deep
        if not parts and not data.strip():
            raise UnreadableInput("the body is empty")
    parsed = join(parts)
    if parsed.rejected and not len(parsed.batch):
        others = f" (and {parsed.rejected - 1} more)" if parsed.rejected > 1 else ""
        raise (InputTooLarge if too_deep else UnreadableInput)(parsed.errors[0] + others)
    return parsed


def warm_up() -> None:
    """Compile or load the kernels, so that the first body does not wait for them."""
    for body in (b'{"dst_addr": "192.0.2.1", "packets": 1}', b"dst_addr,packets\n192.0.2.1,1"):
        parse_body(body, InputSettings())


def _inflate(data: bytes, limit: int) -> bytes:
    plain = BytesIO()
    with damage_reported():
        file = decompressed(BytesIO(data), data)
        while piece := file.read(1 << 20):
            if plain.tell() + len(piece) > limit:
                raise InputTooLarge(f"over {limit} bytes once decompressed: send smaller batches")
            plain.write(piece)
    return plain.getvalue()
