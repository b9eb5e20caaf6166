"""The framing of WAV, Ogg, MP3, AIFF and MP4 files, which shows one that is cut short or that joins several.

Decoders report neither. They read what is there, and stop at the end of the first of several joined files.
"""

from __future__ import annotations

import re
import struct
import zlib
from typing import NamedTuple

from sayhear.audio.source import AudioError, AudioSource, DamagedAudio, Part, Window

# WAV. libsndfile reads the lesser of what is stated and what is there.

_MAX_CHUNKS = 100
_MAX_SIZE = 0xFFFFFFFF
_WAV_HEADER_BYTES = 100  # some writers count the header into the size of the data
_PADDING_BYTES = 4096  # and some fill up the last block of a disk


def is_placeholder(size: int) -> bool:
    """Whether a size is what a writer states that cannot know it: 0, or about 2 GiB (sox, arecord) or 4 (FFmpeg)."""
    return size == 0 or 0x7EFF0000 <= size <= 0x80000100 or 0xFFFF0000 <= size <= _MAX_SIZE or size >= 1 << 62


def is_cut_short(stated_bytes: int, present_bytes: int) -> bool:
    return stated_bytes > present_bytes + _WAV_HEADER_BYTES and not is_placeholder(stated_bytes)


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


# Ogg. libsndfile reads only the first link of a chain, and FFmpeg fails where the rate changes.

_PAGE_HEADER = struct.Struct("<4sxBqIIIB")
_FIRST_PAGE, _LAST_PAGE = 2, 4
_PAGE_START = b"OggS\0"
_REVERSED_BITS = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))


def _ogg_checksum(page: bytes) -> int:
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
        if len(page := window.peek(position, size)) < size or _ogg_checksum(page) != checksum:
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


# MP3. Decoders also stumble over the tags between joined files.

MOST_DELAY_SAMPLES = 2304
"""A decoder drops up to two frames of the encoder's delay."""

_KILOBITS = {
    True: (0, 32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320, 0),
    False: (0, 8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160, 0),
}
_TAGS = (b"ID3", b"TAG", b"APETAGEX", b"LYRICSBEGIN")
_ID3V1_BYTES = 128
_FRAME_OR_TAG = re.compile(rb"\xff[\xe2\xe3\xf2\xf3\xfa\xfb]|ID3[\x02-\x04]\0")
_LENGTH_HEADER = re.compile(rb"\0{7}(?:Xing|Info)\0\0\0[\x03\x07\x0b\x0f](....)(....)", re.DOTALL)
# FLAC is told at once, and the others may hold MP3 frames end to end.
_CONTAINER = re.compile(
    rb"fLaC|RIF[FX]|RF64|riff|FORM|caff|0&\xb2u|\0\0\x01\xba|....(?:ftyp|moov|mdat|wide|free)", re.DOTALL
)
_LONGEST_FRAME_BYTES = 1441
_MP3_HEAD_BYTES = 56  # reaches past the length header
_FRAMES_IN_A_ROW = 4  # fewer headers may line up by chance


class Mp3Frame(NamedTuple):
    size_bytes: int
    samples: int
    format: tuple[int, int, bool]
    """What all frames of a stream share: the version, the rate, and whether they are mono."""


def id3_bytes(head: bytes) -> int:
    """The size of the ID3v2 tag that `head` starts with."""
    if not head.startswith(b"ID3") or len(head) < 10:
        return 0
    return 10 + sum((byte & 0x7F) << shift for byte, shift in zip(head[6:10], (21, 14, 7, 0), strict=True))


def mp3_frame(head: bytes) -> Mp3Frame | None:
    """The layer III frame that `head` starts."""
    if len(head) < 4 or head[0] != 0xFF or head[1] & 0xE6 != 0xE2:
        return None
    version = head[1] >> 3 & 3
    kilobits = _KILOBITS[version == 3][head[2] >> 4]
    rate = (44100, 48000, 32000, 0)[head[2] >> 2 & 3] // (4, 1, 2, 1)[version]
    if not kilobits or not rate or version == 1:
        return None
    samples = 1152 if version == 3 else 576
    return Mp3Frame(samples * 125 * kilobits // rate + (head[2] >> 1 & 1), samples, (version, rate, head[3] >= 0xC0))


def _stated_length(head: bytes) -> tuple[int, int] | None:
    """The frames and bytes of the stream, if `head` starts the frame that states them."""
    found = _LENGTH_HEADER.search(head)
    return (int.from_bytes(found[1]), int.from_bytes(found[2])) if found else None


def _starts_stream(window: Window, position: int) -> bool:
    formats = set()
    for _ in range(_FRAMES_IN_A_ROW):
        if not (frame := mp3_frame(window.peek(position, 4))):
            return False
        position += frame.size_bytes
        formats.add(frame.format[:2])
    return len(formats) == 1


def _next_stream(window: Window, position: int) -> int | None:
    """Where frames begin again. A tag is passed over whole, as its picture may look like anything."""
    for start, chunk in window.chunks(position):
        for found in _FRAME_OR_TAG.finditer(chunk):
            if (candidate := start + found.start()) >= position:
                if _starts_stream(window, candidate):
                    return candidate
                position = candidate + id3_bytes(window.peek(candidate, 10))
    return None


def _mp3_stream(source: AudioSource, window: Window, start: int) -> tuple[Part, bool]:
    """The frames of one format from `start`, and whether they are as many as their header states."""
    head = window.peek(start, _MP3_HEAD_BYTES)
    first, stated = mp3_frame(head), _stated_length(head)
    assert first
    end, frames = start + first.size_bytes, 1
    if stated:  # a frame that holds no sound, and whose channel mode may be any
        first = mp3_frame(window.peek(end, 4)) or first
    while (frame := mp3_frame(head := window.peek(end, _MP3_HEAD_BYTES))) and frame.format == first.format:
        if _stated_length(head):
            break
        end, frames = end + frame.size_bytes, frames + 1
    if stated and frames < stated[0]:
        raise DamagedAudio(source, f"its header states {stated[0]:,} MP3 frames, and they break off after {frames:,}")
    # Encoders differ on whether the count includes the header's own frame.
    complete = stated is not None and frames <= stated[0] + 1
    return Part(start, end - start, None if complete else frames * first.samples), complete


def may_be_mp3(window: Window) -> bool:
    """Whether frames begin after any tag and its padding, or as in a capture after the rest of a frame."""
    start = id3_bytes(window.peek(0, 10))
    head = window.peek(start, 12)
    if mp3_frame(head) or (start and head.startswith((b"\0\0\0\0", b"ID3"))):
        return True
    if _CONTAINER.match(head):
        return False
    candidates = _FRAME_OR_TAG.finditer(window.peek(start, _LONGEST_FRAME_BYTES + 2))
    return any(_starts_stream(window, start + found.start()) for found in candidates)


def matches_header(window: Window) -> bool:
    """Whether this is one MP3 of the size that it states, as most are."""
    start = id3_bytes(window.peek(0, 10))
    stated = _stated_length(window.peek(start, _MP3_HEAD_BYTES))
    return stated is not None and window.size_bytes - start - stated[1] in (0, _ID3V1_BYTES)


def mp3_parts(source: AudioSource, window: Window) -> list[Part]:
    """Each of the files that were joined, without its tags. There is none if these are not layer III frames."""
    parts: list[Part] = []
    start = _next_stream(window, 0)
    starts_cleanly = start == id3_bytes(window.peek(0, 10))
    while start is not None:
        part, complete = _mp3_stream(source, window, start)
        parts.append(part)
        end = part.start_byte + part.size_bytes
        start = _next_stream(window, end)
        if start not in (None, end) and not complete and not window.peek(end, 11).startswith(_TAGS):
            raise DamagedAudio(source, f"its MP3 frames break off at byte {end:,}")
    # A capture of a broadcast both starts and ends inside a frame, and some taggers overwrite the last one.
    tagged = window.peek(max(window.size_bytes - _ID3V1_BYTES, 0), 3) == b"TAG"
    if parts and parts[-1].start_byte + parts[-1].size_bytes > window.size_bytes:
        if starts_cleanly and not tagged:
            raise DamagedAudio(source, "it ends inside an MP3 frame")
        parts[-1] = parts[-1]._replace(size_bytes=window.size_bytes - parts[-1].start_byte)
    return parts


# AIFF and MP4.


def _has_second_mp4(window: Window) -> bool:
    position = 0
    for _ in range(_MAX_CHUNKS):
        head = window.peek(position, 16)
        if position and head[4:8] == b"ftyp":
            return True
        size = int.from_bytes(head[:4])
        if size == 1:  # the box is too large for 32 bits
            size = int.from_bytes(head[8:])
        if size < 8 or position + size >= window.size_bytes:
            break
        position += size
    return False


def refuse_joined_aiff_or_mp4(source: AudioSource, window: Window) -> None:
    """Decoders read only the first of several such files that were copied end to end."""
    head = window.peek(0, 8)
    if head.startswith(b"FORM"):
        end = 8 + int.from_bytes(head[4:])
        name, is_joined = "AIFF", b"FORM" in window.peek(end, 5)  # there may be a byte of padding
    else:
        name, is_joined = "MP4", head.endswith(b"ftyp") and _has_second_mp4(window)
    if is_joined:
        raise AudioError(
            f"{source}: is several {name} files copied end to end, which {name} does not allow; "
            "join them with: ffmpeg -i FIRST -i SECOND -filter_complex concat=v=0:a=1 joined.flac"
        )
