"""Reading a request's body within its limits, and its parameters."""

from __future__ import annotations

import asyncio
import json
from collections.abc import AsyncGenerator, Mapping
from typing import Any, ClassVar, Self

from pydantic import BaseModel, ConfigDict, ValidationError
from starlette.datastructures import FormData
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.requests import Request

from sayhear.base import console
from sayhear.base.errors import suggest
from sayhear.serve.replies import Refusal
from sayhear.serve.settings import Limits

_SLOWEST_BYTES_PER_SECOND = 4000
_MOST_FIELDS, _FIELD_BYTES = 32, 1 << 16
_CHARACTER_BYTES = 12  # the most that JSON spends on one
_logged: set[str] = set()


async def _chunks(request: Request, most_bytes: int, too_large: Refusal, idle_seconds: float) -> AsyncGenerator[bytes]:
    """Bytes are counted as they come, as a chunked body states no length."""
    if int(request.headers.get("content-length", 0)) > most_bytes:
        raise too_large
    if request.headers.get("content-encoding", "identity").lower() != "identity":
        raise Refusal(415, "unsupported_encoding", "the body is compressed; send it without a Content-Encoding")
    clock, chunks, count = asyncio.get_running_loop().time, request.stream(), 0
    started = clock()
    while True:
        try:
            async with asyncio.timeout_at(idle_seconds + min(clock(), started + count / _SLOWEST_BYTES_PER_SECOND)):
                chunk = await anext(chunks, None)
        except TimeoutError:
            raise Refusal(408, "timeout", "the request's body stalled or came too slowly; send it again") from None
        if chunk is None:
            return
        if (count := count + len(chunk)) > most_bytes:
            raise too_large
        yield chunk


async def read_form(request: Request, limits: Limits) -> FormData:
    """The caller closes it. A large file lies in a temporary file that has no name."""
    if not request.headers.get("content-type", "").lower().startswith("multipart/form-data"):
        raise Refusal(400, "invalid_body", "the body must be multipart/form-data, with the audio as 'file'")
    message = f"the upload is over this server's limit of {limits.max_upload_mb:g} MB; compress the audio, or cut it up"
    chunks = _chunks(
        request, limits.upload_bytes, Refusal(413, "upload_too_large", message, "file"), limits.idle_seconds
    )
    parser = MultiPartParser(request.headers, chunks, max_files=1, max_fields=_MOST_FIELDS, max_part_size=_FIELD_BYTES)
    try:
        return await parser.parse()
    except (MultiPartException, ValueError) as error:
        problem = (
            f"the form cannot be read ({str(error).rstrip('.'):.100}); send one file, named 'file', and short fields"
        )
        raise Refusal(400, "invalid_body", problem) from None


def text_too_long(limits: Limits) -> Refusal:
    message = f"the text is over this server's limit of {limits.max_characters:,} characters; send it in parts"
    return Refusal(413, "text_too_long", message, "input")


async def read_json(request: Request, limits: Limits) -> dict[str, Any]:
    most_bytes = _FIELD_BYTES + _CHARACTER_BYTES * limits.max_characters
    content = b"".join([own async for own in _chunks(request, most_bytes, text_too_long(limits), limits.idle_seconds)])
    try:
        value = json.loads(content)
    except (ValueError, RecursionError):
        value = None
    if not isinstance(value, dict):
        raise Refusal(400, "invalid_body", 'the body must be a JSON object in UTF-8, such as {"input": "Hello."}')
    return value


class Parameters(BaseModel):
    """Those of one route. Any other is warned of and not refused, as clients send what OpenAI's models take."""

    model_config = ConfigDict(extra="ignore", frozen=True, allow_inf_nan=False)
    without_effect: ClassVar[Mapping[str, str]] = {}  # with the reason for each

    @classmethod
    def read(cls, given: Mapping[str, Any]) -> tuple[Self, list[str]]:
        """With the warnings for the client. What is null or empty counts as left out."""
        given = {name: value for name, value in given.items() if value not in (None, "")}
        try:
            parameters = cls.model_validate(given)
        except ValidationError as error:
            first = error.errors()[0]
            name, problem = ".".join(map(str, first["loc"][:1])), first["msg"].removeprefix("Value error, ")
            code = "missing_parameter" if first["type"] == "missing" else "invalid_value"
            problem = "is missing or empty; give it" if first["type"] == "missing" else problem[0].lower() + problem[1:]
            raise Refusal(400, code, f"{name or 'the request'}: {problem}", name or None) from None
        warnings = []
        for name in list(given)[:_MOST_FIELDS]:
            if name in cls.without_effect and getattr(parameters, name, True):
                warnings.append(warning := f"{name} has no effect, as {cls.without_effect[name]}")
                if warning not in _logged:
                    _logged.add(warning)
                    console.warn(f"a request's {warning}")
            elif name not in cls.model_fields:
                warnings.append(f"{name!r:.40} is unknown, and has no effect; {suggest(name[:40], cls.model_fields)}")
        return parameters, warnings
