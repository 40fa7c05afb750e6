"""Streams the records of files and pipes, in whatever format they are."""

import logging
import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator
from io import BufferedReader, FileIO
from pathlib import Path
from typing import Any

from prefixhunter.flows.batch import Parsed, UnreadableInput
from prefixhunter.flows.text.compression import damage_reported, decompressed
from prefixhunter.flows.text.parse import TABLES
from prefixhunter.flows.text.reader import read_text
from prefixhunter.flows.text.settings import InputSettings
from prefixhunter.flows.wire.pcap import is_pcap, read_pcap
from prefixhunter.flows.wire.settings import WireSettings

log = logging.getLogger(__name__)

PIECE_BYTES = 1 << 20


class _Watched(FileIO):
    """A file that says how much of it was read. Parquet skips some, and reads some twice."""

    _left: int | None = None
    _progress: Callable[[int], object] | None = None

    def __init__(self, path: Path | str, progress: Callable[[int], object] | None) -> None:
        is_stdin = str(path) == "-"
        super().__init__(sys.stdin.fileno() if is_stdin else str(path), closefd=not is_stdin)
        self._progress = progress
        self._left = os.fstat(self.fileno()).st_size if self.seekable() else None

    def readinto(self, buffer: Any) -> Any:
        size = super().readinto(buffer)
        self._passed(size or 0)
        return size

    def close(self) -> None:
        self._passed(self._left or 0)
        super().close()

    def _passed(self, size: int) -> None:
        if self._left is not None:
            size = min(size, self._left)
            self._left -= size
        if self._progress and size:
            self._progress(size)


def read_batches(
    paths: Iterable[Path | str],
    settings: InputSettings,
    progress: Callable[[int], object] | None = None,
    wire: WireSettings | None = None,
) -> Iterator[Parsed]:
    """The records of each file in turn, a pipe's as they come. `-` is standard input.

    `progress` is called with each number of bytes consumed. Raises UnreadableInput, naming the
    file, if it is damaged or all its rows are bad.
    """
    for path in paths:
        name, accepted, rejected, cause = "stdin" if str(path) == "-" else path, 0, 0, ""
        try:
            with BufferedReader(_Watched(path, progress), 1 << 16) as file:
                for part in _read(file, settings, wire or WireSettings()):
                    accepted, rejected = accepted + len(part.batch), rejected + part.rejected
                    cause = cause or "".join(part.errors[:1])
                    yield Parsed(part.batch, part.rejected, [f"{name}: {e}" for e in part.errors])
            if rejected and not accepted:
                raise UnreadableInput(f"no record could be used: {cause}")
            if not accepted:
                log.warning("%s holds no flow with an IP address and a counter", name)
        except UnreadableInput as error:
            raise type(error)(f"{name}: {error}") from None


def _read(source: Any, settings: InputSettings, wire: WireSettings) -> Iterator[Parsed]:
    with damage_reported():
        file = decompressed(source, source.peek(8))
        head = file.peek(8)[:8]
        if is_pcap(head[:4]):
            yield from read_pcap(file, wire)
        elif not head.startswith(TABLES):
            yield from read_text(iter(lambda: file.read1(PIECE_BYTES), b""), settings)
        else:
            from prefixhunter.flows.text.tables import ARROW_STREAM, read_table

            if head.startswith(ARROW_STREAM) or (file is source and file.seekable()):
                yield from read_table(file, head, settings)
                return
            with tempfile.TemporaryFile(prefix="prefixhunter-") as copy:  # the index is at the end
                shutil.copyfileobj(file, copy)
                yield from read_table(copy, head, settings)
