"""The transcript and the speaker in a table that has no header, whose columns are called 1, 2, 3 and so on."""

from __future__ import annotations

import re
from statistics import fmean

from sayhear.data.readers.roles import Roles
from sayhear.data.readers.sample import Sample, say_the_same

_GENDERS = {"male", "female", "other", "m", "f"}
_WORDS_IN_PROSE = 3


def _words(values: list[str]) -> float:
    return fmean(len(value.split()) for value in values) if values else 0


def _is_label(values: list[str]) -> bool:
    """Whether a column repeats a few short values, as speakers' names do."""
    return 0 < len(set(values)) <= len(values) * 2 / 3 and _words(values) <= 2


def _is_code(values: list[str]) -> bool:
    """Whether a column holds ids, such as utt_017."""
    return all(re.fullmatch(r"[!-~]*\d[!-~]*", value) for value in values)


def _is_spelled(values: list[str]) -> bool:
    """Whether a column gives the text letter by letter, with | between the words."""
    return all("|" in value and max(map(len, value.split())) <= 2 for value in values)


def _unclear_text(sample: Sample, names: list[str]) -> Exception:
    problem = f"there is no header, and the transcript could be column {' or '.join(names)}"
    return sample.refusal(problem, f"text={names[0]}")


def _ljspeech_text(sample: Sample) -> str:
    """In `file|a|b` the transcript is b, unless the values plainly say otherwise."""
    second, third = sample.filled("2"), sample.filled("3")
    if not third or (second and sample.is_numeric("3") and not sample.is_numeric("2")):
        return "2"
    is_prose = _words(second) >= _WORDS_IN_PROSE
    differ = _is_code(third) or not say_the_same(sample.column("2"), sample.column("3"))
    if differ and _is_label(third) and len(set(second)) > len(set(third)):
        if is_prose:
            return "2"
        raise _unclear_text(sample, ["2", "3"])
    may_be_other = _words(third) >= _WORDS_IN_PROSE or all(map(str.isascii, third))
    if is_prose and may_be_other and differ:
        raise _unclear_text(sample, ["2", "3"])
    return "3"


def _text(sample: Sample, names: list[str]) -> str:
    for is_other in (
        lambda name: not sample.filled(name),
        sample.is_numeric,
        lambda name: _is_code(sample.filled(name)) or _is_spelled(sample.filled(name)),
        lambda name: {value.lower() for value in sample.filled(name)} <= _GENDERS,
        lambda name: _is_label(sample.filled(name)),
    ):
        names = [name for name in names if not is_other(name)] or names
    if not all(say_the_same(sample.column(names[0]), sample.column(name)) for name in names[1:]):
        raise _unclear_text(sample, names)
    return names[0]


def add_text(sample: Sample, roles: Roles, is_piped: bool) -> None:
    names = roles.left_over(sample.names)
    if "text" not in roles.columns and names:
        is_ljspeech = is_piped and names == ["2", "3"] and len(sample.names) == 3
        roles.columns["text"] = _ljspeech_text(sample) if is_ljspeech else _text(sample, names)


def add_speaker(sample: Sample, roles: Roles, is_piped: bool) -> None:
    def could_be_speaker(name: str) -> bool:
        values = sample.filled(name)
        if not values or {value.lower() for value in values} <= _GENDERS:
            return False
        if sample.is_numeric(name):
            # A number before the file's name counts rows or sentences.
            if not all(map(str.isdecimal, values)) or int(name) < int(roles.columns["audio"]):
                return False
            return _is_label(values) or (is_piped and name == "3" == sample.names[-1] and len(values[0]) < 4)
        texts = sample.column(roles.columns["text"])
        return _is_label(values) and (_is_code(values) or not say_the_same(sample.column(name), texts))

    if "speaker" in roles.columns or "text" not in roles.columns:
        return
    names = [name for name in roles.left_over(sample.names) if could_be_speaker(name)]
    if len(names) > 1:  # A column with one value, such as a language, tells no speakers apart.
        names = [name for name in names if len(set(sample.filled(name))) > 1] or names[:1]
    if len(names) > 1:
        problem = f"there is no header, and the speaker could be column {' or '.join(names)}"
        raise sample.refusal(problem, f"speaker={names[0]}")
    if names:
        roles.columns["speaker"] = names[0]
