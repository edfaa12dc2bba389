"""The commit, which turns a send into a file and stores each message exactly once.

That must hold even while a replaced hub still runs. Suppose that `api` sends "done" to #general,
whose newest message is number 7, and that the process `lead` is the hub. A message's file is called
its slot, and the next one here is `rooms/general/0000000008.json`.

1. `api` gives its draft a random `id`, notes the time as `since`, and sends it to `lead`.
2. `lead` writes the message to `tmp/commit-...`, and checks that `hub.sock` is still its own
   socket. It is about to hard-link the file to slot 8 when it freezes.
3. `api` gets no reply for a second, so it becomes the hub itself (see `hub/election.py`). Its
   first act is `fence`, which deletes the temporary file of `lead`.
4. `api` sends the same draft again, now to its own hub. No message newer than `since` has that
   `id`, so it stores "done" in slot 8.
5. `lead` resumes, and its `os.link` fails, because its file is gone. It sees that the socket is no
   longer its own, and gives up with `Replaced`.

Each precaution prevents one fault:

- Without the fence, `lead` could resume during step 4, and store a message unknown to the new hub,
  which has the subscribers now. If `api` had given up its send, they would not receive that message
  until someone next wrote to the room.
- Without the search for the `id`, a freeze just after the `os.link` would store "done" twice: in
  slot 8 by `lead`, and in slot 9 by `api`. With it, `api` finds slot 8 and acknowledges that.
- With a rename in place of the hard link, a late writer could replace a message that was already
  acknowledged. A hard link fails if the slot is taken.

These are the rules. A commit stores several drafts at a time, so that they share its syncs:

1. Catch up with the folder, which may have been reset or written to.
2. Look for each draft's id among the messages newer than its `since`. If those are many, the
   caller first runs `find` in a thread, and the commit looks only at what has come since.
3. Write and sync a temporary file for each new message. A file that is linked before it is synced
   can be empty after a power cut.
4. Check that the socket is still ours.
5. Hard-link each file to the next slot. If a slot is taken or a file is gone, start again.
6. Sync the room's folder, also for a message that was found in step 2: the hub that stored it may
   have died before this step. If that fails, unlink the new messages.
7. Check the socket once more. Only then may the messages be delivered and acknowledged.

A new hub first deletes all temporary commit files (`fence`). A predecessor that wrote one earlier
then fails at 5, and one that writes it later fails at 4, however long it was frozen in between.
"""

import os
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import takewhile

from agent_rooms.clock import now
from agent_rooms.common.errors import UserError
from agent_rooms.messages.message import Draft, Message
from agent_rooms.store.base import ATTEMPTS, Base, make_folder, names_in, remove, to_json
from agent_rooms.store.room import BOUND_STEP, LARGE, RoomLog
from agent_rooms.store.sync import sync, sync_all, sync_parents

_COMMIT = "commit"
# A writer remembers this many ids of its own commits. That is more than can be committed while one
# send is queued, so the search for that send's id reads at most one file.
_OWN_IDS = 256
# The most drafts in one commit. They must all fit below the room's bound.
MAX_BATCH = BOUND_STEP // 2


class Replaced(Exception):
    """Another process is the hub now. The sender will try again there."""


def fence(base: Base) -> None:
    """Delete the temporary files of earlier hubs, so that none can finish a commit it has begun."""
    for name in names_in(base.tmp):
        if name.startswith(_COMMIT):
            remove(base.tmp / name)


class RoomWriter:
    """Commits messages to one room, and caches the room's newest `seq` and `at`."""

    def __init__(self, folder: RoomLog, is_hub: Callable[[], bool], *, syncs: bool = True) -> None:
        self._syncs = syncs
        self.folder = folder
        self._is_hub = is_hub
        head = folder.head()
        self.seq, self.at = head.seq, head.at
        # The next message's `at` must also be past this. The hub raises it to subscribers' cursors.
        self.floor = 0
        self._are_parents_synced = False
        # Before our first commit, the folder may hold messages that no subscriber has been sent.
        self._has_tried_commit = False
        # The ids of the newest messages, up to `seq`, as far back as we stored them all ourselves.
        self._own_ids: deque[str] = deque(maxlen=_OWN_IDS)
        self._bound = folder.bound()
        with suppress(OSError):  # A folder that cannot be written can still be followed.
            self._keep_bound(1)

    def refresh(self) -> bool:
        """Catch up with the folder, and return True if it had new messages."""
        known = self.at
        if not self.folder.has(self.seq):
            self._own_ids.clear()
            self._are_parents_synced = False
            head = self.folder.head()
            self.seq = max(self.seq, head.seq) if head.seq else 0  # A reset starts again from 1.
            self.at = max(self.at, head.at)
            self._bound = self.folder.bound()
        while self.folder.has(self.seq + 1):
            self._own_ids.clear()
            self.seq += 1
            if message := self.folder.read(self.seq):
                self.at = max(self.at, message.at)
        return self.at > known

    def find(self, id: str, after: int) -> Message | None:
        """Return the stored message that has this id and an `at` past `after`, if there is one."""
        if self.at <= after:
            return None
        # Commits go on while a thread runs this. Copying the ids before reading `seq` means that
        # a commit in between can only make us search more slots, never fewer.
        own_ids = tuple(self._own_ids)
        # Our own newest slots need not be read unless we know that one of them has the id.
        top = self.seq if id in own_ids else self.seq - len(own_ids)
        newer = takewhile(lambda message: message.at > after, self.folder.down_from(top))
        return next((message for message in newer if message.id == id), None)

    def commit(self, drafts: Sequence[tuple[Draft, int]]) -> tuple[list[Message], bool]:
        """Store drafts as the room's next messages, except those that are stored already.

        Each draft comes with the `at` up to which the caller has already searched for its id.

        Return a message for each draft, and True if exactly these are new, so that they can go
        straight to up-to-date subscribers. It is False on this writer's first commit, for a
        repeated draft, and if another process has stored messages.
        """
        is_all_new = self._has_tried_commit
        self._has_tried_commit = True
        for _ in range(ATTEMPTS):
            if self.refresh():
                is_all_new = False
            found: dict[str, Message] = {}
            new: dict[str, Message] = {}
            at = max(self.at, self.floor)
            for draft, searched in drafts:
                if stored := self.find(draft.id, max(draft.since, searched)):
                    found[draft.id] = stored
                elif draft.id not in new:
                    new[draft.id] = draft.stamp(seq=self.seq + 1 + len(new), after=at, now=now())
                    at = new[draft.id].at
            if self._store(list(new.values()), list(found.values())):
                self._check_still_the_hub()
                messages = [found.get(draft.id) or new[draft.id] for draft, _ in drafts]
                return messages, is_all_new and len(new) == len(drafts)
        raise UserError(f"{self.folder.path} keeps changing, so the message was not stored.")

    def sync_stored(self, found: Sequence[Message]) -> None:
        """Sync the room's folder (rule 6), and the files of messages that were `found` in it."""
        if not self._syncs:
            return
        for message in found:
            sync(self.folder.slot(message.seq or 0))
        sync(self.folder.prefix)
        if not self._are_parents_synced:
            sync_parents(self.folder.path)
            self._are_parents_synced = True

    def _store(self, new: list[Message], found: list[Message]) -> bool:
        """Carry out rules 3 to 6. Return False if the commit must start again."""
        base = self.folder.base
        temporaries: list[str] = []
        linked: list[str] = []
        try:
            self._keep_bound(len(new))
            for message in new:
                temporaries.append(base.write_temporary(_COMMIT, to_json(message)))
            if self._syncs:
                sync_all(temporaries)
            self._check_still_the_hub()
            for seq, temporary in enumerate(temporaries, self.seq + 1):
                os.link(temporary, slot := self.folder.slot(seq))
                linked.append(slot)
            self.sync_stored(found)
        except FileExistsError:
            return False
        except FileNotFoundError:
            # Either a new hub has deleted our temporary file, or a reset has removed a folder.
            self._check_still_the_hub()
            make_folder(base.tmp)
            base.make_room(self.folder.room)
            return False
        except OSError:
            for slot in reversed(linked):
                self._check_still_the_hub()  # A new hub may have acknowledged the message already.
                remove(slot)
            raise
        finally:
            for temporary in temporaries:
                remove(temporary)
        if new:
            self.seq, self.at = self.seq + len(new), new[-1].at
            self._own_ids.extend(message.id for message in new)
        return True

    def _keep_bound(self, new_slots: int) -> None:
        """Keep a large room's `.bound` a little above its head. `store/room.py` explains why."""
        if self.seq < LARGE:
            return
        is_above_next_slot = self._bound > self.seq + new_slots
        is_near_head = self._bound <= self.seq + BOUND_STEP
        if not (is_above_next_slot and is_near_head):
            self.folder.set_bound(self.seq + BOUND_STEP)
            self._bound = self.seq + BOUND_STEP

    def _check_still_the_hub(self) -> None:
        if not self._is_hub():
            raise Replaced
