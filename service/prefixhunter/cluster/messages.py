"""What the nodes tell each other, but for traffic."""

from collections.abc import Sequence
from typing import Self

from pydantic import ConfigDict

from prefixhunter.cluster.packing import compress, decompress
from prefixhunter.detect.detection import Action, Detection, Event, History
from prefixhunter.model import Frozen


class Message(Frozen):
    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    def pack(self) -> bytes:
        return compress(self.model_dump_json().encode())

    @classmethod
    def unpack(cls, packed: bytes) -> Self:
        return cls.model_validate_json(decompress(packed))


class News(Message):
    """Events, with the histories that their own JSON leaves out."""

    told: tuple[tuple[Event, History | None], ...] = ()

    @staticmethod
    def of(events: Sequence[Event]) -> tuple[tuple[Event, History | None], ...]:
        return tuple((event, event.history) for event in events)

    @property
    def events(self) -> list[Event]:
        return [event.model_copy(update={"history": history}) for event, history in self.told]


class Report(News):
    """From an engine, or a node on behalf of its callers, to the head."""

    source: str
    step: int = 0
    histograms: bytes | None = None
    actions: tuple[tuple[str, Action], ...] = ()
    """Each with its detection's id."""
    findings: tuple[Detection, ...] = ()
    """Of the node's ask/tell sessions."""
