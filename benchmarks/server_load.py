"""Many clients at once against `sayhear serve`, some of which leave or send rubbish. Linux only.

    python benchmarks/server_load.py RECOGNISER VOICE MANIFEST [--live MODEL] [--clients 20] [--rounds 60]

Every answer is compared with a direct call's, and every refusal with the status that it should have. The server's
resident memory is read throughout. The exit status is 1 if anything was wrong.
"""

import argparse
import io
import itertools
import json
import os
import random
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.request import urlopen

import numpy as np
import openai
import soundfile
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

import sayhear
from sayhear.data.readers import read_corpus

RATE, CLIPS, TEXTS, PARTS = 16000, 24, 6, 10
LIMITS = {"max-upload-mb": 4, "max-audio-seconds": 600, "max-requests": 12, "max-streams": 6}


def encoded(samples, container="WAV"):
    soundfile.write(file := io.BytesIO(), samples, RATE, format=container)
    return file.getvalue()


class Truth:
    """What is sent, with what direct calls give for it."""

    def __init__(self, recogniser, live, voice, manifest):
        corpus, (asr, streaming, speaker) = read_corpus(manifest), map(sayhear.load, (recogniser, live, voice))
        rows = [corpus[row] for row in range(min(CLIPS, len(corpus)))]
        clips = [(row.load(RATE) * 32767).astype(np.int16) for row in rows]
        self.files = [(encoded(clip), asr.transcribe(clip, RATE).text) for clip in clips]
        joined = np.resize(np.concatenate(clips), 70 * RATE)
        self.long = encoded(joined), asr.transcribe(joined, RATE).text
        self.streams = []
        for clip in clips:
            (stream := streaming.stream(RATE)).feed(clip)
            self.streams.append((clip.tobytes(), stream.finish().text))
        texts = [row.text.lower() for row in rows[:TEXTS]]
        self.speech = [
            (text, speaker.speak(text, speaker=next(iter(speaker.speakers), None)).samples) for text in texts
        ]
        self.silence = encoded(np.zeros((LIMITS["max-audio-seconds"] + 60) * RATE, np.int16), "FLAC")


class Client:
    """Each action returns whether it got what it should."""

    def __init__(self, port, truth, seed):
        self.port, self.truth, self.random = port, truth, random.Random(seed)
        self.api = openai.OpenAI(base_url=f"http://127.0.0.1:{port}/v1", api_key="none", max_retries=0)

    def _text(self, content):
        return self.api.audio.transcriptions.create(model="asr", file=("clip.wav", content)).text

    def _refused(self, status, call):
        try:
            call()
        except openai.RateLimitError:
            raise
        except openai.APIStatusError as error:
            return error.status_code == status and bool(error.body["message"])
        return False

    def _leave(self, content, seconds=0.0):
        with socket.create_connection(("127.0.0.1", self.port)) as connection, suppress(ConnectionError):
            connection.sendall(content)
            time.sleep(seconds)
        return True

    def _request(self, content):
        body = b'--b\r\nContent-Disposition: form-data; name="file"; filename="a"\r\n\r\n%s\r\n--b--\r\n' % content
        head = b"POST /v1/audio/transcriptions HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n" % len(body)
        return head + b"Content-Type: multipart/form-data; boundary=b\r\n\r\n" + body

    def _live(self, messages):
        """The last message, or None if the server is full."""
        with connect(f"ws://127.0.0.1:{self.port}/v1/live?model=live&sample_rate={RATE}", proxy=None) as stream:
            last = json.loads(stream.recv())
            if last["type"] == "error" and last["error"]["code"] == "server_busy":
                return None
            with suppress(ConnectionClosed):
                for message in messages:
                    stream.send(message)
                if isinstance(messages[-1], bytes):
                    stream.socket.shutdown(socket.SHUT_RDWR)
                while True:
                    last = json.loads(stream.recv())
        return last

    def clip(self):
        content, text = self.random.choice(self.truth.files)
        return self._text(content) == text

    def long_recording(self):
        return self._text(self.truth.long[0]) == self.truth.long[1]

    def speech(self):
        text, samples = self.random.choice(self.truth.speech)
        content = self.api.audio.speech.create(model="tts-1", voice="alloy", input=text, response_format="wav").content
        heard = soundfile.read(io.BytesIO(content))[0]
        return len(heard) == len(samples) and np.abs(heard - samples).max() < 1e-3

    def live(self):
        content, text = self.random.choice(self.truth.streams)
        size = self.random.randrange(500, 9000)
        last = self._live([*(content[at : at + size] for at in range(0, len(content), size)), '{"type": "finish"}'])
        return last and last == {"type": "done", "text": text}

    def live_rubbish(self):
        last = self._live([self.random.randbytes(3200), "hello"])
        return last and last["type"] == "error"

    def leave_live(self):
        return self._live([self.random.choice(self.truth.streams)[0]]) and True

    def leave_uploading(self):
        return self._leave(self._request(self.truth.long[0])[: self.random.randrange(2_000_000)])

    def leave_waiting(self):
        return self._leave(self._request(self.truth.long[0]), self.random.uniform(0, 0.3))

    def no_http(self):
        return self._leave(self.random.randbytes(5000))

    def no_audio(self):
        return self._refused(400, lambda: self._text(b"RIFF" + self.random.randbytes(50_000)))

    def no_json(self):
        return self._refused(400, lambda: self.api.post("/audio/speech", body=[1, 2], cast_to=object))

    def too_large(self):
        return self._refused(413, lambda: self._text(bytes(LIMITS["max-upload-mb"] * 1_100_000)))

    def too_long(self):
        return self._refused(413, lambda: self._text(self.truth.silence))

    def too_much_text(self):
        return self._refused(413, lambda: self.api.audio.speech.create(model="tts-1", voice="alloy", input="a " * 3000))

    def act(self):
        """One action's outcomes, as it is tried again for as long as the server is busy."""
        shares = {self.clip: 16, self.long_recording: 0.5, self.speech: 5, self.live: 6}
        faults = [self.live_rubbish, self.leave_live, self.leave_uploading, self.leave_waiting, self.no_http]
        faults += [self.no_audio, self.no_json, self.too_large, self.too_long, self.too_much_text]
        [action] = self.random.choices([*shares, *faults], [*shares.values(), *[1.2] * len(faults)])
        while (outcome := self._outcome(action)) == "busy":
            yield action.__name__, outcome
            time.sleep(self.random.uniform(0.1, 0.5))
        yield action.__name__, outcome

    def _outcome(self, action):
        try:
            return {True: "right", False: "wrong", None: "busy"}[action()]
        except openai.RateLimitError as error:
            return "busy" if "retry-after" in error.response.headers else "wrong"
        except Exception as error:
            return f"wrong ({error!r:.100})"


@contextmanager
def server(models, scratch):
    limits = [f"--{name}={value}" for name, value in LIMITS.items()]
    command = [sys.executable, "-m", "sayhear", "serve", *models, "--port", "0", "--json", *limits]
    environment = {name: value for name, value in os.environ.items() if name != "SAYHEAR_API_KEY"} | {"TMPDIR": scratch}
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=environment) as process:
        try:
            yield process, json.loads(process.stdout.readline())["port"]
        finally:
            process.terminate()


def health(port):
    with urlopen(f"http://127.0.0.1:{port}/health") as response:
        return json.load(response)


def reading(pid, port):
    """Resident megabytes, and the milliseconds that the health route takes."""
    started = time.perf_counter()
    health(port)
    taken = 1000 * (time.perf_counter() - started)
    return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 1e6, taken


def drained(port):
    for _ in range(600):
        if (state := health(port))["requests"] == state["streams"] == 0:
            return True
        time.sleep(0.1)
    return False


def measure(recogniser, voice, manifest, live=None, clients=20, rounds=60):
    truth, done, outcomes = Truth(recogniser, live or recogniser, voice, manifest), threading.Event(), []
    models, total = [f"asr={recogniser}", f"live={live or recogniser}", f"voice={voice}"], clients * rounds
    with tempfile.TemporaryDirectory() as scratch, server(models, scratch) as (process, port):
        readings, turns, started = [(0, *reading(process.pid, port))], itertools.count(), time.perf_counter()

        finished = []

        def watch():
            while not done.wait(0.1):
                readings.append((len(finished), *reading(process.pid, port)))

        def client(seed):
            own = Client(port, truth, seed)
            with own.api:
                while next(turns) < total:
                    outcomes.extend(own.act())
                    finished.append(seed)

        with ThreadPoolExecutor(clients + 1) as threads:
            watching = threads.submit(watch)
            try:
                list(threads.map(client, range(clients)))
            finally:
                done.set()
            watching.result()
        seconds, idle = time.perf_counter() - started, drained(port)
        left = [path.name for path in Path(scratch).glob("sayhear-*")]
        megabytes_after = reading(process.pid, port)[0]
    counts, megabytes, waits = np.array(readings).T
    parts = [megabytes[np.minimum(counts * PARTS // total, PARTS - 1) == part] for part in range(PARTS)]
    return {
        "seconds": round(seconds),
        "outcomes": dict(Counter(outcome for _, outcome in outcomes)),
        "by_action": dict(sorted(Counter(f"{action}: {outcome}" for action, outcome in outcomes).items())),
        "megabytes_before_and_after": [round(megabytes[0]), round(megabytes_after)],
        "median_megabytes_by_tenth": [round(float(np.median(part))) for part in parts if len(part)],
        "peak_megabytes_by_tenth": [round(float(part.max())) for part in parts if len(part)],
        "health_median_and_99th_ms": np.percentile(waits, [50, 99]).round(1).tolist(),
        "clean": idle and not left and process.returncode == 0,  # no place is held, no file is left, and it stops
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in ("recogniser", "voice", "manifest"):
        parser.add_argument(name)
    parser.add_argument("--live", help="the model for live streams (default: the recogniser)")
    parser.add_argument("--clients", type=int, default=20)
    parser.add_argument("--rounds", type=int, default=60, help="actions for each client")
    print(json.dumps(result := measure(**vars(parser.parse_args())), indent=2))
    sys.exit(not result["clean"] or bool(result["outcomes"].keys() - {"right", "busy"}))
