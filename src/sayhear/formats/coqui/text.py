"""Coqui's text settings: the cleaner, the phonemiser and the vocabulary."""

from __future__ import annotations

import string
from collections import Counter
from typing import Any

from sayhear.base.errors import suggest
from sayhear.formats.keys import Section
from sayhear.text.espeak import espeak
from sayhear.text.reading.languages import espeak_language
from sayhear.text.reading.reader import describe

_SAME_NAME = ("basic", "english", "phoneme", "multilingual", "multilingual_phoneme", "portuguese")
_CLEANERS = {f"{name}_cleaners": name for name in _SAME_NAME} | {"no_cleaners": "none"}
_CLEANERS |= {
    "transliteration_cleaners": "basic",
    "basic_german_cleaners": "basic",
    "basic_turkish_cleaners": "turkish",
}
_SPECIAL = {"pad": "<PAD>", "eos": "<EOS>", "bos": "<BOS>", "blank": "<BLNK>"}  # in the order of their ids
_PUNCTUATION = "!'(),-.:;? "
COMBINING_TILDE = "\u0303"  # the default phonemes of 2022 lacked it
_IPA = (
    "abcdefhijklmnopqrstuvwxyzæçðøħŋœǀǁǂǃɐɑɒɓɔɕɖɗɘəɚɛɜɞɟɠɡɢɣɤɥɦɧɨɪɫɬɭɮɯɰɱɲɳɴɵɶɸɹɺɻɽɾʀʁʂʃʄʈʉʊʋʌʍʎʏʐʑʒʔʕʘʙʛʜʝʟʡʢ"
    f"ʲˈˌːˑ˞{COMBINING_TILDE}βθχᵻⱱ"
)


def _letters(block: Section, by_phonemes: bool, trained: bool) -> list[str]:
    kind = block.take("characters_class", str, "IPAPhonemes" if by_phonemes else "Graphemes").rpartition(".")[2]
    if kind not in ("IPAPhonemes", "Graphemes", "BaseCharacters"):
        block.error("characters_class", f"{kind} is not supported; list its symbols, in order, as vocab_dict")
    letters = block.take("characters", str, "")
    if kind != "IPAPhonemes":
        block.ignore("only the class IPAPhonemes reads it", "phonemes")
    elif block.given("phonemes"):
        if (phonemes := block.take("phonemes", str, "")) != letters and letters and not trained:
            block.warn("characters", "differs from characters.phonemes, which replaces it; edit that one")
        block.ignore("characters.phonemes replaces it", "characters")
        letters = phonemes
    unique, in_order = block.take("is_unique", bool, True), block.take("is_sorted", bool, True)
    if unique and not in_order:
        fault = "is false while is_unique is true, so Coqui puts the symbols in another order on every start"
        if trained:
            block.error("is_sorted", f"{fault}, and the order that was learned is lost; train the voice again")
        else:
            block.warn("is_sorted", f"{fault}; here they stay as written")
    symbols = list(dict.fromkeys(letters) if unique else letters)
    return sorted(symbols) if in_order else symbols


def _vocabulary(root: Section, by_phonemes: bool, trained: bool) -> tuple[list[str], dict[str, str]]:
    """The symbols in the order of their ids, and the special ones by role."""
    if not (block := root.section("characters")).values:
        return [*_SPECIAL.values(), *sorted(_IPA if by_phonemes else string.ascii_letters), *_PUNCTUATION], _SPECIAL
    special = {role: symbol for role in _SPECIAL if (symbol := block.take(role, str))}
    if listed := block.take("vocab_dict", list[str] | dict[str, Any]):
        rest = ("characters_class", "characters", "phonemes", "punctuations", "is_unique", "is_sorted")
        block.ignore("vocab_dict lists the symbols", *rest)
        symbols = list(listed)
    else:
        symbols = [*special.values(), *_letters(block, by_phonemes, trained), *block.take("punctuations", str, "")]
    if not trained:
        if twice := [symbol for symbol, count in Counter(symbols).items() if count > 1]:
            root.warn("characters", f"{' '.join(map(describe, twice))} stand twice; the later id is used")
        block.finish()
    return symbols, special


def read_text(root: Section, trained: bool) -> dict[str, Any]:
    """Keys of a way of reading. `trained` says that weights depend on them, and so nothing may be guessed."""
    by_phonemes, language = root.take("use_phonemes", bool, False), None
    if by_phonemes:
        root.only("phonemizer", ("espeak",), "set it to espeak, which reads differently; fine-tuning learns that")
        root.require("phoneme_language")
        if (code := root.take("phoneme_language", str)) is not None and not (language := espeak_language(code)):
            root.error("phoneme_language", f"espeak-ng has no language '{code}'; {suggest(code, espeak().languages)}")
    else:
        root.ignore("use_phonemes is false", "phonemizer", "phoneme_language")
    if (cleaner := root.take("text_cleaner", str)) and cleaner not in _CLEANERS:
        root.error("text_cleaner", f"'{cleaner}' is not supported; choose from: {', '.join(sorted(_CLEANERS))}")
    symbols, special = _vocabulary(root, by_phonemes, trained)
    text = {"symbols": symbols, "units": "phonemes" if by_phonemes else "characters", "language": language}
    for key, roles in (("add_blank", {"blank": "blank"}), ("enable_eos_bos_chars", {"start": "bos", "end": "eos"})):
        wanted = root.take(key, bool, False)
        for ours, theirs in roles.items():
            text[ours] = special.get(theirs) if wanted else None
            if wanted and theirs not in special:
                root.error(key, f"needs a symbol to use; set characters.{theirs}")
    return text | {"cleaner": _CLEANERS.get(cleaner)}
