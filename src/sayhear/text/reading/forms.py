"""One form for each letter, digit and mark that people type in several."""

from __future__ import annotations

import functools
import re
import unicodedata

from sayhear.text.reading.languages import base_language
from sayhear.text.spelling import is_gap, is_invisible

_ANY_LANGUAGE = dict.fromkeys("’‘ʼ`´", "'") | dict.fromkeys("“”„‟", '"') | dict.fromkeys("‐‑−", "-")
_ANY_LANGUAGE |= {"–": "—", "ـ": "", "٪": "%"}
_PERSIAN_FORMS = {"ي": "ی", "ى": "ی", "ك": "ک"}
_LETTERS = {
    "fa": _PERSIAN_FORMS | {"ۀ": "هٔ", "ة": "ه", "ە": "ه"},
    "ur": _PERSIAN_FORMS,
    "ar": {"ی": "ي", "ک": "ك"},
}
_LONG_RUN = re.compile(r"([^\w\s])\1{3,}")  # a rule or a leader of dots is one pause


class _Forms(dict[int, str]):
    def __init__(self, language: str) -> None:
        self._table = _ANY_LANGUAGE | _LETTERS.get(language, {})

    def __missing__(self, code: int) -> str:
        character = chr(code)
        if 0xFB00 <= code <= 0xFDFF or 0xFE70 <= code <= 0xFEFC:  # ligatures and positional shapes
            form = "".join(self._table.get(part, part) for part in unicodedata.normalize("NFKC", character))
        elif character.isdecimal():
            form = str(int(character))
        elif is_invisible(character):
            form = ""
        else:
            form = " " if is_gap(character) else self._table.get(character, character)
        self[code] = form
        return form


_forms = functools.cache(_Forms)


def unify(text: str, language: str | None) -> str:
    """Zero-width joiners stay inside words."""
    text = _LONG_RUN.sub(r"\1\1\1", unicodedata.normalize("NFC", text).translate(_forms(base_language(language))))
    return " ".join(filter(None, (re.sub("\u200c+", "\u200c", word).strip("\u200c") for word in text.split())))
