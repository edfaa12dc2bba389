"""The routes. The page's own files hold no data, and all else needs a paired browser's token."""

import mimetypes
from functools import partial
from pathlib import Path
from typing import TypeVar

import trio
from attrs import frozen
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from agent_rooms.clock import now
from agent_rooms.common import frames
from agent_rooms.common.convert import load, load_typed
from agent_rooms.common.errors import UserError, explain
from agent_rooms.common.text import MAX_TEXT
from agent_rooms.frontend.snapshot import Snapshot
from agent_rooms.hub.hub_client import HubClient
from agent_rooms.web.actions import Actions, Form
from agent_rooms.web.guard import RateLimit
from agent_rooms.web.live import Live
from agent_rooms.web.pairing import Pairings
from agent_rooms.web.prompts import Prompts
from agent_rooms.web.stream import ViewStream
from agent_rooms.web.views import Scene

T = TypeVar("T")

# Enough for the longest message, even if each character takes a six-byte escape.
MAX_BODY = 256 * 1024
_BODY_SECONDS = 30
# A proxy may keep the stream of a phone that sleeps, so a new stream ends the oldest one.
MAX_STREAMS = 16
REQUESTS_A_MINUTE, FAILURES_A_MINUTE = 600, 30
# These are read now, since an upgrade may replace them while this process runs.
_FILES = {file.name: file.read_bytes() for file in (Path(__file__).parent / "static").iterdir()}


@frozen
class _Pairing:
    secret: str


@frozen
class _Query:
    view: str
    room: str = ""
    position: int = 0


class Routes:
    def __init__(self, hub: HubClient, live: Live, pairings: Pairings, prompts: Prompts) -> None:
        self._base, self._live, self._pairings, self._prompts = hub.base, live, pairings, prompts
        self._actions = Actions(hub, prompts)
        # These are separate, so that a stranger's requests cannot lock the user out.
        self._requests, self._failures = map(RateLimit, (REQUESTS_A_MINUTE, FAILURES_A_MINUTE))
        self._streams: list[ViewStream] = []

    def application(self) -> Starlette:
        routes = [
            Route("/api/pair", self._pair, methods=["POST"]),
            Route("/api/act", self._act, methods=["POST"]),
            Route("/api/events", self._events),
            Route("/{name:path}", _file),
        ]
        errors = (HTTPException, UserError, OSError, ClientDisconnect)
        return Starlette(routes=routes, exception_handlers=dict.fromkeys(errors, _refusal))

    async def _pair(self, request: Request) -> Response:
        try:
            token = self._pairings.pair((await _body(request, _Pairing)).secret)
        except UserError as error:
            raise self._failure(str(error)) from None
        return JSONResponse({"token": token})

    async def _act(self, request: Request) -> Response:
        may_answer = self._pairings.is_of_this_run(self._token_of(request))
        form = await _body(request, Form)
        try:
            said = await self._actions.run(form, may_answer=may_answer)
        finally:
            if form.action != "forecast":
                await self._live.refresh()
        return JSONResponse({"said": said.strip()})

    async def _events(self, request: Request) -> Response:
        token, query = self._token_of(request), load_typed(_Query, dict(request.query_params))
        opened_at = now()

        def scene_of(snapshot: Snapshot) -> Scene:
            return Scene(
                base=self._base,
                snapshot=snapshot,
                problem=self._live.problem,
                prompts=dict(self._prompts.open),
                may_answer=self._pairings.is_of_this_run(token),
                view=query.view,
                room=query.room,
                position=query.position,
                opened_at=opened_at,
            )

        stream = ViewStream(self._live, scene_of, partial(self._pairings.is_paired, token))
        self._streams = [*(s for s in self._streams if not s.scope.cancel_called), stream]
        if len(self._streams) > MAX_STREAMS:
            self._streams[0].scope.cancel()
        return stream

    def _token_of(self, request: Request) -> str:
        """A cookie would not do, since a browser sends it to every port of the host."""
        token = request.headers.get("authorization", "").removeprefix("Bearer ")
        if not self._pairings.is_paired(token):
            raise self._failure("This browser is not paired.")
        if not self._requests.admits_one():
            raise HTTPException(429, "There have been too many requests. Wait a minute.")
        return token

    def _failure(self, why: str) -> HTTPException:
        if self._failures.admits_one():
            return HTTPException(401, why)
        return HTTPException(429, "Too many requests have been refused. Wait a minute.")


async def _file(request: Request) -> Response:
    name = request.path_params["name"] or "index.html"
    if name not in _FILES:
        raise HTTPException(404, "There is no such page.")
    return Response(_FILES[name], media_type=mimetypes.guess_type(name)[0])


async def _body(request: Request, kind: type[T]) -> T:
    """Read a long body to its end too, or the browser would report only a broken connection."""
    body = bytearray()
    with trio.move_on_after(_BODY_SECONDS) as deadline:
        async for chunk in request.stream():
            body += chunk[: MAX_BODY + 1 - len(body)]
    if deadline.cancelled_caught:
        raise HTTPException(408, "The request took too long to arrive. Try again.")
    if len(body) > MAX_BODY:
        raise HTTPException(413, f"The text is too long. The limit is {MAX_TEXT:,} characters.")
    return load(kind, frames.decode(bytes(body)))


async def _refusal(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        return JSONResponse({"error": error.detail}, error.status_code)
    why = explain(error) if isinstance(error, UserError | OSError) else "The connection closed."
    return JSONResponse({"error": why}, 400)
