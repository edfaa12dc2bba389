"""The checks that every request passes, and the headers that every response gets."""

from collections import deque

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from agent_rooms import clock
from agent_rooms.common.times import MINUTE
from agent_rooms.web.addresses import Addresses

_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    ),
    "Cache-Control": "no-store",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class RateLimit:
    def __init__(self, per_minute: int) -> None:
        self._times = deque[int](maxlen=per_minute)

    def admits_one(self) -> bool:
        if len(self._times) == self._times.maxlen and clock.awake() - self._times[0] < MINUTE:
            return False
        self._times.append(clock.awake())
        return True


def guarded(app: ASGIApp, addresses: Addresses) -> ASGIApp:
    """Checking `Host` stops a site that points its own name at 127.0.0.1."""

    def objection(headers: Headers) -> str:
        if headers.get("host", "").lower() not in addresses.hosts:
            return "This is not the page's address. Behind a tunnel, give its address as --url."
        if headers.get("origin", addresses.local) not in addresses.origins:
            return "Requests from other sites are refused."
        return ""

    async def handle(scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        if scope["type"] == "http" and (why := objection(Headers(scope=scope))):
            await PlainTextResponse(why, 403)(scope, receive, send_with_headers)
        else:
            await app(scope, receive, send_with_headers)

    return handle
