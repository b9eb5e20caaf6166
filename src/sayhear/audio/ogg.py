"""The links of a chained Ogg file. libsndfile reads only the first, and FFmpeg fails where the rate changes."""

from __future__ import annotations

import struct
import zlib

from sayhear.audio.source import AudioSource, DamagedAudio, Part, Window

_PAGE_HEADER = struct.Struct("<4sxBqIIIB")
_FIRST_PAGE, _LAST_PAGE = 2, 4
_PAGE_START = b"OggS\0"
_REVERSED_BITS = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))


def _checksum(page: bytes) -> int:
    """Ogg's CRC is zlib's with the bits in reverse order, and without its inversions."""
    content = (page[:22] + bytes(4) + page[26:]).translate(_REVERSED_BITS)
    return int(f"{zlib.crc32(content, 0xFFFFFFFF) ^ 0xFFFFFFFF:032b}"[::-1], 2)


def is_multiplexed(window: Window) -> bool:
    """Whether a second stream, such as a picture or another sound track, begins beside the first."""
    second = window.find(_PAGE_START, 1)
    return second is not None and window.peek(second + 5, 1) == bytes([_FIRST_PAGE])


def ogg_parts(source: AudioSource, window: Window) -> list[Part]:
    """Each link, with its pages checked. The last may lack its end mark, which many live recorders never write."""
    parts: list[Part] = []
    next_page: dict[int, int | None] = {}  # for each stream that has not ended
    position, previous_flags = 0, 0
    while position < window.size_bytes:
        head = window.peek(position, _PAGE_HEADER.size + 255)
        if parts and not next_page and not head.startswith(b"OggS"):  # such as a tag
            if (found := window.find(_PAGE_START, position)) is None:
                break
            position = found
            continue
        _, flags, granule, stream, number, checksum, segments = _PAGE_HEADER.unpack_from(head.ljust(_PAGE_HEADER.size))
        size = _PAGE_HEADER.size + segments + sum(head[_PAGE_HEADER.size :][:segments])
        if len(page := window.peek(position, size)) < size or _checksum(page) != checksum:
            raise DamagedAudio(source, f"the Ogg page at byte {position:,} is not whole")
        if flags & _FIRST_PAGE and not previous_flags & _FIRST_PAGE:
            parts.append(Part(position, 0))
            next_page.clear()
        if not flags & _FIRST_PAGE and (not parts or next_page.get(stream) not in (None, number)):
            raise DamagedAudio(source, f"Ogg pages are missing before byte {position:,}")
        # A capture of a broadcast has the header pages, and then those from when it was joined.
        next_page[stream] = number + 1 if granule > 0 or next_page.get(stream) else None
        if flags & _LAST_PAGE:
            del next_page[stream]
        position, previous_flags = position + size, flags
        parts[-1] = Part(parts[-1].start_byte, position - parts[-1].start_byte)
    return parts
