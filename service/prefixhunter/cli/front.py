"""Wires the HTTP side of a service to any backend."""

import logging
from collections.abc import Callable, Iterable
from functools import partial

from fastapi import APIRouter

from prefixhunter.addresses import is_loopback
from prefixhunter.api.app import create_app
from prefixhunter.api.backend import Backend
from prefixhunter.api.flows import Intake
from prefixhunter.api.server import HttpServer, bind, tls_context
from prefixhunter.api.tokens import policy_of
from prefixhunter.flows.text.parse import parse_body
from prefixhunter.settings import Settings

log = logging.getLogger(__name__)


class Front:
    def __init__(self, settings: Settings, backend: Backend, routers: Iterable[APIRouter]) -> None:
        self._settings = settings
        self._tls = tls_context(settings.tls_certificate, settings.tls_key)
        self._intake = Intake(
            backend,
            partial(parse_body, settings=settings.input),
            max_body_bytes=settings.max_body_bytes,
            # Under the event clock, where a record came from must change nothing.
            name_senders=settings.clock == "wall",
        )
        self._gate = create_app(backend, self._intake, policy_of(settings), routers)

    def start(self) -> str:
        """Returns the URL."""
        settings = self._settings
        self._server = HttpServer(
            self._gate,
            bind(settings.listen),
            self._tls,
            max_connections=settings.max_connections,
            max_message_bytes=settings.max_body_bytes,
        )
        self._server.start()
        if not (self._tls or is_loopback(settings.listen)):
            log.warning("tokens cross the network in the clear: set tls_certificate and tls_key")
        return self._server.url

    def stop(self) -> None:
        self._server.stop()

    def prepare(self, settings: Settings) -> Callable[[], None]:
        """Do all of a reload that can fail. What it returns does the rest."""
        if bool(settings.tls_certificate) != bool(self._tls):
            raise ValueError("turning TLS on or off needs a restart")
        tls_context(settings.tls_certificate, settings.tls_key)
        policy = policy_of(settings)

        def swap() -> None:
            tls_context(settings.tls_certificate, settings.tls_key, self._tls)
            self._gate.policy = policy
            self._intake.parse = partial(parse_body, settings=settings.input)

        return swap
