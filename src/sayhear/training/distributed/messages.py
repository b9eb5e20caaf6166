"""What processes send one another, and what is raised when a run cannot go on."""

from __future__ import annotations

import io
from typing import Any

import torch

Message = dict[str, Any]  # of tensors and plain values, as nothing else is unpacked


class TrainingAborted(Exception):
    """Training cannot go on. The model and the state are as they were when it last could."""


def pack(message: Message) -> bytes:
    torch.save(message, content := io.BytesIO())
    return content.getvalue()


def unpack(content: bytes) -> Message:
    return dict(torch.load(io.BytesIO(content), map_location="cpu", weights_only=True))
