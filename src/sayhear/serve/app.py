"""The routes, put together."""

from __future__ import annotations

import base64
import hashlib
import re
from importlib import resources

from starlette.middleware.cors import CORSMiddleware
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response
from starlette.routing import BaseRoute, Match, Route, WebSocketRoute
from starlette.types import ASGIApp, Receive, Scope, Send

from sayhear.serve.catalog import Catalog
from sayhear.serve.guard import Guard
from sayhear.serve.live import Live
from sayhear.serve.replies import MODEL_HEADER, WARNING_HEADER, Refusal, json_response
from sayhear.serve.settings import Access, Limits
from sayhear.serve.speech import Speaking
from sayhear.serve.transcriptions import Transcriptions
from sayhear.serve.work import Places


def _page() -> Response:
    """One document, in which no script or style but its own may run, and which no other page may frame."""
    folder = resources.files("sayhear.serve") / "page"
    html, allowed = (folder / "index.html").read_text("utf-8"), {}
    for tag, name in (("style", "style.css"), ("script", "script.js")):
        content = (folder / name).read_text("utf-8")
        html = html.replace(f"</{tag}>", f"{content}</{tag}>")
        allowed[tag] = f"'sha256-{base64.b64encode(hashlib.sha256(content.encode()).digest()).decode()}'"
    policy = (
        f"default-src 'none'; style-src {allowed['style']}; script-src {allowed['script']} blob:; img-src data:; "
        "media-src blob:; connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    )
    return HTMLResponse(html, headers={"Content-Security-Policy": policy, "Cache-Control": "no-cache"})


def _router(routes: list[BaseRoute]) -> ASGIApp:
    """Starlette's own would answer a wrong path or method in plain text."""

    async def route(scope: Scope, receive: Receive, send: Send) -> None:
        scope = {**scope, "path": scope["path"].rstrip("/") or "/"}
        for candidate in routes:
            match, found = candidate.matches(scope)
            if match == Match.FULL:
                return await candidate.handle({**scope, **found}, receive, send)
            if match == Match.PARTIAL and isinstance(candidate, Route):
                methods = ", ".join(sorted(candidate.methods or ()))
                refusal = Refusal(405, "wrong_method", f"this route takes only {methods}")
                refusal.headers["Allow"] = methods
                raise refusal
        known = (re.sub(":path", "", getattr(own, "path", "")) for own in routes)
        raise Refusal(404, "unknown_route", f"there is no such route; there are {', '.join(known)} (a WebSocket)")

    return route


def routes_for(catalog: Catalog, limits: Limits) -> list[BaseRoute]:
    requests, streams = Places(limits.max_requests, "requests"), Places(limits.max_streams, "live streams")

    async def page(_: Request) -> Response:
        return _page()

    async def health(_: Request) -> Response:
        return json_response({"status": "ok", "requests": requests.taken, "streams": streams.taken})

    async def models(_: Request) -> Response:
        return json_response({"object": "list", "data": [catalog.entry(own) for own in catalog.models.values()]})

    async def model(request: Request) -> Response:
        return json_response(catalog.entry(catalog.find(request.path_params["id"])))

    return [
        Route("/", page),
        Route("/health", health),
        Route("/v1/models", models),
        Route("/v1/models/{id:path}", model),
        Route("/v1/audio/transcriptions", Transcriptions(catalog, limits, requests), methods=["POST"]),
        Route("/v1/audio/speech", Speaking(catalog, limits, requests), methods=["POST"]),
        WebSocketRoute("/v1/live", Live(catalog, limits, streams).serve),
    ]


def build_app(catalog: Catalog, limits: Limits, access: Access) -> ASGIApp:
    app = Guard(_router(routes_for(catalog, limits)), access, limits.idle_seconds)
    if not access.origins:
        return app
    shown = [MODEL_HEADER, WARNING_HEADER, "Retry-After"]
    return CORSMiddleware(app, sorted(access.origins), ["GET", "POST"], ["*"], expose_headers=shown)
