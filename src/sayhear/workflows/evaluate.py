"""`evaluate`: score a recogniser on a corpus, or a voice by what a recogniser hears of it."""

from __future__ import annotations

import dataclasses
import heapq
from collections.abc import Callable

import numpy as np

from sayhear import console
from sayhear.audio import AudioError, resample
from sayhear.data.corpus import Clip, Corpus, Problem
from sayhear.data.plan import plan_in_order
from sayhear.errors import SayhearError
from sayhear.formats.coqui.speakers import plain_name
from sayhear.inference.recognizer import BATCH_SECONDS, Audio, Recognizer
from sayhear.inference.voice import Voice
from sayhear.metrics import ErrorCounts, count_errors
from sayhear.results import Evaluation, ScoredUtterance, VoiceEvaluation
from sayhear.tasks.tts import UNNAMED
from sayhear.workflows.prepare import left_out


def _score(
    recognizer: Recognizer, corpus: Corpus, sound_of: Callable[[Clip], Audio], case: bool, punctuation: bool, worst: int
) -> tuple[Evaluation, list[int]]:
    """The scores, and the rows that they are of. A clip whose sound raises `AudioError` is left out."""
    corpus.require_text()
    problems, total, scored = list(corpus.problems), ErrorCounts(), list[int]()
    ranked: list[tuple[int, float, int, ScoredUtterance]] = []  # a heap, with the mildest of the worst on top
    seconds = np.asarray(corpus.seconds)
    with console.Progress("scoring", float(seconds.sum())) as progress:
        done = 0.0
        for rows in plan_in_order(seconds, BATCH_SECONDS, None):
            loaded: dict[int, Audio] = {}
            for row in rows.tolist():
                try:
                    loaded[row] = sound_of(corpus[row])
                except AudioError as error:
                    problems.append(Problem(corpus[row].file, corpus[row].line, error.kind, str(error)))
            for row, heard in zip(loaded, recognizer.transcribe(list(loaded.values())), strict=True):
                clip = corpus[row]
                counts = count_errors(clip.text or "", heard.text, case=case, punctuation=punctuation)
                total += counts
                scored.append(row)
                if counts.errors:
                    entry = ScoredUtterance(
                        clip.id, clip.audio, clip.text or "", heard.text, counts.errors, counts.words
                    )
                    push = heapq.heappush if len(ranked) < worst else heapq.heappushpop
                    push(ranked, (counts.errors, counts.wer, -row, entry))
            done += float(seconds[rows].sum())
            progress.update(done, f"WER {total.wer:.1%}")

    notes = left_out(problems, corpus.name, len(scored))
    if not scored:
        raise SayhearError("\n".join(notes) or f"{corpus.name}: has no clip to score; give a corpus with recordings")
    for warning in [*corpus.warnings, *notes]:
        console.warn(warning)
    result = Evaluation(
        wer=total.wer,
        cer=total.cer,
        errors=total.errors,
        substitutions=total.substitutions,
        deletions=total.deletions,
        insertions=total.insertions,
        words=total.words,
        utterances=len(scored),
        worst=[entry for *_, entry in sorted(ranked, reverse=True)],
        left_out=[dataclasses.asdict(problem) for problem in problems if problem.kind != "wrong-duration"],
    )
    return result, sorted(scored)


def evaluate(recognizer: Recognizer, corpus: Corpus, *, case: bool, punctuation: bool, worst: int) -> Evaluation:
    return _score(recognizer, corpus, lambda clip: clip.load(recognizer.sample_rate), case, punctuation, worst)[0]


def _speaker_for(voice: Voice, corpus: Corpus, chosen: str | None) -> Callable[[Clip], str | None]:
    """Each text is said by the speaker that was chosen, or else by the one who recorded it."""
    if chosen is not None or len(voice.speakers) < 2:
        return lambda clip: chosen
    names = {plain_name(name): name for name in voice.speakers} | {name: name for name in voice.speakers}
    if strangers := sorted({name or UNNAMED for name in corpus.speakers} - names.keys()):
        raise SayhearError(
            f"{corpus.name}: the voice has no speaker '{strangers[0]}'; choose one of its own with --speaker, "
            f"such as {voice.speakers[0]}"
        )
    return lambda clip: names[clip.speaker or UNNAMED]


def evaluate_voice(
    voice: Voice, judge: Recognizer, corpus: Corpus, *, speaker: str | None, case: bool, punctuation: bool, worst: int
) -> VoiceEvaluation:
    """Both scores are of the same texts. One that the voice cannot say counts as heard wrong, word for word."""
    corpus.require_text()
    speaker_of = _speaker_for(voice, corpus, speaker)
    voice.stream("", speaker=speaker_of(corpus[0]) if len(corpus) else speaker)  # refuses a wrong name at once

    def spoken(clip: Clip) -> Audio:
        try:
            speech = voice.speak(clip.text or "", speaker=speaker_of(clip))
        except SayhearError as error:
            console.warn(f"{clip.file}:{clip.line}: counts as silence, as {error}")
            return np.zeros(judge.sample_rate, np.float32)
        return resample(speech.samples, speech.sample_rate, judge.sample_rate)

    real, rows = _score(judge, corpus, lambda clip: clip.load(judge.sample_rate), case, punctuation, worst)
    same = corpus.select(rows)
    same.problems, same.warnings = [], []
    own, _ = _score(judge, same, spoken, case, punctuation, worst)
    return VoiceEvaluation(**vars(dataclasses.replace(own, left_out=real.left_out)), recordings=real)
