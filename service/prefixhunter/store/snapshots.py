"""Learnt state on disk: named arrays, replaced atomically, with the one before as a fallback."""

import logging
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any
from zipfile import ZipFile

import numpy as np
import orjson
from numpy.typing import NDArray

from prefixhunter.store.errors import StateError, refuse_newer

log = logging.getLogger(__name__)

FORMAT = 1
MANIFEST = "manifest.json"
Arrays = Mapping[str, NDArray[Any]]


class Snapshots:
    """A ZIP file of `.npy` members, each with its CRC, and a manifest. Nothing is pickled."""

    def __init__(self, folder: Path, name: str) -> None:
        self.latest = folder / f"{name}.npz"
        self.previous = folder / f"{name}.previous.npz"
        self.problem: str | None = None
        """Why the last save failed, until one succeeds."""
        self.notice: str | None = None
        """What `load` found damaged, and what it did instead."""

    def save(self, parts: Iterable[Arrays]) -> bool:
        """Blocks, so keep it off the engine's thread. A failure leaves both snapshots whole."""
        partial = self.latest.with_suffix(".partial")
        try:
            with partial.open("wb") as file:
                _write(file, parts)
                file.flush()
                os.fsync(file.fileno())
            with suppress(FileNotFoundError):
                self.latest.replace(self.previous)
            partial.replace(self.latest)
        except OSError as error:
            with suppress(OSError):
                partial.unlink()
            problem = f"cannot write {self.latest.name}: {error.strerror}"
            if problem != self.problem:
                log.error("%s", problem)
            self.problem = problem
            return False
        self.problem = None
        return True

    def load(self) -> Arrays | None:
        """The newest sound snapshot, or None. Raises StateError if a newer version wrote it."""
        arrays, damaged = None, []
        for path in filter(Path.exists, (self.latest, self.previous)):
            try:
                arrays = _Stored(path)
                break
            except StateError:
                raise
            except PermissionError as error:
                raise StateError(f"cannot read {path}: {error.strerror}") from error
            except Exception as error:  # damage surfaces as nearly any kind of error
                damaged.append((path, error))
        for path, _ in damaged:
            # Otherwise the next save would rotate it over the sound one.
            with suppress(OSError):
                path.replace(path.with_suffix(".damaged"))
        if damaged:
            causes = "; ".join(f"{path.name} is damaged ({error})" for path, error in damaged)
            outcome = "starting without one" if arrays is None else "using the one before"
            self.notice = f"snapshot {causes}: {outcome}"
            log.warning("%s", self.notice)
        return arrays


def _write(file: Any, parts: Iterable[Arrays]) -> None:
    names = []
    with ZipFile(file, "w") as archive:
        for part in parts:
            for name, array in part.items():
                names.append(name)
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.save(member, array, allow_pickle=False)
        archive.writestr(MANIFEST, orjson.dumps({"format": FORMAT, "arrays": names}))


class _Stored(Arrays):
    """A snapshot that was checked whole. Each array is read when it is asked for."""

    def __init__(self, path: Path) -> None:
        self._archive = archive = ZipFile(path)
        manifest = orjson.loads(archive.read(MANIFEST))
        refuse_newer(path, manifest["format"], FORMAT)
        if member := archive.testzip():
            raise ValueError(f"bad checksum for {member}")
        self._members = {name: archive.getinfo(f"{name}.npy") for name in manifest["arrays"]}

    def __getitem__(self, name: str) -> NDArray[Any]:
        with self._archive.open(self._members[name]) as member:
            return np.lib.format.read_array(member, allow_pickle=False)

    def __iter__(self) -> Iterator[str]:
        return iter(self._members)

    def __len__(self) -> int:
        return len(self._members)
