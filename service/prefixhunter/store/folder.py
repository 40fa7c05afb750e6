"""The state folder, which one process at a time may use."""

import fcntl
import os
from pathlib import Path
from tempfile import NamedTemporaryFile

from prefixhunter.store.errors import StateError


class StateFolder:
    """Holds a lock that the kernel drops when the process ends, however it ends."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._descriptor: int | None = None

    def open(self) -> None:
        """Create the folder, for its owner alone, and lock it. Raises StateError."""
        try:
            self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._descriptor = os.open(self.path, os.O_RDONLY | os.O_DIRECTORY)
            fcntl.flock(self._descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            self.close()
            in_use = isinstance(error, BlockingIOError)
            cause = "another prefixhunter is using it" if in_use else error.strerror
            raise StateError(
                f"cannot use the state folder {self.path}: {cause}; choose another with --state"
            ) from error

    def close(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None


def kept_secret(path: Path, fresh: str) -> str:
    """The secret in a file that only its owner can read. The first call writes `fresh` there."""
    try:
        if not path.exists():
            with NamedTemporaryFile("w", dir=path.parent) as file:
                file.write(fresh)
                file.flush()
                os.fsync(file.fileno())
                path.hardlink_to(file.name)
        return path.read_text().strip()
    except OSError as error:
        raise StateError(f"cannot keep a secret in {path}: {error.strerror}") from error
