"""Pieces of HTML. Whatever comes from a user passes through `plain` or `text`."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from html import escape

from sayhear.base import console

_OVERRIDES = {0x202D: r"\u202d", 0x202E: r"\u202e"}  # they would show a name as another


def plain(value: object) -> str:
    return escape(console.printable(str(value)).translate(_OVERRIDES))


def text(value: object) -> str:
    """Apart from what is around it, so that it reads in its own direction and turns nothing else round."""
    return f"<bdi>{plain(value)}</bdi>"


def player(kind: str, encoded: str) -> str:
    return encoded and f'<audio controls preload="metadata" src="data:audio/{kind};base64,{plain(encoded)}"></audio>'


def table(heads: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Nothing if there are no rows."""
    body = "".join(f"<tr>{''.join(f'<td>{cell}</td>' for cell in row)}</tr>" for row in rows)
    return body and f"<table><tr>{''.join(f'<th>{head}</th>' for head in heads)}</tr>{body}</table>"


def tiles(figures: Iterable[str]) -> str:
    return (body := "".join(figures)) and f'<div class="tiles">{body}</div>'
