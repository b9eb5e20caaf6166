"""The voice that a run starts from: a new one, or that of `--init` with room for new symbols and speakers.

Its text front end (language, units and symbols) follows from the recipe, from `--init` and from the corpus.
"""

from __future__ import annotations

import itertools
from collections import Counter
from pathlib import Path

import torch
from pydantic import ValidationError

from sayhear.base import console
from sayhear.base.errors import SayhearError, error_list, suggest
from sayhear.base.schema import explain
from sayhear.data.corpus import Corpus
from sayhear.formats.coqui.checkpoint import ClipVectors, plain_name
from sayhear.models.glow_tts import GlowConfig
from sayhear.models.voice import StoredVoice
from sayhear.nn.weights import misfits
from sayhear.runtime.voice import UNNAMED
from sayhear.tasks.recipe import LoadedRecipe, differences, with_model_changes
from sayhear.tasks.tts.folder import blank_voice
from sayhear.tasks.tts.recipe import VoiceRecipe, VoiceTextConfig
from sayhear.text.espeak import base_language, espeak, espeak_language, guess_language
from sayhear.text.frontend import ReadingConfig, TextFrontend, describe, read_lexicon
from sayhear.text.tags import without_tags

_SPECIAL_SYMBOLS = {"blank": "<BLNK>", "start": "<BOS>", "end": "<EOS>"}
_TEXTS_TO_GUESS_FROM = 5000
_RARE_COUNT = 3


Loaded = LoadedRecipe[VoiceRecipe]

# Names of weights
_EMBEDDING = "encoder.embedding.weight"
_SPEAKER_TABLE = "speakers"
_DURATIONS = "durations.convs.0.weight"

_FEW_SECONDS_OF_A_SPEAKER = 30


def reading_for(
    loaded: LoadedRecipe[VoiceRecipe], corpus: Corpus, old: ReadingConfig | None
) -> tuple[ReadingConfig, dict[str, str], list[str]]:
    """The front end's settings, the symbols of each of the corpus's texts, and what the user should know."""
    text = loaded.recipe.text
    notes: list[str] = []
    try:
        config = ReadingConfig.model_validate(_reading_settings(loaded, corpus, old, notes))
    except ValidationError as error:
        raise error_list(loaded.source, [f"text.{key}: {why}" for key, why in explain(ReadingConfig, error)]) from None
    inherited = old.symbols if old else ()
    base = inherited if text.symbols is None else text.symbols
    frontend = TextFrontend(config.model_copy(update={"symbols": base, **dict.fromkeys(_SPECIAL_SYMBOLS)}))
    readings: dict[str, str] = {}
    with console.Progress("reading transcripts", len(corpus)) as progress:
        for row, written in enumerate(corpus.texts):
            spoken = without_tags(written or "")
            if spoken and spoken not in readings:
                readings[spoken] = frontend.symbols(spoken)
            progress.update(row)

    counts = Counter(itertools.chain.from_iterable(readings.values()))
    adding = text.unknown == "add" or not base or (text.unknown is None and text.symbols is None)
    if not base and text.unknown in ("delete", "skip"):
        notes.append(f"text.unknown={text.unknown} has no effect, as the symbols are drawn from the corpus")
    marks = [mark for mark in (config.blank, config.start, config.end) if mark]
    from_corpus = sorted({" ", *counts}) if adding else []
    added = [symbol for symbol in dict.fromkeys(marks + from_corpus) if symbol not in base]
    if base and added and not old:
        notes.append(f"{len(added)} symbols are added to the vocabulary: {' '.join(map(describe, added))}")
    if rare := [symbol for symbol in added if symbol.isalnum() and counts[symbol] < _RARE_COUNT]:
        notes.append(
            f"these symbols occur under {_RARE_COUNT} times, too seldom to learn: {' '.join(map(describe, rare))}"
        )
    if config.units == "characters" and any(map(str.isdecimal, counts)):
        notes.append("digits cannot be spelt out in this language, and are hard to learn; write numbers as words")
    if old:
        fields = {"units", "mode", "cleaner", *_SPECIAL_SYMBOLS} | ({"language"} if old.language else set())
        if changed := differences(old.model_dump(include=fields), config.model_dump(include=fields)):
            notes.append(
                f"--init: the recipe changes how it reads, which takes training to learn: {', '.join(changed)}"
            )
    return config.model_copy(update={"symbols": (*base, *added)}), readings, notes


def _reading_settings(
    loaded: LoadedRecipe[VoiceRecipe], corpus: Corpus, old: ReadingConfig | None, notes: list[str]
) -> dict[str, object]:
    text = loaded.recipe.text
    settings: dict[str, object] = old.model_dump() if old else dict(_SPECIAL_SYMBOLS)
    found = _corpus_language(corpus, text, loaded.prefix, notes)
    known = old.language if old else None
    # A trained voice keeps its own accent of the corpus's language, and otherwise takes the corpus's.
    code = text.language or (known if not found or base_language(found) == base_language(known) else found)
    wanted = text.model_copy(update={"units": text.units or (old.units if old else None)})
    language, phonemes = _language_and_units(code, wanted, loaded.prefix, corpus, notes)
    settings |= {"language": language, "units": "phonemes" if phonemes else "characters"}
    if found and base_language(found) != base_language(language):
        fix = f"{loaded.prefix}text.language={found}"
        notes.append(f"the corpus seems to be in '{found}', but is read as '{language}'; {fix} changes that")
    settings |= text.model_dump(include={"mode", "cleaner"}, exclude_none=True)
    for name, standard in _SPECIAL_SYMBOLS.items():
        mark = getattr(text, name)
        if mark is True:
            settings[name] = settings.get(name) or standard
        elif mark is not None:
            settings[name] = mark or None
    if text.lexicon:
        settings["lexicon"] = (old.lexicon if old else {}) | read_lexicon(Path(text.lexicon))
    return settings | {"symbols": (), "espeak_version": espeak().version if settings["units"] == "phonemes" else None}


def _corpus_language(corpus: Corpus, text: VoiceTextConfig, prefix: str, notes: list[str]) -> str | None:
    listed = [language for language, _ in Counter(corpus.languages).most_common() if language]
    if len({base_language(espeak_language(language) or language.lower()) for language in listed}) > 1:
        mixed = f"has several languages ({', '.join(listed[:8])}), but a voice reads all text as one"
        if not text.language and text.units != "characters":
            raise SayhearError(
                f"{corpus.name}: {mixed}, so the others would get wrong phonemes. Train on the clips of one, or add "
                f"{prefix}text.units=characters to learn from letters, or {prefix}text.language=CODE to read all so"
            )
        notes.append(f"the corpus {mixed}")
    first_texts = (written or "" for written in itertools.islice(corpus.texts, _TEXTS_TO_GUESS_FROM))
    code = listed[0] if listed else guess_language(first_texts)
    return code and (espeak_language(code) or code)


def _language_and_units(
    code: str | None, text: VoiceTextConfig, prefix: str, corpus: Corpus, notes: list[str]
) -> tuple[str | None, bool]:
    """The voice's language, and whether it is read as phonemes."""
    key = f"{prefix}text.language"
    known = espeak_language(code) if code else None
    if text.units == "characters":
        return known or code, False
    if known:
        return known, True
    if text.language:
        raise SayhearError(
            f"{key}: espeak-ng has no language '{code}'. To train on letters, add "
            f"{prefix}text.units=characters; for phonemes, {suggest(code, espeak().languages)}"
        )
    why = f"espeak-ng has no language '{code}'" if code else "the language cannot be told from the transcripts"
    if text.units == "phonemes":
        raise SayhearError(f"{corpus.name}: {why}; add {key}=CODE, such as de or sw")
    notes.append(f"{why}, so the voice learns from letters. Phonemes need less data: add {key}=CODE, such as de or sw")
    return code, False


def initial_voice(
    loaded: Loaded, corpus: Corpus, old: StoredVoice | None, reading: ReadingConfig, vectors: ClipVectors | None
) -> tuple[StoredVoice, list[str]]:
    recipe = loaded.recipe
    notes: list[str] = []
    config = recipe.model if old is None else _config_after_init(old.model.config, loaded, notes)
    assert config is not None
    if config.speaker_vector_width and not vectors and not old:
        raise SayhearError(f"{loaded.source}: the model takes d-vectors; add {loaded.prefix}speakers.vectors=FILE")
    if vectors and config.speaker_vector_width not in (None, vectors.width):
        raise SayhearError(
            f"{vectors.source}: its vectors have {vectors.width} values, but the model takes "
            f"{config.speaker_vector_width}; give vectors from the same speaker encoder, or correct the width"
        )
    speakers = _speaker_names(loaded, corpus, old, vectors, notes)
    config = config.model_copy(update={"speaker_vector_width": vectors.width if vectors else None})
    voice = blank_voice(config, reading, speakers, loaded.source, recipe.seed)
    if old:
        _copy_weights(old, voice, loaded, notes)
    if vectors and voice.model.speakers is not None:
        for name, mean in vectors.means(corpus).items():
            voice.model.speakers[speakers.index(name or UNNAMED)] = mean
    return voice, notes


def _config_after_init(old: GlowConfig, loaded: Loaded, notes: list[str]) -> GlowConfig:
    """The recipe's model, but with the spectrogram that the old weights were trained on."""
    new = loaded.recipe.model or with_model_changes(old, loaded)
    audio = old.audio.model_copy(update=new.audio.model_dump(include={"dither", "peak", "rms_db"}))
    if changed := differences(new.audio.model_dump(), audio.model_dump()):
        notes.append(f"--init: its audio settings are used in place of the recipe's: {', '.join(changed)}")
    parts = {"encoder", "durations", "decoder", "mean_only"}
    changed = differences(old.model_dump(include=parts), new.model_dump(include=parts))
    changed = [change for change in changed if not change.split()[0].endswith("dropout")]
    if changed:
        notes.append(f"--init: the recipe changes its network: {', '.join(changed[:8])}")
    return new.model_copy(update={"audio": audio})


def _speaker_names(
    loaded: Loaded, corpus: Corpus, old: StoredVoice | None, vectors: ClipVectors | None, notes: list[str]
) -> tuple[str, ...]:
    seconds: dict[str, float] = {}
    for name, length in zip(map(vectors.speaker, corpus) if vectors else corpus.speakers, corpus.seconds, strict=True):
        if name is not None:
            seconds[name or UNNAMED] = seconds.get(name or UNNAMED, 0) + length
    if old and len(old.speakers) == 1 and not vectors and seconds.keys() == {UNNAMED}:
        seconds = {old.speakers[0]: seconds[UNNAMED]}
    learn = loaded.recipe.speakers.learn
    key = f"{loaded.prefix}speakers"
    had_table = old is not None and old.model.speakers is not None
    if old and had_table and bool(old.model.config.speaker_vector_width) != bool(vectors):
        fix = f"remove {key}.vectors" if vectors else f"add {key}.vectors=FILE"
        raise SayhearError(
            f"{loaded.recipe.init}: {'learned its' if vectors else 'needs given'} speaker vectors; {fix}"
        )
    if had_table and learn is False and not vectors:
        raise SayhearError(f"{loaded.recipe.init}: has speakers, which the recipe turns off; add {key}.learn=true")
    if not (vectors or had_table or learn or (learn is None and not old and len(seconds) > 1)):
        if len(seconds) > 1:
            notes.append(
                f"the corpus's {len(seconds)} speakers are blended into one voice; {key}.learn=true parts them"
            )
        return ()
    few = sum(total < _FEW_SECONDS_OF_A_SPEAKER for total in seconds.values())
    if few and not vectors:
        notes.append(f"{few} of {len(seconds)} speakers have under {_FEW_SECONDS_OF_A_SPEAKER} s, too little to learn")
    # An imported name may carry its corpus's prefix. It gives way to the name that this corpus uses.
    known = [
        plain_name(name) if name not in seconds and plain_name(name) in seconds else name
        for name in (old.speakers if old else ())
    ]
    added = sorted(seconds.keys() - set(known))
    if known and added:
        named = added if len(added) <= 8 else [*added[:8], "..."]
        notes.append(f"--init: keeps its {len(known)} speakers, and gains {', '.join(named)}")
    return (*known, *added)


def _copy_weights(old: StoredVoice, new: StoredVoice, loaded: Loaded, notes: list[str]) -> None:
    """Give `new` the old weights. Each symbol and speaker keeps what it has learned, wherever it now stands."""
    learned, fresh = old.model.state_dict(), new.model.state_dict()
    if learned[_EMBEDDING].shape[1] == fresh[_EMBEDDING].shape[1]:
        rows = {symbol: row for row, symbol in enumerate(old.reading.symbols)}
        table = learned[_EMBEDDING]
        scale = table.std() / fresh[_EMBEDDING].std()  # new rows get the spread of the trained ones
        learned[_EMBEDDING] = torch.stack(
            [
                table[rows[symbol]] if symbol in rows else scale * fresh[_EMBEDDING][row]
                for row, symbol in enumerate(new.reading.symbols)
            ]
        )
        if gone := [symbol for symbol in rows if symbol not in new.reading.symbols]:
            notes.append(f"--init: the recipe's vocabulary lacks its symbols {' '.join(map(describe, gone))}")
        if came := [symbol for symbol in new.reading.symbols if symbol not in rows]:
            notes.append(f"--init: its symbols keep their embeddings; new ones are for {' '.join(map(describe, came))}")
    if _SPEAKER_TABLE in learned and learned[_SPEAKER_TABLE].shape[1] == fresh[_SPEAKER_TABLE].shape[1]:
        table = learned[_SPEAKER_TABLE]
        added = fresh[_SPEAKER_TABLE][len(old.speakers) :]
        learned[_SPEAKER_TABLE] = torch.cat([table, table.mean(0) + 0.1 * added if len(table) else added])
    elif _SPEAKER_TABLE in fresh and _SPEAKER_TABLE not in learned:
        # The weights that take the speaker's vector start at zero, so at first every speaker sounds like the old voice.
        for name, tensor in fresh.items():
            if name == _SPEAKER_TABLE or ".speaker." in name:
                # Under weight normalisation a weight is only a direction, and its gain is what starts at zero.
                is_direction = name.endswith("weight") and new.model.config.decoder.weight_norm
                learned[name] = tensor if name == _SPEAKER_TABLE or is_direction else torch.zeros_like(tensor)
        learned[_DURATIONS] = torch.nn.functional.pad(learned[_DURATIONS], (0, 0, 0, fresh[_SPEAKER_TABLE].shape[1]))
    if faults := misfits(learned, fresh):
        fix = f"add {loaded.prefix}model=null" if loaded.recipe.model else "remove the model keys that change it"
        raise SayhearError(
            f"{loaded.recipe.init}: does not fit the model of {loaded.source}: {faults}. "
            f"To keep that voice's own shape, {fix}"
        )
    new.model.load_state_dict(learned)
