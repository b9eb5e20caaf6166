"""fairseq manifests: a root folder, then `path<TAB>samples` lines, with a .wrd or .ltr file beside them."""

from __future__ import annotations

import re
from itertools import islice
from pathlib import Path

from sayhear.base.errors import SayhearError
from sayhear.base.text_files import TextFile
from sayhear.data.limits import Fault, check_decoded
from sayhear.data.listing import Origin
from sayhear.data.readers.index import Found, Row, problem_at
from sayhear.data.readers.paths import MAX_PATH_CHARACTERS, Locator, names_audio
from sayhear.data.readers.request import Request

_ROW = re.compile(r'\s*"?([^\t]+?)"?\s*(?:\t([^\t]*)|[ ,;]"?(\d+)"?)\s*')


def _path_in(line: str) -> str | None:
    match = _ROW.fullmatch(line[:MAX_PATH_CHARACTERS])
    return match[1] if match and names_audio(match[1]) else None


def _label_file(manifest: TextFile) -> Path | None:
    paths = (manifest.path.with_suffix(suffix) for suffix in (".wrd", ".ltr"))
    return next((path for path in paths if path.is_file()), None)


def is_fairseq(file: TextFile) -> bool:
    root, *rows = [line for _, line in islice(file.filled_lines(), 11)] or [""]
    has_labels = _label_file(file) is not None
    fitting = [row for row in rows if _path_in(row) and (has_labels or re.search(r"\t\d+\s*$", row))]
    return "\t" not in root.strip() and not _path_in(root) and 0 < len(fitting) >= len(rows) / 2


def _labels(manifest: TextFile, rows: int, request: Request) -> tuple[TextFile, list[tuple[int, str]]] | None:
    if not (path := _label_file(manifest)):
        return None
    file = request.open(path)
    lines = list(file.lines())
    while len(lines) > rows and not lines[-1][1].strip():
        lines.pop()
    if len(lines) > rows:
        lines = [(number, line) for number, line in lines if line.strip()]
    if len(lines) != rows:
        raise SayhearError(
            f"{path}: has {len(lines)} transcripts for the {rows} clips of {manifest.name}, so they cannot "
            "be paired; give each clip one line, in the same order"
        )
    if path.suffix == ".ltr":
        lines = [(number, "".join(line.split()).replace("|", " ")) for number, line in lines]
    return file, lines


def read_fairseq(file: TextFile, request: Request) -> Found:
    (_, root), *rows = file.filled_lines()
    folder = root.strip().strip('"')
    labels = _labels(file, len(rows), request)
    yield Origin(file.name, "fairseq", request.splits.chosen, (labels[0] if labels else file).encoding)
    locator = Locator.beside(file.path)
    for position, (number, line) in enumerate(rows):
        try:
            check_decoded(line)
            if not (name := _path_in(line)):
                raise Fault("bad-line", "a row is a path, a tab and a count of samples; correct the line")
            row = Row(file.name, number, locator.source(name if name[:1] == "/" else f"{folder}/{name}"), None)
        except Fault as fault:
            yield problem_at(file.name, number, fault)
            continue
        if labels:
            label_line, row.text = labels[1][position]
            row.text_at = (labels[0].name, label_line)
        yield row
    yield from labels[0].warnings() if labels else ()
    yield from locator.warnings(file.name)
