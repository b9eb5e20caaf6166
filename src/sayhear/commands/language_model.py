"""`lm`: an ARPA language model from text files and the transcripts of corpora."""

from __future__ import annotations

import itertools
import re
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path

from sayhear.base import console
from sayhear.base.errors import OptionError, SayhearError
from sayhear.base.files import require_replaceable
from sayhear.base.results import LanguageModelResult
from sayhear.commands.language_model_text import TextReader
from sayhear.data.readers.patterns import expand_paths
from sayhear.decode.arpa import write_arpa
from sayhear.decode.kneser_ney import estimate
from sayhear.decode.ngrams import END, START, UNKNOWN
from sayhear.decode.spelling import without_punctuation
from sayhear.text.spelling import looks_turkic, lower, lower_dotless, split_words
from sayhear.text.tags import without_tags

_HIGHEST_ORDER = 10
_MARK = re.compile(f"({'|'.join((START, END, UNKNOWN))})", re.IGNORECASE)
_LINES_SAMPLED = 2000  # of each source, to tell its language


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


def build(
    sources: Sequence[str], reader: TextReader, out: Path, order: int, case: bool, force: bool
) -> LanguageModelResult:
    if type(order) is not int or not 1 <= order <= _HIGHEST_ORDER:
        raise OptionError("order", "--order", f"is {order!r:.40}; give a whole number from 1 to {_HIGHEST_ORDER}")
    require_replaceable(out, force)
    warnings = reader.warnings
    sentences = (words for source in expand_paths(sources) for words in _sentences(reader.lines(source), case))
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
