"""A known text on its recording."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Literal

from sayhear.base.arguments import PathLike
from sayhear.base.results import Alignment

if TYPE_CHECKING:
    from sayhear.runtime.clips import Audio
    from sayhear.tasks.ctc.recognizer import Recognizer


def align(
    model: PathLike | Recognizer,
    audio: Audio,
    text: PathLike | Iterable[str],
    *,
    cut: PathLike | None = None,
    split: Literal["lines", "sentences"] | None = None,
    min_score: float | None = None,
    encoding: str | None = None,
    channel: int | None = None,
    track: int | None = None,
    device: str | None = None,
) -> Alignment:
    """The times of a text's words and sentences in a recording of any length, by a CTC model.

    `text` is a text file's path, or a list of lines. Each line is one sentence unless the text is running prose;
    `split` says which. With `cut`, a new or empty folder, the sentences that score at least `min_score` are written
    there as a corpus, and the others are set aside. `encoding` is that of the file, which is otherwise detected.
    `channel` and `track` are as for `transcribe`.
    """
    from sayhear.audio import Selection
    from sayhear.commands import align as workflow

    return workflow.align(model, audio, text, cut, split, min_score, device, Selection(channel, track), encoding)
