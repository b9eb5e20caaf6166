"""What every request passes first: who may ask, and what becomes of an error or a client that stops reading."""

from __future__ import annotations

import asyncio
import hmac
import ipaddress
import re
from contextlib import suppress
from urllib.parse import unquote

from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from starlette.websockets import WebSocketDisconnect

from sayhear.serve.replies import Refusal, as_refusal
from sayhear.serve.settings import Access

_OPEN_PATHS = ("/", "/health")
_KEY_PROTOCOL = "key."  # a browser's WebSocket can set no header but its list of protocols


def _is_own_host(host: str, names: frozenset[str]) -> bool:
    """A page elsewhere can point a name of its own at this machine, but not localhost or an address."""
    name = re.sub(r":\d*$", "", host).strip("[]")
    with suppress(ValueError):
        return ipaddress.ip_address(name) is not None
    return name in ("", "localhost", *names)


def _keys(scope: Scope, headers: Headers) -> list[str]:
    scheme, _, token = headers.get("authorization", "").partition(" ")
    offered = (own for own in scope.get("subprotocols", ()) if own.startswith(_KEY_PROTOCOL))
    return [token.strip()] * (scheme.lower() == "bearer") + [unquote(own[len(_KEY_PROTOCOL) :]) for own in offered]


def _admit(scope: Scope, access: Access) -> None:
    headers = Headers(scope=scope)
    host, origin = headers.get("host", "").lower(), headers.get("origin")
    if access.hosts is not None and not _is_own_host(host, access.hosts):
        raise Refusal(403, "host_not_allowed", "the server does not answer to this name; start it with --allow-host")
    if origin is not None and origin.lower() not in (f"http://{host}", f"https://{host}", *access.origins):
        raise Refusal(403, "origin_not_allowed", "this page may not call the server; start it with --allow-origin")
    if access.key is None or scope["path"] in _OPEN_PATHS:
        return
    if not any(hmac.compare_digest(key.encode(), access.key.encode()) for key in _keys(scope, headers)):
        message = "the API key is missing or wrong; send it as 'Authorization: Bearer KEY'"
        refusal = Refusal(401, "invalid_api_key", message)
        refusal.headers["WWW-Authenticate"] = "Bearer"
        raise refusal


class _Exchange:
    """One request's two channels, and how far each has come."""

    def __init__(self, scope: Scope, receive: Receive, send: Send, idle_seconds: float) -> None:
        self._scope, self._receive, self._send, self._idle_seconds = scope, receive, send, idle_seconds
        self._answered, self._all_received = False, False

    async def receive(self) -> Message:
        message = await self._receive()
        self._all_received = not message.get("more_body", False)
        return message

    async def send(self, message: Message) -> None:
        self._answered = True
        try:
            async with asyncio.timeout(self._idle_seconds):
                await self._send(message)
        except TimeoutError:
            raise ClientDisconnect from None
        except RuntimeError:
            if self._scope["type"] == "http":
                raise
            raise ClientDisconnect from None  # uvicorn has closed the WebSocket, as it does on a faulty frame

    async def refuse(self, refusal: Refusal) -> None:
        """An answer that has begun is left unfinished, which the client sees as a broken connection."""
        if self._answered:
            return
        response = refusal.response()
        if self._scope["type"] == "websocket":
            await response(self._scope, self.receive, self.send)
            return
        await self.send({"type": "http.response.start", "status": refusal.status, "headers": response.raw_headers})
        await self.send({"type": "http.response.body", "body": response.body, "more_body": True})
        # Most clients send all before they read. Closing on one would reset the connection and lose the answer.
        with suppress(TimeoutError):
            async with asyncio.timeout(0 if refusal.status in (408, 503) else self._idle_seconds):
                while not self._all_received:
                    await self.receive()
        await self.send({"type": "http.response.body"})


class Guard:
    def __init__(self, app: ASGIApp, access: Access, idle_seconds: float) -> None:
        self._app, self._access, self._idle_seconds = app, access, idle_seconds

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        exchange = _Exchange(scope, receive, send, self._idle_seconds)
        try:
            _admit(scope, self._access)
            await self._app(scope, exchange.receive, exchange.send)
        except (ClientDisconnect, WebSocketDisconnect):
            return
        except asyncio.CancelledError:
            refusal = Refusal(503, "server_stopping", "the server is stopping; try again later")
        except Exception as error:
            refusal = as_refusal(error).with_traceback(None)
        else:
            return
        with suppress(ClientDisconnect, OSError, asyncio.CancelledError):
            await exchange.refuse(refusal)
