"""Fetching a model from the Hugging Face Hub by its name, into the cache that other tools share."""

from __future__ import annotations

import re
import sys
from pathlib import Path

from sayhear.base.errors import SayhearError
from sayhear.formats.huggingface.config import CONFIG, read_json, require_wav2vec2
from sayhear.formats.huggingface.language_model import HUB_PATTERNS
from sayhear.formats.huggingface.load import SETTINGS_FILES, weights_file

_NAME = re.compile(r"(\w[\w.-]*)/\w[\w.-]*(@[\w./-]+)?", re.ASCII)
_FILE_ENDINGS = (".nemo", ".pt", ".pth", ".bin", ".ckpt", ".safetensors", ".json", ".yaml")


def is_hub_name(source: str) -> bool:
    """Whether this reads as OWNER/NAME or OWNER/NAME@REVISION, and not as a slip in a local path."""
    match = _NAME.fullmatch(source)
    return match is not None and not Path(match[1]).exists() and not source.endswith(_FILE_ENDINGS)


def _fetch(source: str, patterns: list[str]) -> Path:
    from huggingface_hub import snapshot_download
    from huggingface_hub.errors import GatedRepoError, RepositoryNotFoundError, RevisionNotFoundError
    from huggingface_hub.utils.tqdm import disable_progress_bars

    name, _, revision = source.partition("@")
    if not sys.stderr.isatty():
        disable_progress_bars()
    try:
        return Path(snapshot_download(name, revision=revision or None, allow_patterns=patterns))
    except GatedRepoError:
        fix = "accept its terms on its page, and set HF_TOKEN"
    except (RepositoryNotFoundError, RevisionNotFoundError):
        fix = "check the path or name, and set HF_TOKEN for a private model"
    except Exception as error:  # each HTTP library that the client may use has errors of its own
        reason = (str(error).strip() or type(error).__name__).splitlines()[0]
        fix = f"check the path or name and the connection, or give a folder ({reason:.200})"
    raise SayhearError(f"{source}: no such model here, and the Hugging Face Hub did not give it; {fix}")


def download(source: str) -> Path:
    """The model's folder. Weights are fetched only for a model that can be read, and in one form only."""
    folder = _fetch(source, list(SETTINGS_FILES))
    if not (folder / CONFIG).is_file():
        raise SayhearError(
            f"{source}: has no {CONFIG}, so it is no transformers model; download its file and give that"
        )
    require_wav2vec2(read_json(folder / CONFIG), source)
    for stem, ending in (("model", "safetensors"), ("pytorch_model", "bin")):
        weights = [f"{stem}.{ending}", f"{stem}.{ending}.index.json", f"{stem}-*-of-*.{ending}"]
        folder = _fetch(source, [*weights, *HUB_PATTERNS])
        if weights_file(folder):
            break
    return folder
