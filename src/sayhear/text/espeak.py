"""The espeak-ng synthesiser that the `espeakng-loader` wheel ships, called through its C interface."""

from __future__ import annotations

import atexit
import ctypes
import functools
import os
import shutil
import tempfile
import threading
from pathlib import Path
from typing import Any

import espeakng_loader
import numpy as np
import numpy.typing as npt

from sayhear.base.errors import SayhearError, suggest

_SYNCHRONOUS, _DO_NOT_EXIT, _BY_CHARACTER, _UTF8 = 2, 0x8000, 1, 1
_RATE, _PITCH = 1, 3
_IPA_PARTED_BY_UNDERSCORES = ord("_") << 8 | 2
_WITHOUT_DICTIONARY = (b"fo", b"kaa", b"xex")  # some wheels list these, but lack their rules
_LONGEST_PATH_BYTES = 140  # the library keeps its data's path in a small fixed buffer
_Callback = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.POINTER(ctypes.c_short), ctypes.c_int, ctypes.c_void_p)


class _Voice(ctypes.Structure):
    """The start of the library's description of a voice."""

    _fields_ = (("name", ctypes.c_char_p), ("languages", ctypes.c_void_p), ("identifier", ctypes.c_char_p))


def _data_path() -> bytes:
    path = Path(espeakng_loader.get_data_path())
    if len(os.fsencode(path)) > _LONGEST_PATH_BYTES:
        scratch = tempfile.mkdtemp(prefix="espeak")
        atexit.register(shutil.rmtree, scratch, ignore_errors=True)
        path = Path(shutil.copytree(path, Path(scratch, path.name)))
    return os.fsencode(path)


class Espeak:
    """The library has one global state, so `espeak()` gives the one of these. Threads may share it."""

    def __init__(self) -> None:
        self._library = ctypes.CDLL(espeakng_loader.get_library_path())
        self.sample_rate: int = self._library.espeak_Initialize(_SYNCHRONOUS, 0, _data_path(), _DO_NOT_EXIT)
        if self.sample_rate <= 0:
            raise SayhearError("espeak-ng could not load its data; reinstall the package espeakng-loader")
        self._chunks: list[bytes] = []
        self._callback = _Callback(self._collect)
        self._library.espeak_SetSynthCallback(self._callback)
        self._library.espeak_Info.restype = self._library.espeak_TextToPhonemes.restype = ctypes.c_char_p
        self._library.espeak_ListVoices.restype = ctypes.POINTER(ctypes.POINTER(_Voice))
        self.version: str = self._library.espeak_Info(None).decode()
        self._lock, self._voice = threading.Lock(), b""

    @functools.cached_property
    def languages(self) -> dict[str, bytes]:
        """The voice that serves each language code best."""
        offers, data = [], espeakng_loader.get_data_path()
        with self._lock:
            for entry in self._library.espeak_ListVoices(None):
                if not entry:
                    break
                address = entry.contents.languages  # pairs of a rank in one byte and a name, until a rank of 0
                while rank := ctypes.string_at(address, 1)[0]:
                    code = ctypes.string_at(address + 1)
                    if code not in _WITHOUT_DICTIONARY or Path(data, f"{code.decode()}_dict").exists():
                        offers.append((rank, code.decode().lower(), entry.contents.identifier))
                    address += len(code) + 2
        return {code: voice for _, code, voice in sorted(offers, key=lambda offer: offer[0])[::-1]}

    def _select(self, voice: bytes) -> None:
        if voice != self._voice:
            self._voice = b""
            if self._library.espeak_SetVoiceByName(voice):
                name = voice.decode()
                raise SayhearError(f"espeak-ng has no voice '{name}'; reinstall the package espeakng-loader")
            self._voice = voice

    def phonemes(self, text: str, language: str) -> list[str]:
        """Each clause in IPA, with `_` between phonemes and a tag such as `(en)` where the language changes."""
        if language not in self.languages:
            raise SayhearError(f"espeak-ng has no language '{language}'; {suggest(language, self.languages)}")
        content = ctypes.create_string_buffer(text.replace("\0", " ").encode(errors="ignore"))
        rest, clauses = ctypes.c_void_p(ctypes.addressof(content)), []
        with self._lock:
            self._select(self.languages[language])
            while rest:
                clauses.append(
                    self._library.espeak_TextToPhonemes(ctypes.byref(rest), _UTF8, _IPA_PARTED_BY_UNDERSCORES)
                )
        return [clause.decode(errors="replace") for clause in clauses if clause]

    def _collect(self, samples: Any, count: int, events: Any) -> int:
        if count > 0:
            self._chunks.append(ctypes.string_at(samples, 2 * count))
        return 0

    def speak(self, text: str, voice: str, words_per_minute: int, pitch: int) -> npt.NDArray[np.float32]:
        """`voice` is a language with an optional variant, such as "en-us+f3". `pitch` runs from 0 to 99."""
        encoded = text.encode() + b"\0"
        with self._lock:
            self._voice = b""  # speaking changes the voice's state, so it is loaded afresh before and after
            self._select(voice.encode())
            self._voice = b""
            self._library.espeak_SetParameter(_RATE, words_per_minute, 0)
            self._library.espeak_SetParameter(_PITCH, pitch, 0)
            self._chunks.clear()
            self._library.espeak_Synth(encoded, ctypes.c_size_t(len(encoded)), 0, _BY_CHARACTER, 0, _UTF8, None, None)
            return (np.frombuffer(b"".join(self._chunks), np.int16) / 32768).astype(np.float32)


@functools.cache
def espeak() -> Espeak:
    return Espeak()
