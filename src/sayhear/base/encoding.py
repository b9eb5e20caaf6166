"""The one place where the encoding of a user's text is decided."""

from __future__ import annotations

import chardet

# What editors and spreadsheets save today, each with its prior. A few Western words often score a little higher in
# another code page, whereas real text of that code page scores far higher.
_PRIORS = {
    **dict.fromkeys(("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"), 1.0),
    **dict.fromkeys(("cp1250", "cp1254", "cp1257", "iso8859-2"), 0.8),
    **dict.fromkeys(("cp874", "cp1251", "cp1253", "cp1255", "cp1256", "koi8-r"), 0.3),
    **dict.fromkeys(("big5", "cp932", "cp949", "euc-jp", "gb18030"), 0.8),
}
_LEAST_BYTES = 10
"""chardet does not look for UTF-16 in fewer bytes."""


def encoding_of(content: bytes) -> str:
    """The name of Python's codec for a text that starts with `content`."""
    sample = content * _LEAST_BYTES if len(content) < _LEAST_BYTES and len(content) % 2 == 0 else content
    guesses = chardet.detect_all(
        sample, ignore_threshold=True, max_bytes=len(sample) + 1, include_encodings=_PRIORS, compat_names=False
    )
    name = max(guesses, key=lambda guess: guess["confidence"] * _PRIORS.get(guess["encoding"] or "", 1))["encoding"]
    return "utf-8" if name is None or name == "ascii" or (is_code_page(name) and _is_damaged_utf8(content)) else name


def is_code_page(encoding: str) -> bool:
    """Whether this is a legacy encoding, which bytes can suggest but not prove."""
    return not encoding.startswith("utf")


def unicode_encoding_of(content: bytes) -> str:
    """For a text that must be Unicode, as nothing could overrule a guess. A code page then fails to decode."""
    return "utf-8" if is_code_page(encoding := encoding_of(content)) else encoding


def code_page_warnings(name: object, encoding: str) -> list[str]:
    guessed = f"{name}: is not UTF-8, and is read as {encoding}; if its letters come out wrong, save it as UTF-8"
    return [guessed] if is_code_page(encoding) else []


def _is_damaged_utf8(content: bytes) -> bool:
    """One stray byte makes a detector rule out UTF-8, which would garble every sound line in silence."""
    lines = [line.decode(errors="replace") for line in content.splitlines() if not line.isascii()]
    return sum("\ufffd" not in line for line in lines) * 4 > len(lines)
