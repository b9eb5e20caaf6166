"""A CTC recogniser's beam search, from the options that ask for it."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from sayhear import console
from sayhear.arguments import PathLike
from sayhear.decode.search import Search
from sayhear.decode.settings import LM_WEIGHTS, SearchConfig
from sayhear.errors import SayhearError, error_list, flag
from sayhear.schema import explain
from sayhear.text.tokenizers import Tokenizer


def _config(decoding: Mapping[str, Any]) -> SearchConfig:
    values = {name: os.fspath(value) if isinstance(value, os.PathLike) else value for name, value in decoding.items()}
    if isinstance(values.get("boost"), str):
        values["boost"] = [values["boost"]]
    try:
        return SearchConfig.model_validate(values)
    except ValidationError as error:
        raise error_list("decoding", [f"{flag(key)}: {why}" for key, why in explain(SearchConfig, error)]) from None


def _search(tokenizer: Tokenizer, lm: PathLike | None, decoding: Mapping[str, Any]) -> Search:
    config = _config(decoding)
    for name in LM_WEIGHTS:
        if name in decoding and lm is None:
            raise SayhearError(f"{flag(name)} weighs a language model; add --lm ARPA, or leave it out")
    if "boost_weight" in decoding and not config.boost and config.boost_file is None:
        raise SayhearError("--boost-weight weighs boosted phrases; add --boost PHRASE, or leave it out")
    if config.n_best and config.n_best > config.beam:
        if "beam" in decoding:
            raise SayhearError(f"--n-best {config.n_best} is more than --beam {config.beam} holds; widen the beam")
        config = config.model_copy(update={"beam": config.n_best})
    return Search(tokenizer, config, None if lm is None else Path(lm))


def search_for(
    source: object,
    tokenizer: Tokenizer,
    stored: Mapping[str, Any] | None,
    lm: PathLike | None,
    decoding: Mapping[str, Any],
) -> Search | None:
    """What is given, or else the search that is `stored` with the model, or else None for greedy decoding."""
    if lm is not None or decoding:
        if stored:
            console.say(f"{source}: these options replace the beam search that the model keeps.")
        return _search(tokenizer, lm, decoding)
    if not stored:
        return None
    try:
        search = _search(tokenizer, stored.get("lm"), {name: own for name, own in stored.items() if name != "lm"})
    except SayhearError as error:  # its files may have stayed on another machine
        console.warn(f"{source}: decoding is greedy, as the beam search that the model keeps cannot run: {error}")
        return None
    console.say(f"{source}: decoding with {', '.join(f'{name}={own}' for name, own in stored.items())}.")
    return search
