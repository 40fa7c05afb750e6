"""UdpListener: sockets on which exporters' datagrams arrive, read and decoded in batches."""

import logging
import selectors
import socket
import struct
import sys
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress

from prefixhunter.addresses import join_address
from prefixhunter.flows.batch import FlowBatch
from prefixhunter.flows.wire import decoder as decoding
from prefixhunter.flows.wire.decoder import Decoder
from prefixhunter.flows.wire.health import SocketHealth
from prefixhunter.runner import Overloaded, turn_seconds
from prefixhunter.sources.receivers import make_receiver

log = logging.getLogger(__name__)

LEAD_SHARE = 0.05
"""Records are handed on this much of a turn before the engine's, so that they are in time."""
FIRST_PAUSE_SECONDS, MOST_WAITING = 0.002, 1024
"""What follows a silence may come at any rate, so the pause between reads starts short. It doubles
until so many datagrams wait after it, which leaves the rest of the buffer for stalls."""
PEAK_BYTES_PER_SECOND = 200e6
"""The pause is cut so that the buffer holds a sudden 2.5 million records a second."""
MAX_DRAIN_BATCHES = 128
"""Bounds the last reads, in case exporters send as fast as we read."""
LOG_SECONDS = 60.0

SO_RCVBUFFORCE, SO_MEMINFO = 33, 55  # Linux's; the socket module does not name them


def warm_up() -> None:
    """Compile or load the kernels, so that the first datagrams do not wait for them."""
    decoding.warm_up()
    with socket.socket(type=socket.SOCK_DGRAM) as unbound:
        make_receiver(unbound).take()


class _Port:
    """One socket and its counters."""

    def __init__(self, sock: socket.socket, wanted_bytes: int) -> None:
        self.socket, self.receiver = sock, make_receiver(sock)
        self.datagrams = self.overload_drops = 0
        self._kernel_drops: int | None = None
        sock.setblocking(False)
        for option in [SO_RCVBUFFORCE] * (sys.platform == "linux") + [socket.SO_RCVBUF]:
            with suppress(OSError):  # forcing needs CAP_NET_ADMIN
                sock.setsockopt(socket.SOL_SOCKET, option, wanted_bytes)
                break
        else:
            with suppress(OSError):  # BSD refuses too large a size, where Linux cuts it down
                sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 20)
        self.buffer_bytes = sock.getsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF)
        self._wanted_bytes = wanted_bytes
        self.address: tuple[str, int] = sock.getsockname()[:2]

    def health(self) -> SocketHealth:
        if sys.platform == "linux":
            with suppress(OSError, struct.error):
                memory = self.socket.getsockopt(socket.SOL_SOCKET, SO_MEMINFO, 36)
                self._kernel_drops = struct.unpack("9I", memory)[8]
        advice = []
        if not self.datagrams:
            advice.append("No datagram has arrived. Check the exporters' target and the firewall.")
        if self._kernel_drops:
            small = self.buffer_bytes < self._wanted_bytes
            limit = "sysctl net.core.rmem_max" if small else "wire.receive_buffer_bytes"
            advice.append(f"The kernel dropped datagrams. Raise {limit}, or sample less often.")
        if self.overload_drops:
            advice.append("Records came faster than the detector took them. Sample less often.")
        return SocketHealth(
            address=join_address(*self.address),
            datagrams=self.datagrams,
            kernel_drops=self._kernel_drops,
            overload_drops=self.overload_drops,
            receive_buffer_bytes=self.buffer_bytes,
            advice=tuple(advice),
        )


class UdpListener:
    """One thread serves every address, and sleeps while nothing arrives."""

    def __init__(
        self,
        addresses: Sequence[tuple[str, int]],
        decoder: Decoder,
        sink: Callable[[FlowBatch], None],
        tick: float = 1.0,
    ) -> None:
        self.addresses = list(addresses)
        """Once started, with the ports that were really bound."""
        self._decoder = decoder
        self._sink, self._turn_seconds = sink, turn_seconds(tick)
        self._ports: list[_Port] = []
        self._resources = ExitStack()
        self._stopping = threading.Event()
        self._logged = -LOG_SECONDS

    def start(self) -> None:
        """Bind every address, or none. Raises OSError."""
        if not self.addresses:
            return
        with ExitStack() as resources:
            self._ports = [self._bind(host, port, resources) for host, port in self.addresses]
            self.addresses = [port.address for port in self._ports]
            warm_up()
            selector = resources.enter_context(selectors.DefaultSelector())
            alarm, bell = map(resources.enter_context, socket.socketpair())
            for sock in (alarm, *(port.socket for port in self._ports)):
                selector.register(sock, selectors.EVENT_READ)
            thread = threading.Thread(target=self._run, args=[selector], name="udp", daemon=True)
            self._stopping.clear()
            thread.start()
            resources.callback(thread.join)
            resources.callback(bell.send, b"!")
            self._resources = resources.pop_all()

    def stop(self) -> None:
        """Hand on what has arrived, and close the sockets."""
        self._stopping.set()
        self._resources.close()

    def health(self) -> list[SocketHealth]:
        return [port.health() for port in self._ports]

    def _bind(self, host: str, port: int, resources: ExitStack) -> _Port:
        try:
            family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_DGRAM)[0]
            sock = resources.enter_context(socket.socket(family, socket.SOCK_DGRAM))
            if family == socket.AF_INET6:  # [::] takes IPv4 too, unless that is bound apart
                apart = any(":" not in other and port == same for other, same in self.addresses)
                sock.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, apart)
            sock.bind(address)
        except OSError as error:
            where = join_address(host, port)
            raise OSError(f"cannot listen for UDP on {where}: {error.strerror}") from error
        return _Port(sock, self._decoder.settings.receive_buffer_bytes)

    def _run(self, selector: selectors.BaseSelector) -> None:
        """Decoding has a fixed cost, so it waits for a full batch or for the engine's next turn."""
        smallest = min(port.buffer_bytes for port in self._ports)
        longest = min(self._turn_seconds, smallest / PEAK_BYTES_PER_SECOND)
        pause, due, now, held = FIRST_PAUSE_SECONDS, 0.0, 0.0, 0
        while not self._stopping.is_set():
            before, held = held, self._gather()
            last, now, read = now, time.monotonic(), held - before
            full = any(port.receiver.is_full for port in self._ports)
            if full or now >= due:
                self._hand_on()
                due, held = self._next_turn(), 0
            left = max(due - time.monotonic(), 0)
            if not read:
                selector.select(left if held else None)
                pause, due = FIRST_PAUSE_SECONDS, due if held else self._next_turn()
            elif not full:
                usual = max((now - last) * MOST_WAITING / read, FIRST_PAUSE_SECONDS)
                pause = min(2 * pause, usual, longest)
                time.sleep(min(pause, left))
        for _ in range(MAX_DRAIN_BATCHES):
            if not self._gather():
                break
            self._hand_on()

    def _next_turn(self) -> float:
        """On the monotonic clock. The engine's turns are on the wall clock."""
        turn = self._turn_seconds
        return time.monotonic() + turn - (time.time() + LEAD_SHARE * turn) % turn

    def _gather(self) -> int:
        """Returns the most datagrams that any socket now holds."""
        for port in self._ports:
            try:
                port.receiver.gather()
            except OSError:
                self._log("reading a socket failed")
        return max(port.receiver.held for port in self._ports)

    def _hand_on(self) -> None:
        for port in self._ports:
            if count := port.receiver.held:
                try:
                    if len(batch := self._decoder.decode(port.receiver.take())):
                        self._sink(batch)
                except Overloaded:
                    port.overload_drops += len(batch)
                except Exception:
                    self._log(f"a batch of {count} datagrams was lost")
                port.datagrams += count

    def _log(self, failure: str) -> None:
        if time.monotonic() - self._logged > LOG_SECONDS:
            self._logged = time.monotonic()
            log.exception("%s", failure)
