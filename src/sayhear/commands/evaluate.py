"""`evaluate`: score a recogniser on a corpus, or a voice by what a recogniser hears of it."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence

import numpy as np

from sayhear.audio import Samples, resample
from sayhear.base import console
from sayhear.base.errors import SayhearError
from sayhear.base.results import Evaluation, Transcript, TunedEvaluation, VoiceEvaluation
from sayhear.data.corpus import Clip, Corpus
from sayhear.formats.coqui.checkpoint import plain_name
from sayhear.runtime.clips import Audio
from sayhear.runtime.scores import Scores, loaded_batches
from sayhear.runtime.unseen import fit_for_tuning, unseen_by
from sayhear.tasks.ctc.recognizer import Recognizer
from sayhear.tasks.ctc.tune import tune, weights_to_tune
from sayhear.tasks.hybrid.recognizer import HybridRecognizer
from sayhear.tasks.tts.task import UNNAMED
from sayhear.tasks.tts.voice import Voice
from sayhear.text import verbalize
from sayhear.text.tags import without_tags
from sayhear.text.verbalize import unify


def _score(
    hear: Callable[[list[Samples]], Sequence[Transcript]],
    corpus: Corpus,
    sound_of: Callable[[Clip], Samples],
    scores: Scores,
    reference: Callable[[Clip, str], str] = lambda clip, heard: clip.text or "",
) -> tuple[Evaluation, list[int]]:
    """The scores, and the rows that they are of. A clip whose sound raises `AudioError` is left out."""
    problems, scored, seconds = list(corpus.problems), list[int](), np.asarray(corpus.seconds)
    with console.Progress("scoring", float(seconds.sum())) as progress:
        done = 0.0
        for loaded in loaded_batches(corpus, sound_of, problems):
            for row, heard in zip(loaded, hear(list(loaded.values())), strict=True):
                clip = corpus[row]
                scores.add(clip.id, clip.audio, reference(clip, heard.text), heard.text, row, clip.language)
            scored += loaded
            done += float(seconds[list(loaded)].sum())
            progress.update(done, f"WER {scores.total.wer:.1%}")
    return scores.result(corpus.name, problems, corpus.warnings, corpus.origins), sorted(scored)


def _whole(recognizer: Recognizer | HybridRecognizer) -> Callable[[list[Samples]], Sequence[Transcript]]:
    return lambda clips: recognizer.transcribe(list[Audio](clips))


def evaluate(
    recognizer: Recognizer, corpus: Corpus, scores: Scores, stream: bool = False, look_ahead_ms: float | None = None
) -> Evaluation:
    def streamed(clips: list[Samples]) -> Sequence[Transcript]:
        recognizer.feed(streams := [recognizer.stream(look_ahead_ms=look_ahead_ms) for _ in clips], clips)
        return recognizer.feed(streams, [None] * len(streams))

    corpus.require_text()
    corpus, trained = unseen_by([recognizer], corpus, include=scores.include_trained)
    hear = streamed if stream else _whole(recognizer)
    result, _ = _score(hear, corpus, lambda clip: clip.load(recognizer.sample_rate), scores)
    return dataclasses.replace(result, trained_on=trained)


def evaluate_tuned(recognizer: Recognizer, corpus: Corpus, dev: Corpus, scores: Scores) -> TunedEvaluation:
    weights_to_tune(recognizer)  # refuses at once if there are none
    corpus.require_text()
    corpus, trained = unseen_by([recognizer], corpus, include=scores.include_trained)
    tuned, tuning = tune(recognizer, fit_for_tuning(recognizer, dev, corpus, include=scores.include_trained), scores)
    result, _ = _score(_whole(tuned), corpus, lambda clip: clip.load(tuned.sample_rate), scores)
    return TunedEvaluation(**vars(dataclasses.replace(result, trained_on=trained)), tuning=tuning)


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
    voice: Voice, judge: Recognizer | HybridRecognizer, corpus: Corpus, speaker: str | None, scores: Scores
) -> VoiceEvaluation:
    """Both scores are of the same texts. One that the voice cannot say counts as heard wrong, word for word."""
    corpus.require_text()
    learners: list[Recognizer | Voice] = [voice, judge] if isinstance(judge, Recognizer) else [voice]
    corpus, trained = unseen_by(learners, corpus, include=scores.include_trained)
    speaker_of = _speaker_for(voice, corpus, speaker)
    voice.stream("", speaker=speaker_of(corpus[0]) if len(corpus) else speaker)  # refuses a wrong name at once

    def spoken(clip: Clip) -> Samples:
        try:
            speech = voice.speak(without_tags(clip.text or ""), speaker=speaker_of(clip))
        except SayhearError as error:
            console.warn(f"{clip.file}:{clip.line}: counts as silence, as {error}")
            return np.zeros(judge.sample_rate, np.float32)
        return resample(speech.samples, speech.sample_rate, judge.sample_rate)

    def reference(clip: Clip, heard: str) -> str:
        """With its numbers as the voice says them, unless the judge writes digits too."""
        text, language = clip.text or "", voice.language
        if not any(map(str.isdecimal, text)) or any(map(str.isdecimal, heard)):
            return text
        return verbalize.spoken(unify(without_tags(text), language), language, keep_digits=False)

    real, rows = _score(_whole(judge), corpus, lambda clip: clip.load(judge.sample_rate), scores.afresh(), reference)
    same = corpus.select(rows)
    same.problems, same.warnings = [], []
    own, _ = _score(_whole(judge), same, spoken, scores, reference)
    return VoiceEvaluation(
        **vars(dataclasses.replace(own, left_out=real.left_out, trained_on=trained)),
        recordings=dataclasses.replace(real, trained_on=trained),
    )
