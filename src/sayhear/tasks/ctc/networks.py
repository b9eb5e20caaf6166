"""The two kinds of network that a CTC recogniser can have."""

from __future__ import annotations

from collections.abc import Sequence

import torch

from sayhear.audio import Samples
from sayhear.models.ctc import CtcModel
from sayhear.tasks.ctc.exported import ExportedCtc
from sayhear.tasks.ctc.streaming.track import LogProbs, padded

CtcNetwork = CtcModel | ExportedCtc


@torch.inference_mode()
def hear(model: CtcNetwork, clips: Sequence[Samples], context: int | None) -> list[LogProbs]:
    """Each whole clip's frames, with the blank last."""
    if isinstance(model, ExportedCtc):
        return model.hear(clips, context)
    log_probs, lengths = model(*padded(clips, model.device), context)
    return [row[:n].copy() for row, n in zip(log_probs.cpu().numpy(), lengths.tolist(), strict=True)]
