"""Creates the stream and the bucket on the server, and raises their replica count.

Existing ones keep their other settings, so that the server's operator can choose them.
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
# The retention of a stream or a bucket that the bridge creates.
MAX_AGE = 7 * times.DAY

# Sizes in MiB, for an account that requires every stream to have one.
_MIB = {STREAM: 64, BUCKET_STREAM: 4}
# JetStream's error codes.
_SIZE_REQUIRED = 10113
_NO_SPACE = (10002, 10047, 10122)
_TOO_FEW_NODES = (10005, 10023, 10074)


async def find_or_make(js: JetStreamContext, name: str, replicas: int) -> api.StreamConfig:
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
    """Raise a stream's replicas through the raw API: the library would drop unknown settings."""

    async def ask(verb: str, body: bytes = b"") -> dict[str, Any]:
        reply = await client.request(f"$JS.API.STREAM.{verb}.{name}", body, timeout)
        answer: dict[str, Any] = json.loads(reply.data)
        if "error" in answer:
            raise _cannot_replicate(name, replicas, APIError(**answer["error"]))
        return answer

    info = await ask("INFO")
    if info["config"]["num_replicas"] >= replicas:
        return
    # Some standalone servers accept the change, but still keep one copy.
    if not info.get("cluster", {}).get("name"):
        raise UserError(f"{name} cannot have {replicas} replicas: the server is not in a cluster")
    await ask("UPDATE", json.dumps(info["config"] | {"num_replicas": replicas}).encode())


def _cannot_replicate(name: str, replicas: int, error: APIError) -> UserError:
    remedy = f"; that takes a cluster with {replicas} nodes up, or give a lower --replicas"
    return UserError(
        f"{name} cannot have {replicas} replicas: {cause(error)}"
        + (remedy if error.err_code in _TOO_FEW_NODES else "")
    )
