"""Leases, fenced logs and readers, against a real server."""

import asyncio
import random
import shutil
import subprocess
from contextlib import asynccontextmanager

import pytest
from pydantic import SecretStr

from prefixhunter.cluster.broker import Broker
from prefixhunter.cluster.leases import Lease
from prefixhunter.cluster.logs import Deposed, Entries, Log
from prefixhunter.cluster.reader import Reader
from prefixhunter.cluster.settings import ClusterSettings
from tests.cluster.rigs import Nats


@pytest.fixture(scope="module")
def nats(tmp_path_factory):
    with Nats(tmp_path_factory.mktemp("nats"), size=1, extra="max_payload: 8192") as server:
        yield server


@asynccontextmanager
async def connected(url, **settings):
    broker = Broker([SecretStr(url)], ClusterSettings(**settings))
    try:
        await broker.open([])
        yield broker
    finally:
        await broker.close()


def events_log(broker, term):
    return Log(broker, broker.stream("events"), broker.subject("events"), term)


async def entries_of(broker, last):
    found, entries = [], Entries()
    async with Reader(broker, broker.stream("events"), 0) as reader:
        while reader.position < last:
            found += [entry.data for entry in entries.of(await reader.read())]
    return found


def test_a_lease_has_one_holder_and_passes_on_when_it_runs_out(nats):
    async def story():
        async with connected(nats.urls, name="leases", lease_seconds=1) as broker:
            first, second = Lease(broker, "3", "a"), Lease(broker, "3", "b")
            assert await first.renew()
            assert not await Lease(broker, "3", "b").renew()
            async with asyncio.timeout(30):
                while not second.is_unbroken:
                    await asyncio.sleep(0.1)
                    await (second := Lease(broker, "3", "b")).renew()
            assert not first.is_unbroken
            assert second.term > first.term

    asyncio.run(story())


def test_a_deposed_writer_can_neither_write_nor_claim_again(nats):
    large = random.Random(1).randbytes(30_000)

    async def story():
        async with connected(nats.urls, name="fence") as broker:
            old, new = events_log(broker, term=1), events_log(broker, term=2)
            await old.claim()
            await old.append(large, mark=7)
            await old._write(b"the first half of", "1/2", old.mark)
            await new.claim()
            assert new.mark == 7
            with pytest.raises(Deposed):
                await old.append(b"a second alert", mark=8)
            with pytest.raises(Deposed):
                await old.claim()
            await new.append(b"next", mark=9)
            assert await entries_of(broker, new.sequence) == [large, b"next"]

    asyncio.run(story())


def test_a_write_whose_answer_is_lost_is_stored_once(nats):
    async def story():
        async with connected(nats.urls, name="lost") as broker:
            log, store = events_log(broker, term=1), broker.store
            await log.claim()

            async def unanswered(*arguments):
                broker.store = store
                await store(*arguments)
                raise TimeoutError

            broker.store = unanswered
            await log.append(b"one", mark=1)
            await log.append(b"two", mark=2)
            assert await entries_of(broker, log.sequence) == [b"one", b"two"]

    asyncio.run(story())


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl")
def test_it_takes_tls_and_a_password_and_says_why_it_is_turned_away(tmp_path):
    subprocess.run(
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test "
        "-addext subjectAltName=IP:127.0.0.1 -keyout key.pem -out cert.pem",
        shell=True, cwd=tmp_path, check=True, capture_output=True,
    )  # fmt: skip
    certificate, key = tmp_path / "cert.pem", tmp_path / "key.pem"
    guarded = (
        f'tls {{ cert_file: "{certificate}", key_file: "{key}", ca_file: "{certificate}", '
        'verify: true }\nauthorization { user: hunter, password: "correct-horse" }'
    )
    right = {"user": "hunter", "password": "correct-horse", "tls_ca": certificate}
    right |= {"tls_certificate": certificate, "tls_key": key}

    async def join(url, **changes):
        async with connected(url, **right | changes):
            pass

    with Nats(tmp_path, size=1, extra=guarded) as server:
        url = server.urls.replace("nats:", "tls:")
        asyncio.run(join(url))
        with pytest.raises(OSError, match="Authorization Violation"):
            asyncio.run(join(url, password="wrong"))
        with pytest.raises(OSError, match="certificate verify failed"):
            asyncio.run(join(url, tls_ca=None))


def test_it_does_not_speak_in_the_clear_when_tls_is_asked_for(nats):
    async def join():
        async with connected(nats.urls.replace("nats:", "tls:"), name="clear"):
            pass

    with pytest.raises(OSError, match="secure connection not available"):
        asyncio.run(join())
