import json
import os
import random

import pytest

from agent_rooms.delivery.position import ReadPosition
from agent_rooms.messages.names import parse_room
from agent_rooms.session import activity, agent_records, locks, roster
from agent_rooms.session.agent_record import AgentRecord
from agent_rooms.store.room import RoomLog
from tests.store.talk import say


@pytest.fixture
def enrol(base):
    held = []

    def enrol(name, rooms=("general",), *, live=False, joined=0, **fields):
        positions = {room: ReadPosition(joined=joined) for room in rooms}
        agent_record = AgentRecord(
            name=name, pid=os.getpid(), rooms=rooms, registered_at="", positions=positions, **fields
        )
        agent_records.write(base, agent_record)
        if live:
            held.append(locks.try_lock(base, name))

    yield enrol
    for lock in held:
        lock.release()


def debts(base):
    views = roster.agents_with_unanswered(base)
    return {v.name: (v.unanswered_count, [debt.seq for debt in v.unanswered]) for v in views}


def test_old_mentions_stay_unanswered_and_only_the_newest_are_listed(base, enrol):
    enrol("api")
    enrol("web")
    say(base, sender="lead", mentions=("api",))
    for seq in range(2, 520):
        say(base, sender="lead", seq=seq, mentions=("web",))
    assert debts(base) == {"api": (1, [1]), "web": (518, list(range(320, 520)))}


def test_a_debt_is_a_mention_since_joining_and_since_its_own_last_word(base, enrol):
    log = RoomLog(base, "general")
    dice, names = random.Random(0), ("api", "web", "db")
    for _ in range(150):
        # An agent's word to the room answers everything before it. Only `lead` asks by name.
        sender = dice.choice((*names, *["lead"] * 6))
        choices = ("all", "early", "late", *names) if sender == "lead" else ("all",)
        say(base, sender=sender, mentions=tuple(dice.sample(choices, dice.randrange(2))))
    joined = {"api": 0, "web": 0, "db": 0, "early": 0, "late": log.read(70).at}
    for name, at in joined.items():
        enrol(name, joined=at)
    enrol("elsewhere", ("other",))
    for gone in ((), range(100, 149)):
        for seq in gone:
            os.unlink(log.slot(seq))
        expected = {"elsewhere": (0, [])}
        for name, at in joined.items():
            owed = []
            for message in log.after(at):
                if message.is_from(name):
                    owed = []
                elif message.is_for(name):
                    owed.append(message.seq)
            expected[name] = (len(owed), owed)
        assert expected["early"][0] > expected["late"][0] > 0
        assert debts(base) == expected


def test_a_task_is_a_debt_only_while_it_could_be_worked_on(base, enrol):
    enrol("web")
    enrol("db")
    say(base, mentions=("web",), extra={"task": "new"})
    say(base, mentions=("db",), extra={"task": "new", "after": 1})
    say(base, mentions=("all",), extra={"task": "new"})
    assert debts(base) == {"web": (2, [1, 3]), "db": (1, [3])}
    say(base, sender="ops", mentions=("api",), reply_to=3, extra={"task": "taken"})
    say(base, sender="web", mentions=("api",), reply_to=1, extra={"task": "done"})
    assert debts(base) == {"web": (0, []), "db": (1, [2])}
    say(base, mentions=("db",), reply_to=2, extra={"task": "dropped"})
    assert debts(base) == {"web": (0, []), "db": (0, [])}


def test_results_and_notices_ask_for_no_answer_but_tasks_and_direct_messages_do(base, enrol):
    enrol("api")
    for step in ("done", "dropped", "new"):
        say(base, sender="web", mentions=("api",), extra={"task": step})
    say(base, sender="script", kind="script", mentions=("api",), extra={"notice": "left"})
    say(base, sender="script", kind="script", mentions=("api",))
    say(base, parse_room("@api", "web"), sender="web", mentions=("api",))
    assert debts(base) == {"api": (3, [3, 5, 1])}


def test_live_agents_are_listed_without_reading_an_offline_record(base, enrol, monkeypatch):
    enrol("api", live=True)
    enrol("db", ("other",), live=True)
    enrol("web")
    enrol("old", ("other",))
    say(base, sender="lead", mentions=("all",))
    live, offline = roster.members(base, "general")
    assert ([view.name for view in live], offline) == (["api"], 1)
    read, load = [], agent_records.load
    monkeypatch.setattr(
        agent_records, "load", lambda base, name: read.append(name) or load(base, name)
    )
    views = roster.agents_with_unanswered(base, live_only=True)
    assert [(view.name, view.unanswered_count) for view in views] == [("api", 1), ("db", 0)]
    assert roster.offline_names(base) == ["old", "web"]
    assert read == ["api", "db"]


def test_a_live_agent_shows_its_projects_branch(base, enrol, home, monkeypatch):
    (home / "repo/.git").mkdir(parents=True)
    (home / "repo/.git/HEAD").write_text("ref: refs/heads/fix/login\n")
    monkeypatch.chdir(home / "repo")
    enrol("api", live=True, project=str(home / "repo"))
    enrol("blank", live=True)
    enrol("damaged", live=True, project="/a\0b")
    enrol("offline", project=str(home / "repo"))
    assert [view.branch for view in roster.agents(base)] == ["fix/login", None, None, None]


@pytest.mark.parametrize(
    ("record", "status_file"),
    [
        ({"state": "idle", "since": 10**30}, ""),
        ({"state": "idle", "since": -(10**30)}, ""),
        ({"status_file": "a\0b"}, ""),
        ({}, "[" * 100_000),
        ({}, json.dumps({"status": "busy", "statusUpdatedAt": 10**20})),
    ],
    ids=["future", "past", "no path", "no JSON", "witness's future"],
)
def test_damaged_activity_does_not_break_a_listing(base, enrol, home, record, status_file):
    enrol("api", live=True)
    (home / "witness").write_text(status_file)
    record = {"pid": os.getpid(), "status_file": str(home / "witness"), **record}
    activity.write(base, "api", activity.ActivityRecord(**record))
    assert [(view.name, view.activity) for view in roster.agents(base)] == [("api", None)]


async def test_the_user_is_shown_only_the_mentions_that_nothing_is_being_done_about(world):
    lead, api, web = await world.agents("lead", "api", "web")

    def counts():
        views = roster.agents_with_unanswered(world.base)
        return [(v.unanswered_count, v.unattended_count) for v in views if v.name != "lead"]

    await lead.call("send_message", room="general", text="@api build it", task="new")
    await api.push_with("build it")
    await lead.call("send_message", room="general", text="anyone: test it", task="new")
    await web.push_with("test it")
    assert counts() == [(2, 0), (1, 1)]
    await lead.call("send_message", room="general", text="@api which port?")
    await api.push_with("which port")
    await api.call("hook", event="UserPromptSubmit", text="go")
    await api.call("set_status", text="building")
    assert counts()[0] == (3, 0)
    await api.call("hook", event="Stop")
    assert counts()[0] == (3, 1)
