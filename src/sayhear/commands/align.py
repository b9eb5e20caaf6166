"""`align`: from a recording and its text to times, warnings and clips."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from dataclasses import replace

from sayhear.audio import Samples, Selection, audio_seconds, open_audio
from sayhear.base import console
from sayhear.base.arguments import PathLike
from sayhear.base.errors import OptionError, SayhearError
from sayhear.base.files import require_free
from sayhear.base.results import AlignedSentence, Alignment
from sayhear.commands.cutting import write_clips
from sayhear.commands.listener import least_score, listener
from sayhear.commands.tracks import announce_track
from sayhear.runtime.clips import Audio, blocks_of
from sayhear.tasks.ctc.align.hearing import Ear
from sayhear.tasks.ctc.align.pauses import Loudness
from sayhear.tasks.ctc.align.sentences import aligned
from sayhear.tasks.ctc.recognizer import Recognizer
from sayhear.text.passages import by_line, by_sentence, cues_of, is_prose, read_lines

_MOST_NAMED = 10
_PROBLEMS = {
    "not-found": "was not found in the audio",
    "text-mismatch": "matches its audio badly",
    "unspellable": "cannot be compared, as the model cannot spell most of it",
}


def _with_progress(blocks: Iterable[Samples], sample_rate: int, seconds: float) -> Iterator[Samples]:
    with console.Progress("listening", seconds * sample_rate) as progress:
        done = 0
        for block in blocks:
            progress.update(done)
            done += len(block)
            yield block


def _announced_seconds(path: str, selection: Selection) -> float:
    with open_audio(path, selection.track) as decoder:
        announce_track(path, decoder, selection)
    return audio_seconds(path, selection.track)


def _short(text: str) -> str:
    return f"'{text[:60]}{'...' * (len(text) > 60)}'"


def _fault(name: str, sentence: AlignedSentence) -> str:
    heard = f" (score {sentence.score:.2f} at {console.clock(sentence.start)})" if sentence.start is not None else ""
    return f"{name}:{sentence.line}: {_short(sentence.text)} {_PROBLEMS[sentence.problem or '']}{heard}"


def _warnings(result: Alignment, name: str) -> list[str]:
    faults = [_fault(name, sentence) for sentence in result.sentences if sentence.problem]
    extra = [
        f"the text lacks the speech from {console.clock(own.start)} to {console.clock(own.end)}: {_short(own.heard)}"
        for own in result.untranscribed
    ]
    warnings = []
    for notes, noun in ((faults, "sentences have problems"), (extra, "stretches of speech are not in the text")):
        warnings += notes[:_MOST_NAMED]
        warnings += [f"in all, {len(notes):,} {noun}; --json lists them"] * (len(notes) > _MOST_NAMED)
    if 2 * len(faults) > len(result.sentences):
        warnings.append(
            f"{'most' if len(faults) < len(result.sentences) else 'all'} of {name} does not match the audio; see "
            "whether the two belong together, and whether the model knows this language and this kind of speech"
        )
    return warnings


def align(
    model: PathLike | Recognizer,
    audio: Audio,
    text: PathLike | Iterable[str],
    cut: PathLike | None,
    split: str | None,
    min_score: float | None,
    device: str | None,
    selection: Selection,
    encoding: str | None,
) -> Alignment:
    if split not in (None, "lines", "sentences"):
        raise OptionError("split", "--split", f"is {split!r:.40}; give lines or sentences")
    if isinstance(audio, list):
        raise SayhearError("audio: is a list; give one recording, as a path or as (samples, sample_rate)")
    if encoding is not None and not isinstance(text, str | os.PathLike):
        raise OptionError("encoding", "--encoding", "is for a text file, and this text is a list; leave it out")
    least, folder = least_score(min_score), None if cut is None else require_free(cut, "--cut")
    path = os.fspath(audio) if isinstance(audio, str | os.PathLike) else None
    seconds = None if path is None else _announced_seconds(path, selection)
    given = read_lines(text, encoding)
    if (cues := cues_of(given.lines)) == []:
        raise SayhearError(f"{given.name}: its subtitles have no words; write what is said")
    lines = cues or given.lines
    prose = split == "sentences" if split else not cues and is_prose(lines)
    passages = by_sentence(lines, unbroken=bool(cues)) if prose else by_line(lines)
    if not split and prose and len(passages) * len(given.lines) > 1:
        console.say(f"Reading {given.name} as prose, sentence by sentence; --split lines keeps its lines.")

    recognizer = listener(model, device)
    ear, rate = Ear(recognizer), recognizer.sample_rate
    blocks, loudness = blocks_of(audio, None, rate, selection), Loudness(rate)
    heard = ear.heard(ear.log_probs(_with_progress(blocks, rate, seconds) if seconds else blocks, loudness))
    result = replace(aligned(ear, heard, loudness, passages, least, shorten=prose), audio=path)
    result.warnings.extend([*given.warnings, *_warnings(result, given.name)])
    if folder and all(sentence.problem for sentence in result.sentences):
        result.warnings.append(f"no sentence matches, so {folder} is not written")
    elif folder:
        result = write_clips(result, audio, rate, folder, selection)
    for warning in result.warnings:
        console.warn(warning)
    return result
