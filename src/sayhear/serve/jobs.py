"""The life of a request that computes: a place in the queue, its body, then its answer while the client waits."""

from __future__ import annotations

from abc import ABC, abstractmethod
from contextlib import AsyncExitStack
from typing import Generic, TypeVar

from starlette.requests import Request
from starlette.types import Receive, Scope, Send

from sayhear.serve.catalog import Catalog
from sayhear.serve.settings import Limits
from sayhear.serve.work import Places, race

Body = TypeVar("Body")


async def _until_gone(receive: Receive) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass


class JobRoute(ABC, Generic[Body]):
    def __init__(self, catalog: Catalog, limits: Limits, places: Places) -> None:
        self._catalog, self._limits, self._places = catalog, limits, places

    @abstractmethod
    async def read(self, request: Request, resources: AsyncExitStack) -> Body: ...

    @abstractmethod
    async def answer(self, request: Request, body: Body, send: Send) -> None: ...

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async with AsyncExitStack() as resources:
            resources.enter_context(self._places.take())
            body = await self.read(request := Request(scope, receive), resources)
            await race(self.answer(request, body, send), _until_gone(receive))
