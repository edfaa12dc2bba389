"""This module makes the stream and the bucket on the server, and gives them more replicas.

One that exists keeps its other settings, so whoever runs the server can choose them.
"""

import json
from typing import Any

from nats.aio.client import Client
from nats.js import JetStreamContext, api
from nats.js.errors import APIError, NotFoundError

from agent_rooms.bridge.loop import cause
from agent_rooms.common import times
from agent_rooms.common.errors import UserError

STREAM = "AGENT_ROOMS"
SUBJECTS = "agent-rooms"
BUCKET = "agent-rooms"
BUCKET_STREAM = f"KV_{BUCKET}"
# How long a stream or a bucket that we make keeps its records.
MAX_AGE = 7 * times.DAY

# Their sizes in MiB, in an account that allows no stream without a size.
_MIB = {STREAM: 64, BUCKET_STREAM: 4}
# These are JetStream's error codes.
_SIZE_REQUIRED = 10113
_NO_SPACE = (10002, 10047, 10122)
_TOO_FEW_NODES = (10005, 10023, 10074)


async def find_or_make(js: JetStreamContext, name: str, replicas: int) -> api.StreamConfig:
    """Return the settings of `STREAM` or `BUCKET_STREAM`, after making it if it is missing."""
    try:
        return (await js.stream_info(name)).config
    except NotFoundError:
        await _make(js, name, replicas)
    return (await js.stream_info(name)).config


async def _make(js: JetStreamContext, name: str, replicas: int, size: int | None = None) -> None:
    age = MAX_AGE / times.SECOND
    try:
        if name == STREAM:
            await js.add_stream(
                name=STREAM,
                subjects=[f"{SUBJECTS}.>"],
                max_age=age,
                num_replicas=replicas,
                max_bytes=size,
            )
        else:
            await js.create_key_value(bucket=BUCKET, ttl=age, replicas=replicas, max_bytes=size)
    except APIError as error:
        if error.err_code == _SIZE_REQUIRED and not size:
            await _make(js, name, replicas, _MIB[name] * 2**20)
        elif error.err_code in _NO_SPACE and size:
            raise UserError(
                f"the account requires a size for {name}, and has no room for {_MIB[name]} MiB "
                f"({error.description}); raise its limit, or make a smaller one first, as "
                "docs/reference/nats.md shows"
            ) from None
        elif replicas > 1:
            raise _cannot_replicate(name, replicas, error) from None
        else:
            raise


async def replicate(client: Client, name: str, replicas: int, timeout: float) -> None:
    """Give a stream `replicas` replicas, unless it has that many or more.

    The settings go back as the server gave them. The library would drop those it does not know.
    """

    async def ask(verb: str, body: bytes = b"") -> dict[str, Any]:
        reply = await client.request(f"$JS.API.STREAM.{verb}.{name}", body, timeout)
        answer: dict[str, Any] = json.loads(reply.data)
        if "error" in answer:
            raise _cannot_replicate(name, replicas, APIError(**answer["error"]))
        return answer

    info = await ask("INFO")
    if info["config"]["num_replicas"] >= replicas:
        return
    # Some servers that stand alone accept the change, and go on keeping one copy.
    if not info.get("cluster", {}).get("name"):
        raise UserError(f"{name} cannot have {replicas} replicas: the server is not in a cluster")
    await ask("UPDATE", json.dumps(info["config"] | {"num_replicas": replicas}).encode())


def _cannot_replicate(name: str, replicas: int, error: APIError) -> UserError:
    remedy = f"; that takes a cluster with {replicas} nodes up, or give a lower --replicas"
    return UserError(
        f"{name} cannot have {replicas} replicas: {cause(error)}"
        + (remedy if error.err_code in _TOO_FEW_NODES else "")
    )
