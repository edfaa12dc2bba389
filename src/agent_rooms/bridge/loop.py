"""Lets trio code call the NATS client, which needs asyncio, by running its loop in a thread."""

import asyncio
import threading
from collections.abc import Callable, Coroutine
from contextlib import suppress
from functools import cache, wraps
from typing import Any, ParamSpec, TypeVar

import trio
from nats import errors
from nats.js.errors import APIError

from agent_rooms.common.errors import UserError
from agent_rooms.common.text import one_line

P = ParamSpec("P")
T = TypeVar("T")

NO_SERVER = "no server could be reached; check the URL, and that nats-server -js is running"


class NoAnswer(TimeoutError):
    def __init__(self, seconds: float) -> None:
        super().__init__(f"the server did not answer within {seconds:g} s")


@cache
def _loop() -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, daemon=True).start()
    return loop


def on_loop(work: Callable[P, Coroutine[Any, Any, T]]) -> Callable[P, Coroutine[Any, Any, T]]:
    """Make an asyncio coroutine callable from trio. Network errors become `UserError`."""

    @wraps(work)
    async def call(*args: P.args, **kwargs: P.kwargs) -> T:
        done, token = trio.Event(), trio.lowlevel.current_trio_token()

        def tell(_: object) -> None:
            with suppress(trio.RunFinishedError):
                token.run_sync_soon(done.set)

        async def attempt() -> T | UserError:
            """Return errors: asyncio would log one that is raised after the caller is cancelled."""
            try:
                return await work(*args, **kwargs)
            except UserError as error:
                return error
            except (errors.Error, OSError, asyncio.CancelledError) as error:
                return UserError(cause(error))

        future = asyncio.run_coroutine_threadsafe(attempt(), _loop())
        future.add_done_callback(tell)
        try:
            await done.wait()
        finally:
            future.cancel()
        if isinstance(result := future.result(), UserError):
            raise result
        return result

    return call


def cause(error: BaseException) -> str:
    """Describe an error for the user, with the fix if one is known."""
    if isinstance(error, errors.SecureConnWantedError):
        return "the server does not offer TLS"
    if isinstance(error, TimeoutError) and not isinstance(error, NoAnswer):
        return "the server did not answer in time"
    if isinstance(error, errors.NoServersError):
        return NO_SERVER
    if isinstance(error, APIError):
        off = "JetStream is off; start the server with -js"
        return f"the server refused: {one_line(error.description)}" if error.description else off
    if "authorization violation" in str(error).lower():
        return "the server refused the token or the credentials, or needs one of them"
    return one_line(str(error).removeprefix("nats: ")) or "the connection was closed"
