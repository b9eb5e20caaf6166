"""The voice that a run starts from: a new one, or that of `--init` with room for new symbols and speakers."""

from __future__ import annotations

import torch

from sayhear.base.errors import SayhearError
from sayhear.data.corpus import Corpus
from sayhear.formats.coqui.checkpoint import ClipVectors, plain_name
from sayhear.models.glow_tts import GlowConfig
from sayhear.models.voice import StoredVoice
from sayhear.nn.weights import misfits
from sayhear.tasks.recipe import LoadedRecipe, differences, with_model_changes
from sayhear.tasks.tts.folder import blank_voice
from sayhear.tasks.tts.recipe import VoiceRecipe
from sayhear.tasks.tts.task import UNNAMED
from sayhear.text.frontend import ReadingConfig, describe

Loaded = LoadedRecipe[VoiceRecipe]

_EMBEDDING, _TABLE, _DURATIONS = "encoder.embedding.weight", "speakers", "durations.convs.0.weight"
_FEW_SECONDS_OF_A_SPEAKER = 30


def _config_after(old: GlowConfig, loaded: Loaded, notes: list[str]) -> GlowConfig:
    """The recipe's model, but with the spectrogram that the old weights were trained on."""
    new = loaded.recipe.model or with_model_changes(old, loaded)
    audio = old.audio.model_copy(update=new.audio.model_dump(include={"dither", "peak", "rms_db"}))
    if changed := differences(new.audio.model_dump(), audio.model_dump()):
        notes.append(f"--init: its audio settings are used in place of the recipe's: {', '.join(changed)}")
    parts = {"encoder", "durations", "decoder", "mean_only"}
    changed = differences(old.model_dump(include=parts), new.model_dump(include=parts))
    if changed := [change for change in changed if not change.split()[0].endswith("dropout")]:
        notes.append(f"--init: the recipe changes its network: {', '.join(changed[:8])}")
    return new.model_copy(update={"audio": audio})


def _speakers(
    loaded: Loaded, corpus: Corpus, old: StoredVoice | None, vectors: ClipVectors | None, notes: list[str]
) -> tuple[str, ...]:
    seconds: dict[str, float] = {}
    for name, length in zip(map(vectors.speaker, corpus) if vectors else corpus.speakers, corpus.seconds, strict=True):
        if name is not None:
            seconds[name or UNNAMED] = seconds.get(name or UNNAMED, 0) + length
    if old and len(old.speakers) == 1 and not vectors and seconds.keys() == {UNNAMED}:
        seconds = {old.speakers[0]: seconds[UNNAMED]}
    learn, key = loaded.recipe.speakers.learn, f"{loaded.prefix}speakers"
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
    if not vectors and (few := sum(total < _FEW_SECONDS_OF_A_SPEAKER for total in seconds.values())):
        notes.append(f"{few} of {len(seconds)} speakers have under {_FEW_SECONDS_OF_A_SPEAKER} s, too little to learn")
    # An imported name may carry its corpus's prefix. It gives way to the name that this corpus uses.
    known = [plain_name(n) if n not in seconds and plain_name(n) in seconds else n for n in old.speakers] if old else []
    added = sorted(seconds.keys() - set(known))
    if known and added:
        notes.append(
            f"--init: keeps its {len(known)} speakers, and gains {', '.join(added[:8])}{', ...' * (len(added) > 8)}"
        )
    return (*known, *added)


def _carry(old: StoredVoice, new: StoredVoice, loaded: Loaded, notes: list[str]) -> None:
    """Give `new` the old weights. Each symbol and speaker keeps what it has learned, wherever it now stands."""
    learned, fresh = old.model.state_dict(), new.model.state_dict()
    if learned[_EMBEDDING].shape[1] == fresh[_EMBEDDING].shape[1]:
        rows = {symbol: row for row, symbol in enumerate(old.reading.symbols)}
        table, typical = learned[_EMBEDDING], learned[_EMBEDDING].std() / fresh[_EMBEDDING].std()
        learned[_EMBEDDING] = torch.stack(
            [table[rows[s]] if s in rows else typical * fresh[_EMBEDDING][n] for n, s in enumerate(new.reading.symbols)]
        )
        if gone := [symbol for symbol in rows if symbol not in new.reading.symbols]:
            notes.append(f"--init: the recipe's vocabulary lacks its symbols {' '.join(map(describe, gone))}")
        if came := [symbol for symbol in new.reading.symbols if symbol not in rows]:
            notes.append(f"--init: its symbols keep their embeddings; new ones are for {' '.join(map(describe, came))}")
    if _TABLE in learned and learned[_TABLE].shape[1] == fresh[_TABLE].shape[1]:
        table, added = learned[_TABLE], fresh[_TABLE][len(old.speakers) :]
        learned[_TABLE] = torch.cat([table, table.mean(0) + 0.1 * added if len(table) else added])
    elif _TABLE in fresh and _TABLE not in learned:
        # What listens to the speaker starts at zero, so at first every speaker sounds like the old voice.
        for name, tensor in fresh.items():
            if name == _TABLE or ".speaker." in name:
                directions = name == _TABLE or (name.endswith("weight") and new.model.config.decoder.weight_norm)
                learned[name] = tensor if directions else torch.zeros_like(tensor)
        learned[_DURATIONS] = torch.nn.functional.pad(learned[_DURATIONS], (0, 0, 0, fresh[_TABLE].shape[1]))
    if faults := misfits(learned, fresh):
        fix = f"add {loaded.prefix}model=null" if loaded.recipe.model else "remove the model keys that change it"
        raise SayhearError(
            f"{loaded.recipe.init}: does not fit the model of {loaded.source}: {faults}. "
            f"To keep that voice's own shape, {fix}"
        )
    new.model.load_state_dict(learned)


def initial_voice(
    loaded: Loaded, corpus: Corpus, old: StoredVoice | None, reading: ReadingConfig, vectors: ClipVectors | None
) -> tuple[StoredVoice, list[str]]:
    recipe, notes = loaded.recipe, list[str]()
    config = recipe.model if old is None else _config_after(old.model.config, loaded, notes)
    assert config is not None
    if config.speaker_vector_width and not vectors and not old:
        raise SayhearError(f"{loaded.source}: the model takes d-vectors; add {loaded.prefix}speakers.vectors=FILE")
    if vectors and config.speaker_vector_width not in (None, vectors.width):
        raise SayhearError(
            f"{vectors.source}: its vectors have {vectors.width} values, but the model takes "
            f"{config.speaker_vector_width}; give vectors from the same speaker encoder, or correct the width"
        )
    speakers = _speakers(loaded, corpus, old, vectors, notes)
    config = config.model_copy(update={"speaker_vector_width": vectors.width if vectors else None})
    voice = blank_voice(config, reading, speakers, loaded.source, recipe.seed)
    if old:
        _carry(old, voice, loaded, notes)
    if vectors and voice.model.speakers is not None:
        for name, mean in vectors.means(corpus).items():
            voice.model.speakers[speakers.index(name or UNNAMED)] = mean
    return voice, notes
