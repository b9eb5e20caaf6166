"""Noticing that a corpus's audio has changed under the same names."""

from __future__ import annotations

import hashlib
import zlib

import numpy as np

from sayhear.audio import AudioError, AudioSource
from sayhear.data.corpus import Corpus

_MAX_CLIPS_READ, _SAMPLED_CLIPS = 20_000, 1000
_BLOCK_BYTES, _MAX_BLOCKS = 1 << 16, 64


def _file_checksum(source: AudioSource) -> int:
    """Of all of a file of up to 4 MB, and of blocks that are spread over a larger one."""
    try:
        with source.open() as file:
            checksum, stride = file.size_bytes % 2**32, max(_BLOCK_BYTES, file.size_bytes // _MAX_BLOCKS)
            for position in range(0, file.size_bytes, stride):
                checksum = zlib.crc32(file.peek(position, _BLOCK_BYTES), checksum)
    except AudioError:  # loading the clip reports that
        return 0
    return checksum


def audio_checksum(corpus: Corpus) -> str:
    """A hash of the clips' files, or of an even sample of them in a large corpus. Names and times play no part."""
    count = len(corpus) if len(corpus) <= _MAX_CLIPS_READ else _SAMPLED_CLIPS
    rows = np.linspace(0, len(corpus), count, endpoint=False).astype(int)
    sources = dict.fromkeys(corpus[row].source for row in rows.tolist())
    return hashlib.sha256(np.array(list(map(_file_checksum, sources)), "<u4").tobytes()).hexdigest()
