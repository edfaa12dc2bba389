"""What the index says is open in a room is what the room's files say."""

import json
import os
import random
import shutil
import sqlite3
from contextlib import closing

import pytest

from agent_rooms.rooms import room_files
from agent_rooms.store import database, index
from agent_rooms.store.room import RoomLog, slot_name
from agent_rooms.tasks import task_lookup
from tests.store.talk import NAMES, check_open_work, say
from tests.support import move_all_to_the_archive


@pytest.fixture
def every_room_indexed(monkeypatch):
    monkeypatch.setattr(index, "FEW", 0)
    monkeypatch.setattr(database, "_BATCH", 7)


def say_anything(base, dice, tasks):
    """Write talk, a task or a step, sound or not. `tasks` are the tasks so far."""
    sender = dice.choice((*NAMES, *NAMES, "human", "script"))
    mentions = tuple(dice.sample((*NAMES, *NAMES, "human", "all"), dice.randrange(3)))
    task = dice.choice(tasks[-4:]) if tasks else None
    step = dice.choice((None, None, "new", "new", "taken", "done", "dropped", "assign"))
    if step == "new" or not task:
        extra = {"task": "new", "after": task.seq if task and dice.random() < 0.6 else None}
        reply_to = None
    elif step:
        if step in ("assign", "dropped") and dice.random() < 0.6:
            sender = task.sender
        extra, reply_to = {"task": step, "holders": 1}, task.seq
    else:
        head = RoomLog(base, "general").head().seq
        extra, reply_to = {}, dice.choice((None, task.seq, max(1, head - dice.randrange(5))))
    message = say(
        base,
        sender=sender,
        text=dice.choice(("fine", "why?")),
        kind="agent" if sender in NAMES else sender,
        mentions=tuple(dict.fromkeys(mentions)),
        reply_to=reply_to,
        extra=extra,
    )
    if message.step == "new":
        tasks.append(message)


@pytest.mark.parametrize("seed", range(12))
def test_open_work_is_that_of_the_files_whatever_happens(base, every_room_indexed, seed):
    dice, log, tasks = random.Random(seed), RoomLog(base, "general"), []
    for _ in range(60):
        for _ in range(dice.choice((1, 1, 2, 5))):
            say_anything(base, dice, tasks)
        slots = log.listing().slots
        match dice.randrange(40):
            case 0 | 1 | 2:
                os.unlink(log.slot(dice.choice(slots)))
            case 3:
                oldest = slots[: dice.randrange(len(slots))]
                room_files.delete(base, "general", list(map(slot_name, oldest)))
            case 4:
                move_all_to_the_archive(base, "general")
            case 5:
                shutil.rmtree(log.path)
                tasks.clear()
        check_open_work(base)


def test_a_task_that_was_dropped_with_an_earlier_one_stays_dropped(base, every_room_indexed):
    say(base, mentions=("web",), extra={"task": "new"})
    say(base, mentions=("db",), extra={"task": "new", "after": 1})
    say(base, reply_to=1, extra={"task": "dropped"})
    last = say(base, mentions=("db",), extra={"task": "new", "after": 2})
    assert [task.message for task in task_lookup.unfinished(base, "general")] == [last]


def test_a_task_that_is_assigned_away_and_back_is_awaited_as_in_the_files(base, every_room_indexed):
    say(base, mentions=("web",), extra={"task": "new"})
    for holder in ("db", "web"):
        say(base, mentions=(holder,), reply_to=1, extra={"task": "assign", "holders": 1})
        check_open_work(base)


def seqs(shell, *command):
    done = shell.run(*command, "--json")
    assert not done.stderr
    return [json.loads(line)["seq"] for line in done.stdout.splitlines()]


def a_task_and_a_question_under_much_talk(base):
    say(base, text="ship it", mentions=("web",), extra={"task": "new"})
    say(base, text="@human may I?", mentions=("human",))
    for _ in range(2 * index.FEW):
        say(base, sender="db")


@pytest.mark.parametrize("talk_since", [0, 2 * index.FEW])
def test_files_moved_back_from_the_archive_are_in_tasks_and_inbox(shell, base, talk_since):
    a_task_and_a_question_under_much_talk(base)
    tasks, inbox = seqs(shell, "tasks"), seqs(shell, "inbox")
    assert tasks == [1]
    assert 2 in inbox
    move_all_to_the_archive(base, "general")
    for _ in range(talk_since):
        say(base, sender="db")
    assert seqs(shell, "tasks") == seqs(shell, "inbox") == []
    for path in base.archive.glob("general/*/*.json"):
        path.rename(base.rooms / "general" / path.name)
    assert (seqs(shell, "tasks"), seqs(shell, "inbox")) == (tasks, inbox)


def delete_the_row(file):
    with closing(sqlite3.connect(file)) as db:
        db.executescript("DELETE FROM open WHERE seq = 1")


def flip_a_bit(file):
    """Make the task's row in `open` point at message 0, which SQLite cannot notice."""
    with closing(sqlite3.connect(file)) as db:
        [(page,)] = db.execute("SELECT rootpage FROM sqlite_master WHERE name = 'open'")
    content = bytearray(file.read_bytes())
    # The record (1, 1, '') is only a header: its length, and the types "one", "one", "empty".
    record = content.index(bytes([4, 9, 9, 13]), (page - 1) * 4096)
    content[record + 2] ^= 1
    file.write_bytes(content)


@pytest.mark.parametrize("harm", [delete_the_row, flip_a_bit])
def test_prune_spares_a_task_that_a_damaged_index_hides(shell, base, harm):
    a_task_and_a_question_under_much_talk(base)
    assert seqs(shell, "tasks") == [1]
    harm(database.path_of(base))
    assert seqs(shell, "tasks") == [], "the harm should have hidden the task"
    done = shell.run("prune", "--older-than", "1d")
    assert done.returncode == 0, done.stderr
    assert shell.stored() == ["ship it", "@human may I?"]
    assert seqs(shell, "tasks") == [1]
