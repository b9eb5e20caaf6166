"""The size of a WAV's data. libsndfile reads the lesser of what is stated and what is there, and reports neither."""

from __future__ import annotations

import re

from sayhear.audio.source import AudioError, AudioSource, DamagedAudio, Part, Window

_MAX_CHUNKS = 100
_MAX_SIZE = 0xFFFFFFFF
_HEADER_BYTES = 100  # some writers count the header into the size of the data
_PADDING_BYTES = 4096  # and some fill up the last block of a disk


def is_placeholder(size: int) -> bool:
    """Whether a size is what a writer states that cannot know it: 0, or about 2 GiB (sox, arecord) or 4 (FFmpeg)."""
    return size == 0 or 0x7EFF0000 <= size <= 0x80000100 or 0xFFFF0000 <= size <= _MAX_SIZE or size >= 1 << 62


def is_cut_short(stated_bytes: int, present_bytes: int) -> bool:
    return stated_bytes > present_bytes + _HEADER_BYTES and not is_placeholder(stated_bytes)


def _data_chunk(window: Window, start: int) -> tuple[int, int] | None:
    """Where the samples of the WAV at `start` begin, and their stated size."""
    position = start + 12
    for _ in range(_MAX_CHUNKS):
        head = window.peek(position, 8)
        size = int.from_bytes(head[4:], "little")
        if len(head) < 8:
            return None
        if head[:4] == b"data":
            return position + 8, size
        position += 8 + size + size % 2
    return None


def _is_metadata(window: Window, position: int) -> bool:
    head = window.peek(position, 8)
    is_chunk = re.match(rb"[\w ]{4}", head) and position + 8 + int.from_bytes(head[4:], "little") <= window.size_bytes
    return bool(is_chunk) or head.startswith((b"ID3", b"TAG", b"APETAGEX"))


def wav_parts(source: AudioSource, window: Window) -> list[Part]:
    """Each of the files that were joined. Data whose size was never filled in is made to run to the end."""
    parts, start = [], 0
    while data := _data_chunk(window, start):
        first, size = data
        present = window.size_bytes - first
        if size == present:
            break
        if is_cut_short(size, present):
            raise DamagedAudio(source, f"its header states {size:,} bytes of samples, and {present:,} are there")
        end = start + 8 + int.from_bytes(window.peek(start + 4, 4), "little")
        if end >= first and window.peek(end, 4) == b"RIFF":
            parts.append(Part(start, end - start))
            start = end
            continue
        # A recorder that was killed leaves the size that it last wrote.
        outgrown = present > size + _PADDING_BYTES and end <= first + size + 1
        unfinished = outgrown or (is_placeholder(size) and present > size)
        if unfinished and not _is_metadata(window, first + size + size % 2):
            if present > _MAX_SIZE:
                raise AudioError(f"{source}: is larger than a WAV can state (4 GiB); convert it to FLAC")
            window.corrections = dict.fromkeys([*range(start + 4, start + 8), *range(first - 4, first)], 0xFF)
        break
    return [*parts, Part(start, window.size_bytes - start)]
