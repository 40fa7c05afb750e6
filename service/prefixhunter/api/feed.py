"""The latest events in memory, for the readers of /v1/events to wait on."""

import asyncio
import threading
from collections import deque
from collections.abc import Sequence
from itertools import takewhile

from prefixhunter.detect.detection import Event

KEPT_EVENTS = 1024


class Feed:
    """Any thread may publish. Readers that fall behind what is kept here turn to the store."""

    def __init__(self, last_event: int) -> None:
        self._events: deque[Event] = deque(maxlen=KEPT_EVENTS)
        self._newest = last_event
        self._lock = threading.Lock()
        self._readers: dict[asyncio.Event, asyncio.AbstractEventLoop] = {}

    def publish(self, events: Sequence[Event]) -> None:
        with self._lock:
            self._events.extend(event.model_copy(update={"history": None}) for event in events)
            self._newest = events[-1].number
            for news, loop in self._readers.items():
                loop.call_soon_threadsafe(news.set)

    async def wait(self, number: int) -> None:
        """Until there is an event after `number`."""
        news = asyncio.Event()
        with self._lock:
            self._readers[news] = asyncio.get_running_loop()
        try:
            while self._newest <= number:
                await news.wait()
                news.clear()
        finally:
            with self._lock:
                del self._readers[news]

    def after(self, number: int) -> list[Event]:
        """Those of the kept events that follow `number`, oldest first."""
        with self._lock:
            return [*takewhile(lambda event: event.number > number, reversed(self._events))][::-1]
