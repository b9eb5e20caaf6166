"""A transcript in each of OpenAI's response formats."""

from __future__ import annotations

import bisect
import io
import math
import statistics
import zlib
from collections.abc import Iterator, Sequence
from typing import Any

from sayhear.base.results import Transcript, Word
from sayhear.runtime.subtitles import cues
from sayhear.runtime.transcripts import write_transcript

_LEAST_CONFIDENCE = 1e-4


def _segments(words: Sequence[Word]) -> Iterator[dict[str, Any]]:
    """The cues of the subtitles, with every field that OpenAI's clients require."""
    starts_ms = [round(1000 * word.start) for word in words]
    for number, cue in enumerate(cues(words)):
        first = max(bisect.bisect_right(starts_ms, cue.start_ms) - 1, 0)
        own = words[first : max(bisect.bisect_left(starts_ms, cue.end_ms), first + 1)]
        content = (text := cue.text).encode()
        yield {
            "id": number,
            "start": cue.start_ms / 1000,
            "end": cue.end_ms / 1000,
            "text": text,
            "avg_logprob": round(statistics.fmean(math.log(max(w.confidence, _LEAST_CONFIDENCE)) for w in own), 4),
            "compression_ratio": round(len(content) / len(zlib.compress(content)), 4),
            "no_speech_prob": 0.0,
            "seek": 0,
            "temperature": 0.0,
            "tokens": [],
        }


def as_json(transcript: Transcript, seconds: float) -> dict[str, Any]:
    return {"text": transcript.text, "usage": {"type": "duration", "seconds": math.ceil(seconds)}}


def as_verbose_json(transcript: Transcript, seconds: float, language: str | None) -> dict[str, Any]:
    return as_json(transcript, seconds) | {
        "task": "transcribe",
        "language": language or "unknown",
        "duration": round(seconds, 3),
        "segments": list(_segments(transcript.words)),
        "words": [vars(word) for word in transcript.words],
    }


def as_text(transcript: Transcript, form: str) -> str:
    """What `sayhear transcribe --format` prints, but of an n-best list only the best."""
    write_transcript(Transcript(None, transcript.text, transcript.words), form, "", file := io.StringIO())
    return file.getvalue()
