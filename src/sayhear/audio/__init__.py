"""Reading, resampling and writing audio. Formats are recognised by content, never by a file's name."""

from sayhear.audio.decoders import open_audio
from sayhear.audio.reading import audio_seconds, read_audio, read_channels, resample, to_mono
from sayhear.audio.source import DEFAULT_SELECTION, AudioError, AudioSource, DamagedAudio, Decoder, Samples, Selection
from sayhear.audio.writing import audio_writer, lossless_bytes, write_audio

__all__ = [
    "DEFAULT_SELECTION",
    "AudioError",
    "AudioSource",
    "DamagedAudio",
    "Decoder",
    "Samples",
    "Selection",
    "audio_seconds",
    "audio_writer",
    "lossless_bytes",
    "open_audio",
    "read_audio",
    "read_channels",
    "resample",
    "to_mono",
    "write_audio",
]
