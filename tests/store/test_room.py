import logging
import os
import tempfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agent_rooms.clock import now
from agent_rooms.hub.room_writer import RoomWriter
from agent_rooms.messages import history
from agent_rooms.messages.message import Draft
from agent_rooms.rooms import room_files
from agent_rooms.store.base import Base
from agent_rooms.store.damage import find_damage
from agent_rooms.store.log import MAX_LOG, SharedLog
from agent_rooms.store.room import BOUND_STEP, LARGE, RoomLog
from tests.support import move_all_to_the_archive
from tests.support.rig import fill_room


def commit(folder, id="new"):
    draft = Draft(sender="a", room=folder.room, text=id, id=id, since=now(), kind="agent")
    return RoomWriter(folder, lambda: True).commit([(draft, 0)])[0][0]


@given(st.lists(st.sampled_from(["whole", "whole", "missing", "empty"]), max_size=25), st.data())
def test_every_way_of_reading_agrees_whatever_the_holes(slots, data):
    with tempfile.TemporaryDirectory() as home:
        fill_room(Path(home), "r", len(slots))
        folder = RoomLog(Base(Path(home)), "r")
        everything = list(folder.oldest_first())
        for seq, state in enumerate(slots, 1):
            if state == "missing":
                os.unlink(folder.slot(seq))
            elif state == "empty":
                os.truncate(folder.slot(seq), 0)
        whole = [m for m, state in zip(everything, slots, strict=True) if state == "whole"]
        cursor = data.draw(st.sampled_from([0, *(m.at for m in everything)]))
        assert list(folder.oldest_first()) == list(folder.newest_first())[::-1] == whole
        assert list(folder.after(cursor)) == [m for m in whole if m.at > cursor]
        used = [seq for seq, state in enumerate(slots, 1) if state != "missing"]
        assert commit(folder).seq == max(used, default=0) + 1


def test_a_large_room_is_read_without_listing_it_even_past_a_hole(base, monkeypatch):
    fill_room(base.path, "r", LARGE)
    folder = RoomLog(base, "r")
    commit(folder)
    monkeypatch.setattr(RoomLog, "listing", lambda _: pytest.fail("listed the folder"))
    for number in range(2 * BOUND_STEP):
        assert commit(folder).seq == LARGE + 2 + number
    assert len(history.read_page(folder.base, folder.room, 20, None, None).messages) == 20
    os.unlink(folder.slot(LARGE + 2 * BOUND_STEP))
    assert folder.head().seq == LARGE + 2 * BOUND_STEP + 1


@pytest.mark.parametrize(
    "content",
    [
        b"",
        b'{"from": "a", "ro',
        b"[]",
        b"\xff\xfe",
        b'{"from": 1, "room": "r", "text": "t", "ts": "2026-01-01", "at": 1, "id": "i"}',
        b'{"from": "a", "room": "r", "text": null, "ts": "2026-01-01", "at": 1, "id": "i"}',
        b'{"from": "a", "room": "r", "text": "t", "ts": "soon", "at": 1, "id": "i"}',
        b'{"from": "a", "room": "r", "text": "t", "ts": "2026-01-01", "at": 1e99, "id": "i"}',
        b'{"from":"a","room":"r","text":"t","ts":"2026-01-01","at":1,"id":"i","mentions":"bob"}',
    ],
)
def test_a_damaged_file_is_skipped_named_and_logged(base, content, caplog):
    fill_room(base.path, "r", 3)
    folder = RoomLog(base, "r")
    Path(folder.slot(3)).write_bytes(content)
    assert commit(folder).seq == 4
    assert [m.seq for m in folder.oldest_first()] == [1, 2, 4]
    assert [str(path) for path, _ in find_damage(base)] == [folder.slot(3)]
    assert folder.slot(3) in caplog.text


@pytest.mark.parametrize("how", ["clear", "prune"])
def test_removal_never_frees_a_seq(base, how):
    fill_room(base.path, "r", 5)
    folder = RoomLog(base, "r")
    for seq in (6, 7):
        if how == "clear":
            move_all_to_the_archive(folder.base, folder.room)
        else:
            room_files.delete(
                folder.base, folder.room, room_files.file_names(folder.base, folder.room)
            )
        assert list(folder.oldest_first()) == []
        assert commit(folder).seq == seq
    assert len(list(base.archive.glob("r/*/*.json"))) == (6 if how == "clear" else 0)


def test_the_log_is_bounded_and_keeps_the_newest(home):
    handler = SharedLog(home / "log")
    for number in range(2000):
        handler.handle(logging.makeLogRecord({"msg": f"{number} {'x' * 1000}"}))
    assert sum(path.stat().st_size for path in home.iterdir()) < 2 * MAX_LOG + 4000
    assert "1999 x" in (home / "log").read_text()
