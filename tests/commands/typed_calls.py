"""The types that a user's checker must infer. mypy checks this file; nothing runs it."""

import io
from pathlib import Path
from typing import Any, assert_type

import numpy as np
import numpy.typing as npt

import sayhear

Floats = npt.NDArray[np.float32]


def one_clip_or_many(asr: sayhear.Recognizer, paths: list[str], samples: Floats, cell: dict[str, Any]) -> None:
    assert_type(asr.transcribe("a.wav"), sayhear.Transcript)
    assert_type(asr.transcribe(Path("a.wav").read_bytes()), sayhear.Transcript)
    assert_type(asr.transcribe(io.BytesIO()), sayhear.Transcript)
    assert_type(asr.transcribe(Path("a.wav").open("rb")), sayhear.Transcript)  # noqa: SIM115
    assert_type(asr.transcribe((samples, 8000)), sayhear.Transcript)
    assert_type(asr.transcribe(cell), sayhear.Transcript)
    assert_type(asr.transcribe(paths), list[sayhear.Transcript])
    assert_type(asr.transcribe([Path("a.wav"), b"", samples]), list[sayhear.Transcript])
    assert_type(asr.log_probs(samples), Floats)
    assert_type(asr.log_probs([samples]), list[Floats])
    asr.transcribe(7)  # type: ignore[call-overload]


def results_of_evaluate(asr: sayhear.Recognizer, voice: sayhear.Voice, rows: list[dict[str, str]]) -> None:
    assert_type(sayhear.evaluate(asr, rows, worst=3), sayhear.Evaluation)
    assert_type(sayhear.evaluate("runs/a", "test.jsonl", lm="a.arpa", tune="dev.jsonl"), sayhear.TunedEvaluation)
    assert_type(sayhear.evaluate(voice, rows, judge=asr), sayhear.VoiceEvaluation)
    sayhear.evaluate(asr, rows, wrost=3)  # type: ignore[call-overload]
