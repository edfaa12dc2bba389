"""The commit loop, with a second hub let in at each of its steps."""

import errno
import os
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agent_rooms.clock import now
from agent_rooms.common.times import HOUR
from agent_rooms.hub import room_writer
from agent_rooms.hub.room_writer import Replaced, RoomWriter, fence
from agent_rooms.messages.message import Draft
from agent_rooms.store.base import Base
from agent_rooms.store.room import RoomLog
from tests.support import move_all_to_the_archive


def draft(id, since=None, sender="a", kind="agent", room="r"):
    return Draft(sender=sender, room=room, text=id, id=id, since=since or now(), kind=kind)


def commit(hub, sent):
    (message,), only_news = hub.commit([(sent, 0)])
    return message, only_news


class Hubs:
    """Hubs over one folder. `interruptions` says at which file operation each hub is frozen,
    while a successor takes over and gets the same draft."""

    def __init__(self, home, interruptions=(), fenced=True):
        self.folder = RoomLog(Base(home), "r")
        self.interruptions = list(interruptions)
        self.fenced = fenced
        self.acknowledged = []
        self.elect()

    def elect(self):
        term = self.term = object()
        if self.fenced:
            fence(self.folder.base)
        self.hub = RoomWriter(self.folder, lambda: self.term is term)

    def send(self, sent, meanwhile=lambda: None):
        steps_left = self.interruptions.pop(0) if self.interruptions else -1

        def stepping(real):
            def step(*arguments, **options):
                nonlocal steps_left
                steps_left -= 1
                if steps_left == -1:
                    self.elect()
                    self.send(sent)
                    meanwhile()
                return real(*arguments, **options)

            return step

        calls = {name: stepping(getattr(os, name)) for name in ("access", "open", "link", "unlink")}
        with mock.patch.multiple(os, **calls), suppress(Replaced):
            self.acknowledged.append(commit(self.hub, sent)[0])

    def stored(self):
        return list(self.folder.oldest_first())


@given(st.lists(st.integers(0, 9), max_size=10), st.booleans())
def test_hubs_interleaved_anywhere_store_each_message_once_and_in_order(interruptions, fenced):
    """Without the fence too, since a hub from another version may not have one."""
    with tempfile.TemporaryDirectory() as home:
        hubs = Hubs(Path(home), interruptions, fenced)
        for id in "abcde":
            hubs.send(draft(id))
        stored = hubs.stored()
        assert [(m.seq, m.id) for m in stored] == list(enumerate("abcde", 1))
        assert set(hubs.acknowledged) == set(stored)
        assert [m.at for m in stored] == sorted({m.at for m in stored})


@pytest.mark.parametrize("step", range(5))
def test_a_hub_that_thaws_after_a_clear_cannot_put_its_message_back(home, step):
    hubs = Hubs(home)
    hubs.send(draft("first"))
    hubs.interruptions = [step]
    hubs.send(
        draft("second"),
        meanwhile=lambda: move_all_to_the_archive(hubs.folder.base, hubs.folder.room),
    )
    assert hubs.stored() == []
    assert len(list(home.glob("archive/r/*/*.json"))) == 2


@pytest.mark.parametrize(("theirs", "stored"), [("other", ["other", "mine"]), ("mine", ["mine"])])
def test_a_slot_taken_at_the_last_moment_is_neither_overwritten_nor_repeated(home, theirs, stored):
    hubs, since, link = Hubs(home), now(), os.link
    rival = RoomWriter(hubs.folder, lambda: True)

    def lose_the_race(*paths):
        with mock.patch.object(os, "link", link):
            commit(rival, draft(theirs, since))
            link(*paths)

    with mock.patch.object(os, "link", lambda *p: (link if rival.seq else lose_the_race)(*p)):
        _, only_news = commit(hubs.hub, draft("mine", since))
    assert [m.id for m in hubs.stored()] == stored
    assert not only_news


def test_at_keeps_rising_through_a_reset_and_a_clock_step_back(home, monkeypatch):
    hub = Hubs(home).hub
    first, _ = commit(hub, draft("first"))
    monkeypatch.setattr(room_writer, "now", lambda: first.at - HOUR)
    in_flight = draft("second", since=first.at + 5)
    second, _ = commit(hub, in_flight)
    assert commit(hub, in_flight)[0] == second
    shutil.rmtree(home / "rooms")
    third, _ = commit(hub, draft("third", since=first.at - HOUR))
    assert first.at < second.at < third.at
    assert third.seq == 1


def test_a_full_disk_leaves_nothing_half_written(home):
    hubs, write = Hubs(home), os.write
    hubs.send(draft("first"))

    def fill_up(fd, data):
        write(fd, data[:10])
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with mock.patch.object(os, "write", fill_up), pytest.raises(OSError, match="No space"):
        commit(hubs.hub, draft("second"))
    assert [path.name for path in home.rglob("*") if path.is_file()] == ["0000000001.json"]
    assert commit(hubs.hub, draft("third"))[0].seq == 2


def test_a_deposed_hub_stores_nothing(home):
    hubs = Hubs(home)
    hubs.send(draft("first"))
    replaced = hubs.hub
    hubs.elect()
    with pytest.raises(Replaced):
        commit(replaced, draft("second"))
    assert [m.id for m in hubs.stored()] == ["first"]


def test_a_deposed_hub_does_not_acknowledge_a_resend(home):
    hubs, sent = Hubs(home), draft("first")
    hubs.send(sent)
    replaced = hubs.hub
    hubs.elect()
    with pytest.raises(Replaced):
        commit(replaced, sent)


def test_a_hub_deposed_as_it_links_does_not_acknowledge(home):
    """Its successor may not have seen the file. The sender's resend is what gets it delivered."""
    hubs, link = Hubs(home), os.link
    hubs.send(draft("first"))

    def link_and_be_deposed(*paths):
        link(*paths)
        hubs.elect()

    with mock.patch.object(os, "link", link_and_be_deposed), pytest.raises(Replaced):
        commit(hubs.hub, draft("second"))
    assert [m.id for m in hubs.stored()] == ["first", "second"]


def test_a_deposed_hub_does_not_make_again_the_folders_that_a_reset_removed(base):
    hubs = Hubs(base.path)
    hubs.send(draft("first"))
    replaced = hubs.hub
    hubs.elect()
    shutil.rmtree(base.path)
    with pytest.raises(Replaced):
        commit(replaced, draft("second"))
    assert not base.path.exists()
