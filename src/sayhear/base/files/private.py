"""Keeping the names of the user's folders, and so often the user's own, out of files that get passed on."""

from __future__ import annotations

import re
from pathlib import PureWindowsPath

_WORD_START = r"""(?<![^\s'"(\[{=,])"""
_ROOT = r"(?:[A-Za-z]:[/\\]+|\\\\|file:///|(?:[a-z]+:)?/(?![/\s]))"  # a drive, a share, or / perhaps after `ark:`
# A folder's name may hold spaces, so it runs to the next slash, unless a clause or a file's name ends first.
_PATH_END = r"""(?:[:;'"]|\.\w{1,5}(?::\d+)?,?)\s"""
_FOLDER = rf"""(?:(?!{_PATH_END})[^/\\\n]){{1,255}}(?<![\s'"(\[{{=,:])[/\\]+"""
_LAST_NAME = r"""(?=[^\s:;,'")])"""
_FOLDERS = re.compile(f"{_WORD_START}{_ROOT}(?:{_FOLDER})+{_LAST_NAME}")


def file_name_if_absolute(path: str) -> str:
    """By the rules of Windows, which take in those of POSIX: a listing or a run may come from either."""
    return PureWindowsPath(path).name if PureWindowsPath(path).root else path


def without_folders(message: str) -> str:
    """`message` with each absolute path in it cut down to its last name."""
    return _FOLDERS.sub("", message)
