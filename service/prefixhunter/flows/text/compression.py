"""Compressed input, recognised by its first bytes."""

import bz2
import gzip
import lzma
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from io import BufferedReader
from typing import Any

from prefixhunter.flows.batch import UnreadableInput


def _zstd(file: Any) -> Any:
    import pyarrow

    return BufferedReader(pyarrow.CompressedInputStream(file, "zstd"))


_OPENERS: dict[bytes, Callable[[Any], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ\0": lzma.open,
    b"\x28\xb5\x2f\xfd": _zstd,
}
COMPRESSED = tuple(_OPENERS)


def decompressed(file: Any, head: bytes) -> Any:
    """`file`, which starts with `head`, as a file of its plain content."""
    return next((open_(file) for magic, open_ in _OPENERS.items() if head.startswith(magic)), file)


@contextmanager
def damage_reported() -> Iterator[None]:
    """Turn each decompressor's complaint into UnreadableInput."""
    try:
        yield
    except (EOFError, MemoryError, OSError, lzma.LZMAError, zlib.error) as error:
        if getattr(error, "errno", None):  # the disk's complaint, not the decompressor's
            raise
        raise UnreadableInput(f"the compressed data is damaged or cut short: {error}") from None
