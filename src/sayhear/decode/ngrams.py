"""Back-off n-gram language models: scoring with them, reading and writing ARPA files, and estimating them from text."""

from __future__ import annotations

import gzip
import math
import re
from array import array
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import numpy.typing as npt

from sayhear.base import console
from sayhear.base.errors import SayhearError
from sayhear.base.files import BLANK_MARK, output_file
from sayhear.base.text_files import TextFile, is_decoded

START, END, UNKNOWN = "<s>", "</s>", "<unk>"
NEVER = -99.0  # ARPA's log10 of zero

_MIX, _SPREAD, _MASK = 0x7C9BA2733B63F585, 0xF857FD7B1D4F2C6B, 2**64 - 1
_LN_10 = math.log(10)

Context = tuple[int, ...]


@dataclass(frozen=True)
class Grams:
    """All n-grams of one length, with ARPA's base-10 logarithms."""

    words: npt.NDArray[np.int32]  # (count, length)
    log_probs: npt.NDArray[np.float32]
    backoffs: npt.NDArray[np.float32]

    def keys(self) -> npt.NDArray[np.uint64]:
        """A 64-bit hash of each n-gram, taken from the last word back so that a look-up can lengthen it."""
        keys = np.zeros(len(self.words), np.uint64)
        for column in self.words.T[::-1]:
            keys = (keys * np.uint64(_MIX)) ^ ((column.astype(np.uint64) + np.uint64(1)) * np.uint64(_SPREAD))
        return keys


class _Table:
    def __init__(self, grams: Grams) -> None:
        keys = grams.keys()
        order = np.argsort(keys)
        # A memoryview gives plain numbers, several times faster than NumPy gives its scalars.
        self.keys, self.log_probs, self.backoffs = (a[order].data for a in (keys, grams.log_probs, grams.backoffs))

    def row(self, key: int) -> int:
        row = bisect_left(self.keys, key)
        return row if row < len(self.keys) and self.keys[row] == key else -1


class NgramModel:
    """A back-off model, held in 16 bytes an n-gram. Scores are natural logarithms.

    Words are numbered as in `words`, and the unigrams come in that order.
    """

    def __init__(self, words: Sequence[str], orders: Sequence[Grams]) -> None:
        self.words, self.order = words, len(orders)
        self._tables = [_Table(grams) for grams in orders]
        self.unigrams = orders[0].log_probs.astype(np.float64) * _LN_10
        marks = {word.lower(): index for index, word in enumerate(words) if word.lower() in (START, END, UNKNOWN)}
        self.marks = frozenset(marks.values())
        self.start: Context = (marks[START],) if START in marks and self.order > 1 else ()
        self.end = marks.get(END)
        # A closed vocabulary gives an unknown word no chance; here it is as likely as the rarest known one.
        possible = orders[0].log_probs > NEVER
        self.unknown = marks[UNKNOWN] if UNKNOWN in marks and possible[marks[UNKNOWN]] else len(words)
        self._rarest = float(self.unigrams[possible].min(initial=0.0))

    def _rows(self, words: Context) -> list[tuple[_Table, int]]:
        """The table and row of the last word, then of the last two words, and so on. A missing row is -1."""
        key, rows = 0, []
        for table, word in zip(self._tables, reversed(words), strict=False):
            key = ((key * _MIX) ^ ((word + 1) * _SPREAD)) & _MASK
            rows.append((table, table.row(key)))
        return rows

    def score(self, context: Context, word: int) -> tuple[float, Context]:
        """The log-probability of `word` after `context`, and the context that follows."""
        words = (*context, word)
        log_prob, matched = self._rarest, 0
        for length, (table, row) in enumerate(self._rows(words)):
            if row >= 0:
                log_prob, matched = table.log_probs[row] * _LN_10, length
        backoff = sum(table.backoffs[row] for table, row in self._rows(context)[matched:] if row >= 0)
        return log_prob + backoff * _LN_10, words[1:] if len(words) == self.order else words


_Lines = Iterator[tuple[int, str]]
_COUNT = re.compile(r"ngram\s+(\d{1,3})\s*=\s*(\d{1,18})")
_HEADER = re.compile(r"^\s*\\data\\\s+ngram", re.MULTILINE)
_HEADER_CHARACTERS = 1 << 16
_FIX = "correct the line, or build the model again"
_ROUNDING = 1e-4  # some tools write a certainty as slightly above zero
_ROWS_AT_ONCE = 1 << 16
_OTHER_FORMATS = {
    ("mmap lm ",): "is KenLM's binary form; give the ARPA file that it was built from",
    ("Trie Language Model",): "is Sphinx's binary form; convert it with `sphinx_lm_convert -ofmt arpa`",
    ("version https://git-lfs",): "is a Git LFS pointer; run `git lfs pull`",
    ("PK\x03\x04", "BZh9", "\udcff7zXZ"): "is compressed, and not with gzip; unpack it",
}


def _read_header(path: Path, lines: _Lines) -> tuple[list[int], int, str]:
    """Read the header. Returns its counts of n-grams, and the number and text of the line after it."""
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
        match = _COUNT.fullmatch(line.strip())
        if not match or int(match[1]) != len(counts) + 1:
            raise SayhearError(
                f"{path}:{number}: should be `ngram {len(counts) + 1}=COUNT`, but is {line!r:.60}; {_FIX}"
            )
        counts.append(int(match[2]))
    raise SayhearError(f"{path}:{number}: the file ends before its n-grams; copy it again")


def _describe_bad_line(fields: list[str], length: int, ids: dict[str, int]) -> str:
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


def _read_section(path: Path, lines: _Lines, length: int, ids: dict[str, int], number: int) -> tuple[Grams, int, str]:
    """Read the n-grams up to the next heading, and add unigrams to `ids`. Also returns that line's number and text."""
    words, log_probs, backoffs, numbers = array("i"), array("f"), array("f"), array("q")
    id_of = ids.__getitem__
    after = length + 1  # the field after the words
    for number, line in lines:
        # Only spaces and tabs separate fields: a word may hold any other kind of space.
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
            raise SayhearError(f"{path}:{number}: {_describe_bad_line(fields, length, ids)}; {_FIX}") from None
        log_probs.append(log_prob)
        backoffs.append(backoff)
        numbers.append(number)
    else:
        raise SayhearError(f"{path}:{number}: the file ends without \\end\\, so it is cut short; copy it again")
    values = (np.frombuffer(column, np.float32).clip(NEVER, -NEVER) for column in (log_probs, backoffs))
    grams = Grams(np.frombuffer(words, np.int32).reshape(-1, length), *values)
    keys = grams.keys()
    order = np.argsort(keys, kind="stable")
    for place in np.flatnonzero(np.diff(keys[order]) == 0):
        if length > 1 or words[order[place]] != ids.get(END):
            first, second = (numbers[row] for row in order[place : place + 2])
            raise SayhearError(f"{path}:{second}: repeats the {length}-gram of line {first}; remove one of them")
    return grams, number, line.strip()


def _without_repeats(unigrams: Grams) -> Grams:
    """The usual recipe for Hugging Face models adds a 1-gram </s>, even to a file that has one. Keep the later."""
    _, from_end = np.unique(unigrams.words[::-1, 0], return_index=True)
    rows = len(unigrams.words) - 1 - from_end
    return Grams(unigrams.words[rows], unigrams.log_probs[rows], unigrams.backoffs[rows])


def is_arpa(path: Path) -> bool:
    return path.is_file() and _HEADER.search(TextFile(path).read(_HEADER_CHARACTERS)) is not None


def read_grams(path: Path) -> tuple[list[str], list[Grams]]:
    if not path.is_file():
        found = "is not a file" if path.exists() else "no such file"
        raise SayhearError(f"{path}: {found}; give an ARPA language model, such as `sayhear lm` writes")
    file = TextFile(path)
    start = file.read(64)
    for starts, message in _OTHER_FORMATS.items():
        if start.startswith(starts):
            raise SayhearError(f"{path}: {message}")
    for warning in file.warnings():
        console.warn(warning)
    lines = file.filled_lines()
    counts, number, heading = _read_header(path, lines)
    ids: dict[str, int] = {}
    orders: list[Grams] = []
    for length, count in enumerate(counts, 1):
        if heading == f"\\{length}-grams:":
            first_line = number
            grams, number, heading = _read_section(path, lines, length, ids, number)
            if len(grams.words) != count:
                raise SayhearError(
                    f"{path}:{first_line}: {len(grams.words):,} {length}-grams follow, but the header says {count:,}; "
                    f"if the file is whole, write `ngram {length}={len(grams.words)}` there"
                )
            orders.append(_without_repeats(grams) if length == 1 else grams)
        elif count:
            raise SayhearError(f"{path}:{number}: should be \\{length}-grams:, but is {heading:.60}; {_FIX}")
    if heading != "\\end\\":
        raise SayhearError(f"{path}:{number}: should be \\end\\, but is {heading:.60}; {_FIX}")
    if not ids:
        raise SayhearError(f"{path}: holds no words; build the model again")
    return list(ids), orders


def read_arpa(path: Path) -> NgramModel:
    return NgramModel(*read_grams(path))


def _arpa_text(words: Sequence[str], orders: Sequence[Grams]) -> Iterator[str]:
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
    """Write an ARPA file, gzipped if its name ends in .gz. sayhear's mark goes in gzip's name field or a comment."""
    content = (part.encode() for part in _arpa_text(words, orders))
    with output_file(path, force) as partial, partial.open("wb") as file:
        if path.suffix == ".gz":
            with gzip.GzipFile(BLANK_MARK, "wb", 6, file, mtime=0) as packed:
                packed.writelines(content)
        else:
            file.write(f"# {BLANK_MARK}\n".encode())
            file.writelines(content)


_Rows = npt.NDArray[np.int64]
_START_ID, _END_ID = 1, 2
_USUAL_DISCOUNTS = (0.5, 1.0, 1.5)


@dataclass(frozen=True)
class Estimate:
    words: list[str]
    orders: list[Grams]
    sentences: int
    running_words: int


@dataclass(frozen=True)
class _Level:
    """The distinct n-grams of one length. Each names two rows of the level below: without its last or first word."""

    words: npt.NDArray[np.int32]
    counts: _Rows
    contexts: _Rows
    suffixes: _Rows


def _levels(text: npt.NDArray[np.int32], size: int, order: int) -> list[_Level]:
    none = np.zeros(size, np.int64)
    levels = [_Level(np.arange(size, dtype=np.int32)[:, None], np.bincount(text, minlength=size), none, none)]
    rows = text.astype(np.int64)  # the row of the n-gram that starts at each place
    starts = np.arange(len(text))
    for length in range(2, order + 1):
        starts = starts[text[starts + length - 2] != _END_ID]
        if not len(starts):
            break
        keys, first, found, counts = np.unique(
            rows[starts] * size + text[starts + length - 1], return_index=True, return_inverse=True, return_counts=True
        )
        places = starts[first]
        levels.append(_Level(text[places[:, None] + np.arange(length)], counts, keys // size, rows[places + 1]))
        rows[starts] = found
    return levels


def _discounts(counts: _Rows) -> npt.NDArray[np.float64]:
    """The discounts for counts of 0, 1, 2, and 3 or more. A text too small to estimate them gets the usual ones."""
    n = np.bincount(counts.clip(max=5), minlength=6).tolist()
    if all(n[1:4]):
        ratio = n[1] / (n[1] + 2 * n[2])
        found = [k - (k + 1) * ratio * n[k + 1] / n[k] for k in (1, 2, 3)]
        if min(found) > 0:
            return np.array([0.0, *found])
    return np.array([0.0, *_USUAL_DISCOUNTS])


def estimate(sentences: Iterable[Sequence[str]], order: int) -> Estimate | None:
    """Estimate an interpolated, modified Kneser-Ney model (Chen and Goodman, 1998), or None if there is no word.

    The order is lower than asked for if no sentence is long enough.
    """
    ids = {UNKNOWN: 0, START: _START_ID, END: _END_ID}
    text = array("i")
    count = 0
    for sentence in filter(None, sentences):
        text.extend([_START_ID, *(ids.setdefault(word, len(ids)) for word in sentence), _END_ID])
        count += 1
    if not count:
        return None
    levels = _levels(np.frombuffer(text, np.int32), len(ids), order)
    lower = np.array([1 / (len(ids) - 1)])  # below the unigrams, all words but <s> are alike
    log_probs, backoffs = [], []
    for level, higher in zip(levels, [*levels[1:], None], strict=True):
        counts = level.counts.copy()
        if higher:  # lower orders count distinct preceding words, unless the n-gram starts a sentence
            inner = level.words[:, 0] != _START_ID
            counts[inner] = np.bincount(higher.suffixes, minlength=len(counts))[inner]
        never = level.words[:, -1] == _START_ID
        counts[never] = 0
        taken = _discounts(counts)[counts.clip(max=3)]
        totals = np.bincount(level.contexts, counts, len(lower))
        freed = np.divide(np.bincount(level.contexts, taken, len(lower)), totals, np.ones(len(lower)), where=totals > 0)
        lower = (counts - taken) / totals[level.contexts] + freed[level.contexts] * lower[level.suffixes]
        log_probs.append(np.where(never, NEVER, np.log10(lower)).astype(np.float32))
        backoffs.append(np.log10(freed).astype(np.float32))
    backoffs = [*backoffs[1:], np.zeros(len(lower), np.float32)]
    orders = [Grams(level.words, *values) for level, *values in zip(levels, log_probs, backoffs, strict=True)]
    return Estimate(list(ids), orders, count, len(text) - 2 * count)
