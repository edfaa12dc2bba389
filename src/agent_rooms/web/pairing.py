"""Pairing exchanges a one-time secret for a browser's token.

Each pairing is an empty file in `web/pairings/`, named by the token's hash. So it lasts over a
restart, and deleting the file ends it at once. A secret is kept only in memory.
"""

import hashlib
import secrets

from agent_rooms.clock import now
from agent_rooms.common.errors import UserError
from agent_rooms.common.times import MINUTE
from agent_rooms.store.base import Base, names_in

LASTS = 10 * MINUTE
_REMEDY = "For a new one, press Enter in the terminal of agent-rooms web."


def _hashed(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def forget_all(base: Base) -> int:
    """End every pairing, and return how many there were."""
    names = names_in(base.web / "pairings")
    for name in names:
        base.delete(base.web / "pairings" / name)
    return len(names)


class Pairings:
    def __init__(self, base: Base) -> None:
        self._base = base
        # When each secret was made, or None once it is used. These and the tokens are hashes.
        self._secrets: dict[str, int | None] = {}
        self._tokens_of_this_run: set[str] = set()

    def new_secret(self) -> str:
        secret = secrets.token_urlsafe(18)
        self._secrets[_hashed(secret)] = now()
        return secret

    def pair(self, secret: str) -> str:
        """Use up a secret, and return a new token."""
        if (key := _hashed(secret)) not in self._secrets:
            raise UserError(
                f"That pairing address is incomplete, or from an earlier run. {_REMEDY}"
            )
        if (made := self._secrets[key]) is None:
            raise UserError(f"That pairing address has already been used. {_REMEDY}")
        if abs(now() - made) > LASTS:
            raise UserError(f"That pairing address has expired. {_REMEDY}")
        token = secrets.token_urlsafe(32)
        self._base.replace(self._base.web / "pairings" / _hashed(token), b"")
        self._secrets[key] = None
        self._tokens_of_this_run.add(_hashed(token))
        return token

    def is_paired(self, token: str) -> bool:
        return (self._base.web / "pairings" / _hashed(token)).exists()

    def is_of_this_run(self, token: str) -> bool:
        """An agent that can write files could add a pairing there, but not to this set."""
        return _hashed(token) in self._tokens_of_this_run
