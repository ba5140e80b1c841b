"""Personalizer's routes, at the root and under /loops/{domain}."""

import re
from typing import TypeVar

from aiohttp import web
from aiohttp.typedefs import Handler

from gesa.decoding import forms
from gesa.decoding.envelopes import parse
from gesa.decoding.limits import check_size
from gesa.messages.base import Message
from gesa.messages.personalizer import DEFAULT_DOMAIN
from gesa.personalizer.loop import Loop, RankRequest, RewardRequest
from gesa.web.api import BOUND_SCOPE, CLIENT, json_response

M = TypeVar("M", bound=Message)

_OURS = re.compile(r"(/loops/[^/]+)?/+personalizer/")


def error_response(request: web.Request, status: int, message: str) -> web.Response | None:
    """In Personalizer's shape, if the request was for it."""
    if not _OURS.match(request.path):
        return None
    code = "InternalServerError" if status >= 500 else "ResourceNotFound" if status == 404 else "BadRequest"
    return json_response({"error": {"code": code, "message": message}}, 400 if status in (413, 422) else status)


async def rank(request: web.Request) -> web.Response:
    """POST …/rank."""
    asked = await _read(request, RankRequest)
    return json_response(await request.app[CLIENT].run(lambda _: _loop(request).rank(asked)), 201)


async def reward(request: web.Request) -> web.Response:
    """POST …/events/{id}/reward."""
    given = await _read(request, RewardRequest)
    await request.app[CLIENT].run(lambda _: _loop(request).reward(request.match_info["id"], given))
    return web.Response(status=204)


async def activate(request: web.Request) -> web.Response:
    """POST …/events/{id}/activate."""
    await request.app[CLIENT].run(lambda _: _loop(request).activate(request.match_info["id"]))
    return web.Response(status=204)


_HANDLERS: dict[str, Handler] = {"rank": rank, "events/{id:.+}/reward": reward, "events/{id:.+}/activate": activate}

# Clients append to an endpoint that may end with a slash.
routes = [
    web.post(f"{root}{slash}/personalizer/v1.0/{path}", handler)
    for root in ("", "/loops/{domain}")
    for slash in ("", "/")
    for path, handler in _HANDLERS.items()
]


def _loop(request: web.Request) -> Loop:
    domain = request.match_info.get("domain", DEFAULT_DOMAIN)
    return Loop(request.app[CLIENT].blocking, request[BOUND_SCOPE] or "", domain)


async def _read(request: web.Request, kind: type[M]) -> M:
    body, limits = await request.read(), request.app[CLIENT].blocking.settings.limits
    check_size("the request", len(body), limits.event_bytes, "bytes")
    return forms.read(parse(forms.respell(body, kind), limits.nesting), kind)
