"""Values and arrays as compressed bytes. Nothing is pickled."""

from collections.abc import Mapping
from io import BytesIO
from typing import Any

import numpy as np
import pyarrow

from prefixhunter.flows.batch import Table

_ZSTD = pyarrow.Codec("zstd", compression_level=1)


def compress(raw: bytes | memoryview) -> bytes:
    return len(raw).to_bytes(8) + bytes(_ZSTD.compress(raw, asbytes=True))


def decompress(packed: bytes) -> bytes:
    return bytes(_ZSTD.decompress(memoryview(packed)[8:], int.from_bytes(packed[:8]), asbytes=True))


def pack_arrays(arrays: Mapping[str, Any]) -> bytes:
    file = BytesIO()
    np.savez(file, **arrays)
    return compress(file.getbuffer())


def unpack_arrays(packed: bytes) -> dict[str, Table]:
    return dict(np.load(BytesIO(decompress(packed)), allow_pickle=False))


def as_array(text: str) -> Table:
    return np.frombuffer(text.encode(), np.uint8)
