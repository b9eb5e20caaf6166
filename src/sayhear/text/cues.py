"""What is said in a SubRip or WebVTT file, without its numbers, times and markup."""

from __future__ import annotations

import html
import re
from collections.abc import Sequence

from sayhear.text.passages import Numbered, filled

_TIMES = re.compile(r"(?:\d+:)?\d+:\d+[.,]\d+ ?--> ?(?:\d+:)?\d+:\d+[.,]\d+")
_COMMENT = re.compile(r"(?:NOTE|STYLE|REGION)(?: |$)")
_MARKUP = re.compile(r"</?[A-Za-z0-9][^<>]*>|\{\\[^{}]*\}")
_HEAD_LINES = 2  # a SubRip file's first times are among these


def cues_of(lines: Sequence[Numbered]) -> list[Numbered] | None:
    """Each cue's text as one line. None if these filled lines are not subtitles."""
    is_vtt = lines[0][1].startswith("WEBVTT")
    if not is_vtt and not any(_TIMES.match(text) for _, text in lines[:_HEAD_LINES]):
        return None
    texts, cues, in_cue = dict(lines), list[list[Numbered]](), False
    for number, text in lines:
        opens_block = number - 1 not in texts
        is_name = _TIMES.match(texts.get(number + 1, "")) and (opens_block or text.isdigit())
        if _TIMES.match(text):
            cues.append([])
            in_cue = True
        elif is_vtt and opens_block and _COMMENT.match(text):
            in_cue = False
        elif in_cue and not is_name:
            cues[-1].append((number, html.unescape(_MARKUP.sub("", text))))
    return filled((cue[0][0], " ".join(text for _, text in cue)) for cue in cues if cue)
