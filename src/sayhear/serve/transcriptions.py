"""`POST /v1/audio/transcriptions`."""

from __future__ import annotations

from collections.abc import AsyncGenerator, Generator, Mapping
from contextlib import AsyncExitStack, aclosing
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Literal

import numpy as np
from starlette.datastructures import FormData, UploadFile
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Send

from sayhear.audio.reading import read_blocks
from sayhear.base.results import Transcript
from sayhear.serve.bodies import Parameters, read_form
from sayhear.serve.catalog import Catalog, ServedRecognizer
from sayhear.serve.jobs import JobRoute
from sayhear.serve.replies import Refusal, headers_for, json_response, send_events
from sayhear.serve.scratch import scratch_folder
from sayhear.serve.settings import Limits
from sayhear.serve.transcript_forms import as_json, as_text, as_verbose_json
from sayhear.serve.uploads import blaming, store_and_measure
from sayhear.serve.work import Check, Lane, Places
from sayhear.tasks.ctc.recognizer import Recognizer

_SHORT_SECONDS, _DELTA_SECONDS = 60.0, 4
_LONGEST_HYBRID_SECONDS = 300.0  # a Kaldi model hears a recording whole, in memory that grows with it
_MEDIA_TYPES = {"text": "text/plain", "srt": "text/plain", "vtt": "text/vtt"}


class _Wanted(Parameters):
    model: str | None = None
    response_format: Literal["json", "text", "srt", "vtt", "verbose_json"] = "json"
    timestamp_granularities: list[Literal["word", "segment"]] | None = None
    stream: bool = False
    language: str | None = None
    temperature: float = 0.0

    without_effect: ClassVar[Mapping[str, str]] = {
        "language": "a model writes the language that it was trained on",
        "languages": "a model writes the language that it was trained on",
        "prompt": "these models take none; start the server with --boost or --lm to favour words",
        "keywords": "phrases are set when the server starts, with --boost",
        "temperature": "decoding draws nothing at random",
        "include": "there are no log-probabilities of tokens; verbose_json has each word's confidence",
        "chunking_strategy": "the server cuts long recordings by itself",
        "known_speaker_names": "speakers are not told apart",
        "known_speaker_references": "speakers are not told apart",
    }


@dataclass(frozen=True)
class _Upload:
    path: Path
    seconds: float
    served: ServedRecognizer


def _fields(form: FormData) -> dict[str, Any]:
    """A list comes as `name[]` once for each item, and an object as `name[key]`."""
    fields: dict[str, Any] = {}
    for key, value in form.multi_items():
        if (name := key.partition("[")[0]) == "timestamp_granularities":
            fields.setdefault(name, []).append(value)
        elif name != "file":
            fields[name] = value
    return fields


def _wanted(form: FormData) -> tuple[_Wanted, list[str]]:
    wanted, warnings = _Wanted.read(_fields(form))
    if wanted.timestamp_granularities and wanted.response_format != "verbose_json":
        warnings.append("timestamp_granularities has no effect, as response_format is not verbose_json")
    if wanted.stream and wanted.response_format not in ("json", "text"):
        raise Refusal(400, "invalid_value", "a stream has only text; ask for json or text, or for no stream", "stream")
    return wanted, warnings


def _growing_text(recognizer: Recognizer, path: Path) -> Generator[str]:
    """Each begins with the one before, and the last is the whole."""
    stream, size = recognizer.stream(), _DELTA_SECONDS * recognizer.sample_rate
    for block in read_blocks(path, recognizer.sample_rate):
        for start in range(0, len(block), size):
            # Punctuation, or the rest of a character, may yet replace what is stripped.
            yield stream.feed(block[start : start + size]).text.rstrip(" \ufffd")
    yield stream.finish().text


class Transcriptions(JobRoute[FormData]):
    def __init__(self, catalog: Catalog, limits: Limits, places: Places) -> None:
        super().__init__(catalog, limits, places)
        self._reading, self._short, self._long = Lane("reading"), Lane("short"), Lane("long")

    async def read(self, request: Request, resources: AsyncExitStack) -> FormData:
        form = await read_form(request, self._limits)
        resources.push_async_callback(form.close)
        return form

    async def answer(self, request: Request, body: FormData, send: Send) -> None:
        wanted, warnings = _wanted(body)
        served = self._catalog.recognizer(wanted.model)
        if not isinstance(file := body.get("file"), UploadFile):
            raise Refusal(400, "missing_parameter", "file: must be an uploaded file, as in curl -F file=@a.wav", "file")
        headers, noted = headers_for(served.name, warnings), {"warnings": warnings} if warnings else {}
        with scratch_folder() as folder, blaming(path := folder / "upload"):
            upload = _Upload(path, await self._measure(file, path, served), served)
            if wanted.stream:
                return await send_events(send, headers, self._events(upload, noted))
            transcript = await self._transcribe(upload)

        def respond(_: Check) -> Response:
            if (form := wanted.response_format) == "json":
                return json_response(as_json(transcript, upload.seconds) | noted, headers)
            if form == "verbose_json":
                return json_response(as_verbose_json(transcript, upload.seconds, wanted.language) | noted, headers)
            return Response(as_text(transcript, form), 200, headers, _MEDIA_TYPES[form])

        response = await self._reading.run(respond)
        return await response(request.scope, request.receive, send)

    async def _measure(self, file: UploadFile, path: Path, served: ServedRecognizer) -> float:
        most_seconds = self._limits.max_audio_seconds
        if not isinstance(served.model, Recognizer):
            most_seconds = min(most_seconds, _LONGEST_HYBRID_SECONDS)
        return max([own async for own in self._reading.steps(store_and_measure(file.file, path, most_seconds))])

    def _lane(self, upload: _Upload) -> Lane:
        return self._short if upload.seconds <= _SHORT_SECONDS else self._long

    async def _transcribe(self, upload: _Upload) -> Transcript:
        model = upload.served.model

        def work(check: Check) -> Transcript:
            if isinstance(model, Recognizer):
                return model.transcribe(upload.path, progress=check)
            # Read in blocks, as a file of many channels at a high rate is far larger than what the model hears.
            samples = np.concatenate(list(read_blocks(upload.path, model.sample_rate)))
            return model._decode(model._heard(samples, str(upload.path)), "an upload")[0]

        return await self._lane(upload).run(work)

    async def _events(self, upload: _Upload, noted: Mapping[str, Any]) -> AsyncGenerator[dict[str, Any]]:
        """Text comes early only where that costs no accuracy."""
        served, text = upload.served, ""
        if isinstance(served.model, Recognizer) and served.live and served.live.exact and not served.searches:
            async with aclosing(self._lane(upload).steps(_growing_text(served.model, upload.path))) as texts:
                async for longer in texts:
                    if delta := longer[len(text) :]:
                        yield {"type": "transcript.text.delta", "delta": delta}
                    text = longer
        elif text := (await self._transcribe(upload)).text:
            yield {"type": "transcript.text.delta", "delta": text}
        yield {"type": "transcript.text.done", "text": text, **noted}
