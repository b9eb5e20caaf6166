"""What a transcript holds beside speech: `[noise]`, `<unk>`, `(laughs)`, a caption's `ANN:` and the like.

Brackets also hold words that are spoken. Their form, their place and a list of event words tell the two apart.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Literal

import regex

from sayhear.text.spelling import is_unspaced, needs_space, split_words


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


# Sounds and manners that transcribers and captions name: English first, then the commonest of other languages.
EVENTS = _words(
    """
    applause applauding applauds background bang banging barking barks beep beeping beeps bleep breath breathes
    breathing buzzes buzzing cheering cheers chirping chuckle chuckles chuckling clapping claps clears click clicking
    clicks cough coughing coughs creaking creaks cries crying disfluency exhales explosion filler footsteps gasp
    gasping gasps giggle giggles giggling groan groaning groans grunting grunts gunshot gunshots hesitation honking
    honks hums humming inhales knocking knocks laugh laughing laughs laughter lipsmack moaning moans music noise noises
    panting pause ringing rings rumbling rustling scoffs screaming screams shouting shouts sigh sighing sighs sil
    silence singing sings slams smack sneeze sneezes sneezing sniff sniffles sniffs snoring snorts sobbing sobs
    stammers static stutters thud whimpers whispering whispers whistles whistling yawn yawning yawns yelling yells
    applaus beifall gelächter geräusch geräusche husten hustet lachen lacht musik räuspern seufzt stille
    applaudissements bruit musique rire rires rit soupir soupire toux
    aplausos música ríe risa risas ruido silencio suspira suspiro tos risos ruído tosse
    applausi musica ride risata risate rumore sospira gelach hoest muziek ruis zucht
    hluk hudba kašel potlesk smích šum muzyka oklaski śmiech skratt skrattar latter naurua nevetés taps
    alkış alkışlar gülüşmeler güler gürültü kahkaha müzik tertawa cười γέλια μουσική χειροκρότημα
    аплодисменты вздох вздыхает кашель музыка пауза смеется смеётся смех шум музика оплески сміх
    تصفيق ضحك ضوضاء موسيقى تشویق خنده سرفه موسیقی מוזיקה צחוק तालियाँ संगीत हँसी हंसी ดนตรี หัวเราะ เสียงหัวเราะ
    笑 笑い 笑い声 笑声 笑聲 咳 咳嗽 拍手 掌声 掌聲 音楽 音乐 音樂 噪音 雑音 叹气 ため息 박수 웃음 음악 기침 잡음
    """
)
# Speech that is not written down.
UNTRANSCRIBED = _words(
    """
    crosstalk foreign inaudible indiscernible indistinct mumbles mumbling speaking spn unclear unintelligible unk xxx
    unverständlich incompréhensible ininteligible inaudível incomprensibile onverstaanbaar nesrozumitelné
    niezrozumiałe anlaşılmıyor неразборчиво نامفهوم 听不清 聞き取り不能
    """
)
# Words that a sentence has and a tag lacks: "(he laughs)" and "(no noise)" are spoken.
SENTENCE_WORDS = _words(
    """
    a an the i you he she it we they my your our their this that which who what is are was were be had has have
    not no or but if as for like so too such
    der die das ein eine er sie es ich nicht oder le la les un une il elle je pas ou el los las una
    """
)
ROLES = _words("announcer caller host interviewee interviewer moderator narrator speaker spk")
# They stand before a colon as a name does, but are read out.
HEADINGS = _words(
    """
    act answer attention book breaking caution chapter danger error example important lesson note notice part ps
    question reminder rule scene section step tip update warning
    """
)


_POSSIBLE_TAG = re.compile(r"[\[(<>{*:+%（［【〔：♩-♬🎵🎶]")
_CANDIDATE = regex.compile(
    r"""
      (?<markup> </?(?i:[biu]|em|strong|font|span)(?:\ [a-z]+=[^<>]*)?> )
    | (?<code> (?<!<)</?\p{L}[^<>\s]*> | \+\+\p{L}+\+\+ | (?<!\S)%(?i:hesitation)\b | \(\(\s*\)\)
             | [♩-♬🎵🎶]+ | (?<!\S)>>+(?=\s\p{Lu}) )
    | (?<square> \[[^\[\]]*\] | \{[^{}]*\} | ［[^［］]*］ | 【[^【】]*】 | 〔[^〔〕]*〕 | (?<!<)<\p{L}[^<>]*(?<!\s)> )
    | (?<round> \([^()]*\) | （[^（）]*） | \*\p{L}[^*]*(?<!\s)\* )
    | (?<label> (?<!\w)\p{Lu}[\p{L}\p{M}\d'’_-]*
                (?:(?:(?<=\b(?i:mrs?|ms|dr))\.)?\ (?:\p{Lu}[\p{L}\p{M}'’-]*|\#?\d+)){0,2}
                (?:\ ?\([^()]*\))?[:：](?=\s|\p{L}|$) )
    """,
    regex.VERBOSE | regex.V1,
)
_WORD = regex.compile(r"[\p{L}\p{M}]+")
_SENTENCE_START = regex.compile(r"(?:^|[.!?…\])♩-♬>]['\"’”]?\s|(?:^|\s)[-–—])\s*$")
_SENTENCE_END = regex.compile(r"\s*(?:$|[\[(<♩-♬]|[.!?…]+\s*$)")
_CLOSING_MARK = regex.compile(r"[.,;:!?…。，、！？،؟\p{Pe}]")
_WRITTEN_MARKS = {"<comma>": ",", "<period>": ".", "<questionmark>": "?", "<exclamationpoint>": "!"}  # GigaSpeech's
_TITLES = ("dr", "mr", "mrs", "ms")
_MOST_TAG_WORDS, _TAGS_NAMED = 3, 8

# "tag": never spoken. "likely-tag" and "likely-speech": taken so, unless a recogniser hears otherwise.
Verdict = Literal["tag", "likely-tag", "likely-speech"]


@dataclass(frozen=True)
class Aside:
    """A stretch of a transcript that is, or may be, something other than speech."""

    text: str
    start: int
    end: int
    verdict: Verdict
    is_markup: bool = False  # it does not part the letters around it

    @property
    def is_tag(self) -> bool:
        return self.verdict != "likely-speech"

    @property
    def stands_for_speech(self) -> bool:
        """Whether something is said here that the transcriber did not write, as at `<unk>`."""
        return self.is_tag and not UNTRANSCRIBED.isdisjoint(_WORD.findall(self.text.lower()))


def may_have_tags(text: str) -> bool:
    """A quick test that most transcripts fail."""
    return _POSSIBLE_TAG.search(text) is not None


def _is_inside_word(before: str, after: str) -> bool:
    return any(letter.isalpha() and not is_unspaced(letter) for letter in (before[-1:], after[:1]))


def _names_event(inner: str) -> bool:
    words = _WORD.findall(inner.lower())
    is_phrase = len(words) <= _MOST_TAG_WORDS and SENTENCE_WORDS.isdisjoint(words)
    return is_phrase and not (EVENTS.isdisjoint(words) and UNTRANSCRIBED.isdisjoint(words))


def _square_is_tag(inner: str, before: str, after: str) -> bool:
    """Square brackets hold tags, except for an editor's words within a sentence: "he [Oswald] left", "[T]he"."""
    if _names_event(inner) or not any(map(str.isalnum, inner)):
        return True
    words = _WORD.findall(inner.lower())
    if _is_inside_word(before, after) or not SENTENCE_WORDS.isdisjoint(words):
        return False
    if _SENTENCE_START.search(before) or _SENTENCE_END.match(after):
        return len(split_words(inner)) <= 2 * _MOST_TAG_WORDS
    return len(inner.split()) == 1 and not inner.istitle() and len(split_words(inner)) <= _MOST_TAG_WORDS


def _round_is_tag(inner: str, before: str, after: str) -> bool:
    """Round brackets hold speech, unless they name an event or are a direction before a sentence."""
    if _names_event(inner):
        return True
    words = inner.split()
    is_direction = inner.islower() and len(inner) > 3 and all(map(str.isalpha, words)) and len(words) <= 2
    opens_sentence = not before.strip(" -–—") and after.lstrip()[:1].isupper()
    return is_direction and opens_sentence and SENTENCE_WORDS.isdisjoint(words)


def _label_is_tag(label: str, before: str, after: str) -> bool:
    """A speaker's name is in capitals, has a title or is a role, and opens a sentence."""
    name = label.partition("(")[0]
    words = _WORD.findall(name.lower())
    if not _SENTENCE_START.search(before) or not HEADINGS.isdisjoint(words):
        return False
    if words[0] in ROLES or (words[0] in _TITLES and len(words) > 1 and not before.strip()):
        return True
    # Where all is in capitals, "HE SAID:" looks like a name.
    return name.isupper() and (not after.isupper() or (len(words) == 1 and words[0] not in SENTENCE_WORDS))


def asides(text: str) -> Iterator[Aside]:
    """Every tag of `text`, and every stretch that has the form of one."""
    for match in _CANDIDATE.finditer(text) if may_have_tags(text) else ():
        written, (start, end) = match[0], match.span()
        before, after = text[max(start - 40, 0) : start], text[end : end + 200]
        verdict: Verdict = "tag"
        if match["square"]:
            verdict = "likely-tag" if _square_is_tag(written[1:-1], before, after) else "likely-speech"
        elif match["round"]:
            verdict = "likely-tag" if _round_is_tag(written[1:-1], before, after) else "likely-speech"
        elif match["label"]:
            verdict = "likely-tag" if _label_is_tag(written, before, after) else "likely-speech"
        elif written == "<unk>" and _is_inside_word(before, after):  # a letter that a recogniser could not write
            continue
        yield Aside(written, start, end, verdict, bool(match["markup"]))


def may_open_with_name(text: str) -> bool:
    """Whether `text` starts like "Anna: hello". Such a word is kept, as it may be spoken, like "Listen: ..."."""
    first = next(asides(text), None) if ":" in text else None
    if first is None or first.start or first.is_tag or not first.text.endswith(":"):
        return False
    words = _WORD.findall(first.text.lower())
    return HEADINGS.isdisjoint(words) and SENTENCE_WORDS.isdisjoint(words)


def tags_in(text: str) -> list[Aside]:
    return [aside for aside in asides(text) if aside.is_tag]


def _joined(before: str, after: str) -> str:
    before, after = before.rstrip(), after.lstrip()
    if not any(map(str.isalnum, before)) and (mark := _CLOSING_MARK.match(after)):  # "(Laughs.) Yes", "[noise], yes"
        return before + after[mark.end() :].lstrip()
    spaced = before and after and not _CLOSING_MARK.match(after) and needs_space(before[-8:], after)
    return f"{before} {after}" if spaced else before + after


def remove(text: str, unspoken: Iterable[Aside]) -> str:
    """`text` without these stretches, which are in order. A tag that names a punctuation mark becomes that mark."""
    for aside in reversed(list(unspoken)):
        before, after = text[: aside.start], text[aside.end :]
        if mark := _WRITTEN_MARKS.get(aside.text.lower()):
            before = before.rstrip() + mark
        text = before + after if aside.is_markup else _joined(before, after)
    return text


def without_tags(text: str) -> str:
    """What is spoken of `text`."""
    return remove(text, tags_in(text))


def count_tags(texts: Iterable[str | None]) -> Counter[str]:
    return Counter(tag.text for text in texts if text and may_have_tags(text) for tag in tags_in(text))


def describe_tags(counts: Counter[str]) -> str:
    """Such as "3 tags ([noise] 2, <unk> 1)"."""
    named = [f"{tag[:40]} {count:,}" for tag, count in counts.most_common(_TAGS_NAMED)]
    if len(counts) > _TAGS_NAMED:
        named.append("...")
    return f"{counts.total():,} {'tag' if counts.total() == 1 else 'tags'} ({', '.join(named)})"
