"""The quick way through a large manifest: ordinary rows are taken column by column, and the rest one by one.

A row is ordinary if reading it alone would find nothing to convert, probe or report.
"""

from __future__ import annotations

import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from sayhear.base.text_files import is_decoded
from sayhear.data.corpus import Columns, Span
from sayhear.data.limits import text_fits
from sayhear.data.readers.index import INVISIBLE, MAX_START_SECONDS, MAX_TRUSTED_SECONDS
from sayhear.data.readers.locate import Locator
from sayhear.data.readers.roles import Roles

_REQUIRED = {"audio": "audio_filepath", "text": "text", "duration": "duration"}
_SPECIAL_ROLES = {"tokens", "start", "end", "channel"}
_NUMBERS = (float, int)


def _labels(records: Sequence[Mapping[str, Any]], key: str | None) -> list[str]:
    if key is None:
        return [""] * len(records)
    return [str(label).strip() if isinstance(label := item.get(key), str | int) else "" for item in records]


def _columns(
    records: Sequence[Mapping[str, Any]], roles: dict[str, str], locator: Locator
) -> tuple[Columns, list[int]]:
    """The columns, and the positions of the rows whose values in them are not to be used."""
    names, texts, durations = ([item.get(key) for item in records] for key in _REQUIRED.values())
    offsets = [item.get("offset") for item in records]
    paths = locator.find_many([name if type(name) is str else "" for name in names])
    clean = [unicodedata.normalize("NFC", text).strip() if type(text) is str else "" for text in texts]
    all_decoded = is_decoded("".join(clean))
    unusual = [
        position
        for position, (path, text, seconds, offset) in enumerate(zip(paths, clean, durations, offsets, strict=True))
        if not (
            path
            and text.strip(INVISIBLE)
            and (all_decoded or is_decoded(text))
            and isinstance(seconds, _NUMBERS)
            and seconds is not True
            and 0 < seconds <= MAX_TRUSTED_SECONDS
            and text_fits(text, seconds)
            and (offset is None or (type(offset) in _NUMBERS and 0 <= offset <= MAX_START_SECONDS))
        )
    ]
    whole, segment, opening = Span.WHOLE, Span.SEGMENT, Span.OPENING
    columns: Columns = {
        "path": paths,
        "text": clean,
        "seconds": durations,
        "offset": [offset or 0.0 for offset in offsets],
        "span": [whole if offset is None else segment if offset else opening for offset in offsets],
        **{role: _labels(records, roles.get(role)) for role in ("id", "speaker", "language")},
    }
    constants = {"member": "", "start_byte": 0, "size_bytes": -1, "channel": -1, "tokens": None}
    return columns | {name: [value] * len(records) for name, value in constants.items()}, unusual


def plain_runs(
    file: str, lines: Sequence[int], records: Sequence[Mapping[str, Any]], locator: Locator, roles: Roles
) -> Iterator[Columns | int]:
    """In order, the runs of ordinary rows as columns and the position of each other row."""
    is_nemo = _REQUIRED.items() <= roles.columns.items() and roles.columns.get("offset", "offset") == "offset"
    is_converted = roles.text_is_path or set(roles.units.values()) != {"s"} or "offset" in roles.ignored
    if not is_nemo or is_converted or roles.columns.keys() & _SPECIAL_ROLES:
        yield from range(len(records))
        return
    columns, unusual = _columns(records, roles.columns, locator)
    columns |= {"file": [file] * len(records), "line": list(lines)}
    start = 0
    for end in (*unusual, len(records)):
        if end > start:
            yield {name: column[start:end] for name, column in columns.items()}
        if end < len(records):
            yield end
        start = end + 1
