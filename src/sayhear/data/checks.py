"""The full check: decode every clip, in bounded memory, and say what is wrong with it."""

from __future__ import annotations

import math
import re
from collections import Counter
from dataclasses import dataclass

import numpy as np

from sayhear.audio import AudioError, audio_seconds, open_audio, to_mono
from sayhear.audio.reading import no_samples, not_finite
from sayhear.base import console
from sayhear.data import limits
from sayhear.data.columns import Rows
from sayhear.data.corpus import Clip, Corpus, Problem, Span, in_file_order
from sayhear.data.limits import Fault

_FULL_SCALE = 0.999
_ADVICE = {
    "clipped": "are clipped in over 1% of their samples; record with less gain",
    "quiet": "never rise above -50 dB; check that they hold speech",
    "loud": "go far beyond full scale; divide float samples that hold integers by 32768",
    "long": "last over a minute, which takes much memory in training; cut them into sentences",
    "sparse": "have under one character for every two seconds; check that their transcripts are complete",
    "replaced": "have U+FFFD in their transcripts, the mark of an earlier decoding error; restore the text",
    "controls": "have control characters in their transcripts; remove them",
    "garbled": "have transcripts that look like UTF-8 read as Windows-1252 (Ã© for é); restore the text",
}


@dataclass(frozen=True)
class Measurement:
    seconds: float
    sample_rate: int
    peak: float
    clipped_share: float


def measure(clip: Clip) -> Measurement:
    """Decode a clip. Raises `Fault` or `AudioError` if it is unusable."""
    samples = clipped = 0
    peak = 0.0
    with open_audio(clip.source) as decoder:
        rate = decoder.sample_rate
        wanted = None if clip.span is Span.WHOLE else round(clip.seconds * rate)
        for block in decoder.blocks(round(clip.offset * rate), wanted):
            if clip.channel is not None:
                block = to_mono(block, clip.channel, clip.source)[:, None]
            level = np.abs(block)
            if not math.isfinite(highest := float(level.max())):
                raise not_finite(clip.source)
            samples, peak = samples + len(block), max(peak, highest)
            clipped += int(np.count_nonzero(level.max(axis=1) >= _FULL_SCALE)) if highest >= _FULL_SCALE else 0
            limits.check_length(None, samples / rate)
    if clip.span is Span.SEGMENT and samples != wanted:
        recording_seconds = clip.offset + samples / rate if samples else audio_seconds(clip.source)
        limits.seconds_inside(clip.span, clip.offset, clip.seconds, recording_seconds)
    if not samples and clip.span is not Span.WHOLE:
        audio_seconds(clip.source)
        raise Fault("out-of-range", "the segment holds no samples; correct its times")
    if not samples:
        raise no_samples(clip.source)
    if peak == 0:
        raise Fault("silent-audio", f"{clip.audio}: every sample of the clip is zero; record it again or remove it")
    limits.check_length(clip.text, samples / rate)
    return Measurement(samples / rate, rate, peak, clipped / samples)


def _is_garbled(text: str) -> bool:
    try:
        return not text.isascii() and bool(text.encode("cp1252").decode())
    except UnicodeError:
        return False


def _advice(clip: Clip, found: Measurement) -> list[str]:
    text = clip.text or ""
    applies = {
        "clipped": found.clipped_share > 0.01 and found.peak <= 4,
        "quiet": found.peak < 10 ** (-50 / 20),
        "loud": found.peak > 4,
        "long": found.seconds > 60,
        "sparse": 0 < len(text) < found.seconds / 2 - 2,
        "replaced": "\ufffd" in text,
        "controls": re.search("[\0-\x08\x0e-\x1f\x7f]", text) is not None,
        "garbled": _is_garbled(text),
    }
    return [name for name, is_true in applies.items() if is_true]


def verify(corpus: Corpus) -> Corpus:
    """The clips that decode well, at their measured lengths, with every problem in file and line order."""
    return verify_rows(corpus)[0]


def verify_rows(corpus: Corpus) -> tuple[Corpus, Rows]:
    """What `verify` returns, and the rows of `corpus` that it kept."""
    seconds = np.zeros(len(corpus))
    problems, warnings = list(corpus.problems), list(corpus.warnings)
    rates: Counter[int] = Counter()
    advised: Counter[str] = Counter()
    first_advised: dict[str, str] = {}
    with console.Progress("checking", len(corpus)) as progress:
        for row, clip in enumerate(corpus):
            progress.update(row, f"{len(problems)} problems")
            try:
                found = measure(clip)
            except (Fault, AudioError) as fault:
                problems.append(Problem(clip.file, clip.line, fault.kind, str(fault)))
                continue
            seconds[row] = found.seconds
            rates[found.sample_rate] += 1
            if message := limits.wrong_duration(clip.span, clip.seconds, found.seconds):
                problems.append(Problem(clip.file, clip.line, "wrong-duration", message))
            for name in _advice(clip, found):
                advised[name] += 1
                first_advised.setdefault(name, f"{clip.file}:{clip.line}")
    warnings += [f"{count} clips, first {first_advised[name]}, {_ADVICE[name]}" for name, count in advised.items()]
    if len(rates) > 1:
        counts = ", ".join(f"{count} at {rate} Hz" for rate, count in rates.most_common())
        warnings.append(f"the clips have several sample rates ({counts}); each is resampled when it is read")
    checked = corpus.select(seconds > 0)
    checked.seconds, checked.warnings = seconds[seconds > 0], list(dict.fromkeys(warnings))
    checked.problems = in_file_order(problems, corpus.listings)
    return checked, np.flatnonzero(seconds)
