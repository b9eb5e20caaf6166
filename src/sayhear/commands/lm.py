"""`lm`: an ARPA language model from text files and the transcripts of corpora."""

from __future__ import annotations

from pathlib import Path

from sayhear.base.arguments import ColumnRoles, Data, PathLike, paths_of
from sayhear.base.results import LanguageModelResult


def lm(
    text: Data,
    out: PathLike,
    *,
    order: int = 3,
    case: bool = False,
    force: bool = False,
    split: str | None = None,
    columns: ColumnRoles | None = None,
    encoding: str | None = None,
) -> LanguageModelResult:
    """Write a Kneser-Ney language model of text files or corpora as an ARPA file. Case is kept only if asked for."""
    from sayhear.commands import language_model
    from sayhear.commands.language_model import TextReader

    return language_model.build(paths_of(text), TextReader(split, columns, encoding), Path(out), order, case, force)
