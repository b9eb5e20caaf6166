"""Coqui's JSON, which may hold `Infinity` and comments."""

from __future__ import annotations

import json
import os
import re
from pathlib import Path
from typing import Any

from sayhear.base.errors import SayhearError
from sayhear.base.yaml_config import decode

_STRING_OR_COMMENT = re.compile(r'("(?:[^"\\\n]|\\.)*")|//[^\n]*|/\*.*?\*/', re.DOTALL)
_STRING_OR_LAST_COMMA = re.compile(r'("(?:[^"\\\n]|\\.)*")|,(?=\s*[\]}])')


def looks_like_json(text: str) -> bool:
    """Whether this opens with a quoted key in braces, as YAML seldom does."""
    return re.match(r'\s*\{\s*"', _STRING_OR_COMMENT.sub(lambda match: match[1] or "", text[:10_000])) is not None


def parse_json(text: str, source: object) -> Any:
    try:
        try:
            return json.loads(text)
        except json.JSONDecodeError:
            for pattern in (_STRING_OR_COMMENT, _STRING_OR_LAST_COMMA):
                text = pattern.sub(lambda match: match[1] or "\n" * match[0].count("\n"), text)
            return json.loads(text)
    except json.JSONDecodeError as error:
        raise SayhearError(
            f"{source}:{error.lineno}: not valid JSON ({error.msg}); check the commas, brackets and quotes there"
        ) from None
    except (RecursionError, ValueError):
        raise SayhearError(f"{source}: is nested too deeply or holds too long a number; give a plain config") from None


def read_json(path: Path) -> Any:
    return parse_json(decode(path.read_bytes(), path), path)


def find_file(written: str, folder: Path) -> Path | None:
    """A file that a config names. It has often moved since, with the config, into `folder`."""
    places = (Path(written), folder / written, folder / re.split(r"[/\\]", written)[-1])
    return next((place for place in places if os.path.isfile(place)), None)  # noqa: PTH113, as that never raises
