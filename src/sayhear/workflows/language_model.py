"""`lm`: an ARPA language model from text files and the transcripts of corpora."""

from __future__ import annotations

import itertools
import re
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path

from sayhear import console
from sayhear.data.readers import read_corpus
from sayhear.data.readers.fairseq import is_fairseq
from sayhear.data.readers.jsonlines import looks_like_json
from sayhear.data.readers.kaldi import KALDI_FILES
from sayhear.data.readers.layouts import layout_of
from sayhear.data.readers.lines import TextFile, is_decoded
from sayhear.data.readers.locate import Locator
from sayhear.data.readers.patterns import expand_paths
from sayhear.data.readers.trees import walk
from sayhear.decode.arpa import is_arpa, write_arpa
from sayhear.decode.kneser_ney import estimate
from sayhear.decode.ngrams import END, START, UNKNOWN
from sayhear.decode.spelling import without_punctuation
from sayhear.errors import OptionError, SayhearError
from sayhear.files import require_replaceable
from sayhear.results import LanguageModelResult
from sayhear.spelling import lower
from sayhear.text.dotless import looks_turkic, lower_dotless
from sayhear.text.scripts import split_words
from sayhear.text.tags import without_tags
from sayhear.workflows.faults import left_out

_HIGHEST_ORDER = 10
_STRAY_NULS = 5  # a tar or a recording has more
_MARK = re.compile(f"({'|'.join((START, END, UNKNOWN))})", re.IGNORECASE)
_LINES_SAMPLED = 2000  # of each source, to tell its language


def _plain_text(path: Path) -> TextFile | None:
    """The file, unless it is a corpus."""
    if not path.is_file() or (path.name in KALDI_FILES and path.with_name("wav.scp").is_file()):
        return None
    start = (file := TextFile(path)).read(1 << 16)
    if is_arpa(path):
        raise SayhearError(f"{path}: is a language model already; give it to --lm, or give text here")
    if not start.strip():
        raise SayhearError(f"{path}: is empty; write one sentence on each line")
    if looks_like_json(start) or start.count("\0") > _STRAY_NULS or is_fairseq(file):
        return None
    # One sentence that ends in a name such as abc.net.au makes no table of clips.
    layout = layout_of(file, Locator.beside(path))
    return None if layout and (layout.is_certain or layout.delimiter == "|") else file


def _only_texts(folder: Path, warnings: list[str]) -> list[Path]:
    """The text files below a folder that holds nothing else, and so is no corpus."""
    files = list(walk(folder, unreadable := list[str]()))
    if not all(path.name.lower().endswith((".txt", ".txt.gz")) for path in files):
        return []
    warnings += unreadable
    return files


def _texts(source: Path, warnings: list[str]) -> Iterator[str]:
    if file := _plain_text(source):
        warnings += file.warnings()
        for number, line in file.filled_lines():
            if not is_decoded(line):
                raise SayhearError(f"{source}:{number}: is not valid UTF-8; save the file as UTF-8")
            yield line
        return
    if source.is_dir() and (texts := _only_texts(source, warnings)):
        yield from (text for path in texts for text in _texts(path, warnings))
        return
    (corpus := read_corpus(source)).require_text()
    notes = [*corpus.warnings, *left_out(corpus.problems, corpus.name, len(corpus))]
    if not len(corpus):
        fix = "correct them, or give the sentences alone, with no header or file names"
        raise SayhearError("\n".join([f"{source}: reads as a corpus, and none of its clips is usable; {fix}", *notes]))
    warnings += notes
    yield from (corpus[row].text or "" for row in range(len(corpus)))


def _words(text: str, case: bool, turkic: bool) -> list[str]:
    """What is spoken of `text`, as a recogniser is trained to write it."""
    text = unicodedata.normalize("NFC", without_tags(text))
    if not case:
        text = lower(lower_dotless(text, turkic_corpus=turkic))
    return split_words(unicodedata.normalize("NFC", without_punctuation(text)))


def _marked_sentences(text: str, case: bool, turkic: bool) -> Iterator[list[str]]:
    """Text that was prepared for another toolkit may mark its sentences and unknown words."""
    words: list[str] = []
    for position, part in enumerate(_MARK.split(text)):
        if position % 2 == 0:
            words += _words(part, case, turkic)
        elif part.lower() == UNKNOWN:
            words.append(UNKNOWN)
        else:
            yield words
            words = []
    yield words


def _sentences(texts: Iterator[str], case: bool) -> Iterator[list[str]]:
    turkic = looks_turkic(first := list(itertools.islice(texts, _LINES_SAMPLED)))
    for text in itertools.chain(first, texts):
        yield from _marked_sentences(text, case, turkic)


def build(sources: Sequence[str], out: Path, order: int, case: bool, force: bool) -> LanguageModelResult:
    if type(order) is not int or not 1 <= order <= _HIGHEST_ORDER:
        raise OptionError("order", "--order", f"is {order!r:.40}; give a whole number from 1 to {_HIGHEST_ORDER}")
    require_replaceable(out, force)
    warnings: list[str] = []
    sentences = (words for source in expand_paths(sources) for words in _sentences(_texts(source, warnings), case))
    if not (model := estimate(sentences, order)):
        raise SayhearError(
            "\n".join([*warnings, f"{', '.join(sources)}: holds no words; give sentences, one to a line"])
        )
    if len(model.orders) < order:
        warnings.append(f"no sentence is long enough for {order}-grams, so the order is {len(model.orders)}")
    if numbers := [word for word in model.words if any(map(str.isdigit, word))]:
        warnings.append(
            f"digits are in {console.counted(len(numbers), 'word')}, such as {numbers[0]!r:.30}; "
            "spell them out, unless the recogniser writes digits"
        )
    write_arpa(out, model.words, model.orders, force)
    for warning in warnings:
        console.warn(warning)
    counts = [len(grams.words) for grams in model.orders]
    return LanguageModelResult(out.absolute(), model.sentences, model.running_words, counts[0] - 3, counts, warnings)
