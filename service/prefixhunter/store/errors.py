"""What can go wrong with the state on disk."""


class StateError(OSError):
    """The state cannot be used or written. The message says why, and what to do."""


def refuse_newer(what: object, found: int, known: int) -> None:
    if found > known:
        raise StateError(
            f"{what} has format {found}, from a newer prefixhunter; this one reads up to {known}. "
            "Nothing was changed: run the newer version, or restore a backup"
        )
