"""Records over HTTP and WebSocket, beside a plain FastAPI application."""

import io
import json
import selectors
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

import numpy as np
import polars as pl
from websockets.sync.client import connect

from benchmarks.speed.contenders import HOST, NotMeasured, PlainFastApi, Prefixhunter, wait_for
from benchmarks.speed.plain_app import Record
from benchmarks.speed.report import Result
from benchmarks.speed.udp import TURNS
from benchmarks.speed.workloads import network, realistic
from prefixhunter.flows.text.native import to_frame

BATCH_RECORDS = 10_000
SECONDS = 1
CONNECTIONS = 16
CONTAINERS = {
    "JSON array": (pl.DataFrame.write_json, 5),
    "JSON Lines": (pl.DataFrame.write_ndjson, 8),
    "CSV": (pl.DataFrame.write_csv, 20),
    "Arrow": (pl.DataFrame.write_ipc_stream, 40),
}
Server = Prefixhunter | PlainFastApi


def _frames() -> list[pl.DataFrame]:
    """Ten different batches of everyday records, which end now."""
    batch = realistic(16, 1).select(np.arange(10 * BATCH_RECORDS))
    frame, now = to_frame(batch).select(*Record.model_fields), round(time.time(), 3)
    start = (now + pl.col("start") - pl.col("end")).round(3).clip(upper_bound=now)
    frame = frame.with_columns(start=start, end=now)
    return list(frame.iter_slices(BATCH_RECORDS))


def _bodies(container: str) -> list[bytes]:
    bodies = []
    for frame in _frames():
        CONTAINERS[container][0](frame, buffer := io.BytesIO())
        bodies.append(buffer.getvalue())
    return bodies


@contextmanager
def _client(server: Server, transport: str) -> Iterator[Callable[[bytes], dict]]:
    if transport == "POST":
        headers = {"Content-Type": "application/json"}  # which only the plain application reads
        yield lambda body: server.http.post("/v1/flows", content=body, headers=headers).json()
        return
    with connect(f"ws://{HOST}:{server.port}/v1/flows", compression=None, proxy=None) as peer:

        def exchange(body: bytes) -> dict:
            peer.send(body)
            return json.loads(peer.recv())

        yield exchange


def _per_cpu_second(server: Server, transport: str, container: str) -> float:
    bodies = _bodies(container)
    with _client(server, transport) as send:
        total = server.counted() + send(bodies[0])["accepted"]
        wait_for(lambda: server.counted() == total, 30)
        cpu, deadline = server.cpu_seconds(), time.monotonic() + SECONDS
        accepted = sent = 0
        while time.monotonic() < deadline:
            receipt = send(bodies[sent % len(bodies)])
            if receipt.get("status") == 429:
                time.sleep(0.05)
            elif receipt.get("accepted") != BATCH_RECORDS:
                raise NotMeasured(f"{server.name} answered {receipt}")
            accepted, sent = accepted + receipt["accepted"], sent + 1
        time.sleep(0.2)
        if not wait_for(lambda: server.counted() == total + accepted, 30):
            raise NotMeasured(f"{server.name} did not count all that it accepted")
        return accepted / (server.cpu_seconds() - cpu)


def batches(transport: str) -> Iterator[Result]:
    with PlainFastApi() as plain, Prefixhunter([network(16)]) as ours:
        for container, (_, target) in CONTAINERS.items():
            sides = (ours, transport, container), (plain, transport, "JSON array")
            turns = [[_per_cpu_second(*side) / 1e6 for side in sides] for _ in range(TURNS)]
            yield Result(
                f"{transport}, batches of 10,000, {container}", "million records per CPU-second",
                *np.mean(turns, axis=0).tolist(), "a model per record", target,
            )  # fmt: skip


def _hammer(server: Server, path: str, body: bytes, seconds: float) -> tuple[int, float]:
    """Requests answered, and the CPU time that they took. httpx is slower than either server."""
    head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
    request = f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body
    answered, cpu, deadline = 0, server.cpu_seconds(), time.monotonic() + seconds
    with ExitStack() as stack, selectors.DefaultSelector() as selector:
        for _ in range(CONNECTIONS):
            peer = stack.enter_context(socket.create_connection((HOST, server.port)))
            selector.register(peer, selectors.EVENT_READ, bytearray())
            peer.sendall(request)
        while selector.get_map():
            for key, _ in selector.select():
                peer, answer = key.fileobj, key.data
                answer += peer.recv(4096) or b"closed}"
                if answer.endswith((b"}", b"null")):
                    if not answer.startswith(b"HTTP/1.1 200"):
                        raise NotMeasured(f"{server.name} answered {bytes(answer)}")
                    answered += 1
                    answer.clear()
                    if time.monotonic() < deadline:
                        peer.sendall(request)
                    else:
                        selector.unregister(peer)
    return answered, server.cpu_seconds() - cpu


def single() -> Iterator[Result]:
    seconds, body = 3, _frames()[0].head(1).write_ndjson().strip().encode()
    with PlainFastApi() as plain:
        _hammer(plain, "/empty", body, 0.5)
        theirs, their_cpu = _hammer(plain, "/empty", body, seconds)
    with Prefixhunter([network(16)]) as service:
        warming, _ = _hammer(service, "/v1/flows", body, 0.5)
        ours, our_cpu = _hammer(service, "/v1/flows", body, seconds)
        if not wait_for(lambda: service.counted() == warming + ours, 10):
            raise NotMeasured("prefixhunter did not count all that it accepted")
    yield Result(
        "POST of one record", "requests/s", ours / seconds, theirs / seconds, "an empty endpoint",
        0.5, note=f"per CPU-second, {ours / our_cpu:,.0f} against {theirs / their_cpu:,.0f}",
    )  # fmt: skip
