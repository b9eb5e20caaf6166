"""`POST /v1/audio/speech`."""

from __future__ import annotations

import base64
import importlib.util
from collections.abc import AsyncGenerator, Generator, Iterable, Mapping
from contextlib import AsyncExitStack, aclosing, closing
from pathlib import Path
from typing import Any, ClassVar, Literal

from pydantic import Field, field_validator
from starlette.requests import Request
from starlette.types import Send

from sayhear.audio import Samples, audio_writer
from sayhear.audio.reading import resampled_blocks
from sayhear.audio.writing import as_int16
from sayhear.base.errors import SayhearError, install_command
from sayhear.runtime.onnx_session import GraphError
from sayhear.serve.bodies import Parameters, read_json, text_too_long
from sayhear.serve.catalog import Catalog, ServedVoice
from sayhear.serve.jobs import JobRoute
from sayhear.serve.replies import Refusal, headers_for, send_events, send_stream
from sayhear.serve.scratch import scratch_folder
from sayhear.serve.settings import Limits
from sayhear.serve.uploads import audio_too_long
from sayhear.serve.work import Lane, Places

_OPENAI_RATE, _CHUNK_BYTES, _SPEAKERS_NAMED = 24_000, 1 << 16, 12
_OPENAI_SPEAKERS = {"alloy", "ash", "ballad", "cedar", "coral", "echo", "fable", "marin", "nova", "onyx", "sage"}
_OPENAI_SPEAKERS |= {"shimmer", "verse"}
_MEDIA_TYPES = {"mp3": "audio/mpeg", "opus": "audio/ogg", "aac": "audio/aac", "flac": "audio/flac"}
_MEDIA_TYPES |= {"wav": "audio/wav", "pcm": "audio/pcm"}
_MPEG_RATES = (8000, 11025, 12000, 16000, 22050, 24000, 32000, 44100, 48000)
# The rates that a format can hold, and the one that a voice of any other is given.
_RATES = {"mp3": (_MPEG_RATES, 48000), "aac": (_MPEG_RATES, 48000), "opus": ((8000, 12000, 16000, 24000), 48000)}
_RATES |= {"pcm": ((), _OPENAI_RATE)}


class _Wanted(Parameters):
    input: str
    model: str | None = None
    voice: str | None = None
    response_format: Literal["mp3", "opus", "aac", "flac", "wav", "pcm"] = "mp3"
    speed: float = Field(1.0, ge=0.25, le=4.0)
    stream_format: Literal["audio", "sse"] = "audio"

    without_effect: ClassVar[Mapping[str, str]] = {"instructions": "a voice speaks in the manner that it learned"}

    @field_validator("voice", mode="before")
    @classmethod
    def _by_id(cls, voice: object) -> object:
        return voice.get("id", voice) if isinstance(voice, dict) else voice


def _speaker(catalog: Catalog, wanted: _Wanted, warnings: list[str]) -> tuple[ServedVoice, str | None]:
    """`voice` is a speaker of the model. Where the model is left to the server, it may choose the model too."""
    served, name = catalog.voice(wanted.model), wanted.voice
    voices = [own for own in catalog.models.values() if isinstance(own, ServedVoice)]
    candidates = [served] if wanted.model in catalog.models else [served, *voices]
    for voice in candidates:
        if name in voice.model.speakers:
            return voice, name
        if name in (None, voice.name):
            return voice, voice.speaker
    if name in _OPENAI_SPEAKERS:
        warnings.append(f"the voice '{name}' is OpenAI's, so '{served.speaker or served.name}' speaks instead")
        return served, served.speaker
    known = list(dict.fromkeys(own for voice in candidates for own in voice.model.speakers or [voice.name]))
    listed = ", ".join(known[:_SPEAKERS_NAMED]) + ", and more in /v1/models" * (len(known) > _SPEAKERS_NAMED)
    raise Refusal(400, "voice_not_found", f"there is no such voice; choose from: {listed}", "voice")


def _raw(sentences: Iterable[Samples]) -> Generator[bytes]:
    return (as_int16(samples).astype("<i2").tobytes() for samples in sentences)


def _written(sentences: Iterable[Samples], path: Path, rate: int) -> Generator[bool]:
    """A step for each sentence. A header that states the length can be written only at the end."""
    if path.suffix == ".aac":
        from sayhear.audio.media import aac_writer

        writer = aac_writer(path, rate)
    else:
        writer = audio_writer(path, rate)
    with writer as write:
        for samples in sentences:
            write(samples)
            yield True


async def _read(path: Path) -> AsyncGenerator[bytes]:
    with path.open("rb") as file:
        while chunk := file.read(_CHUNK_BYTES):
            yield chunk


async def _preceded(first: bytes, rest: AsyncGenerator[bytes]) -> AsyncGenerator[bytes]:
    yield first
    async for chunk in rest:
        yield chunk


async def _events(chunks: AsyncGenerator[bytes], warnings: list[str]) -> AsyncGenerator[dict[str, Any]]:
    async for chunk in chunks:
        if chunk:
            yield {"type": "speech.audio.delta", "audio": base64.b64encode(chunk).decode()}
    yield {"type": "speech.audio.done", **({"warnings": warnings} if warnings else {})}


class Speaking(JobRoute[dict[str, Any]]):
    def __init__(self, catalog: Catalog, limits: Limits, places: Places) -> None:
        super().__init__(catalog, limits, places)
        self._lane = Lane("speaking")

    async def read(self, request: Request, resources: AsyncExitStack) -> dict[str, Any]:
        return await read_json(request, self._limits)

    def _sentences(
        self, served: ServedVoice, speaker: str | None, wanted: _Wanted, warnings: list[str]
    ) -> Generator[Samples]:
        seconds = 0.0
        try:
            for part in served.model.stream(wanted.input, speed=wanted.speed, speaker=speaker):
                warnings += part.warnings
                if (seconds := seconds + part.seconds) > self._limits.max_audio_seconds:
                    raise audio_too_long(self._limits.max_audio_seconds, "input")
                if len(part.samples):
                    yield part.samples
        except GraphError:
            raise
        except SayhearError as error:  # no other error of a loaded voice holds a path
            raise Refusal(400, "invalid_value", str(error), "input") from None

    async def answer(self, request: Request, body: dict[str, Any], send: Send) -> None:
        wanted, warnings = _Wanted.read(body)
        if len(wanted.input) > self._limits.max_characters:
            raise text_too_long(self._limits)
        if (form := wanted.response_format) == "aac" and not importlib.util.find_spec("av"):
            message = (
                f"this server cannot write aac; choose another format, or on the server {install_command('media')}"
            )
            raise Refusal(400, "invalid_value", message, "response_format")
        served, speaker = _speaker(self._catalog, wanted, warnings)
        own_rate = served.model.sample_rate
        held, other = _RATES.get(form, ((), own_rate))
        rate, sized = own_rate if own_rate in held else other, {}
        async with AsyncExitStack() as resources:
            spoken = resources.enter_context(closing(self._sentences(served, speaker, wanted, warnings)))
            sentences = resampled_blocks(spoken, own_rate, rate)
            if form == "pcm":
                rest = await resources.enter_async_context(aclosing(self._lane.steps(_raw(sentences))))
                chunks = _preceded(await anext(rest), rest)  # the first sentence's warnings still reach the header
            else:
                path = resources.enter_context(scratch_folder()) / f"speech.{form}"
                async for _ in self._lane.steps(_written(sentences, path, rate)):
                    pass
                chunks, sized = _read(path), {"Content-Length": str(path.stat().st_size)}
            await resources.enter_async_context(aclosing(chunks))
            headers = headers_for(served.name, warnings)
            if wanted.stream_format == "sse":
                await send_events(send, headers, _events(chunks, warnings))
            else:
                await send_stream(send, _MEDIA_TYPES[form], headers | sized, chunks)
