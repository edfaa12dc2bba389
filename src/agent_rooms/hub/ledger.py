"""Committing a message to a room, exactly once, even while a deposed hub is still running.

A commit never awaits:

1. Catch up with the folder, which may have been reset or written to.
2. Look for the draft's id among the messages newer than its `since`.
3. Write a temporary file.
4. Check that the socket is still ours.
5. Link the file to the next slot. If the slot is taken or a file is gone, start again.
6. Check the socket once more. Only then may the message be delivered and acknowledged.

A new hub first deletes all temporary commit files (`fence`). A predecessor that wrote one earlier
then fails at 5, and one that writes it later fails at 4, however long it was frozen in between.
"""

import os
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from itertools import takewhile

from agent_rooms.core.errors import Refusal
from agent_rooms.core.messages.message import Draft, Message
from agent_rooms.store.base import ATTEMPTS, Base, make_folder, names_in, now, pretty, remove
from agent_rooms.store.room import BOUND_STEP, LARGE, RoomLog

_COMMIT = "commit"
# More than can be committed while one send waits its turn, so looking for its id reads one file.
_OWN_IDS = 256


class Deposed(Exception):
    """Another process is the hub now. The sender will try again there."""


def fence(base: Base) -> None:
    for name in names_in(base.tmp):
        if name.startswith(_COMMIT):
            remove(base.tmp / name)


class Ledger:
    """The hub's knowledge of one room's head."""

    def __init__(self, folder: RoomLog, is_hub: Callable[[], bool]) -> None:
        self.folder = folder
        self._is_hub = is_hub
        head = folder.head()
        self.seq, self.at = head.seq, head.at
        # Until our first commit, the folder may hold messages that no subscriber was told of.
        self._told = False
        # The ids in the slots that end at `seq`, as far back as we filled them ourselves.
        self._own: deque[str] = deque(maxlen=_OWN_IDS)
        self._bound = folder.bound()
        with suppress(OSError):  # A folder that cannot be written can still be followed.
            self._keep_bound()

    def refresh(self) -> bool:
        """Catch up with the folder. Returns whether it had messages that we did not know of."""
        known = self.at
        if not self.folder.has(self.seq):
            self._own.clear()
            head = self.folder.head()
            self.seq = max(self.seq, head.seq) if head.seq else 0  # A reset starts again from 1.
            self.at = max(self.at, head.at)
            self._bound = self.folder.bound()
        while self.folder.has(self.seq + 1):
            self._own.clear()
            self.seq += 1
            if message := self.folder.read(self.seq):
                self.at = max(self.at, message.at)
        return self.at > known

    def find(self, id: str, after: int) -> Message | None:
        if self.at <= after:
            return None
        own = tuple(self._own)  # Before `seq`, which may rise while a thread runs this.
        top = self.seq if id in own else self.seq - len(own)
        newer = takewhile(lambda message: message.at > after, self.folder.down_from(top))
        return next((message for message in newer if message.id == id), None)

    def commit(self, draft: Draft, searched: int = 0) -> tuple[Message, bool]:
        """Store `draft` unless it is stored already. Its id is known not to be up to `searched`.

        Returns the message, and whether it is the only one new to us, so that subscribers who
        were up to date can simply be handed it.
        """
        only_news, self._told = self._told, True
        for _ in range(ATTEMPTS):
            only_news &= not self.refresh()
            if stored := self.find(draft.id, max(draft.since, searched)):
                self._check_seat()
                return stored, False
            message = draft.stamp(seq=self.seq + 1, after=self.at, now=now())
            if self._write_slot(message):
                self.seq, self.at = self.seq + 1, message.at
                self._own.append(message.id)
                self._check_seat()
                return message, only_news
        raise Refusal(f"{self.folder.path} keeps changing, so the message was not stored.")

    def _write_slot(self, message: Message) -> bool:
        base = self.folder.base
        try:
            self._keep_bound()
            temporary = base.write_temporary(_COMMIT, pretty(message))
            try:
                self._check_seat()
                os.link(temporary, self.folder.slot(self.seq + 1))
            finally:
                remove(temporary)
        except FileExistsError:
            return False
        except FileNotFoundError:
            self._check_seat()
            make_folder(base.tmp)
            base.make_room(self.folder.room)
            return False
        return True

    def _keep_bound(self) -> None:
        if self.seq >= LARGE and not 1 < self._bound - self.seq <= BOUND_STEP:
            self.folder.set_bound(self.seq + BOUND_STEP)
            self._bound = self.seq + BOUND_STEP

    def _check_seat(self) -> None:
        if not self._is_hub():
            raise Deposed
