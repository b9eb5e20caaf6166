"""Train, score and run speech recognisers and voices. The names in `__all__` are public; every module is internal."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from sayhear.api.aligning import align
from sayhear.api.models import export, import_model, load
from sayhear.api.runs import demo, report, train
from sayhear.api.scoring import evaluate
from sayhear.base.errors import SayhearError
from sayhear.base.results import Alignment, DryRun, Evaluation, StreamResult, TrainResult, Transcript, Word
from sayhear.commands.check import check
from sayhear.commands.lm import lm
from sayhear.commands.pack import pack
from sayhear.commands.speak import speak_corpus

if TYPE_CHECKING:
    from sayhear.data.checks import CheckReport
    from sayhear.tasks.ctc.recognizer import Recognizer
    from sayhear.tasks.ctc.streaming.stream import Stream
    from sayhear.tasks.hybrid.recognizer import HybridRecognizer
    from sayhear.tasks.tts.voice import Speech, Voice

__version__ = "0.1.0"
__all__ = [
    "Alignment",
    "CheckReport",
    "DryRun",
    "Evaluation",
    "HybridRecognizer",
    "Recognizer",
    "SayhearError",
    "Speech",
    "Stream",
    "StreamResult",
    "TrainResult",
    "Transcript",
    "Voice",
    "Word",
    "align",
    "check",
    "demo",
    "evaluate",
    "export",
    "import_model",
    "lm",
    "load",
    "pack",
    "report",
    "speak_corpus",
    "train",
]

_IMPORTED_ON_USE = {
    "CheckReport": "data.report",
    "HybridRecognizer": "tasks.hybrid.recognizer",
    "Recognizer": "tasks.ctc.recognizer",
    "Speech": "tasks.tts.voice",
    "Stream": "tasks.ctc.streaming.stream",
    "Voice": "tasks.tts.voice",
}


def __getattr__(name: str) -> Any:
    if name not in _IMPORTED_ON_USE:
        raise AttributeError(f"module 'sayhear' has no attribute '{name}'")
    return getattr(importlib.import_module(f"sayhear.{_IMPORTED_ON_USE[name]}"), name)
