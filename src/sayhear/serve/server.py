"""Running the routes under uvicorn until a signal comes."""

from __future__ import annotations

import asyncio
import logging
import os
import signal
import socket
import threading
from collections.abc import Callable
from types import FrameType

import torch
import uvicorn
from uvicorn.protocols.http.h11_impl import H11Protocol

from sayhear.nn.device import cores
from sayhear.serve import scratch
from sayhear.serve.app import build_app
from sayhear.serve.catalog import Catalog
from sayhear.serve.live import MESSAGE_BYTES
from sayhear.serve.settings import Access, Limits

_GRACE_SECONDS, _REFUSING_SECONDS, _LOOKS = 5, 2, 4


def _impatient_protocol(idle_seconds: float) -> type[H11Protocol]:
    class Impatient(H11Protocol):
        """uvicorn would wait for ever for a request's headers, and for a client to read the end of an answer."""

        def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
            super().connection_made(transport)
            self._look(None, 0)

        def _look(self, last_request: object, idle_looks: int) -> None:
            if self.transport.get_protocol() is not self:  # closed, or a WebSocket now
                return
            busy = self.cycle is not None and not self.cycle.response_complete and not self.transport.is_closing()
            idle_looks = 0 if busy or self.cycle is not last_request else idle_looks + 1
            if idle_looks > _LOOKS:
                self.transport.abort()
            else:
                self._next_look = self.loop.call_later(idle_seconds / _LOOKS, self._look, self.cycle, idle_looks)

        def connection_lost(self, exc: Exception | None) -> None:
            self._next_look.cancel()
            super().connection_lost(exc)

    return Impatient


def _exit_now() -> None:
    """A model's step cannot be interrupted, and Python would wait for its thread."""
    scratch.remove_all()
    os._exit(0)


class _Server(uvicorn.Server):
    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        """Unlike uvicorn's own, it does not raise the signal again, as a stop that was asked for is no failure."""
        if self.should_exit:
            _exit_now()
        self.should_exit = True
        deadline = threading.Timer(_GRACE_SECONDS + _REFUSING_SECONDS, _exit_now)
        deadline.daemon = True
        deadline.start()


def make_server(catalog: Catalog, limits: Limits, access: Access) -> uvicorn.Server:
    config = uvicorn.Config(
        build_app(catalog, limits, access),
        http=_impatient_protocol(limits.idle_seconds),
        ws="websockets-sansio",
        ws_max_size=MESSAGE_BYTES,
        ws_per_message_deflate=False,
        ws_ping_interval=None,  # an answer would wait behind a fast client's audio; silence has its own limit
        loop="asyncio",
        interface="asgi3",
        lifespan="off",
        workers=1,
        log_config=None,
        log_level=logging.CRITICAL,  # it would log each client's mistakes, and the guard logs the server's own
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_graceful_shutdown=_GRACE_SECONDS,
    )
    logging.getLogger("python_multipart").setLevel(logging.CRITICAL)
    return _Server(config)


def run(server: uvicorn.Server, listener: socket.socket, ready: Callable[[], None]) -> None:
    """Requests under way get a few seconds to end after Ctrl-C or SIGTERM, and none after a second signal."""
    torch.set_num_threads(min(torch.get_num_threads(), cores()))
    # uvicorn looks at signals only while it serves, and these must also be heard just before and after.
    before = {number: signal.signal(number, server.handle_exit) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        ready()
        server.run([listener])
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
