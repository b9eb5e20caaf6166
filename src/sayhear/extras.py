"""Libraries that only some installations have."""

from __future__ import annotations

import importlib
from typing import Any

from sayhear.errors import SayhearError


def kaldi_library(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except ImportError:
        raise SayhearError(f"Kaldi's features and graphs need {name}; install sayhear with the extra [kaldi]") from None
