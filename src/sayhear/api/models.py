"""Models in and out."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from sayhear.base.arguments import PathLike


def load(
    model: PathLike,
    *,
    device: str | None = None,
    vocoder: PathLike | None = None,
    lexicon: PathLike | None = None,
    lm: PathLike | None = None,
    graph: PathLike | None = None,
    decoding: Mapping[str, Any] | None = None,
    look_ahead_ms: float | None = None,
) -> Any:
    """A `Recognizer`, a `HybridRecognizer` or a `Voice`, whichever the model is. The device is a GPU if there is one.

    `model` is a model, run or exported folder, a `.nemo` file, a Kaldi model, a fairseq or Coqui checkpoint, or a
    Hugging Face folder or name.

    A voice may be given a HiFi-GAN `vocoder`, and a `lexicon` file that adds to its own. A Kaldi model
    needs a `graph` to find words, and takes `decoding` settings such as {"beam": 12}. A Conformer that was trained with
    several look-aheads uses its first, or `look_ahead_ms`. A CTC model decodes with a beam search if it is given an
    ARPA file as `lm`, or `decoding` settings such as {"beam": 32, "boost": ["Ada Lovelace"], "n_best": 5}.
    """
    from sayhear.commands import load as workflow

    return workflow.load(model, device, workflow.LoadOptions(vocoder, lexicon, graph, decoding, look_ahead_ms, lm))


def import_model(source: PathLike, out: PathLike) -> Path:
    """Write any model, a pre-trained one too, as a model folder, which must be new or empty."""
    from sayhear.commands import export as workflow

    workflow.import_model(source, Path(out))
    return Path(out).absolute()


def export(model: PathLike, to: str, out: PathLike, *, int8: bool = False) -> Path:
    """Write a model as "onnx", "sherpa-onnx", "nemo", "huggingface" or "kaldi", into a new or empty folder.

    The first three are compared with the original, and what was measured goes to standard error. `int8` makes the
    first two smaller and quicker.
    """
    from sayhear.base import console
    from sayhear.commands import export as workflow

    result = workflow.export(model, to, Path(out), int8)
    for check in result.checks:
        console.say(f"Checked {check}.")
    return result.model
