"""Commands to ExaBGP, through the pair of named pipes that its own `exabgpcli` uses."""

import os
import select
import stat
import time
from contextlib import ExitStack, suppress
from pathlib import Path

from prefixhunter.outputs.worker import Undelivered

REPLY_SECONDS = 5.0


def tell_exabgp(pipe: Path, command: str) -> None:
    """Returns once ExaBGP has answered `done`."""
    try:
        with ExitStack() as stack:
            # Opened for writing too, or it would read as closed between ExaBGP's lines.
            replies = _open(stack, pipe.with_suffix(".out"), os.O_RDWR)
            commands = _open(stack, pipe, os.O_WRONLY)
            with suppress(BlockingIOError):
                os.read(replies, 1 << 16)  # late answers to earlier commands
            os.write(commands, f"{command}\n".encode())
            answer = _answer(replies)
    except OSError as error:
        raise Undelivered(f"cannot reach ExaBGP at {pipe}: {error.strerror}") from None
    if answer != b"done":
        raise Undelivered(f"ExaBGP {'refused' if answer else 'did not answer'} `{command}`")


def _open(stack: ExitStack, path: Path, mode: int) -> int:
    descriptor = os.open(path, mode | os.O_NONBLOCK)
    stack.callback(os.close, descriptor)
    if not stat.S_ISFIFO(os.fstat(descriptor).st_mode):
        raise Undelivered(f"{path} is not a named pipe")
    return descriptor


def _answer(replies: int) -> bytes | None:
    poll, text, deadline = select.poll(), b"", time.monotonic() + REPLY_SECONDS
    poll.register(replies, select.POLLIN)
    while (left := deadline - time.monotonic()) > 0 and poll.poll(1000 * left):
        text += os.read(replies, 4096)
        for line in text.splitlines():
            if line in (b"done", b"error"):
                return line
    return None
