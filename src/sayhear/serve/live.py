"""The WebSocket `/v1/live`: raw samples in, partial and final text out."""

from __future__ import annotations

import asyncio
import json
from collections import deque
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from pydantic import Field, field_validator
from starlette.requests import ClientDisconnect
from starlette.websockets import WebSocket, WebSocketDisconnect

from sayhear.audio import Samples
from sayhear.audio.pipe import ENCODINGS, RawFormat, has_header
from sayhear.audio.reading import Downmix
from sayhear.audio.source import MAX_SAMPLE_RATE, MIN_SAMPLE_RATE
from sayhear.base.errors import suggest
from sayhear.base.results import StreamResult
from sayhear.serve.bodies import Parameters
from sayhear.serve.catalog import Catalog
from sayhear.serve.replies import Refusal, as_refusal
from sayhear.serve.settings import Limits
from sayhear.serve.uploads import audio_too_long
from sayhear.serve.work import Check, Lane, Places, race
from sayhear.tasks.ctc.recognizer import Recognizer
from sayhear.tasks.ctc.streaming.stream import Stream

MESSAGE_BYTES = 1 << 20
_PROTOCOL, _CLOSED_BY_STATUS = "sayhear", 4000
_PIECE_BYTES, _PIECES_HELD, _TURN_SECONDS, _LOUDEST = 1 << 14, 128, 2, 100.0

_Piece = bytes | Refusal | None  # None: the client has finished


class _Wanted(Parameters):
    model: str | None = None
    sample_rate: int | None = Field(None, ge=MIN_SAMPLE_RATE, le=MAX_SAMPLE_RATE)
    channels: int = Field(1, ge=1, le=32)
    encoding: str = "s16"
    look_ahead_ms: float | None = None
    end_silence_ms: float | None = Field(None, ge=1)

    @field_validator("encoding")
    @classmethod
    def _known(cls, encoding: str) -> str:
        if encoding not in ENCODINGS:
            raise ValueError(f"is unknown; {suggest(encoding[:40], ENCODINGS)}")
        return encoding


@dataclass
class _Turn:
    stream: Stream
    chunk: Samples | None
    outcome: StreamResult | Exception | None = None


class _Feeder:
    """A model's lane for streams. Chunks that wait at the same time are computed as one batch."""

    def __init__(self, recognizer: Recognizer) -> None:
        self.recognizer, self.lane, self._waiting = recognizer, Lane("live"), deque[_Turn]()

    def _compute(self, _: Check) -> None:
        turns = [self._waiting.popleft() for _ in range(len(self._waiting))]
        try:
            results = self.recognizer.feed([turn.stream for turn in turns], [turn.chunk for turn in turns])
            for turn, result in zip(turns, results, strict=True):
                turn.outcome = result
        except Exception as error:
            for turn in turns:
                turn.outcome = error

    async def feed(self, stream: Stream, chunk: Samples | None) -> StreamResult:
        self._waiting.append(turn := _Turn(stream, chunk))
        await self.lane.run(lambda check: None if turn.outcome else self._compute(check))
        if isinstance(turn.outcome, StreamResult):
            return turn.outcome
        raise RuntimeError("a batch of live streams failed") from turn.outcome


def _ending(text: str | None) -> Refusal | None:
    with suppress(ValueError, RecursionError):
        if isinstance(message := json.loads(text or ""), dict) and message.get("type") == "finish":
            return None
    return Refusal(400, "invalid_message", 'send samples as binary messages, and then the text {"type": "finish"}')


class _Session:
    """Audio is taken in while earlier audio is computed, so a stream that had to wait catches up in larger chunks."""

    def __init__(self, socket: WebSocket, feeder: _Feeder, stream: Stream, raw: RawFormat, limits: Limits) -> None:
        self._socket, self._feeder, self._stream, self._raw, self._limits = socket, feeder, stream, raw, limits
        self._pieces, self._partial = asyncio.Queue[_Piece](_PIECES_HELD), ""
        self._downmix = Downmix()
        self._second_bytes = raw.sample_rate * raw.frame_bytes

    async def _take_audio(self) -> Refusal | None:
        """Until it ends; returns why, if that is a fault."""
        limits, clock, size = self._limits, asyncio.get_running_loop().time, min(_PIECE_BYTES, self._second_bytes)
        most_bytes, count = int(limits.max_audio_seconds * self._raw.sample_rate) * self._raw.frame_bytes, 0
        patience = limits.max_audio_seconds + limits.idle_seconds  # all waiting together, so that a trickle ends too
        while True:
            asked = clock()
            try:
                async with asyncio.timeout(min(limits.idle_seconds, patience)):
                    message = await self._socket.receive()
            except TimeoutError:
                return Refusal(408, "timeout", "the audio stalled or came too slowly; keep sending, silence too")
            patience -= clock() - asked
            if message["type"] == "websocket.disconnect":
                raise WebSocketDisconnect
            if (content := message.get("bytes")) is None:
                return _ending(message.get("text"))
            if not count and has_header(content):
                return Refusal(400, "invalid_audio", "this is an audio file; send raw samples, or upload the file")
            allowed = content[: most_bytes - count]
            for start in range(0, len(allowed), size):
                await self._pieces.put(allowed[start : start + size])
            if (count := count + len(content)) > most_bytes:
                return audio_too_long(limits.max_audio_seconds, None)

    async def receive(self) -> None:
        """Until the client leaves."""
        await self._pieces.put(await self._take_audio())
        while (await self._socket.receive())["type"] != "websocket.disconnect":
            pass
        raise WebSocketDisconnect

    async def _hear(self, chunk: Samples | None) -> StreamResult:
        result = await self._feeder.feed(self._stream, chunk)
        for utterance in result.ended:
            words = [vars(word) for word in utterance.words]
            await self._socket.send_json({"type": "final", "text": utterance.text, "words": words})
        if result.partial and (result.partial != self._partial or result.ended):
            await self._socket.send_json({"type": "partial", "text": result.partial})
        self._partial = result.partial
        return result

    async def answer(self) -> None:
        """A fault is raised after the text up to it."""
        held = bytearray()
        while isinstance(piece := await self._pieces.get(), bytes):
            held += piece
            if self._pieces.empty() or len(held) >= _TURN_SECONDS * self._second_bytes:
                await self._hear_held(held)
        await self._hear_held(held)
        text = (await self._hear(None)).text
        if piece:
            raise piece
        if held:
            raise Refusal(400, "invalid_audio", "the audio ends inside a sample; check encoding and channels")
        await self._socket.send_json({"type": "done", "text": text})

    async def _hear_held(self, held: bytearray) -> None:
        """Its whole samples, which are taken out of it."""
        if whole := len(held) - len(held) % self._raw.frame_bytes:
            samples = self._raw.decode(bytes(held[:whole]))
            del held[:whole]
            if not np.abs(samples).max() <= _LOUDEST:
                await self._hear(None)
                raise Refusal(400, "invalid_audio", "the samples are NaN or far outside [-1, 1]; check the encoding")
            await self._hear(self._downmix(samples))


class Live:
    def __init__(self, catalog: Catalog, limits: Limits, places: Places) -> None:
        self._catalog, self._limits, self._places = catalog, limits, places
        self._feeders = {
            name: _Feeder(own.model) for name, own in catalog.models.items() if isinstance(own.model, Recognizer)
        }

    async def _begin(self, socket: WebSocket) -> _Session:
        wanted, warnings = _Wanted.read(socket.query_params)
        served = self._catalog.recognizer(wanted.model)
        if not (feeder := self._feeders.get(served.name)):
            raise Refusal(400, "wrong_model", f"'{served.name}' is a Kaldi model, which takes only files", "model")
        recognizer = feeder.recognizer
        # Only the trained ones, as a recogniser keeps an engine for each value that it is ever given.
        if wanted.look_ahead_ms not in (None, *recognizer.look_aheads_ms):
            choices = ", ".join(f"{own:g}" for own in recognizer.look_aheads_ms)
            fix = f"choose from: {choices}" if choices else "leave it out"
            raise Refusal(400, "invalid_value", f"look_ahead_ms: is none of the model's; {fix}", "look_ahead_ms")
        if served.searches:
            warnings.append("a stream decodes greedily, without the beam search that files get")
        raw = RawFormat(wanted.sample_rate or recognizer.sample_rate, wanted.channels, wanted.encoding)

        def start(_: Check) -> tuple[Stream, dict[str, object]]:
            settings = {"look_ahead_ms": wanted.look_ahead_ms, "end_silence_ms": wanted.end_silence_ms}
            info = (stream := recognizer.stream(raw.sample_rate, **settings)).info
            return stream, {"sample_rate": raw.sample_rate, "exact": info.exact, "latency_ms": info.latency_ms}

        stream, facts = await feeder.lane.run(start)
        await socket.send_text(json.dumps({"type": "ready", "model": served.name, **facts, "warnings": warnings}))
        return _Session(socket, feeder, stream, raw, self._limits)

    async def serve(self, socket: WebSocket) -> None:
        """Refusals come as messages, since a browser cannot read why a handshake failed."""
        await socket.accept(_PROTOCOL if _PROTOCOL in socket.scope["subprotocols"] else None)
        try:
            with self._places.take():
                session = await self._begin(socket)
                await race(session.receive(), session.answer())
        except (WebSocketDisconnect, ClientDisconnect):
            return
        except Exception as error:
            refusal = as_refusal(error)
            await socket.send_text(json.dumps({"type": "error"} | refusal.to_json()))
            await socket.close(_CLOSED_BY_STATUS + refusal.status, refusal.code)
        else:
            await socket.close()
