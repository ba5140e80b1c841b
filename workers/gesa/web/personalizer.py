"""Personalizer's routes, at the root and under /loops/{domain}."""

import asyncio
import re
from collections.abc import AsyncIterator
from typing import TypeVar

from aiohttp import web
from aiohttp.typedefs import Handler

from gesa.config.service import FOLLOW_SECONDS
from gesa.decoding import forms
from gesa.decoding.envelopes import parse
from gesa.decoding.limits import check_size
from gesa.messages.base import Message
from gesa.messages.events import fold
from gesa.messages.personalizer import DEFAULT_DOMAIN
from gesa.personalizer.loop import Loops, RankRequest, RewardRequest
from gesa.personalizer.storage import LoopStorage
from gesa.web.api import BOUND_SCOPE, CLIENT, json_response

M = TypeVar("M", bound=Message)

_OURS = re.compile(r"(/loops/[^/]+)?/+personalizer/")
_LOOPS = web.AppKey("loops", Loops)


async def keep_loops(app: web.Application) -> AsyncIterator[None]:
    """Makes the app's loops, and follows the stored settings for as long as it runs."""
    client = app[CLIENT].blocking
    storage = LoopStorage(client)
    app[_LOOPS] = Loops(client, storage)

    async def follow() -> None:
        while True:
            await asyncio.sleep(FOLLOW_SECONDS)
            await asyncio.to_thread(storage.follow_settings)

    await asyncio.to_thread(storage.follow_settings)
    following = asyncio.create_task(follow())
    yield
    following.cancel()


def error_response(request: web.Request, status: int, message: str) -> web.Response | None:
    """In Personalizer's shape, if the request was for it."""
    if not _OURS.match(request.path):
        return None
    code = "InternalServerError" if status >= 500 else "ResourceNotFound" if status == 404 else "BadRequest"
    return json_response({"error": {"code": code, "message": message}}, 400 if status in (413, 422) else status)


async def rank(request: web.Request) -> web.Response:
    """POST …/rank."""
    asked = await _read(request, RankRequest)
    scope, domain = _loop(request)
    ranked = await request.app[CLIENT].run(lambda _: request.app[_LOOPS].rank(scope, domain, asked), scope=scope)
    return json_response(ranked, 201)


async def reward(request: web.Request) -> web.Response:
    """POST …/events/{id}/reward."""
    given = await _read(request, RewardRequest)
    await request.app[CLIENT].run(
        lambda _: request.app[_LOOPS].reward(*_loop(request), request.match_info["id"], given)
    )
    return web.Response(status=204)


async def activate(request: web.Request) -> web.Response:
    """POST …/events/{id}/activate."""
    await request.app[CLIENT].run(lambda _: request.app[_LOOPS].activate(*_loop(request), request.match_info["id"]))
    return web.Response(status=204)


_HANDLERS: dict[str, Handler] = {"rank": rank, "events/{id:.+}/reward": reward, "events/{id:.+}/activate": activate}

# Clients append to an endpoint that may end with a slash.
routes = [
    web.post(f"{root}{slash}/personalizer/v1.0/{path}", handler)
    for root in ("", "/loops/{domain}")
    for slash in ("", "/")
    for path, handler in _HANDLERS.items()
]


def _loop(request: web.Request) -> tuple[str, str]:
    """Returns the scope and the domain."""
    return request[BOUND_SCOPE] or "", fold(request.match_info.get("domain", DEFAULT_DOMAIN))


async def _read(request: web.Request, kind: type[M]) -> M:
    body, limits = await request.read(), request.app[CLIENT].blocking.settings.limits
    check_size("the request", len(body), limits.event_bytes, "bytes")
    return forms.read(parse(forms.respell(body, kind), limits.nesting), kind)
