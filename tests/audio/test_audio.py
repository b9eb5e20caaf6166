import contextlib
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st

from sayhear.audio import AudioError, audio_seconds, lossless_bytes, read_audio, read_channels, resample, write_audio
from sayhear.base.errors import SayhearError

RATE = 16000


def chirp(seconds, rate=RATE):
    time = np.arange(round(seconds * rate)) / rate
    return (0.4 * np.sin(2 * np.pi * (200 + 20 * time) * time)).astype(np.float32)


def error_of(found, expected):
    return np.sqrt(np.mean((found - expected) ** 2))


def encode(path, samples, container, codec, options=None, quality=None):
    av = pytest.importorskip("av")
    with av.open(str(path), "w", format=container, options=options) as output:
        stream = output.add_stream(codec, rate=RATE, layout="mono", options=quality)
        frame = av.AudioFrame.from_ndarray(samples[None], format="flt", layout="mono")
        frame.sample_rate, frame.pts = RATE, 0
        output.mux([*stream.encode(frame), *stream.encode(None)])
    return path


@pytest.mark.parametrize(
    ("container", "encoding"),
    [
        *(("WAV", encoding) for encoding in ("PCM_U8", "PCM_16", "PCM_24", "DOUBLE", "ULAW")),
        *(("FLAC", "PCM_24"), ("MP3", None), ("OGG", "VORBIS"), ("OGG", "OPUS"), ("NIST", "PCM_16")),
    ],
)
@pytest.mark.parametrize("name", ["clip.mp3", "clip.raw"])
def test_formats_are_told_by_content(tmp_path, container, encoding, name):
    soundfile.write(tmp_path / name, chirp(3), RATE, encoding, format=container)
    samples, rate = read_audio(tmp_path / name)
    assert (rate, samples.dtype, audio_seconds(tmp_path / name)) == (RATE, np.float32, 3)
    assert error_of(samples, chirp(3)) < 0.03
    part, _ = read_audio(tmp_path / name, offset=2, seconds=0.5)
    assert error_of(part, samples[32000:40000]) < 0.01


def test_channels_and_rates(tmp_path):
    left = chirp(1, 44100)
    soundfile.write(tmp_path / "a.wav", np.stack([left, 0 * left], 1), 44100, "FLOAT")
    assert error_of(read_audio(tmp_path / "a.wav", RATE)[0], chirp(1) / 2) < 1e-3
    np.testing.assert_array_equal(read_audio(tmp_path / "a.wav", channel=0)[0], left)
    with pytest.raises(AudioError, match="no channel 2"):
        read_audio(tmp_path / "a.wav", channel=2)
    assert len(resample(left, 44100, 8000)) == 8000


@pytest.mark.parametrize("size", [0, 0x7FFF0000, 0x7FFFF000, 0x7FFFFFFF, 0x80000000, 0xFFFFFFFF, 3200])
def test_a_wav_written_through_a_pipe(tmp_path, size):
    soundfile.write(tmp_path / "a.wav", chirp(1), RATE)
    content = bytearray((tmp_path / "a.wav").read_bytes())
    content[4:8] = content[40:44] = size.to_bytes(4, "little")
    (tmp_path / "a.wav").write_bytes(content)
    assert error_of(read_audio(tmp_path / "a.wav")[0], chirp(1)) < 1e-4


def test_a_flac_written_through_a_pipe(tmp_path):
    soundfile.write(tmp_path / "a.flac", chirp(1), RATE)
    content = bytearray((tmp_path / "a.flac").read_bytes())
    content[22:26] = bytes(4)
    (tmp_path / "a.flac").write_bytes(content)
    assert audio_seconds(tmp_path / "a.flac") == 1
    assert error_of(read_audio(tmp_path / "a.flac", offset=0.5)[0], chirp(1)[8000:]) < 1e-4


def test_joined_mp3s_are_read_to_the_end_and_quietly(tmp_path, capfd):
    soundfile.write(tmp_path / "a.mp3", chirp(1), RATE)
    (tmp_path / "b.mp3").write_bytes((tmp_path / "a.mp3").read_bytes() * 3)
    assert len(read_audio(tmp_path / "b.mp3")[0]) / RATE == audio_seconds(tmp_path / "b.mp3") == 3
    assert sys.platform != "linux" or not capfd.readouterr().err


@pytest.mark.parametrize("loud_first", [True, False])
def test_an_mp3_of_varying_bit_rate_that_does_not_state_its_length(tmp_path, loud_first):
    noise = np.random.default_rng(0).uniform(-0.5, 0.5, RATE).astype(np.float32)
    samples = np.concatenate([noise, np.zeros(3 * RATE, np.float32)])[:: 1 if loud_first else -1].copy()
    path = encode(tmp_path / "a.mp3", samples, "mp3", "libmp3lame", {"write_xing": "0"}, {"abr": "1"})
    assert len(read_audio(path)[0]) / RATE == pytest.approx(4, abs=0.15)
    assert audio_seconds(path) == pytest.approx(4, abs=0.15)


@pytest.mark.parametrize(("container", "codec"), [("ipod", "aac"), ("matroska", "flac"), ("adts", "aac")])
def test_media_containers(tmp_path, container, codec):
    path = encode(tmp_path / "a.wav", chirp(13), container, codec)
    samples, _ = read_audio(path)
    assert len(samples) / RATE == audio_seconds(path) == pytest.approx(13, abs=0.15)
    for offset in (1, 12):
        part, _ = read_audio(path, offset=offset, seconds=0.5)
        assert error_of(part, samples[offset * RATE :][:8000]) < 0.01


def test_a_missing_extra_is_named(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "av", None)
    (tmp_path / "a.m4a").write_bytes(b"\0\0\0\x18ftypM4A " + bytes(100))
    with pytest.raises(AudioError, match=r'pip install "\.\[media\]"'):
        read_audio(tmp_path / "a.m4a")


@pytest.mark.parametrize(
    "script", ["ffconcat version 1.0\nfile real.wav\n", "#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\nreal.wav\n"]
)
def test_playlists_are_not_followed(tmp_path, monkeypatch, script):
    monkeypatch.chdir(tmp_path)
    write_audio("real.wav", chirp(1), RATE)
    (tmp_path / "list.m4a").write_text(script)
    with pytest.raises(AudioError, match="playlist"):
        read_audio("list.m4a")
    monkeypatch.setattr("sayhear.audio.decoders._NOT_AUDIO", {})
    with pytest.raises(AudioError):
        read_audio("list.m4a")


def test_each_fault_has_its_kind(tmp_path):
    soundfile.write(tmp_path / "nan.wav", np.full(10, np.nan), RATE, "FLOAT")
    soundfile.write(tmp_path / "none.wav", np.zeros(0), RATE)
    (tmp_path / "zero.wav").touch()
    (tmp_path / "text.au").write_text("not audio at all " * 100)
    kinds = {"nan.wav": "non-finite", "none.wav": "empty", "zero.wav": "empty", "text.au": "unreadable"}
    for name, kind in (kinds | {"gone.wav": "missing", ".": "unreadable"}).items():
        with pytest.raises(AudioError) as error:
            read_audio(tmp_path / name)
        assert error.value.kind == f"{kind}-audio"


@pytest.mark.parametrize("suffix", [".wav", ".flac", ".mp3", ".ogg"])
@given(place=st.integers(0, 600), noise=st.binary(min_size=1, max_size=8), keep=st.integers(1, 5000))
def test_damaged_audio_is_read_or_refused(tmp_path, suffix, place, noise, keep):
    write_audio(path := tmp_path / f"a{suffix}", chirp(0.2), RATE)
    content = path.read_bytes()
    path.write_bytes((content[:place] + noise + content[place + len(noise) :])[:keep])
    with contextlib.suppress(AudioError):
        assert np.isfinite(read_audio(path, 8000)[0]).all()


def test_threads_get_the_same_samples(tmp_path):
    write_audio(tmp_path / "a.mp3", chirp(1), RATE)
    with ThreadPoolExecutor(4) as pool:
        assert len({samples.tobytes() for samples, _ in pool.map(read_audio, [tmp_path / "a.mp3"] * 16)}) == 1


def test_writing_clips_at_full_scale_and_refuses_unknown_formats(tmp_path):
    write_audio(tmp_path / "a.flac", np.array([2, -2, 0.5], np.float32), RATE)
    assert read_audio(tmp_path / "a.flac")[0].tolist() == [32767 / 32768, -1, 0.5]
    with pytest.raises(SayhearError, match=r"\.wav"):
        write_audio(tmp_path / "a.xyz", chirp(1), RATE)


@given(bits=st.sampled_from([8, 16, 24, 31]), channels=st.integers(1, 9), gain=st.sampled_from([1, 2]))
def test_lossless_bytes_are_lossless(tmp_path, bits, channels, gain):
    scale = 1 << bits - 1
    samples = (np.random.default_rng(0).integers(-scale, scale, (99, channels)) * gain / scale).astype(np.float32)
    (tmp_path / "a").write_bytes(lossless_bytes(samples, RATE)[0])
    np.testing.assert_array_equal(read_channels(tmp_path / "a")[0], samples)


def test_shorten_inside_sphere(tmp_path):
    pytest.importorskip("av")

    def rice(value, bits):
        return "0" * (value >> bits) + "1" + format(value % (1 << bits), f"0{bits}b")

    values = (chirp(0.256) * 32768).astype(int)
    # Sample type, channels, block size, and no predictor, running mean or skipped bytes.
    bits = "".join(rice(9, 2) + rice(field, 9) for field in (5, 1, 256, 0, 0, 0))
    for block in values.reshape(-1, 256).tolist():
        bits += rice(0, 2) + rice(13, 3) + "".join(rice(2 * v if v >= 0 else ~v * 2 + 1, 14) for v in block)
    bits += rice(4, 2)
    bits += "0" * (-len(bits) % 32)
    header = (
        "NIST_1A\n   1024\nsample_count -i 4096\nsample_n_bytes -i 2\nchannel_count -i 1\nsample_rate -i 16000\n"
        "sample_byte_format -s2 01\nsample_coding -s26 pcm,embedded-shorten-v2.00\nend_head\n"
    )
    (tmp_path / "a.wv1").write_bytes(header.ljust(1024).encode() + b"ajkg\2" + int(bits, 2).to_bytes(len(bits) // 8))
    np.testing.assert_array_equal(read_audio(tmp_path / "a.wv1")[0], values / 32768)
