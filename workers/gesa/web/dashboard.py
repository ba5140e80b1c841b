"""The page, and the routes that only it uses. These may change in any release."""

import re
from collections.abc import Callable
from importlib.resources import files
from typing import Any

from aiohttp import web

from gesa.admin.overview import Overview
from gesa.errors import Refused
from gesa.messages.events import fold
from gesa.web.api import CLIENT, json_response, scope_asked

_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}

routes = web.RouteTableDef()


@routes.get("/", name="page")
@routes.get(r"/static/{name:[a-z]+\.(?:css|js|svg)}", name="static")
async def static(request: web.Request) -> web.Response:
    """The page and its assets."""
    file = files("gesa.web") / "static" / request.match_info.get("name", "index.html")
    if not file.is_file():
        raise web.HTTPNotFound
    return web.Response(body=file.read_bytes(), content_type=_TYPES[file.name.partition(".")[2]], charset="utf-8")


@routes.get("/dashboard/{view:domains|domain|episodes|conversations|timeline|rejects}")
async def view(request: web.Request) -> web.Response:
    """The data of one view, within the token's scope."""
    scope, query = scope_asked(request), request.query
    domain = fold(query.get("domain", ""))
    views: dict[str, Callable[[Overview], Any]] = {
        "domains": lambda overview: overview.domains(scope),
        "domain": lambda overview: overview.domain(scope or "", domain),
        "episodes": lambda overview: overview.episodes(
            scope or "", domain, query.get("state", ""), _cursor(query.get("before"))
        ),
        "conversations": lambda overview: overview.conversations(scope),
        "timeline": lambda overview: overview.timeline(scope or "", query.get("id", "")),
        "rejects": lambda overview: overview.rejects(scope),
    }
    return json_response(
        await request.app[CLIENT].run(lambda client: views[request.match_info["view"]](client.overview()))
    )


def _cursor(text: str | None) -> tuple[int, str]:
    if not text:
        return 2**63 - 1, ""
    if not (found := re.fullmatch(r"(-?\d{1,18}):(.*)", text, re.DOTALL | re.ASCII)):
        raise Refused("invalid", "before is not a position; expected the `next` of an earlier page")
    return int(found[1]), found[2]
