"""Telling a file that sayhear wrote, and that nobody has changed since, from every other file.

The mark is a digest of the file. A writer whose format has room for a comment puts `BLANK_MARK` there, and `seal`
fills it in. Other files carry the mark in an extended attribute, where the file system has those.
"""

from __future__ import annotations

import hashlib
import os
import re
import sys
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

BLANK_MARK = "sayhear:" + "0" * 20  # as long as an MP3's ID3v1 comment may be
_MARK = re.compile(rb"sayhear:[0-9a-f]{20}")
_ATTRIBUTE = "user.sayhear.mark"
_EDGE_BYTES = 1 << 14  # a mark lies this near to the start or the end


def _ogg_checksum(page: bytes) -> bytes:
    value = 0
    for byte in page:
        value ^= byte << 24
        for _ in range(8):
            value = (value << 1) ^ (0x104C11DB7 if value >> 31 else 0)
    return value.to_bytes(4, "little")


def _with_mark(edge: bytes, mark: bytes) -> bytes:
    """`edge` with another mark in place of its own. In Ogg, the page that holds it gets a new checksum."""
    position = next(_MARK.finditer(edge)).start()
    changed = bytearray(_MARK.sub(mark, edge, count=1))
    if edge.startswith(b"OggS"):
        page = edge.rfind(b"OggS", 0, position)
        body = page + 27 + edge[page + 26]
        end = body + sum(edge[page + 27 : body])
        changed[page + 22 : page + 26] = bytes(4)
        changed[page + 22 : page + 26] = _ogg_checksum(bytes(changed[page:end]))
    return bytes(changed)


def _marked_edge(file: BinaryIO) -> tuple[int, bytes] | None:
    """The offset and the bytes of whichever end of the file holds a mark."""
    for offset in (0, max(file.seek(0, os.SEEK_END) - _EDGE_BYTES, 0)):
        file.seek(offset)
        if _MARK.search(edge := file.read(_EDGE_BYTES)):
            return offset, edge
    return None


def _digest(file: BinaryIO, offset: int = 0, edge: bytes = b"") -> bytes:
    """The mark of the file as it would be with `edge` at `offset`."""
    digest = hashlib.sha256()
    file.seek(0)
    while block := file.read(min(offset - file.tell(), 1 << 20)):
        digest.update(block)
    digest.update(edge)
    file.seek(offset + len(edge))
    while block := file.read(1 << 20):
        digest.update(block)
    return f"sayhear:{digest.hexdigest()[:20]}".encode()


def seal(path: Path) -> None:
    """Mark a file that has just been written."""
    with path.open("r+b") as file:
        if (found := _marked_edge(file)) and BLANK_MARK.encode() in found[1]:
            offset, edge = found
            sealed = _with_mark(edge, _digest(file))
            file.seek(offset)
            file.write(sealed)
        elif sys.platform == "linux":
            with suppress(OSError):  # unmarked, the file counts as the user's, which is the safe side
                os.setxattr(path, _ATTRIBUTE, _digest(file))


def is_sealed(path: Path) -> bool:
    """Whether the file is, byte for byte, as `seal` left it."""
    with suppress(OSError), path.open("rb") as file:
        if found := _marked_edge(file):
            offset, edge = found
            if _with_mark(edge, _digest(file, offset, _with_mark(edge, BLANK_MARK.encode()))) == edge:
                return True
        if sys.platform == "linux":
            return os.getxattr(path, _ATTRIBUTE) == _digest(file)
    return False
