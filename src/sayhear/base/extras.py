"""Libraries that only some installations have."""

from __future__ import annotations

import importlib
from typing import Any

from sayhear.base.errors import SayhearError


def install_command(extra: str) -> str:
    """By path, as a package of this name in an index may be a stranger's."""
    return f'run `pip install ".[{extra}]"` in sayhear\'s source folder'


def library(name: str, extra: str, purpose: str) -> Any:
    """The module, or an error that says how to get it. `purpose` is what needs it, such as "Serving"."""
    try:
        return importlib.import_module(name)
    except ImportError:
        raise SayhearError(f"{purpose} needs {name}; {install_command(extra)}") from None


def kaldi_library(name: str) -> Any:
    return library(name, "kaldi", "Work with Kaldi's features and graphs")
