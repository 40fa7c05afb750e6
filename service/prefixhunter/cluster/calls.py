"""Questions that any node may put to the owner of a duty."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from contextlib import AbstractAsyncContextManager
from typing import Any, Generic, TypeVar

import orjson
from nats.aio.msg import Msg
from pydantic import TypeAdapter

from prefixhunter.cluster.broker import TRANSIENT, Broker
from prefixhunter.cluster.layout import named
from prefixhunter.cluster.packing import compress, decompress
from prefixhunter.detect.burst_views import BurstsView
from prefixhunter.detect.detection import History
from prefixhunter.detect.settings import Direction
from prefixhunter.detect.views import PrefixReport, Tile
from prefixhunter.model import Network
from prefixhunter.outputs.mitigation.mitigator import Conflict
from prefixhunter.outputs.mitigation.record import Mitigation
from prefixhunter.runner import Overloaded
from prefixhunter.store.errors import StateError

R = TypeVar("R")

ANSWER_SECONDS = 5.0
REFUSALS: dict[str, type[Exception]] = {
    kind.__name__: kind for kind in (Conflict, KeyError, StateError)
}


class Call(Generic[R]):
    def __init__(self, name: str, arguments: Any, result: Any) -> None:
        self.name, self.arguments = name, TypeAdapter(arguments)
        self.result: TypeAdapter[R] = TypeAdapter(result)

    async def ask(self, broker: Broker, duty: str, *arguments: Any) -> R:
        """Raises Overloaded while the duty has no owner that answers."""
        subject, body = broker.subject("ask", duty, self.name), self.arguments.dump_json(arguments)
        try:
            answer = await broker.client.request(subject, body, ANSWER_SECONDS)
        except TRANSIENT:
            raise Overloaded(f"no detector answers for {named(duty)} just now") from None
        if refusal := (answer.headers or {}).get("Refusal"):
            raise REFUSALS.get(refusal, Overloaded)(orjson.loads(answer.data))
        return self.result.validate_json(decompress(answer.data))


DESCRIBE = Call[PrefixReport | None]("describe", tuple[Network], PrefixReport | None)
TILES = Call[dict[Direction, list[Tile]]](
    "tiles", tuple[list[Network]], dict[Direction, list[Tile]]
)
BURSTS = Call[BurstsView]("bursts", tuple[()], BurstsView)
HISTORY = Call[History | None]("history", tuple[Network, str, str], History | None)
MITIGATIONS = Call[list[Mitigation]]("mitigations", tuple[()], list[Mitigation])
APPROVE = Call[Mitigation]("approve", tuple[str, str, str, float | None], Mitigation)
WITHDRAW = Call[Mitigation]("withdraw", tuple[str, str, str], Mitigation)


def answering(
    broker: Broker,
    duty: str,
    handlers: Mapping[Call[Any], Callable[..., Any]],
    run: Callable[..., Awaitable[Any]] = asyncio.to_thread,
) -> AbstractAsyncContextManager[None]:
    """Answer for a duty while the block lasts. `run` takes a handler to its thread."""
    calls = {call.name: call for call in handlers}

    async def answer(question: Msg) -> None:
        call, headers = calls[question.subject.rpartition(".")[2]], None
        try:
            result = await run(handlers[call], *call.arguments.validate_json(question.data))
            body = compress(call.result.dump_json(result))
        except Exception as error:
            headers, body = {"Refusal": type(error).__name__}, orjson.dumps(str(error))
        await broker.client.publish(question.reply, body, headers=headers)

    return broker.listening(f"ask.{duty}.*", answer)
