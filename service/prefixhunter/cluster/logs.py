"""Logs with one writer at a time: each write names the sequence number that it must follow."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress

from nats.js.api import Header
from nats.js.errors import APIError, NotFoundError

from prefixhunter.cluster.broker import Broker
from prefixhunter.cluster.reader import Stored

WRONG_LAST_SEQUENCE = (10071, 10164)


class Deposed(Exception):
    """Another node has taken over."""


class Log:
    """A writer's `term` is the revision at which it won its lease, so a later one's is higher."""

    def __init__(self, broker: Broker, stream: str, subject: str, term: int) -> None:
        self._broker, self.stream, self.subject, self._term = broker, stream, subject, term
        self.sequence = self._written = 0
        self.mark = 0
        """How far the last whole entry says that its writer had come."""

    async def claim(self) -> None:
        """From here on, the broker refuses every earlier writer."""
        while True:
            self.sequence, last = await self._broker.persist(self._last)
            if int(last.get("Term", 0)) > self._term:
                raise Deposed
            self.mark = int(last.get("Mark", 0))
            with suppress(Deposed):  # the last writer got one more in
                return await self._write(b"", "0/0", self.mark)

    async def append(self, entry: bytes, mark: int) -> None:
        """An entry of any size. Raises Deposed."""
        size = self._broker.most_bytes
        count = -(-len(entry) // size)
        for n in range(1, count + 1):
            piece = entry[(n - 1) * size : n * size]
            await self._write(piece, f"{n}/{count}", mark if n == count else self.mark)
        self.mark = mark

    async def _write(self, data: bytes, piece: str, mark: int) -> None:
        self._written += 1
        own = {"Term": str(self._term), "Write": str(self._written)}
        expected = {Header.EXPECTED_LAST_SUBJECT_SEQUENCE.value: str(self.sequence)}
        headers = {**own, **expected, "Piece": piece, "Mark": str(mark)}

        async def attempt() -> int:
            try:
                return await self._broker.store(self.subject, data, headers)
            except APIError as error:
                if error.err_code not in WRONG_LAST_SEQUENCE:
                    raise
                sequence, last = await self._last()
                if own.items() <= last.items():
                    return sequence  # an earlier attempt arrived, and its answer was lost
                if sequence == self.sequence:
                    raise
                raise Deposed from None

        self.sequence = await self._broker.persist(attempt)

    async def _last(self) -> tuple[int, dict[str, str]]:
        try:
            last = await self._broker.jetstream.get_last_msg(self.stream, self.subject)
        except NotFoundError:
            return 0, {}
        return last.seq or 0, last.headers or {}


class Entries:
    """Puts the pieces of entries together, and drops those that a dead writer left unfinished."""

    def __init__(self) -> None:
        self._pieces: defaultdict[str, list[bytes]] = defaultdict(list)

    @property
    def are_whole(self) -> bool:
        return not any(self._pieces.values())

    def of(self, messages: Iterable[Stored]) -> Iterator[Stored]:
        for message in messages:
            n, count = map(int, message.headers.get("Piece", "1/1").split("/"))
            pieces = self._pieces[message.subject]
            if n != len(pieces) + 1:
                pieces.clear()
            if n == len(pieces) + 1:
                pieces.append(message.data)
                if n == count:
                    yield message._replace(data=b"".join(self._pieces.pop(message.subject)))
