"""`sayhear serve`."""

from __future__ import annotations

import json
import math
import os
from argparse import ArgumentParser, Namespace

from sayhear.base import console
from sayhear.base.errors import SayhearError, flag, library
from sayhear.cli.options import MODEL, add_device, add_graph, add_search, add_voice, decoding_of
from sayhear.serve.settings import KEY_VARIABLE, Limits

SUMMARY = "serve models over OpenAI's audio API, a WebSocket and a web page"

_LIMITS = {
    "max_upload_mb": (float, "the largest upload"),
    "max_audio_seconds": (float, "the longest recording, live stream or speech"),
    "max_characters": (int, "the longest text to speak"),
    "max_requests": (int, "requests that upload, wait or compute at once"),
    "max_streams": (int, "live streams at once"),
    "idle_seconds": (float, "how long a client may send or read nothing"),
}


def declare(parser: ArgumentParser) -> None:
    parser.add_argument("models", nargs="+", metavar="MODEL", help=f"{MODEL}; NAME=MODEL gives it a name")
    parser.add_argument("--port", type=int, default=8000, metavar="N", help="0 takes a free one (default: 8000)")
    parser.add_argument(
        "--host", default="127.0.0.1", metavar="ADDRESS", help="(default: 127.0.0.1, this machine only)"
    )
    add_device(parser)
    add_voice(parser)
    parser.add_argument("--lexicon", metavar="FILE", help="pronunciations, on top of a voice's own")
    access = parser.add_argument_group("access")
    access.add_argument("--api-key", metavar="KEY", help=f"what clients must send (default: ${KEY_VARIABLE}, or none)")
    access.add_argument("--no-api-key", action="store_true", help="serve other machines even without a key")
    repeated = "; may be repeated"
    access.add_argument("--allow-host", action="append", metavar="NAME", help=f"answer to this name too{repeated}")
    access.add_argument("--allow-origin", action="append", metavar="URL", help=f"let this site's pages call{repeated}")
    limits = parser.add_argument_group("limits")
    for name, (kind, meaning) in _LIMITS.items():
        usual = getattr(Limits, name)
        limits.add_argument(flag(name), type=kind, default=usual, metavar="N", help=f"{meaning} (default: {usual})")
    add_search(parser)
    add_graph(parser)


def _limits(options: Namespace) -> Limits:
    values = {name: getattr(options, name) for name in _LIMITS}
    for name, value in values.items():
        if not 0 < value < math.inf:
            raise SayhearError(f"{flag(name)}: is {value:g}; give a number above 0")
    return Limits(**values)


def run(options: Namespace) -> int:
    from sayhear.serve.address import access_for, listen, resolve, url_of

    for name in ("starlette", "uvicorn", "websockets", "python_multipart"):
        library(name, "serve", "Serving")
    limits, address = _limits(options), resolve(options.host)
    key = os.environ.get(KEY_VARIABLE) if options.api_key is None else options.api_key
    hosts, origins = options.allow_host or (), options.allow_origin or ()
    access = access_for(options.host, address, key, options.no_api_key, hosts, origins)
    with listen(address, options.port) as listener:
        from sayhear.commands.load import LoadOptions
        from sayhear.serve import server
        from sayhear.serve.catalog import load_catalog

        given = LoadOptions(options.vocoder, options.lexicon, options.graph, decoding_of(options), lm=options.lm)
        catalog, url = load_catalog(options.models, options.device, given, options.speaker), url_of(listener)

        def ready() -> None:
            facts = {"url": url, "port": listener.getsockname()[1], "models": list(catalog.models)}
            print(json.dumps(facts) if options.json else url, flush=True)
            console.say(f"Serving {', '.join(catalog.models)}. Open that address, or give OpenAI's clients {url}/v1.")

        server.run(server.make_server(catalog, limits, access), listener, ready)
    return 0
