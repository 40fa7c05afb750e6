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
from prefixhunter.runner import Overloaded
from prefixhunter.sources.receivers import BATCH, make_receiver

log = logging.getLogger(__name__)

PAUSE_SECONDS = 0.05
"""Between reads, so that each is worth its fixed cost. It is less than a step of the engine."""
SHORTEST_PAUSE_SECONDS = 0.002
"""The pause shrinks while it gathers more than one batch, which leaves the buffer for stalls."""
PEAK_BYTES_PER_SECOND = 200e6
"""The pause is cut so that the buffer holds a sudden 2.5 million records a second."""
MAX_DRAIN_BATCHES = 256
"""Bounds the last reads, in case exporters send as fast as we read."""
LOG_SECONDS = 60.0

SO_RCVBUFFORCE, SO_MEMINFO = 33, 55  # Linux's; the socket module does not name them


def warm_up() -> None:
    """Compile or load the kernels, so that the first datagrams do not wait for them."""
    decoding.warm_up()
    with socket.socket(type=socket.SOCK_DGRAM) as unbound:
        unbound.setblocking(False)
        make_receiver()(unbound)


class _Port:
    """One socket and its counters."""

    def __init__(self, sock: socket.socket, wanted_bytes: int) -> None:
        self.socket = sock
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
    ) -> None:
        self.addresses = list(addresses)
        """Once started, with the ports that were really bound."""
        self._decoder = decoder
        self._sink = sink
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
            self._receive = make_receiver()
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
        smallest = min(port.buffer_bytes for port in self._ports)
        pause = longest = min(PAUSE_SECONDS, smallest / PEAK_BYTES_PER_SECOND)
        while not self._stopping.is_set():
            most = self._read_all()
            if most == 0:
                selector.select()
            elif most == BATCH:
                pause = max(pause * 0.7, SHORTEST_PAUSE_SECONDS)
            else:
                time.sleep(pause)
                pause = min(pause * 1.05, longest)
        for _ in range(MAX_DRAIN_BATCHES):
            if self._read_all() < BATCH:
                break

    def _read_all(self) -> int:
        """One batch from each socket. Returns the most datagrams that any had."""
        return max(map(self._read, self._ports))

    def _read(self, port: _Port) -> int:
        count = 0
        try:
            arrivals = self._receive(port.socket)
            count = len(arrivals.table)
            if count and len(batch := self._decoder.decode(arrivals)):
                self._sink(batch)
        except Overloaded:
            port.overload_drops += len(batch)
        except Exception:
            if time.monotonic() - self._logged > LOG_SECONDS:
                self._logged = time.monotonic()
                log.exception("a batch of %d datagrams was lost", count)
        port.datagrams += count
        return count
