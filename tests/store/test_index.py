import json
import os
import random
import shutil
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import islice
from pathlib import Path
from types import SimpleNamespace

import pytest
import trio

from agent_rooms.common.times import END_OF_TIME
from agent_rooms.messages import history
from agent_rooms.messages.tags import Selection, to
from agent_rooms.messages.unanswered import Which
from agent_rooms.rooms import room_files
from agent_rooms.store import database, index
from agent_rooms.store import room as room_module
from agent_rooms.store.room import RoomLog, slot_name
from agent_rooms.tasks import task_lookup
from agent_rooms.tasks.open_work import OpenWork
from tests.store.talk import NAMES, chat, check, say
from tests.support import move_all_to_the_archive

ALL = Selection()


@pytest.fixture(autouse=True)
def small(monkeypatch):
    """A room that is quick to write still takes several batches."""
    monkeypatch.setattr(database, "_BATCH", 64)


@pytest.fixture
def log(base):
    return RoomLog(base, "general")


@pytest.fixture
def file(base):
    """The index of a room with 140 messages."""
    chat(base, 140, text="bygone")
    index.catch_up(base, ["general"], lambda *_: None)
    return database.path_of(base)


@pytest.fixture
def reads(monkeypatch):
    names, load = [], RoomLog.load

    def counted(log, name, **how):
        names.append(name)
        return load(log, name, **how)

    monkeypatch.setattr(RoomLog, "load", counted)
    return names


def on_disk(base):
    return b"".join(path.read_bytes() for path in base.path.glob("index/*"))


def prune(log, below):
    """As the release does it, without updating the index."""
    room_files.delete(log.base, log.room, [slot_name(seq) for seq in range(1, below)])


def reset(log):
    shutil.rmtree(log.path, ignore_errors=True)


def blank_the_page_with(path, text):
    content = path.read_bytes()
    start = content.index(text) // 4096 * 4096
    path.write_bytes(content[:start] + bytes(4096) + content[start + 4096 :])


def sql(file, statement):
    with closing(sqlite3.connect(file)) as db:
        db.executescript(statement)


HARM = {
    "deleted": lambda file: shutil.rmtree(file.parent),
    "emptied": lambda file: os.truncate(file, 0),
    "cut at a page": lambda file: os.truncate(file, 8192),
    "cut in its last page": lambda file: os.truncate(file, file.stat().st_size - 900),
    "garbage": lambda file: file.write_bytes(random.Random(0).randbytes(16384)),
    "garbage in its texts": lambda file: blank_the_page_with(file, b"deploy"),
    "short of a table": lambda file: sql(file, "DROP TABLE tags"),
    "of another version": lambda file: sql(file, "DELETE FROM tags; PRAGMA user_version = 99"),
}


@pytest.mark.parametrize("harm", HARM)
def test_a_damaged_index_changes_no_answer_and_is_built_again(base, file, harm):
    HARM[harm](file)
    check(base)
    assert b"deploy" in on_disk(base)


@pytest.mark.parametrize(
    "lock", ["BEGIN IMMEDIATE", "BEGIN EXCLUSIVE", "BEGIN; SELECT * FROM tags"]
)
@pytest.mark.stress
def test_a_lock_that_is_never_released_changes_no_answer(base, log, file, lock, monkeypatch):
    monkeypatch.setattr(database, "_BUSY_TIMEOUT", 1)
    with closing(sqlite3.connect(file, isolation_level=None)) as frozen:
        frozen.executescript(lock)
        before = file.stat()
        chat(base, 40, seed=1)
        os.unlink(log.slot(70))
        check(base)
        assert file.stat() == before
    check(base)


def test_a_full_or_read_only_disk_changes_no_answer(base, file, monkeypatch):
    connect = sqlite3.connect
    for limit in ("PRAGMA max_page_count = 1", "PRAGMA query_only = ON"):
        monkeypatch.setattr(
            sqlite3,
            "connect",
            lambda *a, limit=limit, **k: connect(*a, **k).execute(limit).connection,
        )
        say(base, text="latest " * 2000)
        chat(base, 40, seed=1)
        check(base)
        assert b"bygone" in on_disk(base)
        assert b"latest" not in on_disk(base)


def test_an_index_that_cannot_be_made_changes_no_answer(base):
    chat(base, 100)
    (base.path / "index").touch()
    check(base)


REMOVALS = {
    "clear_room": lambda log: move_all_to_the_archive(log.base, log.room),
    "prune": lambda log: prune(log, 141),
    "reset": reset,
}


@pytest.mark.parametrize("how", REMOVALS)
@pytest.mark.parametrize("then", [3, 150])
def test_what_is_removed_behind_its_back_is_gone_from_it_after_a_search(base, log, file, how, then):
    REMOVALS[how](log)
    chat(base, then, seed=1)
    check(base)
    assert b"bygone" not in on_disk(base)


def test_a_room_pruned_behind_its_back_leaves_it_whichever_room_is_searched(base, log, file):
    for _ in range(30):
        say(base)
    check(base)
    prune(log, 141)
    assert list(history.search(base, ["other"], "anything")) == []
    assert b"bygone" not in on_disk(base)


def test_a_lock_taken_in_the_middle_of_a_query_changes_no_answer(base, file, monkeypatch):
    chat(base, 40)
    add_files = database._add_files
    with closing(sqlite3.connect(file, isolation_level=None)) as frozen:
        monkeypatch.setattr(
            database,
            "_add_files",
            lambda *a: frozen.execute("BEGIN EXCLUSIVE") and add_files(*a),
        )
        assert index.count(base, "general", ALL) == 180


def test_a_change_within_the_tick_of_the_last_one_is_noticed(base, log, monkeypatch):
    chat(base, 140)
    stat, folder = os.stat, os.stat(log.path)
    monkeypatch.setattr(
        os, "stat", lambda path, **how: folder if path == f"{log.path}/" else stat(path, **how)
    )
    stopped = SimpleNamespace(time_ns=lambda: folder.st_ctime_ns + 1000)
    monkeypatch.setattr(room_module, "time", stopped)
    assert len(task_lookup.unfinished(base, "general")) > 0
    assert index.count(base, "general", ALL) == 140
    os.unlink(log.slot(70))
    assert index.count(base, "general", ALL) == 139
    asked = say(base, extra={"task": "new"})
    assert task_lookup.unfinished(base, "general")[-1].message == asked


def test_an_unchanged_folder_is_not_listed_again(base, log, file, monkeypatch):
    monkeypatch.setattr(room_module, "TICK", 0)
    log.set_bound(150)
    assert index.count(base, "general", ALL) == 140
    monkeypatch.delattr(RoomLog, "listing")
    assert index.count(base, "general", ALL) == 140
    assert len(list(history.search(base, ["general"], "bygone"))) == 140


def test_a_finished_task_is_open_again_when_its_result_is_removed(base, log):
    for seq in range(1, 100, 2):
        say(base, seq=seq, extra={"task": "new"})
        say(base, seq=seq + 1, sender="web", reply_to=seq, extra={"task": "done"})
    assert task_lookup.unfinished(base, "general") == []
    os.unlink(log.slot(8))
    assert [task.message.seq for task in task_lookup.unfinished(base, "general")] == [7]


def test_forget_takes_out_removed_text_and_keeps_the_rest(base, log, file):
    chat(base, 100, text="current")
    chat(base, 100, "other", text="elsewhere")
    check(base)
    check(base, "other")
    size = file.stat().st_size
    prune(log, 141)
    index.forget(base)
    assert file.stat().st_size < size
    assert b"bygone" not in on_disk(base)
    assert b"elsewhere" in on_disk(base)
    check(base)
    assert b"current" in on_disk(base)


@pytest.mark.parametrize("lock", ["BEGIN; DELETE FROM messages", "BEGIN; SELECT * FROM tags"])
def test_forget_leaves_no_removed_text_in_a_locked_index_or_its_journal(base, log, file, lock):
    with closing(sqlite3.connect(file, isolation_level=None)) as frozen:
        frozen.executescript(lock)
        prune(log, 141)
        index.forget(base)
        assert b"bygone" not in on_disk(base)


def test_forget_does_not_let_a_build_commit_what_was_removed_meanwhile(base, log, monkeypatch):
    chat(base, 100, text="bygone")
    save_open = database._save_open

    def interrupted(*arguments):
        save_open(*arguments)
        if log.has(1):
            prune(log, 101)
            index.forget(base)

    monkeypatch.setattr(database, "_save_open", interrupted)
    index.catch_up(base, ["general"], lambda *_: None)
    assert b"bygone" not in on_disk(base)


def test_a_build_that_was_overtaken_by_a_reset_and_another_build_spoils_nothing(base, log):
    chat(base, 140)

    def overtake(done, _):
        if 0 < done < 100:
            reset(log)
            chat(base, 140, seed=1)
            check(base)

    index.catch_up(base, ["general"], overtake)
    check(base)


def test_a_build_gives_way_to_another_that_has_got_further(base):
    chat(base, 140, text="bygone")
    index.catch_up(base, ["general"], lambda *_: index.count(base, "general", ALL))
    assert on_disk(base).count(b"bygone") > 100


def test_a_query_notices_that_its_room_has_just_left_the_index(base, log, file):
    say(base)  # With a file to add, the search calls `meanwhile` before it asks the index.

    def meanwhile():
        if log.has(140):
            os.unlink(log.slot(140))
            index.forget(base)

    assert len(list(history.search(base, ["general"], "bygone", 0, meanwhile))) == 139


def test_an_index_short_of_its_last_byte_is_not_trusted(base):
    names = [f"agent{number}" for number in range(300)]
    for seq in range(1, 71):
        say(base, seq=seq, mentions=tuple(names))

    def counts():
        return [index.count(base, "general", Selection((to(name),))) for name in names]

    assert counts() == [70] * 300
    file = database.path_of(base)
    sql(file, "DELETE FROM open; VACUUM")  # Now the file ends with tags.
    os.truncate(file, file.stat().st_size - 1)
    assert counts() == [70] * 300
    assert file.stat().st_size % 4096 == 0


def test_files_put_back_by_hand_and_the_node_programs_are_found(base, log, file, monkeypatch):
    monkeypatch.setattr(room_module, "TICK", 0)
    os.rename(log.slot(5), base.path / "deferred")
    check(base)
    os.rename(base.path / "deferred", log.slot(5))
    old = {"from": "a", "room": "general", "text": "数据", "ts": "2020-01-01T00:00:00.000Z"}
    (log.path / "1577836800000-abcdef.json").write_text(json.dumps(old))
    found = list(history.search(base, ["general"], "bygone"))
    assert len(found) == 140
    check(base)


def test_a_stray_slot_far_ahead_costs_nothing(base, file):
    say(base, seq=9_999_999_990, text="数据")
    check(base)


@pytest.mark.parametrize("seed", range(4))
def test_answers_are_those_of_the_files_whatever_happens(base, log, seed):
    dice = random.Random(seed)
    chat(base, 90, seed=seed)
    for turn in range(8):
        slots = list(log.listing().slots) or [1]
        for slot in dice.sample(slots, min(len(slots), dice.choice((0, 1, 3)))):
            Path(log.slot(slot)).unlink(missing_ok=True)
        match dice.randrange(8):
            case 0:
                reset(log)
                chat(base, 100, seed=turn)
            case 1:
                prune(log, dice.choice(slots))
            case 2:
                index.forget(base)
            case 3:
                Path(log.slot(log.head().seq + 1)).write_text("{")
        chat(base, dice.choice((0, 1, 33)), seed=turn)
        ats = [message.at for message in log.oldest_first()] or [0]
        after = dice.choice((0, dice.choice(ats[:30]), dice.choice(ats) - 1))
        check(base, after=after, until=dice.choice((END_OF_TIME, dice.choice(ats))))


def test_threads_may_build_and_read_at_once_and_hand_their_iterators_on(base):
    chat(base, 200)

    def begin(_):
        found = index.select(base, "general", ALL)
        return next(found), found

    with ThreadPoolExecutor(4) as pool:
        begun = list(pool.map(begin, range(4)))
    with closing(sqlite3.connect(database.path_of(base), timeout=0)) as db:
        db.execute("BEGIN EXCLUSIVE")
    shutil.rmtree(base.path / "index")
    for first, rest in begun:
        assert [first.seq, *(message.seq for message in rest)] == list(range(1, 201))


def test_a_short_range_does_without_sqlite(base, log):
    chat(base, 100)
    program = f"""
import sys, pathlib
from agent_rooms.store import index
base, every = index.Base(pathlib.Path(sys.argv[1])), index.Selection()
print(index.count(base, "general", every, {log.read(90).at}), "sqlite3" in sys.modules)
"""
    environment = {"PYTHONPATH": str(Path(index.__file__).parents[2])}
    done = subprocess.check_output([sys.executable, "-c", program, base.path], env=environment)
    assert done.split() == [b"10", b"False"]


def test_a_step_of_a_task_neither_writes_the_index_nor_waits_for_it(base, file, monkeypatch):
    monkeypatch.setattr(database, "_BUSY_TIMEOUT", 3_600_000)
    task = say(base, extra={"task": "new"})
    for _ in range(100):
        say(base, text="latest")
    assert task_lookup.task_of(base, task).state == "open"
    assert b"latest" not in on_disk(base)
    with closing(sqlite3.connect(file, isolation_level=None)) as frozen:
        frozen.execute("BEGIN EXCLUSIVE")
        assert task_lookup.task_of(base, task).state == "open"


def test_a_warm_index_avoids_reading_the_files(base, reads):
    for seq in range(1, 640, 2):
        say(base, seq=seq, mentions=("web",), extra={"task": "new"}, text=f"word{seq}.")
        say(
            base, seq=seq + 1, sender="web", reply_to=seq, extra={"task": "done"} if seq > 1 else {}
        )
    for query, answer in (
        (lambda: index.count(base, "general", Selection((to("web"),))), 320),
        (lambda: [m.seq for m in islice(index.select(base, "general", ALL), 2)], [1, 2]),
        (lambda: [m.seq for m in history.search(base, ["general"], "word7.")], [7]),
        (lambda: [task.message.seq for task in task_lookup.unfinished(base, "general")], [1]),
    ):
        query()
        reads.clear()
        assert query() == answer
        assert len(reads) < 50


def test_a_modest_range_does_not_pay_for_indexing_a_long_room(base, log, reads):
    for seq in range(1, 700):
        say(base, seq=seq)
    assert index.count(base, "general", ALL, log.read(629).at) == 70
    assert len(reads) < 100


def test_a_build_reports_its_progress_once_and_is_private(base):
    chat(base, 128)
    chat(base, 96, "other")
    told = []
    for _ in range(2):
        index.catch_up(base, ["general", "other", "none"], lambda *step: told.append(step))
    assert told == [(done, 224) for done in (0, 64, 128, 128, 192, 224)]
    modes = [
        path.stat().st_mode & 0o777 for path in (base.path / "index", *base.path.glob("index/*"))
    ]
    assert modes == [0o700, 0o600]


@pytest.mark.parametrize("usable", [True, False])
async def test_a_cancelled_search_stops(base, reads, usable):
    chat(base, 200)
    if not usable:
        (base.path / "index").touch()

    def search():
        trio.from_thread.run_sync(scope.cancel)
        return list(
            history.search(base, ["general"], "absent", 0, trio.from_thread.check_cancelled)
        )

    with trio.CancelScope() as scope:
        await trio.to_thread.run_sync(search)
    assert scope.cancelled_caught
    assert len(reads) < 20


@pytest.mark.parametrize("rooms", [1, 5])
def test_a_damaged_file_is_found_once_it_is_repaired_in_place(base, log, monkeypatch, rooms):
    monkeypatch.setattr(room_module, "TICK", 0)
    task = say(base, text="@web build it", mentions=("web",), extra={"task": "new"})
    whole = Path(log.slot(1)).read_bytes()
    Path(log.slot(1)).write_bytes(b"{")
    for _ in range(100):
        say(base)
    index.catch_up(base, ["general"], lambda *_: None)
    Path(log.slot(1)).write_bytes(whole)
    names = ["general", *(f"other-{number}" for number in range(1, rooms))]
    assert [each.message for each in task_lookup.listed(base, names)] == [task]
    check(base)


@pytest.mark.parametrize("column", ["open SET seq = 'x' || seq", "rooms SET newest = NULL"])
def test_a_value_of_the_wrong_type_has_the_index_built_again(base, file, column):
    with closing(sqlite3.connect(file)) as db, db:
        db.execute(f"UPDATE {column}")
    check(base)


def test_a_file_that_comes_back_from_a_large_rooms_archive_frees_no_seq(base, log):
    for seq in (1103, 1108):
        say(base, seq=seq)
    log.set_bound(1152)
    move_all_to_the_archive(base, "general")
    next(base.archive.rglob(slot_name(1103))).rename(log.slot(1103))
    assert log.head().seq == 1108


def test_a_task_that_names_a_later_one_in_after_is_still_listed(base):
    first = say(base, mentions=("web",), extra={"task": "new", "after": 2})
    second = say(base, mentions=("web",), extra={"task": "new"})
    for _ in range(100):
        say(base)
    assert [task.message for task in task_lookup.unfinished(base, "general")] == [first, second]


def test_the_mentions_of_an_agent_that_has_gone_are_counted_without_reading_them(base, monkeypatch):
    asked = [say(base, text="@gone?", mentions=("gone",)) for _ in range(200)]
    index.catch_up(base, ["general"], lambda done, total: None)
    read, real = set(), RoomLog.read
    monkeypatch.setattr(RoomLog, "read", lambda log, seq, **k: read.add(seq) or real(log, seq, **k))
    assert index.open_work(base, "general").tasks == []
    found = index.unanswered(base, "general", Which(of=["gone"]))
    assert [mention.seq for mention in found] == [message.seq for message in asked]
    newest = index.unanswered(base, "general", Which(by=["api"], since=asked[9].at))
    assert newest == found[10:]
    assert read == {200}


@pytest.fixture
def large(base, monkeypatch):
    """A room that counts as large, and that this process has checked."""
    monkeypatch.setattr(database, "LARGE", 100)
    monkeypatch.setattr(room_module, "TICK", 0)
    chat(base, 140)
    (log := RoomLog(base, "general")).set_bound(200)
    check(base)
    say(base)
    check(base)
    return log


def test_new_messages_do_not_make_a_process_list_a_large_room_again(base, large, monkeypatch):
    for seed in range(5):
        chat(base, 10, seed=seed)
        whole = OpenWork.of(large.oldest_first())
        with monkeypatch.context() as patch:
            patch.delattr(RoomLog, "listing")
            assert index.open_work(base, "general").tasks == whole.tasks
            everyone = Which(of=NAMES)
            assert index.unanswered(base, "general", everyone) == whole.mentions.select(everyone)


def test_a_file_that_is_removed_by_hand_from_a_large_room_is_noticed(base, large):
    os.unlink(large.slot(70))
    assert index.count(base, "general", ALL) == 140
    os.unlink(large.slot(71))
    chat(base, 65)  # New messages hide it only until they are added to the index.
    check(base)


def test_a_removal_in_a_large_room_is_noticed_although_a_message_came_with_it(base, large):
    room_files.delete(base, "general", map(room_module.slot_name, range(1, 30)))
    say(base)
    check(base)


def test_a_reply_to_an_impossible_seq_is_not_taken_for_damage(base, large):
    say(base, reply_to=10**19)
    check(base)
    assert database.path_of(base).exists()
