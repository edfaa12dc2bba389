"""The bridge shares rooms with other machines through a NATS JetStream server.

Read `bridge.py` first, then `room.py`. The NATS client is an optional extra, so call `require_nats`
before importing a module that uses it.
"""

import shlex
import sys
from importlib.util import find_spec

from agent_rooms.common.errors import UserError


def require_nats() -> None:
    if not find_spec("nats"):
        raise UserError(
            "The NATS client is not installed. In the clone, run scripts/install --nats, or "
            f"{shlex.quote(sys.executable)} -m pip install '.[nats]'"
        )
