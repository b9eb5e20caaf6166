"""ARPA files, plain or gzipped: reading them with every fault named by its line, and writing them."""

from __future__ import annotations

import gzip
import math
import re
from array import array
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from sayhear.base import console
from sayhear.base.errors import SayhearError
from sayhear.base.files import BLANK_MARK, output_file
from sayhear.base.text_files import TextFile, is_decoded
from sayhear.decode.ngrams import END, NEVER, Grams, NgramModel

_Lines = Iterator[tuple[int, str]]
_COUNT = re.compile(r"ngram\s+(\d{1,3})\s*=\s*(\d{1,18})")
_HEADER, _HEADER_CHARACTERS = re.compile(r"^\s*\\data\\\s+ngram", re.MULTILINE), 1 << 16
_AGAIN = "correct the line, or build the model again"
_ROUNDING = 1e-4  # some tools write a certainty as slightly above zero
_ROWS_AT_ONCE = 1 << 16
_OTHER_FORMATS = {
    ("mmap lm ",): "is KenLM's binary form; give the ARPA file that it was built from",
    ("Trie Language Model",): "is Sphinx's binary form; convert it with `sphinx_lm_convert -ofmt arpa`",
    ("version https://git-lfs",): "is a Git LFS pointer; run `git lfs pull`",
    ("PK\x03\x04", "BZh9", "\udcff7zXZ"): "is compressed, and not with gzip; unpack it",
}


def _counts(path: Path, lines: _Lines) -> tuple[list[int], int, str]:
    """What the header promises, and the line after it with its number."""
    number = next((number for number, line in lines if line.strip() == "\\data\\"), None)
    if number is None:
        raise SayhearError(
            f"{path}: is no ARPA language model, as it has no line \\data\\; "
            "to make one from text, run `sayhear lm TEXT --out ARPA`"
        )
    counts: list[int] = []
    for number, line in lines:
        if counts and line.lstrip().startswith("\\"):
            return counts, number, line.strip()
        if not (match := _COUNT.fullmatch(line.strip())) or int(match[1]) != len(counts) + 1:
            raise SayhearError(
                f"{path}:{number}: should be `ngram {len(counts) + 1}=COUNT`, but is {line!r:.60}; {_AGAIN}"
            )
        counts.append(int(match[2]))
    raise SayhearError(f"{path}:{number}: the file ends before its n-grams; copy it again")


def _fault(fields: list[str], length: int, ids: dict[str, int]) -> str:
    if len(fields) - length not in (1, 2):
        words = console.counted(length, "word")
        return f"should hold a log-probability, {words} and perhaps a back-off weight"
    for field in (fields[0], *fields[length + 1 :]):
        try:
            if not float(field) < math.inf:
                return f"{field!r:.40} is not a finite number"
        except ValueError:
            return f"{field!r:.40} is not a number such as -1.25"
    if float(fields[0]) > _ROUNDING:
        return f"the log-probability {fields[0]} is above zero"
    return f"{next(word for word in fields[1:] if word not in ids)!r:.40} is not among the 1-grams"


def _section(path: Path, lines: _Lines, length: int, ids: dict[str, int], number: int) -> tuple[Grams, int, str]:
    """The n-grams up to the next heading, which is returned with its number. Unigrams are added to `ids`."""
    words, log_probs, backoffs, numbers = array("i"), array("f"), array("f"), array("q")
    id_of, after = ids.__getitem__, length + 1
    for number, line in lines:
        # Only spaces and tabs part fields: a word may hold any other kind of space.
        fields = line.split() if line.isascii() else re.findall(r"[^ \t]+", line)
        if fields[0][0] == "\\":
            break
        if length == 1 and len(fields) > 1:
            if not is_decoded(line):
                raise SayhearError(f"{path}:{number}: is not valid UTF-8; save the file as UTF-8")
            ids.setdefault(fields[1], len(ids))
        try:
            log_prob, backoff = float(fields[0]), 0.0 if len(fields) == after else float(fields[after])
            if len(fields) > after + 1 or not (log_prob <= _ROUNDING and backoff < math.inf):
                raise ValueError
            words.extend(map(id_of, fields[1:after]))
        except (ValueError, KeyError, IndexError):
            raise SayhearError(f"{path}:{number}: {_fault(fields, length, ids)}; {_AGAIN}") from None
        log_probs.append(log_prob)
        backoffs.append(backoff)
        numbers.append(number)
    else:
        raise SayhearError(f"{path}:{number}: the file ends without \\end\\, so it is cut short; copy it again")
    values = (np.frombuffer(own, np.float32).clip(NEVER, -NEVER) for own in (log_probs, backoffs))
    grams = Grams(np.frombuffer(words, np.int32).reshape(-1, length), *values)
    order = np.argsort(keys := grams.keys(), kind="stable")
    for place in np.flatnonzero(np.diff(keys[order]) == 0):
        if length > 1 or words[order[place]] != ids.get(END):
            first, second = (numbers[row] for row in order[place : place + 2])
            raise SayhearError(f"{path}:{second}: repeats the {length}-gram of line {first}; remove one of them")
    return grams, number, line.strip()


def _without_repeats(unigrams: Grams) -> Grams:
    """The usual recipe for Hugging Face models adds a 1-gram </s>, even to a file that has one. The later is real."""
    _, from_end = np.unique(unigrams.words[::-1, 0], return_index=True)
    rows = len(unigrams.words) - 1 - from_end
    return Grams(unigrams.words[rows], unigrams.log_probs[rows], unigrams.backoffs[rows])


def is_arpa(path: Path) -> bool:
    return path.is_file() and _HEADER.search(TextFile(path).read(_HEADER_CHARACTERS)) is not None


def read_grams(path: Path) -> tuple[list[str], list[Grams]]:
    if not path.is_file():
        found = "is not a file" if path.exists() else "no such file"
        raise SayhearError(f"{path}: {found}; give an ARPA language model, such as `sayhear lm` writes")
    start = (file := TextFile(path)).read(64)
    for starts, message in _OTHER_FORMATS.items():
        if start.startswith(starts):
            raise SayhearError(f"{path}: {message}")
    for warning in file.warnings():
        console.warn(warning)
    counts, number, heading = _counts(path, lines := file.filled_lines())
    ids, orders = dict[str, int](), list[Grams]()
    for length, count in enumerate(counts, 1):
        if heading == f"\\{length}-grams:":
            begun = number
            grams, number, heading = _section(path, lines, length, ids, number)
            if len(grams.words) != count:
                raise SayhearError(
                    f"{path}:{begun}: {len(grams.words):,} {length}-grams follow, but the header says {count:,}; "
                    f"if the file is whole, write `ngram {length}={len(grams.words)}` there"
                )
            orders.append(_without_repeats(grams) if length == 1 else grams)
        elif count:
            raise SayhearError(f"{path}:{number}: should be \\{length}-grams:, but is {heading:.60}; {_AGAIN}")
    if heading != "\\end\\":
        raise SayhearError(f"{path}:{number}: should be \\end\\, but is {heading:.60}; {_AGAIN}")
    if not ids:
        raise SayhearError(f"{path}: holds no words; build the model again")
    return list(ids), orders


def read_arpa(path: Path) -> NgramModel:
    return NgramModel(*read_grams(path))


def _text(words: Sequence[str], orders: Sequence[Grams]) -> Iterator[str]:
    yield "\\data\\\n" + "".join(f"ngram {length}={len(grams.words)}\n" for length, grams in enumerate(orders, 1))
    for length, grams in enumerate(orders, 1):
        yield f"\n\\{length}-grams:\n"
        for first in range(0, len(grams.words), _ROWS_AT_ONCE):
            columns = (
                a[first : first + _ROWS_AT_ONCE].tolist() for a in (grams.words, grams.log_probs, grams.backoffs)
            )
            yield "".join(
                f"{log_prob:.6f}\t{' '.join(map(words.__getitem__, row))}" + (f"\t{backoff:.6f}\n" if backoff else "\n")
                for row, log_prob, backoff in zip(*columns, strict=True)
            )
    yield "\n\\end\\\n"


def write_arpa(path: Path, words: Sequence[str], orders: Sequence[Grams], force: bool = False) -> None:
    """Gzipped if the name ends in .gz. The mark of sayhear's outputs is then gzip's name field, and else a comment."""
    content = (part.encode() for part in _text(words, orders))
    with output_file(path, force) as partial, partial.open("wb") as file:
        if path.suffix == ".gz":
            with gzip.GzipFile(BLANK_MARK, "wb", 6, file, mtime=0) as packed:
                packed.writelines(content)
        else:
            file.write(f"# {BLANK_MARK}\n".encode())
            file.writelines(content)
