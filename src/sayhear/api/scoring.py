"""Scores of recognisers and voices."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from sayhear.base.arguments import ColumnRoles, Data, PathLike
from sayhear.base.errors import SayhearError
from sayhear.base.results import Evaluation

if TYPE_CHECKING:
    from sayhear.data.corpus import Corpus
    from sayhear.data.listing import DefaultSplit
    from sayhear.tasks.ctc.recognizer import Recognizer
    from sayhear.tasks.hybrid.recognizer import HybridRecognizer
    from sayhear.tasks.tts.voice import Voice


def evaluate(
    model: PathLike | Recognizer | HybridRecognizer | Voice,
    data: Data,
    *,
    split: str | None = None,
    columns: ColumnRoles | None = None,
    encoding: str | None = None,
    include_trained: bool = False,
    judge: PathLike | Recognizer | HybridRecognizer | None = None,
    vocoder: PathLike | None = None,
    speaker: str | None = None,
    lm: PathLike | None = None,
    tune: Data | None = None,
    graph: PathLike | None = None,
    decoding: Mapping[str, Any] | None = None,
    log_likelihoods: PathLike | None = None,
    force: bool = False,
    stream: bool = False,
    look_ahead_ms: float | None = None,
    case: bool = False,
    punctuation: bool = False,
    marks: bool = False,
    worst: int = 10,
    device: str | None = None,
) -> Evaluation:
    """WER and CER, with the `worst` utterances. Case, punctuation and optional marks count only if asked for.

    Of a corpus with splits, the test split is scored, or else `split`. `columns` and `encoding` say how to read it.
    Clips that the model was trained on are left out, unless `include_trained`.

    A voice speaks the corpus's texts to the recogniser `judge`, and the result is a `VoiceEvaluation`.
    A Kaldi model takes `graph` and `decoding` as in `load`, and can write its `log_likelihoods` as an archive,
    which replaces a file that is not sayhear's own output only with `force`.
    A CTC model takes `lm` and `decoding` as in `load`. The language model's weights can first be chosen on the dev set
    `tune`, and the result is then a `TunedEvaluation`.
    With `stream`, a recogniser hears each clip as a live stream.
    """
    from sayhear.commands import evaluate as workflow
    from sayhear.data.readers import read_corpus
    from sayhear.runtime.scores import Scores
    from sayhear.tasks import loading
    from sayhear.tasks.family import LoadOptions
    from sayhear.tasks.hybrid import decoding as hybrid
    from sayhear.tasks.hybrid.recognizer import HybridRecognizer
    from sayhear.tasks.tts.voice import Voice

    def read(source: Data, split: str | None, default_split: DefaultSplit) -> Corpus:
        return read_corpus(source, split=split, default_split=default_split, columns=columns, encoding=encoding)

    scores = Scores(case, punctuation, worst, marks=marks, include_trained=include_trained)
    search = LoadOptions(graph=graph, decoding=decoding, lm=lm)
    if "n_best" in (decoding or {}):
        raise SayhearError("only the best text is scored; leave --n-best out, or give it to `sayhear transcribe`")
    if stream:
        search.refuse_for_stream(*["tune"] * (tune is not None))
    search = search if stream else replace(search, look_ahead=look_ahead_ms)
    judge_to_load = isinstance(judge, str | os.PathLike)  # the graph is then the judge's
    if isinstance(model, str | os.PathLike):
        model = loading.load(model, device, replace(LoadOptions() if judge_to_load else search, vocoder=vocoder))
    elif device is not None or vocoder is not None or (search.given and not judge_to_load):
        raise SayhearError(
            "the model is already loaded; give its device, vocoder, lm, graph, decoding or look-ahead to sayhear.load"
        )
    if force and log_likelihoods is None:
        raise SayhearError("--force is for the file of --log-likelihoods; leave it out")
    if log_likelihoods is not None and not isinstance(model, HybridRecognizer):
        raise SayhearError("--log-likelihoods are those of a Kaldi model, and this is none; leave it out")
    if tune is not None and isinstance(model, Voice | HybridRecognizer):
        raise SayhearError("--tune is for a CTC recogniser, and this is none; leave it out")
    if stream and isinstance(model, Voice | HybridRecognizer):
        raise SayhearError("--stream is for a CTC recogniser, and this is none; leave it out")
    if isinstance(model, Voice):
        if judge is None or isinstance(judge, Voice):
            raise SayhearError("a voice is scored by a recogniser that listens to it; add --judge RECOGNISER")
        if isinstance(judge, str | os.PathLike):
            judge = loading.load_recognizer(judge, device, search)
        return workflow.evaluate_voice(model, judge, read(data, split, "test"), speaker, scores)
    if judge is not None or speaker is not None:
        raise SayhearError("--judge and --speaker are for scoring a voice, and this is a recogniser; leave them out")
    if isinstance(model, HybridRecognizer):
        return hybrid.evaluate(
            model, data, scores, log_likelihoods, force, {"split": split, "columns": columns, "encoding": encoding}
        )
    if tune is not None:
        return workflow.evaluate_tuned(model, read(data, split, "test"), read(tune, None, "dev"), scores)
    return workflow.evaluate(model, read(data, split, "test"), scores, stream, look_ahead_ms)
