"""The keys of a NeMo dataset section that say how transcripts become targets."""

from __future__ import annotations

from typing import Any, Literal

from pydantic import NonNegativeInt

from sayhear.formats.keys import Section
from sayhear.text.normalize import TextConfig

_PARSERS: dict[str, dict[str, Any]] = {
    "base": {"case": "lower"},
    "en": {"spell_out": "en"},
    "ru": {"case": "lower", "replace": {"ё": "е", "Ё": "Е", "+": " плюс "}},
}


def read_text(section: Section, *, training: bool, labels: list[str] | None, subwords: bool) -> TextConfig:
    verbatim = section.take("verbatim_text", bool)  # not NeMo's: it asks for NeMo's literal behaviour
    normalizing = not subwords and section.take("normalize_transcripts", bool, False)
    fields: dict[str, Any] = {}
    if verbatim:
        fields = {"case": "keep", "punctuation": "keep", "spaces": "keep"}
        fields["unknown"] = "token" if subwords else "delete"
    elif verbatim is None and training and not normalizing:
        section.warn(
            "",
            "transcripts are fitted to the vocabulary's case and punctuation, where NeMo would "
            f"{'make unknown tokens of' if subwords else 'drop'} capitals that it lacks; "
            f"+{section.key('verbatim_text')}=true does as NeMo does",
        )

    if subwords:
        section.ignore("only character models use it", "normalize_transcripts", "parser", "unk_index", "blank_index")
        marks = section.take("use_start_end_token", bool, not section.take("use_lhotse", bool))
        fields |= {"start_token": marks, "end_token": marks}
    else:
        section.ignore("only subword models use it", "use_start_end_token")
        parser = section.take("parser", Literal["base", "en", "ru"], "en")
        if not normalizing:
            section.ignore("normalize_transcripts is not set", "parser")
        elif parser == "base":
            fields |= _PARSERS[parser] | ({"spaces": "strip"} if verbatim else {})
        else:
            fields = {"unknown": fields.get("unknown", "skip")} | _PARSERS[parser]
        if verbatim and normalizing:
            fields["tags"] = "keep"
        _read_indices(section, fields, labels)

    for name, field in (("bos_id", "start_token"), ("eos_id", "end_token")):
        if (token := _token(section, name, None if subwords else labels)) is not None:
            fields[field] = token
            section.warn(name, "is added to every target, which NeMo's CTC loaders omit to do; null turns it off")
    section.take("pad_id", int)
    section.ignore("the loss reads targets by their lengths, so their padding has no effect", "pad_id")
    return TextConfig.model_validate(fields)


def _token(section: Section, name: str, labels: list[str] | None) -> int | None:
    token: int | None = section.take(name, NonNegativeInt | Literal[-1])
    if token is None or token < 0:
        return None
    if labels and token >= len(labels):
        section.error(name, f"{token} is outside the labels; give 0 to {len(labels) - 1}")
        return None
    return token


def _read_indices(section: Section, fields: dict[str, Any], labels: list[str] | None) -> None:
    """Unknown characters become `unk_index`; then every id equal to `blank_index` is deleted."""
    blank = _token(section, "blank_index", None)
    if blank is not None and section.take("unk_index", int) == blank:
        fields["unknown"] = "delete"
    elif (unknown := _token(section, "unk_index", labels)) is not None:
        fields["unknown"] = unknown
    if blank is None:
        return
    if not labels:
        section.error("blank_index", "names a label to delete, but no labels are given; give them, or set -1")
    elif blank < len(labels):
        label = labels[blank]
        forms = {label} | ({label.lower(), label.upper()} - set(labels))
        fields["replace"] = fields.get("replace", {}) | dict.fromkeys(sorted(forms - {""}), "")
    elif fields.get("unknown") != "delete":
        section.ignore("no label has this id, so there is none to delete", "blank_index")
