"""A descriptor says what a node reads. Every one comes down to blocks side by side, each a sum of terms."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace

_MOST_NESTING, _MOST_FRAMES = 50, 10_000


@dataclass(frozen=True)
class Term:
    node: str
    offset: int = 0
    scale: float = 1.0
    optional: bool = False  # zero where the node has no value, as before a recurrence's first frame
    timeless: bool = False  # one value for the whole chunk, as an i-vector has


Blocks = list[list[Term]]


def arguments(text: str) -> list[str]:
    parts, depth = [""], 0
    for character in text:
        depth += (character == "(") - (character == ")")
        if not 0 <= depth <= _MOST_NESTING:
            raise ValueError(f"the brackets of '{text[:60]}' do not match; correct them")
        if character == "," and not depth:
            parts.append("")
        else:
            parts[-1] += character
    return [part.strip() for part in parts]


def shifted(blocks: Blocks, frames: int) -> Blocks:
    if abs(frames) > _MOST_FRAMES:
        raise ValueError(f"an offset of {frames} frames is too far; keep it within {_MOST_FRAMES}")
    return [[replace(term, offset=term.offset + frames) for term in block] for block in blocks]


def parse(text: str) -> Blocks:
    """Raises ValueError, with the fix, for what is malformed or not supported."""
    if re.fullmatch(r"[A-Za-z_][\w.-]*", text := text.strip()):
        return [[Term(text)]]
    if not (call := re.fullmatch(r"(\w+)\s*\((.*)\)", text, re.DOTALL)):
        raise ValueError(f"'{text[:60]}' is neither a node's name nor a descriptor; correct it")
    match call[1], arguments(call[2]):
        case "Append", parts:
            return [block for part in parts for block in parse(part)]
        case "Sum", [first, second] if len(left := parse(first)) == len(right := parse(second)):
            return [own + other for own, other in zip(left, right, strict=True)]
        case "Offset", ([inner, frames] | [inner, frames, "0"]) if re.fullmatch(r"[+-]?\d{1,9}", frames):
            return shifted(parse(inner), int(frames))
        case "Scale", [factor, inner] if re.fullmatch(r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d{1,2})?", factor):
            return [[replace(term, scale=term.scale * float(factor)) for term in block] for block in parse(inner)]
        case "IfDefined", [inner]:
            return [[replace(term, optional=True) for term in block] for block in parse(inner)]
        case "ReplaceIndex", [inner, "t", "0"]:
            return [[replace(term, timeless=True) for term in block] for block in parse(inner)]
    raise ValueError(
        f"'{text[:60]}' is not supported; the descriptors are Append, Sum, Offset, Scale, IfDefined and "
        "ReplaceIndex(NODE, t, 0)"
    )
