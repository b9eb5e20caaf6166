"""The WebSocket gives what a direct stream gives, and ends clearly whatever the client does."""

import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tones
from serving import FINISH, encoded, messages

from sayhear.audio import resample
from sayhear.audio.writing import as_int16

SAMPLES = as_int16(tones.say("abc d ca db " * 3))


def heard(server, query, *sent):
    with server.live(query) as stream:
        for message in sent:
            stream.send(message)
        return messages(stream), stream.close_code


def test_streams_side_by_side_equal_direct_ones(server, direct):
    def compare(case):
        model, rate, encoding, channels, size = case
        samples = resample(tones.say("abc d ca db " * 3, size), tones.RATE, rate)
        samples = as_int16(samples) if encoding == "s16" else samples
        content = np.repeat(samples, channels).tobytes()
        query = f"model={model}&sample_rate={rate}&encoding={encoding}&channels={channels}&end_silence_ms=60"
        chunks = [content[start : start + size] for start in range(0, len(content), size)]
        (ready, *middle, done), code = heard(server, query, *chunks, FINISH)
        stream = getattr(direct, model).stream(rate, end_silence_ms=60)
        results = [stream.feed(samples), stream.finish()]
        assert (ready["type"], ready["exact"], code) == ("ready", model == "exact", 1000)
        assert done == {"type": "done", "text": results[-1].text}
        finals = [(event["text"], event["words"][0]["start"]) for event in middle if event["type"] == "final"]
        assert finals == [(final.text, final.words[0].start) for result in results for final in result.ended] != []

    cases = [("tones", 16000, "s16", 1, 3201), ("tones", 44100, "f32", 2, 50_001), ("tones", 16000, "s16", 1, 500_000)]
    with ThreadPoolExecutor(6) as threads:
        list(threads.map(compare, [*cases, *(("exact", 2000, "s16", 1, size) for size in (77, 400, 999))]))


def test_partial_text_comes_before_the_audio_ends(server):
    with server.live() as stream:
        stream.send(SAMPLES.tobytes())
        assert [json.loads(stream.recv(60))["type"] for _ in range(2)] == ["ready", "partial"]
    server.until_holding(streams=0)


@pytest.mark.parametrize(
    ("query", "sent", "status", "code"),
    [
        ("model=other", [], 404, "model_not_found"),
        ("model=duo", [], 400, "wrong_model"),
        ("sample_rate=5", [], 400, "invalid_value"),
        ("encoding=mp3", [], 400, "invalid_value"),
        ("look_ahead_ms=7", [], 400, "invalid_value"),
        ("", ["[" * 5000], 400, "invalid_message"),
        ("", [encoded(SAMPLES)], 400, "invalid_audio"),
        ("", [b"\0\0\0", FINISH], 400, "invalid_audio"),
        ("encoding=f32", [np.float32([0, np.nan]).tobytes()], 400, "invalid_audio"),
    ],
)
def test_mistakes_end_with_an_error_and_its_status(server, query, sent, status, code):
    with server.live(query) as stream:
        for message in sent:
            stream.send(message)
        assert (messages(stream)[-1]["error"]["code"], stream.close_code) == (code, 4000 + status)


def test_a_message_over_the_size_limit_closes_the_stream(server):
    with server.live() as stream:
        stream.send(SAMPLES.tobytes())
        stream.socket.sendall(b"\x82\xff" + (1 << 30).to_bytes(8, "big"))  # a frame's header that announces a gigabyte
        messages(stream)
    assert stream.close_code == 1009
    server.until_holding(streams=0)


@pytest.mark.parametrize(
    ("limits", "samples", "code"), [({"max_audio_seconds": 1}, 16000, 4413), ({"idle_seconds": 1}, None, 4408)]
)
def test_the_words_so_far_come_before_a_limit_ends_it(serve, direct, limits, samples, code):
    (*_, final, error), closed = heard(serve(**limits), "", SAMPLES.tobytes())
    (stream := direct.tones.stream()).feed(SAMPLES[:samples])
    assert (final["text"], error["type"], closed) == (stream.finish().ended[-1].text, "error", code)


def test_a_full_server_refuses_until_a_stream_leaves(serve):
    server = serve(max_streams=1)
    with server.live():
        server.until_holding(streams=1)
        assert heard(server, "")[1] == 4429
    server.until_holding(streams=0)
    assert heard(server, "", FINISH)[1] == 1000
