"""The user's commands, run in this process on folders that are written by hand."""

import json
import os
import re
import shlex

import pytest
from click import ClickException
from click.shell_completion import ShellComplete
from click.testing import CliRunner
from rich.cells import cell_len

from agent_rooms.cli import progress
from agent_rooms.cli.main import program
from agent_rooms.clock import now
from agent_rooms.common import times
from agent_rooms.common.errors import UserError
from agent_rooms.common.times import DAY, HOUR, MINUTE
from agent_rooms.messages import sending
from agent_rooms.messages.message import Draft
from agent_rooms.session import activity, agent_records, locks
from agent_rooms.session.agent_record import AgentRecord
from agent_rooms.store.base import Base, to_json
from agent_rooms.store.index import FEW
from agent_rooms.store.room import RoomLog
from agent_rooms.supervisor import unread, user_state
from tests.cli.test_commands import HOSTILE, in_terminal
from tests.support import message
from tests.support.rig import fill_room


class Desk:
    """A folder, and a person who types commands at it."""

    def __init__(self, base):
        self.base = base
        self.locks = {}

    def say(self, sender, *mentions, room="general", text="hi", age=0, task=None, **fields):
        log = RoomLog(self.base, room)
        log.base.make_room(log.room)
        head = log.head()
        fields = {"kind": "human" if sender == "human" else "agent", **fields}
        if task:
            fields["extra"] = {"task": task}
        at = max(head.at + 1, now() - age)
        said = message(sender, text, room, at, seq=head.seq + 1, mentions=mentions, **fields)
        (log.path / f"{said.seq:010}.json").write_bytes(to_json(said))
        return said

    def agent(self, name, *rooms, live=True, doing=None, alive_at=0, **fields):
        fields = {"pid": os.getpid(), "registered_at": times.iso(0), **fields}
        agent_records.write(
            self.base, AgentRecord(name=name, rooms=rooms or ("general",), **fields)
        )
        if live:
            self.locks[name] = locks.try_lock(self.base, name)
        if doing:
            record = activity.ActivityRecord(
                pid=os.getpid(), state=doing, since=now() - 12 * MINUTE, alive_at=alive_at
            )
            activity.write(self.base, name, record)

    def run(self, line):
        words = shlex.split(line)
        env = dict([words.pop(0).split("=")]) if "=" in words[0] else {}
        words = words[words[0] == "agent-rooms" :]
        how = {"env": env, "catch_exceptions": False, "standalone_mode": False}
        return CliRunner().invoke(program, words, **how).stdout

    def rows(self, line, *keys):
        rows = [json.loads(row) for row in self.run(f"{line} --json").splitlines()]
        return [row[keys[0]] if len(keys) == 1 else tuple(map(row.get, keys)) for row in rows]


@pytest.fixture
def desk(shell, monkeypatch):
    for name in [
        name for name in os.environ if name.startswith(("AGENT_ROOMS", "CLAUDE", "CODEX", "GEMINI"))
    ]:
        monkeypatch.delenv(name)
    for name, value in shell.environment().items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir(shell.home)
    monkeypatch.setattr("agent_rooms.cli.common.log_to", lambda path: None)
    monkeypatch.setattr("agent_rooms.cli.common.sender_kind", lambda *terminal: "human")
    desk = Desk(shell.base)
    yield desk
    for lock in desk.locks.values():
        lock.release()


def test_the_inbox_lists_each_kind_oldest_first_and_its_commands_deal_with_them(desk):
    desk.agent("api", doing="blocked")
    desk.agent("web", live=False)
    desk.say("api", "human", text="ship it?", age=5 * HOUR)
    desk.say("api", "human", task="new", age=4 * HOUR, room="-odd")
    desk.say("api", "web", task="new", age=3 * HOUR)
    stop = desk.say("db", brake="stop", age=2 * HOUR, room="loop")
    desk.agent("db", "loop", live=False, stops={"loop": stop.at})
    asked = desk.say("human", "api", task="new", age=HOUR, room="@api+human")
    desk.say("api", "human", task="done", reply_to=asked.seq, age=HOUR, room="@api+human")
    desk.say("api", "web", "human", room="@api+web")
    assert desk.rows("inbox", "kind", "from") == [
        ("question", "api"),
        ("task", "api"),
        ("abandoned", "web"),
        ("stopped", "db"),
        ("result", "api"),
        ("blocked", "api"),
        ("question", "api"),
    ]
    assert desk.run("inbox --count") == "7\n"
    assert desk.run("inbox").splitlines()[:3] == [
        "question #general [1] api, 5h ago",
        "  | ship it?",
        "  agent-rooms send general --reply-to 1 ANSWER",
    ]
    for command in desk.rows("inbox", "command"):
        if command.split()[1] not in ("start", "attach"):  # `tests/team` runs these, with tmux.
            desk.run(command)
    assert desk.rows("inbox", "command") == ["agent-rooms start web", "agent-rooms attach api"]


def test_what_settles_a_question(desk):
    for sender in ("api", "api", "web", "db", "db"):
        desk.say(sender, "human")
    desk.say("human", "all")
    desk.say("human", "api", room="elsewhere")
    desk.say("script", "api", kind="script", reply_to=1)
    assert desk.rows("inbox", "seq") == [1, 2, 3, 4, 5]
    desk.say("human", "api", reply_to=2)
    desk.say("human", "db")
    assert desk.rows("inbox", "seq") == [1, 3]
    assert desk.run("inbox --dismiss '#General' 3") == "Dismissed #general 3.\n"
    again = desk.say("db", "human")
    assert desk.rows("inbox", "seq") == [1, again.seq]
    with pytest.raises(UserError, match="not in this space's inbox"):
        desk.run("inbox --dismiss general 3")
    desk.say("human@far", "api", kind="human", reply_to=1)
    assert desk.rows("inbox", "seq") == [again.seq]


def test_a_reply_to_the_user_is_a_question_only_if_it_asks(desk):
    desk.say("human", "api", "web", "db")
    for sender, text in (("api", "running"), ("web", "which one?"), ("db", "@Human look")):
        desk.say(sender, "human", reply_to=1, text=text)
    assert desk.rows("inbox", "seq") == [3, 4]


def test_a_newer_question_in_one_thread_leaves_the_older(desk):
    desk.say("human", "api", "web")
    desk.say("api", "human", reply_to=1, text="which one?")
    desk.say("web", "human", reply_to=1, text="which port?")
    desk.say("api", "human", text="and another thing?")
    desk.say("api", "human", reply_to=1, text="this one?")
    assert desk.rows("inbox", "seq") == [2, 3, 4, 5]
    desk.say("api", "human", reply_to=4, text="@human or rather this?")
    desk.say("api", "human", reply_to=1, text="still running")
    assert desk.rows("inbox", "seq") == [2, 3, 4, 5, 6]


@pytest.mark.parametrize("how", ["history --unread", "send general --reply-to 2 thanks"])
def test_a_result_stays_until_it_is_read_or_replied_to(desk, how):
    desk.say("human", "api", task="new")
    desk.say("api", "human", task="done", reply_to=1, text="built")
    desk.say("human", "api", text="now something else")
    assert desk.rows("inbox", "kind", "seq") == [("result", 2)]
    desk.run(how)
    assert desk.rows("inbox", "kind") == []


def test_a_result_that_asks_something_outlasts_being_read(desk):
    desk.say("human", "api", task="new")
    desk.say("api", "human", task="done", reply_to=1, text="Built. Shall I ship it?")
    desk.run("history --unread")
    assert desk.rows("inbox", "kind", "seq") == [("result", 2)]
    desk.say("human", "api", reply_to=2)
    assert desk.rows("inbox", "kind") == []


def test_a_long_question_is_shown_by_its_end(desk):
    text = "First this. " + "And more. " * 200 + "May I ship it?"
    desk.say("api", "human", text=text)
    shown = " ".join(desk.run("inbox").replace("|", "").split())
    assert ("May I ship it?" in shown, "First this." in shown) == (True, False)
    assert desk.rows("inbox", "text") == [text]


@pytest.mark.parametrize("how", [" --dry-run", ""])
@pytest.mark.parametrize("line", ["archive spike", "prune spike --older-than 1d --yes"])
def test_archive_and_prune_name_the_open_questions_that_stay(desk, line, how):
    for sender in ("api", "web", "db"):
        desk.say(sender, "human", room="spike", text="drop\n\x1b[2Jit?", age=2 * DAY)
    desk.say("human", "web", room="spike", reply_to=2, age=2 * DAY)
    desk.say("qa", "human", room="spike", text="ship it?")
    desk.run("inbox --dismiss spike 3")
    old = r"Kept the open question #spike 1 from api: drop \x1b[2Jit?"
    new = "Kept the open question #spike 5 from qa: ship it?"
    said = [each for each in desk.run(line + how).splitlines() if "question" in each]
    assert said == ([old] if line.startswith("prune") else [old, new])
    assert desk.rows("inbox", "seq") == [1, 5]


def test_a_task_needs_the_user_only_while_it_is_theirs_or_its_holder_is_gone(desk):
    desk.agent("api", doing="working", alive_at=now())
    desk.say("lead@far", "api", "web@far", task="new")
    desk.say("lead", task="new")
    desk.say("lead", "human", task="new")
    desk.say("lead", "human", task="dropped", reply_to=3)
    assert desk.run("inbox") == "Nothing needs you.\n"
    assert "still owes 1 task" in desk.run("kick api general")
    assert desk.rows("inbox", "kind", "from", "seq") == [("abandoned", "api", 1)]
    assert "stays unfinished" in desk.run("inbox --dismiss general 1")


def test_the_inbox_covers_every_space(desk):
    other = Desk(Base(desk.base.path / "spaces" / "shop"))
    other.say("api", "human", age=HOUR)
    desk.say("api", "human")
    assert desk.rows("inbox", "space") == ["shop", "default"]
    desk.run(desk.rows("inbox", "command")[0])
    assert desk.rows("AGENT_ROOMS_SPACE=shop inbox", "space") == ["default"]


@pytest.mark.parametrize("format_1", [False, True])
def test_an_offline_agents_stop_shows_until_it_is_lifted(desk, format_1):
    stop = desk.say("api", brake="stop")
    how = {"unknown": {"stoppedIn": "general"}} if format_1 else {"stops": {"general": stop.at}}
    desk.agent("api", live=False, **how)
    assert "stopped: api's chain in #general." in desk.run("status")
    assert desk.rows("status", "stopped") == [{"api": "general"}]
    with pytest.raises(UserError, match="agent-rooms resume general"):
        desk.run("inbox --dismiss general 1")
    desk.say("human")
    assert desk.rows("status", "stopped") == [{}]
    assert desk.rows("inbox", "kind") == []


def test_unread_is_read_once_and_in_order(desk):
    for number, room in enumerate("abab"):
        desk.say("api", room=room, text=str(number), age=(9 - number) * HOUR)
    desk.say("human", room="a")
    assert desk.rows("history --unread --since 6.5h", "text") == ["3"]
    assert len(desk.rows("GEMINI_CLI=1 history --unread", "text")) == 4
    assert unread.counts(desk.base) == {"a": 2, "b": 2}
    assert desk.rows("history --unread -n 1", "text") == ["0"]
    assert desk.rows("history b --unread", "text") == ["1", "3"]
    assert desk.rows("history --unread", "text") == ["2"]
    user_state.mark_read(desk.base, "a", 5)
    assert desk.rows("history --unread", "text") == []


@pytest.mark.parametrize("damage", [b"", b"[", b'{"read": "x"}', b'{"read": %d}' % 10**30])
def test_a_damaged_position_costs_only_unread_counts(desk, damage):
    desk.say("api", "human")
    desk.run("history --unread")
    (desk.base.path / "person/read/general.json").write_bytes(damage)
    assert desk.rows("inbox", "seq") == desk.rows("history --unread", "seq") == [1]
    assert unread.counts(desk.base) == {"general": 0}


def test_since_and_history_of_every_room(desk):
    desk.say("api", text="old note", age=3 * DAY)
    for number in range(30):
        desk.say("api", text=f"note {number}", age=HOUR - number * MINUTE, room="ab"[number % 2])
    desk.say("api", text="new note")
    notes = [*(f"note {number}" for number in range(30)), "new note"]
    assert desk.rows("history", "text") == notes[-20:]
    assert desk.rows("history -n 99", "text") == ["old note", *notes]
    assert desk.rows("history --since 1d", "text") == notes
    assert desk.rows("history a --since 1d --before 3 -n 5", "text") == ["note 0", "note 2"]
    assert desk.rows("search note --since '2 hrs'", "text") == notes[::-1]
    assert desk.rows("export general --since 1d", "text") == ["new note"]
    assert "#b [15] api: note 29" in desk.run("history")


def test_tasks_and_their_steps_show_as_such(desk):
    desk.agent("api", doing="working", alive_at=now())
    desk.agent("web", live=False)
    desk.say("lead", "api", "web", task="new", text="split\nit")
    desk.say("lead", task="new")
    desk.say("api", "lead", reply_to=2, extra={"task": "done", "subagent": True})
    keys = ("room", "seq", "from", "text", "state", "holders")
    assert desk.rows("tasks", *keys) == [
        ("general", 1, "lead", "split\nit", "taken", ["api", "web"])
    ]
    assert desk.rows("tasks general --all", "state") == ["taken", "done"]
    assert "  | split it\n  owed by api (working), web (stalled: offline)\n" in desk.run("tasks")
    history, export = desk.run("history general"), desk.run("export general")
    assert "lead (task): split" in history
    assert "api (subagent) (task 2 done): hi" in history
    assert " · task\n" in export
    assert " · subagent · task 2 done\n" in export


def test_tasks_give_each_holders_standing(desk):
    for name in ("api", "web", "db"):
        desk.agent(name, doing="idle", alive_at=now() - 12 * MINUTE)
    desk.agent("lead", doing="idle", alive_at=now() - 12 * MINUTE)
    desk.agent("qa", doing="working", alive_at=now())
    desk.agent("ops", doing="blocked")
    desk.agent("gone", live=False)
    desk.say("human", "lead", task="new")
    desk.say("lead", "qa", "api", "ops", "gone", task="new")
    desk.say("lead", "web", extra={"task": "new", "after": 2})
    desk.say("human", "db", task="new", room="@db+human")
    desk.run("pause @db")
    assert desk.rows("tasks", "standings") == [
        {"lead": {"standing": "waiting", "on": ["qa", "api", "ops", "gone"]}},
        {
            "qa": {"standing": "working"},
            "api": {"standing": "stalled", "why": "idle"},
            "ops": {"standing": "stalled", "why": "blocked"},
            "gone": {"standing": "stalled", "why": "offline"},
        },
        {"web": {"standing": "queued"}},
        {"db": {"standing": "held"}},
    ]
    assert desk.rows("tasks general", "seq", "after") == [(1, None), (2, None), (3, 2)]
    listing = desk.run("tasks")
    assert "owed by lead (waiting on qa, api, ops, gone)\n" in listing
    assert "qa (working), api (stalled: idle), ops (stalled: blocked), gone (stalled: o" in listing
    assert ", after 2\n" in listing and "owed by web (queued)\n" in listing
    assert "owed by db (held)\n" in listing


def test_an_open_task_is_stalled_once_all_who_could_take_it_are_idle(desk):
    desk.agent("api", doing="working", alive_at=now())
    desk.say("human", "all", task="new")
    assert desk.rows("tasks", "state", "standings") == [("open", {})]
    desk.agent("api", live=False, doing="idle", alive_at=now() - 12 * MINUTE)
    assert desk.rows("tasks", "standings") == [{"all": {"standing": "stalled", "why": "idle"}}]
    assert "  nobody is taking it\n" in desk.run("tasks")


@pytest.fixture
def team(desk):
    for name in ("api", "web", "qa"):
        desk.agent(name, doing="working", alive_at=now())
    return desk


@pytest.mark.parametrize("to", ["--to api,web", "--to @API --to web", "--to 'api, web,api'"])
def test_to_mentions_exactly_those_names(team, to):
    team.say("qa")
    sent = team.rows(f"send general {to} --reply-to 1 'ask @qa or @all'", "mentions", "text")
    assert sent == [(["api", "web"], "ask @qa or @all")]
    team.run(f"send general {to} --task new 'ask @qa if unsure'")
    assert team.rows("tasks", "holders") == [["api", "web"]]


def test_a_task_is_queued_until_the_one_before_it_is_done(team):
    team.run("send general --task new --to api build")
    told = team.run("send general --task new --to qa --after '#1' test")
    assert "a task for qa, once task 1 is done" in told
    assert team.rows("tasks", "standings")[1] == {"qa": {"standing": "queued"}}
    assert "now goes to qa" in team.run("send general --task done --reply-to 1 built")
    assert team.rows("tasks", "seq", "standings") == [(2, {"qa": {"standing": "working"}})]


def test_a_queued_task_is_dropped_with_the_one_before_it(team):
    team.run("send general --task new --to api build")
    team.run("send general --task new --to qa --after 1 test")
    assert "is dropped too" in team.run("send general --task dropped --reply-to 1 no")
    assert team.rows("tasks --all", "state", "standings") == [("dropped", {})] * 2


def test_the_user_assigns_what_is_left_of_an_agents_task(team):
    team.agent("lead")
    team.say("lead", "api", "web", task="new")
    team.say("api", "lead", task="done", reply_to=1)
    assert "Task 1 waits for qa." in team.run("send general --task assign --reply-to 1 --to qa go")
    assert team.rows("tasks", "from", "holders") == [("lead", ["qa"])]
    team.say("qa", "lead", task="dropped", reply_to=1)
    assert team.rows("tasks --all", "state") == ["done"]  # The result of api was kept.


def test_receipts(desk):
    desk.agent("api")
    desk.agent("web")
    desk.say("lead", "api", "web")
    desk.say("api", reply_to=1)
    assert desk.rows("receipts general 1", "name", "stage") == [
        ("api", "answered"),
        ("web", "kept"),
    ]
    assert desk.run("receipts general 1") == "NAME  STAGE\napi   answered\nweb   kept\n"


def test_steering_changes_what_wakes_an_agent_and_not_its_record(desk):
    def woken(room):
        talk = Draft(sender="human", kind="human", room=room, text="hello")
        return sending.forecast(desk.base, talk).woken

    desk.agent("api", reach="inbox")
    desk.agent("web", live=False)
    written = agent_records.path_of(desk.base, "api").read_bytes()
    assert "The room is new. It hears of this with its next" in desk.run("invite @API '#DB'")
    assert "when it returns" in desk.run("invite web db")
    assert "already" in desk.run("invite web db")
    assert desk.rows("rooms", "room", "members")[0] == ("db", ["api", "web"])
    assert woken("db") == ("api",)
    assert desk.run("notify Mentions --room db") == "In #db, only mentions will wake api, web.\n"
    assert (woken("db"), woken("general")) == ((), ("api",))
    desk.run("notify all --agent api")
    desk.run("kick api general")
    assert (woken("db"), woken("general")) == (("api",), ())
    assert agent_records.path_of(desk.base, "api").read_bytes() == written


def test_archive_retires_a_room(desk):
    desk.agent("api", "general", "spike")
    desk.say("api", "human", room="spike", task="new", text="find me")
    desk.say("api", room="spike", text="only here")
    for _ in range(2 * FEW):
        desk.say("api", room="spike")
    desk.run("pause spike")
    assert desk.rows("search find", "seq") == [1]
    assert "1 member left, 1 unfinished task ended, and " in desk.run("archive spike")
    assert desk.rows("rooms", "room") == ["@api+script", "general"]
    told = "Your user has archived #spike, which ends your task: find me"
    assert desk.rows("search find", "room", "text") == [("@api+script", told)]
    assert desk.rows("status", "paused") == [[]]
    assert desk.rows("inbox", "kind") == desk.rows("tasks", "seq") == []
    holding = [
        p for p in desk.base.path.rglob("*") if p.is_file() and b"only here" in p.read_bytes()
    ]
    assert [path.parents[1] for path in holding] == [desk.base.archive / "spike"]
    desk.run("send spike again")
    assert desk.rows("history spike --unread", "text") == []
    assert desk.rows("history spike", "text") == ["again"]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("invite apj general", "no agent apj. Did you mean api?"),
        ("invite api @api", "direct conversation"),
        ("kick api db", "not in #db. Its rooms: #general"),
        ("notify all --room genral", "Did you mean #general?"),
        ("notify all --room empty", "No agent is in #empty"),
        ("archive genral", "Did you mean #general?"),
        ("receipts general 9", "no message with seq 9"),
        ("history --before 3", "needs a ROOM"),
        ("history -n 0", "from 1"),
        (f"history -n {10**30}", "from 1"),
        ("search hi -n 0", "1 or more"),
    ],
)
def test_refusals(desk, line, cause):
    desk.agent("api")
    desk.say("api", room="empty")
    with pytest.raises((UserError, ClickException), match=re.escape(cause)):
        desk.run(line)


def test_listings_fit_a_terminal_and_who_stays_whole_in_a_pipe(desk, shell):
    long = {"project": "/home/" + "deep/" * 30, "status": "正在" * 40 + HOSTILE, "status_at": now()}
    desk.agent("api", *(f"room-{n}" for n in range(12)), doing="blocked", wakes=7, **long)
    desk.agent("web", live=False)
    desk.say("api", "human", text=HOSTILE * 9, task="new")
    _, api, _ = desk.run("who").splitlines()
    assert re.search(r"#room-11 .*(deep/){30} .*blocked\? 12m +- +7 +0 +\S+ attach api$", api)
    shown = {c: in_terminal(shell, c, NO_COLOR="1", COLUMNS="80") for c in ("who", "inbox")}
    assert "blocked? 12m" in shown["who"]
    assert "7 wakes, 0 by a mention" in shown["who"]
    for line in "".join(shown.values()).split("\r\n"):
        assert cell_len(line) <= 80
        assert line.isprintable()


def test_names_complete(desk):
    desk.agent("api")
    desk.say("api")
    completion = ShellComplete(program, {}, "agent-rooms", "")
    for line, word in (
        ("kick", "api"),
        ("notify all --agent", "api"),
        ("inbox --dismiss", "general"),
    ):
        assert [item.value for item in completion.get_completions(line.split(), word[0])] == [word]


def test_a_long_first_index_shows_progress(desk, monkeypatch, capsys):
    fill_room(desk.base.path, "r", 2 * FEW)
    monkeypatch.setattr(progress, "_LONG_BUILD", FEW)
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    progress.catch_up(desk.base, ["r"])
    assert re.fullmatch(r"(Indexing: .*messages\r)+ +\r", capsys.readouterr().err)
    progress.catch_up(desk.base, ["r"])
    assert capsys.readouterr().err == ""
