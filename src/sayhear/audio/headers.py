"""The few header fields that libsndfile trusts although writers leave them wrong."""

from __future__ import annotations

import re

from sayhear.audio.source import Window

_KILOBITS = {
    True: (0, 32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320, 0),
    False: (0, 8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160, 0),
}
_MAX_CHUNKS = 100


def mend_streamed_wav(window: Window) -> bool:
    """Make the data of a WAV whose writer never filled in its size run to the end of the file."""
    position = 12
    for _ in range(_MAX_CHUNKS):
        head = window.peek(position, 16)
        size = int.from_bytes(head[4:8], "little")
        if len(head) < 16:
            return False
        if head[:4] == b"data":
            rest = window.size_bytes - position - 16
            chunk_follows = re.match(rb"[\w ]{4}", head[8:12]) and int.from_bytes(head[12:], "little") <= rest
            if size or chunk_follows:
                return False
            window.corrections = dict.fromkeys([*range(4, 8), *range(position + 4, position + 8)], 0xFF)
            return True
        position += 8 + size + size % 2
    return False


def id3_bytes(head: bytes) -> int:
    """The size of the ID3 tag that `head` starts with."""
    if not head.startswith(b"ID3") or len(head) < 10:
        return 0
    return 10 + sum((byte & 0x7F) << shift for byte, shift in zip(head[6:10], (21, 14, 7, 0), strict=True))


def _mp3_frame(head: bytes) -> tuple[int, int] | None:
    """The bytes and samples of the layer III frame that `head` starts."""
    if len(head) < 4 or head[0] != 0xFF or head[1] & 0xE6 != 0xE2:
        return None
    version = head[1] >> 3 & 3
    kilobits = _KILOBITS[version == 3][head[2] >> 4]
    rate = (44100, 48000, 32000, 0)[head[2] >> 2 & 3] // (4, 1, 2, 1)[version]
    if not kilobits or not rate or version == 1:
        return None
    samples = 1152 if version == 3 else 576
    return samples * 125 * kilobits // rate + (head[2] >> 1 & 1), samples


def coded_frame(head: bytes) -> tuple[int, tuple[int, int]] | None:
    """The bytes of the MP3 or ADTS AAC frame that six bytes start, and the fields that a stream's frames share."""
    if frame := _mp3_frame(head):
        return frame[0], (head[1], head[2] & 0x0C)
    if len(head) < 6 or head[0] != 0xFF or head[1] & 0xF6 != 0xF0 or head[2] >> 2 & 15 > 12:
        return None
    size = int.from_bytes(head[3:6], "big") >> 5 & 0x1FFF
    return (size, (head[1], head[2])) if size > 7 else None


def mp3_uncounted_samples(window: Window) -> int | None:
    """The samples in an MP3's frames, or None where its header accounts for the whole file.

    Without such a header libsndfile guesses the length from the first frame, and stops reading there.
    """
    position = id3_bytes(window.peek(0, 10))
    head = window.peek(position, 64)
    if tag := re.search(rb"(?:Xing|Info)\0\0\0[\x03\x07\x0b\x0f]....(....)", head, re.DOTALL):
        end = position + int.from_bytes(tag[1], "big")
        if not _mp3_frame(window.peek(end + id3_bytes(window.peek(end, 10)), 4)):
            return None
    total = 0
    while True:
        head = window.peek(position, 10)
        if frame := _mp3_frame(head):
            position, total = position + frame[0], total + frame[1]
        elif skipped := id3_bytes(head):
            position += skipped
        else:
            return total
