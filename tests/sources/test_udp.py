import socket
import sys
import threading
from contextlib import ExitStack

import pytest

from prefixhunter.flows.wire.decoder import Decoder
from prefixhunter.flows.wire.settings import WireSettings
from prefixhunter.runner import Overloaded
from prefixhunter.sources import receivers, udp
from tests.flows.wire import crafted as c


@pytest.fixture(params=[receivers.make_receiver, receivers.PlainReceiver])
def listen(request, monkeypatch):
    monkeypatch.setattr(udp, "make_receiver", request.param)

    def start(sink, host="127.0.0.1", **settings):
        listener = udp.UdpListener([(host, 0)], Decoder(WireSettings(**settings)), sink)
        listener.start()
        cleanup.callback(listener.stop)
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        sender = cleanup.enter_context(socket.socket(family, socket.SOCK_DGRAM))
        sender.connect(listener.addresses[0])
        return listener, sender.send

    with ExitStack() as cleanup:
        yield start


@pytest.mark.parametrize("host", ["127.0.0.1", "::1"])
def test_datagrams_of_any_size_are_delivered_by_the_time_it_stops(listen, host):
    batches = []
    try:
        listener, send = listen(batches.append, host)
    except OSError:
        assert host == "::1"
        pytest.skip("no IPv6 on loopback")
    for datagram in (c.netflow5(30), b"", c.netflow5(180), c.described(10, c.FLOW), c.netflow5(44)):
        send(datagram)
    listener.stop()
    rows = [row for batch in batches for row in c.as_dicts(batch)]
    assert c.columns(rows, "exporter bytes") == [(host, 1500)] * 255
    assert listener.health()[0].datagrams == 5


def test_a_refusing_or_failing_sink_does_not_stop_it(listen, until):
    errors, taken = [Overloaded(), RuntimeError()], []

    def sink(batch):
        if errors:
            raise errors.pop(0)
        taken.append(batch)

    listener, send = listen(sink)
    for count in (1, 2, 3):
        send(c.netflow5(5))
        until(lambda count=count: listener.health()[0].datagrams == count)
    assert (listener.health()[0].overload_drops, len(taken)) == (5, 1)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells")
def test_kernel_drops_are_counted(listen):
    go = threading.Event()
    listener, send = listen(lambda batch: go.wait(), receive_buffer_bytes=1 << 16)
    for _ in range(3 * receivers.BATCH):
        send(c.netflow5(30))
    drops = listener.health()[0].kernel_drops
    go.set()
    listener.stop()
    assert drops == 3 * receivers.BATCH - listener.health()[0].datagrams > 0


def test_a_taken_port_is_a_clear_error(listen):
    listener, _ = listen(print)
    with pytest.raises(OSError, match=r"cannot listen for UDP on 127\.0\.0\.1:\d+: .* in use"):
        udp.UdpListener(listener.addresses, Decoder(WireSettings()), print).start()
