"""`transcribe`: several inputs, of which one that fails does not stop the rest."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from pathlib import Path

from sayhear.errors import SayhearError
from sayhear.inference.hybrid import HybridRecognizer
from sayhear.inference.recognizer import Recognizer
from sayhear.results import Transcript
from sayhear.workflows.hybrid import transcribe_folder


def transcribe_each(
    recognizer: Recognizer | HybridRecognizer, paths: Iterable[str], failures: list[str]
) -> Iterator[Transcript]:
    for path in paths:
        try:
            if isinstance(recognizer, HybridRecognizer) and Path(path).is_dir():
                yield from transcribe_folder(recognizer, Path(path), failures)
            else:
                yield recognizer.transcribe(path)
        except SayhearError as error:
            failures.append(str(error))
