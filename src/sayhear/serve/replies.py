"""What the server sends: JSON, streams, refusals in OpenAI's shape, and warnings."""

from __future__ import annotations

import json
import traceback
from collections.abc import AsyncGenerator, Iterable, Mapping
from contextlib import aclosing
from typing import Any

from starlette.responses import Response
from starlette.types import Send

from sayhear.base import console

MODEL_HEADER, WARNING_HEADER = "Sayhear-Model", "Sayhear-Warning"
_RETRY_SECONDS, _LONGEST_WARNINGS = 2, 2000
_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}


class Refusal(Exception):
    """A request that is not served. The client reads the message, so it never holds a path."""

    def __init__(self, status: int, code: str, message: str, param: str | None = None) -> None:
        super().__init__(message)
        self.status, self.code, self.param = status, code, param
        self.headers = {"Retry-After": str(_RETRY_SECONDS)} if status in (429, 503) else {}

    def to_json(self) -> dict[str, Any]:
        kind = "server_error" if self.status >= 500 else _TYPES.get(self.status, "invalid_request_error")
        return {"error": {"message": str(self), "type": kind, "param": self.param, "code": self.code}}

    def response(self) -> Response:
        return json_response(self.to_json(), self.headers, self.status)


def as_refusal(error: Exception) -> Refusal:
    """The details of the server's own fault go to its log alone."""
    if isinstance(error, Refusal):
        return error
    console.say(f"error: a request failed:\n{''.join(traceback.format_exception(error))}")
    return Refusal(500, "server_error", "the server failed on this request; its log says why")


def json_response(value: object, headers: Mapping[str, str] | None = None, status: int = 200) -> Response:
    return Response(json.dumps(value, allow_nan=False), status, headers, "application/json")


def headers_for(model: str, warnings: Iterable[str]) -> dict[str, str]:
    """A header is one line of ASCII, so all else is spelt out."""
    values = {MODEL_HEADER: model, WARNING_HEADER: " | ".join(warnings)}
    spelt = {name: value.encode("unicode_escape").decode() for name, value in values.items() if value}
    return {
        name: value.strip() if len(value) <= _LONGEST_WARNINGS else f"{value[:_LONGEST_WARNINGS]}..."
        for name, value in spelt.items()
    }


async def send_stream(send: Send, media_type: str, headers: Mapping[str, str], chunks: AsyncGenerator[bytes]) -> None:
    """A refusal before the first chunk still gets its own status."""
    raw = [(name.lower().encode(), value.encode()) for name, value in {"Content-Type": media_type, **headers}.items()]
    async with aclosing(chunks):
        first = await anext(chunks, b"")
        await send({"type": "http.response.start", "status": 200, "headers": raw})
        await send({"type": "http.response.body", "body": first, "more_body": True})
        async for chunk in chunks:
            await send({"type": "http.response.body", "body": chunk, "more_body": True})
    await send({"type": "http.response.body"})


async def send_events(send: Send, headers: Mapping[str, str], events: AsyncGenerator[dict[str, Any]]) -> None:
    """As server-sent events. A refusal after the first is the last event, which OpenAI's clients raise."""

    async def lines() -> AsyncGenerator[bytes]:
        begun = False
        try:
            async with aclosing(events):
                async for event in events:
                    begun = True
                    yield f"data: {json.dumps(event)}\n\n".encode()
        except Exception as error:
            if not begun:
                raise
            yield f"data: {json.dumps(as_refusal(error).to_json())}\n\n".encode()

    await send_stream(send, "text/event-stream; charset=utf-8", {**headers, "Cache-Control": "no-cache"}, lines())
